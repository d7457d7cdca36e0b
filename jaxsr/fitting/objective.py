"""What a fit minimises: `weights * (L(outer(trees, constants, X)) - target)`.

Rows come in blocks of one size. A block's tapes stay in the processor's cache, and the number of
blocks in use is data, not shape, so one compiled program serves tables of many sizes.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxsr.trees.loops import take


class Bounds(NamedTuple):
    """Where each constant may go. One that is not free keeps the value that it starts with."""

    lower: Float[Array, " constants"]
    upper: Float[Array, " constants"]
    free: Bool[Array, " constants"]

    @classmethod
    def none(cls, count: int, dtype: Any = float) -> "Bounds":
        upper: Any = np.full(count, np.inf, dtype)
        return cls(-upper, upper, upper > 0)


def _trees_alone(outputs: Array, constants: Array, X: Array) -> Array:
    return outputs


def _row_by_row(block: Array, values: Array) -> Array:
    return values.ravel()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """The data, and the known structure between the trees' outputs and the target.

    `outer(outputs, constants, X)` acts on each row alone, and `linear(block, values)` is any linear
    map within a block. Both are `jax.tree_util.Partial`s, so that they can hold arrays.
    """

    X: Float[Array, "blocks columns rows"]
    target: Float[Array, "blocks residuals"]
    weights: Float[Array, "noises blocks residuals"]  # for each noise model; 0 on padding
    blocks: Int[Array, ""]  # how many are in use
    bounds: Bounds
    outer: Partial = field(default_factory=lambda: Partial(_trees_alone))
    linear: Partial = field(default_factory=lambda: Partial(_row_by_row))
    reserved: Any = field(
        default_factory=np.int32
    )  # how many of the first constants are `outer`'s own
    trees: int = field(default=1, metadata={"static": True})
    # Whether `outer` and `linear` are known to hold nothing that a CPU kernel cannot.
    kernel_safe: bool = field(default=False, metadata={"static": True})
    absolute: bool = field(default=False, metadata={"static": True})  # else squared loss

    @property
    def plain(self) -> bool:
        """Whether the trees' outputs are compared with the target as they are."""
        return self.outer.func is _trees_alone and self.linear.func is _row_by_row

    def residual(
        self, block: Any, noise: Any, outputs: Float[Array, "trees rows"], constants: Array
    ) -> Float[Array, " residuals"]:
        """One block's weighted residuals. JAX derives their Jacobian and its transpose."""
        predicted = self.linear(block, self.outer(outputs, constants, take(self.X, block)))
        return take(take(self.weights, noise), block) * (predicted - take(self.target, block))
