"""Fit skeletons: trees whose first variables are leaves, each `scale * exp(exponents @ logs)`.

All leaves share one basis, so the normal equations need one product for each pair of leaves
instead of one for each pair of unknowns. Float32 is enough, as every result is fitted again.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.expressions.interpreter import Tape, blank_tape, forward, reverse, route
from jaxsr.expressions.links import link, nearest_above, subtree_has
from jaxsr.expressions.loops import choose, gather, indices, jitted, map_over, put, take
from jaxsr.expressions.operators import ADD, MULTIPLY, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.fit.levenberg import Effort, Point, Unknowns, descend
from jaxsr.models.linearisation import finite
from jaxsr.models.objective import Bounds
from jaxsr.runtime.compiled import serialisable
from jaxsr.runtime.kernels import kernel
from jaxsr.search.products.rounding import GRID, round_some

LEAVES = 5
COLUMNS = 7  # in a leaf
NODES = 32  # in a skeleton
BATCH = 64
WIDTH = 1 + COLUMNS  # a leaf's unknowns: its scale, and then its exponents
IS_EXPONENT = np.tile(np.arange(WIDTH) > 0, LEAVES)

# The distinct pairs of the basis's rows, and each pair's place among them.
_LOW, _HIGH = np.triu_indices(WIDTH)
_PAIR = np.zeros((WIDTH, WIDTH), np.int32)
_PAIR[_LOW, _HIGH] = _PAIR[_HIGH, _LOW] = np.arange(len(_LOW))

Tapes = tuple[Tape, Tape]


class Rows(NamedTuple):
    basis: Float[Array, "width rows"]  # ones, and each column's centred logarithm or zeros
    X: Float[Array, "columns rows"]  # the variables that follow the leaves
    target: Float[Array, " rows"]
    weights: Float[Array, " rows"]  # 0 on padding


class Starts(NamedTuple):
    tree: Tree
    leaves: HostOrTraced  # (batch, leaves, width)
    goal: HostOrTraced  # the loss to beat; NaN for padding
    rounding_goal: HostOrTraced  # the loss above which rounding is not worth while
    salt: HostOrTraced


class Fitted(NamedTuple):
    leaves: HostOrTraced  # (batch, leaves, width)
    loss: HostOrTraced  # infinite for a fit that failed or was given up


serialisable(Fitted)


class _Pace(NamedTuple):
    effort: Effort
    exponent_damping: (
        HostOrTraced  # the share of the loss that a step of 1 in an exponent must gain
    )


class _Progress(NamedTuple):
    goes_on: Bool[Array, ""]
    first: Bool[Array, ""]
    values: Float[Array, " unknowns"]
    free: Bool[Array, " unknowns"]
    with_free_exponents: Fitted
    with_rounded_exponents: Fitted


def _pace(iterations: int, damping: float, exponent_damping: float) -> _Pace:
    """A loose tolerance is enough to rank skeletons."""
    effort = Effort(np.int32(iterations), *map(np.float32, (4e-3, 0.02, 0, damping)))
    return _Pace(effort, np.float32(exponent_damping))


_FIRST_FIT = _pace(iterations=20, damping=1e-2, exponent_damping=0.02)
_REFIT = _pace(iterations=5, damping=1e-4, exponent_damping=1e-4)


@jitted
def fit_skeletons(rows: Rows, starts: Starts) -> tuple[Fitted, Fitted]:
    """Each start's fit with free exponents, and with rounded ones."""

    def fit_all(rows: Rows, pairs: Array, starts: Starts) -> tuple[Fitted, Fitted]:
        return map_over(partial(_fit, rows, pairs), starts)

    return kernel(fit_all)(rows, rows.basis[_LOW] * rows.basis[_HIGH], starts)


def _fit(rows: Rows, pairs: Array, start: Starts) -> tuple[Fitted, Fitted]:
    tree = start.tree
    links = link(tree)
    is_leaf = (tree.op == VARIABLE) & (tree.arg == indices(LEAVES)[:, None])
    places = jnp.max(is_leaf * indices(NODES), axis=1)
    count = is_leaf.any(1).sum(dtype=jnp.int32)
    to_leaves = route(tree, links, subtree_has(links, is_leaf.any(0)))

    def measure(exponent_damping: Array, constants: Array, tapes: Tapes) -> tuple[Point, Tapes]:
        leaves = constants.reshape(LEAVES, WIDTH)
        products = jnp.exp(sum(leaves[:, j, None] * rows.basis[j] for j in range(1, WIDTH)))
        X = jnp.vstack([leaves[:, :1] * lax.optimization_barrier(products), rows.X])
        values = forward(tree, links, constants, X, tapes[0])
        adjoints = reverse(tree, links, to_leaves, values, tapes[1])
        residual = rows.weights * (take(values, links.length - 1) - rows.target)
        by_scale = finite(gather(adjoints, places) * products * rows.weights)
        gram, gradient = _normal_equations(rows.basis, pairs, by_scale, residual, count)
        # The derivative by an exponent also has the leaf's scale as a factor.
        scales = jnp.where(indices(WIDTH) == 0, 1, leaves[:, :1]).ravel()
        loss = residual @ residual
        gram = gram * scales * scales[:, None] + jnp.diag(IS_EXPONENT * exponent_damping * loss)
        return Point(constants, loss, gram, gradient * scales), (values, adjoints)

    upper = jnp.where(IS_EXPONENT, GRID.max() + 1, np.float32(np.inf))
    nonlinear = (tree.op != ADD) & (tree.op != MULTIPLY)
    outermost = jnp.repeat(gather(nearest_above(links, nonlinear), places) == NODES, WIDTH)
    tape = blank_tape(tree, rows.X)
    real_rows = jnp.sum(rows.weights > 0, dtype="f4")

    def advance(state: _Progress) -> _Progress:
        """Fit what is free, and if that is good enough, round some more of it."""
        free = state.free
        unknowns = Unknowns(Bounds(-upper, upper, free), count * WIDTH, outermost & ~IS_EXPONENT)
        pace, goal = choose(state.first, (_FIRST_FIT, start.goal), (_REFIT, start.rounding_goal))
        measured = partial(measure, pace.exponent_damping)
        best, _ = descend(measured, state.values, tape, unknowns, pace.effort, goal)

        unrounded = (free & IS_EXPONENT).any()
        goes_on = unrounded & (best.loss < start.rounding_goal)
        precision = best.gram * (real_rows / (best.loss + 1e-9))
        rounded = partial(
            round_some, best.constants, free, precision, IS_EXPONENT, count * WIDTH, start.salt
        )
        values, free = lax.cond(goes_on, rounded, lambda: (state.values, state.free))
        fitted = Fitted(best.constants.reshape(LEAVES, WIDTH), best.loss)
        return _Progress(
            goes_on,
            jnp.array(False),
            values,
            free,
            choose(state.first, fitted, state.with_free_exponents),
            fitted._replace(loss=jnp.where(unrounded, jnp.inf, best.loss)),
        )

    free = ((indices(LEAVES)[:, None] < count) & rows.basis.any(axis=1)).ravel()
    failed = Fitted(start.leaves, jnp.float32(jnp.inf))
    wanted = ~jnp.isnan(start.goal)
    state = _Progress(wanted, jnp.array(True), start.leaves.ravel(), free, failed, failed)
    state = lax.while_loop(lambda state: state.goes_on, advance, state)
    return state.with_free_exponents, state.with_rounded_exponents


def _normal_equations(
    basis: Array, pairs: Array, by_scale: Float[Array, "leaves rows"], residual: Array, count: Array
) -> tuple[Array, Array]:
    """For the Jacobian whose rows are each leaf's derivative times each row of the basis."""

    def add_leaf(k: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        def add_pair(other: Array, blocks: Array) -> Array:
            block = pairs @ (take(by_scale, k) * take(by_scale, other))
            return put(put(blocks, k * LEAVES + other, block), other * LEAVES + k, block)

        blocks, gradient = totals
        gradient = put(gradient, k, basis @ (take(by_scale, k) * residual))
        return lax.fori_loop(jnp.int32(0), k + 1, add_pair, blocks), gradient

    empty = jnp.zeros((LEAVES**2, len(pairs)), "f4"), jnp.zeros((LEAVES, WIDTH), "f4")
    blocks, gradient = lax.fori_loop(jnp.int32(0), count, add_leaf, empty)
    gram = gather(blocks.T, _PAIR).reshape(WIDTH, WIDTH, LEAVES, LEAVES).transpose(2, 0, 3, 1)
    return gram.reshape(LEAVES * WIDTH, -1), gradient.ravel()
