"""Training passes as CUDA graphs, since launching the kernels takes longer than running them.

The objective is not captured, because μ is computed on the host. With
`torch.cuda.make_graphed_callables`, the activations of every source's graph would be in memory at
once. `torch.compile` has not been timed against this module.
"""

import gc
from typing import Any

import torch

from amsf_ray.models.amsf import BaseNetwork
from amsf_ray.models.losses import Outputs


class CudaGraphWrapper:
    """A callable with the signature of `network.forward`, which replays captured graphs.

    The backward pass of each result must run before the next call.
    """

    def __init__(self, network: BaseNetwork) -> None:
        gc.collect()  # a previous network's graphs must not be freed during capture
        self.network, self._memory_pool = network, torch.cuda.graph_pool_handle()
        self._graphs: dict[range, _CapturedGraphs] = {}
        self._dummy_input = torch.empty(0, requires_grad=True)  # makes autograd call `backward`

    def __call__(self, images: torch.Tensor, source_indices: range) -> Outputs:
        if source_indices not in self._graphs:
            self._graphs[source_indices] = _CapturedGraphs(
                self.network, images.clone(), source_indices, self._memory_pool
            )
        return Outputs(*_GraphReplay.apply(self._dummy_input, self._graphs[source_indices], images))


class _CapturedGraphs:
    """The forward and the backward graph, with their static input and output tensors."""

    def __init__(
        self, network: BaseNetwork, images: torch.Tensor, source_indices: range, memory_pool: Any
    ) -> None:
        self.images = images
        self.output_gradients = _run_warmup_step(network, images, source_indices)
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.forward, memory_pool):
            outputs = network(images, source_indices)
        with torch.cuda.graph(self.backward, memory_pool), torch.autocast("cuda", enabled=False):
            torch.autograd.backward(outputs, self.output_gradients)
        self.outputs = [output.detach() for output in outputs]
        self.parameter_gradients = [(p, p.grad) for p in network.parameters() if p.grad is not None]


class _GraphReplay(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, dummy_input: torch.Tensor, graphs: _CapturedGraphs, images: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.graphs = graphs
        graphs.images.copy_(images)
        graphs.forward.replay()
        return tuple(output.detach() for output in graphs.outputs)

    @staticmethod
    def backward(ctx: Any, *output_gradients: torch.Tensor) -> tuple[None, None, None]:
        for buffer, gradient in zip(ctx.graphs.output_gradients, output_gradients, strict=True):
            buffer.copy_(gradient)
        ctx.graphs.backward.replay()
        for parameter, gradient in ctx.graphs.parameter_gradients:
            parameter.grad = gradient
        return None, None, None


def _run_warmup_step(
    network: BaseNetwork, images: torch.Tensor, source_indices: range
) -> list[torch.Tensor]:
    """Run one forward and backward pass on `images`, so that lazy initialisation precedes capture.

    Then restore `network`'s buffers and clear its gradients. Return zeros shaped like the outputs.
    """
    saved_buffers = [(buffer, buffer.clone()) for buffer in network.buffers()]
    network.zero_grad()
    outputs = network(images, source_indices)
    zeros = [torch.zeros_like(output) for output in outputs]
    with torch.autocast("cuda", enabled=False):
        torch.autograd.backward(outputs, zeros)
    network.zero_grad()
    for buffer, saved_value in saved_buffers:
        buffer.copy_(saved_value)
    return zeros
