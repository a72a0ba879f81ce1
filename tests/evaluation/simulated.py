"""Synthetic results with known effect sizes."""

import numpy as np
from scipy.special import expit

from amsf_ray.config.training import MethodConfig
from amsf_ray.evaluation.comparison import Comparison, MethodDescription, MethodResult
from amsf_ray.evaluation.results import PatientResult, Results, TrainingSummary


def create_patients(cohort, patient_count, *, model_effect=1.5, size_effect=0.5, seed=0):
    """Return `patient_count` patients of `cohort`, with alternating labels.

    `model_effect` and `size_effect` are the distances between the class means of the score and of
    the log area, in standard deviations.
    """
    rng = np.random.default_rng(seed)
    patients = []
    for index in range(patient_count):
        label = index % 2
        logit = model_effect * (
            rng.normal() + model_effect * (label - 0.5)
        )  # calibrated by construction
        patients.append(
            PatientResult(
                id=f"who-{cohort}-{index:04}",
                cohort=cohort,
                label=label,
                probability=expit(logit),
                slice_probabilities=expit(logit + rng.normal(size=1 + index % 5)).tolist(),
                clinical={"age": str(rng.integers(30, 90)), "sex": str(rng.choice([*"FM"]))},
                area=float(np.exp(5 + rng.normal() + size_effect * label)),
            )
        )
    return patients


def create_training_summary(sources=("slides",), config=None, step_count=30):
    """Return a training summary with `sources`, `config` and a history of `step_count` steps."""
    rng = np.random.default_rng(0)
    decay = np.exp(-np.linspace(0, 2, step_count))
    history = {"loss": decay, "task": decay / 2, "alignment": decay / 3, "alpha": 1 - decay}
    history |= {f"mu/{name}": 0.6 + index * decay / 9 for index, name in enumerate(sources)}
    return TrainingSummary(
        recipe=config or MethodConfig(),
        sources=list(sources),
        history={name: values.tolist() for name, values in history.items()},
        selected_layers=["branches.0.conv1", "backbone.conv1", *["backbone.layer2.0.conv1"] * 3],
        active_units=12,
        densities={
            name: {
                phase: {
                    "target": [*rng.normal(size=64)],
                    "source": [*rng.normal(mean_shift, 1, 64)],
                }
                for phase, mean_shift in [("before", 3), ("after", 0.5)]
            }
            for name in sources
        },
    )


def create_results(patients, **overrides):
    """Return `Results` of `patients`, with `overrides` for any other field."""
    fields = {"name": "Synthetic", "positive": "GC", "negative": "PGL", "threshold": 0.5}
    return Results(**{**fields, "model_id": "abc123", **overrides}, patients=patients)


def create_comparison(
    patients, effects, *, seed_count=3, sources=("a", "b"), random_seed=0, **overrides
):
    """Return a comparison on `patients` of the methods that `effects` names.

    An effect is the distance between the class means, or a list with one per seed. As with real
    methods, errors are correlated between methods, and more so between seeds.
    """
    rng = np.random.default_rng(random_seed)
    signs = np.array([patient.label - 0.5 for patient in patients])
    shared_error, results = rng.normal(size=len(signs)), []
    for method, effect in effects.items():
        method_error = 0.8 * shared_error + 0.55 * rng.normal(size=len(signs))
        for seed, distance in enumerate(effect if np.ndim(effect) else [effect] * seed_count):
            scores = method_error + 0.24 * rng.normal(size=len(signs)) + distance * signs
            results.append(MethodResult(method, seed, expit(1.5 * scores).tolist(), 0.5))
    fields = {
        "name": "Synthetic",
        "positive": "GC",
        "negative": "PGL",
        "recipe": MethodConfig(),
        "sources": [*sources],
        "methods": {name: MethodDescription(f"What {name} is.", "None.") for name in effects},
    }
    return Comparison(**fields | overrides, patients=patients, outcomes=results)
