"""`amsf evaluate`."""

from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.pipelines.evaluate import get_model_identity, write_evaluation
from amsf_ray.pipelines.output_directory import open_output_directory
from amsf_ray.pipelines.predict import AnyPath, score_manifest
from amsf_ray.pipelines.runs import RESULT_FILES, Run, find_run, load_training_patients
from amsf_ray.tracking.model_registry import is_mlflow_uri, load_model


def evaluate(
    model: AnyPath,
    manifest: AnyPath,
    out: AnyPath,
    *,
    run: AnyPath | None = None,
    root: AnyPath | None = None,
    sheet: str | None = None,
    progress: Progress = SILENT,
) -> Run:
    """Validate a frozen model on labelled patients.

    `model`, `root`, `sheet` and `progress` are as in `predict`.

    Args:
        manifest: The table of the patients, with labels.
        out: The evaluation's directory.
        run: The run whose training patients are refused; by default the one that holds `model`.
            With neither, `overlap_checked` is False and no output calls a cohort held out.

    Returns:
        The evaluation, whose `metrics` are the contents of `metrics.json`.
    """
    loaded_model = load_model(model)
    metadata = loaded_model.metadata
    if run is not None:
        run_directory: StoragePath | None = StoragePath.parse(run)
    else:
        run_directory = None if is_mlflow_uri(model) else find_run(str(model), metadata)
    training_patients = load_training_patients(run_directory, metadata) if run_directory else None
    with open_output_directory(StoragePath.parse(out), "evaluate", RESULT_FILES) as output:
        output.check_identity("model", get_model_identity(loaded_model))
        scored = score_manifest(
            loaded_model, manifest, role="evaluate", root=root, sheet=sheet, progress=progress
        )
        return write_evaluation(loaded_model, scored, training_patients, output, progress)
