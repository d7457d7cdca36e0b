"""The search itself: `init`, then `step` as often as you like. Both are pure and can be jitted.

A round is `tell(screen(ask(state)))`. It has several lanes, one of latent proposals and the rest of
edits, that depend on the state alone, so a caller may also run them on several cores.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsr.expressions.loops import concatenate, gather, indices, jitted, map_over, take
from jaxsr.fit.levenberg import SCREEN
from jaxsr.search import archive as archives
from jaxsr.search.archive import Scored
from jaxsr.search.asking import GUESSES, PARENTS, SEEN, ask_edits, ask_proposals, begin
from jaxsr.search.latent.memory import PROPOSALS, remember
from jaxsr.search.latent.space import Space
from jaxsr.search.paper.space import HeapSpace
from jaxsr.search.problem import Problem
from jaxsr.search.screening import Outcome, screen
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings

PLAIN_COST = 42.0
FULL_ROUND = 100  # a round of fewer fits, as a small budget makes, counts for less
PROGRESS = 1.0  # the least gain in score that counts


def init(problem: Problem, space: Space | HeapSpace, key: Array, settings: Settings) -> State:
    """Fit the constant and the linear starts."""
    state, batch = begin(problem, space, key, settings)
    return restock(state, screen(problem.task, batch, state.archive.entries, SCREEN, settings))


def step(problem: Problem, space: Space | HeapSpace, state: State, settings: Settings) -> State:
    """One round."""
    return tell(state, play(problem, space, state, state.archive.entries, settings), settings)


def stop(evaluations: int, budget: int, stalled: float, patience: float, late: bool) -> str | None:
    """Why a search is to end, if it is."""
    if evaluations >= budget:
        return "max_evaluations"
    return "converged" if stalled >= patience else "time_limit" if late else None


def key_of(seed: int) -> np.ndarray:
    return np.array(divmod(seed, 2**32), np.uint32)


def play(
    problem: Problem, space: Space | HeapSpace, state: State, rivals: Scored, settings: Settings
) -> list[Report]:
    """Ask for each lane's batch and screen it, one lane after another."""
    lanes = [ask_proposals(problem, space, state, settings)]
    if settings.edit_lanes:
        ask = partial(ask_edits, problem, state, settings=settings)
        edited = map_over(ask, indices(settings.edit_lanes))
        lanes += [take(edited, lane) for lane in range(settings.edit_lanes)]
    batches = jax.tree.map(lambda *parts: jnp.stack(parts), *(batch for batch, _ in lanes))
    outcomes = map_over(lambda b: screen(problem.task, b, rivals, SCREEN, settings), batches)
    return [Report(batch, take(outcomes, i), notes) for i, (batch, notes) in enumerate(lanes)]


@jitted
def tell(state: State, reports: Sequence[Report], settings: Settings) -> State:
    """Take in a round's results, the lane of proposals first."""
    archive, batch = state.archive, concatenate([report.batch for report in reports])
    edited = archives.parents(archive, settings.edit_lanes * PARENTS)
    archive = archive._replace(expanded=archive.expanded.at[edited].add(1))
    archive = archives.merge(archive, concatenate([report.outcome.survivors for report in reports]))

    first, count = reports[0], PROPOSALS
    score = first.outcome.score[: GUESSES * count].reshape(GUESSES, count).min(0)
    trees = gather(first.batch.candidate.tree, indices(count))
    best, done = archive.entries.score[0], state.round + 1
    gained = best < state.best - PROGRESS
    # A long formula is more likely a stand-in for a short one that has yet to be found.
    conviction = jnp.clip((PLAIN_COST / archive.entries.cost[0]) ** 2, 1 / 3, 1.5)
    conviction *= jnp.clip(batch.counted.sum() / FULL_ROUND, 0.25, 1)
    return State(
        state.key,
        archive,
        remember(
            first.memory,
            trees,
            jnp.where(first.batch.counted[:count], jnp.fmin(score, jnp.inf), score),
        ),
        state.seen.at[jnp.where(batch.counted, batch.key % SEEN, SEEN)].set(batch.key, mode="drop"),
        done,
        state.evaluations + batch.counted.sum(dtype=jnp.int32),
        jnp.where(gained, best, state.best),
        jnp.where(gained, 0, state.stalled + conviction),
    )


@jitted
def restock(state: State, outcome: Outcome) -> State:
    """Start the archive anew from one batch: the starts, or the old front fitted to more rows."""
    archive = state.archive._replace(entries=archives.vacated(state.archive.entries))
    archive = archives.merge(archive, outcome.survivors)
    seen = jnp.zeros_like(state.seen)
    return state._replace(
        archive=archive, seen=seen, best=archive.entries.score[0], stalled=0 * state.stalled
    )


@jitted
def admit(state: State, outcome: Outcome) -> State:
    """Let a batch of further starts compete with the archive."""
    archive = archives.merge(state.archive, outcome.survivors)
    return state._replace(archive=archive, best=archive.entries.score[0], stalled=0 * state.stalled)
