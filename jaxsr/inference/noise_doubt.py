"""Intervals that allow for the kind of noise having been chosen from the same few residuals."""

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.inference.uncertainty import Uncertainty, square_root
from jaxsr.models.likelihood import Errors, Likelihood
from jaxsr.models.linear import Linear, unit_rows

# Weights that were estimated cost about this many degrees of freedom. With `widened`, that raises
# the coverage of 95% intervals from 90% to 93% on tables of 15 to 40 rows with mixed noise.
WEIGHTS_FREEDOM = 2
DECISIVE = 1000  # observations, past which the kind of noise is in no doubt that matters


def with_estimated_weights(linear: Linear, likelihood: Likelihood, errors: Errors) -> Linear:
    """The linearisation with fewer degrees of freedom, if the data chose its own weights."""
    spare = len(linear.residuals) - linear.others - len(linear.jacobian) > 2 * WEIGHTS_FREEDOM
    if likelihood.family == "chosen" and errors.noise.proportional and spare:
        return linear._replace(others=linear.others + WEIGHTS_FREEDOM)
    return linear


def widened(
    uncertainty: Uncertainty,
    linear: Linear,
    dataset: Dataset,
    likelihood: Likelihood,
    predicted: np.ndarray,
    errors: Errors,
) -> Uncertainty:
    """Where constant noise was kept though another fits better, intervals that hold under both.

    Under the other noise the same fit has the sandwich covariance. The first columns of `linear`
    must be those of the observations that are not set aside.
    """
    observations = dataset.observations
    count = observations.count
    kept_plain = likelihood.family == "chosen" and errors.price == 0 and not likelihood.absolute
    if not (kept_plain and len(linear.jacobian) and count <= DECISIVE):
        return uncertainty
    kept = ~errors.outliers
    unit, norms = unit_rows(linear.jacobian)
    influence = np.linalg.pinv(unit.T)
    leverage = np.zeros(count)
    leverage[kept] = np.sum(unit * influence, axis=0)[: kept.sum()]
    plain, other = (
        likelihood.errors(dataset, predicted, leverage, errors.outliers, is_plain)
        for is_plain in (True, False)
    )
    if other.deviance >= plain.deviance:
        return uncertainty
    ratios = np.where(observations.censored == MEASURED, other.deviations / plain.deviations, 1)
    ratios = np.pad(ratios[kept], (0, unit.shape[1] - kept.sum()), constant_values=1)
    spread = np.linalg.norm(influence, axis=1)
    factors = np.linalg.norm(influence * ratios, axis=1) / np.where(norms > 0, spread, 1)

    # The bands take the sandwich too, which is right under either noise.
    moves = uncertainty.spread.T @ linear.jacobian
    level = np.linalg.norm(moves, axis=1, keepdims=True)
    meat = (moves / np.where(level > 0, level, 1) * ratios).T
    root = uncertainty.spread @ square_root(meat.T @ meat)
    return uncertainty._replace(margin=uncertainty.margin * np.fmax(factors, 1), root=root)
