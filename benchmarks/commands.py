"""Time and memory of the commands that do not train, by patients: `python -m benchmarks.commands`.

The patients are synthetic, with two pictures each, and the model is a ResNet18 at 64 px.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.scale import profile_command
from tests.studies import write_tiny_study

SETTINGS = {"network": {"backbone": "resnet18", "image_size": 64}, "training": {"steps": 1}}


def main(directory: Path) -> None:
    cache, model = ("--cache", directory / "cache"), directory / "run" / "model"
    study = write_tiny_study(directory, patients=100, seed=1, **SETTINGS)
    print(
        "train, one step",
        profile_command("train", study, "--out", directory / "run", *cache),
        flush=True,
    )
    print("--help", profile_command("--help"))
    for patient_count in (100, 1000):
        study = write_tiny_study(
            study_directory := directory / str(patient_count),
            patients=patient_count,
            seed=patient_count,
        )
        for command in [
            ("check", study, "--out", study_directory / "check", *cache),
            (
                "predict",
                model,
                study_directory / "target.csv",
                "--out",
                study_directory / "predictions.csv",
            ),
            (
                "evaluate",
                model,
                study_directory / "target.csv",
                "--out",
                study_directory / "results",
            ),
            ("report", study_directory / "results"),
        ]:
            print(command[0], patient_count, profile_command(*command), flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
