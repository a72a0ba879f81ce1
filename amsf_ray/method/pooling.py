"""Pooling of a patient's slices into the one row that mRMR and the ELM receive."""

import numpy as np


def pool_slice_features(slice_features: np.ndarray) -> np.ndarray:
    """Return the float64 mean over the slices of `slice_features` [slice, feature].

    One patient's slices are not independent observations.
    """
    return slice_features.mean(axis=0, dtype=np.float64)
