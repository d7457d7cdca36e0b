"""The batches that a search asks to have fitted: its starts, edits and proposals."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsr.expressions.links import link, nearest_above, subtree_has
from jaxsr.expressions.loops import compact, concatenate, gather, indices, jitted, map_over, take
from jaxsr.expressions.operators import ARITY, CONSTANT, TRANSCENDENTAL, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import mix, structure_key
from jaxsr.fit.initial_values import guess
from jaxsr.runtime.kernels import kernel
from jaxsr.search import archive as archives
from jaxsr.search.admissible import permitted
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.edits import children as edits
from jaxsr.search.edits.splice import TEMPLATE, Edit, splice
from jaxsr.search.latent.memory import PROPOSALS, Memory, forget
from jaxsr.search.latent.space import Space
from jaxsr.search.paper.space import HeapSpace
from jaxsr.search.problem import UNLIMITED, Problem
from jaxsr.search.screening import BATCH, Batch
from jaxsr.search.starts.power_laws import power_laws
from jaxsr.search.starts.rational import RATIO_COLUMNS, ratios
from jaxsr.search.state import State
from jaxsr.settings import Settings

PARENTS = BATCH // edits.CHILDREN  # in each lane of edits
GUESSES = 3  # starts for each proposed tree
SEEN = 2**15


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
    from jaxsr.search.latent import proposals
    from jaxsr.search.paper import proposals as heap_proposals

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
