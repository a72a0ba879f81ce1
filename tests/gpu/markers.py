import pytest
import torch


def require_gpus(gpu_count):
    """Return a marker that skips a test if fewer than `gpu_count` GPUs are visible."""
    visible_count = torch.cuda.device_count()
    reason = f"requires {gpu_count} GPU(s) and `make test-gpu`; {visible_count} visible"
    return pytest.mark.skipif(visible_count < gpu_count, reason=reason)
