"""Which rows of a long table a search looks at.

A random sample can lack the few rows on which a term of the law acts. So it also takes the rows in
which a nearly constant column differs, and later those that the sample's answer predicts badly.
"""

import numpy as np

from jaxsr.models.blocks import BLOCK, SEARCH_ROWS, screening_order

NEARLY_CONSTANT = 0.9  # a column with one value in more than this share of the rows
MOST_JOINING = 256  # rows that join at a time, so that the sample stays mostly random
JOINING_FIRST_BLOCK = BLOCK // 4  # of them, in the block that the starts see
# A row is missed if its error is this many times the sample's 99th percentile: 6.4 deviations of
# normal noise, which a million rows reach by chance in one table of several thousand.
MISSED_FACTOR, MISSED_QUANTILE = 2.5, 0.99
ROUNDING_ERROR = 1e-7  # an error below this share of the target's size is no miss


def sample_rows(X: np.ndarray, seed: int) -> np.ndarray:
    """Up to `SEARCH_ROWS` rows: rare ones, each column's extremes, and then others at random."""
    sample = screening_order(X, seed, SEARCH_ROWS)
    if X.shape[1] <= BLOCK:
        return sample
    return joined(sample, _rare_rows(X, sample[:BLOCK], np.random.default_rng(seed)))


def missed_rows(errors: np.ndarray, size: float, sample: np.ndarray) -> np.ndarray:
    """The rows outside the sample whose errors are far beyond the sample's, the worst first.

    `errors` are the weighted residuals of all rows, and `size` is a typical weighted target.
    """
    errors = np.nan_to_num(np.abs(errors), nan=np.inf, posinf=np.inf)
    usual = np.quantile(errors[sample], MISSED_QUANTILE, method="lower")
    missed = errors > max(MISSED_FACTOR * usual, ROUNDING_ERROR * size)
    missed[sample] = False
    rows = np.flatnonzero(missed)
    return rows[np.argsort(-errors[rows], kind="stable")]


def joined(sample: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The sample with the first of `rows` near its front, in place of its last random rows."""
    rows = rows[:MOST_JOINING]
    others = sample[~np.isin(sample, rows)]
    early, late = np.split(rows, [JOINING_FIRST_BLOCK])
    return np.concatenate([early, others[:BLOCK], late, others[BLOCK:]])[:SEARCH_ROWS]


def _rare_rows(X: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows in which a nearly constant column has another value, from each column in turn."""
    usual = np.median(X[:, drawn], axis=1)
    shares = np.mean(X[:, drawn] == usual[:, None], axis=1)
    by_column = [
        rng.permutation(np.flatnonzero(X[column] != usual[column]))[:MOST_JOINING]
        for column in np.flatnonzero(shares > NEARLY_CONSTANT)
    ]
    turns = sorted((turn, row) for rows in by_column for turn, row in enumerate(rows))
    return np.array([*dict.fromkeys(row for _, row in turns)], int)
