"""An in-process prediction service on a loopback port, and builders of its requests."""

import asyncio
import io
import socket
import threading
import time
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import uvicorn

from amsf_ray.serving.app import PredictionService
from amsf_ray.serving.limits import Limits
from amsf_ray.serving.predictor import build_response

PATIENT_NAME = "Smith^Anna"  # used as a file name; must never appear in a response or log


class InProcessPredictor:
    """A `Predictor` that calls `model` directly, without Ray Serve."""

    def __init__(self, model):
        self.model = model

    async def get_metadata(self):
        return self.model.metadata

    async def score(self, requests_by_model):
        model = self.model
        if (patient := requests_by_model.get(model.metadata.model_id)) is None:
            return model.metadata
        features = await asyncio.to_thread(model.extract_slice_features, patient.images)
        return build_response(model, patient, features)


@contextmanager
def run_service(model, upload_root, *, token_digest=None, **limits):
    """Serve `model` in a thread with `limits`; yield its client, address and log entries."""
    entries, predictor = [], InProcessPredictor(model)

    async def collect_metrics():
        return f"requests {len(entries)}\n".encode()

    service = PredictionService(
        predictor,
        limits=Limits(**limits),
        token_digest=token_digest,
        upload_root=upload_root,
        record_entry=entries.append,
        collect_metrics=collect_metrics,
    )
    server = uvicorn.Server(uvicorn.Config(service, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        try:
            with create_http_client(url) as client:
                yield SimpleNamespace(
                    client=client,
                    url=url,
                    port=port,
                    entries=entries,
                    predictor=predictor,
                    upload_root=upload_root,
                    service=service,
                )
        finally:
            server.should_exit = True
            thread.join()


def create_http_client(url, **options):
    """Return an `httpx.Client` for `url` that ignores the environment's proxy settings."""
    return httpx.Client(base_url=url, timeout=180, trust_env=False, verify=False, **options)


def post_prediction(server, files, **fields):
    """Post `files` and `fields`; assert success and no remaining upload; return the body."""
    response = server.client.post("/predict", files=files, data=fields)
    assert response.status_code == 200, response.text
    assert not list(server.upload_root.iterdir())
    return response.json()


def assert_request_rejected(server, status, cause, **request):
    """Assert that `request` fails with `status` and `cause`, and exposes no name or path."""
    response = server.client.post("/predict", **request)
    assert (response.status_code, cause in response.text) == (status, True), response.text
    assert all(problem["remedy"] for problem in response.json()["problems"])
    assert PATIENT_NAME not in response.text and str(server.upload_root) not in response.text
    assert not list(server.upload_root.iterdir())


def build_picture_parts(images):
    """Return one `image` form part for each PNG in `images`."""
    return [("image", (f"{index}.png", data)) for index, data in enumerate(images)]


def build_image_parts(source):
    """Return the form parts of `source`: its image files, then its mask."""
    images = sorted(source.image.iterdir()) if source.image.is_dir() else [source.image]
    field_files = [("image", file) for file in images] + [("mask", source.mask)]
    return [(field, (file.name, file.read_bytes())) for field, file in field_files]


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    """Return a zip archive of `members`, which maps names to contents."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def begin_upload(port, size, headers=""):
    """Send the headers of a `size`-byte upload and two bytes of a file; return the socket."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(
        f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n{headers}"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        '--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\nxx'.encode()
    )
    return connection


def read_status(connection):
    """Return the HTTP status code of the response on `connection`."""
    return int(connection.recv(4096).split()[1])


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` until it is true; fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
