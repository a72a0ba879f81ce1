"""Source and target feature distributions at the start and end of training (the paper's Fig. 7)."""

from collections.abc import Mapping

import torch

RETAINED_BATCH_COUNT = 4  # for each source, from each end of training

# Projected features by source, then "before" or "after", then "target" or "source".
Densities = dict[str, dict[str, dict[str, list[float]]]]


def append_features(retained: torch.Tensor | None, features: torch.Tensor) -> torch.Tensor:
    """Return `retained` [step, batch, domain, channel] with one step's `features` appended.

    Only the first and the last `RETAINED_BATCH_COUNT` steps remain.
    """
    batches = [*([] if retained is None else retained), features.detach()]
    if len(batches) > 2 * RETAINED_BATCH_COUNT:
        del batches[RETAINED_BATCH_COUNT]
    return torch.stack(batches)


def project_features(features_by_source: Mapping[str, torch.Tensor]) -> Densities:
    """Return the first principal component of the first and last steps in `features_by_source`."""
    return {
        source: {
            "before": _project_on_first_component(batches[:RETAINED_BATCH_COUNT]),
            "after": _project_on_first_component(batches[-RETAINED_BATCH_COUNT:]),
        }
        for source, batches in features_by_source.items()
    }


def _project_on_first_component(batches: torch.Tensor) -> dict[str, list[float]]:
    features = batches.flatten(0, 1).cpu()
    centred = features - features.mean(dim=(0, 1))
    component = torch.linalg.svd(centred.flatten(0, 1), full_matrices=False).Vh[0]
    target, source = (centred @ component).T.tolist()
    return {"target": target, "source": source}
