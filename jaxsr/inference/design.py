"""The experiment that best tells rival laws apart, or that best pins down a lone law's constants.

Two laws are separated by the chi-squared that one's prediction leaves the other, after the noise
and both laws' freedom to refit their constants are allowed for (Buzzi-Ferraris' criterion). For one
law the experiment shrinks the determinant of its constants' covariance most (it is D-optimal).
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxsr.data.noise import Noise
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula

ROW_TRIALS = 2048  # in each round of the random search
RUN_TRIALS = 40  # fewer, as each one integrates every law
KEPT_SHARES = (0, 0, 0.7)  # for each round: the share of coordinates taken from the best so far
OVERSHOOT = 0.6  # of a range on each side; such draws land on its ends, where designs usually lie
MOST_LEVELS = 4  # of an input within a run
SAMPLES_PER_LEVEL = 3  # at least, so that the response to each step is seen
MOST_INTERVALS = 24  # in which a run is integrated while it is planned
START_FREEDOM = 30  # in standard deviations of the noise: a new run's start is as good as unknown

# Integrates (law, start, inputs on each interval, length of an interval). The result is (times,
# states, layers): the state, its sensitivities to the start, and those to the constants.
Integrator = Callable[[Formula, np.ndarray, np.ndarray, float], np.ndarray]


class Hypothesis(NamedTuple):
    """A law that the experiment is to confirm or rule out."""

    formula: Formula
    delta: float  # how much worse it scores than the best, on the scale of chi-squared
    root: np.ndarray  # a square root of its constants' covariance, as (constants, directions)


class RunLimits(NamedTuple):
    """The runs that may be chosen."""

    starts: np.ndarray  # (states, 2): the lowest and highest value
    inputs: np.ndarray  # (inputs, 2)
    constant: Sequence[bool]  # for each input, whether it must keep one value over the run
    time_input: int | None  # the input that is the time itself, if the laws depend on it
    duration: float
    samples: int


class RowDesign(NamedTuple):
    values: np.ndarray  # (columns,)
    # The expected chi-squared between the first law and each other. For a lone law, the share of
    # each constant's standard error that is expected to remain.
    gains: list[float]
    merit: float  # by which designs for the same laws compare


class RunDesign(NamedTuple):
    start: np.ndarray  # (states,)
    inputs: np.ndarray  # (inputs, samples), each held until the next sample
    gains: list[float]


class _Forecast(NamedTuple):
    """What one law predicts for each trial experiment."""

    values: np.ndarray  # (trials, measurements)
    by_constants: np.ndarray  # their sensitivities, as (trials, measurements, constants)
    by_start: np.ndarray  # (trials, measurements, states)


class _Scores(NamedTuple):
    merits: np.ndarray  # (trials,), from 0; NaN where a law is not defined
    gains: np.ndarray  # (figures, trials), as a design reports them


def best_row(laws: Sequence[Hypothesis], box: np.ndarray, noise: Noise) -> RowDesign:
    """The best row to measure, within each column's (lowest, highest) value."""

    def forecast(law: Hypothesis, rows: np.ndarray) -> _Forecast:
        trees = law.formula.each()
        values = np.stack([tree(rows.T, len(rows)) for tree in trees], axis=1)
        jacobian = np.stack([tree.jacobian(rows.T, len(rows)).T for tree in trees], axis=1)
        return _Forecast(values, jacobian, np.zeros((*values.shape, 0)))

    def score(rows: np.ndarray) -> _Scores:
        forecasts = [forecast(law, rows) for law in laws]
        return _scores(laws, forecasts, noise.at(forecasts[0].values))

    return _maximise(score, box, ROW_TRIALS)


def best_trial(
    laws: Sequence[Hypothesis],
    box: np.ndarray,
    noise: Noise,
    forecast: Callable[[int, np.ndarray], np.ndarray],
    repeats: float,
) -> tuple[np.ndarray, list[float]]:
    """The best settings within a box, where each planned sample stands for `repeats` of them.

    `forecast` takes a law's place and the trials, and gives (trials, samples, observables, layers):
    each reading, and its sensitivities to the constants.
    """

    def score(trials: np.ndarray) -> _Scores:
        layers = [forecast(place, trials) for place in range(len(laws))]
        sigma = noise.at(layers[0][..., 0]).reshape(len(trials), -1) / np.sqrt(repeats)
        flat = [each.reshape(*sigma.shape, -1) for each in layers]
        return _scores(laws, [_Forecast(f[..., 0], f[..., 1:], f[..., :0]) for f in flat], sigma)

    return _maximise(score, box, 4 * RUN_TRIALS)[:2]


def best_run(
    laws: Sequence[Hypothesis], limits: RunLimits, noise: Noise, integrate: Integrator
) -> RunDesign:
    """The best start and stepped inputs. A trial is the start, and then each input's levels."""
    states = len(limits.starts)
    steps = int(np.clip((limits.samples - 1) // SAMPLES_PER_LEVEL, 1, MOST_LEVELS))
    intervals = max(min(MOST_INTERVALS, limits.samples - 1) // steps, 1) * steps
    levels = [1 if constant else steps for constant in limits.constant]

    def profiles(trial: np.ndarray, count: int) -> np.ndarray:
        """The inputs at the ends of `count` equal intervals, as (inputs, count + 1)."""
        ends = np.arange(count + 1)
        by_input = np.split(trial[states:], np.cumsum(levels))[:-1]
        values = [own[np.minimum(ends * len(own) // count, len(own) - 1)] for own in by_input]
        if limits.time_input is not None:
            values[limits.time_input] = (ends + 0.5) * limits.duration / count
        return np.reshape(values, (len(levels), count + 1))

    def forecast(law: Hypothesis, trials: np.ndarray) -> _Forecast:
        span = limits.duration / intervals
        runs = [
            integrate(law.formula, trial[:states], profiles(trial, intervals).T[:-1], span)
            for trial in trials
        ]
        layers = np.reshape(runs, (len(trials), (intervals + 1) * states, -1))
        return _Forecast(layers[..., 0], layers[..., 1 + states :], layers[..., 1 : 1 + states])

    def score(trials: np.ndarray) -> _Scores:
        forecasts = [forecast(law, trials) for law in laws]
        by_state = forecasts[0].values.reshape(len(trials), -1, states)
        sigma = noise.at(by_state).reshape(len(trials), -1)
        # Each planned time stands for several samples, whose mean has less noise.
        return _scores(laws, forecasts, sigma * np.sqrt((intervals + 1) / limits.samples))

    box = np.vstack([limits.starts, np.repeat(limits.inputs, levels, axis=0)])
    best, gains = _maximise(score, box, RUN_TRIALS)[:2]
    return RunDesign(best[:states], profiles(best, limits.samples - 1), gains)


def _scores(
    laws: Sequence[Hypothesis], forecasts: Sequence[_Forecast], sigma: np.ndarray
) -> _Scores:
    """A pair of laws weighs by the geometric mean of their likelihoods.

    Logarithms keep one large separation from making up for a pair that stays tied.
    """
    if len(laws) == 1:
        return _narrowing(laws[0], forecasts[0], sigma)
    weights = np.array([np.exp(-(a.delta + b.delta) / 4) for a, b in combinations(laws, 2)])
    separations = _separations(laws, forecasts, sigma)
    return _Scores(weights @ np.log1p(separations), separations[: len(laws) - 1])


def _narrowing(law: Hypothesis, forecast: _Forecast, sigma: np.ndarray) -> _Scores:
    """The logarithm of the factor by which the constants' confidence region shrinks."""
    count = law.root.shape[1]
    freedom = _freedom(law, forecast, sigma)
    unknowns = freedom.shape[2]
    prior = np.broadcast_to(np.eye(unknowns), (len(freedom), unknowns, unknowns))
    # With the start's columns first, the triangle's last block is what remains for the constants.
    stacked = np.hstack([np.roll(freedom, -count, axis=2), prior])
    precision = np.asarray(np.linalg.qr(stacked, mode="r"))[:, -count:, -count:]
    merits = np.log(np.abs(np.diagonal(precision, axis1=1, axis2=2))).sum(axis=1)
    merits[~np.isfinite(forecast.values).all(axis=1)] = np.nan
    before = np.linalg.norm(law.root, axis=1)
    after = np.linalg.norm(law.root @ np.linalg.inv(precision), axis=2)
    return _Scores(np.maximum(merits, 0), np.where(before > 0, after / before, 1).T)


def _separations(
    laws: Sequence[Hypothesis], forecasts: Sequence[_Forecast], sigma: np.ndarray
) -> np.ndarray:
    """The chi-squared as (pairs of laws, trials); NaN where one of the two is not defined."""
    freedoms = [_freedom(law, each, sigma) for law, each in zip(laws, forecasts, strict=True)]
    gains = []
    for a, b in combinations(range(len(laws)), 2):
        gap = (forecasts[a].values - forecasts[b].values) / sigma
        axes, sizes, _ = np.linalg.svd(np.dstack([freedoms[a], freedoms[b]]), full_matrices=False)
        along = np.einsum("tmk,tm->tk", axes, gap)
        across = gap - np.einsum("tmk,tk->tm", axes, along)
        gains.append(np.sum(across**2, axis=1) + np.sum(along**2 / (1 + sizes**2), axis=1))
    return np.array(gains)


def _freedom(law: Hypothesis, forecast: _Forecast, sigma: np.ndarray) -> np.ndarray:
    """A square root of the covariance of a law's forecast, in units of the noise."""
    # The start of the new run will be fitted too, so a difference that it can absorb is none.
    start_noise = sigma[:, None, : forecast.by_start.shape[2]]
    parts = [forecast.by_constants @ law.root, forecast.by_start * START_FREEDOM * start_noise]
    return np.nan_to_num(np.concatenate(parts, axis=2) / sigma[:, :, None], posinf=0, neginf=0)


def _maximise(score: Callable[[np.ndarray], _Scores], box: np.ndarray, count: int) -> RowDesign:
    """The best trial of a random search."""
    rng = np.random.default_rng(0)
    best = box[:, 0]
    best_merit = -np.inf
    best_gains = np.zeros(0)
    for kept in KEPT_SHARES:
        with np.errstate(all="ignore"):
            trials = _draw(rng, box, count)
            trials = np.where(rng.uniform(size=trials.shape) < kept, best, trials)
            merits, gains = score(trials)
        merits[~np.isfinite(merits)] = -np.inf
        top = np.argmax(merits)
        if merits[top] > best_merit:
            best = trials[top]
            best_merit = merits[top]
            best_gains = gains[:, top]
    if best_merit < 0:
        raise SimulationError("the law or some rival is undefined everywhere in those ranges")
    return RowDesign(best, best_gains.tolist(), float(best_merit))


def _draw(rng: np.random.Generator, box: np.ndarray, count: int) -> np.ndarray:
    """Points that favour the box's faces. Half the positive coordinates are log-uniform."""
    low, high = box.T
    shares = np.clip(rng.uniform(-OVERSHOOT, 1 + OVERSHOOT, (count, len(box))), 0, 1)
    by_ratio = (low > 0) & (rng.uniform(size=shares.shape) < 0.5)
    points = np.where(by_ratio, low * (high / low) ** shares, low + shares * (high - low))
    return np.clip(points, low, high)
