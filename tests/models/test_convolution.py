import copy

import pytest
import torch

from amsf_ray.models.convolution import TapConv2d, use_tap_convolutions


@pytest.mark.parametrize("kernel_size", [1, 3, 7])
@pytest.mark.parametrize(("stride", "size"), [(1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (2, 4)])
def test_tap_conv2d_matches_the_output_and_gradients_of_conv2d(kernel_size, stride, size):
    torch.manual_seed(0)
    reference = torch.nn.Conv2d(3, 4, kernel_size, stride, kernel_size // 2, bias=False)
    use_tap_convolutions(converted := copy.deepcopy(reference))
    x = torch.randn(5, 3, size, size, requires_grad=True)

    def run_forward_and_backward(layer):
        return [layer(x), *torch.autograd.grad(layer(x).square().sum(), [x, layer.weight])]

    assert isinstance(converted, TapConv2d)
    torch.testing.assert_close(*map(run_forward_and_backward, (converted, reference)))
