"""An exact active-set solver for the Lasso.

An ELM's hidden units are strongly collinear. On such a design, coordinate descent stops before the
optimum and LARS drops columns, whereas an active-set method terminates at the optimum.
"""

import numpy as np
from scipy.optimize import nnls


def compute_max_beta(design: np.ndarray, targets: np.ndarray) -> float:
    """Return the smallest β whose solution is zero, for a centred `design` and `targets`."""
    return float(2 * np.abs(targets @ design).max() / len(targets))


def solve_lasso(
    design: np.ndarray, targets: np.ndarray, beta: float, warm_start: np.ndarray
) -> np.ndarray:
    """Return the φ that minimises mean((`targets` − `design`·φ)²) + `beta`·‖φ‖₁.

    The nonzero entries of `warm_start` are the initial working set.
    """
    bound = beta * len(targets) / 2  # at the optimum, every |column · residual| is at most this
    solution = np.zeros(design.shape[1])
    working_mask = warm_start != 0
    while True:
        if working_mask.any():
            solution[working_mask] = _solve_dual(design[:, working_mask], targets, bound)
        correlations = np.abs((targets - design @ solution) @ design)
        violators = np.flatnonzero(~working_mask & (correlations > bound))
        if len(violators) == 0:
            return solution
        max_addition_count = max(32, np.count_nonzero(solution))
        order = np.argsort(-correlations[violators], kind="stable")
        working_mask[violators[order[:max_addition_count]]] = True


def _solve_dual(design: np.ndarray, targets: np.ndarray, bound: float) -> np.ndarray:
    """Return φ by projecting `targets` onto the residuals with all |column · residual| ≤ `bound`.

    This least-distance problem is one non-negative least-squares problem, whose solution is
    proportional to the constraints' multipliers: the positive and negative parts of φ.
    """
    target_norm = np.linalg.norm(targets)  # unit targets keep the divisor below between ½ and 1
    signed_design = np.hstack([design, -design])
    excess = (targets @ signed_design - bound) / target_norm
    nnls_targets = np.append(np.zeros(len(targets)), 1)
    multipliers, _ = nnls(
        np.vstack([signed_design, excess]), nnls_targets, maxiter=100 * signed_design.shape[1]
    )
    positive, negative = np.split(multipliers * target_norm / (1 - excess @ multipliers), 2)
    return positive - negative
