"""Fit a system to its trajectories by multiple shooting, with a shot from every sample.

The unknowns are the constants and the states at all nodes, and each leg has to end at the next
node. So a fit starts on the data, where a poor model cannot blow up and chaos cannot amplify an
error, and tightening the joints makes it the ordinary fit from each run's initial state.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxsr.data.noise import Noise
from jaxsr.data.runs import Runs
from jaxsr.data.signals import shortened
from jaxsr.expressions.postfix import Formula
from jaxsr.models.integration import Program, Solver
from jaxsr.models.linear import Linear, unit_rows

EXACT = 1e-6  # of a state's size: closer fits differ by how the data was integrated or rounded


class Shot(NamedTuple):
    """A system on the runs, linearised, with the nodes' own corrections projected out."""

    formula: Formula
    states: np.ndarray  # (nodes, states), corrected
    slopes: np.ndarray  # (nodes, states, constants)
    residuals: np.ndarray  # (rows + legs, states), weighted; the rows' come first
    jacobian: np.ndarray  # (constants, residuals)
    correction: float  # the size of that correction, on the scale of the loss
    sensitivity: float  # the log determinant for the nodes: the price of their freedom
    stiff: bool
    converged: bool = False

    @property
    def squares(self) -> np.ndarray:
        return np.sum(self.residuals**2, axis=0)

    @property
    def loss(self) -> float:
        return float(self.squares.sum())


class Shooting:
    """Runs with their weights. `signal` is the estimate of the states that the noise follows.

    A joint is `tightness` times as precise as a measurement; by default it is rigid in effect.
    """

    def __init__(
        self, runs: Runs, noise: Noise, signal: np.ndarray, tightness: float | None = None
    ) -> None:
        self.runs, self.scale, self.legs = runs, runs.scale, runs.legs
        self.present = ~np.isnan(runs.Y)
        typical = np.sqrt(np.mean(noise.at(signal) ** 2, axis=0))
        self.noise = noise._replace(level=noise.level * np.maximum(EXACT * self.scale / typical, 1))
        self.signal, self.sigma = signal, self.noise.at(signal)
        self.weights = self.present / self.sigma[runs.node]
        if runs.sigma is not None:
            self.weights *= np.nan_to_num(np.nanmedian(runs.sigma, axis=0) / runs.sigma)
        rigid = np.clip(30 * np.bincount(runs.run).max(), 1e3, 3e4)
        self.joints = (tightness or rigid) / self.sigma[self.legs + 1]
        self.free = np.ones(signal.shape, bool)
        self.free[runs.firsts] = np.isnan(runs.known)
        self.least = np.minimum(self.scale, 100 * noise.floor)  # the size that the solver resolves
        self.tolerance = float(np.clip(1e-3 * np.min(typical / self.scale), 1e-9, 1e-5))

    @property
    def counts(self) -> np.ndarray:
        return self.present.sum(axis=0)

    def variances(self, shot: Shot) -> np.ndarray:
        """Each state's mean squared residual in units of its noise, at least that of exact data."""
        least = (EXACT * self.scale) ** 2 / np.mean(self.sigma**2, axis=0)
        return np.maximum(shot.squares / np.maximum(self.counts, 1), least)

    def linear(self, shot: Shot) -> Linear:
        rows = np.vstack([self.present, np.ones_like(self.joints, bool)]).ravel()
        target = self.weights * np.nan_to_num(self.runs.Y)
        return Linear(shot.jacobian[:, rows], shot.residuals.ravel()[rows], target, self.free.sum())

    def fit(
        self,
        formula: Formula,
        states: np.ndarray,
        bounds: np.ndarray,
        stiff: bool = False,
        iterations: int = 15,
        goal: float = np.inf,
        tolerance: float = 1e-4,
    ) -> Shot | None:
        """Levenberg-Marquardt, given up once `goal` is out of reach. None if it cannot start.

        If the system may be `stiff`, the implicit solver takes over once the explicit one fails.
        """
        formula = formula._replace(constants=np.clip(formula.constants, *bounds))
        best, spent = self.shoot(formula, states, False)
        if best is None and spent and stiff:
            best, _ = self.shoot(formula, states, True)
        if best is None:
            return None
        damping, before, by_ratio = 1e-9, states, False
        for _ in range(iterations):
            step, promise = _step(best, bounds, damping)
            gain = promise if damping <= 1e-9 else _step(best, bounds, 1e-9)[1]
            if promise + best.correction <= tolerance * best.loss + 1e-9:
                return best._replace(converged=True)
            if best.loss - 1.5 * gain - best.correction > goal or damping > 1e3:
                break
            constants = np.clip(best.formula.constants + step, *bounds)
            moved = best.states + best.slopes @ (constants - best.formula.constants)
            if by_ratio:
                constants = np.clip(_by_ratio(best.formula.constants, constants), *bounds)
            moved -= (best.states - before) * damping / (1 + damping)
            trial, spent = self.shoot(formula._replace(constants=constants), moved, best.stiff)
            if trial is None and spent and stiff and not best.stiff:
                trial, _ = self.shoot(formula._replace(constants=constants), moved, True)
            # A loss is only as good as the linearisation, so a large correction counts against it.
            if trial and trial.loss + trial.correction / 4 < best.loss + best.correction / 4:
                best, before, damping = trial, moved, max(damping / 10, 1e-9)
            elif promise + best.correction < 1e-6 * (1 + best.loss):
                break
            else:
                damping = max(damping * (10 if damping > 1e-3 else 50), 1e-5)
                by_ratio = not by_ratio
        return best._replace(converged=best.correction < 1e-2 * best.loss + 1e-2)

    def shoot(self, formula: Formula, states: np.ndarray, stiff: bool) -> tuple[Shot | None, bool]:
        """Integrate every leg and linearise. Also say whether a failure was for want of steps."""
        runs, legs, joints = self.runs, self.legs, self.joints
        (nodes, n), count = states.shape, len(formula.constants)
        states = states.copy()
        states[~self.free] = runs.known[~np.isnan(runs.known)]
        program = Program.of(formula, n, runs.amounts)
        solver = Solver(program, self.least, self.tolerance, stiff, 600 + 4 * len(legs))
        ends, spent = solver.integrate_each(
            formula.constants, states[legs], runs.inputs[legs], runs.spans[legs]
        )
        if not np.abs(ends[:, :, : 1 + n + count]).max() < 1e100:
            return None, spent
        # Column 0 is a residual, and the others are its slopes in the constants.
        gaps = -np.concatenate([ends[:, :, :1], ends[:, :, 1 + n : 1 + n + count]], axis=2)
        gaps[:, :, 0] += states[legs + 1]
        gaps *= joints[:, :, None]
        flow = joints[:, :, None] * ends[:, :, 1 : 1 + n] * self.free[legs, None]
        errors = self.weights * (states[runs.node] - np.nan_to_num(runs.Y))

        precision, right = np.zeros((nodes, n)), np.zeros((nodes, n, 1 + count))
        np.add.at(precision, runs.node, self.weights**2)
        np.add.at(right[:, :, 0], runs.node, self.weights * errors)
        right[legs + 1] += joints[:, :, None] * gaps
        right[legs] -= flow.swapaxes(1, 2) @ gaps
        diagonal = precision + 1e-6 / self.scale**2
        diagonal[legs + 1] += joints**2
        columns = np.zeros((nodes, 3 * n, n))
        columns[legs, :n], columns[legs, n : 2 * n] = (
            flow.swapaxes(1, 2) @ flow,
            -joints[:, :, None] * flow,
        )
        own = np.arange(n)
        columns[:, own, own] = (columns[:, own, own] + diagonal) * (1 + 1e-13)
        band = columns[:, np.arange(2 * n)[:, None] + own, own].swapaxes(0, 1).reshape(2 * n, -1)
        sides = (right * self.free[:, :, None]).reshape(nodes * n, -1)
        try:
            factor = linalg.cholesky_banded(band, lower=True, check_finite=False)
        except linalg.LinAlgError:
            return None, False
        moves = -linalg.cho_solve_banded((factor, True), sides, check_finite=False).reshape(
            nodes, n, -1
        )
        measured = self.weights[:, :, None] * moves[runs.node]
        measured[:, :, 0] += errors
        table = np.vstack(
            [measured, gaps + joints[:, :, None] * moves[legs + 1] - flow @ moves[legs]]
        )
        if not np.abs(table).max() < 1e100:
            return None, False
        return Shot(
            formula,
            states + moves[:, :, 0],
            moves[:, :, 1:],
            table[:, :, 0],
            table[:, :, 1:].reshape(table.shape[0] * n, count).T,
            float(np.sum((moves[:, :, 0] / self.sigma) ** 2)),
            float(2 * np.log(factor[0]).sum()),
            stiff,
        ), False

    def between(self, shot: Shot, node: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The states that far along the legs from those nodes, as (states, points)."""
        runs = self.runs
        inputs = shortened(runs.inputs[node], 0 * share, share)
        solver = Solver(
            Program.of(shot.formula, len(self.scale), runs.amounts),
            self.least,
            self.tolerance,
            shot.stiff,
        )
        return solver.integrate_each(
            shot.formula.constants, shot.states[node], inputs, share * runs.spans[node]
        )[0][:, :, 0].T


def _step(shot: Shot, bounds: np.ndarray, damping: float) -> tuple[np.ndarray, float]:
    """The damped Gauss-Newton step of the constants that can move, and its promised gain."""
    constants, residuals = shot.formula.constants, shot.residuals.ravel()
    unit, norms = unit_rows(shot.jacobian)
    gradient = unit @ residuals
    pressed = np.where(gradient > 0, constants <= bounds[0], constants >= bounds[1])
    moving = (norms > 0) & ~pressed & (bounds[0] < bounds[1])
    gram, step = unit[moving] @ unit[moving].T, np.zeros(len(constants))
    scaled = -np.linalg.solve(gram + damping * np.eye(len(gram)), gradient[moving])
    step[moving] = scaled / norms[moving]
    return step, float(-scaled @ (2 * gradient[moving] + gram @ scaled))


def _by_ratio(constants: np.ndarray, stepped: np.ndarray) -> np.ndarray:
    """A step that agrees to first order and keeps to the curved valley of a product or a ratio."""
    shares = (stepped - constants) / np.where(constants == 0, np.inf, constants)
    return np.where(shares < 0, constants / (1 + np.abs(shares)), stepped)
