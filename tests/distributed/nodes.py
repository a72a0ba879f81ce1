"""A multi-node Ray cluster on this machine: a head with no CPUs, and workers with one CPU each."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from amsf_ray.distributed.local_cluster import create_private_home
from tests import processes

REPOSITORY_ROOT = Path(__file__).parents[2]
NO_TELEMETRY_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def kill_processes(targets):
    for process in targets:
        with suppress(psutil.Error):
            process.kill()


class MultiNodeCluster:
    """Controls `process`, which runs `main`. A client needs the environment `client_variables`."""

    def __init__(self, process, client_variables):
        self.process, self.client_variables, self.raylets = process, client_variables, []
        self.url, self.address = self._read_response()

    def add_node(self):
        print(file=self.process.stdin, flush=True)
        self.raylets.append(psutil.Process(*self._read_response()))

    def kill_node(self, raylet):
        """Simulate preemption by killing `raylet` and all its descendants at once."""
        kill_processes([raylet, *raylet.children(recursive=True)])
        self.raylets.remove(raylet)

    def run_command(self, *arguments, **options):
        """Run `amsf` with the cluster's token, and return its exit status and output."""
        return processes.run_command(*arguments, **self.client_variables | options)

    def submit_job(self, *arguments, **options):
        return self.run_command("submit", "--address", self.url, *arguments, **options)

    def _read_response(self):
        return json.loads(next(line for line in self.process.stdout if line.startswith("[")))


@contextmanager
def start_multi_node_cluster():
    """Yield a cluster with two workers, whose nodes have no S3 settings unless a job sends them."""
    with create_private_home() as (home, ray_variables):
        client_variables = {
            **ray_variables,
            **NO_TELEMETRY_VARIABLES,
            "HOME": home,
            "RAY_TMPDIR": home,
            "AMSF_CACHE": "",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        environment = processes.get_user_environment(
            **client_variables,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            GLOO_SOCKET_IFNAME="lo",
            RAY_enable_autoscaler_v2="1",  # as on KubeRay; it reports infeasible requests at once
            MARK=home,
        )
        with subprocess.Popen(
            [sys.executable, "-m", "tests.distributed.nodes"],
            cwd=REPOSITORY_ROOT,
            env={
                name: value
                for name, value in environment.items()
                if not name.startswith("AWS_") or name in client_variables
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                cluster = MultiNodeCluster(process, client_variables)
                cluster.add_node()
                cluster.add_node()
                yield cluster
            finally:
                kill_processes(processes.find_marked_processes(home))


def main():
    """Start the head, and then one worker node for each line of standard input."""
    from ray.cluster_utils import Cluster

    os.chdir(Path.home())
    (port,) = find_free_ports(1)
    node_options = {"num_gpus": 0, "dashboard_agent_listen_port": 0}
    dashboard = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": port}
    cluster = Cluster(True, head_node_args=node_options | dashboard | {"num_cpus": 0})
    print(json.dumps([f"http://127.0.0.1:{port}", cluster.address]), flush=True)
    for _ in sys.stdin:
        (raylet,) = cluster.add_node(num_cpus=1, **node_options).all_processes["raylet"]
        print(json.dumps([raylet.process.pid]), flush=True)


if __name__ == "__main__":
    main()
