"""The children of one fitted tree: score its moves, and splice in the most promising."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxsr.expressions.loops import gather, indices, map_over, take
from jaxsr.expressions.operators import INTEGER
from jaxsr.expressions.postfix import Tree
from jaxsr.models.linearisation import Program, prepare
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.edits.gains import gains
from jaxsr.search.edits.moves import MUTATIONS, Move, list_moves
from jaxsr.search.edits.picks import draw_sites, draw_terms, pick
from jaxsr.search.edits.splice import splice
from jaxsr.search.edits.terms import CAPACITY, Terms
from jaxsr.search.problem import Problem

CHILDREN = 96
MOST_UNDO_POWER = 5  # of an edit's factor by which an old constant is multiplied


def children(
    problem: Problem, parent: Candidate, key: Array, exploration: Array, native: bool
) -> tuple[Candidate, Float[Array, " children"]]:
    """The most promising children and their priorities, of which the lowest comes first.

    `exploration` is the scale of the random shifts in the prices by which new terms are ranked.
    """
    objective = problem.task.objective
    program = kernel(partial(prepare, every_adjoint=True), native)(parent.tree, objective.reserved)
    draws = jax.random.uniform(key, (4, CAPACITY), parent.constants.dtype, 1e-9)
    for_sites, for_library, for_subtrees, for_prices = -jnp.log(-jnp.log(draws))
    for_mutations = draws[0, -4 * MUTATIONS :].reshape(4, MUTATIONS)

    sites, real_sites = draw_sites(program, for_sites)
    terms = draw_terms(problem, program, parent, for_library, for_subtrees)
    gain = gains(objective, program, parent, sites, (terms.tree, terms.constants), native)
    prices = terms.cost - exploration * for_prices[: len(terms.cost)]
    reach = gather(problem.task.domain.reach, gather(program.links.owner, sites.node))
    usable = real_sites[:, None] & (reach[:, terms.columns] | (terms.columns < 0)).all(axis=2)
    picks = pick(problem, gain, sites, usable, prices)

    listed, undo = kernel(list_moves, native)(problem, program, parent, terms, picks, for_mutations)
    moves = gather(listed, lowest(listed.priority, CHILDREN))
    return kernel(_apply, native)(problem, program, parent, terms, moves, undo)


def _apply(
    problem: Problem,
    program: Program,
    parent: Candidate,
    terms: Terms,
    moves: Move,
    undo: Float[Array, "nodes constants"],
) -> tuple[Candidate, Array]:
    """Each move's child, and its priority, which is infinite if it does not fit in the arrays."""

    def child(move: Move) -> tuple[Candidate, Array]:
        powers = jnp.clip(take(undo, move.undone), -MOST_UNDO_POWER, MOST_UNDO_POWER)
        powers = jnp.where(move.undone < 0, 0, powers)
        flips = (move.factor < 0) & (jnp.round(powers) % 2 == 1)
        constants = parent.constants * jnp.where(flips, -1, 1) * jnp.abs(move.factor) ** powers

        op, arg = parent.tree
        places = indices(len(op))
        to_unit = (places == move.unit) | (places == move.other_unit)
        signs = jnp.sign(gather(constants, arg)).astype(arg.dtype)
        tree = Tree(jnp.where(to_unit, INTEGER, op), jnp.where(to_unit, signs, arg))

        term, values = take((terms.tree, terms.constants), move.term)
        reserved = problem.task.objective.reserved
        tree, constants, fits = splice(
            tree, program.links, constants, move.edit, term, values, reserved
        )
        other_noise = problem.noises.sum(dtype="i4") - parent.noise
        noise = jnp.where(move.flips_noise, other_noise, parent.noise)
        return Candidate(tree, constants, noise), jnp.where(fits, move.priority, jnp.inf)

    return map_over(child, moves)
