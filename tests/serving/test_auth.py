"""Token and same-origin authorisation, and the checks that precede start-up."""

import json
import socket

import pytest

import amsf_ray
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.serving.auth import get_token_digest
from tests.serving.models import generate_pictures
from tests.serving.servers import build_picture_parts, run_service


def test_authorize_request_requires_the_token_except_for_health_and_pages(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("AMSF_TOKEN", "secret\n")
    with run_service(model, tmp_path, token_digest=get_token_digest()) as server:

        def get_statuses(header):
            headers = {"Authorization": header, "Host": "hospital.example"}
            predict_response = server.client.post(
                "/predict", files=build_picture_parts(generate_pictures(0)), headers=headers
            )
            get_responses = [
                server.client.get(route, headers=headers) for route in ("/model", "/metrics")
            ]
            return {response.status_code for response in [predict_response, *get_responses]}

        for invalid_header in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xff"):
            assert get_statuses(invalid_header) == {401}
        assert get_statuses(b"bearer secret") == {200}
        for route in ("/", "/health", "/docs", "/openapi.json"):
            response = server.client.get(route)
            assert response.is_success and model.metadata.model_id not in response.text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
    ],
)
def test_authorize_request_refuses_cross_origin_requests_without_a_token(
    shared_server, headers, status
):
    response = shared_server.client.post(
        "/predict", files=build_picture_parts(generate_pictures(0)), headers=headers
    )
    assert (
        response.status_code
        == shared_server.client.get("/model", headers=headers).status_code
        == status
    )


def test_serve_validates_port_host_model_and_limits_before_starting_ray(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("AMSF_TOKEN", " ")
    model.save(StoragePath.parse(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def assert_serve_fails(cause, **options):
            with pytest.raises(InputError, match=cause):
                amsf_ray.serve(tmp_path, port=listener.getsockname()[1], **options)

        assert_serve_fails("is in use")
        for host in ("0.0.0.0", "::", ""):
            assert_serve_fails("AMSF_TOKEN", host=host)
        (tmp_path / "weights.safetensors").write_bytes(model.weights[:-1])
        assert_serve_fails("damaged")
        metadata = json.loads((tmp_path / "model.json").read_text())
        (tmp_path / "model.json").write_text(json.dumps(metadata | {"format_version": 99}))
        assert_serve_fails("Upgrade")
        monkeypatch.setenv("AMSF_LIMITS", '{"queu": 1}')
        assert_serve_fails("AMSF_LIMITS")
