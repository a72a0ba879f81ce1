"""Tiny models, fitted in this process on synthetic patients."""

import numpy as np
import SimpleITK as sitk
import torch

from amsf_ray.config.study import StudyConfig
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSource
from amsf_ray.inference.drift import DriftBounds
from amsf_ray.inference.model import Model
from amsf_ray.method.fit import ClassifierFitter
from amsf_ray.method.pooling import pool_slice_features
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.feature_extractor import FeatureExtractor
from amsf_ray.synthetic.ct import write_contours, write_series

IMAGE_SIZE_PX, LESION_RADIUS_PX = 64, 7


def generate_lesion(rng, label, image_size=IMAGE_SIZE_PX):
    """Return noisy pixels with a bright (`label` 1) or dark (0) disc, and the disc's mask."""
    y, x = np.indices((image_size, image_size))
    row, column = rng.integers(LESION_RADIUS_PX + 3, image_size - LESION_RADIUS_PX - 3, 2)
    disc = np.hypot(y - row, x - column) <= LESION_RADIUS_PX
    pixels = rng.normal(128 + rng.normal(0, 2), 12, (image_size, image_size)) + disc * (
        80 if label else -80
    )
    return pixels.clip(0, 255).astype(np.uint8), disc


def generate_pictures(seed, count=3):
    """Return `count` PNG images of one synthetic patient, whose label is `seed % 2`."""
    rng = np.random.default_rng(seed)
    return [encode_png(generate_lesion(rng, seed % 2)[0]) for _ in range(count)]


def write_scan(directory, seed, **options):
    """Write a DICOM series and its RTSTRUCT in `directory`; return (source, voxels, mask)."""
    rng = np.random.default_rng(seed)
    pixels, disc = generate_lesion(rng, seed % 2)
    hu = ((pixels - 128.0) * 1.5 + 40 + rng.normal(0, 5, (6, IMAGE_SIZE_PX, IMAGE_SIZE_PX))).astype(
        np.int16
    )
    hu[:, 0] = -1000
    mask = np.zeros(hu.shape, bool)
    mask[1:5] = disc
    series = write_series(directory / "series", hu, patient=f"P{seed}", **options)
    contours = write_contours(directory / "contours.dcm", series, {"tumour": mask})
    return ImageSource(directory / "series", contours), hu, mask


def write_volume(file, voxels):
    """Write `voxels` to `file` with the geometry of `write_scan`, and return its path."""
    image = sitk.GetImageFromArray(voxels.astype(np.int16))
    image.SetSpacing((0.8, 0.8, 2.5))
    image.SetOrigin((-101.3, -87.9, 42.5))
    sitk.WriteImage(image, file)
    return file


def create_tiny_model(seed=0, *, kinds=("picture", "ct"), size=32, backbone="tiny", **target):
    """Return a model with random network weights and a classifier fitted on 40 patients."""
    study = StudyConfig.model_validate(
        {
            "name": "discs <b>",
            "target": {"positive": "bright", "negative": "dark", **target},
            "network": {"backbone": backbone, "image_size": size, "branch_channels": 8},
            "elm": {"hidden_size": 50},
        }
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        tensors = {
            name: tensor.numpy()
            for name, tensor in AmsfNetwork(study.network, 0).state_dict().items()
        }
    extractor = FeatureExtractor(study.network, 0, tensors)
    patient_seeds = np.arange(1000, 1040)
    features = np.stack(
        [
            pool_slice_features(extractor(generate_pictures(patient_seed)))
            for patient_seed in patient_seeds
        ]
    )
    classifier = ClassifierFitter(features, patient_seeds % 2, seed=seed).fit(
        study.replace_training(seed=seed)
    )
    image_metadata = [{"spacing_mm": 0.8, "thickness_mm": 2.5, "mean_intensity": 128}]
    drift_bounds = DriftBounds.fit(image_metadata, features[:, classifier.selected], classifier)
    return Model.assemble(study, study.network, 0, kinds, tensors, classifier, drift_bounds)


def predict_probability(model, *sources):
    """Return the probability that `model` gives one patient with the images of `sources`."""
    images = [sample.image for source in sources for sample in model.load_image(source).samples]
    return model.predict(images).probability
