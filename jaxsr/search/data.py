"""What the search's screen sees of a table or a weak form: one regression with fixed weights."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import DEFAULT_OPERATORS
from jaxsr.expressions.postfix import Formula, Tree, split
from jaxsr.models.blocks import SEARCH_ROWS, magnitudes
from jaxsr.models.linear_operator import Mixing
from jaxsr.search.shapes import Shapes
from jaxsr.settings import Settings

FLOOR_QUANTILE = 0.1  # of the readings' sizes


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
    down_to_zero: bool = False  # whether a law must hold there in columns that are amounts

    @property
    def proportional(self) -> bool:
        """Whether proportional noise was asked for."""
        return isinstance(self.sigma, str) and self.sigma == "proportional"

    def rows(self, chosen: np.ndarray | slice) -> "Data":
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


def constant_bounds(data: Data, settings: Settings) -> np.ndarray:
    """The bounds on a candidate's vector of constants, as (2, constants)."""
    bounds = np.tile(data.bounds, (settings.constants, 1)).T
    if data.outer is not None:
        bounds[:, : data.outer.constants] = data.outer.bounds
    return bounds


def noise_weights(data: Data) -> np.ndarray:
    """Each row's weight under constant (or given) noise, and under noise that grows with it."""
    if isinstance(data.sigma, np.ndarray):
        return 1 / np.stack([data.sigma, data.sigma])
    return 1 / np.stack([np.ones_like(data.y), reading_sizes(data.y)])


def reading_sizes(y: np.ndarray) -> np.ndarray:
    """What noise is in proportion to before there is any prediction, which later takes over.

    The floor keeps a reading that happens to lie near zero from deciding the search.
    """
    size = magnitudes(y)
    return np.maximum(size, np.quantile(size[:SEARCH_ROWS], FLOOR_QUANTILE).astype(y.dtype))
