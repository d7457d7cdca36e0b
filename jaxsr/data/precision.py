"""How much a table's numbers can tell: the digits they were written with, and repeated rows."""

import numpy as np

MOST_DIGITS = 10
WHOLE = 1e-5  # how near a whole number a scaled value has to be, for rounding to explain it


def last_digit(y: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The step to which each value seems rounded, in decimals or in significant digits.

    `sizes` are the values' magnitudes, none of them zero. The step is 0 if there is no rounding.
    """
    decade = 10.0 ** np.floor(np.log10(sizes))
    step = np.zeros_like(y)
    for unit in (decade, decade.max()):
        for digits in range(MOST_DIGITS):
            scaled = y / unit * 10.0**digits
            whole = np.all(np.abs(scaled - np.round(scaled)) < WHOLE)
            # Values that vary by less than a step are a small signal on a round offset.
            resolved = np.all(np.minimum(sizes, np.ptp(y)) >= unit / 10.0**digits / 2)
            if whole and resolved:
                step = np.maximum(step, unit / 10.0**digits)
                break
    return step


def distinct_rows(X: np.ndarray, y: np.ndarray) -> int:
    """Counted by a random projection, which is many times quicker than sorting whole rows."""
    rng = np.random.default_rng(0)
    projection = np.zeros(len(y))
    for column in (*X, y):
        projection += column * (rng.uniform(1, 2) / (np.abs(column).max() or 1))
    return len(np.unique(projection))
