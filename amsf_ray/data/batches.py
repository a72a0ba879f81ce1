"""A worker's slice of each sampled batch, read from prepared shards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amsf_ray.config.training import MethodConfig
from amsf_ray.data.sampler import ClassBalancedSampler, get_batch_labels, get_step_sources
from amsf_ray.data.shards import DomainSamples, read_samples
from amsf_ray.data.transforms import augment_sample
from amsf_ray.imaging.types import ImageSample

# The data of one domain of a batch: a single domain, or several that a baseline pools.
Stream = Sequence[DomainSamples]


class Batch(NamedTuple):
    """The input of one training step on one worker."""

    images: np.ndarray  # uint8 [domain, local batch index, height, width, 3], the target first
    labels: np.ndarray  # int [global batch index]; equal in every domain


def get_step_shape(
    streams: Sequence[Stream], config: MethodConfig, batch_indices: range
) -> tuple[int, ...]:
    """Return the shape of `Batch.images` for the worker that has `batch_indices`."""
    sources = get_step_sources(0, len(streams) - 1, in_turn=config.training.sources_in_turn)
    image_size = config.network.image_size
    return (1 + len(sources), len(batch_indices), image_size, image_size, 3)


def load_steps(
    streams: Sequence[Stream], config: MethodConfig, steps: Sequence[int], batch_indices: range
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `Batch.images` and `Batch.labels` of `steps`, each with a leading step axis.

    `streams` holds the target, then the sources. `batch_indices` are this worker's positions in
    the global batch.
    """
    training, (target, *sources) = config.training, streams
    images = np.empty((len(steps), *get_step_shape(streams, config, batch_indices)), np.uint8)
    _fill_buffers(dict(zip(steps, images[:, 0], strict=True)), target, config, batch_indices)
    source_buffers: list[dict[int, np.ndarray]] = [{} for _ in sources]
    for step, step_images in zip(steps, images, strict=True):
        source_indices = get_step_sources(step, len(sources), in_turn=training.sources_in_turn)
        for source_index, buffer in zip(source_indices, step_images[1:], strict=True):
            source_buffers[source_index][step * len(source_indices) // len(sources)] = buffer
    for buffers, stream in zip(source_buffers, sources, strict=True):
        if buffers:  # with `sources_in_turn`, a few steps may not include every source
            _fill_buffers(buffers, stream, config, batch_indices)
    return images, np.tile(get_batch_labels(training.batch_size), (len(steps), 1))


def _fill_buffers(
    buffers: dict[int, np.ndarray], stream: Stream, config: MethodConfig, batch_indices: range
) -> None:
    """Write augmented images into `buffers`, keyed by the batch number within `stream`."""
    training = config.training
    negative_count, positive_count = (
        sum(domain.class_ranges[label].count for domain in stream) for label in (0, 1)
    )
    name = "+".join(domain.name for domain in stream)
    sampler = ClassBalancedSampler(
        training.seed, name, (negative_count, positive_count), training.batch_size
    )
    draws = [(batch_number, index) for batch_number in buffers for index in batch_indices]
    labels, ordinals = np.array([sampler.sample(*draw) for draw in draws]).reshape(-1, 2).T
    for draw_index, sample in _read_draws(stream, labels, ordinals).items():
        batch_number, batch_index = draws[draw_index]
        generator = sampler.create_generator(batch_number, batch_index)
        buffers[batch_number][batch_index - batch_indices.start] = augment_sample(
            sample, config.network.image_size, generator, training.colour_augmentation
        )


def _read_draws(stream: Stream, labels: np.ndarray, ordinals: np.ndarray) -> dict[int, ImageSample]:
    """Return the samples by draw index. A class's `ordinals` span the domains consecutively."""
    samples: dict[int, ImageSample] = {}
    for domain in stream:
        counts = np.array([class_range.count for class_range in domain.class_ranges])[labels]
        in_domain = (ordinals >= 0) & (ordinals < counts)
        for label, class_range in enumerate(domain.class_ranges):
            draw_indices = np.flatnonzero(in_domain & (labels == label))
            positions = class_range.get_positions(ordinals[draw_indices]).tolist()
            domain_samples = read_samples(domain.directory, positions)
            samples.update(zip(draw_indices.tolist(), domain_samples, strict=True))
        ordinals = ordinals - counts
    return samples
