"""The checks and the result files of a frozen model's evaluation on a scored manifest."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from amsf_ray.core.errors import Problem, raise_on_errors
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import compute_fingerprint
from amsf_ray.evaluation.results import PatientResult
from amsf_ray.imaging.types import ImageSample
from amsf_ray.inference.model import Model
from amsf_ray.pipelines.output_directory import OutputDirectory
from amsf_ray.pipelines.predict import ScoredManifest, drop_repeated_samples
from amsf_ray.pipelines.results import write_model_results
from amsf_ray.pipelines.runs import Run, TrainingPatients
from amsf_ray.study.id_index import normalize_id
from amsf_ray.study.leakage import find_duplicate_patients, find_placeholder_keys, get_identity_keys
from amsf_ray.study.provenance import collect_provenance
from amsf_ray.study.records import TRAIN_COHORT

DEFAULT_COHORT = "external"
SHARED_IDENTITY_WARNING = (
    "Another patient of the manifest has the same pixels, DICOM study or PatientID."
)


def get_model_identity(model: Model) -> dict[str, str]:
    """Return the `model` section of an evaluation's identity."""
    return {"the model": model.metadata.model_id}


def write_evaluation(
    model: Model,
    scored: ScoredManifest,
    training_patients: TrainingPatients | None,
    output: OutputDirectory,
    progress: Progress,
) -> Run:
    """Write the results of `model` on `scored` into `output`.

    Raises `InputError` if a patient is among `training_patients`. If those are None, the results
    state that overlap was not checked.
    """
    problems = _check_overlap(scored, training_patients or {})
    raise_on_errors(problems)
    if training_patients is not None:
        raise_on_errors(_check_cohort_names(scored))
    progress.warn(problems)

    patients = _complete_results(scored)
    fingerprint = _compute_manifest_fingerprint(scored, patients)
    output.bind_identity(model=get_model_identity(model), data={"the manifest": fingerprint})

    def load_samples(patient_id: str) -> list[ImageSample]:
        images = [model.load_image(row.source) for row in scored.rows[patient_id]]
        return [sample for samples in drop_repeated_samples(images) for sample in samples]

    metrics = write_model_results(
        output.directory,
        model,
        patients,
        scored.predictions,
        load_samples,
        flow=_count_flow(scored),
        excluded=[row.patient for row in scored.manifest.exclusions if row.patient],
        overlap_checked=training_patients is not None,
        provenance=collect_provenance({"manifest": fingerprint}),
    )
    return Run(output.root, metrics)


def _complete_results(scored: ScoredManifest) -> list[PatientResult]:
    """Return the patients with a default cohort, and a warning for each who has a duplicate."""
    linked_ids = _find_linked_patients(scored)
    return [
        replace(
            patient,
            cohort=patient.cohort or DEFAULT_COHORT,
            warnings=patient.warnings + [SHARED_IDENTITY_WARNING] * (patient.id in linked_ids),
        )
        for patient in scored.patients
    ]


def _compute_manifest_fingerprint(scored: ScoredManifest, patients: list[PatientResult]) -> str:
    contents = {}
    for patient in patients:
        images = sorted(map(compute_fingerprint, scored.identities[patient.id]))
        contents[patient.id] = [patient.label, patient.cohort, patient.clinical, images]
    return compute_fingerprint(contents)


def _check_cohort_names(scored: ScoredManifest) -> list[Problem]:
    """Reports describe the cohort `train` as the training patients, which these are not."""
    lines = [row.line for row in scored.manifest.rows if row.cohort == TRAIN_COHORT]
    cause = (
        f"The cohort `{TRAIN_COHORT}` names a model's training patients, and this run has none "
        "of these"
    )
    remedy = "Rename the cohort. If the model was trained on these patients, remove their rows."
    return [Problem(cause, remedy, scored.manifest.file, lines[0])] if lines else []


def _find_linked_patients(scored: ScoredManifest) -> set[str]:
    """Return the ids of the patients who share pixels or a DICOM identifier with another."""
    rows = _list_identity_rows(scored.identities, "")
    placeholder_keys = find_placeholder_keys((id, identity) for id, _, identity in rows)
    ids_by_key = defaultdict(set)
    for patient_id, identities in scored.identities.items():
        for key in get_identity_keys(None, identities) - placeholder_keys:
            ids_by_key[key].add(patient_id)
    return {patient_id for ids in ids_by_key.values() if len(ids) > 1 for patient_id in ids}


def _check_overlap(scored: ScoredManifest, training_patients: TrainingPatients) -> list[Problem]:
    """Report `training_patients` under their own ids or new ones, and anyone listed twice."""
    file = scored.manifest.file
    training_ids = {normalize_id(patient_id): patient_id for patient_id in training_patients}
    problems = [
        Problem(
            f"Patient {patient_id!r} has the id of the training patient {training_ids[key]!r}",
            "Remove the rows. If this is another person, give the new cohort's ids a prefix.",
            file,
            rows[0].line,
        )
        for patient_id, rows in scored.rows.items()
        if (key := normalize_id(patient_id)) in training_ids
    ]
    training_rows = _list_identity_rows(training_patients, TRAIN_COHORT)
    known_duplicates = find_duplicate_patients(training_rows)
    all_rows = training_rows + _list_identity_rows(scored.identities, "this manifest")
    duplicates = [
        each for each in find_duplicate_patients(all_rows) if each not in known_duplicates
    ]
    return problems + [problem.with_location(file) for problem in duplicates]


def _list_identity_rows(
    identities: dict[str, list[dict[str, str]]], cohort: str
) -> list[tuple[str, str, dict[str, str]]]:
    return [(id, cohort, identity) for id, rows in identities.items() for identity in rows]


def _count_flow(scored: ScoredManifest) -> dict[str, Any]:
    manifest = scored.manifest
    exclusions = Counter(exclusion.reason for exclusion in manifest.exclusions)
    excluded_ids = {row.patient for row in manifest.exclusions} - {None, *scored.rows}
    return {
        "target": {
            "rows": len(manifest.rows) + exclusions.total(),
            "exclusions": exclusions,
            "excluded_patients": len(excluded_ids),
        }
    }
