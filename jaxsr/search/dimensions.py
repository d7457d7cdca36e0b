"""The units that a formula's constants need, as exponents of some base units.

Each node's exponents are linear in those of the constants. The terms of a sum have to agree and a
function's argument has none, which makes a linear system.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.links import Links
from jaxsr.expressions.loops import gather, indices, map_over, put, take
from jaxsr.expressions.operators import (
    ADD,
    CODE,
    CONSTANT,
    DIVIDE,
    INTEGER,
    LOG,
    MULTIPLY,
    POW,
    POWER,
    SQRT,
    SUBTRACT,
    TRANSCENDENTAL,
    VARIABLE,
)
from jaxsr.expressions.postfix import Tree
from jaxsr.models.linearisation import gram, solve

TOLERANCE = 0.01  # within which two exponents are the same
RIDGE = 1e-6  # makes the system solvable where some units are not determined


class Units(NamedTuple):
    columns: Float[Array, "columns bases"]
    targets: Float[Array, "trees bases"]


class Needs(NamedTuple):
    exponents: Float[Array, "constants bases"]
    settled: Bool[Array, " constants"]  # else any units would do, given the other constants'
    clashes: Int[Array, ""]  # the equations that no units satisfy


def needs(units: Units, tree: Tree, links: Links, constants: Float[Array, " constants"]) -> Needs:
    """The least-squares solution of the system for the constants' units."""
    count = len(constants)
    equations = _equations(units, tree, links, constants)
    of_constants = equations[:, :count].T
    of_bases = equations[:, count:].T
    matrix = gram(of_constants, jnp.int32(count), jnp.zeros((count, count), constants.dtype))
    # Solving for the matrix itself gives 1 on the diagonal for each constant that is determined.
    sides = jnp.hstack([map_over(lambda row: of_constants @ row, of_bases).T, matrix])
    solved, resolution = jnp.split(
        solve(matrix, sides, RIDGE, jnp.int32(count)), [len(of_bases)], 1
    )
    exponents = -solved
    misses = map_over(lambda row, own: abs(row + own @ of_constants), of_bases, exponents.T)
    clashes = jnp.sum(misses.max(axis=0) > TOLERANCE)
    return Needs(exponents, jnp.diagonal(resolution) > 0.999, clashes)


def _equations(
    units: Units, tree: Tree, links: Links, constants: Array
) -> Float[Array, "equations constants+bases"]:
    """Products of powers of the constants' units and the base units that must have no dimension."""
    op = tree.op
    count = len(constants)
    places = indices(len(op))
    last = gather(tree, places - 1)
    is_raised = (op == POW) & ((last.op == CONSTANT) | (last.op == INTEGER))
    exponent = jnp.where(last.op == CONSTANT, gather(constants, last.arg), last.arg)
    is_sum = (op == ADD) | (op == SUBTRACT)
    is_function = gather(TRANSCENDENTAL, op) & (op != CODE["abs"])
    is_fixed_power = (op == POWER) | (op == SQRT)
    is_leaf = links.start == places

    # A node's units are its first operand's to one power, times its last operand's to another.
    of_first = jnp.select([is_raised, is_fixed_power, is_function], [exponent, tree.arg / 2, 0], 1)
    of_last = 1.0 * (op == MULTIPLY) - (op == DIVIDE)

    def visit(i: Array, nodes: Array) -> Array:
        first = take(nodes, take(links.first, i))
        derived = take(of_first, i) * first + take(of_last, i) * take(nodes, i - 1)
        return put(nodes, i, jnp.where(take(is_leaf, i), take(nodes, i), derived))

    own = (op == CONSTANT)[:, None] & (tree.arg[:, None] == indices(count))
    given = (op == VARIABLE)[:, None] * gather(units.columns, tree.arg)
    leaves = jnp.hstack([own, given]).astype(constants.dtype)
    nodes = lax.fori_loop(jnp.int32(0), links.length, visit, leaves)

    first = gather(nodes, links.first)
    second = gather(nodes, places - 1)
    # The logarithm of a column only shifts with its unit, which an intercept takes up.
    takes_pure_number = is_function & ((op != LOG) | (second[:, :count] != 0).any(1))
    target = jnp.pad(gather(units.targets, links.owner), ((0, 0), (count, 0)))
    return jnp.vstack(
        [
            is_sum[:, None] * (first - second) + takes_pure_number[:, None] * second,
            links.root[:, None] * (nodes - target),
            ((op == POW) & ~is_raised)[:, None] * first,
        ]
    ).astype(constants.dtype)
