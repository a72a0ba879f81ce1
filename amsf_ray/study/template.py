"""The study file template and the draft manifest that `amsf init` writes."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from amsf_ray.study.table_reader import format_csv

if TYPE_CHECKING:
    from amsf_ray.imaging.volumes.discovery import DiscoveredSeries

TARGET_COLUMNS = ("patient", "label", "image", "series", "mask", "roi", "exclude")
SOURCE_COLUMNS = ("image", "label", "patient", "mpp", "exclude")
# These help the user to select rows. amsf does not read them.
INFORMATIONAL_COLUMNS = ("description", "thickness_mm", "slices", "likely_masks", "segments")

STUDY_TEMPLATE = """\
# 1. Fill in target.csv, and name your two classes below.
# 2. amsf check study.yaml --out check      reads every input and lists every problem
# 3. amsf train study.yaml --out run
# Paths are relative to the file that names them. A commented line shows a default or an example.

name: study

# The patients to classify. target.csv has a row for each CT series, picture or slide:
#   patient   an id; a patient may have many rows
#   label     one of the two classes
#   image     a DICOM directory or file, a NIfTI or NRRD volume, a picture or a slide
#   series    its number, UID or part of its description, if a directory contains several
#   mask      the lesion: NIfTI, NRRD, DICOM SEG or RTSTRUCT
#   roi       the segment's name or value, if a mask contains several
#   exclude   any text excludes the row, and is reported only if in `exclusion_reasons`
# Add a `cohort` column (`train`, or any other name for held-out patients) to set the split
# yourself. Without one, patients are split 60/40 into `train` and `internal`.
target:
  manifest: target.csv
  positive: positive            # the label of the class to detect
  negative: negative
  # series: venous              # the default for the `series` column
  # clinical: [age, sex]        # further columns, for subgroups
  # exclusion_reasons: [motion] # the `exclude` texts that the report may show
  # ct:
  #   window: [40, 400]         # level and width in HU; for lung, [-600, 1500]
  #   margin_mm: 10             # margin of tissue around the lesion
  #   field_mm: 128             # one fixed field of view, instead of a crop fitted to the lesion

# Larger image sets to learn from: zero or more. Each `positive` is paired with the target's.
# Give a source a `patient` column if it may include target patients: held-out ones are removed.
# sources:
#   slides:
#     manifest: source.csv
#     positive: cancer
#     negative: normal
#     slides: {tile_um: 128, max_tiles: 200}
#   tiles:
#     folder: tiles             # one subdirectory per class, instead of a manifest
#     positive: cancer
#     negative: normal

# network: {backbone: resnet50, image_size: 224, weights: imagenet}
# training: {steps: 2000, batch_size: 32, seed: 0}
# threshold: youden             # or {sensitivity: 0.9}
"""


def draft_manifest(series_list: Sequence["DiscoveredSeries"], study_directory: Path) -> str:
    """Return a CSV manifest for `study_directory`: one unlabelled row per `series_list` item."""
    # A mask that matches two series is listed as likely for both, and assigned to neither.
    series_count_by_mask = Counter(
        mask
        for series in series_list
        for mask in series.referencing_masks or series.overlapping_masks
    )
    rows = []
    for series in series_list:
        masks = series.referencing_masks or series.overlapping_masks
        is_unambiguous = len(masks) == 1 and series_count_by_mask[masks[0]] == 1
        mask = _format_path(masks[0], study_directory) if is_unambiguous else ""
        likely_masks = "; ".join(
            _format_path(path, study_directory)
            for path in series.referencing_masks + series.overlapping_masks
        )
        image = _format_path(series.image, study_directory)
        target_cells = (series.patient, "", image, series.series, mask, "", "")
        informational_cells = (
            series.description,
            f"{series.thickness_mm:g}",
            series.slice_count,
            likely_masks,
            "; ".join(series.segments),
        )
        rows.append((*target_cells, *informational_cells))
    return format_csv(TARGET_COLUMNS + INFORMATIONAL_COLUMNS, rows)


def _format_path(path: Path, study_directory: Path) -> str:
    """Return `path`, relative if it is under `study_directory`'s parent, so both can be moved."""
    is_nearby = path.is_relative_to(study_directory.parent)
    return Path(os.path.relpath(path, study_directory) if is_nearby else path).as_posix()
