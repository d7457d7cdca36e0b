"""Description length: the misfit plus the cost of the formula, on the scale of chi-squared.

The cost is a prior. It has to outweigh what the luckiest of thousands of junk terms can gain by
fitting the noise, and on a small table it decides between laws that fit about equally well.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxsr.trees.links import Links, nearest_above, subtree_has
from jaxsr.trees.loops import gather, indices, take
from jaxsr.trees.operators import (
    ADD,
    CONSTANT,
    COST,
    POWER,
    SQRT,
    TRANSCENDENTAL,
    VARIABLE,
)
from jaxsr.trees.postfix import Tree
from jaxsr.trees.traits import scaling

CONSTANT_NOISE, PROPORTIONAL_NOISE = range(2)

EXACT = 1e-10  # a relative residual below this is the arithmetic's, and no fit beats another there
CONSTANT_COST = 2.0  # on top of log(rows)
COINCIDENCE_SAVING = 1.0  # by how much a coefficient of exactly 1 is cheaper than a fitted one
PROPORTIONAL_COST = 4.0
NESTING_COST = 6.0
COMPOUND_COST = 3.0  # for a root, fitted power or function of a sum
NO_VARIABLE_COST = 6.0  # a constant answer is not far likelier than a plain law


class Evidence(NamedTuple):
    """How much the rows in use can tell. Weights must have a geometric mean of 1 / the target's."""

    rows: Float[Array, ""]
    independent: Float[Array, ""]  # rows that repeat exactly count once
    rounding: Float[Array, " noises"]  # the weighted variance of the target's last written digit
    columns: Float[Array, ""]


def misfit(evidence: Evidence, loss: Array, noise: Any, absolute: bool) -> Array:
    """-2 log likelihood, up to a term that is the same for every formula and noise model."""
    mean, rounding = loss / evidence.rows, take(evidence.rounding, noise)
    variance = mean**2 * 4 / 3 if absolute else mean
    # Below the rounding a fit gains only by following it, unless the numbers are in fact exact.
    variance = jnp.where(variance < 1e-6 * rounding, variance, jnp.maximum(variance, rounding))
    exact = max(EXACT, 30 * float(jnp.finfo(loss.dtype).eps))
    # The noise level is estimated too, which takes a small table's word for less.
    weight = evidence.independent**2 / (evidence.independent + 2)
    return weight * jnp.log(jnp.maximum(variance, exact**2)) + PROPORTIONAL_COST * noise


def cost(evidence: Evidence, tree: Tree, links: Links, count: int) -> Array:
    """The price of a formula's structure and of its constants, of which `count` can be held."""
    op, nodes = tree.op, len(tree.op)
    variable, function = op == VARIABLE, gather(TRANSCENDENTAL, op)
    raised = (op == POWER) | (op == SQRT)
    exponents = jnp.where(raised, jnp.clip(jnp.abs(tree.arg) - 2, 0, 12) * 0.4, 0)
    nested = function & (nearest_above(links, function) < nodes)
    compound = (function | (op == SQRT)) & subtree_has(links, op == ADD)
    each = gather(COST, op) + exponents + NESTING_COST * nested + COMPOUND_COST * compound

    seen = (
        variable[:, None]
        & (tree.arg[:, None] == tree.arg)
        & (indices(nodes)[:, None] < indices(nodes))
    )
    columns = jnp.sum(variable & ~seen.any(0))
    choice = jnp.log(evidence.columns) * (columns + 0.5 * variable.sum())

    k = ((op == CONSTANT)[:, None] & (tree.arg[:, None] == indices(count))).any(0).sum()
    price = CONSTANT_COST + jnp.log(evidence.independent)
    shape = scaling(tree, links)
    missing = shape.coincidences + jnp.sum(links.root & ~shape.scalable)
    # AICc's correction for few rows. With as many constants as rows any data fits.
    crowding = 2 * k * (k + 1) / jnp.maximum(evidence.independent - k - 1, 1)
    crowding = jnp.where(k < evidence.independent, crowding, jnp.inf)
    constants = k * price + missing * (price - COINCIDENCE_SAVING) + crowding
    total = each.sum() + choice + constants + NO_VARIABLE_COST * (columns == 0)
    return total.astype(evidence.rows.dtype)
