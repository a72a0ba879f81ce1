import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from amsf_ray.commands.report import report
from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.results import PatientResult
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.reporting.run.predictions import format_predictions_csv
from amsf_ray.reporting.run.writer import write_results
from tests.evaluation import simulated
from tests.reporting.output_files import SPECIAL_TEXT, read_files, read_rows, read_text

pytestmark = pytest.mark.filterwarnings("error")
PATIENTS = [
    *simulated.create_patients("train", 20),
    *simulated.create_patients("internal", 60, seed=1),
    *(
        replace(patient, cohort=SPECIAL_TEXT)
        for patient in simulated.create_patients("other", 6, seed=2)
    ),
    PatientResult("=1+1<script>", "../single", 0, 0.9, [0.9]),
]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("run"), np.random.default_rng(0)
    reasons = {
        "motion": 2,
        "duplicate of who-train-0003": 1,
        "duplicate of excluded-01": 1,
        "/secret/a.png": 1,
    }
    results = simulated.create_results(
        PATIENTS,
        name=SPECIAL_TEXT,
        positive="=GC",
        excluded=["excluded-01"],
        flow={
            "target": {"rows": 92, "exclusions": reasons, "excluded_patients": 5},
            "exclusion_reasons": ["motion"],
        },
        training=simulated.create_training_summary(
            [SPECIAL_TEXT], MethodConfig(network={"weights": "/secret/w"})
        ),
    )
    write_results(
        StoragePath.parse(directory),
        results,
        pictures=lambda _: [encode_png(np.zeros((4, 4), np.uint8))],
        features={patient.id: rng.normal(size=5) for patient in PATIENTS},
    )
    return directory


def test_write_results_metrics_agree_with_the_predictions(run_directory):
    metrics = json.loads(read_text(run_directory, "metrics.json"))
    rows = read_rows(run_directory, "predictions.csv")
    assert [*rows[0]] == ["patient", "cohort", "label", "probability", "predicted", "warnings"]
    assert [float(row["probability"]) for row in rows] == [
        patient.probability for patient in PATIENTS
    ]
    assert metrics["threshold"] == 0.5
    for name, cohort in metrics["cohorts"].items():
        is_correct = [row["label"] == row["predicted"] for row in rows if row["cohort"] == name]
        assert cohort["patient"]["accuracy"] == pytest.approx(np.mean(is_correct))
        assert cohort["slice"]["n"] >= cohort["patient"]["n"] == len(is_correct)
        assert cohort["optimistic"] == (name == "train")
    one_class_metrics = metrics["cohorts"]["../single"]["patient"]
    assert one_class_metrics["auc"] is None
    assert "one class" in one_class_metrics["reasons"]["auc"]


def test_write_results_keeps_ids_paths_and_images_out_of_shareable_files(run_directory):
    for name, content in read_files(run_directory).items():
        if name.name not in ("predictions.csv", "cases.html", "record.json"):
            for sensitive_text in (b"who-", b"1+1&", b"excluded-01", b"/secret", b"image/png"):
                assert sensitive_text not in content, name
    assert "Excluded: motion" in read_text(run_directory)
    assert "Excluded: other reasons,3" in read_text(run_directory, "tables/flow.csv")


def test_write_results_escapes_user_text(run_directory):
    assert "<b>" not in read_text(run_directory) + read_text(run_directory, "cases.html")
    assert "=1+1&lt;script&gt;" in read_text(run_directory, "cases.html")
    assert "'=GC" in read_text(run_directory, "tables/cohorts.csv")
    texts = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext())
        for path in run_directory.glob("*/*.svg")
    }
    assert len(texts) == 11
    assert SPECIAL_TEXT[:-1] in texts["mu"]
    assert SPECIAL_TEXT[:-1] in texts["density-1-after"]
    assert SPECIAL_TEXT[:-1] in texts["roc-patient"]


def test_write_results_lists_only_the_worst_held_out_errors(run_directory):
    cases_page = read_text(run_directory, "cases.html")
    internal_patients = [patient for patient in PATIENTS if patient.cohort == "internal"]
    assert (
        min(
            (patient for patient in internal_patients if patient.label),
            key=lambda patient: patient.probability,
        ).id
        in cases_page
    )
    assert (
        max(
            (patient for patient in internal_patients if not patient.label),
            key=lambda patient: patient.probability,
        ).id
        in cases_page
    )
    assert not any(
        patient.id in cases_page
        for patient in internal_patients
        if (patient.probability >= 0.5) == patient.label
    )
    assert cases_page.count("<h3>who-internal") <= 6
    assert "who-train" not in cases_page
    assert cases_page.count("image/png") == cases_page.count("<h3>")


def test_report_rebuilds_identical_pages_from_the_record(run_directory, tmp_path):
    (tmp_path / "record.json").write_bytes((run_directory / "record.json").read_bytes())
    assert report(tmp_path).name == "report.html"
    rebuilt, original = read_files(tmp_path), read_files(run_directory)
    assert {name.name for name in original.keys() - rebuilt} == {"predictions.csv", "metrics.json"}
    assert [name for name, content in rebuilt.items() if content != original[name]] == []


@pytest.mark.parametrize("record", [None, "{", '{"version": 2}'])
def test_report_refuses_a_missing_or_invalid_record(tmp_path, record):
    if record:
        (tmp_path / "record.json").write_text(record)
    with pytest.raises(InputError, match="record"):
        report(tmp_path)


@pytest.mark.parametrize("patient_count", [1, 2, 30])
def test_write_results_accepts_constant_probabilities(tmp_path, patient_count):
    patients = [
        replace(patient, probability=1.0)
        for patient in simulated.create_patients("new", patient_count)
    ]
    features = {patient.id: np.array([patient.area, patient.label]) for patient in patients}
    write_results(
        StoragePath.parse(tmp_path), simulated.create_results(patients), features=features
    )
    assert ("t-SNE" in read_text(tmp_path)) == (patient_count == 30)
    assert "Overlap was not checked" in read_text(tmp_path)
    assert "We trained" not in read_text(tmp_path)


def test_write_results_describes_the_configuration_in_the_methods(tmp_path):
    config = MethodConfig(elm={"penalty": "ridge"}, threshold={"sensitivity": 0.9})
    training = simulated.create_training_summary((), config, step_count=1)
    write_results(
        StoragePath.parse(tmp_path), simulated.create_results(PATIENTS[:20], training=training)
    )
    for expected_text in (
        "No source was used",
        "ridge penalty",
        "at least 0.9",
        "No patient was held out",
    ):
        assert expected_text in read_text(tmp_path)


def test_format_predictions_csv_leaves_an_unknown_label_and_cohort_empty():
    patients = [PatientResult("007", None, None, 0.25)]
    text = format_predictions_csv(patients, positive="GC", negative="PGL", threshold=0.25)
    assert text.splitlines()[1] == "007,,,0.25,GC,"


def test_write_results_plots_the_density_of_a_constant_branch(tmp_path):
    densities = {"slides": {"after": {"target": [0.0] * 4, "source": [0.0] * 4}}}
    training = replace(simulated.create_training_summary(), densities=densities)
    write_results(
        StoragePath.parse(tmp_path), simulated.create_results(PATIENTS[:4], training=training)
    )
    assert "target, all equal" in read_text(tmp_path, "figures/density-1-after.svg")


def test_write_results_states_the_overlap_check_of_each_source_in_the_methods(tmp_path):
    source = {"rows": 4, "exclusions": {}, "unusable": 0, "held_out_rows": 1, "samples": {"GC": 3}}
    results = simulated.create_results(
        PATIENTS[:1],
        flow={"sources": {"slides": source}},
        training=simulated.create_training_summary(),
    )
    write_results(StoragePath.parse(tmp_path), results)
    methods = read_text(tmp_path).partition('<h2 id="methods">')[2]
    assert "In slides, 1 row of held-out or excluded patients was removed." in methods
