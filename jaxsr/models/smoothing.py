"""A first estimate of the states between their samples, and of their noise, with no law.

Each state gets splines under constant and under growing noise. Cross-validation chooses among
them, and the likelihood reads the noise from the residuals.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsr.data.amounts import is_amount
from jaxsr.data.dataset import Dataset, RunDataset
from jaxsr.data.noise import Noise
from jaxsr.data.observations import MEASURED
from jaxsr.data.splines import Axis, Spline, SplineFitter, axes_of
from jaxsr.models.likelihood import Errors, Likelihood, outlier_price, robust_weights
from jaxsr.models.outliers import MOST_SHARE
from jaxsr.models.readings import KNOWN_START, keeps_sign

# On the scale of chi-squared. A spline's residuals are a weaker witness than a law's.
GROWING_NOISE_PRICE = 6.0
LOGARITHM_BONUS = 4.0  # as it extrapolates better than its score shows
FIRST_FLOOR = 0.1  # of a state's size: the growing noise that is tried first
LOWEST_FLOOR = 3e-6  # of a state's size
FLOOR_REFITS = 3
SAME_FLOOR = 2.0  # the ratio within which another floor is not worth another fit
ROBUST_REFITS = 3
CENSORED_REFITS = 2
# A spline that all but interpolates leaves no residuals. This share of the errors that it makes at
# held-out readings (their 97% quantile) is then what the states may be trusted to.
HELD_OUT_SHARE = 0.1
# An error of this share of a state's range, if it stays in, can bend the splines beyond use.
RUINOUS = 0.2
MOST_SUSPECTS = 4  # of a state; in more readings than `SCREENED` one error does little harm
SCREENED = 400
WARY = 0.25  # the share of an outlier's price that is enough once something is known to be amiss
TRIED = 2  # of the worst readings are left out in turn, as an error shows in its neighbours too
WHOLES = (1, 100)  # at which a share or a percentage is complete
TRACE = 1e-6  # of an amount's least positive reading: what stands for none of it


@dataclass(frozen=True)
class Smoothed:
    """Call it with nodes and shares of their intervals for the states, as (states, points)."""

    splines: list[Spline]
    errors: Errors  # what the splines leave of the observations
    predicted: np.ndarray  # for each observation
    limits: np.ndarray  # (2, states): just inside the values that only noise takes each beyond
    bracketed: np.ndarray  # whether each node lies between measurements of every state

    @property
    def amounts(self) -> np.ndarray:
        """Whether only noise takes each state below zero."""
        return np.isfinite(self.limits[0])

    def __call__(self, node: np.ndarray, share: np.ndarray | float = 0.0) -> np.ndarray:
        return self.within_limits(np.array([spline(node, share) for spline in self.splines]))

    def within_limits(self, states: np.ndarray) -> np.ndarray:
        """States (states, points) kept where the root and logarithm of what is left exist."""
        return np.clip(states, *self.limits[:, :, None])


def smooth(
    dataset: RunDataset,
    likelihood: Likelihood,
    outliers: np.ndarray | None = None,
    wary: bool = False,
) -> Smoothed:
    """Smooth every state, without the observations of the mask `outliers`.

    If no mask is given and the likelihood allows outliers, readings that would ruin a spline are
    left out. They are only suspects: it takes a law to confirm them. A `wary` smoother needs less
    evidence against a reading.
    """
    observations = dataset.observations
    runs = dataset.runs
    screened = outliers is None and likelihood.sets_outliers_aside
    outliers = np.zeros(observations.count, bool) if outliers is None else outliers.copy()
    axes = axes_of(runs)
    fits = []
    limits = []
    predicted = np.empty(observations.count)
    deviations = np.empty(observations.count)
    bracketed = np.ones(len(runs.t), bool)
    for state in range(dataset.observables):
        own = observations.observable == state
        smoother = _StateSmoother(dataset, state, likelihood, outliers[own], axes)
        if screened and (suspects := smoother.suspects(WARY if wary else 1.0)).any():
            outliers[own] = suspects
            smoother = _StateSmoother(dataset, state, likelihood, suspects, axes)
        fit = smoother.best()
        fits.append(fit)
        predicted[own] = fit.predicted
        deviations[own] = fit.errors.deviations
        limits.append(_limits(smoother.values, fit.errors.deviations))
        bracketed &= _between(runs.run, smoother.nodes)

    noise = Noise(*np.hstack([fit.errors.noise for fit in fits]))
    kind = "mixed" if np.isfinite(noise.floor).any() else "constant"
    deviance = sum(fit.errors.deviance for fit in fits)
    errors = Errors(kind, noise, deviations, outliers, deviance, 0.0)
    return Smoothed([fit.spline for fit in fits], errors, predicted, np.array(limits).T, bracketed)


def _limits(values: np.ndarray, deviations: np.ndarray) -> tuple[float, float]:
    """An amount stays above zero. A conversion, of which the rest is an amount, stays below all."""
    if not is_amount(values, deviations.min()):
        return -np.inf, np.inf
    wholes = [whole for whole in WHOLES if is_amount(whole - values, deviations.max())]
    whole = min((each for each in wholes if values.max() >= each), default=np.inf)
    return TRACE * values[values > 0].min(), whole * (1 - TRACE)


class _Fit(NamedTuple):
    spline: Spline
    predicted: np.ndarray
    errors: Errors


class _StateSmoother:
    """The splines of one state. Its readings are those measured, and then its known starts."""

    def __init__(
        self,
        dataset: RunDataset,
        state: int,
        likelihood: Likelihood,
        outliers: np.ndarray,
        axes: list[Axis],
    ) -> None:
        own = dataset.observations.subset(dataset.observations.observable == state)
        self.observations = own._replace(observable=np.zeros(own.count, int))
        self.dataset = Dataset(dataset.conditions, self.observations)
        self.robust = likelihood.absolute
        self.likelihood = replace(likelihood, absolute=False, known_law=False)
        self.outliers = outliers
        self.axes = axes
        self.size = dataset.scale[state]

        starts = dataset.runs.known_starts[:, state]
        self.start_nodes = dataset.runs.firsts[np.isfinite(starts)]
        self.starts = starts[np.isfinite(starts)]
        self.measured = ~outliers & (own.censored == MEASURED)
        if not self.measured.any():  # limits alone, as a sample of long runs may have
            self.measured = np.ones(own.count, bool)
        self.nodes = np.append(own.point[self.measured], self.start_nodes)
        self.values = np.append(own.value[self.measured], self.starts)
        self.fitter = SplineFitter(axes, self.nodes)
        given = np.ones(own.count) if own.sigma is None else own.sigma / np.median(own.sigma)
        self.relative = np.append(given[self.measured], np.full(len(self.starts), KNOWN_START))

    @cached_property
    def _plain(self) -> Spline:
        return self.fitter.fit(self.values, self.relative)

    def suspects(self, price_share: float) -> np.ndarray:
        """A mask of the observations without which the rest is far smoother.

        They are left out one by one, since each may mask the next.
        """
        measured = np.flatnonzero(self.measured)
        suspects = np.zeros(len(self.measured), bool)
        if len(measured) > SCREENED:
            return suspects
        ruinous = RUINOUS * np.ptp(np.quantile(self.values, [0.1, 0.9]))
        count = len(self.values)
        kept = np.arange(count)
        spline = self._plain
        least = spline.score
        price = price_share * outlier_price(count)
        for number in range(1, 1 + min(MOST_SUSPECTS, int(MOST_SHARE * len(measured)))):
            misses = np.abs(spline.held_out) * self.relative[kept] * (kept < len(measured))
            # An error at a run's end shows in its miss, and one inside in its studentised miss.
            studentised = misses * np.sqrt(1 - spline.leverage)
            ranked = np.append(np.argsort(-misses)[:TRIED], np.argsort(-studentised)[:TRIED])
            worst = [place for place in np.unique(ranked) if misses[place] > ruinous]
            if not worst:
                break
            trials = [self._without(kept, place) for place in worst]
            spline, kept = min(trials, key=lambda trial: trial[0].score)
            score = spline.score * count / len(kept) + number * price
            if score < least:
                least = score
                suspects[np.delete(measured, kept[kept < len(measured)])] = True
        return suspects

    def _without(self, kept: np.ndarray, place: int) -> tuple[Spline, np.ndarray]:
        kept = np.delete(kept, place)
        fitter = SplineFitter(self.axes, self.nodes[kept])
        return fitter.fit(self.values[kept], self.relative[kept]), kept

    def best(self) -> _Fit:
        fit = self._constant_noise()
        family = self.likelihood.family
        if family in ("chosen", "proportional") and self.values.any():
            growing = self._growing_noise(fit)
            gain = fit.spline.score - growing.spline.score
            if family == "proportional" or gain > GROWING_NOISE_PRICE:
                fit = growing
        if (~self.measured & ~self.outliers).any():
            fit = self._with_censored(fit)
        return fit

    def _constant_noise(self) -> _Fit:
        spline = self._plain
        for _ in range(ROBUST_REFITS * self.robust):
            factors = robust_weights((spline(self.nodes) - self.values) / self.relative)
            spline = self.fitter.fit(self.values, self.relative / factors)
        return self._judged(spline, self.measured, self.relative, plain=True)

    def _growing_noise(self, start: _Fit) -> _Fit:
        best = start
        floor = FIRST_FLOOR * self.size
        for _ in range(FLOOR_REFITS):
            # Errors scale with the fitted values: the measured ones would reward a lucky zero.
            deviations = self.relative * np.hypot(best.spline(self.nodes), floor)
            spline = self.fitter.fit(self.values, deviations)
            if best is not start and spline.score > best.spline.score:
                break
            best = self._judged(spline, self.measured, deviations, plain=False)
            tried = floor
            floor = max(best.errors.noise.floor[0], LOWEST_FLOOR * self.size)
            if floor > tried / SAME_FLOOR:
                break

        floors = []
        if is_amount(self.values, best.errors.deviations.min()):
            floors.append(floor)
        if keeps_sign(self.values):
            smallest = np.abs(self.values[self.values != 0]).min()
            floors.append(max(smallest / (3 if self.values.all() else 1), LOWEST_FLOOR * self.size))
        threshold = best.spline.score + LOGARITHM_BONUS
        for floor in floors:
            spline = self.fitter.fit_logarithm(self.values, self.relative, floor)
            # Clipped zeros would pass for very precise readings of a state with an error of 200%.
            if spline.score < threshold and (self.values.all() or spline.held_out.std() < 1):
                deviations = self.relative * np.hypot(self.values, floor)
                best = self._judged(spline, self.measured, deviations, plain=False)
                threshold = spline.score
        return best

    def _with_censored(self, fit: _Fit) -> _Fit:
        """Refit with each censored reading at the likelihood's working value."""
        observations = self.observations
        kept = ~self.outliers
        nodes = np.append(observations.point[kept], self.start_nodes)
        fitter = SplineFitter(self.axes, nodes)
        floor = fit.spline.floor
        plain = bool(np.isinf(fit.errors.noise.floor[0]))
        for _ in range(CENSORED_REFITS):
            # Past its last measurement a spline may go anywhere.
            reach = np.maximum(np.abs(observations.value), fit.errors.deviations)
            near = np.clip(fit.predicted, observations.value - reach, observations.value + reach)
            targets, weights = fit.errors.least_squares(observations, near)
            values = np.append(targets[kept], self.starts)
            at_starts = KNOWN_START * fit.errors.noise.at(self.starts)
            deviations = np.append(1 / weights[kept], at_starts)
            if np.isinf(floor):
                spline = fitter.fit(values, deviations)
            else:
                spline = fitter.fit_logarithm(values, deviations / np.hypot(values, floor), floor)
            fit = self._judged(spline, kept, deviations, plain)
        return fit

    def _judged(self, spline: Spline, used: np.ndarray, assumed: np.ndarray, plain: bool) -> _Fit:
        """Read the noise from a spline of the `used` observations with `assumed` deviations."""
        count = used.sum()
        predicted = spline(self.observations.point)
        leverage = np.zeros(len(used))
        leverage[used] = spline.leverage[:count]
        errors = self.likelihood.errors(self.dataset, predicted, leverage, self.outliers, plain)
        held_out = HELD_OUT_SHARE * np.quantile(np.abs(spline.held_out), 0.97)
        ratio = held_out * np.median(assumed[:count] / errors.deviations[used])
        factor = np.hypot(1, ratio)
        noise = errors.noise._replace(level=factor * errors.noise.level)
        errors = errors._replace(noise=noise, deviations=factor * errors.deviations)
        return _Fit(spline, predicted, errors)


def _between(run: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Whether each node lies between the first and the last of `nodes` in its run."""
    first = np.full(run[-1] + 1, len(run))
    last = np.full(run[-1] + 1, -1)
    np.minimum.at(first, run[nodes], nodes)
    np.maximum.at(last, run[nodes], nodes)
    every = np.arange(len(run))
    return (first[run] <= every) & (every <= last[run])
