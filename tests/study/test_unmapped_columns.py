import pytest

from amsf_ray.config.study import DomainConfig, TargetConfig
from amsf_ray.core.errors import InputError
from amsf_ray.study.loader import load_study
from amsf_ray.study.manifest import read_manifest
from amsf_ray.study.table_reader import format_csv


@pytest.fixture
def read_columns(tmp_path):
    def write_and_read(extra_columns, role="target", **settings):
        rows = []
        for index, cells in enumerate(zip(*extra_columns.values(), strict=True)):
            (tmp_path / f"{index}.png").touch()
            rows.append([f"P{index}", "ab"[index % 2], f"{index}.png", *cells])
        file = tmp_path / "manifest.csv"
        file.write_text(format_csv(["patient", "label", "image", *extra_columns], rows), "utf-8")
        domain_type = DomainConfig if role == "source" else TargetConfig
        domain = domain_type(manifest=file, positive="a", negative="b", **settings)
        return read_manifest(domain, role=role)

    return write_and_read


def get_errors(manifest):
    return [problem for problem in manifest.problems if problem.severity == "error"]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("train/test", ["train", "test", "train"]),
        ("Group", ["Training set", "External validation", "Training set"]),
        ("分组", ["训练集", "测试集", "训练集"]),
        ("Gruppe", ["Trainingsdaten", "Testdaten", "Validierung"]),
        ("uso", ["entrenamiento", "prueba", "prueba"]),
        ("x", ["", "holdout", ""]),
        ("", ["tr", "te", "tr"]),
        ("isTest", ["0", "1", "0"]),
        ("data_split", ["A", "B", "A"]),
        ("fold", ["0", "1", "2"]),
        ("train_flag", ["1", "0", "1"]),
        ("Test (1=yes)", ["0", "1", "0"]),
        ("holdout patients", ["0", "1", "0"]),
        ("validation cohort", ["1", "2", "1"]),
        ("ML split", ["1", "2", "1"]),
        ("random_split_70_30", ["1", "2", "1"]),
        ("Group (1=training, 2=validation)", ["1", "2", "1"]),
        ("grp", ["train_CHUM", "test_HGJ", "train_CHUS"]),
        ("Group", ["training (Hospital A)", "testing (Hospital B)", ""]),
        ("Data", ["Trainingskollektiv", "Testkollektiv", ""]),
        ("Phase", ["Discovery", "Replication", "Discovery"]),
        ("x", ["dev", "val", "dev"]),
        ("x", ["", "val", ""]),
        ("Used for training", ["yes", "no", "yes"]),
        ("Split (seed 42)", ["0", "1", "0"]),
        ("outer_fold", ["0", "1", "2"]),
        ("train1_test2_code", ["1", "2", "1"]),
    ],
)
def test_read_manifest_refuses_a_split_until_it_is_declared_unused(read_columns, header, cells):
    name = header or "column 4"
    (error,) = get_errors(read_columns({header: cells}))
    assert f"columns: {{cohort: {name}}}" in error.remedy
    assert read_columns({header: cells}, unused_columns=[name]).problems == []
    assert read_columns({header: cells}, role="source").problems == []
    assert read_columns({header: cells}, role="predict").problems == []


@pytest.mark.parametrize("role", ["target", "source", "evaluate", "predict"])
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Reason for exclusion", ["", "Zebulon moved", ""]),
        ("Ausschlussgrund", ["", "Bewegung", ""]),
        ("排除原因", ["", "伪影", ""]),
        ("Reason", ["", "motion", ""]),
        ("Notes", ["fine", "Zebulon withdrew consent", ""]),
        ("备注", ["", "患者撤回知情同意", ""]),
        ("obs", ["", "consentimiento retirado", ""]),
        ("Status", ["included", "EXCLUDED", "included"]),
        ("Consent", ["yes", "no", "yes"]),
        ("eligible", ["1", "", "1"]),
        ("drop", ["FALSE", "TRUE", "FALSE"]),
        ("remove_flag", ["0", "1", "0"]),
        ("QC failed", ["0", "1", "0"]),
        ("use for analysis", ["1", "0", "1"]),
        ("Keep (y/n)", ["y", "n", "y"]),
        ("Included", ["1", "2", "1"]),
        ("Include", ["WAHR", "FALSCH", "WAHR"]),
        ("Include?", ["✓", "✗", "✓"]),
        ("Evaluable", ["yes", "no", "yes"]),
        ("ICF signed", ["yes", "no", "yes"]),
        ("Date consent revoked", ["", "2021-03-04", ""]),
        ("Reason not included", ["", "motion", ""]),
        ("Why removed", ["", "motion", ""]),
        ("Comment", ["", "Zebulon moved, do not include", ""]),
        ("Comment", ["", "to be excluded", ""]),
        ("Comment", ["", "opt-out", ""]),
        ("Comment", ["", "consent obtained, later revoked", ""]),
        ("Bemerkung", ["", "nicht verwenden", ""]),
        ("Commentaire", ["", "à exclure", ""]),
    ],
)
def test_read_manifest_refuses_unmapped_exclusions(read_columns, header, cells, role):
    (error,) = get_errors(read_columns({header: cells}, role=role))
    assert (error.row, header in error.cause, "Zebulon" in str(error)) == (3, True, False)
    assert ("unused_columns" in error.remedy) == (role in ("target", "source"))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("centre", ["CHUM", "HGJ", "CHUM"]),
        ("notes", ["cannot exclude malignancy", "", "stress test normal"]),
        ("Reason for exclusion", ["", "NA", "no"]),
        ("Reason for referral", ["", "pain", ""]),
        ("consent", ["yes", "yes", "yes"]),
        ("vocal fold", ["left", "right", "left"]),
        ("artery", ["internal", "external", "internal"]),
        ("removed nodes", ["3", "12", "0"]),
        ("dataset", ["LIDC", "LIDC", "LIDC"]),
        ("Sex (1=male, 2=female)", ["1", "2", "1"]),
        ("Group", ["1", "2", "1"]),
        ("Arm (1=test drug, 2=placebo)", ["1", "2", "1"]),
        ("HPV test", ["0", "1", "0"]),
        ("Test (HPV)", ["0", "1", "0"]),
        ("Test result", ["1", "2", "1"]),
        ("split bolus", ["0", "1", "0"]),
        ("resistance training", ["0", "1", "0"]),
        ("Scanner model", ["1", "2", "1"]),
        ("alcohol use", ["1", "0", "1"]),
        ("consent version", ["1", "2", "1"]),
        ("Scanner", ["Discovery 690", "Biograph 64", "Discovery"]),
        ("Site", ["testis", "ovary", "testes"]),
        ("Visit", ["screening", "evaluation", "screening"]),
        ("Notes", ["exclusively cystic", "can't exclude invasion", "chemotherapy omitted"]),
        ("Notes", ["consent obtained, no complications", "", "已签知情同意，无并发症"]),
        ("Eligible for surgery", ["yes", "no", "yes"]),
        ("Stage (including nodes)", ["0", "1", "2"]),
        ("Nuclear inclusions", ["0", "1", "0"]),
        ("Signal dropout", ["0", "1", "0"]),
    ],
)
def test_read_manifest_accepts_columns_that_change_nothing(read_columns, header, cells):
    assert read_columns({header: cells}).problems == []


def test_read_manifest_applies_mapped_columns(read_columns):
    cells = {"train/test": ["train", "test", "test"], "Why not": ["", "", "withdrew"]}
    manifest = read_columns(cells, columns={"cohort": "train/test", "exclude": "Why not"})
    assert manifest.problems == []
    assert [(row.patient, row.cohort) for row in manifest.rows] == [("P0", "train"), ("P1", "test")]


def test_read_manifest_refuses_a_second_split_only_if_it_would_be_trained_on(read_columns):
    split = ["train", "test"]
    assert read_columns({"cohort": ["train", "internal"], "split": split}).problems == []
    assert [
        error.row for error in read_columns({"cohort": ["train"] * 2, "split": split}).problems
    ] == [3]


def test_read_manifest_decodes_a_second_split_with_the_legend_in_its_header(read_columns):
    split = {"Group (1=train, 2=test)": ["1", "2"]}
    assert read_columns({"cohort": ["train", "internal"], **split}).problems == []
    assert [error.row for error in read_columns({"cohort": ["train"] * 2, **split}).problems] == [3]


def test_read_manifest_refuses_to_evaluate_rows_marked_for_training(read_columns):
    assert read_columns({"split": ["test", "validation"]}, role="evaluate").problems == []
    (error,) = read_columns({"split": ["test", "train"]}, role="evaluate").problems
    assert (error.row, "rename it `cohort`" in error.remedy) == (3, True)


def test_load_study_refuses_an_unused_column_that_is_read(tmp_path):
    file = tmp_path / "study.yaml"
    file.write_text("target: {manifest: m, positive: a, negative: b, unused_columns: [Exclude]}")
    with pytest.raises(InputError, match="is read as the `exclude` column"):
        load_study(file)
