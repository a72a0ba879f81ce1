"""Writers of test slides in formats that `amsf_ray.synthetic` does not produce."""

import zlib

import numpy as np
import tifffile
from pydicom import Dataset, FileMetaDataset, uid

from amsf_ray.config.ct import CtConfig
from amsf_ray.config.slides import SlideConfig
from amsf_ray.imaging.codecs import decode_image
from amsf_ray.imaging.registry import load_image
from amsf_ray.imaging.types import ImageSource
from amsf_ray.synthetic.slides import GLASS_COLOUR, generate_stained_field


def load_file(image, *, slides=None, **columns):
    """Return the loaded `image`, with the `slides` settings and the manifest `columns`."""
    return load_image(
        ImageSource(image, **columns), ct=CtConfig(), slides=SlideConfig(**slides or {})
    )


def decode_tiles(loaded_image):
    """Return the samples of `loaded_image` as integers [tile, height, width, 3]."""
    return np.stack([decode_image(sample.image) for sample in loaded_image.samples]).astype(int)


def generate_tissue(size, seed=0):
    """Return uint8 [size, size, 3] of synthetic stained tissue, determined by `seed`."""
    return generate_stained_field(
        np.random.default_rng(seed), size, grain_px=3, eosin=(225, 150, 190)
    )


def corrupt_tile(file, level, tile_index):
    """Overwrite the start of the tile or strip `tile_index` of `level` in the TIFF `file`."""
    with tifffile.TiffFile(file) as tiff:
        offset = tiff.pages[level].dataoffsets[tile_index]
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(b"\xff" * 64)


def write_gigapixel_slide(file, has_tissue):
    """Write `file` with about 100,000 × 100,000 pixels and no pyramid; return its path.

    Its 391² tiles point to two stored blocks: tissue where `has_tissue(row, column)`, else glass.
    """
    tiles_per_axis = 391
    blocks = [
        zlib.compress(np.full((256, 256, 3), GLASS_COLOUR, np.uint8)),
        zlib.compress(generate_tissue(256)),
    ]
    tifffile.imwrite(
        file,
        iter(blocks + [b"0"] * (tiles_per_axis**2 - 2)),
        shape=(tiles_per_axis * 256, tiles_per_axis * 256, 3),
        dtype="uint8",
        tile=(256, 256),
        compression="zlib",
        photometric="rgb",
        resolution=(20_000, 20_000),
        resolutionunit="CENTIMETER",
        bigtiff=True,
    )
    block_indices = has_tissue(*np.indices((tiles_per_axis, tiles_per_axis))).ravel().astype(int)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        for name in ("TileOffsets", "TileByteCounts"):
            tag = tiff.pages[0].tags[name]
            tag.overwrite(np.array(tag.value[:2])[block_indices].tolist())
    return file


def write_dicom_slide(directory, pixels, *, number=1, **tags):
    """Write `pixels` as series `number` in `directory`, with extra `tags`; return `directory`.

    There are two levels, from 0.5 µm per pixel. Each dimension must be a multiple of 512.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for level, image in enumerate([pixels, pixels[::2, ::2]]):
        rows, columns = image.shape[:2]
        frames = image.reshape(rows // 256, 256, -1, 256, 3).swapaxes(1, 2).reshape(-1, 256, 256, 3)
        slide, measures, functional_groups = Dataset(), Dataset(), Dataset()
        slide.file_meta = FileMetaDataset()
        slide.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        slide.set_pixel_data(frames, "RGB", 8)
        measures.PixelSpacing = [0.0005 * 2**level] * 2
        functional_groups.PixelMeasuresSequence = [measures]
        slide.update(
            {
                "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
                "SeriesInstanceUID": f"1.2.3.{number}",
                "SeriesNumber": number,
                "Modality": "SM",
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "TotalPixelMatrixRows": rows,
                "TotalPixelMatrixColumns": columns,
                "TotalPixelMatrixFocalPlanes": 1,
                "SharedFunctionalGroupsSequence": [functional_groups],
            }
            | tags
        )
        slide.save_as(directory / f"S{number}L{level}", enforce_file_format=True)
    return directory
