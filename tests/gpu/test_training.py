from functools import partial
from itertools import product

import numpy as np
import pytest
import safetensors.torch
import torch

from amsf_ray.config.methods import NetworkVariant
from amsf_ray.config.training import NetworkConfig
from amsf_ray.models.adaptation_baselines import build_network
from amsf_ray.models.devices import configure_training
from amsf_ray.training import trainer as trainer_module
from tests.gpu.markers import require_gpus
from tests.training.factories import TINY_NETWORK, create_noise_batches, create_tiny_trainer
from tests.training.workers import BACKBONES_AND_PRESETS, run_first_steps, run_in_two_workers

pytestmark = require_gpus(1)
GPU = torch.device("cuda")


def train_on_gpu(sources, preset, loss, *, checkpoint=None, stop_step=None):
    build = partial(build_network, NetworkVariant(loss), NetworkConfig(**TINY_NETWORK), sources)
    trainer = create_tiny_trainer(sources, preset, GPU, build)
    if checkpoint:
        trainer.load_checkpoint(checkpoint)
    domain_count = 1 + (len(sources) if preset else min(len(sources), 1))
    with configure_training(GPU, 1):
        list(trainer.train(create_noise_batches(domain_count)[trainer.step : stop_step]))
    return trainer


@pytest.mark.parametrize(
    ("sources", "preset", "loss"),
    [("ab", None, "amsf"), ("ab", "paper", "amsf"), ("", None, "amsf"), ("a", None, "daan")],
)
def test_cuda_graph_wrapper_trains_like_eager_execution(monkeypatch, sources, preset, loss):
    graphed = train_on_gpu(sources, preset, loss)
    monkeypatch.setattr(trainer_module, "CudaGraphWrapper", lambda network: network)
    eager = train_on_gpu(sources, preset, loss)
    np.testing.assert_allclose(graphed.history["loss"], eager.history["loss"], rtol=1e-5)
    torch.testing.assert_close(
        *(safetensors.torch.load(trainer.serialize_weights()) for trainer in (graphed, eager))
    )


def test_forward_backbone_with_frozen_stages_matches_the_unfolded_backbone():
    network = create_tiny_trainer(preset=None, device=GPU).network
    images = torch.tensor(create_noise_batches()[0].images, device=GPU)
    expected = network.backbone.eval()(network.backbone.normalize_images(images.flatten(0, 1)))
    with torch.autocast("cuda", torch.bfloat16):
        assert (network.train().forward_backbone(images) - expected).norm() < 0.02 * expected.norm()


def test_load_checkpoint_resumes_to_the_result_of_uninterrupted_training(monkeypatch):
    monkeypatch.setattr(trainer_module, "GPU_LOG_INTERVAL_STEPS", 1)
    train = partial(train_on_gpu, "ab", None, "amsf")
    interrupted = train(stop_step=1)
    assert interrupted.step == 1
    resumed = train(checkpoint=interrupted.serialize_checkpoint())
    assert resumed.serialize_weights() == train().serialize_weights()


def test_train_gives_the_same_loss_gradients_and_statistics_with_two_workers(tmp_path):
    """Both ranks use one GPU, through gloo. bfloat16 rounding depends on the local batch."""
    expected_state = run_first_steps(GPU)
    for rank_state in run_in_two_workers(GPU, tmp_path):
        for backbone, kind in product(
            dict(BACKBONES_AND_PRESETS), ("gradient", "running", "history")
        ):
            names = [name for name in expected_state if name.startswith(backbone) and kind in name]
            expected, actual = (
                torch.cat([state[name].flatten() for name in names])
                for state in (expected_state, rank_state)
            )
            relative_tolerance = 0.2 if kind == "gradient" else 0.02
            assert (expected - actual).norm() < relative_tolerance * expected.norm()
