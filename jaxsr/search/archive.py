"""The best candidates so far, kept so that every size of formula has its place."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsr.expressions.loops import concatenate, gather, indices
from jaxsr.expressions.postfix import Tree

CAPACITY = 128
SAME_MISFIT = 0.02


class Candidate(NamedTuple):
    tree: Tree
    constants: Float[Array, "*batch constants"]
    noise: Int[Array, "*batch"]


class Scored(NamedTuple):
    """Fitted candidates. An empty place, or one that failed, has an infinite misfit."""

    candidate: Candidate
    loss: Float[Array, "*batch"]
    misfit: Float[Array, "*batch"]
    cost: Float[Array, "*batch"]

    @property
    def score(self) -> Array:
        return self.misfit + self.cost


class Archive(NamedTuple):
    """Entries in order of their lag and then their score, so the first is the answer so far."""

    entries: Scored
    lag: Int[Array, " entries"]  # how many entries score better at no greater cost
    expanded: Int[Array, " entries"]  # how often each has been edited


def empty(nodes: int, constants: int, dtype: jnp.dtype) -> Archive:
    """An archive with no entries."""
    words, count = jnp.zeros((CAPACITY, nodes), jnp.int32), jnp.zeros(CAPACITY, jnp.int32)
    candidate = Candidate(Tree(words, words), jnp.zeros((CAPACITY, constants), dtype), count)
    nothing = jnp.full(CAPACITY, jnp.inf, dtype)
    return Archive(Scored(candidate, nothing, nothing, nothing), count, count)


def vacated(entries: Scored) -> Scored:
    """The same places, all marked as empty."""
    nothing = entries.loss + float("inf")
    return entries._replace(loss=nothing, misfit=nothing)


def lag_behind(rivals: Scored, scored: Scored) -> Array:
    """How many rivals beat each candidate at no greater cost; infinitely many if it failed."""
    beaten = (rivals.cost[:, None] <= scored.cost) & (rivals.score[:, None] < scored.score)
    return jnp.where(scored.score < jnp.inf, jnp.sum(beaten, 0, dtype=jnp.int32), jnp.inf)


def lowest(values: Array, count: int) -> Array:
    """The places of the lowest values, in order. Only float32 has a quick `top_k` on a CPU."""
    return lax.top_k(-jnp.nan_to_num(values.astype(jnp.float32), nan=jnp.inf), count)[1]


def leaders(lag: Array, scored: Scored, count: int) -> Array:
    """The places of those that lag least, and among equals score best."""
    place = jnp.sum(scored.score[:, None] < scored.score, axis=0, dtype=jnp.int32)
    return lowest(lag + place / len(place), count)


def merge(archive: Archive, new: Scored) -> Archive:
    """Take in new candidates and drop those that lag most.

    Two spellings of one law have the same misfit, so keeping the cheaper of any two that tie does
    the work of an algebraic simplifier.
    """
    both = concatenate([archive.entries, new])
    here = indices(len(both.cost))
    tied = jnp.abs(both.misfit[:, None] - both.misfit) < SAME_MISFIT
    saving = both.cost - both.cost[:, None]
    ahead = (saving > 1e-3) | ((saving > -1e-3) & (here[:, None] < here))
    both = both._replace(misfit=jnp.where((tied & ahead).any(0), jnp.inf, both.misfit))

    lag = lag_behind(both, both)
    kept = leaders(lag, both, CAPACITY)
    expanded = jnp.concatenate([archive.expanded, jnp.zeros(len(new.cost), jnp.int32)])
    return Archive(*gather((both, jnp.minimum(lag, len(here)).astype(jnp.int32), expanded), kept))


def parents(archive: Archive, count: int) -> Array:
    """The entries to edit next: those that lag least and have been edited least."""
    score = archive.entries.score
    behind = jnp.log1p(score - score[0])
    urgency = jnp.log1p(archive.lag) + 2.0 * archive.expanded + 0.1 * behind
    return lowest(jnp.where(score < jnp.inf, urgency, jnp.inf), count)
