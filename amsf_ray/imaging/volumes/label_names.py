"""Label names in a NIfTI header extension, as TotalSegmentator and Workbench write them."""

import struct
from contextlib import suppress
from xml.etree import ElementTree

MAX_EXTENSION_BYTES = 2**22


def parse_label_names(extensions: bytes, byte_order: str) -> dict[float, str]:
    """Return each label value's name, from the `<Label Key="1">` elements of XML extensions.

    `extensions` holds the bytes between the header's extension flag and the voxels, and
    `byte_order` is "<" or ">". Extensions in any other format are ignored.
    """
    names, start = {}, 0
    while start + 8 <= len(extensions):
        (size,) = struct.unpack_from(f"{byte_order}i", extensions, start)
        if size < 16:
            break
        with suppress(ElementTree.ParseError, LookupError, ValueError):
            root = ElementTree.fromstring(extensions[start + 8 : start + size].strip(b"\0 \r\n\t"))
            for label in root.iter("Label"):
                name = "".join(filter(str.isprintable, label.text or "")).strip()
                names[float(label.attrib["Key"])] = name
        start += size
    return names
