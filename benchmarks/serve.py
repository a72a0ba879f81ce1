"""`amsf serve` against a plain FastAPI server with the same model, on loopback and on CPUs.

The model is a ResNet50 at 224 px with three branches and a tenth of its kernels selected. Its
weights are random, which changes no timing. Patients are synthetic, with 4 to 12 slices.
"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import httpx
import numpy as np
import torch

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.storage import StoragePath
from amsf_ray.inference.model import Model
from amsf_ray.method.classifier import Classifier
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.feature_extractor import FeatureExtractor
from benchmarks import plain_server
from benchmarks.timing import Result
from tests.distributed.serve_process import find_free_port, get_served_model_id, start_server
from tests.serving.models import generate_pictures
from tests.serving.servers import build_picture_parts, create_http_client, wait_until

PATIENT_COUNT, ROUNDS = 27, 2
SOURCE_COUNT, UNIT_COUNT = 3, 100


def create_random_model() -> Model:
    study = StudyConfig.model_validate({"target": {"positive": "bright", "negative": "dark"}})
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    tensors = {
        k: v.numpy() for k, v in AmsfNetwork(study.network, SOURCE_COUNT).state_dict().items()
    }
    features = FeatureExtractor(study.network, SOURCE_COUNT, tensors)(
        generate_pictures(0, 4) + generate_pictures(1, 4)
    )
    selected = rng.permutation(features.shape[1])[: features.shape[1] // 10]
    features = features[:, selected].astype(float)
    classifier = Classifier(
        mean=features.mean(axis=0),
        scale=features.std(axis=0) + 0.01 * np.abs(features).mean(),
        weights=rng.normal(0, len(selected) ** -0.5, (len(selected), UNIT_COUNT)),
        biases=np.zeros(UNIT_COUNT),
        output=np.resize([1.0, -1.0], UNIT_COUNT),
        intercept=0.0,
        selected=selected,
        slope=1.0,
        offset=0.0,
        threshold=0.5,
    )
    return Model.assemble(study, study.network, SOURCE_COUNT, ["picture"], tensors, classifier)


@contextmanager
def start_baseline_server(model: str) -> Iterator[httpx.Client]:
    port = find_free_port()
    with (
        subprocess.Popen([sys.executable, "-m", plain_server.__name__, model, str(port)]) as server,
        create_http_client(f"http://127.0.0.1:{port}") as client,
    ):
        try:
            wait_until(lambda: get_served_model_id(client), 120)
            yield client
        finally:
            server.terminate()


def send_requests(
    client: httpx.Client, patients: list, client_count: int
) -> tuple[float, np.ndarray]:
    """Return the patients a second, and [patient, (seconds, probability)]."""

    def send_request(files: list) -> tuple[float, float]:
        start = time.perf_counter()
        response = client.post("/predict", files=files).raise_for_status().json()
        return time.perf_counter() - start, response["probability"]

    start = time.perf_counter()
    with ThreadPoolExecutor(client_count) as pool:
        results = np.array(list(pool.map(send_request, patients)))
    return len(patients) / (time.perf_counter() - start), results


def run_benchmark(directory: Path) -> Iterator[Result]:
    patients = [build_picture_parts(generate_pictures(n, 4 + n % 9)) for n in range(PATIENT_COUNT)]
    loads, rounds = {8: patients, 1: patients[:4]}, defaultdict(list)
    create_random_model().save(StoragePath.parse(model := str(directory / "model")))
    with (
        start_baseline_server(model) as baseline,
        start_server(model, directory / "log") as service,
    ):
        for client in (service.client, baseline):
            send_requests(client, patients[:9], 8)  # every batch size once
        for _, client_count, client in product(range(ROUNDS), loads, (service.client, baseline)):
            rounds[client_count, client is baseline].append(
                send_requests(client, loads[client_count], client_count)
            )

    for client_count, name in [(8, "serve"), (1, "serve/1-client")]:
        rates, results = zip(*rounds[client_count, False], *rounds[client_count, True], strict=True)
        seconds, probabilities = np.reshape(results, (2, ROUNDS, -1, 2)).transpose(3, 0, 1, 2)
        assert np.ptp(probabilities, axis=(0, 1)).max() <= 1e-4, "the two servers disagree"
        yield Result(name, *np.median(np.reshape(rates, (2, -1)), axis=1), "patients a second")
        for percentile in (50, 95) if client_count > 1 else (50,):
            yield Result(
                f"{name}/p{percentile}", *np.percentile(seconds, percentile, axis=(1, 2)), "seconds"
            )
