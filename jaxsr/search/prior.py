"""Description length: the misfit plus the cost of the formula, on the scale of chi-squared.

The cost is a prior. It has to outweigh what the luckiest of thousands of junk terms can gain by
fitting the noise, and on a small table it decides between laws that fit about equally well.
"""

import jax.numpy as jnp
from jax import Array

from jaxsr.expressions.links import Links, last_use, nearest_above, subtree_has
from jaxsr.expressions.loops import gather, indices
from jaxsr.expressions.operators import (
    ADD,
    CONSTANT,
    COST,
    POW,
    POWER,
    SQRT,
    TRANSCENDENTAL,
    VARIABLE,
)
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import scaling
from jaxsr.search.dimensions import oddness
from jaxsr.search.misfit import Evidence

CONSTANT_COST = 1.4  # times log(rows); BIC has 1, which lets junk through
LEAST_PRICE = 4.5  # however few the rows, the search tries as many formulas
PLAIN_PRICE = 5.5  # a constant's price at 50 rows, up to which nodes cost what their table says
COINCIDENCE_SAVING = 1.0  # by how much a coefficient of exactly 1 is cheaper than a fitted one
RATIO_SAVING = 0.6  # and by what share of its price besides, where it scales a ratio of columns
NESTING_COST = 5.0  # for a function within a function, and likewise for fractions and roots
COMPOUND_COST = 3.0  # for a function of a sum, or a power of one but the usual divisors
POLE_COST = 3.0  # for a negative term in a divisor, which then has a pole instead of saturating
TWO_ROLES_COST = 2.0  # for a column that is both inside and outside a function
STEEP, STEEP_COST = 4.5, 8.0  # for a greater exponent, which is mostly an exponential in disguise
NO_VARIABLE_COST = 6.0  # a constant answer is not far likelier than a plain law


def cost(evidence: Evidence, tree: Tree, links: Links, constants: Array) -> Array:
    """The price of a formula's structure and constants."""
    op, nodes, count = tree.op, len(tree.op), len(constants)
    variable, function = op == VARIABLE, gather(TRANSCENDENTAL, op)
    raised, inner = (op == POWER) | (op == SQRT), nearest_above(links, function) < nodes
    fitted = jnp.where(op == POW, gather(constants, jnp.roll(tree.arg, 1)), 0)
    bracket = subtree_has(links, op == ADD)
    exponent = jnp.where(raised, tree.arg / 2, fitted)
    steep = (jnp.abs(exponent) > STEEP) | (bracket & ((exponent > 2.5) | (exponent < -3.5)))
    closed = (function | raised) & bracket
    root = op == SQRT
    enclosed = (closed & (nearest_above(links, closed) < nodes)) | (
        root & (nearest_above(links, root) < nodes)
    )
    divisor = (op == POWER) & ((tree.arg == -2) | (tree.arg == -4))
    below = nearest_above(links, closed & (exponent < 0)) < nearest_above(links, function)
    falling = below & (op == CONSTANT) & (gather(constants, tree.arg) < 0)
    each = (
        gather(COST, op)
        + jnp.where(raised, jnp.clip(jnp.abs(tree.arg) - 2, 0, 8) * 0.6, 0)
        + STEEP_COST * steep
        + POLE_COST * falling
        + NESTING_COST * ((function & inner & (op != POW)) | enclosed)
        + COMPOUND_COST * (closed & ~divisor)
    )

    same = variable[:, None] & (tree.arg[:, None] == tree.arg)
    first = variable & ~(same & (indices(nodes)[:, None] < indices(nodes))).any(0)
    two_roles = first & (same & (inner[:, None] != inner)).any(0)
    columns = first.sum()
    choice = jnp.log(evidence.columns) * (columns + 0.5 * variable.sum())
    choice += TWO_ROLES_COST * two_roles.sum()

    k = jnp.sum(last_use(tree, count) >= 0)
    price = jnp.maximum(CONSTANT_COST * jnp.log(evidence.priced), LEAST_PRICE)
    shape = scaling(tree, links)
    missing = shape.coincidences + jnp.sum(links.root & ~shape.scalable)
    # AICc's correction for few rows. With as many constants as rows any data fits.
    tuned = k + missing
    crowding = 2 * tuned * (tuned + 1) / jnp.maximum(evidence.independent - tuned - 1, 1)
    crowding = jnp.where(tuned < evidence.independent, crowding, jnp.inf)
    numbers = k * price + missing * (price - COINCIDENCE_SAVING) + crowding
    numbers -= shape.ratios * RATIO_SAVING * price
    # The more rows, the smaller the quirk that a cheap ornament can fit, so all prices rise alike.
    structure = (each.sum() + choice) * jnp.clip(price / PLAIN_PRICE, 1, 2)
    total = structure + numbers + NO_VARIABLE_COST * (columns == 0)
    if evidence.units is not None:
        total += oddness(evidence.units, tree, links, constants)
    return total.astype(evidence.rows.dtype)
