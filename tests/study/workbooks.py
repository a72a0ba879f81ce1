"""Writers of minimal .ods and .xls workbooks with one sheet of text, numbers and `#N/A`."""

import io
import struct
import zipfile
from xml.sax.saxutils import escape

ODS_NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "manifest")
)
SECTOR_BYTES, STREAM_SECTOR_COUNT = 512, 8  # a smaller OLE stream would need the mini FAT
FREE_SECTOR, END_OF_CHAIN, FAT_SECTOR = -1, -2, -3


def make_ods(rows):
    def format_cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{escape(str(value))}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

    table = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {ODS_NAMESPACES}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {ODS_NAMESPACES}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return buffer.getvalue()


def make_xls(rows):
    def pack_record(record_type, content=b""):
        return struct.pack("<HH", record_type, len(content)) + content

    def pack_substream(substream_type, records):
        start = pack_record(0x809, struct.pack("<HH12x", 0x600, substream_type))  # BOF of BIFF8
        return start + b"".join(records) + pack_record(0x0A)

    def pack_cell(row_index, column_index, value):
        address = struct.pack("<HH2x", row_index, column_index)
        if value == "#N/A":
            return pack_record(0x205, address + b"\x2a\x01")
        if isinstance(value, str):
            text = struct.pack("<HB", len(value), 1) + value.encode("utf-16le")
            return pack_record(0x204, address + text)
        return pack_record(0x203, address + struct.pack("<d", value))

    def pack_globals(sheet_offset):
        return pack_substream(5, [pack_record(0x85, struct.pack("<I2xBxc", sheet_offset, 1, b"S"))])

    cells = [pack_cell(i, j, value) for i, row in enumerate(rows) for j, value in enumerate(row)]
    return pack_ole_file(pack_globals(len(pack_globals(0))) + pack_substream(16, cells))


def pack_ole_file(workbook):
    """Return a header, a FAT in sector 0, a directory in sector 1, then the `workbook` stream."""

    def pack_entry(name, entry_type, child, start_sector, size):
        fields = (name.encode("utf-16le"), 2 * len(name) + 2, entry_type, -1, -1, child)
        return struct.pack("<64sHBx3i36xiQ", *fields, start_sector, size)

    size = SECTOR_BYTES * STREAM_SECTOR_COUNT
    header = struct.pack("<8s16x5H6x", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", 0x3E, 3, 0xFFFE, 9, 6)
    header += struct.pack("<9i", 0, 1, 1, 0, size, END_OF_CHAIN, 0, END_OF_CHAIN, 0)
    header += struct.pack("<109i", 0, *[FREE_SECTOR] * 108)
    chains = [FAT_SECTOR, END_OF_CHAIN, *range(3, STREAM_SECTOR_COUNT + 2), END_OF_CHAIN]
    fat = struct.pack(f"<{len(chains)}i", *chains).ljust(SECTOR_BYTES, b"\xff")
    directory = pack_entry("Root Entry", 5, 1, END_OF_CHAIN, 0)
    directory += pack_entry("Workbook", 2, -1, 2, size)
    return header + fat + directory.ljust(SECTOR_BYTES, b"\0") + workbook.ljust(size, b"\0")
