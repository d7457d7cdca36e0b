"""What a fit minimises: `weights * (L(outer(trees, constants, X)) - target)`.

Rows come in blocks of one size. A block's tapes stay in the processor's cache, and the number of
blocks in use is data, not shape, so one compiled program serves tables of many sizes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.arrays import HostOrTraced, Index
from jaxsr.expressions.loops import take


class Bounds(NamedTuple):
    """Where each constant may go. One that is not free keeps the value that it starts with."""

    lower: Float[Array, " constants"]
    upper: Float[Array, " constants"]
    free: Bool[Array, " constants"]

    @classmethod
    def none(cls, count: int, dtype: DTypeLike = float) -> "Bounds":
        """Bounds that leave `count` constants free to take any value."""
        upper: HostOrTraced = np.full(count, np.inf, dtype)
        return cls(-upper, upper, upper > 0)


def _trees_alone(outputs: Array, constants: Array, X: Array) -> Array:
    return outputs


def mixer(mixing: Array | None, block: Index) -> Callable[[Array], Array]:
    """One block's linear operator `L`, as matrix-vector products that a kernel can hold."""
    if mixing is None:
        return lambda values: values
    segments = mixing.shape[1]
    flat = mixing.reshape(-1, *mixing.shape[2:])
    matrices = [take(flat, block * segments + k) for k in range(segments)]
    return lambda values: jnp.concatenate(
        [matrix @ part for matrix, part in zip(matrices, jnp.split(values, segments), strict=True)]
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """The data, and the known structure between the trees' outputs and the target.

    `outer(outputs, constants, X)` gives one value for each row. It is a `jax.tree_util.Partial`,
    so that it can hold arrays. `mixing` is `L`: a matrix for each of a block's equal segments.
    """

    X: Float[Array, "blocks columns rows"]
    target: Float[Array, "blocks residuals"]
    weights: Float[Array, "noises blocks residuals"]  # for each noise model; 0 on padding
    blocks: Int[Array, ""]  # how many are in use
    bounds: Bounds
    outer: Partial = field(default_factory=lambda: Partial(_trees_alone))
    mixing: Float[Array, "blocks segments residuals points"] | None = None
    # How many of the first constants are `outer`'s own.
    reserved: HostOrTraced = field(default_factory=np.int32)
    trees: int = field(default=1, metadata={"static": True})
    # Whether `outer` is known to hold nothing that a CPU kernel cannot.
    kernel_safe: bool = field(default=False, metadata={"static": True})
    absolute: bool = field(default=False, metadata={"static": True})  # else squared loss

    @property
    def bare(self) -> bool:
        """Whether there is no structure round the trees."""
        return self.outer.func is _trees_alone

    @property
    def plain(self) -> bool:
        """Whether the trees' outputs are compared with the target as they are."""
        return self.bare and self.mixing is None

    def model(self, block: Index, outputs: Float[Array, "trees rows"], constants: Array) -> Array:
        """The value on each of a block's rows, before any linear operator."""
        return self.outer(outputs, constants, take(self.X, block)).ravel()
