"""Settings for tiling a whole-slide image."""

from pydantic import Field

from amsf_ray.config.base import BaseConfig


class SlideConfig(BaseConfig):
    """The `slides` section of a domain: tile size, tile count and tissue filters."""

    tile_um: float = Field(default=128, gt=0, le=10_000)
    """The tile width in microns, independent of the scanner's magnification."""
    tile_px: int = Field(default=256, ge=16, le=1024)
    """The stored tile width in pixels."""
    max_tiles: int = Field(default=200, ge=1, le=100_000)
    """The maximum number of tiles per slide, sampled evenly over its tissue."""
    min_tissue: float = Field(default=0.5, gt=0, le=1)
    """The minimum fraction of a tile that must be tissue."""
    skip_ink: bool = True
    """Exclude tiles with blue, green or red ink. Disable it for stains of those colours."""
