"""Levenberg-Marquardt from many points in lockstep, for a model that predicts them side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsr.fit.normal_equations import Arrow, Jacobian, Normal
from jaxsr.models.likelihood import LeastSquares

# From each experiment's constants (trials, experiments, constants) to (trials, observations,
# layers): each prediction, and then its derivatives in its own experiment's constants.
Predict = Callable[[np.ndarray], np.ndarray]

FIRST_DAMPING = 0.03  # as a share of the loss, which keeps a first step within a factor of 20
LEAST_DAMPING, MOST_DAMPING = 1e-12, 1e4
# On a logarithmic scale the gradient is itself a curvature, which Gauss-Newton leaves out. This
# share of it lets a constant approach zero, or come back from there, in orderly steps.
LOG_CURVATURE = 0.3
HELD = 1e30  # times the loss: the damping of an entry that presses on its bound
MEMORY = 0.8  # of the running mean of a trial's progress
SLOW = 0.03  # a relative change in the loss, below which a step tells of the residuals' curvature
FORGET = 0.6  # the share of that curvature that outlives any other step
WILD = 1e60  # a weighted residual or derivative whose products would overflow


class Effort(NamedTuple):
    """When a descent ends."""

    iterations: int
    tolerance: float  # the share of the loss that a further step has to promise
    horizon: float = np.inf  # a trial ends if at its pace it needs more steps to catch the best
    damping: float = FIRST_DAMPING


class Trials(NamedTuple):
    """Points with their linearisations. The loss is infinite where the model has no value."""

    points: np.ndarray
    loss: np.ndarray
    normal: Normal

    def of(self, chosen: np.ndarray) -> "Trials":
        return Trials(self.points[chosen], self.loss[chosen], self.normal.of(chosen))

    def joined(self, other: "Trials") -> "Trials":
        normal = Normal(*map(np.concatenate, zip(self.normal, other.normal, strict=True)))
        points = np.vstack([self.points, other.points])
        return Trials(points, np.append(self.loss, other.loss), normal)


@dataclass(frozen=True)
class Descent:
    """Minimises a least-squares problem plus `sum(precision * point**2)`."""

    arrow: Arrow
    predict: Predict
    problem: LeastSquares
    precision: np.ndarray  # of each entry: positive for a random deviation, and else zero
    accuracy: float  # the predictions' relative error

    @property
    def floor(self) -> float:
        """The loss below which fits differ only by the predictions' own error."""
        return float(np.sum((self.accuracy * self.problem.weights * self.problem.targets) ** 2))

    def linearised(self, points: np.ndarray) -> tuple[Trials, Jacobian, np.ndarray]:
        """The trials at those points, their Jacobians, and their predictions."""
        targets, weights = self.problem
        values = self.arrow.parameters.values(points)
        layers = self.predict(values)
        residuals = np.where(weights > 0, weights * (layers[:, :, 0] - targets), 0)
        loss = np.sum(residuals**2, axis=1) + points**2 @ self.precision
        loss[~(loss < WILD**2)] = np.inf
        residuals[loss == np.inf] = 0
        jacobian = self.arrow.jacobian(points, values, layers[:, :, 1:] * weights[:, None])
        for part in jacobian:
            part[~(np.abs(part) < WILD)] = 0
        normal = self.arrow.normal(jacobian, residuals)
        normal.gradient[:] += self.precision * points
        return Trials(points, loss, normal), jacobian, layers[:, :, 0]

    def at(self, points: np.ndarray) -> Trials:
        return self.linearised(points.copy())[0]

    def __call__(self, start: Trials, effort: Effort, best: float = np.inf) -> Trials:
        """The local optima from those trials. `best` is the loss that they have to catch."""
        trials = start.of(np.arange(len(start.loss)))
        points, loss, normal = trials
        floor = self.floor
        damping = np.full(len(loss), effort.damping)
        pace = np.ones(len(loss))
        curvature = np.zeros_like(normal.shared)
        live = np.flatnonzero(loss < np.inf)
        for _ in range(effort.iterations):
            if not len(live):
                break
            own = trials.of(live)
            own.normal.shared[:] += curvature[live]
            steps, promised = self._steps(own, damping[live])
            slight = promised <= effort.tolerance * (own.loss + floor)
            if slight.any():
                # Damping alone can make a step slight, as on a plateau.
                bolder = self._steps(own, np.minimum(damping[live], effort.tolerance) / 100)[1]
                slight &= bolder <= 10 * effort.tolerance * (own.loss + floor)
            going = ~slight & (damping[live] < MOST_DAMPING) & np.isfinite(promised)
            live = live[going]
            if not len(live):
                break
            new = self.at(self.arrow.parameters.moved(points[live], steps[going]))
            gain = (loss[live] - new.loss) / promised[going]
            better = new.loss < loss[live]
            progress = np.log((loss[live] + floor) / (np.minimum(new.loss, loss[live]) + floor))
            pace[live] = MEMORY * pace[live] + (1 - MEMORY) * np.minimum(progress, 1)
            secant = self._secant(trials.of(live), new, curvature[live])
            slow = np.abs(np.log((new.loss + floor) / (loss[live] + floor))) < SLOW
            curvature[live] = np.where(slow[:, None, None], secant, FORGET * curvature[live])
            change = np.select([~better, gain < 0.25, gain > 0.7], [6, 1.5, 0.2], 0.7)
            least = np.where(better, LEAST_DAMPING, promised[going] / loss[live] / 1e3)
            damping[live] = np.maximum(damping[live] * change, least)
            for kept, found in zip((points, loss, *normal), (*new[:2], *new.normal), strict=True):
                kept[live[better]] = found[better]
            behind = np.log((loss[live] + floor) / (min(best, loss.min()) + floor))
            live = live[~(behind > effort.horizon * pace[live])]
        return trials

    def deviations(self, trials: Trials) -> np.ndarray:
        """Each entry's standard error, with the noise estimated from the loss."""
        level = (trials.loss + self.floor) / np.count_nonzero(self.problem.weights)
        variances = self.arrow.variances(trials.normal, self.precision + 0 * trials.points)
        units = np.abs(self.arrow.parameters.units(trials.points))
        return units * np.sqrt(level[:, None] * variances)

    def _secant(self, old: Trials, new: Trials, curvature: np.ndarray) -> np.ndarray:
        """The curvature that Gauss-Newton leaves out of the shared entries, updated by a step.

        It is what keeps a fit with large residuals from zigzagging. The update is of rank one
        where the gradient changed by more than was expected, and elsewhere shrinks what there is.
        """
        arrow = self.arrow
        parameters = arrow.parameters
        units = parameters.units(old.points)
        ratios = parameters.units(new.points) / units
        steps = np.where(parameters.logarithmic, np.log(ratios), (new.points - old.points) / units)
        steps = np.nan_to_num(steps)
        gradient = new.normal.gradient / np.where(parameters.logarithmic, 1, ratios)
        change = (gradient - old.normal.gradient - self.precision * steps)[:, arrow.shared]
        step = steps[:, arrow.shared]
        for normal in (old.normal, new.normal):
            change -= (normal.shared @ step[..., None])[..., 0] / 2
            change -= np.einsum("tlks,tlk->ts", normal.cross, steps[:, arrow.local]) / 2
        expected = (curvature @ step[..., None])[..., 0]
        surplus = change - expected
        along = np.sum(step * surplus, axis=1)[:, None, None]
        grown = curvature + surplus[:, :, None] * surplus[:, None] / along
        share = np.sum(step * change, axis=1) / (np.sum(step * expected, axis=1) + 1e-300)
        shrunk = curvature * np.clip(share, FORGET, 1)[:, None, None]
        return np.nan_to_num(np.where(along > 0, grown, shrunk), posinf=0, neginf=0)

    def _steps(self, trials: Trials, damping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The damped steps, and by how much each should lower its loss."""
        parameters = self.arrow.parameters
        points, loss, normal = trials
        lower, upper = parameters.bounds
        uphill = normal.gradient * parameters.units(points) > 0
        held = np.where(uphill, points <= lower, points >= upper)
        size = (loss + self.floor)[:, None]
        added = np.where(held, HELD, damping[:, None]) * size
        added += LOG_CURVATURE * np.abs(normal.gradient) * parameters.logarithmic
        steps = np.where(held, 0, self.arrow.solve(normal, added + self.precision))
        return steps, np.sum(steps * (added * steps - normal.gradient), axis=1)
