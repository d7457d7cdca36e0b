"""The model of runs: each observation is a state of the system, integrated from its run's start.

`Trajectories` offers that model to the likelihood. `fit_answer` is the answer's own fit: to every
run, to full precision, and then integrated from each start alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import RunDataset
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula
from jaxsr.fit.estimate import estimate
from jaxsr.fit.shooting import INTEGRATION_TOLERANCES, Shooting, ShootingSolution
from jaxsr.models.amounts import singular_at_zero
from jaxsr.models.likelihood import Errors, LeastSquares, Likelihood
from jaxsr.models.linear import Linear
from jaxsr.models.outliers import confirmed
from jaxsr.models.simulation import integrate

ITERATIONS = 30
FINAL_ITERATIONS = 100
FINAL_TOLERANCE = 1e-10  # of the loss
FINER_INTEGRATION = 100  # times the search's, in the last fit
ABSOLUTE_REWEIGHTINGS = 12
SOFTNESS = 1e-2  # of the mean residual, within which absolute loss is taken for quadratic
TRACE = 1e-9  # of a state's size


class Path(NamedTuple):
    """A system on the runs."""

    solution: ShootingSolution
    predicted: np.ndarray
    leverage: np.ndarray

    @classmethod
    def of(cls, shooting: Shooting, solution: ShootingSolution) -> "Path":
        return cls(solution, shooting.dataset.observe(solution.states), shooting.leverage(solution))


@dataclass(frozen=True)
class Trajectories:
    """Fits one system by multiple shooting.

    Attributes:
        sound: A good fit to go back to. One noise level for states of very different sizes lets
            the small ones go astray, and a fit under other weights should not start from there.
    """

    dataset: RunDataset
    bounds: np.ndarray  # (2, constants)
    sound: Path
    absolute: bool = False

    def solve(self, start: Path, problem: LeastSquares) -> Path:
        """The local optimum, or the start if the system cannot be integrated from there."""
        path = min(start, self.sound, key=lambda each: _loss(each, problem))
        if not self.absolute:
            return self._fit(path, problem)
        for _ in range(ABSOLUTE_REWEIGHTINGS):
            path = self._fit(path, _for_absolute_loss(problem, path.predicted))
        return path._replace(leverage=np.full_like(path.leverage, path.leverage.mean()))

    def _fit(self, start: Path, problem: LeastSquares) -> Path:
        formula, states = start.solution[:2]
        shooting = Shooting(self.dataset, problem, states)
        solution = shooting.fit(formula, states, self.bounds, start.solution.stiff, ITERATIONS)
        return start if solution is None else Path.of(shooting, solution)


class Answer(NamedTuple):
    formula: Formula
    errors: Errors
    linear: Linear
    states: np.ndarray  # (nodes, states), integrated from each run's start alone


def fit_answer(
    dataset: RunDataset,
    likelihood: Likelihood,
    formula: Formula,
    bounds: np.ndarray,
    states: np.ndarray,
    assumed: Errors,
) -> Answer:
    """The maximum-likelihood fit, from those constants and states and the `assumed` errors.

    An amount's start is held at zero if it would fall below, where the law may not exist.

    Raises:
        SimulationError: If the system does not hold over every run.
    """
    runs = dataset.runs
    shooting, solution, errors = _maximised(dataset, likelihood, formula, bounds, states, assumed)
    overdrawn = (solution.states[runs.firsts] < 0) & np.isnan(runs.known_starts)
    overdrawn &= singular_at_zero(formula, dataset.observables) & runs.amounts
    if overdrawn.any():
        # A rate such as `x**0.5` never leaves zero, but does leave a trace.
        for level in (0, TRACE * dataset.scale):
            held = dataset.with_runs(known_starts=np.where(overdrawn, level, runs.known_starts))
            answer = fit_answer(held, likelihood, solution.formula, bounds, solution.states, errors)
            if np.all(np.abs(answer.states - solution.states) < 3 * shooting.sigma):
                break
        return answer

    linear = shooting.linear(solution)
    return Answer(solution.formula, errors, linear, simulated(dataset, solution))


def simulated(dataset: RunDataset, solution: ShootingSolution) -> np.ndarray:
    """The states at the nodes when each run is integrated from its start alone."""
    runs = dataset.runs
    starts = solution.states[runs.firsts]
    return integrate(
        solution.formula,
        dataset.scale,
        runs.t,
        runs.inputs,
        runs.firsts,
        starts,
        stiff=solution.stiff,
    )


def _maximised(
    dataset: RunDataset,
    likelihood: Likelihood,
    formula: Formula,
    bounds: np.ndarray,
    states: np.ndarray,
    assumed: Errors,
) -> tuple[Shooting, ShootingSolution, Errors]:
    """The last least-squares problem, its solution, and what the residuals say of the noise."""
    problem = assumed.least_squares(dataset.observations, dataset.observe(states))
    shooting = Shooting(dataset, problem, states)
    path = Path.of(shooting, _converged(shooting, formula, states, bounds))

    # The residuals of an exact fit are the integrator's, and say nothing of any noise.
    if likelihood.family != "given" and shooting.is_exact(path.solution).all():
        plain = True
        found = likelihood.errors(dataset, path.predicted, path.leverage, assumed.outliers, plain)
        outliers = confirmed(dataset, path.predicted, found)
        problem = assumed._replace(outliers=outliers).least_squares(
            dataset.observations, path.predicted
        )
    else:
        model = Trajectories(dataset, bounds, path, likelihood.absolute)
        fits = [estimate(model, likelihood, path, assumed.outliers)]
        if fits[0].errors.outliers.any():
            # Suspects were left out on a smoother's word, and have to pay their price afresh.
            fits.append(estimate(model, likelihood, fits[0].solution))
        path, found, _ = min(fits, key=lambda fit: fit.errors.score)
        problem = found.least_squares(dataset.observations, path.predicted)
        outliers = found.outliers
        plain = found.price == 0

    shooting = Shooting(dataset, problem, path.solution.states)
    if likelihood.absolute:
        # The errors follow from the plain weights, at the optimum of the absolute loss.
        solution = shooting.fit(*path.solution[:2], bounds, True, iterations=0) or path.solution
        misses = shooting.weights * (path.predicted - problem.targets)
        residuals = np.pad(misses, (0, len(solution.residuals) - len(misses)))
        solution = solution._replace(states=path.solution.states, residuals=residuals)
    else:
        solution = _converged(shooting, *path.solution[:2], bounds, precisely=True)
    predicted = dataset.observe(solution.states)
    return shooting, solution, likelihood.errors(dataset, predicted, path.leverage, outliers, plain)


def _converged(
    shooting: Shooting,
    formula: Formula,
    states: np.ndarray,
    bounds: np.ndarray,
    precisely: bool = False,
) -> ShootingSolution:
    usual = shooting.integration_tolerance
    finer = max(usual / FINER_INTEGRATION, INTEGRATION_TOLERANCES[0])
    effort = {"tolerance": FINAL_TOLERANCE} if precisely else {}
    # Many amounts that run out can use up the steps at the finer tolerance.
    for tolerance in sorted({finer, usual}) if precisely else [usual]:
        shooting.integration_tolerance = tolerance
        if solution := shooting.fit(formula, states, bounds, True, FINAL_ITERATIONS, **effort):
            return solution
    raise SimulationError("the equations cannot be integrated between some two samples")


def _loss(path: Path, problem: LeastSquares) -> float:
    return float(np.sum((problem.weights * (path.predicted - problem.targets)) ** 2))


def _for_absolute_loss(problem: LeastSquares, predicted: np.ndarray) -> LeastSquares:
    """The least-squares problem that has the absolute loss's gradient at these predictions."""
    sizes = np.abs(problem.weights * (predicted - problem.targets))
    sizes /= sizes.mean() + 1e-12
    return problem._replace(weights=problem.weights / np.sqrt(np.maximum(sizes, SOFTNESS)))
