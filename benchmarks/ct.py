"""A synthetic DICOM series with an RTSTRUCT into PNG crops, against SimpleITK."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from matplotlib.path import Path as Polygon
from PIL import Image

from amsf_ray.config.ct import CtConfig
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSource
from amsf_ray.imaging.volumes.reader import read_ct
from amsf_ray.synthetic.ct import write_contours, write_series
from benchmarks.timing import Result, time_interleaved_calls
from tests.imaging.dicom import test_pixel_data


def write_series_with_contours(
    directory: Path, slice_count: int, syntax: str | None
) -> ImageSource:
    """Write `slice_count` slices of 512 × 512 in `syntax`, with a lesion 50 mm across."""
    z, y, x = np.ogrid[:slice_count, :512, :512]
    noise = np.random.default_rng(0).normal(40, 15, (slice_count, 512, 512))
    hu = np.where(np.hypot(y - 256, x - 256) < 200, noise, -1000)
    lesion = (2.5 * (z - slice_count // 2)) ** 2 + 0.64 * ((y - 200) ** 2 + (x - 300) ** 2) < 25**2
    series = write_series(directory / "series", hu + 30 * lesion)
    for file in series.files if syntax else ():
        test_pixel_data.set_transfer_syntax(dataset := pydicom.dcmread(file), syntax)
        dataset.save_as(file)
    return ImageSource(
        directory / "series", write_contours(directory / "rt.dcm", series, {"GTV": lesion})
    )


def read_with_simpleitk(source: ImageSource) -> tuple[int, int, float]:
    """Return the crop count, the lesion's voxel count and its mean HU."""
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(source.image)))
    hu, crops, values = sitk.GetArrayViewFromImage(image), [], []
    for contour in pydicom.dcmread(source.mask).ROIContourSequence[0].ContourSequence:
        points = np.reshape(np.array(contour.ContourData, float), (-1, 3))
        outline = (points - image.GetOrigin()) / image.GetSpacing()
        (left, top, z), (right, bottom, _) = outline.min(0).round(), outline.max(0).round()
        rows, columns = np.mgrid[int(top) - 13 : int(bottom) + 14, int(left) - 13 : int(right) + 14]
        mask = Polygon(outline[:, :2]).contains_points(np.c_[columns.flat, rows.flat])
        patch = hu[int(z), rows, columns]
        values.append(patch.ravel()[mask])
        grey = Image.fromarray((((patch - 40) / 400 + 0.5).clip(0, 1) * 255).astype(np.uint8))
        crops.append(encode_png(np.asarray(grey.resize((94, 94), Image.Resampling.BILINEAR))))
    return len(crops), sum(map(len, values)), float(np.concatenate(values).mean())


def _time_case(name: str, source: ImageSource) -> Result:
    seconds, (image, expected) = time_interleaved_calls(
        lambda: read_ct(source, CtConfig()), lambda: read_with_simpleitk(source), rounds=5
    )
    actual = len(image.samples), image.metadata["lesion_voxels"], image.metadata["lesion_mean_hu"]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    return Result(name, *seconds, "seconds")


def run_benchmark(directory: Path) -> Iterator[Result]:
    yield _time_case("ct", write_series_with_contours(directory / "plain", 300, None))
    yield _time_case("ct/60-slices", write_series_with_contours(directory / "short", 60, None))
    compressed = write_series_with_contours(directory / "jpeg", 300, pydicom.uid.JPEGLosslessSV1)
    yield _time_case("ct/jpeg-lossless", compressed)
