"""The page of `amsf check`: problems, counts and thumbnails of the network's inputs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from amsf_ray.core.errors import Problem
from amsf_ray.core.progress import Progress
from amsf_ray.core.text import format_count
from amsf_ray.data.domain_tables import TARGET
from amsf_ray.data.inventory import InventoryItem
from amsf_ray.imaging.codecs import decode_image, encode_jpeg, render_with_contour
from amsf_ray.reporting.html import render_template

# Thumbnails are scaled down to this total, which gives a page of about 25 MB.
MAX_TOTAL_PIXELS = 60_000_000
MAX_THUMBNAIL_COUNT = 4000  # in one gallery
CROP_THUMBNAIL_PIXELS = 160
SLIDE_THUMBNAIL_PIXELS = 384
MAX_EXAMPLES_PER_CLASS = 12  # of a source's raster images
MAX_PROBLEMS_PER_GROUP = 500
MAX_PROBLEM_GROUPS = 200


@dataclass(frozen=True)
class Thumbnail:
    """The preview image of one inventory item."""

    jpeg: bytes
    title: str
    item: InventoryItem

    @property
    def alt_text(self) -> str:
        """The class name and the kind of image."""
        return f"{self.item.label} {self.item.kind}"

    @property
    def warning_text(self) -> str:
        """The item's input warnings, or an empty string."""
        return ". ".join(self.item.notes)

    @property
    def caption_lines(self) -> list[str]:
        """The class, cohort and manifest row; then, for a slide or a CT, its measurements."""
        item, metadata = self.item, self.item.metadata
        identifiers = [
            item.label,
            item.cohort,
            f"row\N{NO-BREAK SPACE}{item.row}" if item.row else "",
        ]
        measurements = []
        if item.kind == "slide":
            measurements.append(format_count(item.samples, "tile"))
            if "mpp" in metadata:
                measurements.append(f"{metadata['mpp']} µm per pixel")
        elif item.kind == "ct":
            measurements.append(format_count(item.samples, "slice"))
            if "lesion_mean_hu" in metadata:
                measurements.append(f"{round(float(metadata['lesion_mean_hu']))} HU")
        return [" · ".join(filter(None, parts)) for parts in (identifiers, measurements) if parts]


@dataclass(frozen=True)
class Gallery:
    """The thumbnails of one domain."""

    domain: str
    thumbnails: list[Thumbnail]
    row_count: int  # manifest rows that were read

    @property
    def has_slides(self) -> bool:
        """Whether any thumbnail is of a whole-slide image."""
        return any(thumbnail.item.kind == "slide" for thumbnail in self.thumbnails)

    @property
    def has_slide_overviews(self) -> bool:
        """Whether slides are displayed whole. A prepared domain has no paths, and only tiles."""
        return self.has_slides and bool(self.thumbnails[0].item.image)


def build_galleries(items: Sequence[InventoryItem], progress: Progress) -> list[Gallery]:
    """Return a gallery for each domain of `items`, reporting each thumbnail to `progress`."""
    items_by_domain = defaultdict(list)
    for item in items:
        items_by_domain[item.domain].append(item)
    selections = {domain: _select_items(members) for domain, members in items_by_domain.items()}
    sizes = [_get_thumbnail_size(item) for selected in selections.values() for item in selected]
    scale = min(1, math.sqrt(MAX_TOTAL_PIXELS / max(1, sum(size**2 for size in sizes))))
    galleries, rendered_count = [], 0
    for domain, selected in selections.items():
        thumbnails = []
        for item in selected:
            rendered_count += 1
            thumbnails.append(_render_thumbnail(item, round(_get_thumbnail_size(item) * scale)))
            progress.advance("Drawing", rendered_count, len(sizes))
        galleries.append(Gallery(domain, thumbnails, len(items_by_domain[domain])))
    return galleries


def _select_items(items: list[InventoryItem]) -> list[InventoryItem]:
    """Return the `items` to display: every series and slide, and a subset of raster images.

    The subset is each target patient's largest image, and a sample of each source class.
    """
    selected = [item for item in items if item.kind != "picture"]
    raster_groups = defaultdict(list)
    for item in items:
        if item.kind == "picture":
            raster_groups[item.patient if item.domain == TARGET else item.label].append(item)
    for group in raster_groups.values():
        if group[0].domain == TARGET:
            selected.append(max(group, key=lambda item: item.area))
        else:
            selected += _sample_evenly(group, MAX_EXAMPLES_PER_CLASS)
    selected.sort(key=lambda item: (item.cohort or "", item.label, item.patient or ""))
    return _sample_evenly(selected, MAX_THUMBNAIL_COUNT)


def _sample_evenly(items: list[InventoryItem], max_count: int) -> list[InventoryItem]:
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _get_thumbnail_size(item: InventoryItem) -> int:
    return SLIDE_THUMBNAIL_PIXELS if item.kind == "slide" else CROP_THUMBNAIL_PIXELS


def _render_thumbnail(item: InventoryItem, image_size: int) -> Thumbnail:
    title = item.patient or PurePath(item.image or "").name
    if item.kind != "slide":
        return Thumbnail(render_with_contour(item.load_preview(), image_size), title, item)
    overview = decode_image(item.load_preview().image)
    overview.thumbnail((image_size, image_size))
    return Thumbnail(encode_jpeg(overview, 60), title, item)


def render_check_page(
    name: str, problems: Sequence[Problem], flow: dict[str, Any], galleries: Sequence[Gallery]
) -> str:
    """Return the HTML of the study `name`, with its `problems`, `flow` counts and `galleries`.

    Problems are grouped by severity and remedy, so a repeated problem takes one block.
    """
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.severity, problem.remedy].append(problem)
    error_count = sum(problem.severity == "error" for problem in problems)
    return render_template(
        "check.html",
        name=name,
        error_count=error_count,
        warning_count=len(problems) - error_count,
        groups=list(groups.items())[:MAX_PROBLEM_GROUPS],
        omitted_group_count=max(0, len(groups) - MAX_PROBLEM_GROUPS),
        max_problems_per_group=MAX_PROBLEMS_PER_GROUP,
        flow=flow,
        galleries=galleries,
    )
