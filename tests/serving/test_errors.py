"""Error responses, limits and the access log."""

import subprocess
import sys
import zipfile

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.serving.uploads import DIRECTORY_PREFIX
from tests.serving.models import create_tiny_model, generate_pictures, write_scan
from tests.serving.servers import (
    PATIENT_NAME,
    assert_request_rejected,
    begin_upload,
    build_image_parts,
    build_picture_parts,
    build_zip,
    read_status,
    run_service,
    wait_until,
)

PICTURE = generate_pictures(0)[0]
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}


def build_parts(data, suffix=""):
    return [("image", (PATIENT_NAME + suffix, data))]


@pytest.mark.parametrize(
    ("files", "fields", "cause"),
    [
        ([("mask", (PATIENT_NAME, PICTURE))], {}, "no `image`"),
        (build_parts(b""), {}, "no DICOM image"),
        (build_parts(PICTURE[:200], ".png"), {}, "image 1"),
        (build_parts(b"text", ".nii.gz"), {}, "damaged"),
        (build_parts(PICTURE) + build_parts(b"text"), {}, "no DICOM image"),
        (
            build_parts(b"a", ".nii") + build_parts(b"b", ".nii"),
            {},
            "more than one volume",
        ),
        (
            build_parts(PICTURE) * 3 + [("mask", (PATIENT_NAME, PICTURE))],
            {},
            "3 pictures and 1 mask",
        ),
        (build_parts(PICTURE), {"overlays": "many"}, "`overlays` is invalid"),
        (build_parts(PICTURE), {"roi": ["a", "b"]}, "given twice"),
        (build_parts(PICTURE), {"roi": "a" * 2000}, "longer than"),
        (build_parts(PICTURE), {PATIENT_NAME: "a"}, "unknown field"),
        (build_parts(PICTURE), {"mask": "/etc/hostname"}, "not a named file"),
        (build_parts(build_zip({})), {}, "no files"),
        (build_parts(build_zip({PATIENT_NAME: PICTURE})[:-30]), {}, "truncated"),
        (build_parts(build_zip({PATIENT_NAME: PICTURE}, zipfile.ZIP_LZMA)), {}, "Deflate"),
        (build_parts(build_zip({"a": PICTURE, "a/b": PICTURE})), {}, "same name"),
        (
            build_parts(build_zip({"a.png": PICTURE, f"{PATIENT_NAME}.png": b"x"})),
            {},
            "file 2 of the zip",
        ),
        (
            build_parts(b"[Virtual Microscope Specimen]\nImageFile=../a", ".svs"),
            {},
            "cannot be sent",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_predict_reports_the_cause_of_invalid_input(shared_server, files, fields, cause):
    assert_request_rejected(shared_server, 422, cause, files=files, data=fields)


def test_receive_upload_refuses_json_and_a_truncated_form(shared_server):
    assert_request_rejected(shared_server, 422, "not a form", json={"image": "/etc/hostname"})
    body = httpx.Request(
        "POST", shared_server.url, files=build_parts(PICTURE) * 2, headers=FORM_HEADERS
    ).read()
    assert_request_rejected(
        shared_server, 400, "truncated", content=body[:-20], headers=FORM_HEADERS
    )


def test_predict_refuses_ct_without_a_mask_or_a_ct_model(shared_server, tmp_path):
    files = build_image_parts(write_scan(tmp_path / "a", 1)[0])
    assert_request_rejected(shared_server, 422, "`mask` field", files=files[:-1])
    assert_request_rejected(shared_server, 422, "tumour", files=files, data={"roi": "liver"})
    (tmp_path / "uploads").mkdir()
    with run_service(create_tiny_model(kinds=["picture"]), tmp_path / "uploads") as server:
        assert_request_rejected(server, 422, "cannot score CT", files=files)
        assert_request_rejected(server, 422, "not an image", files=build_parts(b"text"))


@pytest.mark.parametrize("name", ["../../../out.png", "a\\..\\..\\out.png", "{}/out.png"])
def test_predict_confines_file_names_to_the_upload_directory(shared_server, name):
    name = name.format(shared_server.upload_root)
    assert_request_rejected(
        shared_server, 422, "outside", files=build_parts(build_zip({name: PICTURE}))
    )
    assert (
        shared_server.client.post("/predict", files=[("image", (name, PICTURE))]).status_code == 200
    )
    assert not list(shared_server.upload_root.parent.glob("**/out.png"))


@pytest.mark.parametrize("field", ["data file", "DataFile"])
@pytest.mark.parametrize("path_prefix", ["", "../" * 20])
def test_read_request_refuses_a_reference_to_a_server_file(
    shared_server, tmp_path, field, path_prefix
):
    (tmp_path / PATIENT_NAME).write_bytes(bytes(8))
    header = (
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\nspace: LPS\n"
        f"space directions: (1,0,0) (0,1,0) (0,0,1)\n"
        f"{field}: {path_prefix}{tmp_path / PATIENT_NAME}\n\n"
    ).encode()
    for files in (
        build_parts(header, ".nrrd"),
        build_parts(build_zip({"a.NHDR": header})),
        [*build_parts(PICTURE), ("mask", ("m.nhdr", header))],
    ):
        assert_request_rejected(shared_server, 422, "was not sent", files=files)


@given(st.data())
def test_predict_never_returns_5xx_for_a_corrupt_body(shared_server, data):
    files = build_parts(PICTURE, ".png") + build_parts(build_zip({"a.png": PICTURE[:99]}))
    body = bytearray(
        httpx.Request("POST", shared_server.url, files=files, headers=FORM_HEADERS).read()
    )
    for index in data.draw(st.lists(st.integers(-400, 200), min_size=1, max_size=3)):
        body[index] = data.draw(st.integers(0, 255))
    assert (
        shared_server.client.post("/predict", content=bytes(body), headers=FORM_HEADERS).status_code
        < 500
    )


def test_predict_enforces_every_size_limit(model, tmp_path):
    limits = {"upload_mib": 1, "unpacked_mib": 2, "files": 8, "slices": 5, "pixels": 4 * 64 * 64}
    with run_service(model, tmp_path, **limits) as server:
        with begin_upload(server.port, 2**40) as connection:  # before the body is sent
            assert read_status(connection) == 413
        body = httpx.Request(
            "POST", server.url, files=build_parts(bytes(2**21)), headers=FORM_HEADERS
        ).read()
        assert_request_rejected(
            server, 413, "1 MiB", content=iter([body]), headers=FORM_HEADERS
        )  # chunked
        assert_request_rejected(
            server, 413, "unpacks", files=build_parts(build_zip({"a": bytes(3 * 2**19)})) * 2
        )
        assert_request_rejected(server, 413, "8 files", files=build_picture_parts([b""] * 9))
        assert_request_rejected(
            server,
            413,
            "8 files",
            files=build_parts(build_zip(dict.fromkeys("abcdefghi", b""))),
        )
        assert_request_rejected(server, 413, "5 slices", files=build_picture_parts([PICTURE] * 6))
        assert_request_rejected(server, 413, "pixels", files=build_picture_parts([PICTURE] * 5))
        assert server.client.post("/predict", files=build_picture_parts([PICTURE] * 4)).is_success


def test_limit_middleware_refuses_a_full_queue_and_times_out_a_stalled_upload(model, tmp_path):
    with run_service(model, tmp_path, queue=2, queue_mib=1, silence_seconds=3) as server:
        with begin_upload(server.port, 900_000) as stalled_upload:
            wait_until(lambda: list(tmp_path.iterdir()))
            with begin_upload(server.port, 900_000) as second_upload:
                assert read_status(second_upload) == 503
            with begin_upload(server.port, 1000):
                wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
                response = server.client.post("/predict", files=build_parts(PICTURE))
                assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
                assert server.client.get("/health").is_success
            assert read_status(stalled_upload) == 408
        assert server.client.post("/predict", files=build_parts(PICTURE)).is_success
        assert not list(tmp_path.iterdir())


def test_service_removes_orphaned_uploads_at_startup(model, tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        (tmp_path / f"{DIRECTORY_PREFIX}{process.pid}-a").mkdir()
    with run_service(model, tmp_path):
        assert not list(tmp_path.iterdir())


def test_access_log_has_one_entry_per_request_without_client_text(model, tmp_path):
    with run_service(model, tmp_path) as server:
        server.client.post(
            f"/predict?{PATIENT_NAME}",
            files=build_parts(PICTURE),
            data={"series": PATIENT_NAME},
        )
        server.client.post("/predict", files=build_parts(PATIENT_NAME.encode()))
        server.client.get(f"/{PATIENT_NAME}")
    assert [(entry.route, entry.status, entry.slices) for entry in server.entries] == [
        ("/predict", 200, 1),
        ("/predict", 422, None),
        ("other", 404, None),
    ]
    assert not any("Smith" in entry.format_line() for entry in server.entries)
