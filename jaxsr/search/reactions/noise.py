"""The weights of a search: a guess before there is a fit, and then the likelihood's own.

The likelihood is maximised on the best network's linearisation, which costs no integration.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.data.reactor import Reactor
from jaxsr.fit.estimate import estimate
from jaxsr.models.likelihood import LeastSquares, Likelihood, discount
from jaxsr.models.networks import Network, NetworkModel

CLEAR = 2.5  # standard errors by which a fitted start has to differ from zero
MOST_DISCOUNT = 4.0  # a greater one would keep a poor network from gaining the steps that it lacks
STRUCTURED = 2.5  # standard errors of serial correlation at which residuals count as a misfit
REWEIGHTED = 0.15  # the distance between two sets of weights that calls for a refit
USUAL_NOISE = 0.06  # as a share of a reading, by which a guessed floor becomes a deviation
FINEST = 4  # the most by which the solver's steps are multiplied
TOLERATED_ERROR = 0.5  # of the noise, that the solver's may reach before its steps are halved
EXACT = 0.4  # the solver's share of the variance past which what is left is no noise
LEAST_NOISE = 2e-4  # of an observable's size, which single precision can resolve
TRUST = 1.0  # how far a constant may move in the linearisation, in effect


class _Solution(NamedTuple):
    predicted: np.ndarray
    leverage: np.ndarray
    move: np.ndarray  # of the constants
    variances: np.ndarray  # of those, in units of the weights


@dataclass(frozen=True)
class _Linearised:
    """A `Model` whose predictions are linear in its constants."""

    dataset: Dataset
    predicted: np.ndarray
    jacobian: np.ndarray  # (observations, constants)

    def solve(self, start: _Solution, problem: LeastSquares) -> _Solution:
        design = self.jacobian * problem.weights[:, None]
        residuals = (problem.targets - self.predicted) * problem.weights
        ridge = np.mean(residuals**2) / TRUST**2 + 1e-12 * np.sum(design**2) + 1e-300
        inverse = np.linalg.inv(design.T @ design + ridge * np.eye(design.shape[1]))
        move = inverse @ (design.T @ residuals)
        leverage = np.einsum("ij,ij->i", design @ inverse, design)
        return _Solution(self.predicted + self.jacobian @ move, leverage, move, inverse.diagonal())


class Weighing(NamedTuple):
    """What one network says of the measurements, and of the solver."""

    problem: LeastSquares  # whose weights allow for the solver's error too
    absent: np.ndarray  # (runs, species): the fitted starts that the data cannot tell from zero
    fineness: int  # by which the solver's steps have to be multiplied
    solver_share: float  # of the variance that the weights stand for
    misfits: bool  # whether the residuals follow one another more than noise does
    discount: float  # by which they overstate their evidence

    @property
    def exact(self) -> bool:
        """Whether the network fits as closely as the solver can tell."""
        return self.solver_share > EXACT

    def is_like(self, other: "Weighing") -> bool:
        """Whether fits under one hold under the other."""
        if self.fineness != other.fineness or not np.array_equal(self.absent, other.absent):
            return False
        discounted = abs(np.log(self.discount / other.discount))
        return max(self.problem.distance(other.problem), discounted) < REWEIGHTED

    def blunted(self, reactor: Reactor, floors: np.ndarray) -> LeastSquares:
        """With a further noise, as `guessed` has it for readings that are good to `USUAL_NOISE`."""
        blur = USUAL_NOISE * (floors * reactor.sizes)[reactor.dataset.observations.observable]
        return _blurred(self.problem, blur)


def guessed(reactor: Reactor, floors: np.ndarray) -> LeastSquares:
    """Weights for a noise that grows with the reading, above `floors` of each observable's size."""
    observations = reactor.dataset.observations
    floor = (floors * reactor.sizes)[observations.observable]
    weights = 1 / np.hypot(observations.value, floor)
    return LeastSquares(observations.value, weights * (observations.censored == MEASURED))


def predictions(model: NetworkModel, network: Network) -> tuple[np.ndarray, np.ndarray]:
    """The observations' values, and their derivatives by each run's starts and then the rest.

    The model has to give every observation some weight.
    """
    reactor = model.reactor
    observations = reactor.dataset.observations
    (linear,) = model.linearised([network])
    cell = observations.point, observations.observable
    reading = np.cumsum(model.weights > 0).reshape(model.weights.shape)[cell] - 1
    sizes = reactor.sizes[observations.observable]
    run = reactor.run[observations.point]
    by_starts = [
        linear.by_starts[:, reading] * (run == each) for each in range(len(reactor.starts))
    ]
    others = np.vstack([linear.by_coefficients, *linear.by_constants])
    derivatives = np.vstack([*by_starts, others[others.any(axis=1)][:, reading]])
    unweighted = sizes / model.weights[cell]
    predicted = model.targets[cell] * sizes - linear.residuals[reading] * unweighted
    # Single precision leaves a species that is not there yet a little off zero.
    predicted[np.abs(predicted) < 1e-6 * sizes] = 0
    return predicted, derivatives.T * unweighted[:, None]


def weigh(
    reactor: Reactor, network: Network, fitted_by: NetworkModel, likelihood: Likelihood
) -> Weighing:
    """At a fitted network. All the reactor's unknown starts are free, whichever that fit held."""
    observations = reactor.dataset.observations
    sizes = reactor.sizes[observations.observable]
    even = LeastSquares(observations.value, 1 / sizes)
    fineness = fitted_by.fineness
    coarse = NetworkModel(reactor, fitted_by.species, even, fineness)
    fine = NetworkModel(reactor, fitted_by.species, even, 2 * fineness)
    network = fine.adopted(network, fitted_by)
    predicted, jacobian = predictions(fine, network)
    nothing = np.zeros(jacobian.shape[1])
    start = _Solution(predicted, np.zeros(len(predicted)), nothing, nothing)
    linearised = _Linearised(reactor.dataset, predicted, jacobian)
    solution, errors, _ = estimate(linearised, likelihood, start)

    error = np.abs(predictions(coarse, network)[0] - predicted)
    if fineness < FINEST and np.quantile(error / errors.deviations, 0.98) > TOLERATED_ERROR:
        fineness *= 2
        error /= 4
    blur = np.hypot(2 * error, LEAST_NOISE * sizes)
    problem = _blurred(errors.least_squares(observations, solution.predicted), blur)
    solver_share = float(np.mean((blur * problem.weights) ** 2))

    telling = ~errors.outliers & (observations.censored == MEASURED)
    deviates = (observations.value - solution.predicted) / errors.deviations * telling
    order = np.lexsort((observations.point, observations.observable))
    is_noise = solver_share <= EXACT
    misfits = is_noise and _serial_correlation(reactor, deviates, order) > STRUCTURED
    overstated = discount(deviates[order][telling[order]], False, MOST_DISCOUNT) if is_noise else 1

    # Under a misfit the standard errors are large, and say nothing of the starts.
    absent = np.zeros(reactor.starts.shape, bool)
    if not misfits:
        count = network.starts.size
        starts = network.starts.ravel() + solution.move[:count]
        unclear = starts < CLEAR * np.sqrt(solution.variances[:count])
        absent[:, fine.fitted_species] = fine.fitted_starts & unclear.reshape(network.starts.shape)
    return Weighing(problem, absent, fineness, solver_share, misfits, overstated)


def _blurred(problem: LeastSquares, blur: np.ndarray) -> LeastSquares:
    return problem._replace(weights=problem.weights / np.hypot(1, blur * problem.weights))


def _serial_correlation(reactor: Reactor, deviates: np.ndarray, order: np.ndarray) -> float:
    """Of successive residuals of one observable in one run, in standard errors."""
    observations = reactor.dataset.observations
    series = (observations.observable * len(reactor.t) + reactor.run[observations.point])[order]
    products = (deviates[order][1:] * deviates[order][:-1])[np.diff(series) == 0]
    return float(products.sum() / np.sqrt(products @ products + 1e-300))
