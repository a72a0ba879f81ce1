"""Classification of slide pixels as tissue, glass or ink, by colour."""

import numpy as np

# Samples along each axis of a cell. At 16 µm per sample, dark nuclei average out and ink does not.
SAMPLES_PER_AXIS = 8
MIN_GLASS_GREEN = 222  # a sample whose green channel is at least this is never tissue


def compute_tissue_fractions(samples: np.ndarray, *, skip_ink: bool) -> np.ndarray:
    """Return the tissue fraction [rows, columns] of the cells in RGB `samples`.

    `samples` has `SAMPLES_PER_AXIS` pixels per cell along each axis. A cell that touches black, or
    coloured ink if `skip_ink`, has a fraction of zero.
    """
    red, green, blue = np.moveaxis(samples, -1, 0).astype(np.int16, order="C")
    max_channel = np.maximum(np.maximum(red, green), blue)
    min_channel = np.minimum(np.minimum(red, green), blue)
    is_coloured = max_channel - min_channel >= 15
    # Haematoxylin and eosin absorb green most. Other hues must be darker than tinted glass is.
    is_stained = is_coloured & (
        (green < 190) | ((green < MIN_GLASS_GREEN) & (green <= min_channel + 3))
    )
    is_ink = (max_channel < 60) | (~is_coloured & (max_channel < 110))
    if skip_ink:
        is_ink |= (green - red > 35) | ((green - red > 20) & (green > blue - 10))  # green, teal
        is_ink |= (blue - red > 70) & ((20 * red < 7 * blue) | (green - red > 25))  # blue
        is_ink |= (red - blue > 110) & (blue - green < 20) & (20 * green < 7 * red)  # red
    return _average_by_cell(is_stained) * (_average_by_cell(_dilate_mask(is_ink)) == 0)


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Dilate `mask` by one pixel: a pen stroke's blended edge would be classified as stain."""
    padded = np.pad(mask, 1)
    dilated_rows = padded[:-2] | padded[1:-1] | padded[2:]
    return dilated_rows[:, :-2] | dilated_rows[:, 1:-1] | dilated_rows[:, 2:]


def _average_by_cell(mask: np.ndarray) -> np.ndarray:
    rows, columns = (length // SAMPLES_PER_AXIS for length in mask.shape)
    counts = mask.reshape(rows, SAMPLES_PER_AXIS, -1).sum(axis=1, dtype=np.uint8)
    return (
        counts.reshape(rows, columns, SAMPLES_PER_AXIS).sum(axis=2, dtype=np.uint8)
        / SAMPLES_PER_AXIS**2
    )
