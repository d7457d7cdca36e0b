"""A table as the numbers that a fit takes: its rows in blocks, their weights, the bounds."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from jaxsr.fitting.mixing import RESIDUALS, Mixing, blocked, output_size
from jaxsr.fitting.objective import Bounds, Objective
from jaxsr.search.shapes import Shapes
from jaxsr.settings import Settings
from jaxsr.trees.operators import DEFAULT_OPERATORS
from jaxsr.trees.postfix import Formula, Tree, split

BLOCK = 256
SEARCH_ROWS = 16 * BLOCK  # the most rows that a search looks at; its finalists get them all
COLUMNS = 32


class Outer(NamedTuple):
    """A known structure round the trees, as a tabulated template."""

    tree: Tree
    columns: np.ndarray
    bounds: np.ndarray  # (2, constants)
    reach: tuple[tuple[int, ...], ...]  # the columns of X that each tree may use

    @property
    def constants(self) -> int:
        return self.bounds.shape[1]


class Data(NamedTuple):
    """A table as finite numbers, and what the user asked of the fit."""

    X: np.ndarray  # (columns, rows)
    y: np.ndarray
    sigma: np.ndarray | str | None = None
    absolute: bool = False
    operators: Collection[str] = DEFAULT_OPERATORS
    bounds: tuple[float, float] = (-np.inf, np.inf)  # on the trees' constants
    outer: Outer | None = None
    mixing: Mixing | None = None  # from the model's values on X's rows to y
    units: np.ndarray | None = None  # the dimensions of X's columns, and then of the trees' output
    shapes: Shapes | None = None
    down_to_zero: bool = False  # whether a law must hold there in columns that are never negative

    @property
    def proportional(self) -> bool:
        """Whether proportional noise was asked for."""
        return isinstance(self.sigma, str) and self.sigma == "proportional"

    def rows(self, chosen: Any) -> "Data":
        sigma = self.sigma[chosen] if isinstance(self.sigma, np.ndarray) else self.sigma
        outer = self.outer and self.outer._replace(columns=self.outer.columns[:, chosen])
        return self._replace(X=self.X[:, chosen], y=self.y[chosen], sigma=sigma, outer=outer)

    def predict(self, found: Formula) -> np.ndarray:
        """The model's values with the `found` trees."""
        if self.outer is None:
            return found(self.X, len(self.y))
        outputs = [found._replace(tree=tree)(self.X, len(self.y)) for tree in split(found.tree)]
        columns = [*self.outer.columns, *reversed(outputs)]
        return found._replace(tree=self.outer.tree)(columns, len(self.y))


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


def constant_bounds(data: Data, settings: Settings) -> np.ndarray:
    """The bounds on a candidate's vector of constants, as (2, constants)."""
    bounds = np.tile(data.bounds, (settings.constants, 1)).T
    if data.outer is not None:
        bounds[:, : data.outer.constants] = data.outer.bounds
    return bounds


def noise_weights(data: Data, signal: np.ndarray | None = None) -> np.ndarray:
    """Each row's weight under constant (or given) noise, and under proportional noise."""
    size = magnitudes(data.y)
    # A fitted signal can pass through zero where the data does not, and would pin the fit there.
    size = size if signal is None else np.maximum(np.abs(signal), size / 3)
    return 1 / np.stack(
        [data.sigma if isinstance(data.sigma, np.ndarray) else np.ones_like(size), size]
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
