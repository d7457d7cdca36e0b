"""Fit skeletons: trees whose first variables are leaves, each `scale * exp(exponents @ logs)`.

All leaves share one basis, so the normal equations need one product for each pair of leaves
instead of one for each pair of unknowns. Float32 is enough, as every result is fitted again.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsr.expressions.interpreter import blank_tape, forward, reverse, route
from jaxsr.expressions.links import link, nearest_above, subtree_has
from jaxsr.expressions.loops import choose, gather, indices, jitted, map_over, put, take
from jaxsr.expressions.operators import ADD, MULTIPLY, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.fit.levenberg import Effort, Point, Unknowns, descend
from jaxsr.models.linearisation import finite
from jaxsr.models.objective import Bounds
from jaxsr.runtime.kernels import kernel
from jaxsr.search.products.rounding import GRID, round_some

LEAVES, COLUMNS, NODES, BATCH = 5, 7, 32, 64
WIDTH = 1 + COLUMNS  # a leaf's unknowns: its scale, and then its exponents
IS_EXPONENT = np.tile(np.arange(WIDTH) > 0, LEAVES)
_LOW, _HIGH = np.triu_indices(WIDTH)
_PAIR = np.zeros((WIDTH, WIDTH), np.int32)
_PAIR[_LOW, _HIGH] = _PAIR[_HIGH, _LOW] = np.arange(len(_LOW))


class Rows(NamedTuple):
    basis: Float[Array, "width rows"]  # ones, and each column's centred logarithm or zeros
    X: Float[Array, "columns rows"]  # the variables that follow the leaves
    target: Float[Array, " rows"]
    weights: Float[Array, " rows"]  # 0 on padding


class Starts(NamedTuple):
    tree: Tree
    leaves: Float[Array, "*batch leaves width"]
    goal: Float[Array, "*batch"]  # the loss to beat; NaN for padding
    reach: Float[Array, "*batch"]  # the loss above which rounding is not worth while
    salt: Int[Array, "*batch"]


def _pace(iterations: int, damping: float, caution: float) -> tuple[Effort, Any]:
    """A step of 1 in an exponent has to gain the share `caution` of the loss."""
    effort = Effort(np.int32(iterations), *map(np.float32, (4e-3, 0.02, 0, damping)))
    return effort, np.float32(caution)


_FIRST, _AGAIN = _pace(20, 1e-2, 0.02), _pace(5, 1e-4, 1e-4)


@jitted
def fit_skeletons(rows: Rows, starts: Starts) -> Any:
    """Each start's leaves and loss with free exponents, and the same with rounded ones."""

    def fit_all(rows: Rows, pairs: Array, starts: Starts) -> Any:
        return map_over(partial(_fit, rows, pairs), starts)

    return kernel(fit_all)(rows, rows.basis[_LOW] * rows.basis[_HIGH], starts)


def _fit(rows: Rows, pairs: Array, start: Starts) -> Any:
    tree, links = start.tree, link(start.tree)
    holds = (tree.op == VARIABLE) & (tree.arg == indices(LEAVES)[:, None])
    places, count = jnp.max(holds * indices(NODES), axis=1), holds.any(1).sum(dtype=jnp.int32)
    way = route(tree, links, subtree_has(links, holds.any(0)))

    def measure(caution: Array, constants: Array, tapes: Any) -> tuple[Point, Any]:
        leaves = constants.reshape(LEAVES, WIDTH)
        units = jnp.exp(sum(leaves[:, j, None] * rows.basis[j] for j in range(1, WIDTH)))
        X = jnp.vstack([leaves[:, :1] * lax.optimization_barrier(units), rows.X])
        values = forward(tree, links, constants, X, tapes[0])
        adjoints = reverse(tree, links, way, values, tapes[1])
        residual = rows.weights * (take(values, links.length - 1) - rows.target)
        slopes = finite(gather(adjoints, places) * units * rows.weights)
        gram, gradient = _normal_equations(rows.basis, pairs, slopes, residual, count)
        scales, loss = jnp.where(indices(WIDTH) == 0, 1, leaves[:, :1]).ravel(), residual @ residual
        gram = gram * scales * scales[:, None] + jnp.diag(IS_EXPONENT * caution * loss)
        return Point(constants, loss, gram, gradient * scales), (values, adjoints)

    upper = jnp.where(IS_EXPONENT, GRID.max() + 1, np.float32(np.inf))
    curved = (tree.op != ADD) & (tree.op != MULTIPLY)
    outermost = jnp.repeat(gather(nearest_above(links, curved), places) == NODES, WIDTH)
    tape, real = blank_tape(tree, rows.X), jnp.sum(rows.weights > 0, dtype="f4")

    def advance(state: Any) -> Any:
        """Fit what is free, and if that is good enough, round some more of it."""
        _, first, values, free, loose, _ = state
        unknowns = Unknowns(Bounds(-upper, upper, free), count * WIDTH, outermost & ~IS_EXPONENT)
        (effort, caution), goal = choose(first, (_FIRST, start.goal), (_AGAIN, start.reach))
        best, _ = descend(partial(measure, caution), values, tape, unknowns, effort, goal)
        left, precision = (free & IS_EXPONENT).any(), best.gram * (real / (best.loss + 1e-9))
        goes_on = left & (best.loss < start.reach)
        values, free = lax.cond(
            goes_on,
            lambda: round_some(
                best.constants, free, precision, IS_EXPONENT, count * WIDTH, start.salt
            ),
            lambda: (values, free),
        )
        leaves = best.constants.reshape(LEAVES, WIDTH)
        rounded = leaves, jnp.where(left, jnp.inf, best.loss)
        return goes_on, False, values, free, choose(first, (leaves, best.loss), loose), rounded

    free = ((indices(LEAVES)[:, None] < count) & rows.basis.any(axis=1)).ravel()
    failed = start.leaves, jnp.float32(jnp.inf)
    state = ~jnp.isnan(start.goal), True, start.leaves.ravel(), free, failed, failed
    return lax.while_loop(lambda state: state[0], advance, state)[-2:]


def _normal_equations(
    basis: Array, pairs: Array, slopes: Float[Array, "leaves rows"], residual: Array, count: Array
) -> tuple[Array, Array]:
    """For the Jacobian whose rows are each leaf's slopes times each row of the basis."""

    def add_leaf(k: Array, totals: Any) -> Any:
        def add_pair(other: Array, blocks: Array) -> Array:
            block = pairs @ (take(slopes, k) * take(slopes, other))
            return put(put(blocks, k * LEAVES + other, block), other * LEAVES + k, block)

        gradient = put(totals[1], k, basis @ (take(slopes, k) * residual))
        return lax.fori_loop(jnp.int32(0), k + 1, add_pair, totals[0]), gradient

    empty = jnp.zeros((LEAVES**2, len(pairs)), "f4"), jnp.zeros((LEAVES, WIDTH), "f4")
    blocks, gradient = lax.fori_loop(jnp.int32(0), count, add_leaf, empty)
    gram = gather(blocks.T, _PAIR).reshape(WIDTH, WIDTH, LEAVES, LEAVES).transpose(2, 0, 3, 1)
    return gram.reshape(LEAVES * WIDTH, -1), gradient.ravel()
