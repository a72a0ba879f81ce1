import random

import pytest

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.errors import InputError
from amsf_ray.data.domain_tables import read_study
from amsf_ray.study.table_reader import format_csv
from tests.data.studies import get_training_ids, read_training_samples
from tests.data.test_export import export_prepared_study, get_prepared_path


@pytest.fixture
def gc_builder(builder):
    """A study with the held-out patient GC-0001 and the training patient GC-0002."""
    builder.add_patient("GC-0001", builder.write_picture("first"), MRN="4471902")
    builder.add_patient("GC-0002", builder.write_picture("second"), MRN="8830417", cohort="train")
    return builder


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("slice", {"Study ID": "GC-0001"}),
        ("slice", {"住院号": "ＧＣ－０００１"}),
        ("slice", {"zzz": "gc 1"}),
        ("slice", {"zzz": "4471902"}),
        ("slice", {"patient": "GC_0001"}),
        ("slice", {"patient": "GC001"}),
        ("slice", {"patient": "sub-GC0001-01A"}),
        ("slice", {"patient": "S-77", "origin": "GC-0001"}),
        ("GC-0001_slice3", {}),
        ("患者gc0001b", {"patient": "S-77"}),
    ],
)
def test_prepare_study_removes_a_held_out_patient_however_named(gc_builder, name, cells):
    expected = read_training_samples(gc_builder.prepare())
    gc_builder.add_row("tiles", gc_builder.write_picture(name), 1, **cells)
    prepared = gc_builder.prepare()
    assert prepared.flow["sources"]["tiles"]["held_out_rows"] == 1
    assert read_training_samples(prepared) == expected


def test_prepare_study_removes_a_validation_patient_named_in_a_class_directory(gc_builder):
    for index, name in enumerate(["no/GC_0002/1", "no/2", "yes/GC-00021", "yes/GC-0001"]):
        (gc_builder.directory / name).parent.mkdir(parents=True, exist_ok=True)
        gc_builder.write_picture(name, seed_name=str(index))
    gc_builder.settings["tiles"] = {"manifest": None, "folder": "."}
    prepared = gc_builder.prepare()
    for patient_ids, expected in [(get_training_ids(prepared), [2, 1]), (["t0", "t1"], [1, 1])]:
        assert [
            class_range.count
            for class_range in prepared.select_training_domains(patient_ids)[1].class_ranges
        ] == expected


def test_prepare_study_keeps_a_prepared_sources_links_and_matches_new_patients(gc_builder):
    gc_builder.add_row("tiles", gc_builder.write_picture("GC-0001_a"), 1, patient="S-77")
    gc_builder.add_row("tiles", gc_builder.write_picture("b"), 1, pt_id="GC-0002")
    gc_builder.add_row("tiles", gc_builder.write_picture("c"), 1, pt_id="GC_0003")
    raw_dataset, file = gc_builder.prepare(), export_prepared_study(gc_builder)
    gc_builder.settings["tiles"] = {
        "manifest": None,
        "prepared": str(file.parent / get_prepared_path(file)),
    }
    prepared = gc_builder.prepare()
    assert (prepared.flow, prepared.fingerprints) == (raw_dataset.flow, raw_dataset.fingerprints)
    gc_builder.add_patient("GC-0003", gc_builder.write_picture("third"))
    assert gc_builder.prepare().flow["sources"]["tiles"]["held_out_rows"] == 2


def test_prepare_study_refuses_a_short_id_until_the_column_is_declared_unused(builder):
    builder.add_row("tiles", builder.write_picture("stage"), 1, stage="T1")
    with pytest.raises(InputError, match="Column `stage` may hold the target's patient ids"):
        builder.prepare()
    builder.settings["tiles"] = {"unused_columns": ["stage"]}
    assert builder.prepare().flow["sources"]["tiles"]["rows_with_id"] == 0


@pytest.fixture
def read_tables(tmp_path):
    """Read a study from {patient: label} and the source's (label, cells) pairs."""

    def read_tables(labels, source_rows, get_target_cells=lambda patient: {}, **settings):
        tables = {
            "target": [
                (label, {"patient": patient} | get_target_cells(patient))
                for patient, label in labels.items()
            ],
            "source": source_rows,
        }
        domains = {}
        for name, pairs in tables.items():
            rows = [
                {"image": f"{name}{chr(0x4E00 + index)}.png", "label": "ab"[label]} | cells
                for index, (label, cells) in enumerate(pairs)
            ]
            for row in rows:
                (tmp_path / row["image"]).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / row["image"]).touch()
            file = tmp_path / f"{name}.csv"
            file.write_text(format_csv(list(rows[0]), [row.values() for row in rows]), "utf-8")
            domains[name] = {"manifest": file, "negative": "a", "positive": "b"}
        sources = {"source": domains["source"] | settings}
        return read_study(StudyConfig(target=domains["target"], sources=sources))

    return read_tables


@pytest.mark.parametrize("template", ["arterialGC{:04d}", "GC{:04d}01", "GC-{:04d}003"])
def test_read_study_refuses_a_few_ids_that_are_concatenated_with_other_text(read_tables, template):
    labels = {f"GC-{number:04d}": number % 2 for number in range(1, 41)}
    unrelated_rows = [(number % 2, {}) for number in range(40)]
    rows = [(number % 2, {"image": template.format(number) + ".png"}) for number in (7, 30)]
    (error,) = get_errors(read_tables(labels, unrelated_rows + rows))
    assert "2 of 42 rows match one, such as `GC-0007`" in error
    assert get_errors(read_tables(labels, unrelated_rows + rows, infer_patients=False)) == []


def test_read_study_accepts_numbered_files_of_rows_that_name_the_same_patients(read_tables):
    rng = random.Random(0)
    labels = {f"GC-{number:04d}": rng.randrange(2) for number in range(1, 81)}
    rows = [
        (label, {"patient": patient, "image": f"arterial/{int(patient[3:])}-0.png"})
        for patient, label in labels.items()
    ]
    assert get_errors(read_tables(labels, rows)) == []
    rows[0][1]["patient"] = "other-person"
    (error,) = get_errors(read_tables(labels, rows))
    assert "may hold the target's patient ids" in error


def get_errors(tables):
    return [str(problem) for problem in tables.problems if problem.severity == "error"]


@pytest.mark.parametrize("template", ["{}", "{:04d}", "GC-{:04d}"])
@pytest.mark.parametrize("seed", range(6))
def test_read_study_ignores_row_numbers_ages_and_file_counters(read_tables, template, seed):
    rng = random.Random(seed)
    get_label = [lambda _: rng.randrange(2), lambda n: n % 2, lambda n: int(n > 30)][seed % 3]
    numbers = rng.sample(range(1, 61 if seed < 3 else 200), 60)
    labels = {template.format(number): get_label(number) for number in numbers}
    rows = [
        (get_label(n), {"image": f"scan{n % 4}/{n}.png", "id": n, "age": rng.randint(30, 80)})
        for n in range(1, 61)
    ]
    tables = read_tables(labels, rows)
    assert (get_errors(tables), tables.domains[1].summary.rows_with_id) == ([], 0)


@pytest.mark.parametrize(
    ("template", "key", "cell"),
    [
        ("{}", "zzz", "{number}"),
        ("{}", "image", "{number}/{slice}.png"),
        ("{:04d}", "image", "{number:04d}_slice{slice}.png"),
        ("GC-{:04d}", "patient", "{number}"),
        ("P{}", "image", "P{number}_{slice}.png"),
    ],
)
def test_read_study_refuses_short_ids_that_follow_the_target(read_tables, template, key, cell):
    rng = random.Random(0)
    labels = {number: rng.randrange(2) for number in range(1, 81)}
    rows = [
        (labels[number], {key: cell.format(number=number, slice=index)})
        for number in rng.sample(sorted(labels), 40)
        for index in range(2)
    ]
    labels = {template.format(number): label for number, label in labels.items()}
    (error,) = get_errors(read_tables(labels, rows))
    assert "may hold the target's patient ids" in error
    assert get_errors(read_tables(labels, rows, infer_patients=False)) == []


def test_read_study_refuses_one_small_number_under_a_patient_header(read_tables):
    labels = {str(number): number % 2 for number in range(1, 21)}
    (error,) = get_errors(read_tables(labels, [(0, {"住院号": 4}), (1, {"住院号": 900})]))
    assert "columns: {patient: 住院号}" in error


def test_read_study_refuses_four_digit_ids_that_occur_once_each(read_tables):
    labels = {str(number): number % 2 for number in range(1001, 1041)}
    (error,) = get_errors(read_tables(labels, [(n % 2, {"zzz": n}) for n in range(1011, 1021)]))
    assert "Column `zzz` may hold" in error


def test_read_study_refuses_two_spellings_of_one_target_id(read_tables):
    labels = {"GC-0001": 0, "GC_0001": 0, "1-12": 1, "11-2": 1}
    (error,) = get_errors(read_tables(labels, [(0, {}), (1, {})]))
    assert "`GC_0001` differs from `GC-0001` only in punctuation" in error


def test_read_study_does_not_join_an_id_with_a_slice_number(read_tables):
    labels = {f"CASE-{number}": number % 2 for number in range(1, 21)}
    source = read_tables(labels, [(1, {"image": "CASE-1_2.png"})]).domains[1]
    assert (source.rows[0].patient, source.summary.aliases) == ("CASE-1", {})


LABELS = {f"GC-{number:04d}": number % 2 for number in range(1, 27)}


@pytest.mark.parametrize(
    ("header", "target_template", "source_template"),
    [
        ("Fallnummer", "{code}", "{code}"),
        ("病理号", "S19-{code}", "S19-{code}-A1"),
        ("Block", "H19/{code}", "H19/{code} A1"),
        ("Name", "Zebulon {letter}ander", "ZEBULON^{letter}ander"),
        ("image", "scans/{code}/venous.png", "arterial/{code}_1.png"),
    ],
)
def test_read_study_finds_a_secondary_id_by_its_values(
    read_tables, header, target_template, source_template
):
    def make_cells(template, number):
        return {header: template.format(code=4_000_000 + 7919 * number, letter=chr(96 + number))}

    rows = [(0, make_cells(source_template, number)) for number in (3, 8, 11, 130)]
    tables = read_tables(LABELS, rows, lambda id: make_cells(target_template, int(id[3:])))
    assert get_errors(tables) == []
    patients = [row.patient for row in tables.domains[1].rows]
    assert patients[:3] == ["GC-0003", "GC-0008", "GC-0011"]
    assert patients[3] not in LABELS


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Patient weight", "{0}.25 kg"),
        ("Patient birth date", "1950-03-{0:02d}"),
        ("StudyDate", "202103{0:02d}"),
        ("Volume", "1222{0}.921875"),
        ("Original", "IMG_{0:04d}"),
    ],
)
def test_read_study_does_not_link_by_dates_measurements_or_counters(read_tables, header, template):
    rows = [(number % 2, {header: template.format(number)}) for number in (3, 8, 11, 30)]
    tables = read_tables(LABELS, rows, lambda id: {header: template.format(int(id[3:]))})
    assert (get_errors(tables), tables.domains[1].summary.rows_with_id) == ([], 0)
