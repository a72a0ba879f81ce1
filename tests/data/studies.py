"""Tiny synthetic studies, and a map function that records its calls."""

import csv
import zlib
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.data.shards import read_samples
from amsf_ray.study.loader import load_study
from amsf_ray.synthetic import ct
from amsf_ray.synthetic.slides import generate_stained_field, mount_on_glass, write_slide

CLASS_NAMES = ("no", "yes")


def generate_noise(name, shape):
    """Return uint8 pixels of `shape`, seeded by `name`."""
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 200, shape, np.uint8)


class TaskRecorder(Progress):
    """Records progress, and maps tasks in reverse, since results may arrive in any order."""

    def __init__(self):
        self.task_counts, self.notes, self.map_call_count = {}, [], 0

    def map_tasks(self, function, tasks):
        assert tasks
        self.map_call_count += 1
        return map(function, reversed(tasks))

    def advance(self, task, done, total, detail=""):
        self.task_counts[task] = total

    def note(self, text):
        self.notes.append(text)


class StudyBuilder:
    """Builds a study in `directory`, with a target and the source `tiles` (24 rows).

    Patients t0 to t3 train, and h0 and h1 are held out. Odd numbers are positive.
    """

    def __init__(self, directory: Path):
        self.directory = directory
        self.cache = StoragePath.parse(directory.parent / "cache")
        self.tables = {"target": [], "tiles": []}
        self.settings = {}
        directory.mkdir()
        for patient in ("t0", "t1", "t2", "t3", "h0", "h1"):
            for view in "ab":
                self.add_patient(patient, self.write_picture(patient + view))
        for number in range(24):
            self.add_row("tiles", self.write_picture(f"tile{number}"), number % 2)

    def write_picture(self, name, seed_name=None):
        Image.fromarray(generate_noise(seed_name or name, (8, 8))).save(
            self.directory / f"{name}.png"
        )
        return {"image": f"{name}.png"}

    def write_series(self, name, **tags):
        mask = np.zeros((4, 24, 24), bool)
        mask[1:3, 6:16, 6:16] = True
        tags = {"patient": f"MRN-{name}"} | tags
        slices = ct.write_series(
            self.directory / name, generate_noise(name, mask.shape) - 100.0, **tags
        )
        ct.write_contours(self.directory / f"{name}.dcm", slices, {"lesion": mask})
        return {"image": name, "mask": f"{name}.dcm"}

    def write_slide(self, name, size_px=512, mpp=1.0):
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        field = generate_stained_field(rng, 256, grain_px=2, eosin=(225, 140, 190))
        write_slide(
            self.directory / f"{name}.tiff",
            mount_on_glass(field, size_px, size_px),
            mpp=mpp,
            levels=2,
        )
        return {"image": f"{name}.tiff"}

    def add_row(self, domain, paths, label, **cells):
        self.tables.setdefault(domain, []).append(paths | {"label": CLASS_NAMES[label]} | cells)

    def add_patient(self, patient, paths, **cells):
        cohort = "train" if patient.startswith("t") else "test"
        cells = {"patient": patient, "cohort": cohort} | cells
        self.add_row("target", paths, int(patient[-1]) % 2, **cells)

    def write_study(self):
        domains = {}
        for name, rows in self.tables.items():
            with (self.directory / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, sorted({key for row in rows for key in row}))
                writer.writeheader()
                writer.writerows(rows)
            classes = {"manifest": f"{name}.csv", "negative": "no", "positive": "yes"}
            domains[name] = classes | self.settings.get(name, {})
        file = self.directory / "study.yaml"
        file.write_text(yaml.safe_dump({"target": domains.pop("target"), "sources": domains}))
        return file

    def prepare(self, *overrides):
        self.recorder = TaskRecorder()
        study = load_study(self.write_study(), overrides)
        return prepare_study(
            study, cache=self.cache, map_function=self.recorder.map_tasks, progress=self.recorder
        )


def get_training_ids(prepared):
    return [patient.id for patient in prepared.patients if patient.cohort == "train"]


def read_eligible_images(domain):
    """Return the eligible images of `domain` for each class, in shard order."""
    return [
        [
            sample.image
            for sample in read_samples(
                domain.directory, class_range.get_first_positions(class_range.count)
            )
        ]
        for class_range in domain.class_ranges
    ]


def read_training_samples(prepared):
    """Return the fingerprint and eligible images of each domain, for the training cohort."""
    domains = prepared.select_training_domains(get_training_ids(prepared))
    return {domain.name: (domain.fingerprint, read_eligible_images(domain)) for domain in domains}
