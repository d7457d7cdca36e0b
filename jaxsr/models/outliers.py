"""Which observations may be gross errors, such as a slipped decimal point.

An outlier is rare and stands alone. Many of them, or several side by side, are a regime that the
model lacks, and stay in the fit.
"""

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.models.likelihood import Errors, outlier_price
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
MOST_INSPECTED = 64  # outliers whose neighbours are looked up


def next_suspects(dataset: Dataset, solution: Solution, errors: Errors) -> np.ndarray:
    """A mask of the worst of the observations still in the fit, if any is worth a fit without it.

    Those that are far out and nearly as bad as the worst go with it.
    """
    observations = dataset.observations
    kept = (observations.censored == MEASURED) & ~errors.outliers
    room = min(
        int(MOST_SHARE * observations.count) - errors.outliers.sum(),
        int(np.sum(1 - solution.leverage[kept]) + 1e-6) - LEAST_FREEDOM,
    )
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


def _matter(dataset: Dataset, predicted: np.ndarray, freedom: np.ndarray | float) -> np.ndarray:
    """Whether each error would be more than negligible in a fit made without it."""
    observable = dataset.observations.observable
    counts = np.maximum(np.bincount(observable), 1)
    means = np.bincount(observable, predicted) / counts
    spreads = np.bincount(observable, np.abs(predicted - means[observable])) / counts
    error = np.abs(dataset.observations.value - predicted) / freedom
    return error > NEGLIGIBLE * spreads[observable]
