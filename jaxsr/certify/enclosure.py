"""All the values that trees take on a block of rows while their constants range over a box.

Each value is enclosed twice: in an interval, which is the tighter on a wide box, and in a plane
with some slack, whose error shrinks with the square of the box. Every step is widened by far more
than it can round.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.loops import indices, put, take
from jaxsr.expressions.operators import (
    ADD,
    ARITY,
    CONSTANT,
    EXP,
    INTEGER,
    MULTIPLY,
    OPERATORS,
    VARIABLE,
    Operator,
)
from jaxsr.expressions.tabulation import OF_A_BASE
from jaxsr.models.separation import CENTRED

ROUNDING = 1e-13  # of its size, by which each step is widened; also covers a sum over one block
HUGE = 1e300  # beyond this, a value counts as unbounded
OVERFLOW = 1500.0  # no float64 can scale down the exponential of this
CODES = (VARIABLE, CONSTANT, INTEGER, ADD, MULTIPLY, *np.flatnonzero(ARITY == 1).tolist())


class Code(NamedTuple):
    """Trees for a stack machine, which leaves the first at the bottom of its stack."""

    case: Int[Array, " nodes"]  # the operator's place in CODES
    arg: Int[Array, " nodes"]
    slot: Int[Array, " nodes"]  # where on the stack the node's result goes
    owner: Int[Array, " nodes"]
    length: Int[Array, ""]


class Enclosure(NamedTuple):
    """A value is in [low, high], and within `slack` of `centre + slopes·d`, with d in [-1, 1]."""

    low: Float[Array, "*stack rows"]
    high: Float[Array, "*stack rows"]
    centre: Float[Array, "*stack rows"]
    slopes: Float[Array, "*stack sides rows"]
    slack: Float[Array, "*stack rows"]
    blame: Float[Array, "*stack sides"]  # about what share of the width each side of the box causes

    @property
    def reach(self) -> Array:
        """The furthest that the value can be from the centre."""
        return (
            sum(jnp.abs(self.slopes[..., k, :]) for k in range(self.blame.shape[-1])) + self.slack
        )


# A node's enclosure, its tree's shift, and whether the node is undefined all over the box.
_Step = tuple[Enclosure, Array, Array]


def blank_stack(depth: int, sides: int, rows: int) -> Enclosure:
    """Room for `enclose`."""
    row = jnp.zeros((depth, rows))
    return Enclosure(row, row, row, jnp.zeros((depth, sides, rows)), row, jnp.zeros((depth, sides)))


def enclose(
    code: Code,
    columns: Float[Array, "columns rows"],
    box: Float[Array, "2 sides"],
    stack: Enclosure,
    shifts: Float[Array, "trees sides+1"],
    first: Bool[Array, ""],
) -> tuple[Enclosure, Array, Array]:
    """The stack, the shifts, and whether some row is undefined on the whole box.

    A centred exponential is divided by its value on one row, so that only its shape varies over
    the box. `shifts` are what that takes off the arguments, as planes; the `first` block sets them.
    """
    sides = box.shape[1]
    zero = jnp.zeros(columns.shape[1])

    def leaf(op: int, n: Array) -> Enclosure:
        if op != CONSTANT:
            value = take(columns, n) if op == VARIABLE else zero + n
            return Enclosure(value, value, value, jnp.zeros((sides, len(zero))), zero, box[0] * 0)
        low, high = take(box[0], n), take(box[1], n)
        mine = 1.0 * (indices(sides) == n)
        slopes = (mine * (high - low) / 2)[:, None] + zero
        slack = ROUNDING * (abs(low) + abs(high))
        return Enclosure(
            low + zero, high + zero, (low + high) / 2 + zero, slopes, slack + zero, mine
        )

    def branch(op: int, stack: Enclosure, slot: Array, n: Array, shift: Array) -> _Step:
        a = take(stack, slot)
        undefined = jnp.array(False)
        if OPERATORS[op].arity == 0:
            return leaf(op, n), shift, undefined
        if OPERATORS[op].arity == 2:
            combine = _add if op == ADD else _multiply
            return _tightened(combine(a, take(stack, slot + 1))), shift, undefined
        least, most = OPERATORS[op].domain
        undefined = jnp.any((a.high < least) | (a.low > most))
        if op == EXP:
            undefined = (n == CENTRED) & jnp.any(a.low > OVERFLOW)
            a, shift = lax.cond(n == CENTRED, _centre, lambda a, s, _: (a, s), a, shift, first)
        return _tightened(_apply(OPERATORS[op], a, n)), shift, undefined

    def visit(i: Array, carry: _Step) -> _Step:
        stack, shifts, undefined = carry
        case, n, slot, owner = take(code[:4], i)
        branches = [partial(branch, op) for op in CODES]
        result, shift, outside = lax.switch(case, branches, stack, slot, n, take(shifts, owner))
        return put(stack, slot, result), put(shifts, owner, shift), undefined | outside

    return lax.fori_loop(jnp.int32(0), code.length, visit, (stack, shifts, jnp.array(False)))


def _add(a: Enclosure, b: Enclosure) -> Enclosure:
    total: Enclosure = jax.tree.map(jnp.add, a, b)
    slack = total.slack + ROUNDING * (abs(total.centre) + a.reach + b.reach)
    return total._replace(slack=slack, blame=_blame(a, b, a.high - a.low, b.high - b.low))


def _multiply(a: Enclosure, b: Enclosure) -> Enclosure:
    # Zero times an end at infinity is zero: the values themselves are all finite.
    p, q, r, s = (_if_nan(x * y, 0) for x in (a.low, a.high) for y in (b.low, b.high))
    size_a, size_b = abs(a.centre) + a.reach, abs(b.centre) + b.reach
    return Enclosure(
        jnp.minimum(jnp.minimum(p, q), jnp.minimum(r, s)),
        jnp.maximum(jnp.maximum(p, q), jnp.maximum(r, s)),
        a.centre * b.centre,
        a.centre * b.slopes + b.centre * a.slopes,
        abs(a.centre) * b.slack
        + abs(b.centre) * a.slack
        + a.reach * b.reach
        + ROUNDING * size_a * size_b,
        _blame(a, b, _if_nan(a.reach / size_a, 1), _if_nan(b.reach / size_b, 1)),
    )


def _apply(operator: Operator, a: Enclosure, n: Array) -> Enclosure:
    """Where the function is convex or concave, it strays furthest from a tangent at the ends."""
    low, high = jnp.clip(a.low, *operator.domain), jnp.clip(a.high, *operator.domain)
    # At an end of zero, the sign says from which side a pole there is approached.
    low, high = jnp.where(low == 0, 0.0, low), jnp.where(high == 0, -0.0, high)
    middle = (low + high) / 2
    at_low, at_high, value = (operator.apply(jnp, x, x, n) for x in (low, high, middle))
    slope = operator.derivatives[0](jnp, middle, middle, n, value)
    bent, least, most = operator.turns(jnp, low, high, n)
    off_low = at_low - value - slope * (low - middle)
    off_high = at_high - value - slope * (high - middle)
    under = jnp.minimum(jnp.minimum(off_low, off_high), 0)
    over = jnp.maximum(jnp.maximum(off_low, off_high), 0)
    size = abs(at_low) + abs(at_high) + abs(value) + abs(slope) * (abs(a.centre) + a.reach)
    floor = jnp.where((n == OF_A_BASE) | (a.low == a.high), -jnp.inf, operator.floor)
    return Enclosure(
        jnp.fmax(jnp.fmin(jnp.fmin(at_low, at_high), least), floor),
        jnp.fmax(jnp.fmax(jnp.fmax(at_low, at_high), most), floor),
        value + slope * (a.centre - middle) + (under + over) / 2,
        slope * a.slopes,
        jnp.where(bent, jnp.inf, abs(slope) * a.slack + (over - under) / 2 + ROUNDING * size),
        a.blame,
    )


def _centre(a: Enclosure, shift: Array, first: Array) -> tuple[Enclosure, Array]:
    """An exponent less its plane on the row where it is greatest, and that plane."""
    row = jnp.argmax(a.centre)
    shift = jnp.where(first, jnp.append(take(a.slopes.T, row), take(a.centre, row)), shift)
    by = shift[-1]
    reach = abs(shift[:-1]).sum()
    spare = ROUNDING * (abs(by) + reach + abs(a.centre) + a.reach)
    low, high = a.low - by - reach - spare, a.high - by + reach + spare
    slopes = a.slopes - shift[:-1, None]
    widths = jnp.abs(slopes) @ jnp.ones_like(a.centre) + a.blame * jnp.minimum(a.slack, 1e100).sum()
    blame = _if_nan(widths / widths.sum(), 0)
    return _tightened(Enclosure(low, high, a.centre - by, slopes, a.slack + spare, blame)), shift


def _tightened(x: Enclosure) -> Enclosure:
    """Cut the interval down to the plane's range, and drop a plane that says less than it."""
    reach = _if_nan(x.reach + 0 * x.centre, jnp.inf)
    low, high = jnp.fmax(x.low, x.centre - reach), jnp.fmin(x.high, x.centre + reach)
    low, high = (
        jnp.minimum(_if_nan(low, -jnp.inf), HUGE),
        jnp.maximum(_if_nan(high, jnp.inf), -HUGE),
    )
    low, high = low - ROUNDING * abs(low), high + ROUNDING * abs(high)
    half = (high - low) / 2
    flat = ~(x.slack < half) | ~(reach < HUGE)
    return Enclosure(
        low,
        high,
        jnp.where(flat, jnp.where(half < HUGE, low + half, 0), x.centre),
        jnp.where(flat, 0, x.slopes),
        jnp.where(flat, half + ROUNDING * (abs(low) + abs(high)), x.slack),
        x.blame,
    )


def _blame(a: Enclosure, b: Enclosure, width_a: Array, width_b: Array) -> Array:
    """The operands' blames, each weighted by its part in the result's width."""
    share = _if_nan(1 / (1 + width_b / width_a), 0.5) @ jnp.ones_like(width_a) / len(width_a)
    blame = share * a.blame + (1 - share) * b.blame
    return _if_nan(blame / blame.sum(), 0)


def _if_nan(values: Array, instead: float) -> Array:
    return jnp.where(jnp.isnan(values), instead, values)
