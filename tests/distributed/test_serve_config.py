"""The configuration files in serve/, with Ray Serve's schema and commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from amsf_ray.core.storage import StoragePath
from tests.distributed.nodes import REPOSITORY_ROOT, find_free_ports
from tests.distributed.serve_process import get_served_model_id
from tests.processes import wait_until
from tests.serving.models import create_tiny_model, generate_pictures
from tests.serving.servers import begin_upload, build_picture_parts, create_http_client, read_status


@pytest.fixture
def config():
    return yaml.safe_load((REPOSITORY_ROOT / "serve" / "config.yaml").read_text())


def test_serve_configs_match_the_schema_and_the_application(config):
    from ray.serve.schema import ServeDeploySchema

    from amsf_ray.distributed.serving import INFERENCE_NAME, INGRESS_NAME, ApplicationConfig
    from amsf_ray.distributed.serving_proxy import PROXY_VARIABLES

    _, service, _ = yaml.safe_load_all((REPOSITORY_ROOT / "serve" / "rayservice.yaml").read_text())
    kuberay_config = yaml.safe_load(service["spec"]["serveConfigV2"])
    for document in (config, kuberay_config):
        (application,) = ServeDeploySchema.model_validate(document).applications
        ApplicationConfig.model_validate(application.args)
    deployments = kuberay_config["applications"][0]["deployments"]
    assert [deployment["name"] for deployment in deployments] == [INGRESS_NAME, INFERENCE_NAME]
    assert config["controller_options"]["runtime_env"]["env_vars"] == PROXY_VARIABLES


@pytest.mark.slow
def test_serve_run_and_deploy_require_a_token_off_loopback(config, tmp_path):
    model = create_tiny_model()
    model.save(StoragePath.parse(tmp_path / "model"))
    dashboard_port, port = find_free_ports(2)
    dashboard_url = f"http://127.0.0.1:{dashboard_port}"
    config["http_options"] = {"host": "0.0.0.0", "port": port}
    config["applications"][0]["args"]["model"] = str(tmp_path / "model")
    environment = {name: value for name, value in os.environ.items() if name != "AMSF_TOKEN"}

    def run_serve_command(*arguments):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        command = [Path(sys.executable).with_name("serve"), *arguments, "config.yaml"]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    with (
        subprocess.Popen(
            [sys.executable, "-m", "tests.distributed.dashboard_head", str(dashboard_port)],
            cwd=REPOSITORY_ROOT,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as head,
        create_http_client(f"http://127.0.0.1:{port}") as client,
        create_http_client(dashboard_url) as dashboard,
    ):
        environment.update(json.loads(head.stdout.readline()))
        ray_token = Path(environment["RAY_AUTH_TOKEN_PATH"]).read_text()
        dashboard.headers["Authorization"] = f"Bearer {ray_token}"

        run_serve_command("run", "--non-blocking")
        wait_until(lambda: "Set AMSF_TOKEN" in dashboard.get("/api/serve/applications/").text, 240)
        assert not get_served_model_id(client)

        config["applications"][0]["runtime_env"] = {"env_vars": {"AMSF_TOKEN": "secret"}}
        run_serve_command("deploy", "--address", dashboard_url)
        wait_until(lambda: client.get("/health").is_success, 240)
        files = build_picture_parts(generate_pictures(0))
        assert client.post("/predict", files=files).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert client.post("/predict", files=files).json()["model"] == model.metadata.model_id
        with begin_upload(port, 2**40) as connection:
            assert read_status(connection) == 413
