"""Faster, numerically equivalent forward passes for frozen ResNet layers.

A convolution is linear, so the mean of its output equals its weights times the mean input of each
tap (kernel position). The output before BatchNorm is therefore not required, and BatchNorm, the
shortcut and ReLU are fused into the convolution.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.models.resnet import BasicBlock, Bottleneck

from amsf_ray.models import winograd

# Yields each layer with its input, and returns a tensor.
LayerInputGenerator = Generator[tuple["FoldedLayer", Tensor], None, Tensor]
# For each convolution, the indices of the output channels whose means are requested.
ChannelSelection = Mapping[nn.Conv2d, Tensor]


class FoldedLayer:
    """`conv` fused with `norm`. `channels` are the output channels for `compute_means`."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, channels: Tensor) -> None:
        self.kernel_size, self.stride = conv.kernel_size[0], conv.stride[0]
        # [selected channel, tap × input channel]
        self.selected_weights = conv.weight[channels].permute(0, 2, 3, 1).flatten(1)
        # Padding, stride, dilation and groups.
        self.geometry = ([int(n) for n in conv.padding], list(conv.stride), [1, 1], 1)
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        folded = fuse_conv_bn_weights(
            conv.weight, None, mean, variance, norm.eps, norm.weight, norm.bias
        )
        self.weight, self.bias = (tensor.detach() for tensor in folded)
        self.use_onednn = self.weight.is_cpu and _has_onednn()

    def compute_means(self, x: Tensor) -> Tensor:
        """Return [image, selected channel]: the mean output for input `x`, before BatchNorm."""
        if self.kernel_size == 1:
            tap_means = x[..., :: self.stride, :: self.stride].mean(dim=(2, 3))
        else:
            image_count, channel_count, input_size, _ = x.shape
            averaging = _build_averaging_matrix(input_size, self.kernel_size, self.stride, x.device)
            row_means = averaging @ x.permute(0, 2, 3, 1).flatten(2)
            row_means = row_means.view(image_count, self.kernel_size, input_size, channel_count)
            tap_means = (averaging @ row_means).flatten(1)
        return functional.linear(tap_means, self.selected_weights)

    def __call__(self, x: Tensor, *, shortcut: Tensor | None = None, relu: bool = True) -> Tensor:
        """Return the normalised output for `x`, plus `shortcut` if given, rectified if `relu`.

        `shortcut` may be overwritten.
        """
        if x.is_cuda and x.dtype == torch.bfloat16 and torch.version.cuda and relu:
            self.weight, self.bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
            padding, stride, dilation, groups = self.geometry
            cudnn_arguments = (self.bias, stride, padding, dilation, groups)
            if shortcut is None:
                return torch.cudnn_convolution_relu(x, self.weight, *cudnn_arguments)
            return torch.cudnn_convolution_add_relu(x, self.weight, shortcut, 1, *cudnn_arguments)
        use_winograd = (
            self.use_onednn and (self.kernel_size, self.stride) == (3, 1) and winograd.is_faster(x)
        )
        if use_winograd or not self.use_onednn:
            y = (self._winograd_convolution if use_winograd else self._convolve)(x)
            y = y if shortcut is None else y.add_(shortcut)
            return y.relu_() if relu else y
        # The operations that Inductor emits for a frozen network. The best weight layout depends
        # on the input's shape.
        if not (weight := self.weight).is_mkldnn:
            reorder_weight = torch.ops.mkldnn._reorder_convolution_weight
            weight = self.weight = reorder_weight(weight.to(x.dtype), *self.geometry, list(x.shape))
        arguments = (weight, self.bias.to(x.dtype), *self.geometry)
        activation = "relu" if relu else "none"
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *arguments, activation, [], "")
        convolve_and_add = torch.ops.mkldnn._convolution_pointwise_.binary
        return convolve_and_add(shortcut, x, *arguments, "add", 1.0, activation, [], "")

    def _convolve(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, self.bias, self.stride, self.kernel_size // 2)

    @cached_property
    def _winograd_convolution(self) -> winograd.WinogradConvolution:
        return winograd.WinogradConvolution(self.weight, self.bias)


class FoldedBackbone:
    """A folded `backbone`: a ResNet or a slice of one. Its layers take `selected_channels`."""

    def __init__(self, backbone: nn.Sequential, selected_channels: ChannelSelection) -> None:
        pools = [module for module in backbone if isinstance(module, nn.MaxPool2d)]
        self.stem = list(zip(_fold_layers(backbone, selected_channels), pools, strict=True))
        self.blocks = [
            (
                _fold_layers(block, selected_channels),
                _fold_layers(block.downsample or nn.Identity(), selected_channels),
            )
            for block in backbone.modules()
            if isinstance(block, BasicBlock | Bottleneck)
        ]

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Return the output feature maps of the normalised `images`."""
        outputs = []
        for batch in images.split(get_inference_batch_size(images.shape[-1], images.device.type)):
            layer_inputs = self.iterate_inputs(batch)
            try:
                while True:
                    next(layer_inputs)
            except StopIteration as stop:
                outputs.append(stop.value)
        return torch.cat(outputs)

    def iterate_inputs(self, x: Tensor) -> LayerInputGenerator:
        """Yield each layer with its input, and return the output for `x`.

        An input may be overwritten once the next item is requested.
        """
        for layer, pool in self.stem:
            yield layer, x
            x = pool(layer(x))
        for layers, downsample in self.blocks:
            y = yield from _iterate_sequence_inputs(layers, x)
            for layer in downsample:
                yield layer, x
                x = layer(x, relu=False)
            x = layers[-1](y, shortcut=x)
        return x


class FoldedNetwork:
    """Computes the mean outputs of `selected_channels`, in the order of the network's layers.

    `prefix` is the start of a backbone. Each of `suffixes` continues it with the remaining
    backbone modules and the branches of one network.
    """

    def __init__(
        self,
        prefix: nn.Sequential,
        suffixes: Sequence[tuple[nn.Sequential, nn.ModuleList]],
        selected_channels: ChannelSelection,
    ) -> None:
        self.prefix = FoldedBackbone(prefix, selected_channels)
        self.suffixes = [
            (
                FoldedBackbone(stages, selected_channels),
                [_fold_layers(branch, selected_channels) for branch in branches],
            )
            for stages, branches in suffixes
        ]
        self.required_layer_count = max(
            number for number, channels in enumerate(selected_channels.values(), 1) if len(channels)
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Return [image, channel] for `images`. Layers after the last selected one are skipped."""
        inputs = islice(self._iterate_inputs(images), self.required_layer_count)
        means = [layer.compute_means(x) for layer, x in inputs if len(layer.selected_weights)]
        return torch.cat(means, dim=1)

    def _iterate_inputs(self, x: Tensor) -> Iterator[tuple[FoldedLayer, Tensor]]:
        x = yield from self.prefix.iterate_inputs(x)
        for stages, branches in self.suffixes:
            feature_maps = yield from stages.iterate_inputs(x.clone())  # shortcuts are overwritten
            for branch in branches:
                yield from _iterate_sequence_inputs(branch, feature_maps)


def get_inference_batch_size(image_size: int, device: str) -> int:
    """Return the batch size for images of `image_size` pixels on `device`.

    On a CPU, a larger batch exceeds the cache and is slower.
    """
    return max(1, (4 if device == "cpu" else 64) * 224**2 // image_size**2)


@torch.no_grad()
def _fold_layers(module: nn.Module, selected_channels: ChannelSelection) -> list[FoldedLayer]:
    convs = [child for child in module.children() if isinstance(child, nn.Conv2d)]
    norms = [child for child in module.children() if isinstance(child, nn.BatchNorm2d)]
    no_channels = torch.empty(0, dtype=torch.long)
    return [
        FoldedLayer(conv, norm, selected_channels.get(conv, no_channels))
        for conv, norm in zip(convs, norms, strict=True)
    ]


def _iterate_sequence_inputs(layers: list[FoldedLayer], x: Tensor) -> LayerInputGenerator:
    """Yield each of `layers` with its input. Return the last layer's input without applying it."""
    for layer in layers[:-1]:
        yield layer, x
        x = layer(x)
    yield layers[-1], x
    return x


@cache
def _build_averaging_matrix(
    input_size: int, kernel_size: int, stride: int, device: torch.device
) -> Tensor:
    """Return [tap, position], which averages one axis over the input positions of each tap."""
    output_size = (input_size - 1) // stride + 1
    padded = torch.zeros(kernel_size, input_size + kernel_size - 1)
    for tap, row in enumerate(padded):
        row[tap::stride][:output_size] = 1 / output_size
    return padded[:, kernel_size // 2 :][:, :input_size].contiguous().to(device)


def _has_onednn() -> bool:
    # x86 only: other architectures dispatch these operations to a library with other constraints.
    is_enabled = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(is_enabled) and torch.backends.cpu.get_cpu_capability().startswith("AVX")
