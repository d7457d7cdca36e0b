"""Two properties of a tree's structure: how it depends on the columns' units, and a hash."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, UInt32

from jaxsr.expressions.links import Links
from jaxsr.expressions.loops import gather, put, take
from jaxsr.expressions.operators import (
    ADD,
    ARITY,
    CONSTANT,
    DIVIDE,
    EXP,
    MULTIPLY,
    POW,
    POWER,
    SQRT,
    SUBTRACT,
    TRANSCENDENTAL,
    VARIABLE,
)
from jaxsr.expressions.postfix import Tree

# A subtree is a pure number, carries a column's units, or has a constant that sets its scale.
PURE, DIMENSIONAL, SCALABLE = range(3)
# The classes of node that pass those kinds on alike. The last has the powers.
_LEAF, _SUM, _PRODUCT, _FUNCTION, _OTHER = range(5)


class Scaling(NamedTuple):
    """How a tree would have to change if the columns were given in other units."""

    scalable: Bool[Array, " nodes"]  # whether a constant in the subtree can rescale all of it
    coincidences: Int[Array, ""]  # places that hold only in the table's own units, like `1 + x`
    ratios: Int[Array, ""]  # those among them that hold if the columns share a unit, like `x - y`


class _Tally(NamedTuple):
    """The state of the sweep from the leaves up."""

    kinds: Int[Array, " nodes"]  # PURE, DIMENSIONAL or SCALABLE
    degrees: Float[Array, " nodes"]  # the subtree's dimension, as a power of one shared unit
    coincidences: Int[Array, ""]
    ratios: Int[Array, ""]


def scaling(tree: Tree, links: Links) -> Scaling:
    """Find the subtrees that a constant can rescale, and the coefficients that are missing."""
    op = tree.op
    is_sum = (op == ADD) | (op == SUBTRACT)
    is_product = (op == MULTIPLY) | (op == DIVIDE)
    is_function = gather(TRANSCENDENTAL, op) & (op != POW)
    leaves = jnp.where(op == CONSTANT, SCALABLE, jnp.where(op == VARIABLE, DIMENSIONAL, PURE))
    classes = jnp.select(
        [gather(ARITY, op) == 0, is_sum, is_product, is_function],
        [_LEAF, _SUM, _PRODUCT, _FUNCTION],
        _OTHER,
    )
    # What multiplies the first operand's degree: a fixed exponent, 0 if transcendental, or else 1.
    is_power = (op == POWER) | (op == SQRT)
    exponents = jnp.where(is_power, tree.arg / 2, ~gather(TRANSCENDENTAL, op)).astype("f4")

    def visit(i: Array, tally: _Tally) -> _Tally:
        kinds, degrees, coincidences, ratios = tally
        a = take(kinds, take(links.first, i))
        b = take(kinds, i - 1)
        case = take(classes, i)
        # A sum is scalable if both its terms are, and a product if either factor is.
        low = jnp.minimum(a, b)
        high = jnp.maximum(a, b)
        kind = lax.select_n(case, take(kinds, i), low, high, jnp.int32(PURE), a)
        coincides = (high == DIMENSIONAL) & ((case == _SUM) | (take(op, i) == EXP))

        first = take(degrees, take(links.first, i))
        last = take(degrees, i - 1)
        product = first + jnp.where(take(op, i) == DIVIDE, -last, last)
        degree = jnp.where(
            case == _LEAF,
            take(degrees, i),
            jnp.where(case == _PRODUCT, product, first * take(exponents, i)),
        )
        return _Tally(
            put(kinds, i, kind),
            put(degrees, i, degree),
            coincidences + coincides,
            ratios + (coincides & (first == last) & ((case == _SUM) | (last == 0))),
        )

    start = _Tally(
        kinds=leaves.astype(jnp.int32),
        degrees=(op == VARIABLE).astype("f4"),
        coincidences=jnp.int32(0),
        ratios=jnp.int32(0),
    )
    tally = lax.fori_loop(jnp.int32(0), links.length, visit, start)
    return Scaling(tally.kinds == SCALABLE, tally.coincidences, tally.ratios)


def structure_key(tree: Tree, links: Links, salts: ArrayLike = 0) -> UInt32[Array, ""]:
    """A hash that ignores the order of terms and of factors, to find duplicates.

    Constants all hash alike, unless `salts` gives their nodes numbers to tell them apart.
    """
    op = tree.op
    own = mix(op.astype(jnp.uint32) << 24 ^ jnp.where(op == CONSTANT, salts, tree.arg).astype("u4"))
    arity = gather(ARITY, op)
    commutes = (op == ADD) | (op == MULTIPLY)

    def visit(i: Array, keys: Array) -> Array:
        def operand(place: Array, side: int) -> Array:
            sealed = mix(take(keys, place) + take(own, i) + side * ~take(commutes, i))
            # A sum inside a sum adds its terms' hashes as they are, so brackets do not count.
            merges = take(commutes, i) & (take(op, place) == take(op, i))
            return jnp.where(merges, take(keys, place), sealed)

        joined = operand(take(links.first, i), 0) + operand(i - 1, 1)
        return put(keys, i, jnp.where(take(arity, i) == 0, take(own, i), joined))

    keys = lax.fori_loop(jnp.int32(0), links.length, visit, own)
    return jnp.sum(jnp.where(links.root, mix(keys + links.owner.astype("u4")), 0), dtype="u4")


def mix(bits: Array) -> Array:
    """Scramble 32 bits, by MurmurHash3's finaliser."""
    bits = bits.astype(jnp.uint32)
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
