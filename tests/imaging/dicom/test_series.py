"""DICOM directories as an archive exports them."""

import logging
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from amsf_ray.core.errors import LimitError
from amsf_ray.synthetic.ct import write_contours, write_series
from tests.imaging.dicom.test_pixel_data import PYDICOM_TEST_FILES
from tests.imaging.volumes.scans import (
    create_phantom,
    edit_series,
    get_error_message,
    read_scan,
    write_seg,
)


def test_open_series_orders_slices_by_position_only(
    series, ct_directory, mask_file, expected_samples
):
    order = [5, 2, 7, 0, 3, 6, 1, 4]
    edit_series(series, lambda image, index: image.update({"InstanceNumber": order[-index]}))
    for file, name in zip(series.files, order, strict=True):
        file.rename(ct_directory / f"IM{name}")
    assert read_scan(ct_directory, mask_file).samples == expected_samples


def test_open_series_ignores_unrelated_files_and_missing_preambles(
    scan, series, ct_directory, mask_file, expected_samples
):
    for index, (file, image) in enumerate(zip(series.files, series.slices, strict=True)):
        file.unlink()
        (nested := ct_directory / "DICOM" / f"S{index % 2}").mkdir(parents=True, exist_ok=True)
        image.preamble = None
        if index % 3:
            del image.file_meta
        image.save_as(nested / f"I{index}", implicit_vr=bool(index % 3))
    for name in ("dicomdirtests/DICOMDIR", "reportsi.dcm", "rtplan.dcm", "SC_rgb_rle.dcm"):
        shutil.copy(PYDICOM_TEST_FILES / name, ct_directory)
    for name, content in {"README.TXT": b"Viewer", "LOCK": b"", "._I1": b"\0\5\26\7"}.items():
        (ct_directory / "DICOM" / "S1" / name).write_bytes(content)
    dose = {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"], "SeriesNumber": 999}
    scan.write_dicom(ct_directory / "dose", description="Dose Report", **dose)
    mask_copy = shutil.copy(mask_file, ct_directory)
    contours = write_contours(ct_directory / "DICOM" / "S0" / "I9", series, {"a": scan.mask})
    assert read_scan(ct_directory, ct_directory / mask_copy).samples == expected_samples
    assert read_scan(ct_directory / "DICOMDIR", contours).samples == expected_samples


def test_open_series_selects_the_series_of_one_file(
    series, ct_directory, mask_file, expected_samples
):
    for file in create_phantom(1).write_dicom(ct_directory / "other", description="arterial").files:
        file.rename(ct_directory / f"a{file.name}")
    assert read_scan(series.files[0], mask_file).samples == expected_samples


@pytest.mark.parametrize("kind", ["LOCALIZER", "REFORMATTED"])
def test_open_series_drops_a_localizer(
    scan, series, ct_directory, mask_file, expected_samples, kind
):
    coronal = scan.reorient((1, 0, 2))
    replace(coronal, hu=coronal.hu[:1]).write_dicom(
        ct_directory / "scout",
        SeriesInstanceUID=series.slices[0].SeriesInstanceUID,
        ImageType=["ORIGINAL", "PRIMARY", kind],
    )
    loaded = read_scan(ct_directory, mask_file)
    assert loaded.samples == expected_samples
    assert "localiser" in loaded.warnings[0]


@pytest.mark.parametrize("new_uid", [False, True])
def test_open_series_drops_a_duplicate_slice(
    series, ct_directory, mask_file, expected_samples, new_uid
):
    if new_uid:
        series.slices[3].SOPInstanceUID = uid.generate_uid()
    series.slices[3].save_as(ct_directory / "copy.dcm")
    loaded = read_scan(ct_directory, mask_file)
    assert loaded.samples == expected_samples
    assert "1 duplicate" in loaded.warnings[0]


def test_select_stack_matches_number_description_uid_or_mask(
    scan, ct_directory, tmp_path, mask_file, expected_samples
):
    create_phantom(1).write_dicom(ct_directory / "a", description="Arterial 3.0", SeriesNumber=2)
    venous = scan.write_dicom(ct_directory / "v", description="Portal Venous", SeriesNumber=3)
    assert '2 "Arterial 3.0" (8 images); 3 "Portal Venous" (8 images)' in get_error_message(
        ct_directory, mask_file
    )
    for name in ("3", "venous", venous.slices[0].SeriesInstanceUID):
        assert read_scan(ct_directory, mask_file, series=name).samples == expected_samples
    assert "No series matches" in get_error_message(ct_directory, mask_file, series="delayed")
    contours = write_contours(tmp_path / "rt.dcm", venous, {"a": scan.mask})
    for mask_path in (contours, write_seg(tmp_path / "seg.dcm", venous, {"a": scan.mask})):
        assert read_scan(ct_directory, mask_path).samples == expected_samples
        assert "another series" in get_error_message(ct_directory, mask_path, series="arterial")


def test_select_stack_does_not_select_by_geometry(series, ct_directory, mask_file):
    create_phantom(1).translate((0, 0, 900)).write_dicom(
        ct_directory / "head", description="head", SeriesNumber=2
    )
    assert "2 CT series" in get_error_message(ct_directory, mask_file)


@pytest.mark.parametrize(
    "discriminator", ["acquisition", "shifted acquisition", "instance", "none"]
)
def test_open_series_separates_phases_with_one_series_uid(
    scan, ct_directory, tmp_path, mask_file, expected_samples, discriminator
):
    arterial = replace(scan, hu=scan.hu + 50 * scan.mask)
    arterial = arterial.translate((0, 0, 1.1 * ("shifted" in discriminator)))
    phases = [
        phase.write_dicom(
            ct_directory / str(phase_index), SeriesInstanceUID="1.2.3", AcquisitionNumber=number
        )
        for phase_index, phase in enumerate([arterial, scan])
        for number in [phase_index if "acquisition" in discriminator else 1]
    ]
    if discriminator == "instance":
        edit_series(phases[1], lambda image, index: image.update({"InstanceNumber": 9 + index}))
    for file in [*phases[0].files, *phases[1].files]:
        file.rename(ct_directory / f"{file.parent.name}-{file.name}")
    assert "phases" in get_error_message(ct_directory, mask_file)
    contours = write_contours(tmp_path / "rt.dcm", phases[1], {"a": scan.mask})
    assert read_scan(ct_directory, contours).samples == expected_samples
    if discriminator != "none":
        assert read_scan(ct_directory, mask_file, series="1#2").samples == expected_samples


def test_open_series_joins_step_and_shoot_acquisitions(
    series, ct_directory, mask_file, expected_samples
):
    edit_series(series, lambda image, index: image.update({"AcquisitionNumber": index // 4}))
    assert read_scan(ct_directory, mask_file).samples == expected_samples


@pytest.mark.parametrize("kind", ["nifti", "rtstruct", "seg"])
@pytest.mark.parametrize("missing", [1, 2, 3])
def test_read_ct_warns_of_a_missing_lesion_slice(
    scan, series, ct_directory, tmp_path, mask_file, expected_samples, missing, kind
):
    if kind != "nifti":
        mask_file = (write_seg if kind == "seg" else write_contours)(
            tmp_path / "m", series, {"a": scan.mask}
        )
    series.files[missing].unlink()
    loaded = read_scan(ct_directory, mask_file)
    assert loaded.samples == [
        crop for index, crop in enumerate(expected_samples, start=2) if index != missing
    ]
    assert any("gap in the lesion" in warning for warning in loaded.warnings) == (missing > 1)


def test_read_ct_accepts_uneven_spacing(scan, series, ct_directory, tmp_path, expected_samples):
    positions = [-40, -30, -16.7, -14.2, -11.7, -9.2, -4, 0.5]
    edit_series(
        series,
        lambda image, index: image.update(
            {"ImagePositionPatient": [-11.3, -7.9, positions[index]]}
        ),
    )
    assert read_scan(ct_directory, scan.write_itk(tmp_path / "m.nrrd")).samples == expected_samples


def test_read_ct_accepts_gantry_tilt(scan, ct_directory, tmp_path, expected_samples):
    affine = scan.affine.copy()
    affine[:, 1] = 0.78125 * np.array([0, np.cos(0.35), -np.sin(0.35)])
    tilted = replace(scan, affine=affine)
    series = tilted.write_dicom(ct_directory)
    tilted.to_nifti(scan.mask.astype(np.uint8)).to_filename(tmp_path / "sheared.nii")
    contours = write_contours(tmp_path / "rt.dcm", series, {"a": scan.mask})
    for mask_path in (tmp_path / "sheared.nii", contours):
        assert read_scan(ct_directory, mask_path).samples == expected_samples


def test_open_series_tolerates_rounded_geometry_tags(
    series, ct_directory, mask_file, expected_samples
):
    def add_jitter(image, index):
        image.ImageOrientationPatient = [1, f"{index % 2}e-6", 0, 0, "0.99999", 0]
        image.ImagePositionPatient[2] = f"{image.ImagePositionPatient[2] + index % 2 / 100:.2f}"

    edit_series(series, add_jitter)
    assert read_scan(ct_directory, mask_file).samples == expected_samples


@pytest.mark.parametrize(
    ("charset", "description"), [("GBK", "静脉期"), ("ISO_IR 100", "Phase véneuse")]
)
def test_read_ct_accepts_non_ascii_descriptions_and_paths(
    scan, tmp_path, charset, description, expected_samples
):
    ct_directory = tmp_path / "病人 é 1"
    scan.write_dicom(ct_directory / "v", description=description, SpecificCharacterSet=charset)
    create_phantom(1).write_dicom(ct_directory / "a", description="arterial")
    for name in ("掩膜 ü.nrrd", "掩膜 ü.nii.gz"):
        assert (
            read_scan(
                ct_directory, scan.write_itk(ct_directory / name), series=description[1:]
            ).samples
            == expected_samples
        )


@pytest.mark.parametrize("index", [0, 3])
def test_open_series_refuses_a_file_truncated_at_any_length(series, ct_directory, mask_file, index):
    content = series.files[index].read_bytes()
    for length in [*range(0, 1100, 37), len(content) - 1]:
        series.files[index].write_bytes(content[:length])
        assert series.files[index].name in get_error_message(ct_directory, mask_file)


def test_open_series_ignores_damage_in_another_series(
    series, ct_directory, mask_file, expected_samples
):
    file = create_phantom(1).write_dicom(ct_directory / "a", description="arterial").files[0]
    file.write_bytes(file.read_bytes()[:-10])
    assert read_scan(ct_directory, mask_file, series="venous").samples == expected_samples


@pytest.mark.parametrize(("modality", "name"), [("MR", "MR"), ("PT", "PET")])
def test_select_stack_accepts_only_ct(
    scan, ct_directory, mask_file, expected_samples, modality, name
):
    scan.write_dicom(ct_directory / "other", Modality=modality, description="other")
    assert f"{name}, not CT" in get_error_message(ct_directory, mask_file)
    scan.write_dicom(ct_directory / "ct")
    assert read_scan(ct_directory, mask_file).samples == expected_samples


def test_read_ct_leaks_no_identifier_to_results_errors_or_logs(
    scan, ct_directory, tmp_path, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    with warnings.catch_warnings(action="ignore"):
        tags = {"PatientName": "Sentinel^Zoë", "InstitutionName": "Sentinel" * 20}
        series = scan.write_dicom(
            ct_directory / "v", patient="Sentinel" * 20, description="v sentinel", **tags
        )
        scan.write_dicom(ct_directory / "a", description="a", StudyInstanceUID="Sentinel", **tags)
        masks = {"SENTINEL tumour": scan.mask, "b": scan.mask}
        contours = write_contours(tmp_path / "rt.dcm", series, masks)
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as warning_records:
        outputs = [
            read_scan(ct_directory, contours, "b"),
            get_error_message(ct_directory),
            get_error_message(ct_directory, contours),
        ]
    outputs += [
        [str(record.message) for record in warning_records],
        caplog.text,
        capfd.readouterr(),
    ]
    assert "sentinel" not in str(outputs).replace(str(tmp_path), "").lower()


def test_read_ct_omits_placeholders_from_identity(scan, tmp_path, mask_file):
    def read_identity(name, **tags):
        scan.write_dicom(tmp_path / name, **tags)
        return read_scan(tmp_path / name, mask_file).identity

    first = read_identity("a", patient="anon7", InstitutionName="A")
    second = read_identity("b", patient="Anonymous", InstitutionName="unknown")
    assert set(first) == {"pixels", "patient", "study", "site"}
    assert set(second) == {"pixels", "study"}
    assert first["pixels"] == second["pixels"]
    assert first["study"] != second["study"]


def test_read_ct_accepts_1200_slices_but_refuses_an_oversized_slice(ct_directory):
    series = write_series(ct_directory, np.full((1, 4, 4), -100))
    content = series.files[0].read_bytes()
    for index in range(1, 1200):
        (ct_directory / f"I{index}").write_bytes(
            content.replace(b"\\42.5", b"\\%4d" % (50 + index))
        )
    assert len(read_scan(ct_directory, whole_slices=True).samples) == 1200
    edit_series(series, lambda image, _: image.update({"Rows": 60000, "Columns": 60000}))
    with pytest.raises(LimitError):
        read_scan(ct_directory, whole_slices=True)
