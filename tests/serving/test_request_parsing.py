"""POST /predict scores one series of one patient, and each lesion once."""

import base64
from dataclasses import replace

import numpy as np
import pytest

from amsf_ray.imaging.codecs import decode_image
from amsf_ray.imaging.types import ImageSource
from amsf_ray.inference.overlays import CONTOUR_COLOUR
from amsf_ray.serving.request_parsing import DUPLICATE_WARNING
from amsf_ray.synthetic.ct import write_contours, write_series
from tests.imaging.volumes.scans import write_seg
from tests.serving.models import (
    create_tiny_model,
    generate_pictures,
    predict_probability,
    write_scan,
    write_volume,
)
from tests.serving.servers import (
    assert_request_rejected,
    build_image_parts,
    build_picture_parts,
    build_zip,
    post_prediction,
    run_service,
)


def create_parts(field, *files):
    return [(field, (file.name, file.read_bytes())) for file in files]


def create_zip_part(*directories):
    members = {
        f"{directory.name}/{file.relative_to(directory)}": file.read_bytes()
        for directory in directories
        for file in directory.rglob("*.dcm")
    }
    return [("image", ("export.zip", build_zip(members)))]


def create_box_mask(first_column):
    mask = np.zeros((6, 64, 64), bool)
    mask[1:5, 20:30, first_column : first_column + 10] = True
    return mask


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"patient": "P2"}, "different patients"),
        ({"patient": "P1", "description": "late venous"}, "different series or phases"),
    ],
)
@pytest.mark.parametrize("image_format", ["dicom", "nifti"])
def test_predict_refuses_masks_of_two_patients_or_series(
    shared_server, tmp_path, tags, cause, image_format
):
    _, hu, _ = write_scan(tmp_path / "unused", 1)
    masks = []
    for index, series_tags in enumerate([{"patient": "P1", "description": "early venous"}, tags]):
        series = write_series(tmp_path / "export" / str(index), hu + 50 * index, **series_tags)
        rois = {"tumour": create_box_mask(10 + 30 * index)}
        masks.append(write_contours(tmp_path / f"{index}.dcm", series, rois))
    image_parts = create_zip_part(tmp_path / "export")
    if image_format == "nifti":
        image_parts = create_parts("image", write_volume(tmp_path / "image.nii", hu))
    fields = {"series": "ven"}
    assert_request_rejected(
        shared_server, 422, cause, files=image_parts + create_parts("mask", *masks), data=fields
    )
    for mask in masks:
        assert (
            len(
                post_prediction(shared_server, image_parts + create_parts("mask", mask), **fields)[
                    "slices"
                ]
            )
            == 4
        )


def test_predict_refuses_masks_of_two_phases_under_one_series_uid(shared_server, tmp_path):
    _, hu, _ = write_scan(tmp_path / "unused", 1)
    masks = []
    for index in range(2):
        tags = {"SeriesInstanceUID": "1.2.3", "AcquisitionNumber": index + 1}
        series = write_series(tmp_path / "export" / str(index), hu + 50 * index, **tags)
        rois = {"tumour": create_box_mask(10 + 30 * index)}
        masks.append(write_contours(tmp_path / f"{index}.dcm", series, rois))
    files = create_zip_part(tmp_path / "export") + create_parts("mask", *masks)
    assert_request_rejected(shared_server, 422, "different series or phases", files=files)


def test_predict_uses_a_duplicate_contour_once_in_any_format(shared_server, model, tmp_path):
    source, hu, _ = write_scan(tmp_path, 1)
    series = write_series(source.image, hu, patient="P1")
    first, second = create_box_mask(10), create_box_mask(40)
    rtstruct = write_contours(tmp_path / "first.dcm", series, {"tumour": first})
    other_lesion = write_volume(tmp_path / "second.nii", second)
    expected = predict_probability(
        model, ImageSource(source.image, rtstruct), ImageSource(source.image, other_lesion)
    )
    for duplicate in (rtstruct, write_volume(tmp_path / "first.nrrd", first)):
        mask_parts = create_parts("mask", rtstruct, other_lesion, duplicate)
        prediction = post_prediction(
            shared_server, create_parts("image", *series.files) + mask_parts
        )
        assert prediction["probability"] == pytest.approx(expected, abs=1e-6)
        assert len(prediction["slices"]) == 8
        assert f"mask 3: {DUPLICATE_WARNING}" in prediction["warnings"]


@pytest.mark.parametrize(("offset", "overlap"), [(1, "90%"), (7, "30%"), (9, None)])
def test_predict_refuses_two_contours_of_one_lesion(shared_server, tmp_path, offset, overlap):
    masks = [
        write_volume(tmp_path / f"{shift}.nii", create_box_mask(20 + shift))
        for shift in (0, offset)
    ]
    files = build_image_parts(write_scan(tmp_path, 1)[0])[:-1] + create_parts("mask", *masks)
    if overlap:
        assert_request_rejected(
            shared_server, 422, f"overlaps that of mask 1 by {overlap}", files=files
        )
    else:
        assert len(post_prediction(shared_server, files)["slices"]) == 8


def test_predict_uses_a_picture_that_is_sent_twice_once(shared_server, model):
    images = [generate_pictures(0)[0], generate_pictures(1)[0]]
    parts = build_picture_parts(images)
    prediction = post_prediction(shared_server, [*parts, ("image", ("copy.png", images[0]))])
    assert [entry["score"] for entry in prediction["slices"]] == pytest.approx(
        model.predict(images).slice_scores, abs=1e-6
    )


@pytest.mark.parametrize("mask_format", ["rtstruct", "seg"])
def test_predict_finds_the_mask_among_the_images(shared_server, model, tmp_path, mask_format):
    source, hu, mask = write_scan(tmp_path / "export", 1)
    expected = predict_probability(model, source)
    if mask_format == "seg":
        write_seg(source.mask, write_series(source.image, hu, patient="P1"), {"tumour": mask})
    loose_parts = create_parts("image", source.mask, *source.image.iterdir())
    for files in (create_zip_part(tmp_path / "export"), loose_parts):
        prediction = post_prediction(shared_server, files)
        assert prediction["probability"] == pytest.approx(expected, abs=1e-6)
        assert "venous" in prediction["series"]
        assert ["tumour" in segment for segment in prediction["segments"]] == [True]


def test_predict_refuses_an_ambiguous_mask_among_the_images(shared_server, model, tmp_path):
    first, second = (write_scan(tmp_path / str(seed), seed)[0] for seed in (1, 2))
    directories = tmp_path / "1", tmp_path / "2"
    files = create_zip_part(*directories)
    assert_request_rejected(shared_server, 422, "2 RTSTRUCT or SEG files", files=files)
    prediction = post_prediction(shared_server, files + create_parts("mask", second.mask))
    assert prediction["probability"] == pytest.approx(predict_probability(model, second), abs=1e-6)
    first.mask.unlink()
    assert_request_rejected(shared_server, 422, "2 patients", files=create_zip_part(*directories))


def test_predict_ignores_an_embedded_mask_for_a_model_trained_without_masks(tmp_path):
    model = create_tiny_model(ct={"whole_slices": True})
    source = write_scan(tmp_path / "export", 1)[0]
    (tmp_path / "uploads").mkdir()
    with run_service(model, tmp_path / "uploads") as server:
        prediction = post_prediction(server, create_zip_part(tmp_path / "export"))
    expected = predict_probability(model, replace(source, mask=None))
    assert (prediction["probability"], prediction["segments"]) == (
        pytest.approx(expected, abs=1e-6),
        [],
    )


def test_predict_draws_the_contour_and_does_not_log_the_selection(shared_server, tmp_path):
    prediction = post_prediction(
        shared_server, build_image_parts(write_scan(tmp_path, 1)[0]), overlays=1
    )
    pixels = np.asarray(decode_image(base64.b64decode(prediction["overlays"][0]["png"])))
    contour = np.argwhere((pixels == CONTOUR_COLOUR).all(axis=-1))
    radii = np.linalg.norm(contour - 111.5, axis=1)  # the lesion is a disc at the crop's centre
    assert len(radii) > 100 and radii.min() > 0.75 * radii.max()
    lines = "".join(entry.format_line() for entry in shared_server.entries)
    assert "venous" not in lines and "tumour" not in lines
