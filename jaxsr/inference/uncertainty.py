"""How well the data determines a formula's constants, to first order."""

from typing import NamedTuple

import numpy as np

from jaxsr.models.linear import Linear, unit_rows
from jaxsr.models.regression import Fitting

LEVEL = 0.95
SLIGHT = 0.1  # of the target's size: a term that stays below this matters little to the fit
LEAST_NOISE = 1e-10  # of the target's size: about what the likelihood takes exact data to have
BLIND = 1e-6  # a constant with this much of itself in a direction that the fit cannot see is lost
# Of probability on each side of the median. A wider one reaches the tails, where the density is
# lower: at 0.45, the intervals from 12 rows covered 99%.
WIDEST_WINDOW = 0.28


class Uncertainty(NamedTuple):
    """A constant that the fit does not depend on has an infinite error and NaN correlations."""

    std: np.ndarray
    margin: np.ndarray  # half the 95% interval
    correlations: np.ndarray
    determined: np.ndarray
    # These two are (constants, constants), and each column is a move of the constants.
    root: np.ndarray | None = None  # a square root of the covariance across the flat directions,
    flat: np.ndarray | None = None  # and those directions, along which the fit stays the same
    freedom: float | None = None  # of the noise's estimate; infinite if the noise is given
    limits: np.ndarray | None = None  # (constants, 2): profile intervals; NaN where none is needed

    @property
    def covariance(self) -> np.ndarray:
        """With zeros for a constant that the fit does not depend on."""
        std = np.where(np.isfinite(self.std), self.std, 0)
        return np.nan_to_num(self.correlations) * std * std[:, None]

    @property
    def spread(self) -> np.ndarray:
        """`root`, or for a result that was saved without it, that of the covariance."""
        return square_root(self.covariance) if self.root is None else self.root

    @property
    def flat_directions(self) -> np.ndarray:
        """`flat`, or without it, each constant that has an infinite error."""
        return np.diag(1.0 * np.isinf(self.std)) if self.flat is None else self.flat

    @property
    def degrees(self) -> float:
        """`freedom`, or for a result that was saved without it, what its intervals imply."""
        from scipy.special import stdtridf

        if self.freedom is not None:
            return self.freedom
        usable = (self.std > 0) & np.isfinite(self.std)
        ratio = np.min(self.margin[usable] / self.std[usable], initial=np.inf)
        normal = quantile(np.inf, LEVEL)
        return stdtridf((1 + LEVEL) / 2, ratio) if 1.0001 * normal < ratio < np.inf else np.inf

    @property
    def heights(self) -> np.ndarray:
        """For each constant, how many standard errors make half its interval."""
        usable = (self.std > 0) & np.isfinite(self.std)
        usual = np.full(len(self.std), self.quantile())
        return np.divide(self.margin, self.std, out=usual, where=usable)

    def quantile(self, level: float = LEVEL) -> float:
        """How many standard errors make half an interval of that level."""
        return quantile(self.degrees, level)

    def intervals(self, constants: np.ndarray) -> np.ndarray:
        """The 95% intervals as (constants, 2), by the profile where the linear one misleads."""
        linear = constants[:, None] + np.outer(self.margin, [-1, 1])
        if self.limits is None:
            return linear
        return np.where(np.isnan(self.limits), linear, self.limits)

    def trend(self, place: int) -> np.ndarray:
        """How far the best value of each constant moves, as that one moves by 1."""
        moves = self.flat_directions if np.isinf(self.std[place]) else self.spread
        with np.errstate(all="ignore"):
            return np.nan_to_num(moves @ moves[place] / (moves[place] @ moves[place]))


class Optimum(NamedTuple):
    """Other constants of the same formula, at a separate optimum that fits about as well."""

    constants: np.ndarray
    delta: float  # how much worse it fits than the answer, on the scale of chi-squared


def square_root(covariance: np.ndarray) -> np.ndarray:
    """A matrix whose product with its transpose is the covariance."""
    std = np.sqrt(np.diag(covariance)) + 1e-150
    variances, axes = np.linalg.eigh(covariance / std / std[:, None])
    return std[:, None] * axes * np.sqrt(np.maximum(variances, 0))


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

    spare = max(len(linear.residuals) - linear.others - seen.sum(), 0)
    freedom = np.inf if known and not absolute else float(spare)
    factor = quantile(freedom, LEVEL)
    with np.errstate(all="ignore"):
        level = noise_level(linear.residuals, freedom, absolute)
        spread = np.sqrt(np.diag(inverse))
        std = np.nan_to_num(level * spread / norms, nan=np.inf, posinf=np.inf)
        std[blind] = np.inf
        correlations = np.where(blind | blind[:, None], np.nan, inverse / spread / spread[:, None])
        # An interval round zero still determines a constant if its term is small all over it.
        slight = SLIGHT * np.linalg.norm(linear.target) / norms
        moves = axes.T * (free / np.where(norms > 0, norms, 1))[:, None]
        seen &= np.isfinite(level)
        # An exact fit still has a most telling next experiment.
        least = LEAST_NOISE * np.sqrt(np.mean(linear.target**2))
        root = np.nan_to_num(np.where(seen, moves * max(level, least) / singular, 0))
    std[~free] = 0
    determined = np.isfinite(std) & (factor * std <= np.maximum(np.abs(constants), slight))
    # Rounding leaves a trace of the other constants in a flat direction.
    flat = np.nan_to_num(np.where(~seen & (np.abs(axes.T) > BLIND**2), moves, 0))
    flat[np.isfinite(std)] = 0
    correlations = np.clip(correlations, -1, 1)
    return Uncertainty(std, factor * std, correlations, determined, root, flat, freedom)


def noise_level(residuals: np.ndarray, freedom: float, absolute: bool) -> float:
    """Of weighted residuals, as a standard error takes it. With infinite freedom it is known."""
    if freedom == np.inf:
        return 1.0
    if not freedom:
        return np.inf
    if absolute:
        return _median_error(residuals, round(freedom))
    return float(np.sqrt(residuals @ residuals / freedom))


def quantile(freedom: float, level: float) -> float:
    """How many standard errors make half an interval, if they have so many degrees of freedom."""
    from scipy.special import ndtri, stdtrit

    if freedom == np.inf:
        return float(ndtri((1 + level) / 2))
    return float(stdtrit(freedom, (1 + level) / 2)) if freedom else 1.0


def _median_error(residuals: np.ndarray, freedom: int) -> float:
    """`1 / (2 * density at the median)`, which plays sigma's part under absolute loss.

    The density comes from the distance between two quantiles, leaving out the rows that such a fit
    passes through.
    """
    kept = residuals[np.argsort(np.abs(residuals))[len(residuals) - freedom :]]
    if len(kept) < 2:
        return np.inf
    width = min(len(kept) ** (-1 / 3), WIDEST_WINDOW)
    return float(np.ptp(np.quantile(kept, [0.5 - width, 0.5 + width])) / (4 * width))
