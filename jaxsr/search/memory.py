"""What the search remembers of its latent proposals: the GP's observations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxsr.latent.space import Space
from jaxsr.search.archive import lowest
from jaxsr.trees.loops import concatenate, gather
from jaxsr.trees.postfix import Tree

PROPOSALS = 24  # in each round
REMEMBERED = 2 * PROPOSALS


class Memory(NamedTuple):
    """The last proposals with their scores, and which of the pool's trees have been used."""

    tree: Tree
    score: Float[Array, " remembered"]
    tried: Int[Array, " pool"]  # with which columns in the slots


def forget(space: Space, nodes: int, dtype: Any) -> Memory:
    """A memory of nothing."""
    words = jnp.zeros((REMEMBERED, nodes), jnp.int32)
    tried = jnp.full(len(space.tokens), -1, jnp.int32)
    return Memory(Tree(words, words), jnp.full(REMEMBERED, jnp.nan, dtype), tried)


def remember(memory: Memory, tree: Tree, score: Array, tried: Array) -> Memory:
    """Push the oldest proposals out. A score of NaN marks one that was not fitted."""
    both = concatenate([(tree, score), (memory.tree, memory.score)])
    tree, score = gather(both, lowest(jnp.isnan(both[1]), REMEMBERED))
    return Memory(tree, score, tried)
