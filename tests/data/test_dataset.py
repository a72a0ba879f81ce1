import pickle
import random

import numpy as np
import pytest

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.data.shards import read_samples
from amsf_ray.imaging.codecs import decode_image
from amsf_ray.study.loader import load_study
from tests.data.studies import (
    generate_noise,
    get_training_ids,
    read_eligible_images,
    read_training_samples,
)


def decode_pixels(images):
    return sorted(np.asarray(decode_image(image)).tobytes() for image in images)


def generate_pixels(*names):
    return sorted(generate_noise(name, (8, 8)).tobytes() for name in names)


def test_prepare_study_assigns_each_patient_and_class_its_images(builder):
    prepared = pickle.loads(pickle.dumps(builder.prepare()))
    assert [patient.id for patient in prepared.patients] == ["h0", "h1", "t0", "t1", "t2", "t3"]
    for patient in prepared.patients:
        samples = read_samples(prepared.target_directory, patient.positions)
        assert decode_pixels(sample.image for sample in samples) == generate_pixels(
            patient.id + "a", patient.id + "b"
        )
    target, tiles = prepared.select_training_domains(["t0", "t1", "t3"])
    negatives, positives = map(decode_pixels, read_eligible_images(target))
    assert (negatives, positives) == (
        generate_pixels("t0a", "t0b"),
        generate_pixels("t1a", "t1b", "t3a", "t3b"),
    )
    assert decode_pixels(read_eligible_images(tiles)[1]) == generate_pixels(
        *(f"tile{n}" for n in range(1, 24, 2))
    )


def test_prepare_study_ignores_row_order(builder):
    before = builder.prepare()
    for rows in builder.tables.values():
        random.Random(0).shuffle(rows)
    assert builder.prepare() == before


def test_select_training_domains_ignores_held_out_labels_and_images(builder):
    builder.add_row("tiles", builder.write_picture("arterial"), 1, patient="h1")
    before = builder.prepare()
    for row in builder.tables["target"] + builder.tables["tiles"]:
        if row.get("patient", "").startswith("h"):
            row["label"] = "yes" if row["label"] == "no" else "no"
    builder.add_patient("h2", builder.write_picture("late"))
    after = builder.prepare()
    assert read_training_samples(after) == read_training_samples(before)
    assert after.fingerprints["target"] != before.fingerprints["target"]


def test_select_training_domains_fingerprint_depends_on_training_labels(builder):
    builder.add_patient("t4", builder.write_picture("t4"))
    before = read_training_samples(builder.prepare())
    builder.tables["target"][-1]["label"] = "yes"
    assert read_training_samples(builder.prepare())["target"][0] != before["target"][0]


def test_prepare_study_lists_every_unreadable_target_file(builder):
    for name in ("t0a", "h1b"):
        (builder.directory / f"{name}.png").write_bytes(b"")
    with pytest.raises(InputError) as raised:
        builder.prepare()
    first, second = raised.value.problems
    assert (first.row, second.row) == (2, 13)
    assert "t0a.png" in first.cause and "h1b.png" in second.cause


def test_prepare_study_raises_manifest_errors_before_any_task(builder):
    builder.tables["tiles"][0]["label"] = "maybe"
    builder.tables["target"][0]["image"] = "absent.png"
    with pytest.raises(InputError) as raised:
        builder.prepare()
    assert (len(raised.value.problems), builder.recorder.map_call_count) == (2, 0)


def test_prepare_study_skips_up_to_five_percent_of_source_rows(builder):
    del builder.tables["tiles"][20:]
    (builder.directory / "tile0.png").write_bytes(b"")
    prepared = builder.prepare()
    assert [warning.row for warning in prepared.warnings] == [2]
    assert prepared.flow["sources"]["tiles"]["unusable"] == 1
    assert prepared.flow["sources"]["tiles"]["samples"] == {"no": 9, "yes": 10}
    builder.tables["tiles"].pop()
    with pytest.raises(InputError, match=r"(?s)1 of this source's 19 rows.*tile0\.png"):
        builder.prepare()


def test_prepare_study_refuses_a_ct_source_without_patient_ids(builder):
    builder.add_row("tiles", builder.write_series("ct"), 1)
    with pytest.raises(InputError, match="CT series with no `patient`"):
        builder.prepare()
    assert builder.recorder.map_call_count == 0


def test_prepare_study_warns_of_a_target_with_several_kinds(builder):
    builder.add_patient("t4", builder.write_series("ct"))
    prepared = builder.prepare()
    assert prepared.kinds == {"ct", "picture"}
    assert any("mixes kinds" in warning.cause for warning in prepared.warnings)


def test_count_patient_flow_contains_only_counts(builder):
    builder.settings["target"] = {"exclusion_reasons": ["motion"]}
    builder.add_patient("t8", builder.write_picture("t8"), exclude="motion")
    builder.add_patient("t0", builder.write_picture("t0c"), exclude="motion")
    assert builder.prepare().flow["target"] == {
        "rows": 14,
        "exclusions": {"motion": 2},
        "unusable": 0,
        "excluded_patients": 1,
        "patients": {"train": {"no": 2, "yes": 2}, "test": {"no": 1, "yes": 1}},
        "samples": {"no": 6, "yes": 6},
    }


def test_prepare_study_accepts_the_real_office_study(real_data, tmp_path):
    study = load_study(real_data / "office-objects" / "study.yaml")
    prepared = prepare_study(study, cache=StoragePath.parse(tmp_path), map_function=map)
    assert (len(get_training_ids(prepared)), len(prepared.patients), prepared.warnings) == (
        20,
        261,
        [],
    )


def test_prepare_study_refuses_two_dicom_patient_ids_under_one_id(builder):
    for name in ("first", "second"):
        builder.add_patient("t4", builder.write_series(name))
    with pytest.raises(InputError, match="`t4` has a different DICOM PatientID"):
        builder.prepare()


def test_prepare_study_counts_a_patients_repeated_image_once(builder):
    builder.add_patient("t0", builder.write_picture("copy", seed_name="t0a"))
    (patient,) = [patient for patient in builder.prepare().patients if patient.id == "t0"]
    assert len(patient.positions) == 2
