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
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.networks import Network, NetworkModel

CLEAR = 2.5  # standard errors by which a fitted start has to differ from zero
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


class Assessment(NamedTuple):
    """What the best network says of the measurements. Arrays run over the observations."""

    problem: LeastSquares
    predicted: np.ndarray
    deviations: np.ndarray
    outliers: np.ndarray
    absent: np.ndarray  # (runs, species): the fitted starts that the data cannot tell from zero
    correlation: float  # of successive residuals, in standard errors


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


def assess(model: NetworkModel, network: Network, likelihood: Likelihood) -> Assessment:
    reactor = model.reactor
    observations = reactor.dataset.observations
    predicted, jacobian = predictions(model, network)
    nothing = np.zeros(jacobian.shape[1])
    start = _Solution(predicted, np.zeros(len(predicted)), nothing, nothing)
    solution, errors, _ = estimate(
        _Linearised(reactor.dataset, predicted, jacobian), likelihood, start
    )

    count = network.starts.size
    starts = network.starts + solution.move[:count].reshape(network.starts.shape)
    uncertain = CLEAR * np.sqrt(solution.variances[:count]).reshape(starts.shape)
    absent = np.zeros(reactor.starts.shape, bool)
    absent[:, model.fitted_species] = model.fitted_starts & (starts < uncertain)

    telling = ~errors.outliers & (observations.censored == MEASURED)
    deviates = (observations.value - solution.predicted) / errors.deviations * telling
    return Assessment(
        problem=errors.least_squares(observations, solution.predicted),
        predicted=predicted,
        deviations=errors.deviations,
        outliers=errors.outliers,
        absent=absent,
        correlation=_serial_correlation(reactor, deviates),
    )


def _serial_correlation(reactor: Reactor, deviates: np.ndarray) -> float:
    observations = reactor.dataset.observations
    order = np.lexsort((observations.point, observations.observable))
    series = (observations.observable * len(reactor.t) + reactor.run[observations.point])[order]
    products = (deviates[order][1:] * deviates[order][:-1])[np.diff(series) == 0]
    return float(products.sum() / np.sqrt(products @ products + 1e-300))
