"""Steps a second, fed by Ray Data as one worker of `amsf train` is, against a plain loop.

Each loop is timed from the end of its first step, or its first ten on a GPU. The data is four
domains of synthetic tiles.
"""

import json
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import torch

from amsf_ray.config.training import MethodConfig
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.batches import Batch
from amsf_ray.data.dataset import PreparedStudy, prepare_study
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.devices import configure_training
from amsf_ray.models.resnet import ResNetBackbone
from amsf_ray.models.weights import load_pretrained_weights
from amsf_ray.study.loader import load_study
from amsf_ray.training.trainer import GPU_LOG_INTERVAL_STEPS, Trainer
from benchmarks import plain_training
from benchmarks.scale import write_tiles
from benchmarks.timing import Result

SOURCES = ("a", "b", "c")
ROUNDS, UNIT = 2, "steps a second"
# Backbone, image size, batch size, and the steps of the published recipe. The default takes more.
CASES = {"": ("resnet50", 224, 8, 3), "/resnet18-64px": ("resnet18", 64, 32, 10)}


def _prepare_dataset(directory: Path, image_size: int) -> PreparedStudy:
    def write_domain(name: str, count: int) -> dict[str, str]:
        manifest = write_tiles(directory / name, count, image_size)
        return {"manifest": str(manifest), "positive": "a", "negative": "b"}

    sources = {name: write_domain(name, 1000 + n) for n, name in enumerate(SOURCES)}
    (directory / "study.yaml").write_text(
        json.dumps({"target": write_domain("t", 200), "sources": sources})
    )
    return prepare_study(
        load_study(directory / "study.yaml"), cache=StoragePath.parse(directory), map_function=map
    )


def _train_with_amsf(
    dataset: PreparedStudy, config: MethodConfig, device: torch.device
) -> Iterator[int]:
    from amsf_ray.distributed.data import stream_batches  # imports Ray, which must be started

    domains = dataset.select_training_domains([patient.id for patient in dataset.patients])
    on_gpu = device.type == "cuda"
    with configure_training(device, 1 if on_gpu else torch.get_num_threads()):
        weights = load_pretrained_weights(config.network)
        trainer = Trainer(config, SOURCES, pretrained=weights, device=device)
        steps, batch_indices = range(config.training.steps), range(config.training.batch_size)
        streams = [[domain] for domain in domains]
        yield from trainer.train(stream_batches(streams, config, steps, batch_indices, gpu=on_gpu))


def _compute_step_rate(steps: Iterator[int]) -> float:
    (first, start), *_, (last, end) = [(step, time.perf_counter()) for step in steps]
    return (last - first) / (end - start)


def _assert_equal_loss(backbone: str) -> None:
    config = MethodConfig(
        preset="paper",
        network={"backbone": backbone},
        training={"batch_size": 8},
        alignment={"schedule": "constant"},
    )
    trainer = Trainer(config, SOURCES, pretrained=None, device=torch.device("cpu"))
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 64, 64, 3), np.uint8)
    domains = [
        ResNetBackbone.normalize_images(torch.tensor(domain_images)) for domain_images in images
    ]
    expected = plain_training.PlainNetwork(backbone, trainer.network).compute_loss(
        domains, np.arange(8) % 2, 1
    )
    list(trainer.train([Batch(images, np.arange(8) % 2)]))
    np.testing.assert_allclose(trainer.history["loss"][0], expected.item(), rtol=1e-3)


def measure_step_rates(
    directory: Path, case: tuple[str, int, int, int], device: torch.device
) -> list[float]:
    """Return the steps a second of `preset: paper`, the default settings and the plain loop."""
    backbone, image_size, batch_size, steps = case
    _assert_equal_loss(backbone)
    dataset, network = (
        _prepare_dataset(directory, image_size),
        {"backbone": backbone, "image_size": image_size},
    )
    paper, default = (
        MethodConfig(
            preset=preset, network=network, training={"batch_size": batch_size, "steps": count}
        )
        for preset, count in [("paper", steps), (None, 4 * steps)]
    )

    def train_baseline() -> Iterator[int]:
        model = plain_training.PlainNetwork(backbone, AmsfNetwork(paper.network, len(SOURCES)))
        directories = [directory / name for name in ("t", *SOURCES)]
        steps = (
            n for n, _ in enumerate(plain_training.train_steps(model, directories, paper, device))
        )
        return islice(steps, GPU_LOG_INTERVAL_STEPS - 1 if device.type == "cuda" else 0, None)

    rounds = [
        [
            _compute_step_rate(_train_with_amsf(dataset, paper, device)),
            _compute_step_rate(_train_with_amsf(dataset, default, device)),
            _compute_step_rate(train_baseline()),
        ]
        for _ in range(ROUNDS)
    ]
    return [median(rates) for rates in zip(*rounds, strict=True)]


def run_benchmark(directory: Path) -> Iterator[Result]:
    with Cluster() as cluster:
        cluster.start()
        for suffix, case in CASES.items():
            paper, default, train_baseline = measure_step_rates(
                directory / case[0], case, torch.device("cpu")
            )
            yield Result(f"train-paper{suffix}", paper, train_baseline, UNIT)
            yield Result(f"train-default{suffix}", default, train_baseline, UNIT)
