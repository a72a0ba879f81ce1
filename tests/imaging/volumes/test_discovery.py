"""Series discovery through `amsf init`, and the example study."""

import re
from pathlib import Path

import pytest

from amsf_ray.commands.init import init
from amsf_ray.core.errors import InputError
from amsf_ray.study.loader import load_study
from amsf_ray.study.manifest import read_manifest
from amsf_ray.study.table_reader import format_csv, read_table
from amsf_ray.synthetic.ct import write_contours
from tests.imaging.volumes.scans import create_phantom, read_scan
from tests.studies import read_rows


def draft_manifest_rows(tmp_path, *columns):
    init(tmp_path / "study", scan=tmp_path / "data")
    rows = read_rows(tmp_path / "study" / "target.csv")
    return [tuple(row[column].replace("../data/", "") for column in columns) for row in rows]


def test_init_writes_a_study_whose_commented_settings_are_valid(tmp_path):
    file = init(tmp_path / "new")
    assert load_study(file).target.manifest == tmp_path / "new" / "target.csv"
    file.write_text(re.sub(r"(?m)^( *)# (?= *[a-z_]+:)", r"\1", file.read_text()))
    assert set(load_study(file).sources) == {"slides", "tiles"}


def test_init_refuses_to_overwrite_a_file(tmp_path):
    (tmp_path / "target.csv").write_text("existing")
    with pytest.raises(InputError, match="already holds target"):
        init(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["existing"]


def test_init_refuses_a_directory_without_ct(tmp_path):
    for scan in (tmp_path, tmp_path / "missing"):
        with pytest.raises(InputError):
            init(tmp_path / "study", scan=scan)
    assert not (tmp_path / "study").exists()


def test_init_drafts_a_manifest_that_lacks_only_labels(scan, tmp_path, expected_samples):
    scan_directory = tmp_path / "data"
    tags = {"patient": "MRN4711", "PatientName": "Sentinel^Name"}
    venous = scan.write_dicom(
        scan_directory / "p1" / "v", description="=venous", SeriesNumber=3, **tags
    )
    create_phantom(1).write_dicom(
        scan_directory / "p1" / "a", description="arterial", SeriesNumber=2, **tags
    )
    scan.write_dicom(
        scan_directory / "p1" / "s", description="scout", ImageType=["A", "B", "LOCALIZER"], **tags
    )
    write_contours(scan_directory / "contours" / "1.dcm", venous, {"GTV": scan.mask})
    scan.write_dicom(scan_directory / "p2" / "ct", patient="B")
    scan.write_itk(scan_directory / "p2" / "lesion.nrrd")
    (scan_directory / "p2" / "broken.nii").touch()
    assert draft_manifest_rows(
        tmp_path, "patient", "series", "mask", "description", "thickness_mm"
    ) == [
        ("p1", "2", "", "arterial", "2.5"),
        ("p1", "3", "contours/1.dcm", "'=venous", "2.5"),  # stays text in a spreadsheet
        ("p2", "1", "p2/lesion.nrrd", "venous", "2.5"),
    ]
    manifest = tmp_path / "study" / "target.csv"
    assert not re.search("Sentinel|MRN4711", manifest.read_text())
    table = read_table(manifest)
    labelled = [[row[0], "positive", *row[2:]] for row in table.rows[1:]]
    manifest.write_text(format_csv(table.header, labelled))
    rows = read_manifest(load_study(manifest.with_name("study.yaml")).target, role="target").rows
    crops = [
        read_scan(row.source.image, row.source.mask, series=row.source.series).samples
        for row in rows
    ]
    assert crops == [expected_samples, expected_samples]


def test_init_does_not_assign_a_mask_that_matches_two_series(scan, tmp_path):
    for name in ("arterial", "venous"):
        scan.write_dicom(tmp_path / "data" / "p" / name, description=name)
    scan.write_itk(tmp_path / "data" / "p" / "m.nii")
    assert draft_manifest_rows(tmp_path, "mask", "likely_masks") == [("", "p/m.nii")] * 2


def test_init_pairs_images_and_masks_in_separate_directories(scan, tmp_path):
    for name in ("images", "labels"):
        (tmp_path / "data" / name).mkdir(parents=True)
    for case_id in ("case_1", "case_10"):
        scan.write_itk(tmp_path / "data" / "images" / f"{case_id}_0000.nii.gz", scan.hu)
        scan.write_itk(tmp_path / "data" / "labels" / f"{case_id}.nii.gz")
    assert sorted(draft_manifest_rows(tmp_path, "image", "mask")) == [
        (f"images/{case_id}_0000.nii.gz", f"labels/{case_id}.nii.gz")
        for case_id in ("case_10", "case_1")
    ]


def test_init_gives_each_patient_a_unique_name(scan, tmp_path):
    for patient, relative_path in enumerate(["GC/1", "GC/2", "PGL/1", "PGL/3", "flat/x", "flat/y"]):
        for file in scan.write_dicom(
            tmp_path / "data" / relative_path, patient=f"P{patient}"
        ).files:
            if "flat" in relative_path:
                file.rename(file.parent.with_name(f"{patient}{file.name}"))
    rows = draft_manifest_rows(tmp_path, "patient", "series")
    assert [name for name, _ in rows] == ["GC/1", "2", "PGL/1", "3", "patient-001", "patient-002"]
    assert len({series for _, series in rows[-2:]}) == 2


def test_load_study_accepts_the_gastric_example():
    study = load_study(Path(__file__).parents[3] / "examples" / "gastric" / "study.yaml")
    assert (study.preset, len(study.sources)) == ("paper", 3)
    for domain in (study.target, *study.sources.values()):
        labels = {row["label"] for row in read_rows(domain.manifest)}
        assert labels == {domain.positive, domain.negative}
