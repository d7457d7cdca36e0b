"""An input between its samples, as a cubic on each leg."""

from collections.abc import Callable, Sequence

import numpy as np

_FIT = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
_CHECK = np.array([1e-6, 0.5, 1 - 1e-6])
LEAST_LEGS, MOST_LEGS = 512, 100_000


def is_stepped(values: np.ndarray) -> bool:
    """Whether an input mostly keeps its value from one sample to the next."""
    changes = np.diff(values[~np.isnan(values)]) != 0
    return bool(2 * changes.sum() <= len(changes))


def through(t: np.ndarray, values: np.ndarray, held: bool) -> np.ndarray:
    """Cubics through the values that are not NaN, as (times, 4). The ends are held."""
    given, cubics = np.flatnonzero(~np.isnan(values)), np.zeros((len(t), 4))
    latest = np.maximum(np.searchsorted(given, np.arange(len(t)), "right") - 1, 0)
    cubics[:, 0] = values[given[latest]]
    if not held and np.ptp(values[given]) > 0:
        from scipy.interpolate import CubicSpline

        spline, inner = CubicSpline(t[given], values[given]), np.arange(given[0], given[-1])
        for power, factorial in enumerate((1, 1, 2, 6)):
            cubics[inner, power] = spline(t[inner], power) * np.diff(t)[inner] ** power / factorial
    return cubics


def shortened(cubics: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Cubics (legs, inputs, 4) for the part of each leg that begins at a share of it."""
    shares = start[:, None] + length[:, None] * _FIT
    return _cubics(cubics @ (shares[:, None] ** np.arange(4)[:, None]))


def refined(t: np.ndarray, cubics: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The cubics for the legs between `times`, which include all of `t`."""
    leg, spans = np.maximum(np.searchsorted(t, times, "right") - 1, 0), np.append(np.diff(t), 1)
    since, length = times - t[leg], np.append(np.diff(times), 0)
    return shortened(
        cubics[leg], np.maximum(since, 0) / spans[leg], (since >= 0) * length / spans[leg]
    )


def followed(
    t: np.ndarray, functions: Sequence[Callable[[float], float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Times that include `t`, and cubics between them that follow functions of time.

    A leg is halved until its cubics are good, which also closes in on a step.
    """

    def values(starts: np.ndarray, spans: np.ndarray, shares: np.ndarray) -> np.ndarray:
        times = starts[:, None] + spans[:, None] * shares
        return np.stack([np.vectorize(f, otypes=[float])(times) for f in functions], axis=1)

    grid = np.union1d(t, np.linspace(t[0], t[-1], LEAST_LEGS + 1))
    starts, spans, done, size = grid[:-1], np.diff(grid), [], 0.0
    for halvings in range(26):
        seen = values(starts, spans, _FIT)
        cubics, size = _cubics(seen), np.maximum(size, np.abs(seen).max(axis=(0, 2))[:, None])
        error = np.abs(cubics @ _CHECK ** np.arange(4)[:, None] - values(starts, spans, _CHECK))
        rough = (error > 1e-7 * size).any(axis=(1, 2)) & (starts + spans / 2 > starts)
        rough &= halvings < 25 and len(starts) < MOST_LEGS
        done.append((starts[~rough], cubics[~rough]))
        if not rough.any():
            break
        half = spans[rough] / 2
        starts, spans = np.concatenate([starts[rough], starts[rough] + half]), np.tile(half, 2)
    starts, cubics = map(np.concatenate, zip(*done, strict=True))
    order = np.argsort(starts)
    return np.append(starts[order], t[-1]), cubics[np.append(order, order[-1])]


def _cubics(values: np.ndarray) -> np.ndarray:
    return values @ np.linalg.inv(_FIT ** np.arange(4)[:, None])
