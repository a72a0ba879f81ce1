"""Decoded images in the cache. A pack file holds the bytes of many; a catalog indexes them."""

import json
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import fs

from amsf_ray.core.storage import StoragePath
from amsf_ray.data.catalog import read_entries, write_entries
from amsf_ray.data.shards import compute_sample_digest, make_damaged_data_error
from amsf_ray.imaging.types import ImageKind, ImageSample, LoadedImage


class CachedSample(NamedTuple):
    """The location of a sample in the file `pack`: its image at `offset`, then its mask."""

    digest: str
    kind: ImageKind
    area: float | None
    pack: str
    offset: int
    image_size: int
    mask_size: int

    @property
    def size(self) -> int:
        """The number of bytes of the image and the mask."""
        return self.image_size + self.mask_size


@dataclass(frozen=True, slots=True)
class CachedImage:
    """A `LoadedImage` with the locations of its samples instead of their bytes."""

    kind: ImageKind
    samples: list[CachedSample]
    metadata: dict[str, float | int | str]
    warnings: list[str]
    identity: dict[str, str]
    overview: CachedSample | None

    def to_json(self) -> str:
        """Return the catalog value of this image."""
        values = [
            self.kind,
            self.samples,
            self.metadata,
            self.warnings,
            self.identity,
            self.overview,
        ]
        return json.dumps(values, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> "CachedImage":
        """Return the image that `to_json` serialized as `text`."""
        kind, samples, metadata, warnings, identity, overview = json.loads(text)
        samples = [CachedSample(*sample) for sample in samples]
        return cls(
            kind, samples, metadata, warnings, identity, overview and CachedSample(*overview)
        )


def write_pack(cache: StoragePath, images: Iterable[tuple[str, LoadedImage]]) -> None:
    """Store the (key, image) pairs of `images` in `cache`, holding one in memory at a time."""
    pack = cache / "packs" / uuid.uuid4().hex
    with pack.open_writer() as stream:
        entries = {key: _append_image(stream, pack.name, image).to_json() for key, image in images}
    write_entries(cache / "readings", entries)
    if not entries:
        pack.remove()


def _append_image(stream: pa.NativeFile, pack: str, loaded_image: LoadedImage) -> CachedImage:
    def append_sample(sample: ImageSample) -> CachedSample:
        offset, mask = stream.tell(), sample.mask or b""
        stream.write(sample.image + mask)
        sizes = len(sample.image), len(mask)
        return CachedSample(
            compute_sample_digest(sample), sample.kind, sample.area, pack, offset, *sizes
        )

    samples = [append_sample(sample) for sample in loaded_image.samples]
    overview = (
        append_sample(ImageSample(loaded_image.overview, loaded_image.kind))
        if loaded_image.overview
        else None
    )
    return CachedImage(
        loaded_image.kind,
        samples,
        loaded_image.metadata,
        loaded_image.warnings,
        loaded_image.identity,
        overview,
    )


def read_cached_images(cache: StoragePath, keys: Collection[str]) -> dict[str, CachedImage]:
    """Return the images of `keys` in `cache`, except those whose pack is missing or truncated."""
    entries = list(read_entries(cache / "readings", keys))
    sizes = get_file_sizes(cache / "packs") if entries else {}
    images = {}
    for key, text in entries:
        image = CachedImage.from_json(text)
        stored_samples = filter(None, [*image.samples, image.overview])
        if all(
            sample.offset + sample.size <= sizes.get(sample.pack, -1) for sample in stored_samples
        ):
            images[key] = image
    return images


def get_file_sizes(directory: StoragePath) -> dict[str, Any]:
    """Return the size in bytes of each entry of `directory`, by name; empty if it is absent."""
    infos = directory.filesystem.get_file_info(
        fs.FileSelector(directory.path, allow_not_found=True)
    )
    return {info.base_name: info.size for info in infos}


def read_cached_samples(
    cache: StoragePath, samples: Iterable[CachedSample]
) -> Iterator[ImageSample]:
    """Yield the content of `samples` from `cache`. Raises `InputError` on a digest mismatch."""
    for cached in samples:
        file = cache / "packs" / cached.pack
        try:
            with file.open_reader() as stream:
                content = stream.read_at(cached.size, cached.offset)
        except OSError as error:
            raise make_damaged_data_error(file, error) from error
        image, mask = content[: cached.image_size], content[cached.image_size :]
        sample = ImageSample(image, cached.kind, mask or None, cached.area)
        if compute_sample_digest(sample) != cached.digest:
            raise make_damaged_data_error(file, "an image differs from its digest")
        yield sample
