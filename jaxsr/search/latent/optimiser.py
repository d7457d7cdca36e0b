"""The choice of new trees in the default latent space: by LogEI, or by chance for comparison."""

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
from jaxsr.search.latent.memory import Memory
from jaxsr.search.latent.space import Space
from jaxsr.search.latent.surrogate import acquisition, ascend
from jaxsr.search.problem import Problem
from jaxsr.search.whole_trees import PROPOSALS
from jaxsr.settings import Source

DECODED = 8  # proposals that climb LogEI and are decoded; the others are the pool's own trees
FROM_POOL = PROPOSALS - DECODED
ARCHIVE_OBSERVATIONS = 16  # the best entries, which the GP sees beside the last proposals
SAMPLE = 512  # of the pool, on which LogEI is computed
ASCENT_STEPS = 2
ASCENT_RATE = 0.4
OTHER_COLUMNS_WEIGHT = 0.05  # in the sample, of a tree with more or fewer columns than the leader
TRIED_WEIGHT = 1e-4  # and of one that has been proposed with these columns before
UNARY_SHARE = 0.3  # in a random tree, the chance of a unary word against a leaf or a binary one

Carry = tuple[Array, Array]


def propose(
    problem: Problem, space: Space, archive: Archive, memory: Memory, key: Array, source: Source
) -> tuple[Tree, Int[Array, " pool"]]:
    """A batch of trees, the most promising first, and the memory's new record of the pool."""
    draws = jax.random.uniform(key, (LENGTH, PROPOSALS, len(WORDS)), jnp.float32, 1e-9)
    columns, used = _fill_slots(problem, archive, draws.ravel())
    allowed = spellable(problem.task.domain, VOCABULARY)
    allowed &= (VOCABULARY.op != VARIABLE) | (VOCABULARY.arg < problem.columns)
    columns_hash = jnp.sum(columns * 251 ** indices(SLOTS), dtype=jnp.int32)
    sample = _sample_pool(space, allowed, used, memory.tried != columns_hash, draws[0, 0, 0])

    if source == "latent":
        log_ei = acquisition(*_observations(problem, space, archive, memory, columns))
        latents = gather(space.latents, sample)
        # Among trees that promise alike, the likelier law is the better use of a fit.
        promise = log_ei(latents[:, : vae.BEHAVIOUR]) + jnp.log(gather(space.chances, sample))
        best = lowest(-promise, FROM_POOL)
        chosen = gather(sample, best)
        behaviour, spelling = jnp.split(latents[best[:DECODED]], [vae.BEHAVIOUR], axis=1)
        behaviour = ascend(log_ei, behaviour, ASCENT_STEPS, ASCENT_RATE)
        decoded, _ = vae.decode(space.parameters, jnp.hstack([behaviour, spelling]), allowed)
        tokens = jnp.concatenate([gather(space.tokens, chosen), decoded])
    elif source == "prior":
        chosen = gather(sample, lowest(draws.ravel()[-SAMPLE:], PROPOSALS))
        tokens = gather(space.tokens, chosen)
    else:
        chosen = sample[:0]
        tokens = _random_tokens(allowed, draws)
    trees = jax.vmap(to_tree, (0, None))(tokens, columns)
    return trees, memory.tried.at[chosen].set(columns_hash)


def _fill_slots(problem: Problem, archive: Archive, draws: Array) -> tuple[Array, Array]:
    """Columns for the slots, the leader's first, and how many of those there are."""
    width = problem.task.objective.X.shape[1]
    uses = columns_used(take(archive.entries.candidate.tree, 0), width)
    # Where there is no choice the order stays put, so that what the GP has learnt still holds.
    keeps_order = (problem.columns <= SLOTS) | (uses & (uses.sum() <= SLOTS))
    order = jnp.where(keeps_order, indices(width) / width, draws[:width]) - 2 * uses
    columns = lowest(jnp.where(indices(width) < problem.columns, order, jnp.inf), SLOTS)
    return columns, jnp.clip(uses.sum(), 1, SLOTS)


def _sample_pool(
    space: Space, allowed: Bool[Array, " words"], used: Array, untried: Array, offset: Array
) -> Int[Array, " sample"]:
    """A systematic sample of the pool by the prior, mostly of trees in the first `used` slots."""
    bits = jnp.uint32(1) << indices(len(WORDS)).astype(jnp.uint32)
    slot_bits = (VOCABULARY.op == VARIABLE) * bits
    other_slots = space.words & slot_bits.sum() != jnp.sum(slot_bits, where=VOCABULARY.arg < used)
    eligible = space.words & jnp.sum(bits, where=~allowed) == 0
    weights = space.chances * jnp.where(other_slots, OTHER_COLUMNS_WEIGHT, 1)
    weights = jnp.where(eligible, weights, 0)
    weights = jnp.where(untried, weights, TRIED_WEIGHT * weights)
    # A likely tree would otherwise be drawn several times over.
    totals = jnp.cumsum(jnp.minimum(weights, weights.sum() / SAMPLE / 2))
    return jnp.searchsorted(totals, (indices(SAMPLE) + offset) / SAMPLE * totals[-1])


def _observations(
    problem: Problem, space: Space, archive: Archive, memory: Memory, columns: Array
) -> tuple[Array, Array, Array]:
    """The GP's points, their log losses, and which of them are real.

    They are the archive's best and the last proposals, less the trees that the VAE cannot read.
    """
    entries = archive.entries
    tree, score = concatenate(
        [(entries.candidate.tree, entries.score), (memory.tree, memory.score)]
    )
    tokens, readable = jax.vmap(from_tree, (0, None))(tree, columns)
    archived = len(entries.cost)
    distance = jnp.where(readable[:archived], entries.score - entries.score[0], jnp.inf)
    proposals = archived + indices(len(memory.score))
    rows = jnp.concatenate([lowest(distance, ARCHIVE_OBSERVATIONS), proposals])
    tokens, score, readable = gather((tokens, score, readable), rows)

    # A proposal that failed is an observation, as bad as the worst. An empty entry is none.
    is_proposal = indices(len(rows)) >= ARCHIVE_OBSERVATIONS
    real = readable & ~jnp.isnan(score) & (is_proposal | (score < jnp.inf))
    worst = jnp.max(score, where=real & (score < jnp.inf), initial=entries.score[0])
    log_loss = (jnp.minimum(score, worst) - worst) / problem.task.evidence.independent
    latents, _ = vae.encode(space.parameters, tokens)
    return latents[:, : vae.BEHAVIOUR], log_loss, real


def _random_tokens(allowed: Array, draws: Float[Array, "length trees words"]) -> Array:
    """Valid trees with no prior, in which each kind of word shares its chance evenly."""
    growth = height_after(indices(len(WORDS)))
    kind = jnp.where(indices(len(WORDS)) == END, 2, growth)
    of_its_kind = jnp.sum((kind[:, None] == kind) & allowed[:, None], 0)
    shares = jnp.where(growth == 0, UNARY_SHARE, 1) / of_its_kind

    def write(carry: Carry, inputs: tuple[Array, Array]) -> tuple[Carry, Array]:
        word, height = carry
        position, draws = inputs
        valid = jax.vmap(next_words, (0, 0, None))(height, word, position) & allowed
        word = jnp.argmax(jnp.where(valid, jnp.log(draws) / shares, -jnp.inf), 1).astype(jnp.int32)
        return (word, height + height_after(word)), word

    start = jnp.zeros(PROPOSALS, jnp.int32)
    return lax.scan(write, (start + END, start), (indices(LENGTH), draws))[1].T
