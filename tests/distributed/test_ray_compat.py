"""The patches of Ray's private API. `test_serving.py` and `test_nodes.py` cover the others."""

import json
import socket
import sys

import pytest

from amsf_ray.distributed import ray_compat
from tests.processes import find_marked_processes, run_command

RESTART_SCRIPT = """
import json, os, pathlib
import psutil
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.cluster import Cluster
import ray  # before the start, so it has already read its environment

for _ in range(2):
    with Cluster() as cluster:
        cluster.start()
        processes = [psutil.Process(), *psutil.Process().children()]
        connections = [item for process in processes for item in process.net_connections()]
        print(json.dumps({
            "hosts": [item.laddr.ip for item in connections if item.status == "LISTEN"],
            "token": pathlib.Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text(),
            "headers": list(ray_compat.get_auth_headers().values()),
        }))
"""


@pytest.mark.slow
def test_each_local_ray_uses_loopback_and_a_new_token_and_leaves_no_process(tmp_path):
    status, output = run_command("-c", RESTART_SCRIPT, command=[sys.executable], MARK=tmp_path)
    assert status == 0, output
    first, second = map(json.loads, output.splitlines())
    assert first["token"] != second["token"]
    for session in (first, second):
        assert session["hosts"] and set(session["hosts"]) <= {"127.0.0.1", "::ffff:127.0.0.1"}
        assert session["headers"] == [f"Bearer {session['token']}"]
    assert not find_marked_processes(tmp_path)


def test_create_submission_client_times_out_on_an_unresponsive_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:  # it never accepts a connection
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        script = (
            "from amsf_ray.distributed.ray_compat import create_submission_client\n"
            f"create_submission_client({url!r}, (1, 0.1))"
        )
        status, output = run_command("-c", script, command=[sys.executable], RAY_AUTH_TOKEN="any")
    assert (status, "read timeout=0.1" in output) == (1, True), output


def test_format_address_brackets_an_ipv6_host():
    assert ray_compat.format_address("127.0.0.1", 80) == "127.0.0.1:80"
    assert ray_compat.format_address("::1", 80) == "[::1]:80"
