"""The files that each command writes, so that a conflict is refused before any work.

A file that is not listed, such as a figure named after a cohort, is checked when it is written.
"""

_TABLES = (
    *("calibration", "cohorts", "confusion", "flow", "input-warnings", "lesion-size"),
    *("patients", "slices", "subgroups"),
)
_FIGURES = ("calibration", "decision", "roc-patient", "roc-slice", "tsne")
_TRAINING_FIGURES = ("alpha", "layers", "loss", "mu", "density-1-before", "density-1-after")

_EVALUATION_FILES = (
    *("predictions.csv", "metrics.json", "record.json", "report.html", "cases.html"),
    *(f"tables/{name}.csv" for name in _TABLES),
    *(f"figures/{name}.svg" for name in _FIGURES),
)

OUTPUT_FILES = {
    "evaluate": _EVALUATION_FILES,
    "train": (
        *_EVALUATION_FILES,
        *("study.yaml", "cohorts.csv", "trained-on.json"),
        *("model/model.json", "model/weights.safetensors"),
        *("tables/layers.csv", "tables/sources.csv"),
        *(f"figures/{name}.svg" for name in _TRAINING_FIGURES),
    ),
    "tune": ("trials.csv", "best.yaml", "report.html"),
    "compare": ("comparison.csv", "summary.csv", "comparison.json", "report.html", "cases.html"),
}
