"""Settings for cropping a CT volume around its mask."""

from typing import Annotated, Literal

from pydantic import Field

from amsf_ray.config.base import BaseConfig

WindowLevel = Annotated[float, Field(ge=-2000, le=4000)]
WindowWidth = Annotated[float, Field(ge=1, le=10000)]
VoxelSpacing = Annotated[float, Field(ge=0.01, le=100)]
MaskAlignment = Literal["auto", "index", "coordinates"]


class CtConfig(BaseConfig):
    """The `ct` section of a domain: intensity window, crop geometry and geometry checks."""

    window: tuple[WindowLevel, WindowWidth] = (40, 400)
    """Level and width in Hounsfield units; the default is abdominal soft tissue."""
    margin_mm: float = Field(default=10, ge=0, le=200)
    """The margin of tissue around the lesion's widest slice."""
    pixel_mm: float = Field(default=0.75, ge=0.05, le=10)
    """The pixel spacing of a crop, independent of the scanner's."""
    field_mm: float | None = Field(default=None, ge=5, le=1000)
    """A fixed field of view for every crop, so that all patients have the same scale. By default a
    crop covers the lesion's widest slice and its margins."""
    keep_background: bool = True
    """If false, pixels outside the lesion are set to black."""
    min_area_mm2: float = Field(default=0, ge=0)
    """The minimum lesion area of a slice. Slices below it are skipped."""
    whole_slices: bool = False
    """Do not crop: use the full slices that contain lesion, or all slices if a row has no mask."""
    spacing_mm: tuple[VoxelSpacing, VoxelSpacing, VoxelSpacing] | None = None
    """The voxel size of NIfTI and NRRD images that were saved with an identity affine, in the order
    of the file's axes (x, y, z). Without it they are refused. Other images are unaffected."""
    allow_gaps: bool = False
    """Accept a DICOM series whose slices are at least 1.75 times their thickness apart."""
    mask_alignment: MaskAlignment = "auto"
    """How to align a mask whose position is ambiguous, as when it has the image's shape but a
    different spacing or origin: `index` pairs their voxels, `coordinates` follows the mask's
    header, and `auto` refuses it."""
