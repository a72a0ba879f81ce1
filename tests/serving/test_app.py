"""Successful responses of the service."""

import base64
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import amsf_ray
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.imaging.codecs import decode_image, encode_png
from amsf_ray.imaging.types import ImageSource
from tests.serving.models import generate_pictures, predict_probability, write_scan, write_volume
from tests.serving.servers import (
    build_image_parts,
    build_picture_parts,
    build_zip,
    post_prediction,
    run_service,
)

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "serve"


def test_predict_returns_slice_scores_threshold_and_model_id(shared_server, model):
    images = generate_pictures(1)
    prediction, expected = (
        post_prediction(shared_server, build_picture_parts(images)),
        model.predict(images),
    )
    assert prediction["probability"] == pytest.approx(expected.probability, abs=1e-6)
    assert [entry["score"] for entry in prediction["slices"]] == pytest.approx(
        expected.slice_scores, abs=1e-6
    )
    assert (prediction["predicted"], prediction["threshold"]) == (
        "bright",
        model.metadata.threshold,
    )
    assert (prediction["model"], prediction["warnings"], prediction["overlays"]) == (
        model.metadata.model_id,
        [],
        [],
    )


def test_predict_matches_batch_prediction_for_every_ct_format(shared_server, model, tmp_path):
    source, hu, mask = write_scan(tmp_path, 1)
    model.save(StoragePath.parse(tmp_path / "model"))
    (tmp_path / "new.csv").write_text("patient,image,mask\na,series,contours.dcm\n")
    batch_warnings, progress = [], Progress()
    progress.note = batch_warnings.append
    (patient,) = amsf_ray.predict(
        tmp_path / "model", tmp_path / "new.csv", tmp_path / "out.csv", progress=progress
    )

    *slices, contours = build_image_parts(source)
    series = {f"export/1/{name}": data for _, (name, data) in slices}
    extra_members = {
        "__MACOSX/._1": b"x",
        "export/README.txt": b"read me",
        "a.png": generate_pictures(0)[0],
    }
    nifti = ImageSource(
        write_volume(tmp_path / "i.nii.gz", hu), write_volume(tmp_path / "m.nrrd", mask)
    )
    write_volume(tmp_path / "m.nhdr", mask)
    detached = [("mask", (name, (tmp_path / name).read_bytes())) for name in ("m.nhdr", "m.raw")]
    requests = [
        [*slices, contours],
        [contours, *(("image", ("blob", data)) for _, (_, data) in reversed(slices))],
        [("image", ("series", build_zip(series | extra_members))), contours],
        build_image_parts(nifti),
        [*slices, *detached],
    ]
    for files in requests:
        prediction = post_prediction(shared_server, files)
        assert prediction["probability"] == pytest.approx(patient.probability, abs=1e-6)
        assert [entry["score"] for entry in prediction["slices"]] == pytest.approx(
            patient.slice_probabilities, abs=1e-6
        )
        assert len(prediction["warnings"]) == len(batch_warnings)
        assert all(
            warning.rstrip(".") in batch_warning
            for warning, batch_warning in zip(prediction["warnings"], batch_warnings, strict=True)
        )


def test_predict_pools_the_lesions_of_several_masks(shared_server, model, tmp_path):
    source, _, mask = write_scan(tmp_path, 2)
    second = replace(source, mask=write_volume(tmp_path / "m.nii", mask[:, ::-1]))
    prediction = post_prediction(
        shared_server, [*build_image_parts(source), build_image_parts(second)[-1]]
    )
    assert len(prediction["slices"]) == 8
    assert prediction["probability"] == pytest.approx(
        predict_probability(model, source, second), abs=1e-6
    )


def test_predict_refuses_another_phase_unless_series_selects_it(shared_server, tmp_path):
    files = build_image_parts(write_scan(tmp_path, 1, description="arterial")[0])
    response = shared_server.client.post("/predict", files=files)
    assert response.status_code == 422
    assert "venous" in response.text and "`series` field" in response.text
    assert post_prediction(shared_server, files, series="arterial", roi="tumour")["slices"]


def test_predict_isolates_sixteen_concurrent_requests(shared_server, model):
    patients = [generate_pictures(seed, 1 + seed % 5) for seed in range(32)]
    with ThreadPoolExecutor(16) as pool:
        responses = pool.map(
            lambda images: shared_server.client.post("/predict", files=build_picture_parts(images)),
            patients,
        )
    for images, response in zip(patients, responses, strict=True):
        expected = model.predict(images).slice_scores
        assert [entry["score"] for entry in response.json()["slices"]] == pytest.approx(
            expected, abs=1e-5
        )


def test_predict_warns_of_out_of_distribution_input(shared_server, tmp_path):
    geometry_warnings = post_prediction(
        shared_server, build_image_parts(write_scan(tmp_path, 1, spacing=(8, 1.5, 1.5))[0])
    )["warnings"]
    assert (
        "pixel spacing is 1.5 mm" in geometry_warnings[0]
        and "slice thickness is 8 mm" in geometry_warnings[1]
    )
    dark_png = encode_png(np.random.default_rng(0).integers(0, 40, (64, 64), np.uint8))
    intensity_warning, feature_warning = post_prediction(
        shared_server, build_picture_parts([generate_pictures(0)[0], dark_png])
    )["warnings"]
    assert (
        intensity_warning.startswith("image 2: The mean intensity")
        and "feature distance" in feature_warning
    )


def test_predict_returns_overlays_of_the_top_slices(shared_server):
    prediction = post_prediction(
        shared_server, build_picture_parts(generate_pictures(1, 5)), overlays=2
    )
    top_slices = sorted(prediction["slices"], key=lambda entry: -entry["score"])[:2]
    assert [overlay["index"] for overlay in prediction["overlays"]] == [
        entry["index"] for entry in top_slices
    ]
    assert decode_image(base64.b64decode(prediction["overlays"][0]["png"])).size == (224, 224)


def test_predict_reads_the_upload_again_after_a_model_update(model, other_model, tmp_path):
    source = write_scan(tmp_path, 1)[0]
    (tmp_path / "uploads").mkdir()
    with run_service(model, tmp_path / "uploads") as server:
        post_prediction(server, build_image_parts(source))
        server.predictor.model = other_model
        prediction = post_prediction(server, build_image_parts(source))
    assert prediction["model"] == other_model.metadata.model_id
    assert prediction["probability"] == pytest.approx(
        predict_probability(other_model, source), abs=1e-6
    )


def test_describe_model_returns_classes_and_expected_input(shared_server, model):
    description = shared_server.client.get("/model").json()
    assert description["id"] == model.metadata.model_id
    assert description["classes"] == {"positive": "bright", "negative": "dark"}
    assert description["expected_input"]["contrast_phase"] == "venous"
    assert "not a medical device" in description["notice"]


def test_openapi_references_only_defined_schemas(shared_server):
    response = shared_server.client.get("/openapi.json")
    references = set(re.findall(r'"#/components/schemas/(\w+)"', response.text))
    assert "ErrorResponse" in references
    assert references <= set(response.json()["components"]["schemas"])


def test_example_clients_receive_a_prediction(shared_server, model, tmp_path):
    source = write_scan(tmp_path, 1)[0]
    archive = tmp_path / 'a;b,"c".zip'
    archive.write_bytes(
        build_zip({file.name: file.read_bytes() for file in source.image.iterdir()})
    )
    python_command = [
        sys.executable,
        EXAMPLE_DIRECTORY / "client.py",
        source.image,
        "--overlays",
        tmp_path / "o",
    ]
    environment = {"AMSF_URL": shared_server.url, "PATH": "/usr/bin:/bin"}
    for command in (
        [*python_command, "--mask", source.mask],
        [EXAMPLE_DIRECTORY / "client.sh", archive, source.mask],
    ):
        assert model.metadata.model_id in subprocess.check_output(
            command, env=environment, text=True
        )
    assert len(list((tmp_path / "o").iterdir())) == 3
