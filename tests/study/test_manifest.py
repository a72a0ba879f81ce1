import pytest

from amsf_ray.config.study import DomainConfig, TargetConfig
from amsf_ray.study.cohorts import assign_cohorts
from amsf_ray.study.loader import load_study
from amsf_ray.study.manifest import read_manifest
from amsf_ray.study.records import UNLISTED_REASON

HEADER = "patient,label,image"


@pytest.fixture
def read_lines(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a", "b", "c", "d", "in/e"):
        (tmp_path / name).touch()

    def write_and_read(*lines, role="target", **settings):
        (tmp_path / "m.csv").write_text("\n".join(lines), encoding="utf-8")
        settings = {"manifest": tmp_path / "m.csv", "positive": "GC", "negative": "PGL"} | settings
        return read_manifest(
            (DomainConfig if role == "source" else TargetConfig)(**settings), role=role
        )

    return write_and_read


def get_problems(manifest, severity="error"):
    return [
        (problem.row, str(problem)) for problem in manifest.problems if problem.severity == severity
    ]


def test_read_manifest_normalizes_case_spaces_backslashes_and_decimal_commas(read_lines, tmp_path):
    manifest = read_lines(
        " Patient ;LABEL;Image;Cohort;mpp;Weight",
        r"007; gc ;in\e;Train ;0,25;70,5",
        "7;Pgl;a;Site  B;;NA",
        "1e5;PGL;b;site b;;1,250",
        "NA;PGL;c;Site B;;",
        clinical=["weight"],
    )
    assert manifest.problems == []
    assert [
        (row.patient, row.label, row.cohort, row.clinical["weight"]) for row in manifest.rows
    ] == [
        ("007", 1, "train", "70.5"),
        ("7", 0, "Site B", ""),
        ("1e5", 0, "Site B", "1.250"),
        ("NA", 0, "Site B", ""),
    ]
    assert (manifest.rows[0].source.image, manifest.rows[0].source.mpp) == (tmp_path / "in/e", 0.25)


def test_read_manifest_reports_every_invalid_row(read_lines):
    manifest = read_lines(
        HEADER + ",cohort,mask,mpp",
        "1,GIST,a,train",
        "2,,a,train",
        "3,GC,missing,train",
        ",GC,a,train",
        "5,GC,a,",
        "6,GC,a,train,missing",
        "7,GC,a,train,,fine",
        "1.23457E+11,GC,a,train",
        "9,GC,,train",
        f"10,GC,{'x' * 5000},train",
        "11,GC,a,train",
    )
    assert [row for row, _ in get_problems(manifest)] == list(range(2, 12))
    assert [row.patient for row in manifest.rows] == ["11"]


@pytest.mark.parametrize(
    ("second_row", "expected_text"),
    [
        ("p1,PGL,b,train,60", "both labels (rows 2, 3)"),
        ("p1,GC,b,internal,60", "cohorts internal, train"),
        ("p1,GC,b,train,61", "several values of `age`"),
        ("P1,GC,b,train,60", "only in letter case"),
        ("p2,PGL,./a,train,60", "same image is on row 2"),
        ("p2,GC,b,train.,60", "only in punctuation"),
        ('p2,GC,b,train,"1,250"', "thousands or decimals"),
    ],
)
def test_read_manifest_refuses_conflicting_rows(read_lines, second_row, expected_text):
    manifest = read_lines(HEADER + ",cohort,age", "p1,GC,a,train,60", second_row, clinical=["age"])
    ((row, message),) = get_problems(manifest)
    assert row == 3
    assert expected_text in message


def test_read_manifest_copies_a_clinical_value_to_all_rows_of_the_patient(read_lines):
    rows = ["1,GC,a,", "1,GC,b,60.0", "1,GC,c,60"]
    manifest = read_lines(HEADER + ",age", *rows, clinical=["age"])
    assert [row.clinical for row in manifest.rows] == [{"age": "60"}] * 3


@pytest.mark.parametrize("cell", ["1081,25", "1.081,25", "1\u00a0081,25", "1,081.25", "１081.25"])
def test_read_manifest_parses_clinical_numbers_in_any_locale(read_lines, cell):
    (row,) = read_lines(HEADER + ",mpp,LDH", f'1,GC,a,NA,"{cell}"', clinical=["LDH"]).rows
    assert (row.clinical, row.source.mpp) == ({"LDH": "1081.25"}, None)


def test_read_manifest_refuses_free_text_in_a_clinical_column(read_lines):
    rows = [f"{n},GC,a,Zebulon {n}" for n in range(20)]
    ((_, message),) = get_problems(read_lines(HEADER + ",who", *rows, clinical=["who"]))
    assert "could identify" in message
    assert "Zebulon" not in message


def test_read_manifest_escapes_control_characters_in_messages(read_lines):
    ((_, message),) = get_problems(read_lines(HEADER, '1,"\x1b[2J\nGC",a'))
    assert message.isprintable()


def test_read_manifest_removes_a_duplicate_row_but_not_a_second_lesion(read_lines):
    manifest = read_lines(HEADER + ",mask", "1,GC,a,b", "1,GC,a,b", "1,GC,a,c")
    assert [row.line for row in manifest.rows] == [2, 4]
    assert (get_problems(manifest), len(get_problems(manifest, "warning"))) == ([], 1)


@pytest.mark.parametrize("header", ["exclued", "Excluded", "cohorts", "masks", "maks", "Mask path"])
def test_read_manifest_refuses_a_misspelled_header(read_lines, header):
    ((row, message),) = get_problems(read_lines(f"{HEADER},{header}", "1,GC,a,b"))
    assert row == 1
    assert header in message


def test_read_manifest_reports_a_source_patient_column_with_another_header(read_lines):
    assert (
        "PatientID"
        in get_problems(read_lines("PatientID,label,image", "1,GC,a", role="source"))[0][1]
    )
    assert (
        "MRN"
        in get_problems(read_lines("MRN,label,image", "1,GC,a", role="source"), "warning")[0][1]
    )


def test_read_manifest_ignores_unrelated_columns(read_lines):
    assert read_lines(HEADER + ",age,stage,site,marks,notes,notes,parent", "1,GC,a").problems == []


@pytest.mark.parametrize(
    ("lines", "expected_text"),
    [
        (["label,image", "GC,a"], "no `patient` column"),
        ([HEADER + ",Label", "1,GC,a,GC"], "Two columns"),
        ([HEADER], "no rows"),
        (["Zebulon Name,GC,a"], "Add a header row"),
        ([], "empty"),
    ],
)
def test_read_manifest_refuses_an_unusable_table(read_lines, lines, expected_text):
    ((_, message),) = get_problems(read_lines(*lines))
    assert expected_text in message
    assert "Zebulon" not in message


def test_read_manifest_excludes_a_row_with_any_exclude_text_without_validating_it(read_lines):
    rows = "1,GIST,missing,MOTION", "2,GC,a,no", "3,GC,b, "
    manifest = read_lines(HEADER + ",exclude", *rows, exclusion_reasons=["motion"])
    assert [(row.line, row.patient, row.reason) for row in manifest.exclusions] == [
        (2, "1", "motion"),
        (3, "2", UNLISTED_REASON),
    ]
    assert [row.patient for row in manifest.rows] == ["3"]
    assert (get_problems(manifest), [row for row, _ in get_problems(manifest, "warning")]) == (
        [],
        [3],
    )


def test_read_manifest_applies_columns_root_and_series_settings(read_lines, tmp_path):
    manifest = read_lines(
        "Case,Diagnosis,image,series,patient",
        "1,1.0,e,,x",
        "1,1,e,arterial,x",
        columns={"patient": "case", "label": "diagnosis"},
        root=tmp_path / "in",
        series="venous",
        positive="1",
        negative="0",
    )
    assert [(row.patient, row.label, row.source.series) for row in manifest.rows] == [
        ("1", 1, "venous"),
        ("1", 1, "arterial"),
    ]


def test_read_manifest_accepts_source_rows_with_no_patient_or_both_labels(read_lines):
    manifest = read_lines(HEADER + ",cohort", "1,GC,a,x", "1,PGL,b,y", ",GC,c,", role="source")
    assert get_problems(manifest) == []
    assert [(row.patient, row.cohort) for row in manifest.rows] == [
        ("1", None),
        ("1", None),
        (None, None),
    ]


def test_read_manifest_requires_only_images_for_predict(read_lines):
    manifest = read_lines("image", "a", "in/e", role="predict", columns={"patient": "Case"})
    assert [(row.patient, row.label) for row in manifest.rows] == [("a", None), ("in/e", None)]
    assert [row for row, _ in get_problems(read_lines(HEADER, "1,,a", ",,b", role="predict"))] == [
        3
    ]


def test_read_manifest_accepts_standard_headers_for_evaluate(read_lines):
    settings = {"columns": {"patient": "Case", "mask": "Contour"}, "clinical": ["age", "sex"]}
    manifest = read_lines(HEADER + ",age", "1,GC,a,60", role="evaluate", **settings)
    assert (manifest.problems, manifest.rows[0].clinical) == ([], {"age": "60"})
    assert len(get_problems(read_lines(HEADER + ",age", "1,GC,a,60", **settings))) == 3
    assert get_problems(read_lines(HEADER, "1,,a", role="evaluate"))


def test_read_manifest_reads_the_lung_nodule_study(real_data):
    study = load_study(real_data / "lung-nodules" / "study.yaml")
    manifest = read_manifest(study.target, role="target")
    cohorts, problems = assign_cohorts(manifest, None)
    assert manifest.problems + problems == []
    cohort_sizes = [
        list(cohorts.values()).count(name) for name in ("train", "internal", "external")
    ]
    assert cohort_sizes == [297, 197, 70]
