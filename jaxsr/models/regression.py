"""One formula on one table: what is fitted when a law is known, and what a certificate is about."""

from typing import NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.rounding import UNIT_ROUNDOFF, rounding_error
from jaxsr.models.linear import EPSILON, Linear, resolution, unexplained
from jaxsr.models.linear_operator import Mixing, mix
from jaxsr.models.separation import separate

EXACT = 1e-9  # of the signal: data written to ten digits or more is fitted this well
MOST_OFFSET = 10  # times the variation: more of an offset does not count as the target's size
LAST_DIGITS = 4 * EPSILON  # of the target itself: the rounding of a few operations at its size


class Fitting(NamedTuple):
    """The problem of minimising the mean of `|weights * (formula(X) - y)|`, or of its square."""

    formula: Formula
    X: np.ndarray  # (columns, rows)
    y: np.ndarray
    weights: np.ndarray
    absolute: bool
    bounds: np.ndarray  # (2, constants)
    mixing: Mixing | None = None  # applied to the formula's values before they are compared with y

    @property
    def power(self) -> int:
        return 1 if self.absolute else 2

    @property
    def tolerance(self) -> float:
        """The loss below which a fit counts as exact."""
        allowed = EXACT * np.abs(self.signal()) + LAST_DIGITS * np.abs(self.weights * self.y)
        return self._mean_loss(allowed)

    def at(self, constants: np.ndarray) -> "Fitting":
        return self._replace(formula=self.formula._replace(constants=constants))

    def predicted(self) -> np.ndarray:
        return mix(self.mixing, self.formula(self.X, self.X.shape[1]))

    def residuals(self) -> np.ndarray:
        """Weighted, and not finite where the formula is not defined."""
        with np.errstate(all="ignore"):
            return self.weights * (self.predicted() - self.y)

    def jacobian(self) -> np.ndarray:
        """Of the weighted residuals, as (constants, residuals)."""
        jacobian = mix(self.mixing, self.formula.jacobian(self.X, self.X.shape[1])) * self.weights
        return np.nan_to_num(jacobian, copy=False, posinf=0, neginf=0)

    def loss(self, constants: np.ndarray) -> float:
        """The mean weighted loss, which is infinite where the formula is not defined."""
        if np.isnan(constants).any():
            return np.inf
        return self._mean_loss(self.at(constants).residuals())

    def linearised(self) -> Linear:
        """The fit near its constants, for their errors."""
        return Linear(self.jacobian(), self.residuals(), self.signal(), 0, resolution(len(self.y)))

    def signal(self) -> np.ndarray:
        """What residuals are small beside: the weighted target, unless it is mostly an offset."""
        return min(self.weights * self.y, MOST_OFFSET * self.variation(), key=np.linalg.norm)

    def variation(self) -> np.ndarray:
        """The weighted target without its offset.

        A nonlinear formula also loses the trends that its fixed terms can follow, as `a*x` does in
        `a*x + b*sin(c*x)`. However large those are, they say nothing of the nonlinear constants.
        """
        baseline = np.ones((1, self.X.shape[1]))
        separated = separate(self.formula, self.X)
        if separated.nonlinear:
            baseline = np.vstack([baseline, separated.fixed_terms()])
        baseline = np.nan_to_num(baseline, posinf=0, neginf=0)
        return unexplained(self.weights * self.y, self.weights * mix(self.mixing, baseline))

    def rounding(self) -> np.ndarray:
        """A bound on the error that float64 leaves in each weighted value of the formula."""
        errors = rounding_error(self.formula, self.X)
        if self.mixing is None:
            return self.weights * errors
        matrix = self.mixing.matrix
        terms = np.count_nonzero(matrix, axis=2).max()
        errors = errors + terms * UNIT_ROUNDOFF * np.abs(self.formula(self.X, self.X.shape[1]))
        return self.weights * mix(self.mixing._replace(matrix=np.abs(matrix)), errors)

    def size(self, residuals: np.ndarray) -> float:
        """The root mean square or, for absolute loss, the mean magnitude. Either is a norm."""
        return self._mean_loss(residuals) ** (1 / self.power)

    def _mean_loss(self, residuals: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            loss = np.mean(np.abs(residuals) ** self.power)
        return float(loss) if np.isfinite(loss) else np.inf
