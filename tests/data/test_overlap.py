import pytest

from amsf_ray.core.errors import InputError
from tests.data.studies import get_training_ids, read_training_samples

STUDY_UID = "1.2.826.0.1.3680043.8.498.1"


def count_removed_rows(prepared):
    return {name: source["held_out_rows"] for name, source in prepared.flow["sources"].items()}


def count_tiles(prepared, patient_ids):
    return [
        class_range.count
        for class_range in prepared.select_training_domains(patient_ids)[-1].class_ranges
    ]


def test_prepare_study_removes_held_out_rows_as_if_never_listed(builder):
    expected = read_training_samples(builder.prepare())
    builder.add_patient("h4", builder.write_picture("excluded"), exclude="withdrew")
    builder.add_row("tiles", builder.write_picture("by-id"), 0, patient="h0")
    builder.add_row("tiles", builder.write_picture("by-excluded-id"), 0, patient="h4")
    builder.add_row("tiles", builder.write_picture("copy", seed_name="h1a"), 1)
    builder.add_row(
        "tiles", builder.write_picture("other-copy", seed_name="h1b"), 1, patient="unrelated"
    )
    builder.add_row("tiles", builder.write_picture("same-unrelated"), 1, patient="unrelated")
    prepared = builder.prepare()
    assert count_removed_rows(prepared) == {"tiles": 5}
    assert read_training_samples(prepared) == expected


def test_select_training_domains_removes_validation_patients_from_sources(builder):
    builder.add_row("tiles", builder.write_picture("arterial"), 1, patient="t3")
    builder.add_row("tiles", builder.write_picture("retyped"), 1, patient="T1")
    prepared = builder.prepare()
    assert count_tiles(prepared, get_training_ids(prepared)) == [12, 14]
    assert count_tiles(prepared, ["t0", "t1", "t2"]) == [12, 13]
    assert count_tiles(prepared, ["t0", "t2", "t3"]) == [12, 13]


@pytest.mark.parametrize("shared_tags", [{"patient": "MRN-77"}, {"StudyInstanceUID": STUDY_UID}])
def test_find_overlaps_matches_by_dicom_and_then_transitively_by_id(builder, shared_tags):
    builder.add_patient("h2", builder.write_series("venous", **shared_tags))
    builder.add_row("arterial", builder.write_series("arterial", **shared_tags), 0, patient="A-1")
    for label in (0, 1):
        builder.add_row("arterial", builder.write_picture(f"a{label}"), label, patient=f"B-{label}")
    builder.add_row("tiles", builder.write_picture("biopsy"), 0, patient="A-1")
    assert count_removed_rows(builder.prepare()) == {"arterial": 1, "tiles": 1}


def test_find_overlaps_ignores_a_placeholder_patient_id_in_a_source(builder):
    for number, patient in enumerate(["h0", "t0", "t1", "t2", "x"]):
        paths = builder.write_series(
            f"a{number}", patient="Case", StudyInstanceUID=f"{STUDY_UID}.{number}"
        )
        builder.add_row("arterial", paths, number % 2, patient=patient)
    assert count_removed_rows(builder.prepare())["arterial"] == 1


def test_prepare_study_refuses_a_source_left_with_one_class(builder):
    for row in builder.tables["tiles"][1::2]:
        row["patient"] = "h1"
    with pytest.raises(InputError, match="no `yes` sample once patients outside"):
        builder.prepare()


def test_prepare_study_refuses_a_reformatted_numeric_id_only_if_held_out(builder):
    builder.add_patient("007", builder.write_picture("padded"))
    builder.add_row("tiles", builder.write_picture("seven"), 1, patient="7")
    with pytest.raises(InputError, match=r"row 26: Patient `7` may be .* `007`"):
        builder.prepare()
    builder.tables["target"][-1]["cohort"] = "train"
    assert count_removed_rows(builder.prepare()) == {"tiles": 0}


def test_prepare_study_refuses_equal_pixels_in_two_cohorts(builder):
    builder.write_picture("h0a", seed_name="t2b")
    with pytest.raises(InputError, match=r"`h0` \(test\), `t2` \(train\) share identical pixels"):
        builder.prepare()


def test_prepare_study_refuses_one_dicom_study_in_two_cohorts(builder):
    builder.add_patient("t4", builder.write_series("one", StudyInstanceUID=STUDY_UID))
    builder.add_patient("h4", builder.write_series("two", StudyInstanceUID=STUDY_UID))
    with pytest.raises(InputError, match="share one DICOM study") as raised:
        builder.prepare()
    assert STUDY_UID not in str(raised.value)


@pytest.mark.parametrize(("patient", "pixels"), [("t0", ["h1a"]), ("unrelated", ["t0a", "h1a"])])
def test_prepare_study_refuses_two_cohorts_that_a_source_links(builder, patient, pixels):
    for name in pixels:
        builder.add_row(
            "tiles", builder.write_picture(f"copy-{name}", seed_name=name), 1, patient=patient
        )
    with pytest.raises(InputError, match=r"`h1` \(test\), `t0` \(train\), so one person"):
        builder.prepare()
