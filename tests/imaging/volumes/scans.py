"""A small asymmetric synthetic scan, and writers for each supported file format."""

from dataclasses import dataclass, replace

import highdicom
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.codedict import codes

from amsf_ray.config.ct import CtConfig
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.types import ImageSource
from amsf_ray.imaging.volumes.reader import read_ct
from amsf_ray.synthetic.ct import write_series


@dataclass(frozen=True)
class Scan:
    """A synthetic CT volume with its lesion mask."""

    hu: np.ndarray  # [slice, row, column]
    mask: np.ndarray
    affine: np.ndarray  # [3, 4]: (slice, row, column, 1) to LPS

    def reorient(self, order=(0, 1, 2), flips=()):
        """Return the same anatomy, transposed to `order` and then flipped along `flips`."""
        hu, mask = (np.flip(array.transpose(order), flips) for array in (self.hu, self.mask))
        affine = self.affine[:, [*order, 3]]
        for axis in flips:
            affine[:, 3] += affine[:, axis] * (hu.shape[axis] - 1)
            affine[:, axis] *= -1
        return Scan(hu, mask, affine)

    def translate(self, offset_mm):
        """Return the scan translated by `offset_mm` (x, y, z)."""
        return replace(self, affine=self.affine + np.outer(offset_mm, (0, 0, 0, 1)))

    def write_dicom(self, directory, **tags):
        """Write the scan to `directory` as a DICOM series with `tags`, and return the series."""
        return write_series(directory, self.hu, affine=self.affine, **tags)

    def write_itk(self, file, voxels=None, **metadata):
        """Write `voxels` (default: the mask) to `file` with ITK, an independent writer."""
        voxels = self.mask.astype(np.uint8) if voxels is None else voxels
        image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
        axes = self.affine[:, 2::-1]
        spacing = np.linalg.norm(axes, axis=0)
        image.SetSpacing(spacing.tolist())
        image.SetDirection((axes / spacing).ravel().tolist())
        image.SetOrigin(self.affine[:, 3].tolist())
        for key, value in metadata.items():
            image.SetMetaData(key, str(value))
        sitk.WriteImage(image, str(file), useCompression=True)
        return file

    def to_nifti(self, voxels):
        """Return `voxels` as a nibabel image, for headers that ITK does not write."""
        ras = np.vstack([self.affine[:, [2, 1, 0, 3]] * [[-1], [-1], [1]], (0, 0, 0, 1)])
        return nibabel.Nifti1Image(voxels.T, ras)


def create_phantom(seed=0, spacing=(2.5, 0.78125, 0.78125)):
    """Return a scan with a lesion on slices 2 to 5 of 8, a hole in 3 and an island on 4."""
    hu = np.random.default_rng(seed).integers(-150, 100, (8, 30, 37)).astype(np.int16)
    hu[:, :3] = -1000
    mask = np.zeros(hu.shape, bool)
    mask[2, 10:13, 12:17] = mask[3:5, 8:19, 10:23] = mask[5, 12:18, 15:19] = True
    mask[3, 11:14, 13:18] = False
    mask[4, 22:25, 26:28] = True
    hu[mask] += 120
    return Scan(hu, mask, np.column_stack([np.diag(spacing)[::-1], (-11.3, -7.9, -21.7)]))


def read_scan(image, mask=None, roi=None, series=None, **config_values):
    """Return the result of `read_ct` for these paths, selectors and `CtConfig` values."""
    return read_ct(ImageSource(image, mask, roi, series), CtConfig(**config_values))


def get_error_message(*args, **kwargs):
    """Return the message of the `InputError` that `read_scan` raises for these arguments."""
    with pytest.raises(InputError) as error_info:
        read_scan(*args, **kwargs)
    (problem,) = error_info.value.problems
    assert problem.file and problem.remedy
    return str(problem)


def edit_series(series, modify):
    """Call `modify(dataset, index)` on each slice of `series`, and save it again."""
    for index, (file, dataset) in enumerate(zip(series.files, series.slices, strict=True)):
        modify(dataset, index)
        dataset.save_as(file)


def write_seg(file, series, masks, segmentation_type="BINARY"):
    """Write `masks` on `series` to `file` as a SEG with highdicom, which omits empty frames."""
    required_keywords = "PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"
    for dataset in series.slices:
        dataset.update(dict.fromkeys(required_keywords.split(), ""))
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
        for number, name in enumerate(masks, start=1)
    ]
    voxels = np.stack(list(masks.values()), axis=-1).astype(np.uint8)
    segmentation = highdicom.seg.Segmentation(
        series.slices,
        voxels,
        segmentation_type,
        segments,
        uid.generate_uid(),
        9,
        uid.generate_uid(),
        1,
        *"abcd",
    )
    segmentation.save_as(file)
    return file
