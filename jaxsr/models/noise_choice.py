"""The likeliest noise for some residuals: constant, a share of the value, or a share plus a floor.

The deviation is `level * hypot(prediction, floor)`. For a given floor the likeliest level has a
closed form, so the floors of one grid are compared. A fit leaves an observation of leverage h only
the share 1 - h of its error's variance, so it counts for that much (restricted maximum likelihood).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jaxsr.data.noise import Noise

FLOOR_STEP = 2.0  # the ratio of one floor on the grid to the next
LOWEST_FLOOR = 1e-7  # of the greatest prediction: a smaller one may be the arithmetic's own error
FLOOR_PRICE = 1.0  # for a floor that matters, on top of the price of a share


class Residuals(NamedTuple):
    """Of the observations that tell of the noise."""

    observable: np.ndarray
    predicted: np.ndarray
    size: np.ndarray  # |prediction - value|, and never zero
    freedom: np.ndarray  # 1 - leverage
    observables: int
    power: int  # 2 for Gaussian errors, and 1 for Laplace's

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums over each observable along the last axis."""
        return values @ (self.observable[:, None] == np.arange(self.observables))


class Prices(NamedTuple):
    """What a noise model has to gain over one constant level, on the scale of chi-squared."""

    share: float  # for noise that grows with the value
    significance: float  # of the test that the observables need levels of their own


class Choice(NamedTuple):
    noise: Noise
    kind: str  # constant, proportional or mixed
    deviance: float  # -2 log restricted likelihood, up to a constant
    price: float

    @property
    def score(self) -> float:
        return self.deviance + self.price


def one_level(residuals: Residuals) -> Choice:
    """The same constant noise for all observables, which is plain least squares."""
    freedom = residuals.freedom.sum()
    level = (np.sum(residuals.size**residuals.power) / freedom) ** (1 / residuals.power)
    noise = Noise(np.full(residuals.observables, level), np.full(residuals.observables, np.inf))
    return Choice(noise, "constant", 2 * freedom * np.log(level), 0.0)


def alternatives(residuals: Residuals, prices: Prices, proportional: bool) -> list[Choice]:
    """The likeliest noise of each other family, or only of those that are `proportional`.

    Observables that one instrument measures share their noise, so that is a family of its own.
    """
    together = residuals._replace(observable=0 * residuals.observable, observables=1)
    shared = _growing(together, prices, proportional, may_be_constant=False)
    count = residuals.observables
    choices = [shared._replace(noise=Noise(*np.repeat(shared.noise, count, axis=1)))]
    if count == 1:
        return choices
    own = [_growing(residuals, prices, proportional, may_be_constant=not proportional)]
    own += [] if proportional else [_own_levels(residuals)]
    price = chdtri(count - 1, prices.significance)
    return choices + [choice._replace(price=choice.price + price) for choice in own]


def _own_levels(residuals: Residuals) -> Choice:
    floors = np.full(residuals.observables, np.inf)
    level, deviance = _profile(residuals, floors[residuals.observable])
    return Choice(Noise(level, floors), "constant", float(deviance.sum()), 0.0)


def _growing(
    residuals: Residuals, prices: Prices, proportional: bool, may_be_constant: bool
) -> Choice:
    """A level and a floor for each observable.

    Few values seldom settle the floor, and too low a one gives some a weight that they have not
    earned. So it is the posterior mean of the grid's logarithms, not the likeliest of them.
    """
    grid = _floors(np.abs(residuals.predicted))
    deviances = _profile(residuals, grid[:, None])[1]
    posterior = np.exp((deviances.min(axis=0) - deviances) / 2)
    floors = np.exp(np.log(grid) @ posterior / posterior.sum(axis=0))
    mixed = deviances.min(axis=0) + FLOOR_PRICE < deviances[-1]
    if proportional:
        floors = np.where(mixed, floors, grid[-1])
    if may_be_constant:
        constant = _profile(residuals, np.full(1, np.inf))[1] < deviances.min(axis=0) + 1
        floors = np.where(constant, np.inf, floors)
    level, deviance = _profile(residuals, floors[residuals.observable])
    grows = np.isfinite(floors)
    kind = "mixed" if (mixed & grows).any() and not proportional else "proportional"
    price = prices.share + FLOOR_PRICE * max(grows.sum() - 1, 0)
    return Choice(
        Noise(level, floors), kind if grows.any() else "constant", float(deviance.sum()), price
    )


def _floors(sizes: np.ndarray) -> np.ndarray:
    """From where the noise is nearly constant down to where it is proportional."""
    highest = max(sizes.max(), 1e-100)
    lowest = max(sizes.min() / 4, LOWEST_FLOOR * highest)
    return highest / FLOOR_STEP ** np.arange(np.log(highest / lowest) / np.log(FLOOR_STEP) + 1)


def _profile(residuals: Residuals, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each observable's likeliest level and its deviance. `floors` broadcast over the residuals.

    An observable of which the fit leaves nothing gets the level of all together.
    """
    shape = np.where(np.isinf(floors), 1, np.hypot(residuals.predicted, floors))
    losses = residuals.totals((residuals.size / shape) ** residuals.power)
    freedom = residuals.totals(residuals.freedom)
    pooled = losses.sum(axis=-1, keepdims=True) / freedom.sum()
    mean = np.where(freedom > 1, losses / np.maximum(freedom, 1), pooled)
    level = mean ** (1 / residuals.power)
    logs = residuals.totals(residuals.freedom * np.log(shape))
    return level, 2 * (freedom * np.log(level) + logs)
