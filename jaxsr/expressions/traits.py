"""What a tree's structure alone says of it: a key for duplicates, and where units are fixed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32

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


class Scaling(NamedTuple):
    scalable: Bool[Array, " nodes"]
    coincidences: Int[Array, ""]  # places that hold only in the table's own units, like `1 + x`
    ratios: Int[Array, ""]  # those among them that hold if the columns share a unit, like `x - y`


def scaling(tree: Tree, links: Links) -> Scaling:
    """Find the subtrees that a constant can rescale, and the coefficients that are missing."""
    op = tree.op
    is_sum, is_product = (op == ADD) | (op == SUBTRACT), (op == MULTIPLY) | (op == DIVIDE)
    is_function = gather(TRANSCENDENTAL, op) & (op != POW)
    leaves = jnp.where(op == CONSTANT, SCALABLE, jnp.where(op == VARIABLE, DIMENSIONAL, PURE))
    rule = jnp.select([gather(ARITY, op) == 0, is_sum, is_product, is_function], [0, 1, 2, 3], 4)

    power = jnp.where(
        (op == POWER) | (op == SQRT), tree.arg / 2, ~gather(TRANSCENDENTAL, op)
    ).astype("f4")

    def visit(i: Array, carry: Any) -> Any:
        kinds, degrees, count, ratios = carry
        a, b, case = take(kinds, take(links.first, i)), take(kinds, i - 1), take(rule, i)
        low, high = jnp.minimum(a, b), jnp.maximum(a, b)
        kind = lax.select_n(case, take(kinds, i), low, high, jnp.int32(PURE), a)
        odd = (high == DIMENSIONAL) & ((case == 1) | (take(op, i) == EXP))
        first, last = take(degrees, take(links.first, i)), take(degrees, i - 1)
        product = first + jnp.where(take(op, i) == DIVIDE, -last, last)
        degree = jnp.where(
            case == 0, take(degrees, i), jnp.where(case == 2, product, first * take(power, i))
        )
        return (
            put(kinds, i, kind),
            put(degrees, i, degree),
            count + odd,
            ratios + (odd & (first == last) & ((case == 1) | (last == 0))),
        )

    start = leaves.astype(jnp.int32), (op == VARIABLE).astype("f4"), jnp.int32(0), jnp.int32(0)
    kinds, _, count, ratios = lax.fori_loop(jnp.int32(0), links.length, visit, start)
    return Scaling(kinds == SCALABLE, count, ratios)


def structure_key(tree: Tree, links: Links, salts: Any = 0) -> UInt32[Array, ""]:
    """A hash that ignores the order of terms and factors, and of constants all but their salt."""
    op = tree.op
    own = mix(op.astype(jnp.uint32) << 24 ^ jnp.where(op == CONSTANT, salts, tree.arg).astype("u4"))
    arity, commutes = gather(ARITY, op), (op == ADD) | (op == MULTIPLY)

    def visit(i: Array, keys: Array) -> Array:
        def operand(place: Array, side: int) -> Array:
            sealed = mix(take(keys, place) + take(own, i) + side * ~take(commutes, i))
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
