"""The box of constants that a proof covers where the user sets no bounds."""

from collections.abc import Sequence

import numpy as np

from jaxsr.models.linear import resolution, unit_rows
from jaxsr.models.regression import Fitting

MARGIN = 20  # times a constant's scale, on both sides of zero
LARGEST_SCALE = 1e306  # which leaves room for the margin in float64


def default_box(fitting: Fitting, points: Sequence[np.ndarray]) -> np.ndarray:
    """The user's bounds, and where there are none a wide margin round all the `points`.

    A constant's scale is its largest value among them or, if greater, the change in it that would
    move the fit by as much as the target's own size.
    """
    natural = changes_that_move(fitting, fitting.weights * fitting.y)
    scale = np.fmax.reduce([*np.abs(points), natural])
    scale = MARGIN * np.where(scale > 0, np.minimum(scale, LARGEST_SCALE), 1)
    decade = 10.0 ** np.floor(np.log10(scale))
    edge = np.array([float(f"{value:.0e}") for value in np.ceil(scale / decade) * decade])
    return np.where(np.isfinite(fitting.bounds), fitting.bounds, [-edge, edge])


def changes_that_move(fitting: Fitting, amount: np.ndarray) -> np.ndarray:
    """The change in each constant that moves the weighted fit by the norm of `amount`, or 0."""
    with np.errstate(all="ignore"):
        changes = np.linalg.norm(amount) / unit_rows(fitting.jacobian())[1]
    return np.where(np.isfinite(changes), changes, 0)


def contains(box: np.ndarray, point: np.ndarray) -> bool:
    return bool(np.all((box[0] <= point) & (point <= box[1])))


def hides_linear_optimum(fitting: Fitting, linear: list[int]) -> bool:
    """Whether the linear constants' terms differ by so little that float64 cannot find their best.

    It may then lie far outside any default box. Terms that are zero or proportional to another, and
    more terms than there are distinct rows, are dependent in any arithmetic and hide nothing.
    """
    lower, upper = fitting.bounds[:, linear]
    if np.isfinite([lower, upper]).all():
        return False
    unit, norms = unit_rows(fitting.jacobian()[linear][lower < upper])
    least = resolution(unit.shape[1])
    distinct: list[np.ndarray] = []
    for term in unit[norms > 0]:
        if all(np.linalg.norm(term - np.sign(term @ other) * other) > least for other in distinct):
            distinct.append(term)
    if not distinct:
        return False
    rank = np.linalg.matrix_rank(np.array(distinct), least)
    if rank == len(distinct):
        return False
    terms = fitting.formula.jacobian(fitting.X, fitting.X.shape[1])[linear]
    return rank < np.unique(terms, axis=1).shape[1]
