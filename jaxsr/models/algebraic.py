"""The model of a table: each observation is the formula's value at its conditions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.expressions.postfix import Formula
from jaxsr.models.likelihood import LeastSquares
from jaxsr.models.linear import resolution, unit_rows

MOST_ITERATIONS = 30
TOLERANCE = 1e-4  # of the loss. This fit serves the likelihood; the answer is polished after it.
FIRST_DAMPING, MOST_DAMPING = 1e-4, 1e4  # once an undamped step has failed
SOFTNESS = 1e-3  # of the mean residual, within which absolute loss is taken for quadratic


class Curve(NamedTuple):
    """A formula on a table's rows."""

    formula: Formula
    predicted: np.ndarray
    leverage: np.ndarray


@dataclass(frozen=True)
class Algebraic:
    """Fits in NumPy: few steps from a good start, which need no compiled code for any formula."""

    dataset: Dataset
    bounds: np.ndarray  # (2, constants)
    absolute: bool = False
    tolerance: float = TOLERANCE

    def at(self, formula: Formula) -> Curve:
        """A formula as it is, before any fit has given the rows a leverage."""
        count = self.dataset.observations.count
        return Curve(formula, formula(self.dataset.conditions, count), np.zeros(count))

    def solve(self, start: Curve, problem: LeastSquares) -> Curve:
        """Levenberg-Marquardt within the bounds."""
        if not len(start.formula.constants):
            return start
        best = start
        loss = self._loss(best, problem)
        damping = 0.0
        for _ in range(MOST_ITERATIONS):
            linear = self._linearised(best, problem)
            best = best._replace(leverage=linear.leverage)
            if not linear.along @ linear.along > self.tolerance * linear.squares:
                break
            while damping < MOST_DAMPING:
                constants = np.clip(best.formula.constants + linear.step(damping), *self.bounds)
                trial = self.at(best.formula._replace(constants=constants))
                if (new := self._loss(trial, problem)) < loss:
                    break
                damping = max(30 * damping, FIRST_DAMPING)
            else:
                break
            best = trial._replace(leverage=linear.leverage)
            loss = new
            damping /= 30
        return best

    def _loss(self, curve: Curve, problem: LeastSquares) -> float:
        residuals = problem.weights * np.abs(curve.predicted - problem.targets)
        return float(np.sum(residuals if self.absolute else residuals**2))

    def _linearised(self, curve: Curve, problem: LeastSquares) -> "_Linearised":
        weights = problem.weights
        residuals = weights * (curve.predicted - problem.targets)
        if self.absolute:
            size = np.abs(residuals)
            factors = np.maximum(size, SOFTNESS * size.mean() + 1e-300) ** -0.5
            weights = weights * factors
            residuals = residuals * factors
        constants = curve.formula.constants
        jacobian = curve.formula.jacobian(self.dataset.conditions, len(weights)) * weights
        unit, norms = unit_rows(jacobian)
        lower, upper = self.bounds
        pressed = np.where(unit @ residuals > 0, constants <= lower, constants >= upper)
        unit[pressed] = 0
        rows, sizes, axes = np.linalg.svd(unit.T, full_matrices=False)
        seen = sizes > resolution(len(weights))
        leverage = np.sum(rows[:, seen] ** 2, axis=1)
        # A constant that has run off to where it does nothing has still been spent on the rows.
        # Fits of one formula compare only if they are charged for as many.
        slack = (weights > 0) - leverage
        spent = np.sum(lower < upper) - seen.sum()
        leverage += slack * min(spent / max(slack.sum(), 1), 1)
        return _Linearised(
            along=residuals @ rows[:, seen],
            sizes=sizes[seen],
            axes=axes[seen] / np.where(norms > 0, norms, np.inf),
            leverage=np.full_like(leverage, leverage.mean()) if self.absolute else leverage,
            squares=float(residuals @ residuals),
        )


class _Linearised(NamedTuple):
    """The weighted Jacobian by its singular values, which serve every damping."""

    along: np.ndarray  # the residuals' component along each singular vector
    sizes: np.ndarray
    axes: np.ndarray  # (singular values, constants)
    leverage: np.ndarray
    squares: float

    def step(self, damping: float) -> np.ndarray:
        return -(self.along * self.sizes / (self.sizes**2 + damping)) @ self.axes
