"""A synthetic study with the paper's structure, in which only texture determines the class."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import norm

from amsf_ray.core.errors import InputError
from amsf_ray.core.ownership import FILE_CONFLICT_REMEDY, is_same_content
from amsf_ray.core.storage import StoragePath
from amsf_ray.imaging.codecs import encode_jpeg
from amsf_ray.study.table_reader import format_csv
from amsf_ray.synthetic.ct import write_contours, write_series
from amsf_ray.synthetic.lesions import Lesion, Scanner, simulate_scan
from amsf_ray.synthetic.slides import generate_stained_field, mount_on_glass, write_slide

MIN_PATIENTS = 12  # two per class in each of three cohorts
_TARGET_LABELS = ("smooth", "mottled")
_SOURCE_LABELS = ("fine", "coarse")
# The difference in mean coarseness between the classes, in standard deviations. It limits the
# AUC to Φ(2.4 / √2) = 0.955.
_CLASS_SEPARATION = 2.4
_INTERNAL_SCANNER = Scanner("Scanner A", pixel_mm=0.75, thickness_mm=5, noise_hu=8, offset_hu=0)
_EXTERNAL_SCANNER = Scanner("Scanner B", pixel_mm=0.9, thickness_mm=3, noise_hu=14, offset_hu=8)
_ENHANCEMENT_HU_BY_PHASE = {"venous": 0, "arterial": 35}  # added to the lesion

_STUDY_YAML = """\
# A SYNTHETIC study. It contains no real patient, and its results apply to no disease.
# Lesions of both classes have the same sizes and densities; only their texture differs.
name: synthetic-demo
target:
  manifest: synthetic/venous.csv
  positive: mottled
  negative: smooth
  clinical: [age, sex]
sources:
  slides:
    manifest: synthetic/slides.csv
    positive: coarse
    negative: fine
    slides: {tile_um: 128, tile_px: 64, max_tiles: 40}
  tiles: {folder: synthetic/tiles, positive: coarse, negative: fine}
  # The same patients as the target: held-out patients are removed from this source.
  arterial: {manifest: synthetic/arterial.csv, positive: mottled, negative: smooth}
network: {backbone: resnet18, image_size: 64}
training: {steps: 100, batch_size: 16}
"""


@dataclass(frozen=True)
class _SimulatedPatient:
    label: int
    cohort: str
    lesion: Lesion


def write_study(directory: Path, *, patients: int = 120, seed: int = 0) -> Path:
    """Write a study of `patients` patients in `directory`, and return the path of its study file.

    Equal `patients` and `seed` give identical bytes, and a complete study is not rewritten. The
    source sizes scale with `patients`. Raises `InputError` if `directory` contains another study.
    """
    if patients < MIN_PATIENTS:
        cause = f"A synthetic study of {patients} patients is too small"
        raise InputError.from_cause(cause, f"Set `patients` to at least {MIN_PATIENTS}.")
    study_file, data_directory = directory / "study.yaml", directory / "synthetic"
    notice_file = data_directory / f"SYNTHETIC-{patients}-patients-seed-{seed}.txt"
    if not notice_file.exists() and (study_file.exists() or any(data_directory.glob("*"))):
        raise InputError.from_cause(
            "The directory already contains another study", "Use an empty directory.", directory
        )
    if study_file.exists():
        return study_file
    if not notice_file.exists():
        data_directory.mkdir(parents=True, exist_ok=True)
        notice_file.write_text("Every image and table here is generated. None shows a person.\n")
    with tempfile.TemporaryDirectory() as temporary_name:
        staging_directory = Path(temporary_name)
        scan_rng, slide_rng, tile_rng = np.random.default_rng(seed).spawn(3)
        _write_scans(staging_directory, patients, scan_rng)
        _write_slides(staging_directory, max(2, patients // 30), slide_rng)
        _write_tiles(staging_directory / "tiles", patients, tile_rng)
        _copy_missing_files(staging_directory, StoragePath.parse(data_directory))
    # The study file is written last, since it marks the data as complete.
    StoragePath.parse(study_file).write_text(_STUDY_YAML)
    return study_file


def _copy_missing_files(source: Path, destination: StoragePath) -> None:
    """Copy each file atomically, so that one with different content can only be the user's."""
    for path in sorted(filter(Path.is_file, source.rglob("*"))):
        file, content = destination / path.relative_to(source).as_posix(), path.read_bytes()
        if not file.exists():
            file.write_bytes(content)
        elif not is_same_content(file, content):
            cause = "This file differs from the generated one, so amsf does not replace it"
            raise InputError.from_cause(cause, FILE_CONFLICT_REMEDY, file)


def _sample_patients(patient_count: int, rng: np.random.Generator) -> Iterator[_SimulatedPatient]:
    held_out_sizes = {
        cohort: 2 * max(2, round(fraction * patient_count / 2))
        for cohort, fraction in {"internal": 0.3, "external": 0.2}.items()
    }
    cohort_sizes = {"train": patient_count - sum(held_out_sizes.values())} | held_out_sizes
    for cohort, size in cohort_sizes.items():
        for label, class_size in enumerate((size // 2, size - size // 2)):
            # Evenly spaced quantiles in random order: both classes have the same size and density
            # distributions, and even a small cohort has the class separation `_CLASS_SEPARATION`.
            radius, density, texture = (
                (rng.permutation(class_size) + 0.5) / class_size for _ in range(3)
            )
            coarseness = norm.ppf(texture) + (label - 0.5) * _CLASS_SEPARATION
            for parameters in zip(10 + 7 * radius, 55 + 30 * density, coarseness, strict=True):
                yield _SimulatedPatient(label, cohort, Lesion(*parameters))


def _write_scans(directory: Path, patient_count: int, rng: np.random.Generator) -> None:
    patients = list(_sample_patients(patient_count, rng))
    rows: dict[str, list[list[str]]] = {phase: [] for phase in _ENHANCEMENT_HU_BY_PHASE}
    for number, index in enumerate(rng.permutation(patient_count), 1):
        patient, patient_id = patients[index], f"SYN{number:03d}"
        scanner = _EXTERNAL_SCANNER if patient.cohort == "external" else _INTERNAL_SCANNER
        age = "" if number % 17 == 5 else f"{rng.normal(60 + 3 * patient.label, 10):.0f}"
        sex = "" if number % 29 == 9 else "FM"[rng.integers(2)]
        for series_number, (phase, enhancement) in enumerate(_ENHANCEMENT_HU_BY_PHASE.items(), 1):
            volume_hu, mask = simulate_scan(
                patient.lesion, scanner, rng, enhancement_hu=enhancement
            )
            image, contours = f"ct/{patient_id}/{phase}", f"ct/{patient_id}/{phase}-contours.dcm"
            series = write_series(
                directory / image,
                volume_hu,
                spacing=(scanner.thickness_mm, scanner.pixel_mm, scanner.pixel_mm),
                patient=patient_id,
                description=phase,
                SeriesNumber=series_number,
                ManufacturerModelName=scanner.name,
            )
            write_contours(directory / contours, series, {"lesion": mask})
            row = [patient_id, _TARGET_LABELS[patient.label], image, contours]
            rows[phase].append([*row, patient.cohort, age, sex] if phase == "venous" else row)
    header = ["patient", "label", "image", "mask"]
    _write_table(directory / "venous.csv", [*header, "cohort", "age", "sex"], rows["venous"])
    _write_table(directory / "arterial.csv", header, rows["arterial"])


def _write_slides(directory: Path, count_per_class: int, rng: np.random.Generator) -> None:
    (directory / "slides").mkdir(exist_ok=True)
    rows = []
    for number in range(2 * count_per_class):
        label, mpp = number % 2, (2.0, 1.0)[number // 2 % 2]  # two magnifications per class
        size_px = round(768 / mpp)
        field = _generate_histology(rng, label, size_px, mpp, eosin=(225, 150, 190))
        image = f"slides/slide-{number + 1:02d}.tiff"
        write_slide(
            directory / image,
            mount_on_glass(field, round(1.5 * size_px), size_px),
            mpp=mpp,
            levels=2,
        )
        rows.append([image, _SOURCE_LABELS[label]])
    _write_table(directory / "slides.csv", ["image", "label"], rows)


def _write_tiles(directory: Path, count_per_class: int, rng: np.random.Generator) -> None:
    for label, name in enumerate(_SOURCE_LABELS):
        (directory / name).mkdir(parents=True, exist_ok=True)
        for number in range(1, count_per_class + 1):
            tile = Image.fromarray(_generate_histology(rng, label, 64, 2.0, eosin=(215, 165, 215)))
            (directory / name / f"{number:04d}.jpg").write_bytes(encode_jpeg(tile))


def _generate_histology(
    rng: np.random.Generator, label: int, size_px: int, mpp: float, eosin: tuple[int, int, int]
) -> np.ndarray:
    grain_um = (2.2, 4.0)[label] * rng.lognormal(0, 0.15)
    return generate_stained_field(rng, size_px, grain_px=grain_um / mpp, eosin=eosin)


def _write_table(file: Path, header: list[str], rows: list[list[str]]) -> None:
    file.write_bytes(format_csv(header, rows).encode())
