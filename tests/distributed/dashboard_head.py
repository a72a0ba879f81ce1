"""A script that runs a local Ray with its dashboard on port `sys.argv[1]` until stdin closes.

It prints a client's environment variables as one line of JSON.
"""

import json
import os
import sys

import ray

from amsf_ray.distributed.local_cluster import start_local_ray

if __name__ == "__main__":
    with start_local_ray(None, include_dashboard=True, dashboard_port=int(sys.argv[1])):
        variables = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        variables["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        print(json.dumps(variables), flush=True)
        sys.stdin.read()
