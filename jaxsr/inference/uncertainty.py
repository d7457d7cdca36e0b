"""How well the data determines a formula's constants, to first order."""

from typing import NamedTuple

import numpy as np

from jaxsr.models.linear import Linear, unit_rows
from jaxsr.models.regression import Fitting

LEVEL = 0.95
SLIGHT = 0.1  # of the target's size: a term that stays below this matters little to the fit
BLIND = 1e-6  # a constant with this much of itself in a direction that the fit cannot see is lost


class Uncertainty(NamedTuple):
    """A constant that the fit does not depend on has an infinite error and NaN correlations."""

    std: np.ndarray
    margin: np.ndarray  # half the 95% interval
    correlations: np.ndarray
    determined: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """With zeros for a constant that the fit does not depend on."""
        std = np.where(np.isfinite(self.std), self.std, 0)
        return np.nan_to_num(self.correlations) * std * std[:, None]


def uncertainty(fitting: Fitting, known: bool) -> Uncertainty:
    """From the weighted Jacobian. The noise is estimated unless weights are a `known` 1/sigma."""
    linear = fitting.linearised()
    return from_linear(linear, fitting.formula.constants, fitting.bounds, fitting.absolute, known)


def from_linear(
    linear: Linear, constants: np.ndarray, bounds: np.ndarray, absolute: bool, known: bool
) -> Uncertainty:
    """The errors of any fit, from its linearisation."""
    if not len(constants):
        return Uncertainty(np.empty(0), np.empty(0), np.empty((0, 0)), np.empty(0, bool))
    free = bounds[0] < bounds[1]
    unit, norms = unit_rows(linear.jacobian)
    unit *= free[:, None]
    _, singular, axes = np.linalg.svd(np.linalg.qr(unit.T, mode="r"))
    singular = np.pad(singular, (0, len(axes) - len(singular)))
    seen = singular > linear.resolution
    blind = np.linalg.norm(axes[~seen], axis=0) > BLIND
    inverse = (axes[seen].T / singular[seen] ** 2) @ axes[seen]

    freedom = max(len(linear.residuals) - linear.others - seen.sum(), 0)
    with np.errstate(all="ignore"):
        level, factor = _noise_and_quantile(linear.residuals, freedom, absolute, known)
        spread = np.sqrt(np.diag(inverse))
        std = np.nan_to_num(level * spread / norms, nan=np.inf, posinf=np.inf)
        std[blind] = np.inf
        correlations = np.where(blind | blind[:, None], np.nan, inverse / spread / spread[:, None])
        # An interval round zero still determines a constant if its term is small all over it.
        slight = SLIGHT * np.linalg.norm(linear.target) / norms
    std[~free] = 0
    determined = np.isfinite(std) & (factor * std <= np.maximum(np.abs(constants), slight))
    return Uncertainty(std, factor * std, np.clip(correlations, -1, 1), determined)


def _noise_and_quantile(
    residuals: np.ndarray, freedom: int, absolute: bool, known: bool
) -> tuple[float, float]:
    """The weighted noise's level, and how many standard errors make half an interval."""
    from scipy.special import ndtri, stdtrit

    quantile = (1 + LEVEL) / 2
    if known and not absolute:
        return 1.0, ndtri(quantile)
    if not freedom:
        return np.inf, 1.0
    if absolute:
        return _median_error(residuals, freedom), stdtrit(freedom, quantile)
    return np.sqrt(residuals @ residuals / freedom), stdtrit(freedom, quantile)


def _median_error(residuals: np.ndarray, freedom: int) -> float:
    """`1 / (2 * density at the median)`, which plays sigma's part under absolute loss.

    The density comes from the distance between two quantiles, leaving out the rows that such a fit
    passes through.
    """
    kept = residuals[np.argsort(np.abs(residuals))[len(residuals) - freedom :]]
    if len(kept) < 2:
        return np.inf
    width = min(len(kept) ** (-1 / 3), 0.45)
    return float(np.ptp(np.quantile(kept, [0.5 - width, 0.5 + width])) / (4 * width))
