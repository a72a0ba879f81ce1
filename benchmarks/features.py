"""Every kernel's feature, from PNG files' bytes, against torchvision with forward hooks."""

from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from amsf_ray.config.training import NetworkConfig
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.devices import create_inference_pool
from amsf_ray.models.feature_extractor import FeatureExtractor
from amsf_ray.models.resnet import IMAGENET_MEAN_AND_STD
from benchmarks.plain_training import PlainNetwork
from benchmarks.timing import Result, time_interleaved_calls

SLICES_PER_PATIENT = 8
CASES = [("features", "resnet50", 224, 6), ("features/resnet18-64px", "resnet18", 64, 60)]


def build_hook_extractor(
    network: PlainNetwork, batch_size: int
) -> Callable[[list[bytes]], np.ndarray]:
    means: list[torch.Tensor] = []
    for layer in network.eval().modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output: means.append(output.mean((2, 3))))

    @torch.inference_mode()
    def extract_batch(images: list[bytes]) -> torch.Tensor:
        means.clear()
        pixels = torch.stack([to_tensor(Image.open(BytesIO(i)).convert("RGB")) for i in images])
        pixels = normalize(pixels, *IMAGENET_MEAN_AND_STD.tolist())
        backbone_output = network.backbone(pixels.contiguous(memory_format=torch.channels_last))
        for branch in network.branches:
            branch(backbone_output)
        return torch.cat(means, dim=1)

    return lambda images: np.vstack(
        [
            extract_batch(images[start : start + batch_size])
            for start in range(0, len(images), batch_size)
        ]
    )


def _time_case(name: str, backbone: str, image_size: int, patient_count: int) -> Result:
    config = NetworkConfig(backbone=backbone, image_size=image_size)
    network = AmsfNetwork(config, 3)
    noise = np.random.default_rng(0).integers(
        0, 256, (patient_count * SLICES_PER_PATIENT, image_size, image_size), np.uint8
    )
    images = list(map(encode_png, noise))
    extractor = FeatureExtractor(config, 3, {k: v.numpy() for k, v in network.state_dict().items()})

    def extract_with_amsf() -> np.ndarray:
        patients = [
            images[start : start + SLICES_PER_PATIENT]
            for start in range(0, len(images), SLICES_PER_PATIENT)
        ]
        with create_inference_pool(torch.get_num_threads()) as pool:
            return np.vstack(list(pool.map(extractor, patients)))

    # The baseline gets the better of two batch sizes.
    baselines = [build_hook_extractor(PlainNetwork(backbone, network), size) for size in (4, 32)]
    functions = [
        extract_with_amsf,
        *(lambda extract=extract: extract(images) for extract in baselines),
    ]
    (seconds, *baseline_seconds), (actual, expected, _) = time_interleaved_calls(*functions)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    return Result(
        name, len(images) / seconds, len(images) / min(baseline_seconds), "images a second"
    )


def run_benchmark(directory: Path) -> Iterator[Result]:
    return (_time_case(*case) for case in CASES)
