"""The prior over formulas: every price that is added to a misfit, and a formula's total cost.

Prices are -2 log probability, the scale of chi-squared, on which 6 is odds of twenty to one. They
have to outweigh what the luckiest of thousands of junk terms can gain by fitting the noise, and on
a small table they decide between laws that fit about equally well. Each operator's own price is in
the operator table. `python -m benchmarks.tuning prices` measures what the others are worth.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxsr.expressions.links import Links, last_use, nearest_above, subtree_has
from jaxsr.expressions.loops import gather, indices, map_over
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
from jaxsr.search.dimensions import TOLERANCE, Units, needs
from jaxsr.search.misfit import Evidence


class Prior(NamedTuple):
    """The prices, each with its reason."""

    # Fitted constants
    constant: float = 1.4
    """Times log(rows), for each constant. BIC has 1, which lets junk terms through."""
    least_constant: float = 4.5
    """The least that a constant costs: however few the rows, as many formulas are tried."""
    few_rows: float = 2.0
    """Times k(k + 1)/(rows - k - 1), AICc's correction for k constants."""
    unit_coefficient_saving: float = 1.0
    """A coefficient of exactly 1, as in `1 + x`, holds only in the table's own units. So it costs
    as much as a fitted one, less this."""
    ratio_saving: float = 0.6
    """The further share of its price that is saved where it holds in any unit, as in `x - y`."""

    # Structure
    plain_constant: float = 5.5
    """A constant's price at 50 rows. Beyond it the prices of structure rise in proportion, since
    with more rows a cheap ornament can fit a smaller quirk of the noise."""
    most_structure_factor: float = 2.0
    """The limit of that rise."""
    column: float = 1.0
    """Times log(columns), for each column that is used: the price of choosing it."""
    column_use: float = 0.5
    """Times log(columns), for each place where a column stands."""
    exponent_step: float = 0.6
    """For each half by which a fixed exponent exceeds 1 in size, up to 5."""
    steep_exponent: float = 8.0
    """For a power so high that it is mostly an exponential in disguise."""
    nesting: float = 5.0
    """For a function within a function, and likewise for fractions and roots."""
    function_of_sum: float = 3.0
    """For a function of a sum, or a power of one other than the usual divisors, -1 and -2."""
    pole: float = 3.0
    """For a negative term in a divisor, which then has a pole instead of saturating."""
    two_roles: float = 2.0
    """For a column that is both inside and outside a function."""
    no_column: float = 6.0
    """For a constant answer, which is not far likelier than a plain law."""

    # Units, where the user gives them. A constant that is a pure number is free.
    familiar_units: float = 1.0
    """For a constant with the units of a column, the target or their ratio, or the reciprocal."""
    odd_units: float = 3.0
    """For a constant with any other units."""
    fractional_units: float = 3.0
    """On top of that, for units with an exponent that is not whole."""
    unit_clash: float = 10.0
    """For a sum or an argument whose units no constant can mend."""

    # Differential equations
    draining: float = 6.0
    """For going on using up an amount of which there is none left."""
    unbounded: float = 4.0
    """For a rate that has no limit as amounts run out, or divides by one."""
    nonpolynomial: float = 2.0
    """For anything but mass action, which is the first guess in most fields."""

    # Estimates of the total above, which rank terms and skeletons before they become formulas
    term_constant: float = 7.0
    """A constant in a term that an edit may bring, at about 150 rows."""
    term_column: float = 1.0
    """A column in such a term, on top of its price in the operator table."""
    rounded_product: float = 6.0
    """The scale of a product of columns whose exponents are rounded."""
    free_product: float = 10.0
    """A product whose exponents are fitted. Each exponent costs 1 more."""
    product_exponents: tuple[tuple[float, float], ...] = (
        (0, 0),
        (0.5, 7.5),
        (1, 4),
        (1.5, 8.5),
        (2, 5.5),
        (3, 7),
        (4, 8),
        (5, 12),
        (6, 12),
    )
    """The sizes to which a product's exponents are rounded, each with the price of that factor."""


PRIOR = Prior()

STEEP_EXPONENT = 4.5  # in size, of a column
STEEP_SUM_EXPONENTS = (-3.5, 2.5)  # the range for a sum; adsorption laws divide by up to its cube
MOST_CLASHES = 3  # that are charged, so that edits can still climb out of a formula with many


def cost(
    evidence: Evidence, tree: Tree, links: Links, constants: Array, prior: Prior = PRIOR
) -> Float[Array, ""]:
    """The price of a formula's structure, its constants and their units."""
    per_constant = jnp.maximum(prior.constant * jnp.log(evidence.priced), prior.least_constant)
    in_function = nearest_above(links, gather(TRANSCENDENTAL, tree.op)) < len(tree.op)
    structure = _nodes_cost(tree, links, constants, in_function, prior)
    structure += _columns_cost(evidence, tree, in_function, prior)
    factor = jnp.clip(per_constant / prior.plain_constant, 1, prior.most_structure_factor)
    total = structure * factor
    total += _constants_cost(evidence, tree, links, len(constants), per_constant, prior)
    total += prior.no_column * ~(tree.op == VARIABLE).any()
    if evidence.units is not None:
        total += _units_cost(evidence.units, tree, links, constants, prior)
    return total.astype(evidence.rows.dtype)


def _nodes_cost(
    tree: Tree, links: Links, constants: Array, in_function: Bool[Array, " nodes"], prior: Prior
) -> Array:
    """The operators' own prices, and those of unlikely ways to combine them."""
    op = tree.op

    def repeated(marked: Array) -> Array:
        """The marked nodes that lie below another."""
        return marked & (nearest_above(links, marked) < len(op))

    is_function = gather(TRANSCENDENTAL, op)
    is_fixed_power = (op == POWER) | (op == SQRT)
    holds_sum = subtree_has(links, op == ADD)
    of_sum = (is_function | is_fixed_power) & holds_sum

    fitted_exponent = jnp.where(op == POW, gather(constants, jnp.roll(tree.arg, 1)), 0)
    exponent = jnp.where(is_fixed_power, tree.arg / 2, fitted_exponent)
    halves_beyond_one = jnp.where(is_fixed_power, jnp.clip(jnp.abs(tree.arg) - 2, 0, 8), 0)
    least, greatest = STEEP_SUM_EXPONENTS
    steep = jnp.abs(exponent) > STEEP_EXPONENT
    steep |= holds_sum & ((exponent > greatest) | (exponent < least))

    nested = (is_function & in_function & (op != POW)) | repeated(of_sum) | repeated(op == SQRT)
    usual_divisor = (op == POWER) & ((tree.arg == -2) | (tree.arg == -4))
    in_divisor = nearest_above(links, of_sum & (exponent < 0)) < nearest_above(links, is_function)
    negative = (op == CONSTANT) & (gather(constants, tree.arg) < 0)
    prices = (
        gather(COST, op)
        + prior.exponent_step * halves_beyond_one
        + prior.steep_exponent * steep
        + prior.pole * (in_divisor & negative)
        + prior.nesting * nested
        + prior.function_of_sum * (of_sum & ~usual_divisor)
    )
    return prices.sum()


def _columns_cost(
    evidence: Evidence, tree: Tree, in_function: Bool[Array, " nodes"], prior: Prior
) -> Array:
    """The price of saying which columns are used, and where."""
    is_column = tree.op == VARIABLE
    places = indices(len(tree.op))
    same_column = is_column[:, None] & (tree.arg[:, None] == tree.arg)
    first_use = is_column & ~(same_column & (places[:, None] < places)).any(0)
    two_roles = first_use & (same_column & (in_function[:, None] != in_function)).any(0)
    choices = prior.column * first_use.sum() + prior.column_use * is_column.sum()
    return jnp.log(evidence.columns) * choices + prior.two_roles * two_roles.sum()


def _constants_cost(
    evidence: Evidence, tree: Tree, links: Links, places: int, price: Array, prior: Prior
) -> Array:
    """The price of the fitted constants, and of the coefficients that happen to be 1."""
    fitted = jnp.sum(last_use(tree, places) >= 0)
    scales = scaling(tree, links)
    ones = scales.coincidences + jnp.sum(links.root & ~scales.scalable)
    count = fitted + ones
    freedom = jnp.maximum(evidence.independent - count - 1, 1)
    correction = prior.few_rows * count * (count + 1) / freedom
    # With as many constants as rows any data fits.
    correction = jnp.where(count < evidence.independent, correction, jnp.inf)
    total = fitted * price + ones * (price - prior.unit_coefficient_saving) + correction
    return total - scales.ratios * prior.ratio_saving * price


def _units_cost(units: Units, tree: Tree, links: Links, constants: Array, prior: Prior) -> Array:
    """The price of the units that the constants need, and of the clashes that are left."""
    exponents, determined, clashes = needs(units, tree, links, constants)
    familiar = jnp.vstack([units.columns, units.targets, units.targets[:1] - units.columns])

    def price(own: Float[Array, " bases"]) -> Array:
        distance = jnp.minimum(abs(familiar - own).max(1), abs(familiar + own).max(1)).min()
        fractional = abs(own - jnp.round(own)).max() > TOLERANCE
        odd = prior.odd_units + prior.fractional_units * fractional
        with_units = jnp.where(distance < TOLERANCE, prior.familiar_units, odd)
        return jnp.where(abs(own).max() < TOLERANCE, 0, with_units)

    used = last_use(tree, len(constants)) >= 0
    prices = jnp.where(determined, map_over(price, exponents), prior.familiar_units)
    return jnp.sum(used * prices) + prior.unit_clash * jnp.minimum(clashes, MOST_CLASHES)
