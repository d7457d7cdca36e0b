"""The best candidates so far, kept so that every size of formula has its place.

One candidate dominates another if it scores better at no greater cost. Those that nothing dominates
are the front, and the archive keeps the candidates with the lowest dominance count.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsr.expressions.loops import concatenate, gather, indices
from jaxsr.expressions.postfix import Tree

CAPACITY = 128
SAME_MISFIT = 0.02  # two fits that differ by less are taken for two spellings of one law
SAME_COST = 1e-3


class Candidate(NamedTuple):
    """Trees, with the values of their constants and the noise model that they are fitted under."""

    tree: Tree
    constants: Float[Array, "*batch constants"]
    noise: Int[Array, "*batch"]


class Scored(NamedTuple):
    """Fitted candidates. An empty place, or one that failed, has an infinite misfit."""

    candidate: Candidate
    loss: Float[Array, "*batch"]
    misfit: Float[Array, "*batch"]  # -2 log likelihood
    cost: Float[Array, "*batch"]  # -2 log prior

    @property
    def score(self) -> Array:
        return self.misfit + self.cost


class Archive(NamedTuple):
    """Entries by their dominance count and then their score, so the first is the leader."""

    entries: Scored
    dominance: Int[Array, " entries"]  # how many entries dominate each; 0 on the front
    times_edited: Int[Array, " entries"]


def empty(nodes: int, constants: int, dtype: jnp.dtype) -> Archive:
    """An archive with no entries."""
    words = jnp.zeros((CAPACITY, nodes), jnp.int32)
    zeros = jnp.zeros(CAPACITY, jnp.int32)
    candidate = Candidate(Tree(words, words), jnp.zeros((CAPACITY, constants), dtype), zeros)
    nothing = jnp.full(CAPACITY, jnp.inf, dtype)
    return Archive(Scored(candidate, nothing, nothing, nothing), zeros, zeros)


def vacated(entries: Scored) -> Scored:
    """The same places, all marked as empty. On the host this compiles and copies nothing."""
    nothing = np.full(entries.loss.shape, np.inf, entries.loss.dtype)
    return entries._replace(loss=nothing, misfit=nothing)  # type: ignore[arg-type]


def dominance_count(rivals: Scored, scored: Scored) -> Array:
    """How many rivals dominate each candidate; infinitely many if it failed."""
    dominates = (rivals.cost[:, None] <= scored.cost) & (rivals.score[:, None] < scored.score)
    return jnp.where(scored.score < jnp.inf, jnp.sum(dominates, 0, dtype=jnp.int32), jnp.inf)


def lowest(values: Array, count: int) -> Array:
    """The places of the lowest values, in order. Only float32 has a quick `top_k` on a CPU."""
    return lax.top_k(-jnp.nan_to_num(values.astype(jnp.float32), nan=jnp.inf), count)[1]


def least_dominated(dominance: Array, scored: Scored, count: int) -> Array:
    """The places of those with the lowest dominance count, and among equals the best score."""
    rank = jnp.sum(scored.score[:, None] < scored.score, axis=0, dtype=jnp.int32)
    return lowest(dominance + rank / len(rank), count)


def merge(archive: Archive, new: Scored) -> Archive:
    """Take in new candidates and drop those that are most dominated.

    Two spellings of one law have the same misfit, so keeping the cheaper of any two that tie does
    the work of an algebraic simplifier.
    """
    both = concatenate([archive.entries, new])
    places = indices(len(both.cost))
    tied = jnp.abs(both.misfit[:, None] - both.misfit) < SAME_MISFIT
    saving = both.cost - both.cost[:, None]
    preferred = (saving > SAME_COST) | ((saving > -SAME_COST) & (places[:, None] < places))
    both = both._replace(misfit=jnp.where((tied & preferred).any(0), jnp.inf, both.misfit))

    dominance = dominance_count(both, both)
    kept = least_dominated(dominance, both, CAPACITY)
    dominance = jnp.minimum(dominance, len(places)).astype(jnp.int32)
    times_edited = jnp.concatenate([archive.times_edited, jnp.zeros(len(new.cost), jnp.int32)])
    return Archive(*gather((both, dominance, times_edited), kept))
