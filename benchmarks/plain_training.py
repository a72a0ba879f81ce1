"""The baseline of `benchmarks.train`: the published recipe as a plain PyTorch loop.

It has channels-last tensors, every core, a DataLoader process for each domain, and amsf's own loss.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms

from amsf_ray.config.training import MethodConfig
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.losses import LossWeights, Outputs, compute_amsf_losses
from amsf_ray.models.resnet import IMAGENET_MEAN_AND_STD
from amsf_ray.training import schedules


class PlainNetwork(nn.Module):
    """torchvision's ResNet and torch's own layers, with the weights of `template`."""

    def __init__(self, backbone: str, template: AmsfNetwork) -> None:
        super().__init__()
        resnet = torchvision.models.get_model(backbone)
        self.backbone = nn.Sequential(OrderedDict(list(resnet.named_children())[:-2]))
        self.branches, self.heads = nn.ModuleList(), nn.ModuleList()
        for _ in template.branches:
            layers = OrderedDict()
            for n, (width, kernel_size) in enumerate(
                [(resnet.fc.in_features, 1), (256, 3), (256, 1)], 1
            ):
                layers[f"conv{n}"] = nn.Conv2d(
                    width, 256, kernel_size, padding=kernel_size // 2, bias=False
                )
                layers |= {f"bn{n}": nn.BatchNorm2d(256), f"relu{n}": nn.ReLU(inplace=True)}
            self.branches.append(nn.Sequential(layers))
            self.heads.append(nn.Linear(256, 2))
        self.load_state_dict(template.state_dict())
        self.to(memory_format=torch.channels_last)

    def compute_loss(self, domains: Sequence[torch.Tensor], labels: np.ndarray, alpha: float):
        target, *sources = (self.backbone(images) for images in domains)
        pairs = [
            torch.stack([branch(images).mean(dim=(2, 3)) for images in (target, source)], dim=1)
            for branch, source in zip(self.branches, sources, strict=True)
        ]
        logits = torch.stack([h(pair) for h, pair in zip(self.heads, pairs, strict=True)], dim=1)
        outputs = Outputs(torch.stack(pairs, dim=1), logits[:, :, 0], logits[:, :, 1])
        return compute_amsf_losses(outputs, labels, LossWeights(alpha)).total


def train_steps(
    network: PlainNetwork, directories: Sequence[Path], config: MethodConfig, device: torch.device
) -> Iterator[float]:
    """Yield each step's loss. Labels alternate along a batch, as the loss expects."""
    batch_size, step_count = config.training.batch_size, config.training.steps
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(config.network.image_size, (0.64, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(*IMAGENET_MEAN_AND_STD.tolist()),
        ]
    )
    loaders = []
    for directory in directories:
        images = torchvision.datasets.ImageFolder(directory, transform)
        sampler = RandomSampler(images, num_samples=batch_size * step_count)
        pinned = device.type == "cuda"
        loaders.append(
            DataLoader(images, batch_size, sampler=sampler, num_workers=1, pin_memory=pinned)
        )
    optimizer = torch.optim.SGD(network.to(device).parameters(), 0.001, 0.9, weight_decay=1e-4)
    for step, batches in enumerate(zip(*loaders, strict=True)):
        domains = [images.to(device, memory_format=torch.channels_last) for images, _ in batches]
        alpha = schedules.compute_alpha(config.alignment, step / step_count)
        loss = network.compute_loss(domains, np.arange(batch_size) % 2, alpha)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
