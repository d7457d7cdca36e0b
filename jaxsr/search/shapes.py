"""The shapes that a user insists on, as points at which a formula's values are compared."""

from typing import Any, NamedTuple

import numpy as np

from jaxsr.search.admissible import Tests

ROOM = 4  # tests come in groups of so many, so that a few more compile nothing
POINTS = 256


class Shapes(NamedTuple):
    """Columns are given by their places."""

    nonnegative: bool = False
    zero_at: tuple[int, ...] = ()
    increasing: tuple[int, ...] = ()
    decreasing: tuple[int, ...] = ()


def tests(shapes: Shapes, X: np.ndarray, y: np.ndarray, width: int) -> Tests:
    """Over the box of the data, which reaches to zero in a column at whose zero the law is zero."""
    rng, low, high = np.random.default_rng(0), X.min(axis=1), X.max(axis=1)
    zeros = list(shapes.zero_at)
    low[zeros], high[zeros] = np.minimum(low[zeros], 0), np.maximum(high[zeros], 0)

    def points() -> np.ndarray:
        """Half are spread over the box and its faces, and half lie as the data does."""
        shares = np.clip(rng.uniform(-0.1, 1.1, (len(X), POINTS // 2)), 0, 1)
        like = rng.permuted(X[:, rng.integers(X.shape[1], size=POINTS // 2)], axis=1)
        return np.hstack([low[:, None] + shares * (high - low)[:, None], like])

    found = [(at := points(), at, 1, 0) for _ in range(2 * shapes.nonnegative)]
    for column in zeros:
        (at := points())[column] = 0
        found += [(at, at, 1, 0), (at, at, -1, 0)]
    for sign, columns in ((1, shapes.increasing), (-1, shapes.decreasing)):
        for column in columns:
            before, step = (at := points()).copy(), 1e-3 * (high - low)[column]
            at[column] = np.minimum(at[column] + step, high[column])
            before[column] = at[column] - step
            found.append((at, before, sign, -sign))
    found += found[:1] * (-len(found) % ROOM)
    pairs = np.pad([test[:2] for test in found], ((0, 0), (0, 0), (0, width - len(X)), (0, 0)))
    parts: Any = pairs, np.array([test[2:] for test in found]), 1e-9 * np.abs(y).max()
    return Tests(*(np.asarray(part, y.dtype) for part in parts))  # type: ignore[arg-type]
