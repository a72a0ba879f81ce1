"""A patient's IBSI radiomics features, computed in 2D and pooled over slices."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
from scipy import ndimage

from amsf_ray.baselines.tabular import NotApplicableError
from amsf_ray.baselines.zones import EIGHT_CONNECTIVITY, ZONE_FEATURES, compute_zone_features
from amsf_ray.imaging.codecs import decode_image
from amsf_ray.imaging.types import ImageSample

BIN_WIDTH = 8  # of 256 grey levels: 32 bins, each 12.5 HU in a window 400 wide


def _expand_names(prefix: str, names: str, suffix: str = "") -> list[str]:
    return [f"{prefix}{name}{suffix}" for name in names.split()]


# Only features that are invariant to the lesion's position and rotation in the crop.
SHAPE_FEATURES = _expand_names(
    "",
    "AREA_PIXELS_COUNT MAJOR_AXIS_LENGTH MINOR_AXIS_LENGTH ELONGATION ECCENTRICITY "
    "ROUNDNESS EXTENT STAT_FERET_DIAM_MAX STAT_FERET_DIAM_MIN "
    "MASS_DISPLACEMENT",
)
CONTOUR_FEATURES = ["PERIMETER", "CIRCULARITY", "SOLIDITY"]
FIRST_ORDER_FEATURES = _expand_names(
    "",
    "MEAN VARIANCE_BIASED SKEWNESS EXCESS_KURTOSIS MEDIAN MIN P10 P90 MAX INTERQUARTILE_RANGE "
    "RANGE MEAN_ABSOLUTE_DEVIATION ROBUST_MEAN_ABSOLUTE_DEVIATION MEDIAN_ABSOLUTE_DEVIATION COV "
    "QCOD ENERGY ROOT_MEAN_SQUARED ENTROPY UNIFORMITY",
)
TEXTURE_FEATURES = [
    *_expand_names(
        "GLCM_",
        "ASM ACOR CLUPROM CLUSHADE CLUTEND CONTRAST CORRELATION DIFAVE DIFENTRO DIFVAR ID IDN IDM "
        "IDMN IV JAVE JE JMAX JVAR INFOMEAS1 INFOMEAS2 SUMENTROPY",
        "_AVE",  # the mean over the four directions
    ),
    *_expand_names(
        "GLRLM_",
        "SRE LRE GLN GLNN RLN RLNN RP GLV RV RE LGLRE HGLRE SRLGLE SRHGLE LRLGLE LRHGLE",
        "_AVE",
    ),
    *_expand_names(
        "NGLDM_",
        "LDE HDE LGLCE HGLCE LDLGLE LDHGLE HDLGLE HDHGLE GLNU GLNUN DCNU DCNUN GLV DCV DCENT DCENE",
    ),
    *_expand_names("NGTDM_", "COARSENESS CONTRAST BUSYNESS COMPLEXITY STRENGTH"),
]
# Each group is computed from a different image and mask.
NYXUS_GROUPS = (SHAPE_FEATURES + FIRST_ORDER_FEATURES, CONTOUR_FEATURES, TEXTURE_FEATURES)
SLICE_FEATURES = [*(name for group in NYXUS_GROUPS for name in group), *ZONE_FEATURES]
PATIENT_FEATURES = [
    *(f"{pooling} {name}" for pooling in ("mean", "largest") for name in SLICE_FEATURES),
    "mean area",
    "largest area",
]


def require_radiomics() -> None:
    """Raise `NotApplicableError` if the optional dependency Nyxus is not installed."""
    if find_spec("nyxus") is None:
        raise NotApplicableError("It needs the Nyxus library: `pip install nyxus`.")


def compute_radiomics_features(samples: Sequence[ImageSample]) -> np.ndarray:
    """Return the `PATIENT_FEATURES` of one patient's `samples`, or all NaN if none has a lesion.

    They are the area-weighted mean over slices, then the values of the largest slice. asinh is
    applied to each, since energies and counts span orders of magnitude and the regression is
    linear.
    """
    from nyxus import Nyxus  # an optional dependency

    # With `ibsi`, Nyxus does not discretise the grey levels, so they are binned here.
    options = {"ibsi": True, "coarse_gray_depth": 256 // BIN_WIDTH, "n_feature_calc_threads": 1}
    extractors = [(names, Nyxus(names, **options)) for names in NYXUS_GROUPS]
    rows, areas = [], []
    for sample in samples:
        grey, lesion_mask = _decode_sample(sample)
        if lesion_mask.any():
            levels = (grey // BIN_WIDTH + 1) * lesion_mask
            inputs = [
                (grey, lesion_mask),
                (grey + 1, _fill_largest_component(lesion_mask)),
                (levels, lesion_mask),
            ]
            row: list[float] = []
            for (names, extractor), (image, mask) in zip(extractors, inputs, strict=True):
                row += [*extractor.featurize(image, mask.astype(np.uint32)).iloc[0][names]]
            rows.append(row + compute_zone_features(levels))
            areas.append(sample.area or lesion_mask.sum())  # `area` is measured before downscaling
    if not rows:
        return np.full(len(PATIENT_FEATURES), np.nan)
    mean, largest = np.average(rows, axis=0, weights=areas), rows[np.argmax(areas)]
    return np.arcsinh([*mean, *largest, np.mean(areas), max(areas)])


def _decode_sample(sample: ImageSample) -> tuple[np.ndarray, np.ndarray]:
    """Return the grey levels and the lesion mask: `sample.mask`, or else the non-black pixels."""
    image = decode_image(sample.image)
    grey = np.array(image.convert("L"), dtype=np.uint32)
    if sample.mask is None:
        return grey, np.atleast_3d(np.asarray(image)).max(axis=2) > 0
    return grey, np.asarray(decode_image(sample.mask)) > 127


def _fill_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest connected component of `mask`, with its holes filled.

    Tracing the contours of thousands of small components would take minutes.
    """
    components = ndimage.label(mask, EIGHT_CONNECTIVITY)[0]
    return ndimage.binary_fill_holes(components == np.bincount(components[mask]).argmax())
