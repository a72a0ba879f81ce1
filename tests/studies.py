"""A study of generated pictures, small enough to train on in about a second."""

import csv
import json

import numpy as np
import yaml
from PIL import Image

SETTINGS = {
    "network": {"backbone": "tiny", "image_size": 32, "weights": "random", "branch_channels": 8},
    "training": {"steps": 12, "batch_size": 8},
    "elm": {"hidden_size": 50, "beta": 0.01},
}


def write_table(file, rows):
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def read_rows(file):
    with file.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def read_probabilities(file):
    """Return the probabilities of a predictions file by patient id."""
    return {row["patient"]: float(row["probability"]) for row in read_rows(file)}


def read_history(run_directory):
    """Return the loss curves of the run's own network, by name."""
    (file,) = run_directory.glob("stages/network-*/history.json")
    return json.loads(file.read_text())


def relabel_patients(directory, get_labels):
    """Rewrite every manifest. `get_labels` maps {id: (label, cohort)} to {id: new label}."""
    rows = read_rows(directory / "target.csv")
    labels = get_labels({row["patient"]: (row["label"], row["cohort"]) for row in rows})
    for file in directory.glob("*.csv"):
        rows = read_rows(file)
        write_table(file, [r | {"label": labels.get(r.get("patient"), r["label"])} for r in rows])


def _write_picture(file, generator, stripe_amplitude, colour=False):
    """Noise with stripes, in a disc whose size is independent of the class."""
    y, x = np.mgrid[:32, :32]
    pixels = (
        120
        + stripe_amplitude * np.sin(x + generator.uniform(0, 6))
        + generator.normal(0, 20, (32, 32))
    )
    pixels *= np.hypot(y - 16, x - 16) < generator.uniform(11, 16)
    pixels = pixels[..., None] * (1, 0.6, 0.8) if colour else pixels
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)


def write_tiny_study(
    directory, *, patients=40, sources=("tiles", "phase"), signal=40, seed=0, **settings
):
    """Write and return `directory/study.yaml`. Positives are striped by `signal`; 40% are held out.

    The source `phase` shows the target's own patients; any other is unrelated colour tiles.
    """
    generator = np.random.default_rng(seed)
    classes = {"positive": "sick", "negative": "well"}
    study = {"name": "tiny", **SETTINGS, "sources": {}}
    for name in ("target", *sources):
        rows, has_target_patients = [], name in ("target", "phase")
        for patient_index in range(patients):
            for index in range(1 + patient_index % 3 if name == "target" else 1):
                image = f"{name}/{patient_index}-{index}.png"
                _write_picture(
                    directory / image,
                    generator,
                    signal * (patient_index % 2),
                    colour=not has_target_patients,
                )
                row = {"image": image, "label": "sick" if patient_index % 2 else "well"}
                if has_target_patients:
                    row["patient"] = f"case-{patient_index:03d}"
                if name == "target":
                    row["cohort"] = "train" if patient_index < 0.6 * patients else "internal"
                    row["age"] = 40 + patient_index * 7 % 31
                rows.append(row)
        domain = {"manifest": write_table(directory / f"{name}.csv", rows).name, **classes}
        if name == "target":
            study["target"] = domain | {"clinical": ["age"]}
        else:
            study["sources"][name] = domain
    (directory / "study.yaml").write_text(yaml.safe_dump(study | settings))
    return directory / "study.yaml"
