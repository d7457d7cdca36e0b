"""Which observations may be gross errors, such as a slipped decimal point.

An outlier is rare and stands alone. Many of them, or several side by side, are a regime that the
model lacks, and stay in the fit.
"""

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.models.likelihood import Errors, LeastSquares, outlier_price, robust_weights
from jaxsr.models.model import Solution

MOST_SHARE = 0.15  # of the observations
LEAST_FREEDOM = 5  # degrees of freedom that have to remain, for the noise to be known at all
# An outlier drags the fit of a small table towards itself, so there a milder residual is suspect:
# by this share of the limit in up to so many observations, and by less and less in more.
DRAG, DRAGGED = 0.4, 40
NEGLIGIBLE = 1e-4  # of the values' spread: however exact the rest, a smaller error is not gross
MEDIAN_TO_DEVIATION = 1.4826
CLUSTER = 3  # outliers of one sign side by side
SHOULDER = 2.5  # deviations by which an outlier's neighbours may err its way, on average
# Outliers mask one another in up to so many observations, if the noise that they pass for is more
# than this share of the signal's spread.
MOST_MASKED, LOUD_NOISE = 300, 0.12
MOST_INSPECTED = 64  # outliers whose neighbours are looked up


def next_suspects(dataset: Dataset, solution: Solution, errors: Errors) -> np.ndarray:
    """A mask of the worst of the observations still in the fit, if any is worth a fit without it.

    Those that are far out and nearly as bad as the worst go with it.
    """
    observations = dataset.observations
    kept = (observations.censored == MEASURED) & ~errors.outliers
    room = _room(solution, kept, errors.outliers.sum())
    suspects = np.zeros(observations.count, bool)
    if room < 1:
        return suspects
    freedom = np.maximum(1 - solution.leverage, 1e-6)
    studentised = np.abs(observations.value - solution.predicted) / errors.deviations
    studentised /= np.sqrt(freedom)
    studentised /= MEDIAN_TO_DEVIATION * np.median(studentised[kept]) + 1e-300
    studentised[~kept | ~_matter(dataset, solution.predicted, freedom)] = 0

    limit = np.sqrt(outlier_price(observations.count))
    worst = studentised.max()
    if worst > limit * (1 - DRAG * min(DRAGGED / observations.count, 1)):
        far = np.flatnonzero(studentised >= min(worst, max(2 * limit, worst / 3)))
        suspects[far[np.argsort(-studentised[far])[:room]]] = True
    return suspects


def may_mask(dataset: Dataset, solution: Solution, errors: Errors) -> bool:
    """Whether the noise is so large for the signal that gross errors may have set its level."""
    observations = dataset.observations
    if observations.count > MOST_MASKED:
        return False
    spreads = _spreads(dataset, solution.predicted)
    counts = np.bincount(observations.observable)[observations.observable]
    shares = np.bincount(observations.observable, errors.deviations / (spreads + 1e-300) / counts)
    return bool(shares.max() > LOUD_NOISE)


def robust_problem(dataset: Dataset, predicted: np.ndarray) -> LeastSquares:
    """Weights that fall as a residual grows, with no censored reading."""
    observations = dataset.observations
    measured = observations.censored == MEASURED
    weights = measured / _rough_deviations(dataset, predicted)
    residuals = weights * (predicted - observations.value)
    weights[measured] *= robust_weights(residuals[measured], bend=1.5) ** 0.75
    return LeastSquares(observations.value, weights)


def rough_residuals(dataset: Dataset, predicted: np.ndarray) -> np.ndarray:
    """Each measured residual's size on a scale that suits any kind of noise fairly well."""
    observations = dataset.observations
    sizes = (observations.censored == MEASURED) * np.abs(predicted - observations.value)
    return sizes / _rough_deviations(dataset, predicted)


def robust_suspects(dataset: Dataset, solution: Solution) -> np.ndarray:
    """A mask of the observations that lie far from a robust fit."""
    observations = dataset.observations
    measured = observations.censored == MEASURED
    sizes = rough_residuals(dataset, solution.predicted)
    scale = MEDIAN_TO_DEVIATION * np.median(sizes[measured])
    worst = np.argsort(-sizes)[: max(_room(solution, measured, 0), 0)]
    suspects = np.zeros(observations.count, bool)
    suspects[worst] = sizes[worst] > scale * np.sqrt(outlier_price(observations.count))
    return suspects


def confirmed(dataset: Dataset, predicted: np.ndarray, errors: Errors) -> np.ndarray:
    """The mask of those outliers that lie far from a fit made without them, and stand alone."""
    deviates = (dataset.observations.value - predicted) / errors.deviations
    far = errors.outliers & (deviates**2 > outlier_price(len(deviates)))
    far &= _matter(dataset, predicted, 1.0)

    inspected = np.flatnonzero(far)[:: 1 + far.sum() // MOST_INSPECTED]
    accompanied = np.zeros(len(inspected), bool)
    shouldered = np.zeros(len(inspected), bool)
    for k, place in enumerate(inspected):
        near = dataset.neighbours(place)
        near = near[dataset.observations.censored[near] == MEASURED]
        its_way = deviates[near] * np.sign(deviates[place])
        accompanied[k] = np.any(far[near] & (its_way > 0))
        ordinary = its_way[~far[near]]
        shouldered[k] = ordinary.sum() > SHOULDER * len(ordinary)

    # Among many scattered outliers a few are neighbours by chance.
    clustered = accompanied.sum() >= max(CLUSTER, len(inspected) / 2)
    if len(inspected) < far.sum():
        return far & ~(clustered or shouldered.mean() > 0.5)
    far[inspected[shouldered | (accompanied & clustered)]] = False
    return far


def _room(solution: Solution, kept: np.ndarray, taken: int) -> int:
    """How many more observations may be set aside."""
    freedom = int(np.sum(1 - solution.leverage[kept]) + 1e-6)
    return min(int(MOST_SHARE * len(kept)) - taken, freedom - LEAST_FREEDOM)


def _matter(dataset: Dataset, predicted: np.ndarray, freedom: np.ndarray | float) -> np.ndarray:
    """Whether each error would be more than negligible in a fit made without it."""
    error = np.abs(dataset.observations.value - predicted) / freedom
    return error > NEGLIGIBLE * _spreads(dataset, predicted)


def _rough_deviations(dataset: Dataset, predicted: np.ndarray) -> np.ndarray:
    """Up to a factor, halfway between constant noise and a share of the value."""
    return np.hypot(predicted, _means(dataset, np.abs(predicted))) + 1e-150


def _spreads(dataset: Dataset, predicted: np.ndarray) -> np.ndarray:
    """For each observation, the mean absolute deviation of its observable's predictions."""
    return _means(dataset, np.abs(predicted - _means(dataset, predicted)))


def _means(dataset: Dataset, values: np.ndarray) -> np.ndarray:
    """For each observation, the mean of the values of its observable."""
    observable = dataset.observations.observable
    return (np.bincount(observable, values) / np.maximum(np.bincount(observable), 1))[observable]
