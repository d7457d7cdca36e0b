"""From a proposer's candidates to a batch: those that are new, well formed and within budget."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Int, UInt32

from jaxsr.expressions.links import link, nearest_above, subtree_has
from jaxsr.expressions.loops import gather, indices, map_over
from jaxsr.expressions.operators import ARITY, TRANSCENDENTAL, VARIABLE
from jaxsr.expressions.traits import mix, structure_key
from jaxsr.runtime.kernels import kernel
from jaxsr.search.admissible import permitted
from jaxsr.search.archive import Candidate
from jaxsr.search.problem import UNLIMITED, Problem
from jaxsr.search.proposer import Lane
from jaxsr.search.schedule import ROUND_RULES
from jaxsr.search.screening import BATCH, Batch
from jaxsr.search.state import SEEN, State
from jaxsr.settings import Settings

BASINS_PER_E_FOLD = 1.5  # initial values within a factor of about two lead to one optimum


def quota(problem: Problem, state: State, lane: Lane) -> Int[Array, ""]:
    """How many structures a lane may fit in this round."""
    per_round = jnp.maximum(problem.budget // ROUND_RULES.budget_rounds, lane.total)
    # A lone lane, as in the paper's loop, sets its own pace.
    per_round = jnp.where(lane.total == 1, BATCH, per_round)
    allowed = jnp.minimum(problem.budget - state.evaluations, per_round)
    share = (allowed + lane.total - 1 - lane.place) // lane.total
    return jnp.where(problem.budget == UNLIMITED, BATCH, share)


def novel(
    problem: Problem,
    state: State,
    candidates: Candidate,
    priority: Array,
    most: Int[ArrayLike, ""],
    settings: Settings,
    salt: Int[ArrayLike, "*#batch"] | None = None,
) -> Batch:
    """A batch that wants the first `most` candidates that are well formed and have not been seen.

    The lowest `priority` comes first, and an infinite one marks no candidate. Without a `salt`, a
    structure is fitted once. With it, it is fitted again for each other salt, and from initial
    values that lie in another basin.
    """

    def identify(problem: Problem, candidates: Candidate) -> tuple[Array, Array]:
        return map_over(partial(_identify, problem, by_basin=salt is not None), candidates)

    key, well_formed = kernel(identify, problem.task.native(settings))(problem, candidates)
    key = mix(key + mix(jnp.asarray(2 * (0 if salt is None else salt) + candidates.noise)))
    wanted = well_formed & (priority < jnp.inf) & (gather(state.seen, key % SEEN) != key)

    places = indices(len(key))
    tied = priority[:, None] == priority
    precedes = (priority[:, None] < priority) | (tied & (places[:, None] < places))
    wanted &= ~(wanted[:, None] & precedes & (key[:, None] == key)).any(0)
    wanted &= jnp.sum(wanted[:, None] & precedes, axis=0, dtype=jnp.int32) < most

    candidates, wanted, key = gather((candidates, wanted, key), indices(BATCH))
    wanted &= indices(BATCH) < len(places)
    return Batch(candidates, wanted, wanted, key)


def _identify(
    problem: Problem, candidate: Candidate, by_basin: bool
) -> tuple[UInt32[Array, ""], Bool[Array, ""]]:
    """A key that duplicates share, and whether the tree is worth a fit at all."""
    tree, constants, _ = candidate
    links = link(tree)
    # Inside a function, an initial value of another sign or size leads to another basin.
    in_function = nearest_above(links, gather(TRANSCENDENTAL, tree.op)) < len(tree.op)
    size = (BASINS_PER_E_FOLD * jnp.log(jnp.abs(constants))).astype(jnp.int32)
    basin = gather(2 * size + (constants < 0), tree.arg)
    key = structure_key(tree, links, jnp.where(in_function & by_basin, basin, 0))

    foldable = (gather(ARITY, tree.op) > 0) & ~subtree_has(links, tree.op == VARIABLE)
    well_formed = permitted(problem.task.domain, tree, links) & ~foldable.any() & (links.length > 0)
    return key, well_formed & jnp.isfinite(constants).all()
