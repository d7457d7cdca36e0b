"""An input between its samples, as a cubic on each interval."""

from collections.abc import Callable, Sequence
from math import factorial
from typing import NamedTuple

import numpy as np

from jaxsr.data.steps import smooth_gaps, stretches

# Shares of an interval: Chebyshev's points, at which a cubic is fitted, and where it is checked.
_FIT = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
_CHECK = np.array([1e-6, 0.5, 1 - 1e-6])
# A function of time starts on a grid fine enough to notice a short pulse.
LEAST_INTERVALS, MOST_INTERVALS = 512, 100_000
MOST_HALVINGS = 25  # which places a step to 1e-10 of the run
TOLERANCE = 1e-7  # as a share of the function's largest value


class Signal(NamedTuple):
    cubics: np.ndarray  # (times, 4), in the share of the interval that starts at each time
    jumps: np.ndarray  # (times,): whether the input steps there
    ways: set[str]  # how it was read: "constant", or "held", "spline" or both


def read(t: np.ndarray, values: np.ndarray, hold: bool) -> Signal:
    """One run's input from its values, of which NaN are not given. The ends are held."""
    given = np.flatnonzero(~np.isnan(values))
    latest = np.maximum(np.searchsorted(given, np.arange(len(t)), "right") - 1, 0)
    cubics = np.zeros((len(t), 4))
    cubics[:, 0] = values[given[latest]]
    changes = np.diff(values[given]) != 0
    smooth = np.zeros_like(changes) if hold else smooth_gaps(t, values)
    for first, last in stretches(smooth):
        knots = given[first : last + 1]
        cubics[knots[0] : knots[-1]] = _spline(t, values, knots)
    jumps = np.zeros(len(t), bool)
    jumps[given[1:]] = changes & ~smooth
    ways = {way for way, used in (("held", jumps.any()), ("spline", smooth.any())) if used}
    return Signal(cubics, jumps, ways or {"constant"})


def _spline(t: np.ndarray, values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The cubic spline through the knots, on each interval from the first knot to the last."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(t[knots], values[knots])
    starts = t[knots[0] : knots[-1]]
    spans = np.diff(t[knots[0] : knots[-1] + 1])
    return np.column_stack([spline(starts, n) * spans**n / factorial(n) for n in range(4)])


def shortened(cubics: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Cubics (intervals, inputs, 4) for a part of each interval, given in shares of it."""
    shares = start[:, None] + length[:, None] * _FIT
    return _cubics(cubics @ (shares[:, None] ** np.arange(4)[:, None]))


def refined(t: np.ndarray, cubics: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The cubics for the intervals between `times`, which include all of `t`."""
    interval = np.maximum(np.searchsorted(t, times, "right") - 1, 0)
    span = np.append(np.diff(t), 1)[interval]
    since = times - t[interval]
    length = np.append(np.diff(times), 0)
    return shortened(cubics[interval], np.maximum(since, 0) / span, (since >= 0) * length / span)


def followed(
    t: np.ndarray, functions: Sequence[Callable[[float], float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Times that include `t`, and cubics between them that follow functions of time.

    An interval is halved until its cubics are good, which also closes in on a step.
    """

    def values(starts: np.ndarray, spans: np.ndarray, shares: np.ndarray) -> np.ndarray:
        times = starts[:, None] + spans[:, None] * shares
        return np.stack([np.vectorize(f, otypes=[float])(times) for f in functions], axis=1)

    grid = np.union1d(t, np.linspace(t[0], t[-1], LEAST_INTERVALS + 1))
    starts = grid[:-1]
    spans = np.diff(grid)
    size = np.zeros((len(functions), 1))
    done = []
    for halvings in range(MOST_HALVINGS + 1):
        seen = values(starts, spans, _FIT)
        cubics = _cubics(seen)
        size = np.maximum(size, np.abs(seen).max(axis=(0, 2))[:, None])
        error = np.abs(cubics @ _CHECK ** np.arange(4)[:, None] - values(starts, spans, _CHECK))
        rough = (error > TOLERANCE * size).any(axis=(1, 2)) & (starts + spans / 2 > starts)
        rough &= halvings < MOST_HALVINGS and len(starts) < MOST_INTERVALS
        done.append((starts[~rough], cubics[~rough]))
        if not rough.any():
            break
        half = spans[rough] / 2
        starts = np.concatenate([starts[rough], starts[rough] + half])
        spans = np.tile(half, 2)
    starts, cubics = map(np.concatenate, zip(*done, strict=True))
    order = np.argsort(starts)
    return np.append(starts[order], t[-1]), cubics[np.append(order, order[-1])]


def _cubics(values: np.ndarray) -> np.ndarray:
    """The coefficients of the cubics that have these values at the shares `_FIT`."""
    return values @ np.linalg.inv(_FIT ** np.arange(4)[:, None])
