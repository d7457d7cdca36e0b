"""A `Model` for anything that predicts its observations from each experiment's constants.

Random deviations are fitted with the constants, under a penalty. Their scatter is estimated by
restricted maximum likelihood in the linearised model (the iteration of Fellner and Schall).
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.fit.descent import Descent, Effort, Predict, Trials
from jaxsr.fit.estimate import Estimate, estimate
from jaxsr.fit.normal_equations import RIDGE, Arrow
from jaxsr.fit.refit import ACCURACY, Refitted
from jaxsr.models.algebraic import SOFTNESS
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.linear import Linear

FIRST_SCATTER = 0.3  # of random deviations
LEAST_SCATTER = 1e-4
SCATTER_ROUNDS = 30
SCATTER_SETTLED = 0.01  # of a scatter's logarithm
ABSOLUTE_ROUNDS = 20
RACE = 3  # steps at its pace in which a second start has to catch the first
NEAR_ZERO = 1e-3  # of a constant's fitted value
NEARBY = Effort(iterations=60, tolerance=1e-6, damping=1e-4)


class Solved(NamedTuple):
    """A model at a point. `precision` is that of the deviations, in the units of the weights."""

    point: np.ndarray
    predicted: np.ndarray
    leverage: np.ndarray
    scatter: np.ndarray  # for each constant, the standard deviation of its deviations
    precision: np.ndarray


@dataclass(frozen=True)
class SideBySide:
    dataset: Dataset
    arrow: Arrow
    predict: Predict
    accuracy: float  # the predictions' relative error
    likelihood: Likelihood
    effort: Effort = NEARBY
    # If set, the leverages add up to this, or the scores of fits would depend on the units.
    effective_unknowns: float | None = None

    @property
    def _unweighted(self) -> LeastSquares:
        values = self.dataset.observations.value
        return LeastSquares(values, np.ones(len(values)))

    def descent(self, problem: LeastSquares, precision: np.ndarray) -> Descent:
        return Descent(self.arrow, self.predict, problem, precision, self.accuracy)

    def at(self, point: np.ndarray) -> Solved:
        """A point as it is, before any fit has given the observations a leverage."""
        parameters = self.arrow.parameters
        predicted = self.predict(parameters.values(point[None]))[0, :, 0]
        scatter = np.full(len(parameters.each), FIRST_SCATTER)
        return Solved(point, predicted, np.zeros(len(predicted)), scatter, np.zeros(len(point)))

    def estimate(self, start: Solved, suspects: np.ndarray | None = None) -> Estimate[Solved]:
        """The local fit under the full likelihood."""
        parameters = self.arrow.parameters
        if not parameters.deviation.any():
            trials = self.descent(self._unweighted, start.precision).at(start.point[None])
            starts = np.count_nonzero(self.arrow.diagonal(trials.normal)[0, parameters.reported :])
            free = np.sum(np.less(*parameters.bounds)[: parameters.reported])
            held = replace(self, effective_unknowns=float(free + starts))
            return estimate(held, self.likelihood, start, suspects)
        # How closely the deviations follow the data depends on the noise, so it is held at first.
        for _ in range(2):
            errors = self.likelihood.errors(self.dataset, start.predicted, start.leverage)
            start = self.solve(
                start, errors.least_squares(self.dataset.observations, start.predicted)
            )
        held = replace(self, effective_unknowns=float(start.leverage.sum()))
        solution, errors, problem = estimate(held, self.likelihood, start, suspects)
        solution = self.solve(solution, problem)
        plain = errors.price == 0
        errors = self.likelihood.errors(
            self.dataset, solution.predicted, solution.leverage, errors.outliers, plain
        )
        return Estimate(solution, errors, problem)

    def solve(self, start: Solved, problem: LeastSquares) -> Solved:
        if not self.likelihood.absolute:
            return self._with_scatter(start, problem)
        targets, weights = problem
        for _ in range(ABSOLUTE_ROUNDS):
            size = weights * np.abs(start.predicted - targets)
            factors = np.maximum(size / (size.mean() + 1e-300), SOFTNESS) ** -0.5
            start = self._with_scatter(start, LeastSquares(targets, weights * factors))
        return start._replace(leverage=np.full(len(targets), start.leverage.mean()))

    def marginal(self, solution: Solved, problem: LeastSquares) -> float:
        """Roughly -2 log likelihood with the deviations integrated out, at any level of noise."""
        descent = self.descent(problem, solution.precision)
        trials = descent.at(solution.point[None])
        variances = self.arrow.variances(trials.normal, solution.precision[None])[0]
        unexplained = (solution.precision * variances)[self.arrow.parameters.deviation]
        misfit = np.count_nonzero(problem.weights) * np.log(trials.loss[0] + descent.floor)
        return float(misfit - np.sum(np.log(unexplained + 1e-300)))

    def refit(
        self, solution: Solved, constants: np.ndarray, bounds: np.ndarray, problem: LeastSquares
    ) -> Refitted:
        """A `Refit` round a solution, whose scatters stay as they are."""
        arrow = copy(self.arrow)
        arrow.parameters = parameters = arrow.parameters.within(bounds)
        point = np.append(constants, solution.point[parameters.reported :])
        # No logarithmic step leads away from zero.
        point = np.where(parameters.logarithmic & (point == 0), NEAR_ZERO * solution.point, point)
        # A profile's start is extrapolated, wildly along a flat direction, so it gets a second.
        profiled = not np.array_equal(parameters.bounds, self.arrow.parameters.bounds)
        points = np.clip([point, solution.point][: 1 + profiled], *parameters.bounds)
        effort = self.effort._replace(tolerance=ACCURACY / len(problem.targets))
        model = replace(self, arrow=arrow, effort=effort)
        if self.likelihood.absolute:
            point = model.solve(
                model.at(points[0])._replace(scatter=solution.scatter), problem
            ).point
        else:
            descent = model.descent(problem, solution.precision)
            trials = descent(descent.at(points), effort._replace(horizon=RACE))
            point = trials.points[np.argmin(trials.loss)]
        penalty = float(point**2 @ solution.precision)
        return Refitted(point[: parameters.reported], self.at(point).predicted, penalty)

    def linear(self, solution: Solved, problem: LeastSquares) -> Linear:
        """The fit in the reported entries, with the others projected out."""
        parameters = self.arrow.parameters
        descent = self.descent(problem, solution.precision)
        _, (shared, local), predicted = descent.linearised(solution.point[None])
        count, width = local.shape[1:]
        places = np.repeat(np.arange(count), width), self.arrow.local[self.arrow.label].ravel()
        spread = sparse.eye_array(len(parameters), format="csr")
        whole = sparse.coo_array((local.ravel(), places), (count, len(parameters)))
        whole = whole + sparse.csr_array(shared[0]) @ spread[self.arrow.shared]
        penalties = sparse.diags_array(np.sqrt(solution.precision), format="csr")
        whole = sparse.vstack([whole, penalties[np.flatnonzero(parameters.deviation)]], "csc")

        reported = whole[:, : parameters.reported].toarray()
        others = whole[:, parameters.reported :]
        squares = others.T @ others
        if others.shape[1]:
            ridge = sparse.diags_array(RIDGE * squares.diagonal() + 1e-200)
            reported -= others @ splu((squares + ridge).tocsc()).solve(others.T @ reported)
        units = parameters.units(solution.point)[: parameters.reported]
        jacobian = np.nan_to_num(reported / units, posinf=0, neginf=0).T

        targets, weights = problem
        telling = (weights > 0) & (self.dataset.observations.censored == MEASURED)
        penalised = (np.sqrt(solution.precision) * solution.point)[parameters.deviation]
        residuals = np.append((weights * (predicted[0] - targets))[telling], penalised)
        nuisances = int(np.count_nonzero(squares.diagonal()))
        return Linear(jacobian, residuals, weights * targets, nuisances)

    def _with_scatter(self, start: Solved, problem: LeastSquares) -> Solved:
        """The least-squares fit, in turn with the scatter of any random deviations."""
        parameters = self.arrow.parameters
        random = parameters.deviation
        solution = start
        for _ in range(SCATTER_ROUNDS):
            variance = self._noise_variance(solution, problem)
            precision = random * variance / solution.scatter[parameters.constant] ** 2
            descent = self.descent(problem, precision)
            trials = descent(descent.at(solution.point[None]), self.effort)
            if trials.loss[0] == np.inf:
                return start
            solution = self._solved(descent, trials, solution.scatter)
            if not random.any():
                break
            unexplained = precision * self.arrow.variances(trials.normal, precision[None])[0]
            sums = partial(np.bincount, parameters.constant[random], minlength=len(parameters.each))
            explained = sums(1 - unexplained[random])
            scatter = np.sqrt(sums(solution.point[random] ** 2) / np.maximum(explained, 1e-12))
            scatter = np.maximum(scatter, LEAST_SCATTER)
            # A scatter that explains next to nothing only creeps on towards zero.
            change = np.abs(np.log(scatter / solution.scatter)) * np.minimum(explained, 1)
            solution = solution._replace(scatter=scatter)
            if change.max() < SCATTER_SETTLED:
                break
        total = self.effective_unknowns
        if total is None or not solution.leverage.any():
            return solution
        leverage = np.minimum(solution.leverage * total / solution.leverage.sum(), 1)
        return solution._replace(leverage=leverage)

    def _solved(self, descent: Descent, trials: Trials, scatter: np.ndarray) -> Solved:
        _, jacobian, predicted = descent.linearised(trials.points)
        leverage = self.arrow.leverage(jacobian, trials.normal, descent.precision[None])
        return Solved(trials.points[0], predicted[0], leverage[0], scatter, descent.precision)

    def _noise_variance(self, solution: Solved, problem: LeastSquares) -> float:
        """In the units of the weights."""
        if self.likelihood.family == "given" and not self.likelihood.relative:
            return 1.0
        targets, weights = problem
        squares = np.sum((weights * (solution.predicted - targets)) ** 2)
        return float(squares / max(np.sum((1 - solution.leverage)[weights > 0]), 1))
