import sys

import pytest

from tests.processes import run_command

BLOCKED_MODULES = ("torch", "ray", "sklearn", "mlflow", "pydicom", "SimpleITK")
# A None entry in `sys.modules` makes the import of that module fail.
RESTRICTED_COMMAND = [
    sys.executable,
    "-c",
    f"import sys; sys.modules.update(dict.fromkeys({BLOCKED_MODULES})); import amsf_ray.__main__",
]


def test_main_prints_help_without_the_slow_loading_libraries():
    status, output = run_command("--help", command=RESTRICTED_COMMAND)
    assert status == 0
    assert all(name in output for name in ("demo", "train", "tune", "compare", "serve", "submit"))


@pytest.mark.parametrize("command", ["train", "tune", "compare"])
def test_main_lists_every_invalid_setting_and_exits_with_status_2(tmp_path, command):
    study = tmp_path / "study.yaml"
    study.write_text(
        "target: {manifest: a.csv, positive: x, negative: y}\ntraning: {}\nelm: {beta: -1}"
    )
    status, output = run_command(
        command, study, "--out", tmp_path / "output", command=RESTRICTED_COMMAND
    )
    assert status == 2, output
    assert (
        "Did you mean `training`" in output and "elm.beta" in output and "Traceback" not in output
    )
