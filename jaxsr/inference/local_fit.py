"""An answer together with its data, so that the likelihood round it can be explored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.fit.refit import Refit, Refitted
from jaxsr.inference.uncertainty import Uncertainty, noise_level
from jaxsr.models.likelihood import Errors, LeastSquares, Likelihood, resolution

REWEIGHTINGS = 3  # from a good fit, these settle the weights of another kind of noise
ROUNDING = 1e-9  # of the data's variation: the least noise that a refit can resolve
EXACT = 1e-6  # of the data's variation: closer fits differ by rounding or integration


@dataclass(frozen=True)
class LocalFit:
    """Any model's fit. The weights and the outliers stay those of the answer."""

    dataset: Dataset
    likelihood: Likelihood
    errors: Errors
    best: Refitted
    bounds: np.ndarray  # (2, constants)
    uncertainty: Uncertainty
    refit: Refit
    spent: Callable[[], bool] | None = None  # whether refits have had the work that an answer may

    @cached_property
    def problem(self) -> LeastSquares:
        return self.errors.least_squares(self.dataset.observations, self.best.predicted)

    @property
    def exact(self) -> bool:
        """Whether the residuals are too small to be noise."""
        return self._level < EXACT * self._variation

    def from_start(self, constants: np.ndarray) -> Refitted:
        return self._refitted(constants, self.bounds, self.problem)

    def held(self, place: int, value: float, start: np.ndarray) -> Refitted:
        """The best fit with one constant at that value."""
        bounds = self.bounds.copy()
        bounds[:, place] = value
        return self._refitted(np.clip(start, *bounds), bounds, self.problem)

    def delta(self, other: Refitted, least: float = ROUNDING) -> float:
        """How much worse another fit is, on the scale of chi-squared.

        The noise counts as no less than that `least` share of the data's variation.
        """
        level = max(self._level, least * self._variation, 1e-150)
        rise = self._loss(other) - self._loss(self.best)
        return 2 * rise / level if self.likelihood.absolute else rise / level**2

    def misfit_under(self, errors: Errors) -> float:
        """-2 log likelihood, refitted without another fit's outliers, under its kind of noise."""
        plain = errors.price == 0
        fit = self.best
        own = self.errors
        alike = plain == (own.price == 0) and np.array_equal(own.outliers, errors.outliers)
        for _ in range(0 if alike else REWEIGHTINGS):
            own = self.likelihood.errors(self.dataset, fit.predicted, None, errors.outliers, plain)
            problem = own.least_squares(self.dataset.observations, fit.predicted)
            trial = self._refitted(fit.constants, self.bounds, problem)
            fit = trial if np.isfinite(trial.predicted).all() else fit
        own = self.likelihood.errors(self.dataset, fit.predicted, None, errors.outliers, plain)
        # How far a law misses the readings that all set aside says nothing of it.
        misses = np.abs(fit.predicted - self.dataset.observations.value)
        sizes = np.maximum(misses, resolution(self.dataset))[errors.outliers]
        return float(own.score - 2 * np.log(sizes).sum())

    def _refitted(self, start: np.ndarray, bounds: np.ndarray, problem: LeastSquares) -> Refitted:
        """Far from the answer a model may overflow, which only makes that fit a poor one."""
        with np.errstate(all="ignore"):
            return self.refit(start, bounds, problem)

    def _residuals(self, fit: Refitted) -> np.ndarray:
        return self.problem.weights * (fit.predicted - self.problem.targets)

    def _loss(self, fit: Refitted) -> float:
        with np.errstate(all="ignore"):
            sizes = np.abs(self._residuals(fit))
            loss = np.sum(sizes if self.likelihood.absolute else sizes**2) + fit.penalty
        return float(loss) if np.isfinite(loss) else np.inf

    @cached_property
    def _level(self) -> float:
        """Of the noise in the weighted residuals, as the standard errors take it."""
        counted = (self.dataset.observations.censored == MEASURED) & ~self.errors.outliers
        residuals = self._residuals(self.best)[counted]
        if self.best.penalty:
            residuals = np.append(residuals, np.sqrt(self.best.penalty))
        return noise_level(residuals, self.uncertainty.degrees, self.likelihood.absolute)

    @cached_property
    def _variation(self) -> float:
        targets, weights = self.problem
        centred = targets - np.average(targets, weights=(weights / weights.max()) ** 2)
        return float(np.sqrt(np.mean((weights * centred) ** 2)))
