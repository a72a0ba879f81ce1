"""Convolution of small feature maps as one matrix product for each tap (kernel position).

On a 2 × 2 map, five of a 3 × 3 kernel's nine taps overlap only padding. The CPU convolution
computes them regardless, and reorders its large weight tensor at every training step.
"""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_OUTPUT_SIZE = 2  # height and width; larger outputs use nn.Conv2d


class TapConv2d(nn.Conv2d):
    """A ResNet convolution: square, without bias, and padded to preserve the size at stride 1."""

    def forward(self, x: Tensor) -> Tensor:
        kernel_size, stride, input_size = self.kernel_size[0], self.stride[0], x.shape[-1]
        if (output_size := (input_size - 1) // stride + 1) > MAX_OUTPUT_SIZE:
            return super().forward(x)
        x = x.permute(2, 3, 0, 1).contiguous()
        weights = self.weight.permute(0, 2, 3, 1).flatten(1, 2).unbind(1)
        spans = [
            _get_tap_span(tap - kernel_size // 2, stride, input_size, output_size)
            for tap in range(kernel_size)
        ]
        terms = [
            functional.pad(
                functional.linear(x[rows, columns], weight), (0,) * 4 + column_padding + row_padding
            )
            for weight, ((rows, row_padding), (columns, column_padding)) in zip(
                weights, product(spans, spans), strict=True
            )
        ]
        total = sum(terms[1:], terms[0])
        return total.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def use_tap_convolutions(network: nn.Module) -> None:
    """Convert every `nn.Conv2d` of `network` to `TapConv2d` in place, with the same parameters."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.__class__ = TapConv2d


def _get_tap_span(
    offset: int, stride: int, input_size: int, output_size: int
) -> tuple[slice, tuple[int, int]]:
    """Return, for one axis, the inputs of the tap at `offset` and the padding of its outputs."""
    start_padding = min(-(min(offset, 0) // stride), output_size)
    indices = range(offset + start_padding * stride, input_size, stride)
    indices = indices[: output_size - start_padding]
    end_padding = output_size - start_padding - len(indices)
    return slice(indices.start, indices.stop, stride), (start_padding, end_padding)
