"""What one reverse sweep says of the edits to a fitted tree, before any of them is fitted.

If node v has the adjoint a, then to first order `v + c*g` moves the output along `a*g`, and
`v*(1 + c*g)` and its kin move it along `a*v*g`. Once the constants' own directions are projected
out, matrix products give the gain of every site with every term g.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.interpreter import blank_tape, evaluate
from jaxsr.expressions.loops import gather, indices, map_over, put, take
from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Tree
from jaxsr.fit.levenberg import absolute_weights
from jaxsr.models.linearisation import Program, finite, gram, linearise, solve
from jaxsr.models.objective import Objective
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate


class Sites(NamedTuple):
    node: Int[Array, " sites"]
    multiplies: Bool[Array, " sites"]  # else it adds


class Gains(NamedTuple):
    left: Float[Array, "sites terms"]  # the share of the squared residual that would remain
    step: Float[Array, "sites terms"]  # at this value of c
    values: Float[Array, "terms rows"]  # the terms, on the last block


class Leverage(NamedTuple):
    """How each node acts on the fit."""

    typical: Float[Array, " nodes"]  # its value
    exponent: Float[Array, " nodes"]  # the power that it would best be raised to, to first order
    absorbed: Bool[Array, " nodes"]  # whether the constants can undo a factor m on it,
    undo: Float[Array, "nodes constants"]  # by a factor m**undo each
    spare: Bool[Array, " nodes"]  # a constant that might as well be 1 or -1
    faint: Bool[Array, " nodes"]  # a constant that might as well be 0


class _View(NamedTuple):
    """One block's linearisation, with the constants' directions made orthonormal."""

    values: Array
    adjoints: Array
    jacobian: Array
    basis: Array
    residual: Array  # what the basis leaves of it
    push: Any  # a change of the trees' outputs -> of the residuals


def _view(objective: Objective, program: Program, parent: Candidate, block: Any) -> _View:
    tape = blank_tape(parent.tree, objective.X[0])
    at = linearise(objective, program, parent.constants, parent.noise, block, (tape, tape))
    weight: Any = 1.0
    if objective.absolute:
        weight = absolute_weights(at.residual, 0.5)
    jacobian = jnp.where(objective.bounds.free[:, None], at.jacobian * weight, 0)

    def orthogonalise(k: Array, basis: Array) -> Array:
        column = take(jacobian, k)
        rest = column - (basis @ column) @ basis
        rest = rest - (basis @ rest) @ basis
        new = rest @ rest > 1e4 * jnp.finfo(rest.dtype).eps ** 1.5 * (column @ column)
        return put(basis, k, jnp.where(new, rest * lax.rsqrt(rest @ rest), 0))

    basis = lax.fori_loop(jnp.int32(0), program.width, orthogonalise, jnp.zeros_like(jacobian))
    residual = at.residual * weight

    def push(change: Array) -> Array:
        return at.weigh(at.through(change)) * weight

    return _View(
        at.values, at.adjoints, jacobian, basis, residual - (basis @ residual) @ basis, push
    )


def gains(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: tuple[Tree, Array],
    native: bool,
) -> Gains:
    """Score every site with every term, over all the blocks in use."""
    if objective.mixing is not None:
        return _mixed_gains(objective, program, parent, sites, terms, native)
    owner = gather(program.links.owner, sites.node)
    zeros = jnp.zeros((len(owner), len(terms[1])), parent.constants.dtype)

    def add_block(block: Array, totals: Any) -> Any:
        along, length, total, _ = totals
        directions, pulled, gain, squares, G = kernel(_directions, native)(
            objective, program, parent, sites, terms, block
        )

        def product(k: Any) -> Array:
            return (directions * gather(take(pulled, k), owner)) @ G.T

        whole = (directions**2 * gather(gain, owner)) @ (G**2).T
        rest = lax.fori_loop(
            jnp.int32(0), program.width, lambda k, x: x - product(k + 1) ** 2, whole
        )
        new = rest > 1e5 * jnp.finfo(rest.dtype).eps * whole
        return (
            along + jnp.where(new, product(0), 0),
            length + jnp.where(new, rest, 0),
            total + squares,
            G,
        )

    start = zeros, zeros, zeros[0, 0], jnp.zeros((len(terms[1]), objective.X.shape[2]), zeros.dtype)
    along, length, total, G = lax.fori_loop(jnp.int32(0), objective.blocks, add_block, start)
    return _gains(along, length, total, G)


def _gains(along: Array, length: Array, total: Array, G: Array) -> Gains:
    left = jnp.clip(1 - along**2 / (length * total), 1e-12, 1)
    return Gains(jnp.where(length > 0, left, jnp.nan), -along / length, G)


def _directions(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: tuple[Tree, Array],
    block: Array,
) -> tuple[Array, ...]:
    """The factors of one block's products, pulled back from the residuals to the trees' outputs."""
    view, X = _view(objective, program, parent, block), take(objective.X, block)
    ones = jnp.ones((objective.trees, X.shape[1]), X.dtype)
    transpose = jax.linear_transpose(view.push, ones)
    (pulled,) = jax.vmap(transpose)(jnp.vstack([view.residual, view.basis]))
    units = jnp.eye(objective.trees, dtype=X.dtype)[:, :, None] * ones
    gain = jnp.stack([abs(transpose(view.push(unit))[0][t]) for t, unit in enumerate(units)])
    directions, G = _factors(view, sites, terms, X)
    return directions, pulled, gain, view.residual @ view.residual, G


def _factors(at: Any, sites: Sites, terms: tuple[Tree, Array], X: Array) -> tuple[Array, Array]:
    """An edit moves its tree's output along its site's row of the first times its term's."""
    adjoints, values = gather((at.adjoints, at.values), sites.node)
    directions = finite(adjoints * jnp.where(sites.multiplies[:, None], values, 1))
    return directions, map_over(lambda tree, constants: evaluate(tree, constants, X)[0], *terms)


def _mixed_gains(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: tuple[Tree, Array],
    native: bool,
) -> Gains:
    """Under a linear map no shortcut by rows holds, so every direction is mapped.

    Blocks are then stretches of time rather than random samples, so the constants' directions are
    projected out of all of them together.
    """

    def sweep(objective: Objective, program: Program, parent: Candidate, *rest: Any) -> Any:
        (sites, terms, block), tape = rest, blank_tape(parent.tree, objective.X[0])
        at = linearise(objective, program, parent.constants, parent.noise, block, (tape, tape))
        directions, G = _factors(at, sites, terms, take(objective.X, block))
        (slopes,) = jax.linear_transpose(at.through, at.values[: objective.trees])(tape[0] + 1)
        directions *= gather(slopes, gather(program.links.owner, sites.node))
        return (
            jnp.vstack([at.residual, at.jacobian * objective.bounds.free[:, None]]),
            directions,
            G,
        )

    def add_block(block: Array, totals: Any) -> Any:
        known, directions, G = kernel(sweep, native)(
            objective, program, parent, sites, terms, block
        )
        assert objective.mixing is not None
        matrix = take(objective.mixing, block)
        segments, residuals, points = matrix.shape
        matrix *= take(take(objective.weights, parent.noise), block).reshape(segments, -1, 1)
        scaled = (
            matrix[:, :, None] * directions.reshape(-1, segments, points).swapaxes(0, 1)[:, None]
        )
        moves = jnp.einsum("grsp,tgp->grst", scaled, G.reshape(-1, segments, points))
        moves = moves.reshape(segments * residuals, -1)
        parts = known @ known.T, known @ moves, jnp.einsum("rm,rm->m", moves, moves)
        return jax.tree.map(jnp.add, totals[0], parts), G

    zeros = partial(jnp.zeros, dtype=parent.constants.dtype)
    size, shape = 1 + len(parent.constants), (len(sites.node), len(terms[1]))
    start = zeros((size, size)), zeros((size, shape[0] * shape[1])), zeros(shape[0] * shape[1])
    (matrix, cross, whole), G = lax.fori_loop(
        jnp.int32(0), objective.blocks, add_block, (start, zeros((shape[1], objective.X.shape[2])))
    )
    eps = jnp.finfo(whole.dtype).eps
    absorbed = solve(matrix[1:, 1:], cross[1:], 1e3 * eps, program.width)
    along, length = cross[0] - matrix[0, 1:] @ absorbed, whole - (cross[1:] * absorbed).sum(0)
    length = jnp.where(length > 1e5 * eps * whole, length, 0)
    return _gains(along.reshape(shape), length.reshape(shape), matrix[0, 0], G)


def leverage(objective: Objective, program: Program, parent: Candidate) -> Leverage:
    """Read each node's leverage off the first block."""
    view, (tree, links, *_), constants = (
        _view(objective, program, parent, 0),
        program,
        parent.constants,
    )
    nodes, count = len(tree.op), len(constants)

    def visit(i: Array, table: Any) -> Any:
        value = take(view.values, i)
        logs = finite(jnp.log(jnp.abs(value)))
        mine = (indices(objective.trees) == take(links.owner, i))[:, None]
        change = mine * finite(take(view.adjoints, i) * value)
        scaled, raised = view.push(change), view.push(change * logs)
        rest = raised - (view.basis @ raised) @ view.basis
        exponent = 1 - finite(rest @ view.residual / (rest @ rest))
        row = typical(value, logs), exponent, view.jacobian @ scaled, scaled @ scaled
        return put(table, i, row)

    zeros = partial(jnp.zeros, dtype=constants.dtype)
    table = zeros(nodes), zeros(nodes), zeros((nodes, count)), zeros(nodes)
    sizes, exponent, along, squares = lax.fori_loop(jnp.int32(0), links.length, visit, table)

    matrix = gram(view.jacobian, program.width, zeros((count, count)))
    ridge = 1e3 * jnp.finfo(constants.dtype).eps
    right = jnp.hstack([along.T, jnp.eye(count, dtype=constants.dtype)])
    solved, inverse = jnp.split(solve(matrix, right, ridge, program.width).T, [nodes])
    undo = -finite(solved / constants)
    absorbed = squares - jnp.sum(solved * along, axis=1) < jnp.sqrt(ridge) * squares
    absorbed &= jnp.abs(undo).max(axis=1) < 4.5

    # To take a constant to 1, move the others as least harms the fit: a redundant one is free.
    variance = jnp.diagonal(inverse)
    follow = finite(inverse / variance[:, None] * constants[:, None] / constants)
    redundant = variance * jnp.diagonal(matrix) > 1e-3 / ridge
    noise = view.residual @ view.residual / jnp.sum(view.residual != 0) + ridge**1.5
    near_one = (constants * jnp.log(jnp.abs(constants))) ** 2 < 12 * noise * variance
    is_constant = tree.op == CONSTANT
    return Leverage(
        sizes,
        exponent,
        absorbed,
        jnp.where(is_constant[:, None], gather(follow, tree.arg), undo),
        is_constant & gather(redundant | near_one, tree.arg),
        is_constant & gather(constants**2 < 9 * noise * variance, tree.arg),
    )


def typical(values: Array, logs: Array) -> Array:
    """The geometric mean along the last axis, with the sign of the sum."""
    return jnp.exp(logs.mean(-1)) * jnp.where(values.sum(-1) < 0, -1, 1)
