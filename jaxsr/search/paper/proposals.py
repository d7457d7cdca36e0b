"""Proposals in a space of heaps: the paper's own, or one that was trained on behaviour."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsr.expressions import heap
from jaxsr.expressions.loops import gather, indices
from jaxsr.expressions.postfix import Tree
from jaxsr.search.archive import lowest
from jaxsr.search.latent.memory import PROPOSALS, Memory
from jaxsr.search.latent.surrogate import acquisition, ascend
from jaxsr.search.paper import vae
from jaxsr.search.paper.space import HeapSpace
from jaxsr.search.problem import Problem
from jaxsr.settings import Settings

SAMPLE = 8192  # of the pool
STARTS = 1024  # points of the latent box, of which the best climb LogEI
BOX = 3.0  # prior standard deviations
NOISE, BEHAVIOUR_NOISE = 0.05, 0.5  # behaviour on random probes says only so much of one table
NEAR_BEST = 0.05  # in log loss
SAME = 0.3  # the distance within which two trees behave alike, so that one fit serves for both


def propose(
    problem: Problem, space: HeapSpace, memory: Memory, done: Array, key: Array, settings: Settings
) -> tuple[Tree, Array, Array, Memory]:
    """Trees, which of them are valid, how many are to be evaluated, and the memory of them."""
    drawing, starting = jax.random.split(key)
    pool, dimensions = space.latents.shape
    draws = jax.random.uniform(drawing, (pool,), jnp.float32) + (memory.tried >= 0)
    sample = jnp.resize(lowest(draws, min(SAMPLE, pool)), (max(min(SAMPLE, pool), PROPOSALS),))
    chosen = sample[:PROPOSALS]
    tokens, latents = gather((space.tokens, space.latents), chosen)
    early = done < settings.initial
    count = jnp.where(early, settings.initial - done, settings.batch)
    if settings.proposals == "latent":
        real, fitted = ~jnp.isnan(memory.score), memory.score < jnp.inf
        # An invalid or infeasible tree is given the worst loss seen.
        worst = jnp.max(memory.score, where=fitted, initial=-1e30)
        log_loss = (
            (jnp.where(fitted, memory.score, worst) - worst) / problem.task.evidence.independent / 2
        )
        if width := len(space.behaviour):
            # Many trees fit nearly as well as the best, so differences among those are magnified.
            excess = jnp.log(log_loss - jnp.min(log_loss, where=real, initial=0) + NEAR_BEST)
            seen, points = memory.latents[:, :width], gather(space.latents, sample)[:, :width]
            squares = (points**2).sum(1)[:, None] + (seen**2).sum(1) - 2 * points @ seen.T
            again = (memory.tried[sample] >= 0) | ((squares < SAME**2) & real).any(1)
            promise = acquisition(seen, excess, real, BEHAVIOUR_NOISE)(points) - 1e4 * again
            chosen = jnp.where(early, chosen, sample[lowest(-promise, PROPOSALS)])
            tokens, latents = gather((space.tokens, space.latents), chosen)
        else:
            score = acquisition(memory.latents, jnp.exp(log_loss), real, NOISE)
            starts = jax.random.normal(starting, (STARTS, dimensions), jnp.float32)
            starts = jnp.vstack([starts, memory.latents + 0.3 * starts[: len(real)]])
            found = ascend(score, starts[lowest(-score(starts), PROPOSALS)], 30, 0.15, BOX)
            found = found[lowest(-score(found), PROPOSALS)]
            decoded = vae.decode(space.parameters, found).argmax(2).astype(tokens.dtype)
            tokens, latents = jnp.where(early, tokens, decoded), jnp.where(early, latents, found)
            chosen = jnp.where(early, chosen, pool)
    heaps = gather(space.words, tokens)
    tried = memory.tried.at[jnp.where(indices(PROPOSALS) < count, chosen, pool)].set(0, mode="drop")
    valid = heap.is_valid(heaps.op, needs_variable=True)
    return jax.vmap(heap.unfold)(heaps), valid, count, memory._replace(tried=tried, pending=latents)
