"""BatchNorm for a batch that contains several domains and is split over several workers."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

from amsf_ray.models.collectives import get_world_size

MOMENTUM = 0.1  # the default of nn.BatchNorm2d


class DomainBatchNorm(nn.BatchNorm2d):
    """Normalises each domain with that domain's statistics over the global batch.

    A training batch consists of `domain_count` equal chunks, the target first. Only the target
    updates the running statistics: prediction receives only target images, and statistics mixed
    with histology's can invert the predictions. `nn.SyncBatchNorm` supports neither domains nor
    CPUs.
    """

    domain_count = 1

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(batch)
        if get_world_size() > 1:
            return _DistributedBatchNorm.apply(batch, self.weight, self.bias, self)
        buffers = [(self.running_mean, self.running_var)] + [(None, None)] * (self.domain_count - 1)
        chunks = [
            functional.batch_norm(chunk, *running, self.weight, self.bias, True, MOMENTUM, self.eps)
            for chunk, running in zip(batch.chunk(self.domain_count), buffers, strict=True)
        ]
        return torch.cat(chunks) if self.domain_count > 1 else chunks[0]


class ActivatedDomainBatchNorm(DomainBatchNorm):
    """The replacement of timm's `BatchNormAct2d`, which includes its activation `act`."""

    act: nn.Module

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.act(super().forward(batch))


def use_domain_batch_norm(model: nn.Module) -> Any:
    """Convert each affine `nn.BatchNorm2d` of `model` in place, and return `model`."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine:
            layer.__class__ = ActivatedDomainBatchNorm if hasattr(layer, "act") else DomainBatchNorm
    return model


def forward_by_domain(module: nn.Module, batch: torch.Tensor, domain_count: int) -> torch.Tensor:
    """Return `module(batch)`, where `batch` consists of `domain_count` equal chunks."""
    for layer in module.modules():
        if isinstance(layer, DomainBatchNorm):
            layer.domain_count = domain_count
    return module(batch)


class _DistributedBatchNorm(torch.autograd.Function):
    """One all-reduce in each direction, for all domains together.

    The backward pass is hand-written because torch 2.14 has no supported differentiable
    all-reduce: `torch.distributed.nn.functional.all_reduce` is deprecated, and its replacement is
    in the private `torch.distributed._functional_collectives`.
    """

    @staticmethod
    def forward(
        ctx: Any, batch: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, layer: Any
    ) -> torch.Tensor:
        chunks = batch.chunk(layer.domain_count)
        local_statistics = [
            torch.stack(torch.batch_norm_update_stats(chunk, None, None, 0.0)) for chunk in chunks
        ]
        mean, variance = torch.stack(local_statistics, dim=1).double()  # [domain, channel]
        # Raw moments are additive over workers; float64 limits the cancellation in the variance.
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        moments *= chunks[0].numel() // batch.shape[1]
        dist.all_reduce(moments)
        count, mean = moments[0], moments[1] / moments[0]
        variance = (moments[2] / count - mean**2).clamp_min(0)
        count, mean, variance = (value.to(weight.dtype) for value in (count, mean, variance))

        layer.running_mean.lerp_(mean[0], MOMENTUM)
        layer.running_var.lerp_(variance[0] * count[0] / (count[0] - 1), MOMENTUM)
        ctx.save_for_backward(batch, weight, mean, variance, count)
        ctx.eps = layer.eps
        return torch.cat(
            [
                functional.batch_norm(chunk, mean[i], variance[i], weight, bias, eps=layer.eps)
                for i, chunk in enumerate(chunks)
            ]
        )

    @staticmethod
    def backward(ctx: Any, output_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        batch, weight, mean, variance, count = ctx.saved_tensors
        domain_count, inverse_std = len(mean), (variance + ctx.eps).rsqrt()
        pairs = list(
            zip(output_gradient.chunk(domain_count), batch.chunk(domain_count), strict=True)
        )
        output_mask = [False, True, True]  # the input's, weight's and bias's gradients
        local_sums = [
            torch.ops.aten.native_batch_norm_backward(
                dy, x, weight, None, None, mean[i], inverse_std[i], True, ctx.eps, output_mask
            )[1:]
            for i, (dy, x) in enumerate(pairs)
        ]
        sums = torch.stack([torch.stack(pair) for pair in local_sums], dim=1)  # Σ dy·x̂ and Σ dy
        weight_gradient, bias_gradient = sums.sum(dim=1)
        dist.all_reduce(sums)

        # dx = γ/σ · (dy − mean(dy) − x̂ · mean(dy·x̂)), written as a·dy + b·x + c for each channel.
        a = weight * inverse_std
        b = -a * inverse_std * sums[0] / count
        c = -a * sums[1] / count - b * mean
        a, b, c = (value[..., None, None] for value in (a, b, c))
        gradient = torch.empty_like(batch)
        for i, ((dy, x), dx) in enumerate(zip(pairs, gradient.chunk(domain_count), strict=True)):
            torch.addcmul(c[i], x, b[i], out=dx).addcmul_(dy, a[i])
        return gradient, weight_gradient, bias_gradient, None
