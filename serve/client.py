"""Score one patient: python client.py IMAGE... [--mask FILE] [--roi NAME] [--overlays DIR]

An IMAGE is a file or a directory. AMSF_URL is the service's URL, and AMSF_TOKEN its token, if it
has one. This needs `requests`, and not amsf.
"""

import argparse
import base64
import os
import sys
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("images", nargs="+", type=Path)
parser.add_argument("--mask", action="append", default=[], type=Path)
parser.add_argument("--roi")
parser.add_argument("--overlays", type=Path)
arguments = parser.parse_args()

images = [
    file
    for path in arguments.images
    for file in (sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path])
]
files = [("image", file) for file in images] + [("mask", file) for file in arguments.mask]
url = os.environ.get("AMSF_URL", "http://127.0.0.1:8000")

session = requests.Session()
# 503 means busy, starting or stopping. A prediction is idempotent, so it is safe to retry.
retry = Retry(5, status_forcelist=[503], allowed_methods=["POST"], raise_on_status=False)
session.mount(url, HTTPAdapter(max_retries=retry))
if token := os.environ.get("AMSF_TOKEN"):
    session.headers["Authorization"] = f"Bearer {token}"
response = session.post(
    f"{url}/predict",
    files=[(field, (file.name, file.read_bytes())) for field, file in files],
    data={"roi": arguments.roi, "overlays": 3 if arguments.overlays else 0},
    timeout=600,
)
if not response.ok:
    sys.exit(f"{response.status_code}: {response.text}")

prediction = response.json()
positive_class, probability = prediction["positive"], prediction["probability"]
print(f"{prediction['predicted']}: probability of {positive_class} {probability:.4f}")
print(f"Threshold {prediction['threshold']:.4f}, model {prediction['model']}")
if prediction["series"]:
    print(f"Series: {prediction['series']}")
for segment in prediction["segments"]:
    print(f"Segment: {segment}")
for warning in prediction["warnings"]:
    print(f"Warning: {warning}")
for overlay in prediction["overlays"]:
    arguments.overlays.mkdir(parents=True, exist_ok=True)
    file = arguments.overlays / f"slice-{overlay['index']}.png"
    file.write_bytes(base64.b64decode(overlay["png"]))
