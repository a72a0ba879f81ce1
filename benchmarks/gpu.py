"""`benchmarks.train` on a GPU, where there is one. The plain loop is eager float32."""

from collections.abc import Iterator
from pathlib import Path

import torch

from amsf_ray.distributed.cluster import Cluster
from benchmarks.timing import Result
from benchmarks.train import UNIT, measure_step_rates

CASES = {"": ("resnet50", 224, 32, 150), "/resnet18-64px": ("resnet18", 64, 32, 250)}


def run_benchmark(directory: Path) -> Iterator[Result]:
    if not torch.cuda.is_available():
        return
    with Cluster() as cluster:
        cluster.start()
        for suffix, case in CASES.items():
            paper, default, plain = measure_step_rates(
                directory / case[0], case, torch.device("cuda")
            )
            yield Result(f"train-gpu{suffix}", default, plain, UNIT)
            yield Result(f"train-gpu-paper{suffix}", paper, plain, UNIT)
