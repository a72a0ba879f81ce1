"""The image, Kubernetes and installation definitions, which the tests cannot deploy."""

import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from amsf_ray.cli.app import app
from tests.distributed.nodes import NO_TELEMETRY_VARIABLES, REPOSITORY_ROOT

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"


def load_documents(path):
    return list(yaml.safe_load_all((REPOSITORY_ROOT / path).read_text()))


def read_script(path):
    """Return the text of `path` with continuation lines joined and comment lines removed."""
    text = (REPOSITORY_ROOT / path).read_text().replace("\\\n", "")
    return re.sub(r"(?m)^\s*#.*\n", "", text)


def parse_assignments(script, keyword):
    """Return the variables that the unindented `keyword NAME=VALUE ...` lines of `script` set."""
    lines = re.findall(rf"(?m)^{keyword} (.*)", script)
    return dict(token.split("=", 1) for line in lines for token in shlex.split(line))


def list_pod_templates(cluster_spec):
    groups = [cluster_spec["headGroupSpec"], *cluster_spec["workerGroupSpecs"]]
    return [group["template"] for group in groups]


def test_dockerfile_disables_telemetry_and_metadata_requests():
    script = read_script("jobs/Dockerfile")
    variables = parse_assignments(script, "ENV")
    assert variables.items() >= NO_TELEMETRY_VARIABLES.items()
    assert re.findall(r"(?m)^WORKDIR (.*)", script) == [variables["HOME"]]
    assert f"RUN echo '{{}}' > {BOOTSTRAP_FILE}\n" in script.partition("WORKDIR")[2]


def test_slurm_script_disables_telemetry_and_metadata_requests():
    script = read_script("jobs/slurm.sh")
    preamble = script.partition("exec amsf")[0]
    assert parse_assignments(preamble, "export").items() >= NO_TELEMETRY_VARIABLES.items()
    (home,) = re.findall(r'env HOME="(\S+)" ray start', script)
    assert script.count("ray start") == 1
    assert f"echo '{{}}' >\"{home}/{BOOTSTRAP_FILE}\"" in script.partition("ray start")[0]


def test_runtime_env_disables_telemetry():
    (runtime_env,) = load_documents("jobs/runtime_env.yaml")
    assert runtime_env["env_vars"].items() >= NO_TELEMETRY_VARIABLES.items()


@pytest.mark.parametrize(
    ("path", "cluster_key"),
    [("jobs/rayjob.yaml", "rayClusterSpec"), ("serve/rayservice.yaml", "rayClusterConfig")],
)
def test_kuberay_pods_disable_telemetry_and_metadata_requests(path, cluster_key):
    config_map, resource, *_ = load_documents(path)
    assert config_map["data"] == {BOOTSTRAP_FILE: "{}"}
    for pod in list_pod_templates(resource["spec"][cluster_key]):
        (container,) = pod["spec"]["containers"]
        variables = {variable["name"]: variable.get("value") for variable in container["env"]}
        assert variables.items() >= NO_TELEMETRY_VARIABLES.items()
        mounts = {mount["mountPath"]: mount for mount in container["volumeMounts"]}
        mount = mounts[f"{variables['HOME']}/{BOOTSTRAP_FILE}"]
        assert mount["subPath"] == BOOTSTRAP_FILE
        volume = {"name": mount["name"], "configMap": {"name": config_map["metadata"]["name"]}}
        assert volume in pod["spec"]["volumes"]


def test_rayjob_has_valid_pods_and_a_valid_entrypoint():
    config_map, job = load_documents("jobs/rayjob.yaml")
    spec = job["spec"]
    pods = [spec["submitterPodTemplate"], *list_pod_templates(spec["rayClusterSpec"])]
    for resource in [config_map, *({"apiVersion": "v1", "kind": "Pod"} | pod for pod in pods)]:
        kubernetes_validate.validate(resource | {"metadata": {"name": "a"}}, "1.33", strict=True)
    name, *arguments = shlex.split(spec["entrypoint"])[3:]
    typer.main.get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.slow
def test_wheel_installs_from_a_wheelhouse_without_network(tmp_path):
    """The dependencies' wheels take gigabytes, so this environment's packages are linked."""

    def run_program(*arguments):
        return subprocess.check_output(arguments, cwd=tmp_path, text=True)

    environment = tmp_path / "node"
    wheel_options = ["--no-index", "--no-deps", "--no-build-isolation", "-w", "wheelhouse"]
    run_program(sys.executable, "-m", "pip", "wheel", *wheel_options, REPOSITORY_ROOT)
    venv.create(environment, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "amsf" not in entry.name:
            (site_packages / entry.name).symlink_to(entry)
    python = [environment / "bin" / "python", "-I"]
    run_program(*python, "-m", "pip", "install", "--no-index", "-f", "wheelhouse", "amsf-ray")
    assert "submit" in run_program(environment / "bin" / "amsf", "--help")
    script = (
        "from amsf_ray.tuning.search_space import list_builtin_spaces\n"
        "print(list_builtin_spaces()['default'])"
    )
    assert run_program(*python, "-c", script).startswith(str(environment))
