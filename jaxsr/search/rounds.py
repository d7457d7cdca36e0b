"""The search itself: `init`, then `step` until `stop`.

A round asks each lane's proposer for a batch, screens the batches, and tells the proposers and the
archive how they scored. `init` and `step` call those stages through `Stages`. With `traced(...)`
they are pure and can be jitted and mapped; `loop.Loop` gives them compiled stages and threads.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, PyTree, UInt32

from jaxsr.expressions.loops import concatenate, gather, indices, jitted, map_over, take
from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Tree
from jaxsr.fit.levenberg import SCREEN
from jaxsr.search import archive as archives
from jaxsr.search.archive import Candidate, Scored
from jaxsr.search.batches import novel
from jaxsr.search.problem import Problem, Task
from jaxsr.search.proposer import Lane, Proposer, Proposers, lanes_of
from jaxsr.search.schedule import ROUND_RULES
from jaxsr.search.screening import BATCH, Batch, Outcome, screen
from jaxsr.search.state import SEEN, Report, State
from jaxsr.settings import Settings

Key = UInt32[ArrayLike, "2"]
Ask = Callable[[Proposer, Lane], tuple[Batch, PyTree]]
Screen = Callable[[Batch], Outcome]


class Stages(NamedTuple):
    """The functions of this module as a search calls them, with its settings bound."""

    ask: Callable[[Proposer, Problem, State, Lane], tuple[Batch, PyTree]]
    screen: Callable[[Task, Batch, Scored], Outcome]
    tell: Callable[[Proposers, State, Sequence[Report]], State]
    restock: Callable[[State, Outcome], State]
    each_lane: Callable[[Proposers, Ask, Screen], list[Report]]  # in any order, or side by side


def traced(settings: Settings) -> Stages:
    """The stages for use under `jit`, with the lanes one after another."""
    return Stages(
        partial(ask, settings=settings),
        partial(screen, effort=SCREEN, settings=settings),
        partial(tell, settings=settings),
        restock,
        partial(_lanes_in_sequence, settings=settings),
    )


def init(problem: Problem, proposers: Proposers, key: Key, settings: Settings) -> State:
    """The state after the constant and the proposers' starts have been fitted."""
    return refill(problem, *begin(problem, proposers, key, settings), traced(settings))


def step(
    problem: Problem, proposers: Proposers, state: State, stages: Stages
) -> tuple[State, list[Report]]:
    """One round: the new state, and each lane's report."""
    reports = play(problem, proposers, state, state.archive.entries, stages)
    return stages.tell(proposers, state, reports), reports


def stop(evaluations: int, budget: int, stalled: float, patience: float, late: bool) -> str | None:
    """Why a search is to end, if it is."""
    if evaluations >= budget:
        return "max_evaluations"
    if stalled >= patience:
        return "converged"
    return "time_limit" if late else None


def key_of(seed: int) -> Key:
    """The two words of a random key."""
    return np.array(divmod(seed, 2**32), np.uint32)


def refill(problem: Problem, state: State, batch: Batch, stages: Stages) -> State:
    """Start the archive anew from one batch: the starts, or the old front on other data."""
    no_rivals = archives.vacated(state.archive.entries)
    return stages.restock(state, stages.screen(problem.task, batch, no_rivals))


def play(
    problem: Problem, proposers: Proposers, state: State, rivals: Scored, stages: Stages
) -> list[Report]:
    """Ask for each lane's batch and screen it against `rivals`."""
    return stages.each_lane(
        proposers,
        lambda proposer, lane: stages.ask(proposer, problem, state, lane),
        lambda batch: stages.screen(problem.task, batch, rivals),
    )


@jitted
def begin(
    problem: Problem, proposers: Proposers, key: Key, settings: Settings
) -> tuple[State, Batch]:
    """A state with an empty archive, and the batch of starts, which count as no evaluations."""
    dtype = problem.sizes.dtype
    state = State(
        key=jnp.asarray(key),
        archive=archives.empty(settings.nodes, settings.constants, dtype),
        memories={proposer.name: proposer.init(problem, settings) for proposer in proposers},
        seen=jnp.zeros(SEEN, jnp.uint32),
        round=jnp.int32(0),
        evaluations=jnp.int32(0),
        best=jnp.full((), jnp.inf, dtype),
        stalled=jnp.zeros((), dtype),
    )
    starts = [proposer.starts(problem, settings) for proposer in proposers]
    candidates = concatenate([_constant_candidates(problem, settings), *filter(None, starts)])
    count = len(candidates.noise)
    if count > BATCH:
        raise ValueError(f"{count} starts do not fit in a batch of {BATCH}")
    batch = novel(problem, state, candidates, indices(count), count, settings, salt=0)
    return state, batch._replace(counted=jnp.zeros(BATCH, bool))


@jitted
def ask(
    proposer: Proposer, problem: Problem, state: State, lane: Lane, settings: Settings
) -> tuple[Batch, PyTree]:
    """One lane's batch, and its proposer's notes."""
    return proposer.ask(problem, state, lane, settings)


@jitted
def tell(
    proposers: Proposers, state: State, reports: Sequence[Report], settings: Settings
) -> State:
    """Take in a round's reports, which are in the order of the lanes."""
    unread = iter(reports)
    for proposer, lanes in lanes_of(proposers, settings):
        state = proposer.tell(state, list(islice(unread, len(lanes))), settings)
    survivors = concatenate([report.outcome.survivors for report in reports])
    archive = archives.merge(state.archive, survivors)

    batch = concatenate([report.batch for report in reports])
    evaluations = batch.counted.sum(dtype=jnp.int32)
    places = jnp.where(batch.counted, batch.key % SEEN, SEEN)
    best = archive.entries.score[0]
    gained = best < state.best - ROUND_RULES.least_gain
    stalled = state.stalled + _stall_weight(archive.entries.cost[0], evaluations)
    return state._replace(
        archive=archive,
        seen=state.seen.at[places].set(batch.key, mode="drop"),
        round=state.round + 1,
        evaluations=state.evaluations + evaluations,
        best=jnp.where(gained, best, state.best),
        stalled=jnp.where(gained, 0, stalled),
    )


@jitted
def admit(state: State, outcome: Outcome) -> State:
    """Let a screened batch from outside the rounds compete with the archive."""
    archive = archives.merge(state.archive, outcome.survivors)
    return state._replace(archive=archive, best=archive.entries.score[0], stalled=0 * state.stalled)


@jitted
def restock(state: State, outcome: Outcome) -> State:
    """Replace the archive by a screened batch, and forget what has been fitted."""
    archive = state.archive._replace(entries=archives.vacated(state.archive.entries))
    return admit(state._replace(archive=archive, seen=jnp.zeros_like(state.seen)), outcome)


def _stall_weight(leader_cost: Array, evaluations: Array) -> Array:
    """How much a round without a gain counts towards the patience."""
    rules = ROUND_RULES
    by_cost = jnp.clip((rules.plain_cost / leader_cost) ** 2, *rules.stall_weights)
    return by_cost * jnp.clip(evaluations / rules.full_round, rules.least_round_share, 1)


def _constant_candidates(problem: Problem, settings: Settings) -> Candidate:
    """For each noise model, a constant for every tree. An outer structure's own start at 1."""
    objective = problem.task.objective
    nodes = indices(settings.nodes)
    is_leaf = nodes < objective.trees
    tree = Tree(is_leaf * jnp.int32(CONSTANT), is_leaf * (objective.reserved + nodes))
    owner = indices(settings.constants) - objective.reserved
    has_owner = (owner >= 0) & (owner < objective.trees)
    values = jnp.where(has_owner, gather(jnp.exp(problem.sizes), owner), 1)
    tree, values = jax.tree.map(
        lambda part: jnp.stack([part] * len(problem.noises)), (tree, values)
    )
    return Candidate(tree, values, problem.noises)


def _lanes_in_sequence(
    proposers: Proposers, ask: Ask, screen: Screen, settings: Settings
) -> list[Report]:
    """Loops rather than repeated calls, so that each stage is compiled once."""
    asked = []
    for proposer, lanes in lanes_of(proposers, settings):
        if len(lanes) == 1:
            asked.append(ask(proposer, lanes[0]))
        else:
            stacked = map_over(partial(ask, proposer), _stacked(lanes))
            asked += [take(stacked, own) for own in range(len(lanes))]
    outcomes = map_over(screen, _stacked([batch for batch, _ in asked]))
    return [Report(batch, take(outcomes, k), notes) for k, (batch, notes) in enumerate(asked)]


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *trees)
