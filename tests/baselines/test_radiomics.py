import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage, stats

from amsf_ray.baselines.radiomics import (
    PATIENT_FEATURES,
    compute_radiomics_features,
    require_radiomics,
)
from amsf_ray.baselines.tabular import NotApplicableError
from amsf_ray.baselines.zones import ZONE_FEATURES, compute_zone_features
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSample

nyxus = pytest.importorskip("nyxus", reason="the radiomics extra is not installed")

GREY = np.random.default_rng(0).integers(1, 60, (24, 24), dtype=np.uint8)
DISC_MASK = np.hypot(*np.mgrid[-11:13, -11:13]) < 8


def create_sample(grey, mask=None, area=None):
    encoded_mask = None if mask is None else encode_png(mask * np.uint8(255))
    return ImageSample(encode_png(grey), "picture", encoded_mask, area)


def measure_features(*samples):
    return dict(zip(PATIENT_FEATURES, np.sinh(compute_radiomics_features(samples)), strict=True))


def measure_zones(levels):
    return dict(zip(ZONE_FEATURES, compute_zone_features(levels), strict=True))


def test_compute_radiomics_features_matches_the_ibsi_definitions():
    values, levels = GREY[DISC_MASK].astype(float), np.where(DISC_MASK, GREY // 8 + 1.0, np.nan)
    padded = np.pad(levels, 1, constant_values=np.nan)
    offsets = [(0, 1), (1, 1), (1, 0), (1, -1)]
    contrasts = [np.nanmean((padded - np.roll(padded, offset, (0, 1))) ** 2) for offset in offsets]
    directions = [[[0, 0, 0], [1, 1, 1], [0, 0, 0]], [[0, 1, 0]] * 3, np.eye(3), np.eye(3)[::-1]]
    run_counts = [
        sum(ndimage.label(levels == n, direction)[1] for n in range(1, 9))
        for direction in directions
    ]
    neighbours = np.array([np.roll(padded, (y, x), (0, 1)) for y in (-1, 0, 1) for x in (-1, 0, 1)])
    neighbours = neighbours[:, np.isfinite(padded)]  # [9, pixels]; row 4 is the pixel itself
    differences = np.abs(neighbours[4] - np.nanmean(np.delete(neighbours, 4, axis=0), axis=0))
    level_fractions = [np.mean(neighbours[4] == level) for level in neighbours[4]]
    expected = {
        "AREA_PIXELS_COUNT": DISC_MASK.sum(),
        "MEAN": values.mean(),
        "VARIANCE_BIASED": values.var(),
        "SKEWNESS": stats.skew(values),
        "GLCM_CONTRAST_AVE": np.mean(contrasts),
        "GLCM_JAVE_AVE": pytest.approx(np.nanmean(levels), rel=0.02),
        "GLRLM_RP_AVE": np.mean(run_counts) / DISC_MASK.sum(),
        "NGLDM_HDE": np.mean(np.sum(neighbours == neighbours[4], axis=0) ** 2),
        "NGTDM_COARSENESS": 1 / (differences @ level_fractions),
    }
    actual = measure_features(create_sample(GREY, DISC_MASK))
    for name, value in expected.items():
        assert actual[f"mean {name}"] == pytest.approx(value), name


def test_compute_zone_features_equals_a_manual_calculation():
    # A U of 7 pixels on the border, and 2 pixels of level 2 inside it, one of them on the border.
    actual = measure_zones(np.array([[1, 2, 1]] * 2 + [[1] * 3]))
    assert (actual["GLSZM_LE"], actual["GLSZM_ZP"], actual["GLDZM_LE"]) == ((49 + 4) / 2, 2 / 9, 1)
    # Rings of levels 3, 2 and 1 are at distances 1, 2 and 3 from the background.
    rings = np.pad(np.pad([[1]], 1, constant_values=2), 1, constant_values=3)
    actual = measure_zones(np.pad(rings, (0, 2)))
    assert actual["GLDZM_LHGLE"] == pytest.approx((9 * 1 + 4 * 4 + 1 * 9) / 3)


def test_compute_zone_features_matches_nyxus_for_straight_zones():
    row = np.repeat([1, 3, 2, 3, 1, 5, 1], [2, 1, 4, 1, 3, 3, 2]).astype(np.uint32)
    levels = np.pad(row[None], 1)
    names = "SAE LAE LGLZE HGLZE SALGLE SAHGLE LALGLE LAHGLE GLN GLNN SZN SZNN ZP GLV ZV ZE"
    table = nyxus.Nyxus(["*ALL_GLSZM*"], ibsi=True).featurize(levels, np.minimum(levels, 1))
    expected = [table[f"GLSZM_{name}"][0] for name in names.split()]
    assert compute_zone_features(levels)[:16] == pytest.approx(expected, rel=5e-3)


def test_compute_radiomics_features_uses_non_black_pixels_without_a_mask():
    expected = compute_radiomics_features([create_sample(GREY, DISC_MASK)])
    for image in (
        GREY * DISC_MASK,
        np.dstack([GREY * DISC_MASK] * 3),
        np.pad(GREY * DISC_MASK, (9, 2)),
    ):
        assert compute_radiomics_features([create_sample(image)]) == pytest.approx(expected)


def test_compute_radiomics_features_weights_slices_by_area_and_skips_empty_ones():
    slices = [
        create_sample(DISC_MASK * np.uint8(grey), area=area)
        for grey, area in [(40, 1), (80, 3), (0, 0)]
    ]
    actual = measure_features(*slices)
    assert actual["mean MEAN"] == pytest.approx(70)
    assert actual["largest MEAN"] == pytest.approx(80)
    assert actual["mean area"] == pytest.approx(2)
    assert np.isnan(compute_radiomics_features(slices[2:])).all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 1, 255])),
    st.booleans(),
)
def test_compute_radiomics_features_handles_degenerate_lesions(grey, has_mask):
    mask = np.ones(grey.shape, bool) if has_mask else None
    area = measure_features(create_sample(grey, mask))["mean AREA_PIXELS_COUNT"]
    expected = grey.size if has_mask else np.count_nonzero(grey) or np.nan
    assert area == pytest.approx(expected, nan_ok=True)


def test_require_radiomics_names_the_install_command(monkeypatch):
    require_radiomics()
    monkeypatch.setitem(sys.modules, "nyxus", None)
    with pytest.raises(NotApplicableError, match="pip install nyxus"):
        require_radiomics()
