"""A 3 × 3 convolution with a quarter of the multiplications: Lavin and Gray 2016, F(4 × 4, 3 × 3).

Each 6 × 6 input tile and each kernel is transformed to its values at 36 interpolation points. The
convolution is then one matrix product for each point, and an inverse transform gives the tile's
4 × 4 outputs.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

OUTPUT_TILE_SIZE, INPUT_TILE_SIZE = 4, 6
# The sixth point is infinity. These have less rounding error than 0, ±1 and ±2.
INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)
MIN_CHANNELS = 128  # with fewer, the transforms cost most of the saving
MIN_INPUT_SIZE = 14  # a smaller map has too few tiles to amortise reading the 4× larger weights


def is_faster(x: Tensor) -> bool:
    """Return whether `WinogradConvolution` is faster than direct convolution of `x` on a CPU."""
    return x.dtype == torch.float32 and x.shape[1] >= MIN_CHANNELS and x.shape[2] >= MIN_INPUT_SIZE


class WinogradConvolution:
    """Convolves square feature maps with `weight` and `bias`, at stride 1 and padding 1."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.input_transform = _extend_to_2d(
            np.linalg.inv(_build_vandermonde(INPUT_TILE_SIZE)).T
        ).float()
        self.output_transform = _extend_to_2d(_build_vandermonde(OUTPUT_TILE_SIZE).T).float()
        taps = weight.permute(2, 3, 1, 0).flatten(0, 1).double()
        # [point, input channel, output channel]
        self.weight = torch.tensordot(_extend_to_2d(_build_vandermonde(3)), taps, 1).float()
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        image_count, channel_count, size, _ = x.shape
        tiles_per_axis, point_count = -(-size // OUTPUT_TILE_SIZE), INPUT_TILE_SIZE**2
        tiled_size = tiles_per_axis * OUTPUT_TILE_SIZE
        padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0) + (1, tiled_size + 1 - size) * 2)
        tiles = padded.unfold(1, INPUT_TILE_SIZE, OUTPUT_TILE_SIZE)
        tiles = tiles.unfold(2, INPUT_TILE_SIZE, OUTPUT_TILE_SIZE)
        values = self.input_transform @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(point_count, -1)
        products = values.view(point_count, -1, channel_count) @ self.weight
        y = (self.output_transform @ products.flatten(1)).view(
            OUTPUT_TILE_SIZE, OUTPUT_TILE_SIZE, image_count, tiles_per_axis, tiles_per_axis, -1
        )
        y = y.permute(2, 3, 0, 4, 1, 5).reshape(image_count, tiled_size, tiled_size, -1)
        return (y[:, :size, :size] + self.bias).permute(0, 3, 1, 2)


def _build_vandermonde(term_count: int) -> np.ndarray:
    """Return [point, term], which maps a polynomial's coefficients to its values."""
    finite_rows = np.vander(INTERPOLATION_POINTS, term_count, increasing=True)
    return np.vstack([finite_rows, np.eye(term_count)[-1]])


def _extend_to_2d(transform: np.ndarray) -> Tensor:
    return torch.tensor(np.kron(transform, transform))
