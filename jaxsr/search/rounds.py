"""The search itself: `init`, then `step` as often as you like. Both are pure and can be jitted.

A round is `tell(screen(ask(state)))`. It has several lanes, one of latent proposals and the rest of
edits, that depend on the state alone, so a caller may also run them on several cores.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt32

from jaxsr.fitting.admissible import permitted
from jaxsr.fitting.guess import guess
from jaxsr.fitting.levenberg import SCREEN
from jaxsr.latent.paper.space import HeapSpace
from jaxsr.latent.space import Space
from jaxsr.search import archive as archives
from jaxsr.search import edits
from jaxsr.search.archive import Archive, Candidate, Scored, lowest
from jaxsr.search.memory import PROPOSALS, Memory, forget, remember
from jaxsr.search.power_laws import power_laws
from jaxsr.search.problem import UNLIMITED, Problem
from jaxsr.search.rational import RATIO_COLUMNS, ratios
from jaxsr.search.screening import BATCH, Batch, Outcome, screen
from jaxsr.search.splice import TEMPLATE, Edit, splice
from jaxsr.settings import Settings
from jaxsr.trees.links import link, nearest_above, subtree_has
from jaxsr.trees.loops import compact, concatenate, gather, indices, jitted, kernel, map_over, take
from jaxsr.trees.operators import ARITY, CONSTANT, TRANSCENDENTAL, VARIABLE
from jaxsr.trees.postfix import Tree
from jaxsr.trees.traits import mix, structure_key

PARENTS = BATCH // edits.CHILDREN  # in each lane of edits
GUESSES = 3  # starts for each proposed tree
SEEN = 2**15
PLAIN_COST = 42.0
FULL_ROUND = 100  # a round of fewer fits, as a small budget makes, counts for less
PROGRESS = 1.0  # the least gain in score that counts


class State(NamedTuple):
    key: UInt32[Array, "2"]
    archive: Archive
    memory: Memory
    seen: UInt32[Array, " seen"]  # the keys of fitted candidates, each at its remainder
    round: Int[Array, ""]
    evaluations: Int[Array, ""]
    best: Float[Array, ""]  # the score at the last real gain,
    stalled: Float[Array, ""]  # and the rounds since, each weighed by how convincing the best is


class Report(NamedTuple):
    """What one lane did in a round."""

    batch: Batch
    outcome: Outcome
    memory: Memory  # with its notes on this round's proposals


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
def begin(
    problem: Problem, space: Space | HeapSpace, key: Array, settings: Settings
) -> tuple[State, Batch]:
    """A state with an empty archive, and the first batch to fill it from."""
    objective, dtype = problem.task.objective, problem.sizes.dtype
    trees, reserved = objective.trees, objective.reserved
    zero = jnp.int32(0)
    state = State(
        key,
        archives.empty(settings.nodes, settings.constants, dtype),
        forget(space, settings.nodes, dtype),
        jnp.zeros(SEEN, jnp.uint32),
        zero,
        zero,
        jnp.full((), jnp.inf, dtype),
        jnp.zeros((), dtype),
    )
    # Every tree is a constant, after those of the outer structure, which start at 1.
    leaf = indices(settings.nodes) < trees
    tree = Tree(leaf * jnp.int32(CONSTANT), leaf * (reserved + indices(settings.nodes)))
    own = indices(settings.constants) - reserved
    values = jnp.where((own >= 0) & (own < trees), gather(jnp.exp(problem.sizes), own), 1)
    tree, values = jax.tree.map(lambda part: jnp.stack([part, part]), (tree, values))
    candidates = Candidate(tree, values, problem.noises)
    if objective.plain and trees == 1 and settings.linear_starts:
        products, relevance = power_laws(problem, settings)
        tree, values = ratios(problem, lowest(-relevance, RATIO_COLUMNS), settings)
        noise = jnp.full(len(values), problem.noises[0])
        candidates = concatenate([candidates, products, Candidate(tree, values, noise)])
    count = len(candidates.noise)
    batch = _batch(problem, state, candidates, indices(count), 0, count, settings)
    return state, batch._replace(counted=jnp.zeros(BATCH, bool))


@jitted
def ask_edits(
    problem: Problem, state: State, lane: Array, settings: Settings
) -> tuple[Batch, Memory]:
    """One lane's batch of edits."""
    archive, lanes = state.archive, settings.edit_lanes
    chosen = gather(archives.parents(archive, lanes * PARENTS), lane + lanes * indices(PARENTS))
    native = problem.task.native(settings)

    def expand(place: Array) -> Any:
        parent, expanded = take((archive.entries, archive.expanded), place)
        key = jax.random.fold_in(_key(state), state.round * archives.CAPACITY + place)
        children, priority = edits.children(
            problem, parent.candidate, key, 2.0 + 6 * expanded, native
        )
        # A structure deserves another fit when it comes from a much better parent.
        salt = jnp.full(len(priority), jnp.log(parent.loss + 1e-20) / 2).astype(jnp.int32)
        return children, jnp.where(parent.score < jnp.inf, priority, jnp.inf), salt

    expansions = map_over(expand, chosen)
    children, priority, salt = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), expansions)
    quota = _quota(problem, state, lane + 1, settings)
    return _batch(problem, state, children, priority, salt, quota, settings), state.memory


@jitted
def ask_proposals(
    problem: Problem, space: Space | HeapSpace, state: State, settings: Settings
) -> tuple[Batch, Memory]:
    """The batch of new trees. Each takes the place of one of the best candidate's trees."""
    # Flax and GPJax take seconds to import, and code that is already traced needs neither.
    from jaxsr.search import heap_proposals, proposals

    objective, best = problem.task.objective, take(state.archive.entries.candidate, 0)
    choosing, guessing = jax.random.split(jax.random.fold_in(_key(state), ~state.round))
    if isinstance(space, HeapSpace):
        trees, valid, due, memory = heap_proposals.propose(
            problem, space, state.memory, state.evaluations, choosing, settings
        )
    else:
        trees, tried = proposals.propose(
            problem, space, state.archive, state.memory, choosing, settings.proposals
        )
        memory = state.memory._replace(tried=tried)

    def place(problem: Problem, best: Candidate, trees: Tree, draws: Array, which: Array) -> Any:
        links, objective = link(best.tree), problem.task.objective
        root = take(compact(links.root, objective.trees), which)

        def one(index: Array, draws: Array) -> tuple[Candidate, Array]:
            tree, size = take(trees, index % PROPOSALS), take(problem.sizes, which)
            values = guess(tree, objective.X[0], size, draws, settings.constants)
            edit = Edit(root, TEMPLATE["term"], root)
            tree, values, fits = splice(
                best.tree, links, best.constants, edit, tree, values, objective.reserved
            )
            return Candidate(tree, values, best.noise), fits

        return map_over(one, indices(len(draws)), draws)

    count = PROPOSALS
    draws = jax.random.uniform(
        guessing, (GUESSES * count, 3, trees.op.shape[1]), best.constants.dtype
    )
    candidates, fits = kernel(place, problem.task.native(settings))(
        problem, best, trees, draws, state.round % objective.trees
    )
    quota = _quota(problem, state, 0, settings) * (settings.proposals != "none")
    if isinstance(space, HeapSpace):
        # As in the paper, a proposal costs an evaluation even if it is invalid or a repeat.
        counted = indices(BATCH) < jnp.minimum(jnp.minimum(due, count), quota)
        wanted = counted & gather(valid & fits[:count], indices(BATCH))
        batch = Batch(candidates, wanted, counted, jnp.zeros(BATCH, jnp.uint32))
    else:
        firsts, priority = (
            gather(candidates, indices(count)),
            jnp.where(fits[:count], indices(count), jnp.inf),
        )
        batch = _batch(
            problem, state, firsts, priority, None, jnp.minimum(quota, settings.batch), settings
        )
    place_of, real = indices(BATCH) % count, indices(BATCH) < len(fits)
    wanted = real & gather(batch.wanted, place_of)
    return Batch(gather(candidates, indices(BATCH)), wanted, batch.counted, batch.key), memory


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


def _key(state: State) -> Array:
    return jax.random.wrap_key_data(state.key, impl="threefry2x32")


def _quota(problem: Problem, state: State, lane: Any, settings: Settings) -> Array:
    """How many structures a lane may fit. A small budget is spread over a dozen rounds."""
    lanes = settings.edit_lanes + 1
    spread = jnp.maximum(problem.budget // 12, lanes) if settings.edit_lanes else BATCH
    share = jnp.minimum(problem.budget - state.evaluations, spread)
    return jnp.where(problem.budget == UNLIMITED, BATCH, (share + lanes - 1 - lane) // lanes)


def _batch(
    problem: Problem,
    state: State,
    candidates: Candidate,
    priority: Array,
    salt: Any,
    quota: Any,
    settings: Settings,
) -> Batch:
    """Want the first `quota` candidates by priority that are well formed and have not been seen."""

    def identify(problem: Problem, candidates: Candidate) -> Any:
        return map_over(partial(_identify, problem, starts=salt is not None), candidates)

    key, sound = kernel(identify, problem.task.native(settings))(problem, candidates)
    key = mix(key + mix(jnp.asarray(2 * (0 if salt is None else salt) + candidates.noise)))
    fresh = sound & (priority < jnp.inf) & (gather(state.seen, key % SEEN) != key)
    here = indices(len(key))
    ahead = (priority[:, None] < priority) | (
        (priority[:, None] == priority) & (here[:, None] < here)
    )
    fresh &= ~(fresh[:, None] & ahead & (key[:, None] == key)).any(0)
    fresh &= jnp.sum(fresh[:, None] & ahead, axis=0, dtype=jnp.int32) < quota
    candidates, wanted, key = gather((candidates, fresh, key), indices(BATCH))
    wanted &= indices(BATCH) < len(here)
    return Batch(candidates, wanted, wanted, key)


def _identify(problem: Problem, candidate: Candidate, starts: bool) -> tuple[Array, Array]:
    """A key for duplicates, and whether the tree is worth a fit at all."""
    tree, links = candidate.tree, link(candidate.tree)
    # Inside a function, a start of another sign or size leads to another basin.
    inner = nearest_above(links, gather(TRANSCENDENTAL, tree.op)) < len(tree.op)
    basin = 2 * (1.5 * jnp.log(jnp.abs(candidate.constants))).astype(jnp.int32) + (
        candidate.constants < 0
    )
    key = structure_key(tree, links, jnp.where(inner & starts, gather(basin, tree.arg), 0))
    unfolded = (gather(ARITY, tree.op) > 0) & ~subtree_has(links, tree.op == VARIABLE)
    sound = permitted(problem.task.domain, tree, links) & ~unfolded.any() & (links.length > 0)
    return key, sound & jnp.isfinite(candidate.constants).all()
