"""A separated formula's residuals over one box, as a plane with slack for each part and row."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.certify.enclosure import HUGE, ROUNDING, Code, Enclosure, enclose
from jaxsr.expressions.arrays import Arrays
from jaxsr.expressions.loops import map_over, put, take
from jaxsr.models.objective import mixer

WILD = HUGE ** (1 / 3)  # a row with larger values says nothing, as their products could overflow

Mix = Callable[[Array], Array]  # one block's linear operator
Products = tuple[Array, Array, Array]  # see `add_products`
_Tabulated = tuple["Planes", Enclosure, Array, Array]


class Question(NamedTuple):
    """A separated formula on its data."""

    code: Code
    columns: Float[Array, "blocks columns rows"]
    target: Float[Array, "blocks rows"]
    weights: Float[Array, "blocks rows"]
    blocks: Int[Array, ""]
    limits: Float[Array, "2 parts"]  # of each part's constant: 1 for h0, 0 for padding
    parts: Int[Array, ""]
    sides: Int[Array, ""]
    absolute: Bool[Array, ""]
    mixing: Float[Array, "blocks segments residuals points"] | None = None  # none negative


class Planes(NamedTuple):
    """Each weighted part is within `slack` of its plane, all over the box."""

    planes: Float[Array, "blocks parts sides+1 rows"]  # the centre comes last
    slack: Float[Array, "blocks parts rows"]
    tame: Float[Array, "blocks rows"]  # 0 on rows that say nothing, as near a pole


def tabulate_planes(
    question: Question, box: Array, used: Array, room: Planes, stack: Enclosure
) -> _Tabulated:
    """Enclose the weighted parts, h0 less the target, on the blocks in use.

    They are written into `room`, and returned with the stack and the exponents' shifts. Last comes
    the summed loss that the intervals show outright, where h0 is all or some row is undefined.
    """
    parts = question.limits.shape[1]
    sides = box.shape[1]
    # A sum over the rows can round once for each of a block's rows and once for each block.
    rounding = ROUNDING + jnp.finfo(float).eps * used

    def block(b: Array, carry: _Tabulated) -> _Tabulated:
        room, stack, shifts, outright = carry
        stack, shifts, outside = enclose(
            question.code, take(question.columns, b), box, stack, shifts, b == 0
        )
        weights = take(question.weights, b)
        mix = mixer(question.mixing, b)

        def store(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            planes, slack, tame = carry
            part = take(stack, j)
            target = (j == 0) * take(question.target, b)
            slopes, centre, slack_of, size = _mixed(part, mix, question.mixing is not None)
            size = (size + abs(target)) * weights
            fine = size < WILD
            plane = jnp.where(fine, jnp.vstack([slopes, centre - target]) * weights, 0)
            spare = jnp.where(fine, slack_of * weights + rounding * size, WILD)
            planes = lax.dynamic_update_slice(planes, plane[None, None], (b, j, 0 * b, 0 * b))
            slack = lax.dynamic_update_slice(slack, spare[None, None], (b, j, 0 * b))
            return planes, slack, tame * fine

        start = room.planes, room.slack, 1.0 * (weights > 0)
        planes, slack, tame = lax.fori_loop(jnp.int32(0), question.parts, store, start)
        target = take(question.target, b)
        low, high = stack.low[0], stack.high[0]
        if question.mixing is not None:
            low, high = _mixed_end(low, mix), -_mixed_end(-high, mix)
        miss = jnp.maximum(jnp.maximum(low - target, target - high), 0)
        miss = jnp.where((question.parts == 1) & (weights > 0), miss * weights * (1 - 1e-9), 0)
        outright += jnp.where(outside, jnp.inf, miss @ jnp.where(question.absolute, 1, miss))
        return Planes(planes, slack, put(room.tame, b, tame)), stack, shifts, outright

    start = room, stack, jnp.zeros((parts, sides + 1)), jnp.zeros(())
    return lax.fori_loop(jnp.int32(0), used, block, start)


def _mixed(part: Enclosure, mix: Mix, mixing: bool) -> tuple[Array, Array, Array, Array]:
    """A part's slopes, centre, slack and size. A wild point spoils only its own rows."""
    size = abs(part.centre) + part.reach
    if not mixing:
        return part.slopes, part.centre, part.slack, size
    fine = size < WILD
    rows = map_over(
        mix, jnp.where(fine, jnp.vstack([part.slopes, part.centre, part.slack, size]), 0)
    )
    return rows[:-3], rows[-3], rows[-2], jnp.where(mix(1.0 * ~fine) > 0, jnp.inf, rows[-1])


def _mixed_end(low: Array, mix: Mix) -> Array:
    """A lower end for each sum of points."""
    bounded = low > -WILD
    low = jnp.clip(low, -WILD, WILD)
    return jnp.where(mix(1.0 * ~bounded) > 0, -jnp.inf, mix(low - ROUNDING * abs(low)))


def over_blocks(
    room: Planes, used: Array, visit: Callable[[Planes, Arrays], Arrays], start: Arrays
) -> Arrays:
    """Pass a running total through `visit`, once for each block in use."""
    return lax.fori_loop(jnp.int32(0), used, lambda b, total: visit(take(room, b), total), start)


def add_products(question: Question, block: Planes, u: Array, totals: Products) -> Products:
    """Add a block's share of `u·planes`, `|u|·slack` and u's dual norm (squared, if a 2-norm)."""
    along, spare, norm = totals
    along += (block.planes.reshape(-1, len(u)) @ u).reshape(along.shape)
    norm = jnp.where(question.absolute, jnp.maximum(norm, abs(u).max()), norm + u @ u)
    return along, spare + block.slack @ abs(u), norm


def no_products(room: Planes) -> Products:
    return jnp.zeros(room.planes.shape[1:3]), jnp.zeros(room.planes.shape[1]), jnp.zeros(())


def dual_norm(question: Question, norm: Array) -> Array:
    """u's dual norm from the last of its products, rounded up."""
    return jnp.where(question.absolute, norm, jnp.sqrt(norm)) * (1 + 1e-9)


def reach_of(block: Planes) -> Array:
    """The furthest that each part can be from its centre."""
    return block.slack + sum(abs(block.planes[:, k]) for k in range(block.planes.shape[1] - 1))
