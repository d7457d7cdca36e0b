"""The units that a formula's constants need, as exponents of some base units.

Each node's exponents are linear in those of the constants. The terms of a sum have to agree and a
function's argument has none, which makes a linear system.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.links import Links, last_use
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

CLASH_COST = 10.0  # for a sum or an argument whose units no constant can mend
FAMILIAR_COST, ODD_COST, FRACTION_COST = 1.0, 3.0, 3.0


class Units(NamedTuple):
    columns: Float[Array, "columns bases"]
    targets: Float[Array, "trees bases"]


class Needs(NamedTuple):
    exponents: Float[Array, "constants bases"]
    settled: Bool[Array, " constants"]  # else any units would do, given the other constants'
    clashes: Any


def needs(units: Units, tree: Tree, links: Links, constants: Float[Array, " constants"]) -> Needs:
    op, count, dtype = tree.op, len(constants), constants.dtype
    own = (op == CONSTANT)[:, None] & (tree.arg[:, None] == indices(count))
    leaves = jnp.hstack([own, (op == VARIABLE)[:, None] * gather(units.columns, tree.arg)]).astype(
        dtype
    )
    last = gather(tree, indices(len(op)) - 1)
    raised = (op == POW) & ((last.op == CONSTANT) | (last.op == INTEGER))
    exponent = jnp.where(last.op == CONSTANT, gather(constants, last.arg), last.arg)
    is_sum, function = (
        (op == ADD) | (op == SUBTRACT),
        gather(TRANSCENDENTAL, op) & (op != CODE["abs"]),
    )
    of_first = jnp.select(
        [raised, (op == POWER) | (op == SQRT), function], [exponent, tree.arg / 2, 0], 1
    )
    of_last = 1.0 * (op == MULTIPLY) - (op == DIVIDE)
    is_leaf = links.start == indices(len(op))

    def visit(i: Array, rows: Array) -> Array:
        row = take(of_first, i) * take(rows, take(links.first, i)) + take(of_last, i) * take(
            rows, i - 1
        )
        return put(rows, i, jnp.where(take(is_leaf, i), take(rows, i), row))

    rows = lax.fori_loop(jnp.int32(0), links.length, visit, leaves)
    first, second = gather(rows, links.first), gather(rows, indices(len(op)) - 1)
    # The logarithm of a column only shifts with its unit, which an intercept takes up.
    pure = function & ((op != LOG) | (second[:, :count] != 0).any(1))
    target = jnp.pad(gather(units.targets, links.owner), ((0, 0), (count, 0)))
    rules = jnp.vstack(
        [
            is_sum[:, None] * (first - second) + pure[:, None] * second,
            links.root[:, None] * (rows - target),
            ((op == POW) & ~raised)[:, None] * first,
        ]
    ).astype(dtype)
    left, right = rules[:, :count].T, rules[:, count:].T
    matrix = gram(left, jnp.int32(count), jnp.zeros((count, count), dtype))
    sides = jnp.hstack([map_over(lambda row: left @ row, right).T, matrix])
    solved = solve(matrix, sides, 1e-6, jnp.int32(count))
    exponents = -solved[:, : len(right)]
    misses = map_over(lambda row, exponent: abs(row + exponent @ left), right, exponents.T)
    clashes = jnp.sum(misses.max(axis=0) > 0.01)
    return Needs(exponents, jnp.diagonal(solved[:, len(right) :]) > 0.999, clashes)


def oddness(units: Units, tree: Tree, links: Links, constants: Array) -> Array:
    """A price: none for a pure number, and little for the units of a column or its reciprocal."""
    exponents, settled, clashes = needs(units, tree, links, constants)

    def price(own: Array) -> Array:
        known = jnp.vstack([units.columns, units.targets, units.targets[:1] - units.columns])
        familiar = jnp.minimum(abs(known - own).max(1), abs(known + own).max(1)).min() < 0.01
        fraction = abs(own - jnp.round(own)).max() > 0.01
        odd = jnp.where(familiar, FAMILIAR_COST, ODD_COST + FRACTION_COST * fraction)
        return jnp.where(abs(own).max() < 0.01, 0, odd)

    used = last_use(tree, len(constants)) >= 0
    return jnp.sum(
        used * jnp.where(settled, map_over(price, exponents), FAMILIAR_COST)
    ) + CLASH_COST * jnp.minimum(clashes, 3)
