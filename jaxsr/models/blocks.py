"""A table's rows in blocks of one size, so that tables of many sizes share compiled code."""

from typing import Any

import numpy as np

from jaxsr.models.linear_operator import RESIDUALS, Mixing, blocked, output_size
from jaxsr.models.objective import Bounds, Objective

BLOCK = 256
SEARCH_ROWS = 16 * BLOCK  # the most rows that a search looks at; its finalists get them all
COLUMNS = 32


def lay_out(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    absolute: bool,
    mixing: Mixing | None = None,
) -> Objective:
    """An objective in padded blocks. A constant whose two bounds are equal is not free."""
    (used, blocks), size = block_count(X.shape[1]), residuals_in_block(mixing)
    width = -(-len(X) // COLUMNS) * COLUMNS if X.shape[1] <= SEARCH_ROWS else len(X)
    lower, upper = bounds.astype(y.dtype)
    return Objective(
        in_blocks(X, X[:, :1], blocks, width),
        in_blocks(y[None], 0, blocks, 1, size)[:, 0],
        in_blocks(weights, 0, blocks, len(weights), size).swapaxes(0, 1).copy(),
        used,
        Bounds(lower, upper, lower < upper),
        mixing=mixing and blocked(mixing, blocks),  # type: ignore[arg-type]
        absolute=absolute,
    )


def block_count(rows: int) -> tuple[Any, int]:
    """How many blocks the rows fill, and the size class that holds them."""
    used = -(-rows // BLOCK)
    return np.int32(used), max(SEARCH_ROWS // BLOCK, 2 ** int(np.ceil(np.log2(used))))


def residuals_in_block(mixing: Mixing | None) -> int:
    return 2 * RESIDUALS if mixing else BLOCK


def in_blocks(values: np.ndarray, filler: Any, blocks: int, width: int, size: int = BLOCK) -> Any:
    """Columns as (blocks, width, size). A real row as `filler` keeps the padding finite."""
    count, used = len(values), -(-values.shape[1] // size)
    padding = np.broadcast_to(filler, (count, used * size - values.shape[1]))
    laid = np.zeros((blocks, width, size), values.dtype)
    laid[:used, :count] = np.hstack([values, padding]).reshape(count, used, size).swapaxes(0, 1)
    return laid


def output_sizes(y: np.ndarray, mixing: Mixing | None) -> np.ndarray:
    """The sizes that a model's values have to have."""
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
