"""A lower bound on the loss over a box of the curved constants, for any values of the linear ones.

The residuals are `r = Σ a_j (centre_j + slopes_j·d ± slack_j)` with `a_0 = 1`. For any vector u,
`|r| >= u·r / |u|`, in dual norms, and `u·r` is easy to bound over the box. So the bound is true
however u was found, and all the fitting here only serves to find a good one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxsr.certify.enclosure import HUGE, ROUNDING, blank_stack
from jaxsr.certify.narrowing import narrow
from jaxsr.certify.planes import (
    Planes,
    Question,
    add_products,
    dual_norm,
    no_products,
    over_blocks,
    reach_of,
    tabulate_planes,
)
from jaxsr.expressions.loops import indices, jitted, put, take
from jaxsr.models.linearisation import finite, solve
from jaxsr.runtime.kernels import kernel

DEPTH = 10  # of the stack, above the finished parts
TIGHT = 0.8  # the ratio of a box's least loss to its greatest, from which it is narrow


class Verdict(NamedTuple):
    """Losses are norms of the residuals: the 2-norm, or the 1-norm for absolute loss."""

    bound: Float[Array, "*boxes"]  # no point of the box has a loss below both this and `best`
    blame: Float[Array, "*boxes sides"]
    estimate: Float[Array, "*boxes"]  # about the most that `point` can have
    point: Float[Array, "*boxes parts+sides"]  # the parts' constants, and then d


@jitted
def judge(
    question: Question, boxes: Float[Array, "boxes 2 sides"], count: Any, best: Any, enough: Any
) -> Verdict:
    """Bound the first `count` boxes, until the bound is `enough` or cannot become so."""
    return kernel(_judge)(question, boxes, count, best, enough)


def _judge(question: Question, boxes: Array, count: Array, best: Array, enough: Array) -> Verdict:
    (blocks, rows), parts, sides = (
        question.target.shape,
        question.limits.shape[1],
        boxes.shape[2],
    )
    zeros = jnp.zeros
    room = Planes(
        zeros((blocks, parts, sides + 1, rows)), zeros((blocks, parts, rows)), zeros((blocks, rows))
    )
    verdicts = Verdict(
        *(zeros((len(boxes), *shape)) for shape in ((), (sides,), (), (parts + sides,)))
    )

    def attempt(carry: Any) -> Any:
        """Some of the rows are enough to rule out most boxes, so start with few."""
        i, used, verdicts, room, stack = carry
        room, stack, shifts, outright = tabulate_planes(question, take(boxes, i), used, room, stack)
        verdict, hopeful = _relax(question, room, used, shifts, stack.blame[:parts], best, enough)
        verdict = verdict._replace(
            bound=jnp.maximum(
                verdict.bound, jnp.where(question.absolute, outright, jnp.sqrt(outright))
            )
        )
        done = (verdict.bound >= enough) | (used == question.blocks) | ~hopeful
        verdicts = put(verdicts, i, verdict)
        return (
            i + done,
            jnp.where(done, few, jnp.minimum(8 * used, question.blocks)),
            verdicts,
            room,
            stack,
        )

    few = jnp.int32(1)
    start = (
        jnp.int32(0),
        few,
        verdicts,
        room,
        blank_stack(parts + DEPTH, sides, question.columns.shape[2]),
    )
    return lax.while_loop(lambda carry: carry[0] < count, attempt, start)[2]


def _relax(
    question: Question,
    room: Planes,
    used: Array,
    shifts: Array,
    blames: Array,
    best: Array,
    enough: Array,
) -> tuple[Verdict, Array]:
    """Fit the planes by reweighted least squares, and take u from the residuals.

    Also say whether more rows are worth their time: these promise enough, or slack is no obstacle.
    """
    parts, sides = blames.shape
    spread = abs(shifts[:, :-1]).sum(1) + ROUNDING * (1 + abs(shifts[:, -1]))
    scales = jnp.exp(shifts[:, -1] + jnp.array([[-1], [1]]) * spread)
    ends = jnp.where(question.limits[:, None] == 0, 0, question.limits[:, None] * scales)
    limits = narrow(question, room, used, jnp.stack([ends[0].min(0), ends[1].max(0)]), best)
    middle, radius = (limits[0] + limits[1]) / 2, (limits[1] - limits[0]) / 2
    largest, real = abs(limits).max(0), indices(sides) < question.sides
    lower, upper = jnp.hstack([limits[0], -1.0 * real]), jnp.hstack([limits[1], 1.0 * real])
    width = question.parts + question.sides
    # The unknowns in use come first in the normal equations.
    order = jnp.where(indices(parts + sides) < question.parts, 0, parts - question.parts)
    floor = 1e-4 * best / (used * room.tame.shape[1])

    # About by what a norm on the first blocks grows on all of them.
    scale = (1.0 * question.blocks / used) ** jnp.where(question.absolute, 1, 0.5)

    def view(block: Planes, point: Array) -> tuple[Array, Array, Array]:
        """The design at `point`'s linear constants, the rows' weights there, and their slack."""
        slopes = (point[:parts] @ block.planes.reshape(parts, -1)).reshape(sides + 1, -1)[:-1]
        design = jnp.vstack([block.planes[:, -1], slopes])
        size, slack = (
            abs(point @ design) + floor,
            jnp.minimum(largest, HUGE ** (1 / 3)) @ block.slack,
        )
        beyond = jnp.maximum(1 - slack / size, 1e-3 / (1 + (slack / size) ** 2))
        return (
            design,
            block.tame * jnp.where(question.absolute, (beyond > 1e-3) / size, beyond),
            slack,
        )

    def iterate(state: Any) -> Any:
        count, point, bound, _, _ = state

        def add_gram(block: Planes, total: Array) -> Array:
            design, weights, _ = view(block, point)

            def add(k: Array, total: Array) -> Array:
                k = k + take(order, k)
                return put(total, k, take(total, k) + design @ (take(design, k) * weights))

            return lax.fori_loop(jnp.int32(0), width, add, total)

        matrix = over_blocks(room, used, add_gram, jnp.zeros((parts + sides,) * 2))
        new = _box_minimum(matrix, lower, upper, 2 * width)

        def add(block: Planes, totals: Any) -> Any:
            design, weights, slack = view(block, point)
            residual = new @ design
            u = jnp.where(
                question.absolute, jnp.clip(residual * weights, -1, 1), residual * weights
            )
            least, most = jnp.maximum(abs(residual) - slack, 0) * block.tame, abs(residual) + slack
            losses = jnp.stack([x @ jnp.where(question.absolute, 1, x) for x in (least, most)])
            return add_products(question, block, u, totals[0]), totals[1] + losses

        (along, spare, norm), losses = over_blocks(
            room, used, add, (no_products(room), jnp.zeros(2))
        )
        at_middle = middle @ along
        value = (
            at_middle[-1] - abs(at_middle[:-1]).sum() - largest @ spare - radius @ abs(along).sum(1)
        )
        bound = jnp.fmax(bound, finite(value / dual_norm(question, norm)))
        least, most = jnp.where(question.absolute, losses, jnp.sqrt(losses))
        return count + 1, new, bound, least, most

    def going(state: Any) -> Array:
        count, _, bound, least, _ = state
        return (
            (count < jnp.where(question.absolute, 30, 4))
            & (bound < enough)
            & (least * scale > enough)
        )

    empty = jnp.any(limits[0] > limits[1])
    start = jnp.hstack([finite(middle), jnp.zeros(sides)])
    state = (
        jnp.int32(0),
        start,
        jnp.where(empty, jnp.inf, 0.0),
        jnp.inf + 0 * best,
        jnp.inf + 0 * best,
    )
    _, point, bound, least, most = lax.while_loop(going, iterate, state)
    hopeful = (bound * scale >= enough) | (least >= TIGHT * most) | (question.sides == 0)

    first = take(room, 0)
    doubt = 1 / (1 + abs(first.planes[0, -1]).mean() / (largest[:, None] * reach_of(first)))
    blame = (finite(doubt) @ jnp.ones_like(first.tame) * (indices(parts) < question.parts)) @ blames
    unshifted = jnp.exp(-shifts[:, -1] - shifts[:, :-1] @ point[parts:])
    point = jnp.hstack([point[:parts] * unshifted, point[parts:]])
    return Verdict(bound, blame, most * scale, point), hopeful


def _box_minimum(matrix: Array, lower: Array, upper: Array, rounds: Array) -> Array:
    """About the least `z·matrix·z` in a box, by an active set. The first unknown is fixed."""
    size, scale = len(lower), jnp.sqrt(jnp.diagonal(matrix))
    fixed = (lower == upper) | (indices(size) == 0)

    def advance(state: Any) -> Any:
        count, z, pinned, _ = state
        reduced, right = matrix * ~pinned * ~pinned[:, None], -matrix @ jnp.where(pinned, z, 0)
        aim = jnp.where(
            pinned, z, finite(solve(reduced, right[:, None], 1e-13, jnp.int32(size))[:, 0])
        )
        # Go towards the aim as far as the first wall. With none in the way, release one that pulls.
        shares = jnp.where(aim == z, 1, (jnp.clip(aim, lower, upper) - z) / (aim - z))
        blocked = shares.min() < 1
        z = z + shares.min() * (aim - z)
        pull = jnp.where(
            pinned & ~fixed, finite(jnp.sign(2 * z - lower - upper) * (matrix @ z) / scale), 0
        )
        changes = indices(size) == jnp.where(blocked, jnp.argmin(shares), jnp.argmax(pull))
        again = blocked | (pull.max() > 0)
        return count + 1, z, pinned ^ (changes & again), again

    start = (
        jnp.int32(0),
        jnp.clip(finite((lower + upper) / 2), lower, upper),
        fixed,
        jnp.array(True),
    )
    return lax.while_loop(lambda state: state[3] & (state[0] < rounds), advance, start)[1]
