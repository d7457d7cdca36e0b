"""A lower bound on the loss over a box of the curved constants, for any values of the linear ones.

The residuals are `r = Σ a_j (centre_j + slopes_j·d ± slack_j)` with `a_0 = 1`. For any vector u,
`|r| >= u·r / |u|`, in dual norms, and `u·r` is easy to bound over the box. So the bound is true
however u was found, and all the fitting here only serves to find a good one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.certify.enclosure import HUGE, ROUNDING, Code, blank_stack, enclose
from jaxsr.fitting.linearisation import finite, gram, solve
from jaxsr.trees.loops import indices, jitted, kernel, put, take

DEPTH = 10  # of the stack, above the finished parts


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


class Verdict(NamedTuple):
    """Losses are norms of the residuals: the 2-norm, or the 1-norm for absolute loss."""

    bound: Float[Array, "*boxes"]  # no point of the box has a loss below both this and `best`
    blame: Float[Array, "*boxes sides"]
    estimate: Float[Array, "*boxes"]  # about the most that `point` can have
    point: Float[Array, "*boxes parts+sides"]  # the parts' constants, and then d


class _Planes(NamedTuple):
    planes: Float[Array, "blocks parts sides+1 rows"]  # the centre comes last
    slack: Float[Array, "blocks parts rows"]
    tame: Float[Array, "blocks rows"]  # 0 on rows that say nothing, as near a pole


@jitted
def judge(
    question: Question, boxes: Float[Array, "boxes 2 sides"], count: Any, best: Any, enough: Any
) -> Verdict:
    """Bound the first `count` boxes, until the bound is `enough` or cannot become so."""
    return kernel(_judge)(question, boxes, count, best, enough)


def _judge(question: Question, boxes: Array, count: Array, best: Array, enough: Array) -> Verdict:
    (blocks, _, rows), parts, sides = (
        question.columns.shape,
        question.limits.shape[1],
        boxes.shape[2],
    )
    zeros = jnp.zeros
    room = _Planes(
        zeros((blocks, parts, sides + 1, rows)), zeros((blocks, parts, rows)), zeros((blocks, rows))
    )
    verdicts = Verdict(
        *(zeros((len(boxes), *shape)) for shape in ((), (sides,), (), (parts + sides,)))
    )

    def attempt(carry: Any) -> Any:
        """Some of the rows are enough to rule out most boxes, so start with few."""
        i, used, verdicts, room, stack = carry
        room, stack, shifts, outright = _tabulate(question, take(boxes, i), used, room, stack)
        verdict = _relax(question, room, used, shifts, stack.blame[:parts], best, enough)
        verdict = verdict._replace(
            bound=jnp.maximum(
                verdict.bound, jnp.where(question.absolute, outright, jnp.sqrt(outright))
            )
        )
        done = (verdict.bound >= enough) | (used == question.blocks)
        used = jnp.where(done, few, question.blocks)
        return i + done, used, put(verdicts, i, verdict), room, stack

    few = jnp.maximum(question.blocks // 8, 1)
    start = jnp.int32(0), few, verdicts, room, blank_stack(parts + DEPTH, sides, rows)
    return lax.while_loop(lambda carry: carry[0] < count, attempt, start)[2]


def _tabulate(question: Question, box: Array, used: Array, room: _Planes, stack: Any) -> Any:
    """Enclose the weighted parts, h0 less the target, on the blocks in use.

    Also sum the loss that the intervals show outright, where h0 is all or some row is undefined.
    """
    parts, sides = question.limits.shape[1], box.shape[1]
    # A sum over the rows can round once for each of a block's rows and once for each block.
    rounding = ROUNDING + jnp.finfo(float).eps * used

    def block(b: Array, carry: Any) -> Any:
        room, stack, shifts, outright = carry
        stack, shifts, outside = enclose(
            question.code, take(question.columns, b), box, stack, shifts, b == 0
        )
        weights = take(question.weights, b)

        def store(j: Array, carry: Any) -> Any:
            planes, slack, tame = carry
            part, target = take(stack, j), (j == 0) * take(question.target, b)
            size = (abs(part.centre) + part.reach + abs(target)) * weights
            fine = size < HUGE ** (1 / 3)
            plane = jnp.where(fine, jnp.vstack([part.slopes, part.centre - target]) * weights, 0)
            spare = jnp.where(fine, part.slack * weights + rounding * size, HUGE ** (1 / 3))
            planes = lax.dynamic_update_slice(planes, plane[None, None], (b, j, 0 * b, 0 * b))
            return (
                planes,
                lax.dynamic_update_slice(slack, spare[None, None], (b, j, 0 * b)),
                tame * fine,
            )

        start = room.planes, room.slack, 1.0 * (weights > 0)
        planes, slack, tame = lax.fori_loop(jnp.int32(0), question.parts, store, start)
        target = take(question.target, b)
        miss = jnp.maximum(jnp.maximum(stack.low[0] - target, target - stack.high[0]), 0)
        miss = jnp.where((question.parts == 1) & (weights > 0), miss * weights * (1 - 1e-9), 0)
        outright += jnp.where(outside, jnp.inf, miss @ jnp.where(question.absolute, 1, miss))
        return _Planes(planes, slack, put(room.tame, b, tame)), stack, shifts, outright

    start = room, stack, jnp.zeros((parts, sides + 1)), jnp.zeros(())
    return lax.fori_loop(jnp.int32(0), used, block, start)


def _over_blocks(room: _Planes, used: Array, visit: Any, start: Any) -> Any:
    return lax.fori_loop(jnp.int32(0), used, lambda b, total: visit(take(room, b), total), start)


def _products(question: Question, block: _Planes, u: Array, totals: Any) -> Any:
    """Add a block's share of `u·planes`, `|u|·slack` and u's dual norm (squared, if a 2-norm)."""
    along, spare, norm = totals
    along += (block.planes.reshape(-1, len(u)) @ u).reshape(along.shape)
    norm = jnp.where(question.absolute, jnp.maximum(norm, abs(u).max()), norm + u @ u)
    return along, spare + block.slack @ abs(u), norm


def _no_products(room: _Planes) -> Any:
    return jnp.zeros(room.planes.shape[1:3]), jnp.zeros(room.planes.shape[1]), jnp.zeros(())


def _dual_norm(question: Question, norm: Array) -> Array:
    return jnp.where(question.absolute, norm, jnp.sqrt(norm)) * (1 + 1e-9)


def _reach(block: _Planes) -> Array:
    return block.slack + sum(abs(block.planes[:, k]) for k in range(block.planes.shape[1] - 1))


def _contract(question: Question, room: _Planes, used: Array, limits: Array, best: Array) -> Array:
    """Narrow the linear constants to what a loss of at most `best` allows.

    With v_j from the pseudo-inverse of the centres, `v_j·r` is nearly `a_j` less its least-squares
    value, and it can be no larger than `|v_j| * best`.
    """
    first, count = take(room, 0), len(limits[0])
    free = (indices(count) > 0) & (indices(count) < question.parts)
    sizes = (jnp.sqrt(abs(first.planes[:, -1])) @ first.tame / first.tame.sum()) ** 2

    # First by single rows, none of which can miss by more than the whole loss. Where a part spans
    # many decades, its largest rows say more than any sum does.
    centres, reach = abs(first.planes[:, -1]), _reach(first)
    terms = abs(limits).max(0)[:, None] * (centres + reach)

    def by_rows(j: Array, limits: Array) -> Array:
        rest = best + jnp.ones(count) @ jnp.where((indices(count) == j)[:, None], 0, terms)
        most = (1 + 1e-9) / jnp.max(
            finite(first.tame * jnp.maximum(take(centres - reach, j), 0) / rest)
        )
        return jnp.where(
            indices(count) == j,
            jnp.stack([jnp.fmax(limits[0], -most), jnp.fmin(limits[1], most)]),
            limits,
        )

    limits = lax.fori_loop(jnp.int32(1), question.parts, by_rows, limits)

    def weights(block: _Planes) -> Array:
        doubt = jnp.where(free, finite(1 / sizes), 0) @ _reach(block)
        return block.tame / (0.01 + doubt**2)

    def add_gram(block: _Planes, total: Array) -> Array:
        return gram(block.planes[:, -1] * jnp.sqrt(weights(block)), question.parts, total)

    matrix = _over_blocks(room, used, add_gram, jnp.zeros((count, count)))
    inverse = solve(matrix * free * free[:, None], jnp.eye(count), 1e-13, question.parts)

    def row(j: Array, table: Any) -> Any:
        def add(block: _Planes, totals: Any) -> Any:
            return _products(
                question, block, take(inverse, j) @ block.planes[:, -1] * weights(block), totals
            )

        along, spare, norm = _over_blocks(room, used, add, _no_products(room))
        doubt = abs(along[:, :-1]).sum(1) + spare
        leak = jnp.where(free, doubt + abs(along[:, -1] - (indices(count) == j)), 0)
        return put(table, j, (-along[0, -1], doubt[0] + _dual_norm(question, norm) * best, leak))

    table = jnp.zeros(count), jnp.zeros(count), jnp.zeros((count, count))
    middle, radius, leak = lax.fori_loop(jnp.int32(1), question.parts, row, table)

    # |a| <= |middle| + radius + leak @ |a|. A positive strict solution of that bounds every |a|.
    base = abs(middle) + radius + 1 / HUGE
    size = 1.01 * solve(jnp.eye(count) - leak, base[:, None], 0.0, question.parts)[:, 0]
    solved = jnp.all((size > 0) & (size > base + leak @ size))
    size = jnp.fmin(jnp.where(solved, size, jnp.inf), abs(limits).max(0))
    own, others = jnp.diagonal(leak), leak * (1 - jnp.eye(count))

    def spill(leak: Array, size: Array) -> Array:
        return jnp.where(leak == 0, 0, leak * size).sum(1)

    def shrink(_: Array, size: Array) -> Array:
        return jnp.fmin(
            size, jnp.where(free & (own < 0.999), (base + spill(others, size)) / (1 - own), jnp.inf)
        )

    radius = (radius + spill(leak, lax.fori_loop(0, 4, shrink, size))) * (
        1 + 1e-9
    ) + ROUNDING * abs(middle)
    narrowed = jnp.stack(
        [jnp.fmax(limits[0], middle - radius), jnp.fmin(limits[1], middle + radius)]
    )
    return jnp.where(free, narrowed, limits)


def _relax(
    question: Question,
    room: _Planes,
    used: Array,
    shifts: Array,
    blames: Array,
    best: Array,
    enough: Array,
) -> Verdict:
    """Fit the planes by reweighted least squares, and take u from the residuals."""
    parts, sides = blames.shape
    spread = abs(shifts[:, :-1]).sum(1) + ROUNDING * (1 + abs(shifts[:, -1]))
    scales = jnp.exp(shifts[:, -1] + jnp.array([[-1], [1]]) * spread)
    ends = jnp.where(question.limits[:, None] == 0, 0, question.limits[:, None] * scales)
    limits = _contract(question, room, used, jnp.stack([ends[0].min(0), ends[1].max(0)]), best)
    middle, radius = (limits[0] + limits[1]) / 2, (limits[1] - limits[0]) / 2
    largest, real = abs(limits).max(0), indices(sides) < question.sides
    lower, upper = jnp.hstack([limits[0], -1.0 * real]), jnp.hstack([limits[1], 1.0 * real])
    width = question.parts + question.sides
    # The unknowns in use come first in the normal equations.
    order = jnp.where(indices(parts + sides) < question.parts, 0, parts - question.parts)
    floor = 1e-4 * best / (used * room.tame.shape[1])

    def view(block: _Planes, point: Array) -> tuple[Array, Array, Array]:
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

        def add_gram(block: _Planes, total: Array) -> Array:
            design, weights, _ = view(block, point)

            def add(k: Array, total: Array) -> Array:
                k = k + take(order, k)
                return put(total, k, take(total, k) + design @ (take(design, k) * weights))

            return lax.fori_loop(jnp.int32(0), width, add, total)

        matrix = _over_blocks(room, used, add_gram, jnp.zeros((parts + sides,) * 2))
        new = _box_minimum(matrix, lower, upper, 2 * width)

        def add(block: _Planes, totals: Any) -> Any:
            design, weights, slack = view(block, point)
            residual = new @ design
            u = jnp.where(
                question.absolute, jnp.clip(residual * weights, -1, 1), residual * weights
            )
            least, most = jnp.maximum(abs(residual) - slack, 0) * block.tame, abs(residual) + slack
            losses = jnp.stack([x @ jnp.where(question.absolute, 1, x) for x in (least, most)])
            return _products(question, block, u, totals[0]), totals[1] + losses

        (along, spare, norm), losses = _over_blocks(
            room, used, add, (_no_products(room), jnp.zeros(2))
        )
        at_middle = middle @ along
        value = (
            at_middle[-1] - abs(at_middle[:-1]).sum() - largest @ spare - radius @ abs(along).sum(1)
        )
        bound = jnp.fmax(bound, finite(value / _dual_norm(question, norm)))
        least, most = jnp.where(question.absolute, losses, jnp.sqrt(losses))
        return count + 1, new, bound, least, most

    def going(state: Any) -> Array:
        count, _, bound, least, _ = state
        return (count < jnp.where(question.absolute, 30, 4)) & (bound < enough) & (least > enough)

    empty = jnp.any(limits[0] > limits[1])
    start = jnp.hstack([finite(middle), jnp.zeros(sides)])
    state = (
        jnp.int32(0),
        start,
        jnp.where(empty, jnp.inf, 0.0),
        jnp.inf + 0 * best,
        jnp.inf + 0 * best,
    )
    _, point, bound, _, estimate = lax.while_loop(going, iterate, state)

    first = take(room, 0)
    doubt = 1 / (1 + abs(first.planes[0, -1]).mean() / (largest[:, None] * _reach(first)))
    blame = (finite(doubt) @ jnp.ones_like(first.tame) * (indices(parts) < question.parts)) @ blames
    unshifted = jnp.exp(-shifts[:, -1] - shifts[:, :-1] @ point[parts:])
    return Verdict(bound, blame, estimate, jnp.hstack([point[:parts] * unshifted, point[parts:]]))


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
