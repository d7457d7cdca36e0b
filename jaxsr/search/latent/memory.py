"""What the search remembers of its latent proposals: the GP's observations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxsr.expressions.loops import concatenate, gather
from jaxsr.expressions.postfix import Tree
from jaxsr.search.archive import lowest
from jaxsr.search.latent.space import Space
from jaxsr.search.paper.space import HeapSpace

PROPOSALS = 24  # in each round
REMEMBERED, HEAPS_REMEMBERED = 2 * PROPOSALS, 128


class Memory(NamedTuple):
    """The last proposals with their scores, and which of the pool's trees have been used."""

    tree: Tree
    score: Float[Array, " remembered"]
    tried: Int[Array, " pool"]  # with which columns in the slots
    latents: Float[Array, "remembered latent"]  # where a space of heaps proposed them,
    pending: Float[Array, "proposals latent"]  # and this round's. The default space re-encodes.


def forget(space: Space | HeapSpace, nodes: int, dtype: Any) -> Memory:
    """A memory of nothing."""
    heaps = isinstance(space, HeapSpace)
    count, width = (HEAPS_REMEMBERED, space.latents.shape[1]) if heaps else (REMEMBERED, 1)
    words, latents = jnp.zeros((count, nodes), jnp.int32), jnp.zeros((count, width), jnp.float32)
    tried, score = jnp.full(len(space.tokens), -1, jnp.int32), jnp.full(count, jnp.nan, dtype)
    return Memory(Tree(words, words), score, tried, latents, latents[:PROPOSALS])


def remember(memory: Memory, tree: Tree, score: Array) -> Memory:
    """Push the oldest proposals out. A score of NaN marks one that was not evaluated."""
    both = concatenate([(tree, score, memory.pending), (memory.tree, memory.score, memory.latents)])
    tree, score, latents = gather(both, lowest(jnp.isnan(both[1]), len(memory.score)))
    return memory._replace(tree=tree, score=score, latents=latents)
