"""The table of image readers: the one path from a file to samples, in training and prediction.

The CT and slide modules are imported on first use, because their libraries are slow to load.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from amsf_ray.config.ct import CtConfig
from amsf_ray.config.slides import SlideConfig
from amsf_ray.imaging.detection import detect_kind
from amsf_ray.imaging.files import list_input_files
from amsf_ray.imaging.raster.reader import MAX_PICTURE_SIZE_PX, read_picture
from amsf_ray.imaging.types import ImageKind, ImageSource, LoadedImage

if TYPE_CHECKING:
    from amsf_ray.imaging.slides.reader import Region

READER_VERSION = 2  # part of every cache key: increment it when a file's result would change
_MAX_TILES_PER_TASK = 500  # a few seconds of work, and about 20 MB
_ESTIMATED_CT_BYTES = 40 * 25_000  # slices with lesion × bytes of one crop and its mask


@dataclass(frozen=True)
class ReadTask:
    """An independent unit of decoding: a whole image, or one region of a slide."""

    source: ImageSource
    kind: ImageKind
    ct: CtConfig
    slides: SlideConfig
    region: "Region | None" = None


class ImageReader(ABC):
    """The operations on one `ImageKind`. A new reader is registered in `READERS`."""

    @abstractmethod
    def run_task(self, task: ReadTask) -> LoadedImage:
        """Return the samples and metadata of `task`."""

    @abstractmethod
    def list_files(self, source: ImageSource) -> list[Path]:
        """Return every file whose content can affect the result for `source`."""

    @abstractmethod
    def estimate_bytes(self, source: ImageSource, slides: SlideConfig) -> int:
        """Return the approximate size of the samples of `source`, tiled according to `slides`."""

    def split_task(self, task: ReadTask) -> list[ReadTask]:
        """Return tasks that can run in parallel in place of `task`; by default, only `task`."""
        return [task]

    def merge_images(self, images: Sequence[LoadedImage]) -> LoadedImage:
        """Return one image from `images`, the results of the tasks of `split_task`."""
        (image,) = images
        return image


class _PictureReader(ImageReader):
    def run_task(self, task: ReadTask) -> LoadedImage:
        return read_picture(task.source)

    def list_files(self, source: ImageSource) -> list[Path]:
        return [source.image, *_list_mask_files(source)]

    def estimate_bytes(self, source: ImageSource, slides: SlideConfig) -> int:
        return min(source.image.stat().st_size, 2 * MAX_PICTURE_SIZE_PX**2)


class _CtReader(ImageReader):
    def run_task(self, task: ReadTask) -> LoadedImage:
        from amsf_ray.imaging.volumes.reader import read_ct

        return read_ct(task.source, task.ct)

    def list_files(self, source: ImageSource) -> list[Path]:
        return [*list_input_files(source.image), *_list_mask_files(source)]

    def estimate_bytes(self, source: ImageSource, slides: SlideConfig) -> int:
        return _ESTIMATED_CT_BYTES


class _SlideReader(ImageReader):
    def run_task(self, task: ReadTask) -> LoadedImage:
        from amsf_ray.imaging.slides.reader import read_region, read_slide

        if task.region is None:
            return read_slide(task.source, task.slides)
        return read_region(task.region, task.slides)

    def list_files(self, source: ImageSource) -> list[Path]:
        from amsf_ray.imaging.slides.files import list_slide_files

        return list_slide_files(source.image)

    def estimate_bytes(self, source: ImageSource, slides: SlideConfig) -> int:
        from amsf_ray.imaging.slides.reader import estimate_slide_bytes

        return estimate_slide_bytes(source, slides)

    def split_task(self, task: ReadTask) -> list[ReadTask]:
        from amsf_ray.imaging.slides.reader import plan_regions

        if task.slides.max_tiles <= _MAX_TILES_PER_TASK:
            return [task]
        regions = plan_regions(task.source, task.slides, _MAX_TILES_PER_TASK)
        return [replace(task, region=region) for region in regions]

    def merge_images(self, images: Sequence[LoadedImage]) -> LoadedImage:
        from amsf_ray.imaging.slides.reader import join_regions

        if "region" in images[0].metadata:
            return join_regions(images)
        return super().merge_images(images)


READERS: dict[ImageKind, ImageReader] = {
    "picture": _PictureReader(),
    "ct": _CtReader(),
    "slide": _SlideReader(),
}


def load_image(source: ImageSource, *, ct: CtConfig, slides: SlideConfig) -> LoadedImage:
    """Return the samples and metadata of `source`, read with the `ct` or `slides` settings."""
    tasks = plan_read_tasks(source, ct=ct, slides=slides)
    return merge_loaded_images([run_read_task(task) for task in tasks])


def plan_read_tasks(source: ImageSource, *, ct: CtConfig, slides: SlideConfig) -> list[ReadTask]:
    """Return the tasks that read `source` with the `ct` or `slides` settings.

    Pixels are decoded only to detect the tissue of a slide that may need several tasks.
    """
    kind = detect_kind(source)
    return READERS[kind].split_task(ReadTask(source, kind, ct, slides))


def run_read_task(task: ReadTask) -> LoadedImage:
    """Return the result of `task`, to be passed to `merge_loaded_images`."""
    return READERS[task.kind].run_task(task)


def merge_loaded_images(images: Sequence[LoadedImage]) -> LoadedImage:
    """Return one source's image from `images`, the results of its tasks in any order."""
    return READERS[images[0].kind].merge_images(images)


def list_source_files(source: ImageSource) -> list[Path]:
    """Return every file whose content can affect the result of loading `source`."""
    return READERS[detect_kind(source)].list_files(source)


def estimate_bytes(source: ImageSource, slides: SlideConfig) -> int:
    """Return the approximate size of the samples of `source` under `slides`, without decoding."""
    return READERS[detect_kind(source)].estimate_bytes(source, slides)


def _list_mask_files(source: ImageSource) -> list[Path]:
    return [] if source.mask is None else list_input_files(source.mask, mask=True)
