"""The children of one fitted tree: score its moves, and splice in the most promising."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxsr.expressions.loops import gather, indices, map_over, take
from jaxsr.expressions.operators import (
    INTEGER,
)
from jaxsr.expressions.postfix import Tree
from jaxsr.models.linearisation import Program, prepare
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.edits import terms as library
from jaxsr.search.edits.guidance import gains
from jaxsr.search.edits.moves import (
    WILD,
    Move,
    list_moves,
)
from jaxsr.search.edits.picks import (
    draw_sites,
    draw_terms,
    pick,
)
from jaxsr.search.edits.splice import splice
from jaxsr.search.problem import Problem

CHILDREN = 96


def children(
    problem: Problem, parent: Candidate, key: Array, exploration: Array, native: bool
) -> tuple[Candidate, Float[Array, " children"]]:
    """The most promising children and their priorities. `exploration` shakes up the ranking."""
    objective = problem.task.objective
    program = kernel(partial(prepare, every_adjoint=True), native)(parent.tree, objective.reserved)
    draws = jax.random.uniform(key, (4, library.CAPACITY), parent.constants.dtype, 1e-9)
    gumbel = -jnp.log(-jnp.log(draws))

    sites, usable = draw_sites(program, gumbel[0])
    terms = draw_terms(problem, program, parent, gumbel[1], gumbel[2])
    gain = gains(objective, program, parent, sites, (terms.tree, terms.constants), native)
    shaken = terms.cost - exploration * gumbel[3, : len(terms.cost)]
    reach = gather(problem.task.domain.reach, gather(program.links.owner, sites.node))
    usable = usable[:, None] & (reach[:, terms.columns] | (terms.columns < 0)).all(axis=2)
    picks = pick(problem, gain, sites, usable, shaken)
    listed, undo = kernel(list_moves, native)(
        problem, program, parent, terms, picks, draws[0, -4 * WILD :]
    )
    moves = gather(listed, lowest(listed.priority, CHILDREN))
    return kernel(_apply, native)(problem, program, parent, terms, moves, undo)


def _apply(
    problem: Problem,
    program: Program,
    parent: Candidate,
    terms: library.Terms,
    moves: Move,
    undo: Array,
) -> tuple[Candidate, Array]:
    def child(move: Move) -> tuple[Candidate, Array]:
        powers = jnp.where(move.undone < 0, 0, jnp.clip(take(undo, move.undone), -5, 5))
        flips = (move.factor < 0) & (jnp.round(powers) % 2 == 1)
        constants = parent.constants * jnp.where(flips, -1, 1) * jnp.abs(move.factor) ** powers
        term, values = take((terms.tree, terms.constants), move.term)
        reserved = problem.task.objective.reserved
        (op, arg), here = parent.tree, indices(len(parent.tree.op))
        unit, sign = (
            (here == move.unit) | (here == move.other_unit),
            jnp.sign(gather(constants, arg)),
        )
        tree = Tree(jnp.where(unit, INTEGER, op), jnp.where(unit, sign.astype(arg.dtype), arg))
        tree, constants, fits = splice(
            tree, program.links, constants, move.edit, term, values, reserved
        )
        noise = jnp.where(
            move.flips_noise, problem.noises.sum(dtype="i4") - parent.noise, parent.noise
        )
        return Candidate(tree, constants, noise), jnp.where(fits, move.priority, jnp.inf)

    return map_over(child, moves)
