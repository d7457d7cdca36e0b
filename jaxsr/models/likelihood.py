"""The one likelihood of tables, runs and batches: noise, gross outliers and censored readings.

It turns a fit's predictions into `Errors`, and those into the weighted least-squares problem
that the next fit solves. Weights always follow the prediction: a reading that happens to lie near
zero would otherwise get an enormous one.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import numpy as np
from scipy.special import log_ndtr

from jaxsr.data.dataset import Dataset
from jaxsr.data.noise import Noise
from jaxsr.data.observations import MEASURED, Observations
from jaxsr.models.noise_choice import Choice, Prices, Residuals, alternatives, one_level

Family = Literal["chosen", "constant", "proportional", "given"]

SEARCH_PRICES = Prices(share=3.0, significance=0.05)
# With a known formula users expect plain least squares, so another noise has to be evident.
KNOWN_LAW_PRICES = Prices(share=6.0, significance=1e-3)
FEW = 20  # observations, past which the price of a share grows with their logarithm, as in BIC
OUTLIER_PRICE = 7.0  # with 2 log(observations), which is the price of choosing one among them
RESOLUTION = 1e-10  # of the values' spread: closer fits differ only by the arithmetic
NOISE_SAMPLE = 8192  # observations that are enough to settle the kind of noise
MOST_DISCOUNT = 8.0
FAR = 100.0  # deviations on the wrong side, past which a limit is as good as a reading
# A censored reading keeps this share of a reading's weight, or nothing would hold the next step
# back from crossing its limit. The gradient, and so the optimum, stay the likelihood's.
LEAST_CURVATURE = 0.01


class LeastSquares(NamedTuple):
    """The problem of minimising `sum((weights * (predicted - targets))**2)`."""

    targets: np.ndarray
    weights: np.ndarray  # 0 for an observation that is set aside

    def distance(self, other: "LeastSquares") -> float:
        """How much two problems differ but for a factor on the weights; infinite if in their rows.

        It is the root mean square change in the weights' logarithms, or the greatest change of a
        target in units of `other`'s noise, whichever is more.
        """
        kept = self.weights > 0
        if not np.array_equal(kept, other.weights > 0):
            return np.inf
        reweighted = np.std(np.log(self.weights[kept] / other.weights[kept]))
        return float(max(reweighted, np.max(other.weights * np.abs(other.targets - self.targets))))


class Errors(NamedTuple):
    """What a fit's residuals say of the measurements. Arrays run over the observations."""

    kind: str  # constant, proportional, mixed or given
    noise: Noise
    deviations: np.ndarray
    outliers: np.ndarray  # a mask of those that are set aside
    deviance: float  # -2 log likelihood up to a constant, with the price of the outliers
    price: float  # of the kind of noise

    @property
    def score(self) -> float:
        """Lower is better, among fits of one formula."""
        return self.deviance + self.price

    def least_squares(self, observations: Observations, predicted: np.ndarray) -> LeastSquares:
        """The problem that has the likelihood's gradient and curvature at these predictions.

        A censored reading far on the right side of its limit has almost no weight, and one on the
        wrong side pulls like a reading at the limit.
        """
        targets = observations.value.copy()
        weights = ~self.outliers / self.deviations
        censored = observations.censored != MEASURED
        if censored.any():
            margin = _margins(observations, predicted, self.deviations)[censored]
            near = np.clip(margin, -FAR, FAR)
            hazard = np.exp(-(near**2 + np.log(2 * np.pi)) / 2 - log_ndtr(near))
            curvature = np.clip(hazard * (hazard + near), LEAST_CURVATURE, 1)
            pull = (observations.censored * self.deviations)[censored] * hazard / curvature
            pulled = predicted[censored] + pull
            targets[censored] = np.where(margin > -FAR, pulled, targets[censored])
            weights[censored] *= np.sqrt(curvature)
        return LeastSquares(targets, weights)


@dataclass(frozen=True)
class Likelihood:
    """What the user said of the noise, and how readily the data may say otherwise."""

    family: Family = "chosen"
    absolute: bool = False  # Laplace errors, whose fit minimises absolute residuals
    known_law: bool = False
    relative: bool = False  # whether given deviations are known only up to a common factor
    copies: float = (
        1.0  # of each observation on average: a row that is repeated exactly counts once
    )
    pooled: bool = False  # whether all observables must have one noise

    @property
    def sets_outliers_aside(self) -> bool:
        return self.family in ("chosen", "proportional") and not self.absolute

    def errors(
        self,
        dataset: Dataset,
        predicted: np.ndarray,
        leverage: np.ndarray | None = None,
        outliers: np.ndarray | None = None,
        plain: bool | None = None,
    ) -> Errors:
        """The likeliest noise of the family, with those `outliers` set aside.

        Where the noise is chosen, `plain` insists on one constant level, or if false on any other.
        """
        observations = dataset.observations
        outliers = np.zeros(observations.count, bool) if outliers is None else outliers
        leverage = np.zeros(observations.count) if leverage is None else leverage
        size = np.maximum(np.abs(predicted - observations.value), resolution(dataset))
        # A blank that reads exactly zero, as the law does there, is no draw from the noise.
        blank = (observations.value == 0) & (predicted == 0)
        telling = (observations.censored == MEASURED) & ~outliers
        telling = telling & ~blank if (telling & ~blank).any() else telling
        relative = np.ones_like(size) if observations.sigma is None else observations.sigma
        residuals = Residuals(
            observations.observable,
            predicted,
            size / relative,
            np.clip(1 - leverage, 1e-3, 1),
            dataset.observables,
            1 if self.absolute else 2,
        )
        choice = self._choose(residuals, np.flatnonzero(telling), plain)
        own = Noise(*np.array(choice.noise)[:, observations.observable])
        censored = observations.censored != MEASURED
        # Whether a reading passes its limit depends on the noise at that limit.
        deviations = own.at(np.where(censored, observations.value, predicted)) * relative

        # Spreading the leverage evenly lets fits under different weights be compared.
        share = residuals.freedom[telling].mean()
        deviance = share * np.sum(2 * np.log(deviations[telling]))
        deviance += 2 / residuals.power * np.sum((size / deviations)[telling] ** residuals.power)
        deviance -= 2 * np.sum(log_ndtr(_margins(observations, predicted, deviations)[censored]))
        # A gross error is as likely to be of one order of magnitude as of any other.
        deviance += np.sum(2 * np.log(size[outliers]) + outlier_price(observations.count))
        if observations.sigma is None:
            return Errors(choice.kind, choice.noise, deviations, outliers, deviance, choice.price)
        if self.relative:
            noise = _typical(dataset, deviations)
            return Errors("constant", noise, deviations, outliers, deviance, 0.0)
        noise = _typical(dataset, observations.sigma)
        return Errors("given", noise, observations.sigma, outliers, deviance, 0.0)

    def misfit(self, dataset: Dataset, predicted: np.ndarray, errors: Errors) -> float:
        """-2 log likelihood under that kind of noise, by which different formulas compare.

        A constant's price does not grow with how finely it is tuned, so here an outlier's does not
        grow with its size. Otherwise a term that serves one row alone would be the cheaper excuse.
        """
        own = self.errors(dataset, predicted, None, errors.outliers, errors.price == 0)
        deviates = (predicted - dataset.observations.value)[own.outliers]
        deviates /= own.deviations[own.outliers]
        return float(own.score - np.sum(np.log(np.maximum(deviates**2, 1))))

    def _choose(self, residuals: Residuals, telling: np.ndarray, plain: bool | None) -> Choice:
        constant = one_level(_subset(residuals, telling))
        if self.family in ("constant", "given") or (plain and self.family == "chosen"):
            return constant
        sample = _subset(residuals, telling[:: -(-len(telling) // NOISE_SAMPLE)])
        prices = KNOWN_LAW_PRICES if self.known_law else SEARCH_PRICES
        share = prices.share + max(np.log(len(telling) / self.copies / FEW), 0)
        prices = prices._replace(share=share * self.copies)
        others = alternatives(sample, prices, self.family == "proportional")
        best = min(others[:1] if self.pooled else others, key=lambda choice: choice.score)
        if plain is None and self.family == "chosen" and one_level(sample).score <= best.score:
            return constant
        return best


def likelihood_of(sigma: np.ndarray | str | None, absolute: bool, known_law: bool) -> Likelihood:
    """From the keyword `sigma`: nothing, the name of a kind of noise, or given deviations."""
    if isinstance(sigma, np.ndarray):
        return Likelihood("given", absolute, known_law)
    return Likelihood(cast(Family, sigma or "chosen"), absolute, known_law)


def outlier_price(observations: int) -> float:
    """What setting one observation aside has to gain, on the scale of chi-squared."""
    return OUTLIER_PRICE + 2 * float(np.log(observations))


def resolution(dataset: Dataset) -> np.ndarray:
    """For each observation, the residual below which no fit is better than another.

    It follows the values' variation, so that a small signal on a large offset is not taken for
    rounding, and never falls below the last bits of the value itself.
    """
    observations = dataset.observations
    size = np.abs(observations.value)
    scales = np.zeros(dataset.observables)
    for k in np.unique(observations.observable[:NOISE_SAMPLE]):
        values = observations.value[:NOISE_SAMPLE][observations.observable[:NOISE_SAMPLE] == k]
        scales[k] = min(np.ptp(values), np.median(np.abs(values)) or np.inf)
    least = np.maximum(RESOLUTION * scales, 1e-120)
    return np.maximum(least[observations.observable], 4 * np.spacing(size))


def discount(residuals: np.ndarray, absolute: bool, most: float = MOST_DISCOUNT) -> float:
    """The factor by which weighted residuals overstate their evidence, beyond what chance shows.

    Residuals that follow one another from row to row, or of which a few dominate, hold fewer
    independent values than there are rows, and would buy junk terms at the full count.
    """
    rows = len(residuals)
    size = np.abs(residuals).max()
    if size == 0:
        return 1.0
    r = np.sign(residuals) if absolute else residuals / size
    serial = np.clip(r[1:] @ r[:-1] / (r @ r) - 1.5 / np.sqrt(rows), 0, 0.99)
    kurtosis = rows * np.sum(r**4) / (r @ r) ** 2 - 2 * np.sqrt(24 / rows)
    return float(min((1 + serial) / (1 - serial) * max(kurtosis / 3, 1), most))


def robust_weights(residuals: np.ndarray, bend: float = 3.0) -> np.ndarray:
    """Factors on the weights that keep any residual from counting for more than `bend` medians.

    For fits that only prepare a search, and so have no need to name the outliers.
    """
    size = np.abs(residuals)
    return 1 / np.maximum(size / (bend * np.median(size) + 1e-300), 1)


def _margins(
    observations: Observations, predicted: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """By how many deviations each prediction lies on the censored side of its limit."""
    return observations.censored * (predicted - observations.value) / deviations


def _subset(residuals: Residuals, chosen: np.ndarray) -> Residuals:
    return residuals._replace(
        observable=residuals.observable[chosen],
        predicted=residuals.predicted[chosen],
        size=residuals.size[chosen],
        freedom=residuals.freedom[chosen],
    )


def _typical(dataset: Dataset, deviations: np.ndarray) -> Noise:
    """Each observable's median deviation, which stands for that of a new measurement."""
    observable = dataset.observations.observable
    levels = [np.median(deviations[observable == k]) for k in range(dataset.observables)]
    return Noise(np.array(levels), np.full(dataset.observables, np.inf))
