"""Whole new trees, from Bayesian optimisation in the latent space.

Edits climb the hill that they are on. Proposals are there to find the other hills.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.links import columns_used
from jaxsr.expressions.loops import concatenate, gather, indices, take
from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.search.admissible import spellable
from jaxsr.search.archive import Archive, lowest
from jaxsr.search.latent import vae
from jaxsr.search.latent.grammar import (
    END,
    LENGTH,
    SLOTS,
    VOCABULARY,
    WORDS,
    from_tree,
    height_after,
    next_words,
    to_tree,
)
from jaxsr.search.latent.memory import PROPOSALS, REMEMBERED, Memory
from jaxsr.search.latent.space import Space
from jaxsr.search.latent.surrogate import acquisition, ascend
from jaxsr.search.problem import Problem

DECODED = 8
FROM_POOL = PROPOSALS - DECODED
WINNERS = 16
SAMPLE = 512
ASCENT_STEPS, ASCENT_RATE = 2, 0.4


def propose(
    problem: Problem, space: Space, archive: Archive, memory: Memory, key: Array, source: str
) -> tuple[Tree, Int[Array, " pool"]]:
    """A batch of trees, the most promising first, and the memory's new record of the pool."""
    draws = jax.random.uniform(key, (LENGTH, PROPOSALS, len(WORDS)), jnp.float32, 1e-9)
    columns, used = _fill_slots(problem, archive, draws.ravel())
    words = spellable(problem.task.domain, VOCABULARY)
    words &= (VOCABULARY.op != VARIABLE) | (VOCABULARY.arg < problem.columns)
    signature = jnp.sum(columns * 251 ** indices(SLOTS), dtype=jnp.int32)
    sample = _sample_pool(space, words, used, memory.tried != signature, draws[0, 0, 0])

    if source == "latent":
        score = acquisition(*_observations(problem, space, archive, memory, columns))
        latents = gather(space.latents, sample)
        # Among trees that promise alike, the likelier law is the better use of a fit.
        promise = score(latents[:, : vae.BEHAVIOUR]) + jnp.log(gather(space.chances, sample))
        best = lowest(-promise, FROM_POOL)
        chosen = gather(sample, best)
        behaviour, spelling = jnp.split(latents[best[:DECODED]], [vae.BEHAVIOUR], axis=1)
        behaviour = ascend(score, behaviour, ASCENT_STEPS, ASCENT_RATE)
        decoded, _ = vae.decode(space.parameters, jnp.hstack([behaviour, spelling]), words)
        tokens = jnp.concatenate([gather(space.tokens, chosen), decoded])
    elif source == "prior":
        chosen = gather(sample, lowest(draws.ravel()[-SAMPLE:], PROPOSALS))
        tokens = gather(space.tokens, chosen)
    else:
        chosen, tokens = sample[:0], _random_tokens(words, draws)
    return jax.vmap(to_tree, (0, None))(tokens, columns), memory.tried.at[chosen].set(signature)


def _fill_slots(problem: Problem, archive: Archive, draws: Array) -> tuple[Array, Array]:
    """Columns for the slots, the best formula's first, and how many of those there are."""
    width, best = problem.task.objective.X.shape[1], take(archive.entries.candidate.tree, 0)
    uses = columns_used(best, width)
    # Where there is no choice the order stays put, so that what the GP has learnt still holds.
    keeps_order = (problem.columns <= SLOTS) | (uses & (uses.sum() <= SLOTS))
    order = jnp.where(keeps_order, indices(width) / width, draws[:width]) - 2 * uses
    columns = lowest(jnp.where(indices(width) < problem.columns, order, jnp.inf), SLOTS)
    return columns, jnp.clip(uses.sum(), 1, SLOTS)


def _sample_pool(
    space: Space, words: Bool[Array, " words"], used: Array, fresh: Array, offset: Array
) -> Int[Array, " sample"]:
    """Evenly spaced draws by the prior, mostly of trees in just the first `used` slots."""
    bits = jnp.uint32(1) << indices(len(WORDS)).astype(jnp.uint32)
    slots = (VOCABULARY.op == VARIABLE) * bits
    other = space.words & slots.sum() != jnp.sum(slots, where=VOCABULARY.arg < used)
    eligible = space.words & jnp.sum(bits, where=~words) == 0
    weights = jnp.where(eligible, space.chances * jnp.where(other, 0.05, 1), 0)
    weights = jnp.where(fresh, weights, 1e-4 * weights)
    # A likely tree would otherwise be drawn several times over.
    totals = jnp.cumsum(jnp.minimum(weights, weights.sum() / SAMPLE / 2))
    return jnp.searchsorted(totals, (indices(SAMPLE) + offset) / SAMPLE * totals[-1])


def _observations(
    problem: Problem, space: Space, archive: Archive, memory: Memory, columns: Array
) -> tuple[Array, Array, Array]:
    """Encode the last proposals and the best of the edits. Trees too large are left out."""
    entries = archive.entries
    tree, score = concatenate(
        [(entries.candidate.tree, entries.score), (memory.tree, memory.score)]
    )
    tokens, spelt = jax.vmap(from_tree, (0, None))(tree, columns)
    count = len(entries.cost)
    winners = lowest(jnp.where(spelt[:count], entries.score - entries.score[0], jnp.inf), WINNERS)
    rows = jnp.concatenate([winners, count + indices(REMEMBERED)])
    tokens, score, spelt = gather((tokens, score, spelt), rows)
    real = spelt & ~jnp.isnan(score) & ((indices(len(rows)) >= WINNERS) | (score < jnp.inf))
    worst = jnp.max(score, where=real & (score < jnp.inf), initial=entries.score[0])
    log_loss = (jnp.minimum(score, worst) - worst) / problem.task.evidence.independent
    latents, _ = vae.encode(space.parameters, tokens)
    return latents[:, : vae.BEHAVIOUR], log_loss, real


def _random_tokens(words: Array, draws: Float[Array, "length trees words"]) -> Array:
    """Valid trees with no prior, in which a leaf, a binary and a unary word are about as likely."""
    growth = height_after(indices(len(WORDS)))
    kind = jnp.where(indices(len(WORDS)) == END, 2, growth)
    shares = jnp.where(growth == 0, 0.3, 1) / jnp.sum((kind[:, None] == kind) & words[:, None], 0)

    def write(carry: Any, inputs: Any) -> Any:
        (word, height), (position, draws) = carry, inputs
        valid = jax.vmap(next_words, (0, 0, None))(height, word, position) & words
        word = jnp.argmax(jnp.where(valid, jnp.log(draws) / shares, -jnp.inf), 1).astype(jnp.int32)
        return (word, height + height_after(word)), word

    start = jnp.zeros(PROPOSALS, jnp.int32)
    return lax.scan(write, (start + END, start), (indices(LENGTH), draws))[1].T
