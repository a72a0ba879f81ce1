import pytest
import safetensors.torch
import torch

from amsf_ray.core.errors import DivergenceError
from tests.training.factories import (
    CPU,
    DOMAIN_COUNT_BY_PRESET,
    create_noise_batches,
    create_tiny_trainer,
    create_tiny_weights,
)
from tests.training.workers import run_first_steps, run_in_two_workers


def test_train_gives_the_same_loss_gradients_and_statistics_with_two_workers(tmp_path):
    """In float32, the stem gradient's rounding error depends on the thread count."""
    expected = run_first_steps(CPU, torch.float64)
    for rank_state in run_in_two_workers(CPU, tmp_path, torch.float64):
        torch.testing.assert_close(rank_state, expected, rtol=1e-4, atol=1e-6)


def test_train_preserves_frozen_stages_and_statistics_and_alternates_sources():
    trainer = create_tiny_trainer(preset=None)
    before = safetensors.torch.load(create_tiny_weights())
    list(trainer.train(create_noise_batches(2)[:3]))
    after = trainer.network.backbone.state_dict()
    changed_names = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed_names == {
        name for name in before if name.startswith("layer2") and name.endswith(("weight", "bias"))
    }
    assert [len(trainer.history[f"mu/{name}"]) for name in "ab"] == [2, 1]


@pytest.mark.parametrize("preset", DOMAIN_COUNT_BY_PRESET)
def test_load_checkpoint_resumes_to_the_result_of_uninterrupted_training(preset):
    reference, interrupted, resumed = (create_tiny_trainer(preset=preset) for _ in range(3))
    batches = create_noise_batches(DOMAIN_COUNT_BY_PRESET[preset])
    list(reference.train(batches))
    list(interrupted.train(batches[:1]))
    resumed.load_checkpoint(interrupted.serialize_checkpoint())
    assert list(resumed.train(batches[1:])) == [2, 3, 4]
    assert resumed.history == reference.history
    assert resumed.compute_densities() == reference.compute_densities()
    assert resumed.serialize_weights() == reference.serialize_weights()


def test_train_fits_the_target_without_sources():
    trainer = create_tiny_trainer(sources=(), steps=30, branch_rate=0.1)
    list(trainer.train(create_noise_batches(domain_count=1)[:1] * 30))
    assert list(trainer.history) == ["loss", "task", "alignment", "alpha"]
    assert trainer.history["loss"][-1] < trainer.history["loss"][0] / 2


@pytest.mark.parametrize("sources", [(), ("a", "b")])
def test_train_raises_divergence_error_that_names_the_step_and_the_setting(sources):
    trainer = create_tiny_trainer(sources, backbone_rate=1e30, branch_rate=1e30)
    with pytest.raises(DivergenceError, match=r"not finite at step \d.*backbone_rate"):
        list(trainer.train(create_noise_batches(1 + len(sources))))
