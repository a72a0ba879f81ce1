"""The training loop. It runs in a single process, or as one rank of a process group."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch.nn.parallel import DistributedDataParallel

from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import DivergenceError
from amsf_ray.data.batches import Batch
from amsf_ray.data.sampler import get_step_sources
from amsf_ray.models.amsf import AmsfNetwork, BaseNetwork
from amsf_ray.models.collectives import gather_batch, get_world_size
from amsf_ray.models.convolution import use_tap_convolutions
from amsf_ray.models.devices import to_device
from amsf_ray.models.losses import LossWeights, Outputs
from amsf_ray.models.resnet import ResNetBackbone
from amsf_ray.models.timm_description import TimmDescription, find_description
from amsf_ray.models.weights import serialize_tensors
from amsf_ray.training.cuda_graphs import CudaGraphWrapper
from amsf_ray.training.diagnostics import Densities, append_features, project_features
from amsf_ray.training.schedules import compute_alpha, compute_rate_factor

LOSS_NAMES = ("loss", "task", "alignment")
GPU_LOG_INTERVAL_STEPS = 10  # reading a loss synchronises the host with the GPU

ForwardFunction = Callable[[torch.Tensor, range], Outputs]
NetworkFactory = Callable[[TimmDescription | None], BaseNetwork]


class StepMetrics(NamedTuple):
    """The values of one step, before they are appended to the history."""

    losses: torch.Tensor  # in the order of LOSS_NAMES, on the training device
    coefficients: dict[str, float]  # `alpha`, and `mu/SOURCE` for each source in the step


class Trainer:
    """A network with its optimizer and its loss history.

    Args:
        config: The network, training and alignment settings.
        sources: The source names, in the order of the network's branches.
        pretrained: The backbone's initial weights as safetensors, or None for random ones.
        device: The training device.
        build: Creates a baseline network with its own objective, in place of `AmsfNetwork`.
    """

    def __init__(
        self,
        config: MethodConfig,
        sources: Sequence[str],
        *,
        pretrained: bytes | None,
        device: torch.device,
        build: NetworkFactory | None = None,
    ) -> None:
        self.config, self.device = config, device
        self._on_gpu = device.type == "cuda"
        self._use_float16 = self._on_gpu and not torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        self.network = self._build_network(
            build or partial(AmsfNetwork, config.network, len(sources)), pretrained
        )
        self.sources = sources[: self.network.aligned_source_count]
        self.optimizer = self._build_optimizer()
        self._scaler = torch.GradScaler(device.type, enabled=self._use_float16)
        # One value a step; a source's μ only for the steps that include the source.
        names = [*LOSS_NAMES, "alpha", *(f"mu/{source}" for source in self.sources)]
        self.history: dict[str, list[float]] = {name: [] for name in names}
        self._branch_features: dict[str, torch.Tensor] = {}  # by source, for the density figure

    @property
    def step(self) -> int:
        """The number of completed steps."""
        return len(self.history["loss"])

    def train(self, batches: Iterable[Batch]) -> Iterator[int]:
        """Take one step for each of `batches`, and yield `step` whenever the history is updated.

        Raises `DivergenceError` if a loss is NaN or infinite.
        """
        forward = self._wrap_network()
        log_interval = GPU_LOG_INTERVAL_STEPS if self._on_gpu else 1
        pending: list[StepMetrics] = []
        for step, batch in enumerate(batches, start=self.step):
            pending.append(self._train_step(forward, batch, step))
            if len(pending) == log_interval or step + 1 == self.config.training.steps:
                for metrics in pending:
                    self._record_metrics(metrics)
                pending.clear()
                yield self.step

    def _train_step(self, forward: ForwardFunction, batch: Batch, step: int) -> StepMetrics:
        training = self.config.training
        progress = step / training.steps
        self._set_learning_rates(progress)
        alpha = compute_alpha(self.config.alignment, progress)
        source_indices = get_step_sources(step, len(self.sources), in_turn=training.sources_in_turn)
        source_names = [self.sources[index] for index in source_indices]

        dtype = torch.float16 if self._use_float16 else torch.bfloat16
        with torch.autocast(self.device.type, dtype, enabled=self._on_gpu, cache_enabled=False):
            local_outputs = forward(to_device(batch.images, self.device), source_indices)
        outputs = Outputs(*(gather_batch(t.float(), len(batch.labels)) for t in local_outputs))
        self._record_branch_features(source_names, outputs.features)

        weights = LossWeights(alpha, training.target_weight, training.source_weight)
        try:
            losses = self.network.compute_losses(outputs, batch.labels, weights)
        except FloatingPointError as error:
            raise _make_divergence_error(step, str(error)) from None
        self.optimizer.zero_grad()
        self._scaler.scale(losses.total).backward()
        self._scaler.step(self.optimizer)
        self._scaler.update()

        mu = {f"mu/{name}": value for name, value in zip(source_names, losses.mu, strict=True)}
        return StepMetrics(torch.stack(losses[:3]).detach(), {"alpha": alpha, **mu})

    def compute_densities(self) -> Densities:
        """Return each branch's early and late features on their first principal component."""
        return project_features(self._branch_features)

    def serialize_weights(self) -> bytes:
        """Return the network's state as safetensors."""
        return serialize_tensors(self.network.state_dict())

    def serialize_checkpoint(self) -> bytes:
        """Return the input of `load_checkpoint`, which is independent of the worker count."""
        momentum = {
            f"momentum/{name}": self.optimizer.state[parameter]["momentum_buffer"]
            for name, parameter in self.network.named_parameters()
            if parameter in self.optimizer.state
        }
        history = {
            f"history/{name}": torch.tensor(curve, dtype=torch.float64)
            for name, curve in self.history.items()
        }
        features = {f"kept/{source}": tensor for source, tensor in self._branch_features.items()}
        return serialize_tensors({**self.network.state_dict(), **momentum, **features, **history})

    def load_checkpoint(self, checkpoint: bytes) -> None:
        """Restore the weights, the momentum and the history from `checkpoint`."""
        tensors = safetensors.torch.load(checkpoint)
        self.history = {name: tensors.pop(f"history/{name}").tolist() for name in self.history}
        for name, parameter in self.network.named_parameters():
            if (momentum := tensors.pop(f"momentum/{name}", None)) is not None:
                # The fused step requires the buffer to have its parameter's memory format.
                buffer = torch.empty_like(parameter).copy_(momentum)
                self.optimizer.state[parameter]["momentum_buffer"] = buffer
        self._branch_features = {
            source: tensors.pop(f"kept/{source}").to(self.device)
            for source in self.sources
            if f"kept/{source}" in tensors
        }
        self.network.load_state_dict(tensors)

    def _build_network(self, build: NetworkFactory, pretrained: bytes | None) -> BaseNetwork:
        state = {} if pretrained is None else safetensors.torch.load(pretrained)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config.training.seed)
            network = build(find_description(state))
        if state:
            network.backbone.load_state_dict(state)
        network.to(self.device)
        if isinstance(network.backbone, ResNetBackbone):
            network.to(memory_format=torch.channels_last)
            if not self._on_gpu:
                use_tap_convolutions(network)
        network.backbone.freeze(self.config.training.frozen_stages if state else 0)
        return network

    def _build_optimizer(self) -> torch.optim.SGD:
        named_parameters = self.network.named_parameters()
        branch_parameters = [p for name, p in named_parameters if not name.startswith("backbone.")]
        return torch.optim.SGD(
            [{"params": list(self.network.backbone.parameters())}, {"params": branch_parameters}],
            momentum=self.config.training.momentum,
            weight_decay=self.config.training.weight_decay,
            # The fused step copies a CPU's channels-last tensors, and leaves the momentum unset
            # when float16 loss scaling skips the first step.
            fused=self._on_gpu and not self._use_float16,
        )

    def _wrap_network(self) -> ForwardFunction:
        self.network.train()
        if get_world_size() > 1:
            return DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        # A timm model's forward pass may synchronise with the host, which graph capture forbids.
        if self._on_gpu and isinstance(self.network.backbone, ResNetBackbone):
            return CudaGraphWrapper(self.network)
        return self.network

    def _set_learning_rates(self, progress: float) -> None:
        initial_rates = (self.config.training.backbone_rate, self.config.training.branch_rate)
        for group, rate in zip(self.optimizer.param_groups, initial_rates, strict=True):
            group["lr"] = rate * compute_rate_factor(progress)

    def _record_branch_features(self, source_names: Sequence[str], features: torch.Tensor) -> None:
        for index, name in enumerate(source_names):
            previous = self._branch_features.get(name)
            self._branch_features[name] = append_features(previous, features[:, index])

    def _record_metrics(self, metrics: StepMetrics) -> None:
        values = dict(zip(LOSS_NAMES, metrics.losses.tolist(), strict=True)) | metrics.coefficients
        if not np.isfinite(values["loss"]):
            template = "cross-entropy {task:.3g}, alignment {alignment:.3g}, α {alpha:.3g}"
            raise _make_divergence_error(self.step, template.format_map(values))
        for name, value in values.items():
            self.history[name].append(value)


def _make_divergence_error(step: int, cause: str) -> DivergenceError:
    return DivergenceError(
        f"The loss is not finite at step {step + 1}: {cause}. Reduce training.backbone_rate, "
        "training.branch_rate or alignment.weight."
    )
