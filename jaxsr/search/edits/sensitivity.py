"""How each node of a fitted tree acts on the fit, which guides prunes and changes of exponent."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.loops import gather, indices, put, take
from jaxsr.expressions.operators import CONSTANT
from jaxsr.models.linearisation import Program, finite, gram, solve
from jaxsr.models.objective import Objective
from jaxsr.search.archive import Candidate
from jaxsr.search.edits.projection import Projection, project

MOST_UNDO = 4.5  # a power beyond this is a near-singular fit's, not a constant's true part
NEAR_ONE = 12  # in chi-squared, for a constant to be tried as 1 or -1
NEAR_ZERO = 9  # and as 0: three standard errors

Columns = tuple[Array, Array, Array, Array]


class Sensitivity(NamedTuple):
    typical: Float[Array, " nodes"]  # the node's value
    exponent: Float[Array, " nodes"]  # the power that it would best be raised to, to first order
    absorbed: Bool[Array, " nodes"]  # whether the constants can undo a factor m on it,
    undo: Float[Array, "nodes constants"]  # by a factor m**undo each
    spare: Bool[Array, " nodes"]  # a constant that might as well be 1 or -1
    negligible: Bool[Array, " nodes"]  # a constant that might as well be 0


def sensitivity(objective: Objective, program: Program, parent: Candidate) -> Sensitivity:
    """Read each node's sensitivities off the first block."""
    view = project(objective, program, parent, 0)
    tree = program.tree
    constants = parent.constants
    count = len(constants)
    sizes, exponent, along, squares = _by_node(view, program, objective.trees)

    # Regress the effect of scaling each node on the Jacobian.
    matrix = gram(view.jacobian, program.width, jnp.zeros((count, count), constants.dtype))
    ridge = 1e3 * jnp.finfo(constants.dtype).eps
    sides = jnp.hstack([along.T, jnp.eye(count, dtype=constants.dtype)])
    solved, inverse = jnp.split(solve(matrix, sides, ridge, program.width).T, [len(tree.op)])
    undo = -finite(solved / constants)
    absorbed = squares - jnp.sum(solved * along, axis=1) < jnp.sqrt(ridge) * squares
    absorbed &= jnp.abs(undo).max(axis=1) < MOST_UNDO

    # To take a constant to 1, move the others as least harms the fit: a redundant one is free.
    variance = jnp.diagonal(inverse)
    others_follow = finite(inverse / variance[:, None] * constants[:, None] / constants)
    redundant = variance * jnp.diagonal(matrix) > 1e-3 / ridge
    noise = view.residual @ view.residual / jnp.sum(view.residual != 0) + ridge**1.5
    near_one = (constants * jnp.log(jnp.abs(constants))) ** 2 < NEAR_ONE * noise * variance
    near_zero = constants**2 < NEAR_ZERO * noise * variance
    is_constant = tree.op == CONSTANT
    return Sensitivity(
        sizes,
        exponent,
        absorbed,
        jnp.where(is_constant[:, None], gather(others_follow, tree.arg), undo),
        is_constant & gather(redundant | near_one, tree.arg),
        is_constant & gather(near_zero, tree.arg),
    )


def typical(values: Array, logs: Array) -> Array:
    """The geometric mean along the last axis, with the sign of the sum."""
    return jnp.exp(logs.mean(-1)) * jnp.where(values.sum(-1) < 0, -1, 1)


def _by_node(view: Projection, program: Program, trees: int) -> Columns:
    """Each node's typical value and best exponent, and the effect of scaling it.

    That effect is given by its products with the Jacobian's rows and with itself.
    """

    def visit(i: Array, table: Columns) -> Columns:
        value = take(view.values, i)
        logs = finite(jnp.log(jnp.abs(value)))
        in_own_tree = (indices(trees) == take(program.links.owner, i))[:, None]
        change = in_own_tree * finite(take(view.adjoints, i) * value)
        scaled = view.push(change)
        raised = view.push(change * logs)
        raised -= (view.basis @ raised) @ view.basis
        exponent = 1 - finite(raised @ view.residual / (raised @ raised))
        row = typical(value, logs), exponent, view.jacobian @ scaled, scaled @ scaled
        return put(table, i, row)

    zeros = partial(jnp.zeros, dtype=view.jacobian.dtype)
    nodes = len(program.tree.op)
    table = zeros(nodes), zeros(nodes), zeros((nodes, len(view.jacobian))), zeros(nodes)
    return lax.fori_loop(jnp.int32(0), program.links.length, visit, table)
