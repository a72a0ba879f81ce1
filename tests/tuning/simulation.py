"""Campaigns on synthetic features, with no network and no Ray."""

import numpy as np
import yaml

from amsf_ray.config.study import StudyConfig
from amsf_ray.method.fit import ClassifierFitter
from amsf_ray.tuning.budget import make_plan
from amsf_ray.tuning.classifier_search import ValidationFold, get_max_fraction, search_classifiers
from amsf_ray.tuning.pruning import is_rung
from amsf_ray.tuning.search_space import Dimension

DOMAIN = {"manifest": "/data/private/rows.csv", "positive": "sick", "negative": "well"}
LABELS = np.arange(120) % 2
PAIR_INDICES = np.arange(120) // 2  # each pair has both classes; its fold is the index modulo K


def create_study(**settings):
    elm = {"hidden_size": 20, "beta": 0.02}
    return StudyConfig(**{"target": DOMAIN, "sources": {"tiles": DOMAIN}, "elm": elm} | settings)


def create_plan(space, trials=None, *, has_time_limit=False, **settings):
    """Return the plan for the YAML text `space`, on a study with `settings`."""
    entries = yaml.safe_load(space).items()
    dimensions = {key: Dimension(*next(iter(entry.items()))) for key, entry in entries}
    return make_plan(create_study(**settings), dimensions, trials, has_time_limit=has_time_limit)


def generate_features(signal, seed=0, labels=LABELS):
    """Return 40 features, in 4 of which the class means differ by `signal` deviations."""
    feature_matrix = np.random.default_rng(seed).normal(size=(len(labels), 40))
    feature_matrix[:, :4] += signal * labels[:, None]
    return feature_matrix


def create_folds(feature_matrix, plan, labels=LABELS):
    """Return a `ValidationFold` for each fold of `plan`, from `feature_matrix`."""
    fold_count, folds = plan.study.tuning.folds, []
    for fold_index in range(fold_count):
        train_mask = PAIR_INDICES % fold_count != fold_index
        fitter = ClassifierFitter(
            feature_matrix[train_mask],
            labels[train_mask],
            max_fraction=get_max_fraction(plan.classifiers),
        )
        folds.append(ValidationFold(fitter, feature_matrix[~train_mask], labels[~train_mask]))
    return folds


def simulate_search(search, get_signal, *, max_concurrent=1, order_seed=0, max_fold_count=None):
    """Run `search` as an executor would, with folds completing in an order from `order_seed`.

    `get_signal` maps a network's values to its class separation. Returns each scored
    (network, fold count), and stops after `max_fold_count` of them.
    """
    plan, store, generator = search.plan, search.store, np.random.default_rng(order_seed)
    proposals, running, scored = search.propose_networks(), {}, []
    while len(scored) != max_fold_count:
        while len(running) < max_concurrent and (network := next(proposals, None)):
            running[network] = 1
        if not running:
            break
        network = int(generator.choice(list(running)))
        fold_count = running[network]
        if not store.has_passed(network, fold_count):
            folds = create_folds(
                generate_features(get_signal(search.proposed_values[network]), network), plan
            )
            trials = search_classifiers(
                folds[:fold_count], plan.classifiers, plan.trial_counts[network - 1], 0
            )
            store.write_trials(network, fold_count, trials)
            scored.append((network, fold_count))
        earlier = range(1, network) if is_rung(fold_count, search.config) else ()
        if all(store.has_passed(other, fold_count) for other in earlier):
            running[network] += 1
            if not search.report_folds(network, fold_count):
                del running[network]
    return scored
