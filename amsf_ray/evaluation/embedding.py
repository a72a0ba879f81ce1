"""Two-dimensional t-SNE embedding of patients' features."""

from collections.abc import Mapping

import numpy as np
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from amsf_ray.method.fitted_elm import find_varying_columns

MIN_PATIENT_COUNT = 10
MAX_PATIENT_COUNT = 1000


def embed_features(features: Mapping[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """Return the t-SNE coordinates of the standardised `features`, both keyed by patient id.

    Above `MAX_PATIENT_COUNT` patients, a seeded sample is embedded. The result is empty below
    `MIN_PATIENT_COUNT` patients, or with fewer than two varying features.
    """
    if len(features) < MIN_PATIENT_COUNT:
        return {}
    all_ids = sorted(features)
    indices = np.random.default_rng(0).permutation(len(all_ids))[:MAX_PATIENT_COUNT]
    ids = [all_ids[index] for index in indices]
    points = np.array([features[patient_id] for patient_id in ids], dtype=np.float64)
    points = points[:, find_varying_columns(points)]
    if points.shape[1] < 2:
        return {}
    tsne = TSNE(perplexity=min(30, (len(ids) - 1) / 3), max_iter=400, angle=0.8, random_state=0)
    with threadpool_limits(1):  # threads give no speedup at this size, and stall under CPU load
        coordinates = tsne.fit_transform((points - points.mean(axis=0)) / points.std(axis=0))
    return {
        patient_id: (x, y) for patient_id, (x, y) in zip(ids, coordinates.tolist(), strict=True)
    }
