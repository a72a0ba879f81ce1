"""Runs `amsf serve` in a subprocess."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil

from tests.distributed.nodes import find_free_ports
from tests.processes import wait_until
from tests.serving.servers import create_http_client


def find_free_port():
    return find_free_ports(1)[0]


def get_served_model_id(client):
    """Return the model id that `client` receives, or a false value if the service is not ready."""
    with suppress(httpx.TransportError):
        response = client.get("/model", timeout=10)  # without a replica, Serve queues the request
        return response.is_success and response.json()["id"]


@contextmanager
def start_server(model, log_file, **variables):
    """Serve the path `model` with the environment `variables`, writing output to `log_file`."""
    port = find_free_port()
    headers = {"Authorization": f"Bearer {variables.get('AMSF_TOKEN', '-')}"}
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-c", "from amsf_ray.cli.app import main; main()"]
    with log_file.open("w") as output, create_http_client(url, headers=headers) as client:
        process = psutil.Popen(
            [*command, "serve", model, "--port", str(port)],
            env=os.environ | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            wait_until(lambda: process.poll() is not None or "Serving" in log_file.read_text())
            assert process.poll() is None, log_file.read_text()
            yield SimpleNamespace(
                process=process, client=client, url=url, port=port, log=log_file, headers=headers
            )
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                process.wait(120)


def find_server_processes(server, title=""):
    """Return the descendants of `server` whose command line contains `title`."""
    matches = []
    for child in server.process.children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()):
                matches.append(child)
    return matches
