"""Local fits near an answer, which profiles and comparisons of laws make by the dozen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.expressions.postfix import Formula
from jaxsr.models.algebraic import Algebraic
from jaxsr.models.likelihood import LeastSquares

ACCURACY = 1e-3  # of a refit, on the scale of chi-squared


class Refitted(NamedTuple):
    constants: np.ndarray
    predicted: np.ndarray  # for each observation; not finite if no fit could be made
    penalty: float = 0.0  # what the model adds to the weighted loss, as for scatter between lots


# From starting constants, within bounds (2, constants). Equal bounds hold a constant.
Refit = Callable[[np.ndarray, np.ndarray, LeastSquares], Refitted]


def refit_table(
    dataset: Dataset,
    formula: Formula,
    absolute: bool,
    constants: np.ndarray,
    bounds: np.ndarray,
    problem: LeastSquares,
) -> Refitted:
    """A `Refit`, once its first three arguments are given."""
    model = Algebraic(dataset, bounds, absolute, tolerance=ACCURACY / len(problem.targets))
    curve = model.at(formula._replace(constants=np.clip(constants, *bounds)))
    try:
        with np.errstate(all="ignore"):
            curve = model.solve(curve, problem)
    except np.linalg.LinAlgError:  # a derivative has overflowed
        return Refitted(constants, np.full_like(curve.predicted, np.nan))
    return Refitted(curve.formula.constants, curve.predicted)
