import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score

from amsf_ray.commands.report import report
from amsf_ray.config.methods import FULL_METHOD
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.comparison import make_file_stems
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.reporting.comparison.writer import COMPARISON_FILES, write_comparison
from amsf_ray.reporting.run.writer import write_results
from tests.evaluation import simulated
from tests.reporting.output_files import SPECIAL_TEXT, read_files, read_rows, read_text

pytestmark = pytest.mark.filterwarnings("error")
PATIENTS = [
    *(
        replace(patient, cohort="../" + SPECIAL_TEXT)
        for patient in simulated.create_patients("other", 60, seed=2)
    ),
    *simulated.create_patients("train", 20),
    *simulated.create_patients("single", 1),
]
EFFECTS = {FULL_METHOD: 2.5, "sources:none": 0.5, f"sources:{SPECIAL_TEXT}": 1, "lesion-size": 2}


@pytest.fixture(scope="module")
def comparison_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    skipped = {"daan": "It failed for who-train-0003 in /secret/a.png", "clinical": "No `a.bc`."}
    comparison = simulated.create_comparison(
        PATIENTS,
        EFFECTS,
        seed_count=2,
        sources=["b", SPECIAL_TEXT],
        name=SPECIAL_TEXT,
        skipped=skipped,
    )
    embedding = {patient.id: (patient.area, patient.probability) for patient in PATIENTS}
    first_result = comparison.outcomes[0] = replace(comparison.outcomes[0], embedding=embedding)
    run_patients = [
        replace(patient, probability=probability)
        for patient, probability in zip(PATIENTS, first_result.probabilities, strict=True)
    ]
    write_results(
        StoragePath.parse(directory / "run"),
        simulated.create_results(
            run_patients, name=SPECIAL_TEXT, training=simulated.create_training_summary(["b"])
        ),
        pictures=lambda _: [encode_png(np.zeros((4, 4), np.uint8))],
    )
    return directory, write_comparison(StoragePath.parse(directory), comparison)


def test_write_comparison_metrics_agree_with_the_predictions(comparison_output):
    directory, _ = comparison_output
    table = read_rows(directory, "comparison.csv")
    assert [*table[0]][:6] == ["method", "seed", "cohort", "auc", "auc_low", "auc_high"]
    assert len(table) == 4 * 2 * 3
    stems = make_file_stems(EFFECTS)
    for row in table:
        predictions = read_rows(
            directory, f"predictions/{stems[row['method']]}-seed{row['seed']}.csv"
        )
        cohort_rows = [
            prediction for prediction in predictions if prediction["cohort"] == row["cohort"]
        ]
        labels, predicted = (
            [prediction[key] == "GC" for prediction in cohort_rows]
            for key in ("label", "predicted")
        )
        scores = [float(prediction["probability"]) for prediction in cohort_rows]
        if row["cohort"] == "single":
            assert row["auc"] == row["auc_low"] == ""
            continue
        assert float(row["auc"]) == pytest.approx(roc_auc_score(labels, scores))
        assert float(row["sensitivity"]) == pytest.approx(recall_score(labels, predicted))
        assert float(row["brier"]) == pytest.approx(brier_score_loss(labels, scores))
        assert float(row["auc_low"]) <= float(row["auc"]) <= float(row["auc_high"])


def test_write_comparison_summary_has_held_out_rows_and_verdicts(comparison_output):
    directory, summary = comparison_output
    assert {row.cohort for row in summary.rows} == {"single", "../" + SPECIAL_TEXT}
    assert len(read_rows(directory, "summary.csv")) == len(summary.rows) == 8
    verdict_codes = [row["verdict"] for row in read_rows(directory, "summary.csv")]
    assert verdict_codes[:2] + verdict_codes[4:6] == [
        "not_compared",
        "better",
        "not_compared",
        "one_class",
    ]
    assert "The sources helped: difference" in summary.verdicts[0]
    assert summary.verdicts[1] == "single: No verdict on the sources: only one class is present."


def test_write_comparison_report_has_all_sections_in_order(comparison_output):
    directory, _ = comparison_output
    text = read_text(directory)
    expected_order = [
        "The sources helped",
        "beat simple",
        "Subsets of the sources",
        "t-SNE",
        "No `a.bc`.",
    ]
    expected_order += [
        "Confusion",
        "μ for each",
        "before and after",
        "We trained",
        "We compared",
        "Topic",
    ]
    assert sorted(expected_order, key=text.index) == expected_order
    assert set(re.findall(r'href="#(.*?)"', text)) <= set(re.findall(r' id="(.*?)"', text))
    assert "lesion size alone" not in text  # the comparison's lesion-size row replaces it
    assert read_text(directory, "cases.html") == read_text(directory, "run/cases.html")
    assert {path.name for path in directory.iterdir()} == {*COMPARISON_FILES, "run"}


def test_write_comparison_redacts_and_escapes_shareable_files(comparison_output):
    directory, _ = comparison_output
    for name, content in read_files(directory).items():
        if name.parts[0] not in ("run", "predictions", "cases.html", "comparison.json"):
            for sensitive_text in (b"who-", b"/secret", b"image/png"):
                assert sensitive_text not in content, name
    assert "<b>" not in read_text(directory)
    (forest_path,) = directory.glob("figures/compared-forest-*.svg")
    assert SPECIAL_TEXT[:-1] in "".join(ElementTree.parse(forest_path).getroot().itertext())


def test_report_rebuilds_identical_pages_from_the_comparison_record(comparison_output, tmp_path):
    directory, _ = comparison_output
    (tmp_path / "comparison.json").write_bytes((directory / "comparison.json").read_bytes())
    report(tmp_path)
    original = {
        path: content
        for path, content in read_files(directory).items()
        if path.parts[0] not in ("run", "predictions")
    }
    assert read_files(tmp_path) == original


@pytest.mark.parametrize("methods", [[], ["clinical"], [FULL_METHOD], ["resnet", "frozen"]])
@pytest.mark.parametrize("patients", [PATIENTS[:24], PATIENTS[60:64]])
def test_write_comparison_accepts_any_selection_of_methods(tmp_path, methods, patients):
    stale_path = tmp_path / "predictions" / "amsf-seed0.csv"
    stale_path.parent.mkdir()
    stale_path.touch()
    patients = [replace(patient, slice_probabilities=[]) for patient in patients]
    comparison = simulated.create_comparison(patients, dict.fromkeys(methods, 1), seed_count=1)
    summary = write_comparison(StoragePath.parse(tmp_path), comparison)
    assert [row.method for row in summary.rows] == methods
    assert all(verdict.startswith("No verdict") for verdict in summary.verdicts)
    assert all(f"<td>{method}</td>" in read_text(tmp_path) for method in methods)
    assert "We trained" not in read_text(tmp_path)
    assert "not checked" not in read_text(tmp_path)
    assert not stale_path.exists()
