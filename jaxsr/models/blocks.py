"""A table's rows in blocks of one size, so that tables of many sizes share compiled code."""

from math import ceil

import numpy as np

from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.models.linear_operator import RESIDUALS, SEGMENTS, Mixing, blocked, output_size
from jaxsr.models.objective import Bounds, Objective

BLOCK = 256  # rows; a tree's tapes for that many stay in the processor's cache
SEARCH_ROWS = 16 * BLOCK  # the most rows that a search looks at; its finalists get them all
COLUMNS = 32  # a search's columns are padded to a multiple of this


def lay_out(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    absolute: bool,
    mixing: Mixing | None = None,
) -> Objective:
    """An objective in padded blocks. A constant whose two bounds are equal is not free."""
    used, blocks = block_count(X.shape[1])
    size = residuals_in_block(mixing)
    # A longer table is not padded, which could multiply its memory.
    width = ceil(len(X) / COLUMNS) * COLUMNS if X.shape[1] <= SEARCH_ROWS else len(X)
    lower, upper = bounds.astype(y.dtype)
    return Objective(
        X=in_blocks(X, X[:, :1], blocks, width),
        target=in_blocks(y[None], 0, blocks, 1, size)[:, 0],
        weights=in_blocks(weights, 0, blocks, len(weights), size).swapaxes(0, 1).copy(),
        blocks=used,
        bounds=Bounds(lower, upper, lower < upper),
        mixing=mixing and blocked(mixing, blocks),  # type: ignore[arg-type]
        absolute=absolute,
    )


def block_count(rows: int) -> tuple[HostOrTraced, int]:
    """How many blocks the rows fill, and the padded number: a power of two, and at least 16."""
    used = ceil(rows / BLOCK)
    return np.int32(used), max(SEARCH_ROWS // BLOCK, 2 ** int(np.ceil(np.log2(used))))


def residuals_in_block(mixing: Mixing | None) -> int:
    """How many residuals one block of rows gives."""
    return SEGMENTS * RESIDUALS if mixing else BLOCK


def in_blocks(
    values: np.ndarray, filler: np.ndarray | float, blocks: int, width: int, size: int = BLOCK
) -> HostOrTraced:
    """Columns as (blocks, width, size). A real row as `filler` keeps the padding finite."""
    count, rows = values.shape
    used = ceil(rows / size)
    padding = np.broadcast_to(filler, (count, used * size - rows))
    laid = np.zeros((blocks, width, size), values.dtype)
    laid[:used, :count] = np.hstack([values, padding]).reshape(count, used, size).swapaxes(0, 1)
    return laid


def output_sizes(y: np.ndarray, mixing: Mixing | None) -> np.ndarray:
    """The magnitudes that a model's values need in order to give `y`."""
    return np.array([output_size(mixing, y)]) if mixing else magnitudes(y)


def screening_order(X: np.ndarray, seed: int, count: int) -> np.ndarray:
    """Up to `count` rows: those that hold each column's extremes, and then others at random."""
    rows = X.shape[1]
    if rows <= BLOCK:
        return np.arange(rows)
    extremes = np.unique(np.concatenate([X.argmin(axis=1), X.argmax(axis=1)])[: BLOCK // 4])
    drawn = np.random.default_rng(seed).choice(rows, min(rows, count), replace=False)
    return np.concatenate([extremes, drawn[~np.isin(drawn, extremes)]])[:count]


def magnitudes(y: np.ndarray) -> np.ndarray:
    """`|y|`, with zeros raised to the smallest other value so that they can be divided by."""
    size = np.abs(y)
    return np.maximum(size, size[size > 0].min() if size.any() else 1)
