"""Fit a system to its trajectories by multiple shooting, with an interval from every sample.

The unknowns are the constants and the states at all nodes, and a continuity constraint asks each
interval to end at the next node. So a fit starts on the data, where a poor model cannot blow up
and chaos cannot amplify an error. The constraints are weighted residuals, and tightening them
makes this the ordinary fit from each run's initial state.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxsr.data.dataset import RunDataset
from jaxsr.data.observations import MEASURED
from jaxsr.data.signals import shortened
from jaxsr.expressions.postfix import Formula
from jaxsr.models.integration import Program, Solver
from jaxsr.models.likelihood import LeastSquares
from jaxsr.models.linear import Linear, unit_rows
from jaxsr.models.readings import node_deviations

EXACT = 1e-6  # of a state's size: closer fits differ by how the data was integrated or rounded
NEARLY_EXACT = 30  # times that
# The gaps of a run add up, so a long one needs tighter constraints to be continuous in effect.
# Beyond the upper limit the banded solve loses its digits.
TIGHTNESS_PER_NODE = 30
RIGID = (1e3, 3e4)
INTEGRATION_SHARE = 1e-3  # the integrator's tolerance, as a share of the relative noise
INTEGRATION_TOLERANCES = (1e-9, 1e-5)
STEPS_PER_FIT, STEPS_PER_INTERVAL = 600, 4  # more make a candidate stiff, or not worth its time
RIDGE = 1e-6  # on a node's move in units of the state's size, for those that nothing determines
OVERFLOW = 1e100
LEAST_DAMPING, MOST_DAMPING = 1e-9, 1e3
OPTIMISM = 1.5  # a fit may gain this many times what its linearisation promises


class ShootingSolution(NamedTuple):
    """A system on the runs, linearised, with the nodes' own corrections projected out."""

    formula: Formula
    states: np.ndarray  # (nodes, states), corrected
    sensitivities: np.ndarray  # (nodes, states, constants)
    residuals: np.ndarray  # weighted: the observations', and then the constraints'
    jacobian: np.ndarray  # (constants, residuals)
    squares: np.ndarray  # the sum of each state's squared residuals
    correction: float  # the size of the nodes' correction, on the scale of the loss
    factor: np.ndarray  # the Cholesky factor of the nodes' normal equations, as a band
    stiff: bool
    converged: bool = False

    @property
    def loss(self) -> float:
        return float(self.squares.sum())

    @property
    def log_determinant(self) -> float:
        """Of the nodes' normal equations: the price of their freedom."""
        return float(2 * np.log(self.factor[0]).sum())

    @property
    def merit(self) -> float:
        """A loss is only as good as its linearisation, so a large correction counts against it."""
        return self.loss + self.correction / 4


class Shooting:
    """One weighted least-squares problem on the runs, for any system."""

    def __init__(
        self,
        dataset: RunDataset,
        problem: LeastSquares,
        states: np.ndarray,
        tightness: float | None = None,
    ) -> None:
        """`states` is any estimate of them at the nodes.

        A constraint is `tightness` times as precise as a measurement, and by default rigid.
        """
        self.dataset = dataset
        runs = dataset.runs
        observations = dataset.observations
        scale = dataset.scale
        self.origins = runs.origins
        self.inputs = runs.inputs[self.origins]
        self.durations = runs.durations[self.origins]

        sigma = node_deviations(dataset, problem, states)
        typical = np.sqrt(np.mean(sigma**2, axis=0))
        self.widening = widening = np.maximum(EXACT * scale / typical, 1)
        self.targets = problem.targets
        self.weights = problem.weights / widening[observations.observable]
        self.measured = (problem.weights > 0) & (observations.censored == MEASURED)
        # A censored reading counts for its share of a measurement's weight.
        shares = np.minimum((problem.weights * dataset.observe(sigma)) ** 2, 1)
        self.counts = dataset.totals(np.where(self.measured, 1, shares))
        self.least_variances = np.minimum(EXACT * scale / typical, 1) ** 2

        # A state that the weights all but ignore still has to be continuous.
        self.sigma = np.minimum(sigma * widening, scale)
        rigid = np.clip(TIGHTNESS_PER_NODE * np.bincount(runs.run).max(), *RIGID)
        self.constraint_weights = (tightness or rigid) / self.sigma[self.origins + 1]
        self.free = np.ones(states.shape, bool)
        self.free[runs.firsts] = np.isnan(runs.known_starts)

        # Noise that shrinks with a state asks the integrator to resolve its small values too.
        self.resolved = scale * np.minimum(100 * sigma.min(axis=0) / typical, 1)
        share = INTEGRATION_SHARE * np.min(typical / scale)
        self.integration_tolerance = float(np.clip(share, *INTEGRATION_TOLERANCES))

        self._cells = observations.point * len(scale) + observations.observable
        self._precision = self._at_nodes(self.weights**2) + RIDGE / scale**2
        self._precision[self.origins + 1] += self.constraint_weights**2

    def fit(
        self,
        formula: Formula,
        states: np.ndarray,
        bounds: np.ndarray,
        may_be_stiff: bool = False,
        iterations: int = 15,
        goal: float = np.inf,
        tolerance: float = 1e-4,
    ) -> ShootingSolution | None:
        """Levenberg-Marquardt from those constants and states. None if it cannot start.

        It gives up once a loss of `goal` is out of reach. If the system `may_be_stiff`, the
        implicit solver takes over when the explicit one runs out of steps.
        """
        solver = self._solver(formula, False)

        def linearise(constants: np.ndarray, states: np.ndarray) -> ShootingSolution | None:
            nonlocal solver
            system = formula._replace(constants=constants)
            solution, out_of_steps = self._shoot(solver, system, states)
            if out_of_steps and may_be_stiff and not solver.stiff:
                solution, _ = self._shoot(replace(solver, stiff=True), system, states)
            return solution

        best = linearise(np.clip(formula.constants, *bounds), states)
        if best is None:
            return None
        damping = LEAST_DAMPING
        uncorrected = states
        by_ratio = False
        for _ in range(iterations):
            step, promise = _step(best, bounds, damping)
            if promise + best.correction <= tolerance * best.loss + 1e-9:
                return best._replace(converged=True)
            most = promise if damping <= LEAST_DAMPING else _step(best, bounds, LEAST_DAMPING)[1]
            if best.loss - OPTIMISM * most - best.correction > goal or damping > MOST_DAMPING:
                break

            before = best.formula.constants
            constants = np.clip(before + step, *bounds)
            moved = best.states + best.sensitivities @ (constants - before)
            moved -= (best.states - uncorrected) * damping / (1 + damping)
            if by_ratio:
                constants = np.clip(_by_ratio(before, constants), *bounds)
            if best.stiff != solver.stiff:
                solver = replace(solver, stiff=best.stiff)
            trial = linearise(constants, moved)

            if trial and trial.merit < best.merit:
                best = trial
                uncorrected = moved
                damping = max(damping / 10, LEAST_DAMPING)
            elif promise + best.correction < 1e-6 * (1 + best.loss):
                break
            else:
                damping = max(damping * (10 if damping > 1e-3 else 50), 1e-5)
                by_ratio = not by_ratio
        return best._replace(converged=best.correction < 1e-2 * (best.loss + 1))

    def variances(self, solution: ShootingSolution) -> np.ndarray:
        """Each state's mean squared residual in units of its noise, at least that of exact data."""
        return np.maximum(solution.squares / np.maximum(self.counts, 1), self.least_variances)

    def is_exact(self, solution: ShootingSolution) -> np.ndarray:
        """Whether each state is fitted about as closely as the integration allows."""
        return self.variances(solution) < NEARLY_EXACT**2 * self.least_variances

    def linear(self, solution: ShootingSolution) -> Linear:
        """For the constants' errors. Censored readings leave no residual to tell of the noise."""
        constraints = np.ones(self.constraint_weights.size, bool)
        return Linear(
            jacobian=solution.jacobian[:, np.append(self.weights > 0, constraints)],
            residuals=solution.residuals[np.append(self.measured, constraints)],
            target=self.weights * self.targets,
            others=int(self.free.sum()),
        )

    def leverage(self, solution: ShootingSolution) -> np.ndarray:
        """How far each prediction follows its observation, through the starts and the constants."""
        runs = self.dataset.runs
        nodes, n = solution.states.shape
        free = self.free[runs.firsts]
        sides = np.zeros((nodes, n, n))
        sides[runs.firsts] = np.diag(1 / self.dataset.scale) * free[:, None]
        # Each state's covariance with the start of its run, and then that start's own.
        with_start = _solve_banded(solution.factor, sides)
        of_start = with_start[runs.firsts] / self.dataset.scale[:, None]
        of_start += np.eye(n) * ~free[:, None]
        sizes = np.sqrt(np.abs(np.diagonal(of_start, axis1=1, axis2=2))) + 1e-300
        inverses = np.linalg.pinv(of_start / sizes[:, None] / sizes[:, :, None], 1e-12)
        run = runs.run[self.dataset.observations.point]
        rows = self.weights[:, None] * self.dataset.observe(with_start) / sizes[run]
        leverage = np.einsum("oi,oij,oj->o", rows, inverses[run], rows)

        if len(solution.jacobian):
            unit = unit_rows(solution.jacobian)[0]
            directions, singular, _ = np.linalg.svd(unit.T, full_matrices=False)
            leverage += np.sum(directions[: len(leverage), singular > 1e-9] ** 2, axis=1)
        return np.clip(leverage, 0, 1)

    def between(
        self, solution: ShootingSolution, node: np.ndarray, share: np.ndarray
    ) -> np.ndarray:
        """The states that far along the intervals from those nodes, as (states, points)."""
        runs = self.dataset.runs
        solver = replace(self._solver(solution.formula, solution.stiff), max_steps=Solver.max_steps)
        ends, _ = solver.integrate_each(
            solution.formula.constants,
            solution.states[node],
            shortened(runs.inputs[node], np.zeros_like(share), share),
            share * runs.durations[node],
        )
        return ends[:, :, 0].T

    def _solver(self, formula: Formula, stiff: bool) -> Solver:
        program = Program.of(formula, len(self.resolved), self.dataset.runs.amounts)
        steps = STEPS_PER_FIT + STEPS_PER_INTERVAL * len(self.origins)
        return Solver(program, self.resolved, self.integration_tolerance, stiff, steps)

    def _shoot(
        self, solver: Solver, formula: Formula, states: np.ndarray
    ) -> tuple[ShootingSolution | None, bool]:
        """Integrate every interval and linearise. Also say if a failure was for want of steps."""
        known = self.dataset.runs.known_starts
        states = states.copy()
        states[~self.free] = known[np.isfinite(known)]
        ends, out_of_steps = solver.integrate_each(
            formula.constants, states[self.origins], self.inputs, self.durations
        )
        if not np.abs(ends).max() < OVERFLOW:
            return None, out_of_steps
        return self._condense(formula, states, ends, solver.stiff), False

    def _condense(
        self, formula: Formula, states: np.ndarray, ends: np.ndarray, stiff: bool
    ) -> ShootingSolution | None:
        """Eliminate the nodes from the linearised problem, by one banded solve.

        On the last axis of the arrays here, entry 0 is a residual or a node's move, and the others
        are its derivatives in the constants.
        """
        origins = self.origins
        n = states.shape[1]
        tight = self.constraint_weights[:, :, None]
        gaps = -np.delete(ends, np.s_[1 : 1 + n], axis=2)
        gaps[:, :, 0] += states[origins + 1]
        gaps *= tight
        flow = tight * ends[:, :, 1 : 1 + n] * self.free[origins, None]
        misses = self.weights * (self.dataset.observe(states) - self.targets)

        gradient = np.zeros((*states.shape, gaps.shape[2]))
        gradient[:, :, 0] = self._at_nodes(self.weights * misses)
        gradient[origins + 1] += tight * gaps
        gradient[origins] -= flow.swapaxes(1, 2) @ gaps
        try:
            factor = linalg.cholesky_banded(self._band(flow), lower=True, check_finite=False)
        except linalg.LinAlgError:
            return None
        moves = -_solve_banded(factor, gradient * self.free[:, :, None])

        observed = self.weights[:, None] * self.dataset.observe(moves)
        observed[:, 0] += misses
        gaps += tight * moves[origins + 1] - flow @ moves[origins]
        table = np.vstack([observed, gaps.reshape(-1, gaps.shape[2])])
        if not np.abs(table).max() < OVERFLOW:
            return None
        return ShootingSolution(
            formula=formula,
            states=states + moves[:, :, 0],
            sensitivities=moves[:, :, 1:],
            residuals=table[:, 0],
            jacobian=table[:, 1:].T,
            squares=self.dataset.totals(observed[:, 0] ** 2) + np.sum(gaps[:, :, 0] ** 2, axis=0),
            correction=float(np.sum((moves[:, :, 0] / self.sigma) ** 2)),
            factor=factor,
            stiff=stiff,
        )

    def _band(self, flow: np.ndarray) -> np.ndarray:
        """The nodes' block tridiagonal normal matrix, in LAPACK's lower band storage."""
        nodes, n = self._precision.shape
        # Each node's block column: its own block, the one below, and zeros for the band's corner.
        columns = np.zeros((nodes, 3 * n, n))
        columns[self.origins, :n] = flow.swapaxes(1, 2) @ flow
        columns[self.origins, n : 2 * n] = -self.constraint_weights[:, :, None] * flow
        own = np.arange(n)
        columns[:, own, own] = (columns[:, own, own] + self._precision) * (1 + 1e-13)
        return columns[:, np.arange(2 * n)[:, None] + own, own].swapaxes(0, 1).reshape(2 * n, -1)

    def _at_nodes(self, values: np.ndarray) -> np.ndarray:
        """The sum of the observations' values for each node and state."""
        return np.bincount(self._cells, values, self.free.size).reshape(self.free.shape)


def _solve_banded(factor: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solve the nodes' normal equations for right sides of shape (nodes, states, sides)."""
    flat = sides.reshape(factor.shape[1], -1)
    return linalg.cho_solve_banded((factor, True), flat, check_finite=False).reshape(sides.shape)


def _step(
    solution: ShootingSolution, bounds: np.ndarray, damping: float
) -> tuple[np.ndarray, float]:
    """The damped Gauss-Newton step of the constants that can move, and its promised gain."""
    constants = solution.formula.constants
    lower, upper = bounds
    unit, norms = unit_rows(solution.jacobian)
    gradient = unit @ solution.residuals
    pressed = np.where(gradient > 0, constants <= lower, constants >= upper)
    moving = (norms > 0) & ~pressed & (lower < upper)
    gram = unit[moving] @ unit[moving].T
    scaled = -np.linalg.solve(gram + damping * np.eye(len(gram)), gradient[moving])
    step = np.zeros(len(constants))
    step[moving] = scaled / norms[moving]
    return step, float(-scaled @ (2 * gradient[moving] + gram @ scaled))


def _by_ratio(constants: np.ndarray, stepped: np.ndarray) -> np.ndarray:
    """A step that agrees to first order and keeps to the curved valley of a product or a ratio."""
    shares = (stepped - constants) / np.where(constants == 0, np.inf, constants)
    return np.where(shares < 0, constants / (1 + np.abs(shares)), stepped)
