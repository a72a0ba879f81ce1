"""Readers for the output files of a report, and input text that every output must escape."""

import csv

from amsf_ray.core.ownership import FILE_RECORD_NAME

# Special in Matplotlib legends, HTML, TeX and XML, with a glyph that the default font lacks.
SPECIAL_TEXT = "_<b>$\\x^$ 胃\x07"


def read_files(directory):
    """Return the bytes of every file under `directory` by relative path, except the file record."""
    paths = [
        path for path in directory.rglob("*") if path.is_file() and path.name != FILE_RECORD_NAME
    ]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_text(directory, name="report.html"):
    return (directory / name).read_text("utf-8")


def read_rows(directory, name):
    return list(csv.DictReader(read_text(directory, name).splitlines()))
