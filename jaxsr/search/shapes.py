"""The shapes that a user insists on, as points at which a formula's values are compared."""

from typing import NamedTuple

import numpy as np

from jaxsr.search.admissible import Tests

ROOM = 4  # tests come in groups of so many, so that a few more compile nothing
POINTS = 256
BEYOND_FACES = (
    0.1  # points are drawn from a box so much wider and clipped, so some lie on its faces
)
STEP = 1e-3  # of a column's range, over which a rise or a fall is tested
SLACK = 1e-9  # of the target's size, for rounding errors


class Shapes(NamedTuple):
    """Columns are given by their places."""

    nonnegative: bool = False
    zero_at: tuple[int, ...] = ()
    increasing: tuple[int, ...] = ()
    decreasing: tuple[int, ...] = ()


class _Test(NamedTuple):
    """The weighted sum of a formula's values at two sets of points must not be negative."""

    points: tuple[np.ndarray, np.ndarray]
    weights: tuple[int, int]


def tests(shapes: Shapes, X: np.ndarray, y: np.ndarray, width: int) -> Tests:
    """Over the box of the data, which reaches to zero in a column at whose zero the law is zero."""
    rng = np.random.default_rng(0)
    low = X.min(axis=1)
    high = X.max(axis=1)
    zeros = list(shapes.zero_at)
    low[zeros] = np.minimum(low[zeros], 0)
    high[zeros] = np.maximum(high[zeros], 0)

    def points() -> np.ndarray:
        """Half are spread over the box and its faces, and half lie as the data does."""
        shares = rng.uniform(-BEYOND_FACES, 1 + BEYOND_FACES, (len(X), POINTS // 2)).clip(0, 1)
        like_data = rng.permuted(X[:, rng.integers(X.shape[1], size=POINTS // 2)], axis=1)
        return np.hstack([low[:, None] + shares * (high - low)[:, None], like_data])

    found = []
    if shapes.nonnegative:
        found += [_Test((at, at), (1, 0)) for at in (points(), points())]
    for column in zeros:
        at = points()
        at[column] = 0
        found += [_Test((at, at), (1, 0)), _Test((at, at), (-1, 0))]
    for sign, columns in ((1, shapes.increasing), (-1, shapes.decreasing)):
        for column in columns:
            step = STEP * (high - low)[column]
            after = points()
            after[column] = np.minimum(after[column] + step, high[column])
            before = after.copy()
            before[column] -= step
            found.append(_Test((after, before), (sign, -sign)))
    found += found[:1] * (-len(found) % ROOM)
    pairs = np.pad([test.points for test in found], ((0, 0), (0, 0), (0, width - len(X)), (0, 0)))
    weights = [test.weights for test in found]
    slack = SLACK * np.abs(y).max()
    return Tests._make(np.asarray(part, y.dtype) for part in (pairs, weights, slack))
