"""The choice of new trees in a space of heaps: the paper's own, or one trained on behaviour."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxsr.expressions import heap
from jaxsr.expressions.loops import gather, indices
from jaxsr.expressions.postfix import Tree
from jaxsr.search.archive import lowest
from jaxsr.search.latent.surrogate import acquisition, ascend
from jaxsr.search.paper import vae
from jaxsr.search.paper.memory import HeapMemory, HeapNotes
from jaxsr.search.paper.space import HeapSpace
from jaxsr.search.problem import Problem
from jaxsr.search.whole_trees import PROPOSALS
from jaxsr.settings import Settings

SAMPLE = 8192  # of the pool

# The paper's space
NOISE = 0.05  # the GP's, as a share of the losses' spread
STARTS = 1024  # random points, of which the best climb LogEI
JITTER = 0.3  # further starts lie about this far from the observations, in each coordinate
ASCENT_STEPS = 30
ASCENT_RATE = 0.15
BOX = 3.0  # the bound on each coordinate, in the prior's standard deviations

# A space with coordinates for behaviour
BEHAVIOUR_NOISE = 0.5  # behaviour on random probes says only so much of one table
NEAR_BEST = 0.05  # in log loss
SAME = 0.3  # the distance within which two trees behave alike, so that one fit serves for both
REPEAT_PENALTY = 1e4  # in LogEI; it puts repeats last, but in order


class Proposed(NamedTuple):
    trees: Tree
    valid: Bool[Array, " proposals"]
    due: Int[Array, ""]  # how many of them are to be evaluated
    notes: HeapNotes


def propose(
    problem: Problem,
    space: HeapSpace,
    memory: HeapMemory,
    evaluations: Array,
    key: Array,
    settings: Settings,
) -> Proposed:
    """Random trees of the pool for the first `settings.initial` evaluations, and then the GP's."""
    for_sample, for_starts = jax.random.split(key)
    pool = len(space.latents)
    draws = jax.random.uniform(for_sample, (pool,), jnp.float32) + memory.tried
    sample = jnp.resize(lowest(draws, min(SAMPLE, pool)), (max(min(SAMPLE, pool), PROPOSALS),))
    chosen = sample[:PROPOSALS]
    early = evaluations < settings.initial

    if settings.proposals == "latent" and len(space.behaviour):
        best = _best_of_sample(space, memory, _log_losses(problem, memory), sample)
        chosen = jnp.where(early, chosen, best)
    tokens, latents = gather((space.tokens, space.latents), chosen)
    if settings.proposals == "latent" and not len(space.behaviour):
        optima = _optima(memory, _log_losses(problem, memory), for_starts)
        decoded = vae.decode(space.parameters, optima).argmax(2).astype(tokens.dtype)
        tokens = jnp.where(early, tokens, decoded)
        latents = jnp.where(early, latents, optima)
        chosen = jnp.where(early, chosen, pool)  # a place beyond the pool marks nothing as tried

    due = jnp.where(early, settings.initial - evaluations, settings.batch)
    used = jnp.where(indices(PROPOSALS) < due, chosen, pool)
    notes = HeapNotes(latents, memory.tried.at[used].set(True, mode="drop"))
    heaps = gather(space.words, tokens)
    valid = heap.is_valid(heaps.op, needs_variable=True)
    return Proposed(jax.vmap(heap.unfold)(heaps), valid, due, notes)


def _log_losses(problem: Problem, memory: HeapMemory) -> Float[Array, " remembered"]:
    """Each observation's log loss, less the worst. An invalid or infeasible tree is given that."""
    fitted = memory.score < jnp.inf
    worst = jnp.max(memory.score, where=fitted, initial=-1e30)
    return (jnp.where(fitted, memory.score, worst) - worst) / problem.task.evidence.independent / 2


def _best_of_sample(
    space: HeapSpace, memory: HeapMemory, log_losses: Array, sample: Array
) -> Int[Array, " proposals"]:
    """The sampled trees of the highest LogEI over the coordinates for behaviour."""
    observed = ~jnp.isnan(memory.score)
    # Many trees fit nearly as well as the best, so differences among those are magnified.
    excess = jnp.log(log_losses - jnp.min(log_losses, where=observed, initial=0) + NEAR_BEST)
    seen = memory.latents[:, : len(space.behaviour)]
    points = gather(space.latents, sample)[:, : len(space.behaviour)]
    squared_distances = (points**2).sum(1)[:, None] + (seen**2).sum(1) - 2 * points @ seen.T
    repeats = memory.tried[sample] | ((squared_distances < SAME**2) & observed).any(1)
    log_ei = acquisition(seen, excess, observed, BEHAVIOUR_NOISE)(points)
    return sample[lowest(-(log_ei - REPEAT_PENALTY * repeats), PROPOSALS)]


def _optima(memory: HeapMemory, log_losses: Array, key: Array) -> Float[Array, "proposals latent"]:
    """Local maxima of LogEI over the whole latent box, the highest first."""
    log_ei = acquisition(memory.latents, jnp.exp(log_losses), ~jnp.isnan(memory.score), NOISE)
    remembered, dimensions = memory.latents.shape
    starts = jax.random.normal(key, (STARTS, dimensions), jnp.float32)
    starts = jnp.vstack([starts, memory.latents + JITTER * starts[:remembered]])
    starts = starts[lowest(-log_ei(starts), PROPOSALS)]
    optima = ascend(log_ei, starts, ASCENT_STEPS, ASCENT_RATE, BOX)
    return optima[lowest(-log_ei(optima), PROPOSALS)]
