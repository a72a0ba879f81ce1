import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from amsf_ray.models.winograd import WinogradConvolution


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(1, 30))
def test_winograd_convolution_equals_conv2d(image_count, in_channels, out_channels, size):
    torch.manual_seed(size)
    x, weight = (
        torch.randn(image_count, in_channels, size, size),
        torch.randn(out_channels, in_channels, 3, 3),
    )
    bias = torch.randn(out_channels)
    expected = functional.conv2d(x.double(), weight.double(), bias.double(), padding=1)
    actual = WinogradConvolution(weight, bias)(x.contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=1e-4)
