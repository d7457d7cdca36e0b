"""What the latent optimiser remembers from round to round."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, Int

from jaxsr.expressions.postfix import Tree
from jaxsr.runtime.compiled import serialisable


class Memory(NamedTuple):
    """The GP's observations, which are the last proposals, and the record of the pool."""

    score: Float[Array, " remembered"]  # NaN for an empty place; infinite for a failed tree
    tree: Tree
    tried: Int[Array, " pool"]  # a hash of the columns with which each was last proposed, or -1


serialisable(Memory)
