"""A saved model applied to every patient of a manifest, in this process."""

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from amsf_ray.config.study import TargetConfig
from amsf_ray.core.errors import InputError, Problem, raise_on_errors
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.evaluation.results import PatientResult
from amsf_ray.imaging.types import ImageSample, LoadedImage
from amsf_ray.inference.model import Model, Prediction
from amsf_ray.pipelines.inference import collect_results, map_in_threads
from amsf_ray.pipelines.results import build_patient_result
from amsf_ray.study.leakage import make_patient_id_conflict_problem
from amsf_ray.study.manifest import read_manifest
from amsf_ray.study.patient import Patient
from amsf_ray.study.records import Manifest, ManifestRow

AnyPath = str | os.PathLike[str]

MAX_THREAD_COUNT = 8  # each thread holds one patient, who may be a large series
REPEATED_IMAGES_WARNING = "Two rows of this patient give the same images, which were counted once."


@dataclass(frozen=True)
class ScoredManifest:
    """The result of `score_manifest`. The lists are parallel, in the manifest's order."""

    manifest: Manifest
    patients: list[PatientResult]
    predictions: list[Prediction]
    rows: dict[str, list[ManifestRow]]  # by patient id
    identities: dict[str, list[dict[str, str]]]  # by patient id, one for each row


class _Scores(NamedTuple):
    result: PatientResult
    prediction: Prediction
    identities: list[dict[str, str]]


def score_manifest(
    model: Model,
    file: AnyPath,
    *,
    role: Literal["predict", "evaluate"],
    root: AnyPath | None = None,
    sheet: str | None = None,
    progress: Progress = SILENT,
) -> ScoredManifest:
    """Score each patient of the manifest `file`, or raise `InputError` with every invalid row.

    `role` decides whether labels are required. `root` and `sheet` are as in a study file.
    """
    import torch

    config = TargetConfig(
        **dict(model.metadata.inputs),
        clinical=model.metadata.clinical if role == "evaluate" else [],
        manifest=Path(file).expanduser().absolute(),
        root=None if root is None else Path(root).expanduser().absolute(),
        sheet=sheet,
    )
    manifest = read_manifest(config, role=role)
    rows: dict[str, list[ManifestRow]] = defaultdict(list)
    for row in manifest.rows:
        rows[str(row.patient)].append(row)
    # After the first error the remaining images are only read, to report every problem at once.
    has_failed = threading.Event()

    def score_rows(patient_rows: list[ManifestRow]) -> tuple[_Scores | None, list[Problem]]:
        images, problems = _load_images(model, patient_rows, manifest.file)
        if _has_error(problems):
            has_failed.set()
        if has_failed.is_set():
            return None, problems
        return _score_patient(model, patient_rows, images, manifest.file)

    if _has_error(manifest.problems):
        has_failed.set()
    thread_count = min(torch.get_num_threads(), MAX_THREAD_COUNT)
    indexed_outputs = enumerate(map_in_threads(score_rows, rows.values(), thread_count))
    outputs = collect_results("Scoring patients", indexed_outputs, len(rows), progress)
    problems = [*manifest.problems, *(problem for _, each in outputs for problem in each)]
    raise_on_errors(problems)
    progress.warn(problems)
    scores = [each for each, _ in outputs if each]
    return ScoredManifest(
        manifest,
        [each.result for each in scores],
        [each.prediction for each in scores],
        dict(rows),
        {each.result.id: each.identities for each in scores},
    )


def drop_repeated_samples(images: Sequence[LoadedImage]) -> list[list[ImageSample]]:
    """Return the samples of each of a patient's `images`, less those of any earlier image.

    A contour or picture that is listed twice, under any path or `roi`, is then weighted once.
    """
    seen_pixels: set[bytes] = set()
    samples_by_image = []
    for image in images:
        samples_by_image.append([s for s in image.samples if s.image not in seen_pixels])
        seen_pixels.update(sample.image for sample in image.samples)
    return samples_by_image


def _load_images(
    model: Model, rows: Sequence[ManifestRow], file: str
) -> tuple[list[LoadedImage], list[Problem]]:
    loaded, problems = [], list[Problem]()
    for row in rows:
        try:
            loaded.append((row, model.load_image(row.source)))
        except InputError as error:
            problems += [problem.with_location(file, row.line) for problem in error.problems]
    return [image for _, image in loaded], problems + _check_one_person(loaded, file)


def _score_patient(
    model: Model, rows: Sequence[ManifestRow], images: Sequence[LoadedImage], file: str
) -> tuple[_Scores, list[Problem]]:
    """Return the scores of the patient with `rows` and their `images`, and the warnings."""
    samples_by_row = drop_repeated_samples(images)
    samples = [sample for row_samples in samples_by_row for sample in row_samples]
    prediction = model.predict([sample.image for sample in samples])
    warnings = []
    for row, image, row_samples in zip(rows, images, samples_by_row, strict=True):
        warnings += [(row, text) for text in image.warnings]
        if len(row_samples) < len(image.samples):
            warnings.append((row, REPEATED_IMAGES_WARNING))
    warnings += [(rows[0], text) for text in model.check_drift(prediction)]

    areas = [sample.area for sample in samples if sample.area is not None]
    known_values = {key: value for row in rows for key, value in row.clinical.items() if value}
    patient = Patient(
        str(rows[0].patient),
        rows[0].cohort,
        next((row.label for row in rows if row.label is not None), None),
        clinical=rows[0].clinical | known_values,
        area=fmean(areas) if areas else None,
    )
    result = build_patient_result(patient, prediction, (text for _, text in warnings))
    problems = [Problem(text, "", file, row.line, "warning") for row, text in warnings]
    return _Scores(result, prediction, [image.identity for image in images]), problems


def _check_one_person(
    loaded: Sequence[tuple[ManifestRow, LoadedImage]], file: str
) -> list[Problem]:
    """Return an error for each row whose DICOM PatientID differs from the patient's first."""
    known = [(row, i.identity["patient"]) for row, i in loaded if "patient" in i.identity]
    return [
        make_patient_id_conflict_problem(str(row.patient)).with_location(file, row.line)
        for row, digest in known
        if digest != known[0][1]
    ]


def _has_error(problems: Sequence[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)
