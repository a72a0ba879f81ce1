import numpy as np

from amsf_ray.inference.drift import DriftBounds


def test_drift_bounds_fit_ignores_an_outlier_and_stores_no_patients_value(model):
    metadata = [{"thickness_mm": 1.0, "lesion_mean_hu": 40.0 + n % 2} for n in range(99)]
    metadata.append({"thickness_mm": 10.0, "lesion_mean_hu": 900.0, "scanner": "A"})
    features = np.tile(model.classifier.mean, (100, 1))
    bounds = DriftBounds.fit(metadata, features, model.classifier)
    assert bounds.ranges == {"thickness_mm": (0.769, 1.3), "lesion_mean_hu": (20, 61)}
