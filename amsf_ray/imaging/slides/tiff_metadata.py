"""The resolution and channel order of a TIFF, from its OME-XML, description and tags."""

import math
import re
from xml.etree import ElementTree

import tifffile

MPP_RANGE = (0.05, 10.0)  # 100x oil is about 0.1; a printer's 2,400 dpi is 10.6

_MICRONS_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00b5m"), 1.0),
    **{"pm": 1e-6, "å": 1e-4, "nm": 1e-3, "mm": 1e3, "millimeter": 1e3, "m": 1e6},
    **{"cm": 1e4, "centimeter": 1e4, "in": 25_400.0, "inch": 25_400.0, "micrometer": 1.0},
}
_FLUOROPHORE = re.compile(r"dapi|hoechst|fitc|tritc|[gry]fp|cy\d|alexa|af\d{3}|opal|fluor", re.I)
_COLOUR_NAMES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
_OME_COLOURS = {0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}


def is_plausible_mpp(mpp: float) -> bool:
    """Return whether a microscope can have a resolution of `mpp` microns per pixel."""
    return MPP_RANGE[0] <= mpp <= MPP_RANGE[1]


def find_ome_pixels(tiff: tifffile.TiffFile, width: int, height: int) -> ElementTree.Element | None:
    """Return the first OME `Pixels` element of size `width` × `height` in `tiff`, if any."""
    try:
        root = ElementTree.fromstring(tiff.ome_metadata or "<OME/>")
    except ElementTree.ParseError:
        return None
    return root.find(f".//{{*}}Pixels[@SizeX='{width}'][@SizeY='{height}']")


def read_mpp(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[float, float] | None:
    """Return the (x, y) microns per pixel of `page`, or None if `tiff` records none.

    Descriptions take precedence over the resolution tags, which often hold a writer's default.
    """
    pixels = find_ome_pixels(tiff, page.imagewidth, page.imagelength)
    if pixels is not None and "PhysicalSizeX" in pixels.attrib:
        x = _read_physical_size(pixels, "X")
        return x, _read_physical_size(pixels, "Y") if "PhysicalSizeY" in pixels.attrib else x
    if aperio := re.search(r"\|MPP = (\d*\.?\d+)", page.description):
        return float(aperio[1]), float(aperio[1])
    unit = (tiff.imagej_metadata or {}).get("unit") or getattr(page.resolutionunit, "name", "")
    microns = _MICRONS_PER_UNIT.get(str(unit).lower())
    if microns is None or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return microns / page.resolution[0], microns / page.resolution[1]


def read_rgb_order(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> list[int] | None:
    """Return the indices of red, green and blue among three channels; None for fluorescence."""
    pixels = find_ome_pixels(tiff, page.imagewidth, page.imagelength)
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    if any(map(_is_fluorescent, channels)):
        return None
    for colours in (
        [_COLOUR_NAMES.get(channel.get("Name", "").lower()) for channel in channels],
        [_OME_COLOURS.get(int(channel.get("Color", -1)) >> 8 & 0xFFFFFF) for channel in channels],
    ):
        if set(colours) == {0, 1, 2}:
            return [colours.index(colour) for colour in range(3)]
    return [0, 1, 2]


def _read_physical_size(pixels: ElementTree.Element, axis: str) -> float:
    unit = pixels.get(f"PhysicalSize{axis}Unit", "µm")  # the OME schema's default
    try:
        return float(pixels.attrib[f"PhysicalSize{axis}"]) * _MICRONS_PER_UNIT[unit.lower()]
    except (KeyError, ValueError):
        return math.nan


def _is_fluorescent(channel: ElementTree.Element) -> bool:
    keys = ("Name", "IlluminationType", "ContrastMethod")
    description = " ".join(channel.get(key, "") for key in keys)
    return bool(channel.get("Fluor") or _FLUOROPHORE.search(description))
