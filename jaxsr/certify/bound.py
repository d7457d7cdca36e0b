"""A lower bound on the loss over a box of the curved constants, for any values of the linear ones.

The residuals are `r = Σ a_j (centre_j + slopes_j·d ± slack_j)` with `a_0 = 1`. For any vector u,
`|r| >= u·r / |u|`, in dual norms, and `u·r` is easy to bound over the box. So the bound is true
however u was found, and all the fitting here only serves to find a good one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxsr.certify.enclosure import ROUNDING, Enclosure, blank_stack
from jaxsr.certify.narrowing import narrow
from jaxsr.certify.planes import (
    WILD,
    Planes,
    Products,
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

ABSOLUTE_ITERATIONS = 30  # of reweighting, in the search for a good u
SQUARED_ITERATIONS = 4


class Verdict(NamedTuple):
    """Losses are norms of the residuals: the 2-norm, or the 1-norm for absolute loss."""

    bound: Float[Array, "*boxes"]  # no point of the box has a loss below both this and `best`
    blame: Float[Array, "*boxes sides"]
    estimate: Float[Array, "*boxes"]  # about the most that `point` can have
    point: Float[Array, "*boxes parts+sides"]  # the parts' constants, and then d


class _Progress(NamedTuple):
    """Of the loop over boxes, with the working memory that they share."""

    box: Array
    used: Array  # how many blocks of rows this try at that box reads
    verdicts: Verdict
    room: Planes
    stack: Enclosure


class _Relaxation(NamedTuple):
    """Of the fit of one box's planes."""

    iteration: Array
    point: Array
    bound: Array
    least: Array  # loss that the slack allows at `point`
    most: Array


@jitted
def judge(
    question: Question,
    boxes: Float[Array, "boxes 2 sides"],
    count: Array,
    best: Array,
    enough: Array,
) -> Verdict:
    """Bound the first `count` boxes, until the bound is `enough` or cannot become so."""
    return kernel(_judge)(question, boxes, count, best, enough)


def _judge(question: Question, boxes: Array, count: Array, best: Array, enough: Array) -> Verdict:
    blocks, rows = question.target.shape
    parts = question.limits.shape[1]
    sides = boxes.shape[2]
    zeros = jnp.zeros
    room = Planes(
        zeros((blocks, parts, sides + 1, rows)), zeros((blocks, parts, rows)), zeros((blocks, rows))
    )
    verdicts = Verdict(
        *(zeros((len(boxes), *shape)) for shape in ((), (sides,), (), (parts + sides,)))
    )

    def attempt(progress: _Progress) -> _Progress:
        """Some of the rows are enough to rule out most boxes, so start with few."""
        i, used, verdicts, room, stack = progress
        room, stack, shifts, outright = tabulate_planes(question, take(boxes, i), used, room, stack)
        verdict, hopeful = _relax(question, room, used, shifts, stack.blame[:parts], best, enough)
        outright = jnp.where(question.absolute, outright, jnp.sqrt(outright))
        verdict = verdict._replace(bound=jnp.maximum(verdict.bound, outright))
        done = (verdict.bound >= enough) | (used == question.blocks) | ~hopeful
        verdicts = put(verdicts, i, verdict)
        i = i + done
        used = jnp.where(done, few, jnp.minimum(8 * used, question.blocks))
        return _Progress(i, used, verdicts, room, stack)

    few = jnp.int32(1)
    stack = blank_stack(parts + DEPTH, sides, question.columns.shape[2])
    start = _Progress(jnp.int32(0), few, verdicts, room, stack)
    return lax.while_loop(lambda progress: progress.box < count, attempt, start).verdicts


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
    # What a centred exponential was divided by has gone into its part's constant.
    spread = abs(shifts[:, :-1]).sum(1) + ROUNDING * (1 + abs(shifts[:, -1]))
    scales = jnp.exp(shifts[:, -1] + jnp.array([[-1], [1]]) * spread)
    ends = jnp.where(question.limits[:, None] == 0, 0, question.limits[:, None] * scales)
    limits = narrow(question, room, used, jnp.stack([ends[0].min(0), ends[1].max(0)]), best)
    middle = (limits[0] + limits[1]) / 2
    radius = (limits[1] - limits[0]) / 2
    largest = abs(limits).max(0)
    real = indices(sides) < question.sides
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
        size = abs(point @ design) + floor
        slack = jnp.minimum(largest, WILD) @ block.slack
        # The share of each residual that lies beyond the slack, and so counts towards the bound.
        beyond = jnp.maximum(1 - slack / size, 1e-3 / (1 + (slack / size) ** 2))
        weights = block.tame * jnp.where(question.absolute, (beyond > 1e-3) / size, beyond)
        return design, weights, slack

    def iterate(state: _Relaxation) -> _Relaxation:
        point = state.point

        def add_gram(block: Planes, total: Array) -> Array:
            design, weights, _ = view(block, point)

            def add(k: Array, total: Array) -> Array:
                k = k + take(order, k)
                return put(total, k, take(total, k) + design @ (take(design, k) * weights))

            return lax.fori_loop(jnp.int32(0), width, add, total)

        matrix = over_blocks(room, used, add_gram, jnp.zeros((parts + sides,) * 2))
        new = _box_minimum(matrix, lower, upper, 2 * width)

        def add(block: Planes, totals: tuple[Products, Array]) -> tuple[Products, Array]:
            design, weights, slack = view(block, point)
            residual = new @ design
            u = jnp.where(
                question.absolute, jnp.clip(residual * weights, -1, 1), residual * weights
            )
            least = jnp.maximum(abs(residual) - slack, 0) * block.tame
            most = abs(residual) + slack
            losses = jnp.stack([x @ jnp.where(question.absolute, 1, x) for x in (least, most)])
            return add_products(question, block, u, totals[0]), totals[1] + losses

        (along, spare, norm), losses = over_blocks(
            room, used, add, (no_products(room), jnp.zeros(2))
        )
        # The least that u·r can be: at the middle, less all that d, the slack and the a can take.
        at_middle = middle @ along
        value = (
            at_middle[-1] - abs(at_middle[:-1]).sum() - largest @ spare - radius @ abs(along).sum(1)
        )
        bound = jnp.fmax(state.bound, finite(value / dual_norm(question, norm)))
        least, most = jnp.where(question.absolute, losses, jnp.sqrt(losses))
        return _Relaxation(state.iteration + 1, new, bound, least, most)

    def going(state: _Relaxation) -> Array:
        limit = jnp.where(question.absolute, ABSOLUTE_ITERATIONS, SQUARED_ITERATIONS)
        return (state.iteration < limit) & (state.bound < enough) & (state.least * scale > enough)

    empty = jnp.any(limits[0] > limits[1])
    start = jnp.hstack([finite(middle), jnp.zeros(sides)])
    state = _Relaxation(
        jnp.int32(0),
        start,
        jnp.where(empty, jnp.inf, 0.0),
        jnp.inf + 0 * best,
        jnp.inf + 0 * best,
    )
    _, point, bound, least, most = lax.while_loop(going, iterate, state)
    hopeful = (bound * scale >= enough) | (least >= TIGHT * most) | (question.sides == 0)

    # A side is to blame as far as it widens the parts whose width matters beside the target.
    first = take(room, 0)
    doubt = 1 / (1 + abs(first.planes[0, -1]).mean() / (largest[:, None] * reach_of(first)))
    blame = (finite(doubt) @ jnp.ones_like(first.tame) * (indices(parts) < question.parts)) @ blames
    unshifted = jnp.exp(-shifts[:, -1] - shifts[:, :-1] @ point[parts:])
    point = jnp.hstack([point[:parts] * unshifted, point[parts:]])
    return Verdict(bound, blame, most * scale, point), hopeful


def _box_minimum(matrix: Array, lower: Array, upper: Array, rounds: Array) -> Array:
    """About the least `z·matrix·z` in a box, by an active set. The first unknown is fixed."""
    size = len(lower)
    scale = jnp.sqrt(jnp.diagonal(matrix))
    fixed = (lower == upper) | (indices(size) == 0)

    def advance(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, z, pinned, _ = state
        reduced = matrix * ~pinned * ~pinned[:, None]
        right = -matrix @ jnp.where(pinned, z, 0)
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
