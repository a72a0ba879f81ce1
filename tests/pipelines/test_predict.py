"""`predict`, `evaluate` and the pyfunc model, on synthetic patients and without Ray."""

import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import amsf_ray
from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed.pyfunc import ManifestModel
from amsf_ray.evaluation.results import RunRecord
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSource
from tests import processes
from tests.serving.models import (
    create_tiny_model,
    generate_pictures,
    predict_probability,
    write_scan,
)
from tests.studies import read_rows, write_table


@pytest.fixture(scope="module")
def model():
    return create_tiny_model()


@pytest.fixture
def run_directory(model, tmp_path):
    """What `evaluate` reads of a campaign's run, whose one training patient is `trained-0`."""
    directory = tmp_path / "campaign/run"
    model.save(StoragePath.parse(directory / "model"))
    identity = model.load_image(ImageSource(create_row(tmp_path, 0)["image"])).identity
    StoragePath.parse(directory / "trained-on.json").write_json({"trained-0": [identity]})
    return directory


def create_row(directory, seed, **cells):
    image = directory / f"{seed}.png"
    image.write_bytes(generate_pictures(seed, 1)[0])
    return {"patient": f"new-{seed}", "image": image, "label": ["dark", "bright"][seed % 2]} | cells


def create_scan_row(directory, seed, **options):
    source = write_scan(directory, seed, **options)[0]
    return source, {"patient": "A", "image": source.image, "mask": source.mask, "roi": ""}


def test_predict_refuses_one_id_with_two_dicom_patient_ids(run_directory, tmp_path):
    rows = [create_scan_row(tmp_path / str(seed), seed)[1] for seed in (1, 2)]
    manifest = write_table(tmp_path / "m.csv", rows)
    with pytest.raises(amsf_ray.InputError, match="different DICOM PatientID") as error:
        amsf_ray.predict(run_directory / "model", manifest, tmp_path / "p.csv")
    assert [problem.row for problem in error.value.problems] == [3]
    assert "P1" not in str(error.value) and not (tmp_path / "p.csv").exists()


def test_predict_counts_a_contour_that_is_listed_twice_once(model, run_directory, tmp_path):
    source, row = create_scan_row(tmp_path / "scan", 1)
    picture = create_row(tmp_path, 2)["image"]
    copy = shutil.copy(source.mask, tmp_path / "copy.dcm")
    rows = [
        row,
        row | {"roi": "tumour"},
        row | {"mask": copy},
        row | {"image": picture, "mask": ""},
    ]
    manifest = write_table(tmp_path / "m.csv", rows)
    with pytest.warns(amsf_ray.InputWarning):
        (patient,) = amsf_ray.predict(run_directory / "model", manifest, tmp_path / "p.csv")
    assert len(patient.slice_probabilities) == 4 + 1
    assert patient.probability == pytest.approx(
        predict_probability(model, source, ImageSource(picture)), abs=1e-5
    )
    assert sum("counted once" in message for message in patient.warnings) == 1


@pytest.fixture
def unusual_manifest(tmp_path):
    """Its last patient is far brighter than the model's training pictures."""
    rows = [create_row(tmp_path, seed) for seed in (1, 2, 3)]
    rows[-1]["image"].write_bytes(encode_png(np.tile(np.uint8([240, 250]), (64, 32))))
    return write_table(tmp_path / "m.csv", rows)


@pytest.mark.parametrize("caller", ["predict", "evaluate", "pyfunc"])
def test_input_warnings_reach_the_predictions_and_python(
    model, run_directory, unusual_manifest, tmp_path, caller
):
    out = tmp_path / "out"
    with pytest.warns(amsf_ray.InputWarning) as issued:
        if caller == "pyfunc":
            rows = ManifestModel(model).predict(pd.read_csv(unusual_manifest)).to_dict("records")
        else:
            file = out / "predictions.csv"
            command = getattr(amsf_ray, caller)
            command(run_directory / "model", unusual_manifest, file if caller == "predict" else out)
            rows = read_rows(file)
    expected = "The mean intensity is 245 of 255, outside the model's tolerance of 118 to 138"
    assert list(rows[0])[-1] == "warnings"
    assert [expected in row["warnings"] for row in rows] == [False, False, True]
    assert "new-3" not in rows[2]["warnings"] and "3.png" not in rows[2]["warnings"]
    assert sum(expected in str(warning.message) for warning in issued) == 1


def test_evaluate_command_prints_a_warning_once_and_reports_unchecked_overlap(
    run_directory, unusual_manifest, tmp_path
):
    copy = shutil.copytree(run_directory / "model", tmp_path / "copy")
    status, output = processes.run_command(
        "evaluate", copy, unusual_manifest, "--out", tmp_path / "out"
    )
    assert status == 0 and output.count("The mean intensity is 245") == 1, output
    assert "was not checked" in output and "held out" not in output
    assert not RunRecord.load(StoragePath.parse(tmp_path / "out")).results.overlap_checked


@pytest.mark.parametrize(
    "layout", ["in run", "linked", "linked files", "run links out", "stage", "campaign as --run"]
)
@pytest.mark.parametrize(
    ("seed", "patient", "message"),
    [(1, "Trained_000", "id of the training patient"), (0, "renamed", "identical pixels")],
)
def test_evaluate_refuses_training_patients_however_the_model_is_reached(
    run_directory, tmp_path, layout, seed, patient, message
):
    path, other, run = run_directory / "model", tmp_path / "other", None
    if layout == "linked":
        other.symlink_to(path)
        path = other
    elif layout == "linked files":
        other.mkdir()
        for file in path.iterdir():
            (other / file.name).symlink_to(file)
        path = other
    elif layout == "run links out":
        path.symlink_to(path.rename(other))
    elif layout == "stage":
        path = shutil.copytree(path, run_directory / "stages/classifier-0")
    elif layout == "campaign as --run":
        path, run = shutil.copytree(path, other), run_directory.parent
    manifest = write_table(tmp_path / "m.csv", [create_row(tmp_path, seed, patient=patient)])
    with pytest.raises(amsf_ray.InputError, match=message):
        amsf_ray.evaluate(path, manifest, tmp_path / "out", run=run)
    assert not (tmp_path / "out/predictions.csv").exists()


def test_evaluate_ignores_a_run_that_made_another_model(run_directory, tmp_path):
    create_tiny_model(seed=1).save(StoragePath.parse(run_directory / "older"))
    manifest = write_table(tmp_path / "m.csv", [create_row(tmp_path, seed) for seed in (1, 2)])
    with warnings.catch_warnings(action="ignore", category=amsf_ray.InputWarning):
        results = [
            amsf_ray.evaluate(run_directory / name, manifest, tmp_path / f"out-{name}")
            for name in ("model", "older")
        ]
    assert [result.metrics["overlap_checked"] for result in results] == [True, False]
    assert [RunRecord.load(r.directory).results.overlap_checked for r in results] == [True, False]


def test_evaluate_refuses_the_cohort_name_train_for_other_patients(run_directory, tmp_path):
    manifest = write_table(tmp_path / "m.csv", [create_row(tmp_path, 1, cohort="Train")])
    with pytest.raises(amsf_ray.InputError, match="Rename the cohort"):
        amsf_ray.evaluate(run_directory / "model", manifest, tmp_path / "out")


def test_evaluate_refuses_a_damaged_list_of_training_patients(run_directory, tmp_path):
    (run_directory / "trained-on.json").write_text('{"trained-0": [')
    manifest = write_table(tmp_path / "m.csv", [create_row(tmp_path, 1)])
    with pytest.raises(amsf_ray.InputError, match="damaged"):
        amsf_ray.evaluate(run_directory / "model", manifest, tmp_path / "out")


def test_evaluate_marks_one_picture_under_two_ids(run_directory, tmp_path):
    rows = [create_row(tmp_path, 1), create_row(tmp_path, 2), create_row(tmp_path, 1, patient="B")]
    with pytest.warns(amsf_ray.InputWarning):
        amsf_ray.evaluate(
            run_directory / "model", write_table(tmp_path / "m.csv", rows), tmp_path / "out"
        )
    marked = ["Another" in row["warnings"] for row in read_rows(tmp_path / "out/predictions.csv")]
    assert marked == [True, False, True]
