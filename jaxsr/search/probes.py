"""Points between a table's rows, at which an admissible formula has to be finite too."""

import numpy as np

from jaxsr.data.amounts import amounts_among
from jaxsr.models.blocks import BLOCK, SEARCH_ROWS

BLOCKS = 2  # of probes
INDEPENDENT = 0.3  # columns whose correlations are all below this vary on their own
EMPTIED = 8  # one probe in so many has amounts at zero


def probes_of(X: np.ndarray, down_to_zero: bool) -> np.ndarray:
    """Two blocks of points, as (columns, points). `down_to_zero` empties amounts in some."""
    probes = _in_range(X)
    return _emptied(probes) if down_to_zero else probes


def _in_range(X: np.ndarray) -> np.ndarray:
    """Columns that vary on their own have the whole box for their range, corners included.

    Columns that move together, such as a pressure and its ceiling, have only what lies between the
    rows.
    """
    rng = np.random.default_rng(0)
    columns, rows = X.shape
    low = X.min(axis=1, keepdims=True)
    high = X.max(axis=1, keepdims=True)
    a, b = X[:, rng.integers(rows, size=(2, BLOCK))].swapaxes(0, 1)
    between = a + rng.uniform(size=BLOCK) * (b - a)
    # Zero is where a formula most often has a pole too narrow for any other point to show.
    for column in np.flatnonzero((low < 0) & (high > 0)):
        between[column, column % BLOCK] = 0
    if columns > 1:
        with np.errstate(all="ignore"):
            correlations = np.corrcoef((X[:, :SEARCH_ROWS] - low) / (high - low))
        if not np.all(np.abs(correlations - np.eye(columns)) < INDEPENDENT):
            return np.hstack([between, (a + b) / 2])
    shares = rng.permuted(np.tile(np.linspace(0, 1, BLOCK), (columns, 1)), axis=1)
    if columns > 1:
        shares[:, ::2] = shares[:, ::2].round()
    return np.hstack([between, np.clip(low + shares * (high - low), low, high)])


def _emptied(probes: np.ndarray) -> np.ndarray:
    """Some of the points with zero in some or all of the columns that are amounts."""
    rng = np.random.default_rng(0)
    count = probes.shape[1]
    # A chance above 1 empties every amount at once.
    chances = np.where(np.arange(count) % EMPTIED, 0, rng.uniform(0, 1.2, count))
    amounts = amounts_among(probes)[:, None]
    return np.where(amounts & (rng.uniform(size=probes.shape) < chances), 0, probes)
