"""How large the linear constants can be in a box, which is what the parts' slack is scaled by."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsr.certify.enclosure import HUGE, ROUNDING
from jaxsr.certify.planes import (
    Planes,
    Products,
    Question,
    add_products,
    dual_norm,
    no_products,
    over_blocks,
    reach_of,
)
from jaxsr.expressions.loops import indices, put, take
from jaxsr.models.linearisation import finite, gram, solve


def narrow(question: Question, room: Planes, used: Array, limits: Array, best: Array) -> Array:
    """Narrow the linear constants to what a loss of at most `best` allows.

    With v_j from the pseudo-inverse of the centres, `v_j·r` is nearly `a_j` less its least-squares
    value, and it can be no larger than `|v_j| * best`.
    """
    first = take(room, 0)
    count = len(limits[0])
    free = (indices(count) > 0) & (indices(count) < question.parts)
    sizes = (jnp.sqrt(abs(first.planes[:, -1])) @ first.tame / first.tame.sum()) ** 2

    # First by single rows, none of which can miss by more than the whole loss. Where a part spans
    # many decades, its largest rows say more than any sum does.
    centres = abs(first.planes[:, -1])
    reach = reach_of(first)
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

    # Then by sums over all rows, in which a row counts for less the wider its parts range.
    def weights(block: Planes) -> Array:
        doubt = jnp.where(free, finite(1 / sizes), 0) @ reach_of(block)
        return block.tame / (0.01 + doubt**2)

    def add_gram(block: Planes, total: Array) -> Array:
        return gram(block.planes[:, -1] * jnp.sqrt(weights(block)), question.parts, total)

    matrix = over_blocks(room, used, add_gram, jnp.zeros((count, count)))
    inverse = solve(matrix * free * free[:, None], jnp.eye(count), 1e-13, question.parts)

    def row(j: Array, table: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Record that a_j is within `radius + leak @ |a|` of `middle`."""

        def add(block: Planes, totals: Products) -> Products:
            v = take(inverse, j) @ block.planes[:, -1] * weights(block)
            return add_products(question, block, v, totals)

        along, spare, norm = over_blocks(room, used, add, no_products(room))
        doubt = abs(along[:, :-1]).sum(1) + spare
        leak = jnp.where(free, doubt + abs(along[:, -1] - (indices(count) == j)), 0)
        return put(table, j, (-along[0, -1], doubt[0] + dual_norm(question, norm) * best, leak))

    table = jnp.zeros(count), jnp.zeros(count), jnp.zeros((count, count))
    middle, radius, leak = lax.fori_loop(jnp.int32(1), question.parts, row, table)

    # |a| <= |middle| + radius + leak @ |a|. A positive strict solution of that bounds every |a|.
    base = abs(middle) + radius + 1 / HUGE
    size = 1.01 * solve(jnp.eye(count) - leak, base[:, None], 0.0, question.parts)[:, 0]
    solved = jnp.all((size > 0) & (size > base + leak @ size))
    size = jnp.fmin(jnp.where(solved, size, jnp.inf), abs(limits).max(0))
    own = jnp.diagonal(leak)
    others = leak * (1 - jnp.eye(count))

    def spill(leak: Array, size: Array) -> Array:
        """`leak @ size`, in which no leak times an infinite size is zero."""
        return jnp.where(leak == 0, 0, leak * size).sum(1)

    def shrink(_: Array, size: Array) -> Array:
        return jnp.fmin(
            size, jnp.where(free & (own < 0.999), (base + spill(others, size)) / (1 - own), jnp.inf)
        )

    size = lax.fori_loop(0, 4, shrink, size)
    radius = (radius + spill(leak, size)) * (1 + 1e-9) + ROUNDING * abs(middle)
    narrowed = jnp.stack(
        [jnp.fmax(limits[0], middle - radius), jnp.fmin(limits[1], middle + radius)]
    )
    return jnp.where(free, narrowed, limits)
