import numpy as np
import pytest

from amsf_ray.imaging.codecs import encode_png
from amsf_ray.inference.saliency import compute_feature_weights, compute_saliency_maps
from tests.serving.models import IMAGE_SIZE_PX, create_tiny_model


@pytest.mark.parametrize("backbone", ["test_vit", "test_efficientnet_gn"])
def test_compute_saliency_maps_attributes_the_change_in_score_to_the_changed_pixels(backbone):
    """Integrated gradients are complete: they sum to the output's change from the baseline."""
    model = create_tiny_model(size=IMAGE_SIZE_PX, backbone=backbone)
    extractor, classifier = model.extractor, model.classifier
    baseline = np.full((IMAGE_SIZE_PX, IMAGE_SIZE_PX, 3), 200, np.uint8)
    image = baseline.copy()
    image[10:18, 40:52] -= 20
    features, baseline_features = extractor([encode_png(image), encode_png(baseline)])[
        :, classifier.selected
    ]
    expected = compute_feature_weights(classifier, features) @ (features - baseline_features)

    (positive_map,), (negative_map,) = (
        compute_saliency_maps(extractor, classifier, features, image[None], positive)
        for positive in (True, False)
    )
    assert (positive_map - negative_map).sum() == pytest.approx(expected, rel=0.02)
    magnitude = positive_map + negative_map
    assert magnitude[6:22, 36:56].sum() > 0.95 * magnitude.sum() > 0
