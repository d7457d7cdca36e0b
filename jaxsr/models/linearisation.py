"""A candidate's residuals and their Jacobian on one block, from a forward and a reverse sweep."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxsr.expressions.arrays import Index
from jaxsr.expressions.interpreter import Route, Tape, forward, outputs, reverse, route
from jaxsr.expressions.links import Links, link, subtree_has
from jaxsr.expressions.loops import compact, put, take
from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Tree
from jaxsr.models.objective import Objective, mixer


class Program(NamedTuple):
    """A tree with all that its sweeps need, worked out once."""

    tree: Tree
    links: Links
    route: Route
    places: Int[Array, " nodes"]  # the constant nodes, first to last
    uses: Int[Array, ""]  # how many such nodes there are
    width: Int[Array, ""]  # how much of the vector of constants is in use


class Linearisation(NamedTuple):
    """The weighted residuals on a block, and their first-order response to any change."""

    residual: Float[Array, " residuals"]
    jacobian: Float[Array, "constants residuals"]
    values: Tape
    adjoints: Tape
    through: Callable[[Array], Array]  # a change of the trees' outputs -> of the model's values
    weigh: Callable[[Array], Array]  # a change of those -> of the residuals


def prepare(tree: Tree, reserved: Index = 0, every_adjoint: bool = False) -> Program:
    """Plan the sweeps. A fit needs adjoints only on the way to the constants."""
    links = link(tree)
    constant = tree.op == CONSTANT
    return Program(
        tree,
        links,
        route(tree, links, every_adjoint or subtree_has(links, constant)),
        places=compact(constant, len(constant)),
        uses=jnp.sum(constant, dtype=jnp.int32),
        width=jnp.maximum(jnp.max(jnp.where(constant, tree.arg + 1, 0)), reserved),
    )


def linearise(
    objective: Objective,
    program: Program,
    constants: Float[Array, " constants"],
    noise: Index,
    block: Index,
    tapes: tuple[Tape, Tape],
) -> Linearisation:
    """Linearise one block in the constants, under the weights of the noise model `noise`."""
    tree = program.tree
    links = program.links
    trees = objective.trees
    values = forward(tree, links, constants, take(objective.X, block), tapes[0])
    adjoints = reverse(tree, links, program.route, values, tapes[1])

    # Each tree's derivative in a constant is the sum of the adjoints of the nodes that hold it.
    def collect(use: Array, derivatives: Array) -> Array:
        node = take(program.places, use)
        row = take(tree.arg, node) * trees + take(links.owner, node)
        return put(derivatives, row, take(derivatives, row) + finite(take(adjoints, node)))

    count = len(constants)
    rows = values.shape[1]
    of_trees = jnp.zeros((count * trees, rows), values.dtype)
    of_trees = lax.fori_loop(jnp.int32(0), program.uses, collect, of_trees)

    # The chain rule through the known structure, which may read the constants directly too.
    model, through = jax.linearize(
        partial(objective.model, block), outputs(links, values, trees), constants
    )
    of_model = jax.vmap(through)(
        of_trees.reshape(count, trees, rows), jnp.eye(count, dtype=values.dtype)
    )

    mix = mixer(objective.mixing, block)
    weights = take(take(objective.weights, noise), block)
    if objective.mixing is None:
        jacobian = of_model * weights[None]
    else:
        jacobian = lax.fori_loop(
            jnp.int32(0),
            program.width,
            lambda k, jacobian: put(jacobian, k, weights * mix(take(of_model, k))),
            jnp.zeros((count, len(weights)), values.dtype),
        )
    return Linearisation(
        weights * (mix(model) - take(objective.target, block)),
        jacobian,
        values,
        adjoints,
        lambda change: through(change, jnp.zeros_like(constants)),
        lambda change: weights * mix(change),
    )


def finite(values: Array) -> Array:
    """Zero for what is not finite, such as the derivative of `x**c` in c at x = 0."""
    return jnp.where(jnp.abs(values) < jnp.inf, values, 0)


def gram(jacobian: Float[Array, "constants residuals"], count: Array, onto: Array) -> Array:
    """`onto + J Jᵀ`, in the rows of the first `count` constants."""

    def add(k: Array, total: Array) -> Array:
        return put(total, k, take(total, k) + jacobian @ take(jacobian, k))

    return lax.fori_loop(jnp.int32(0), count, add, onto)


def solve(
    matrix: Float[Array, "n n"], right: Float[Array, "n m"], ridge: ArrayLike, count: Array
) -> Float[Array, "n m"]:
    """Solve normal equations with the Jacobian's columns scaled to unit norm, plus a ridge.

    That scaling lets constants of 1e-7 and 1e10 fit alike. An unknown whose diagonal entry is zero
    comes out as zero. Gauss-Jordan needs no pivoting here and, unlike LAPACK, fits in a kernel.
    """
    size = len(matrix)
    diagonal = jnp.diagonal(matrix)
    scale = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 0)[:, None]
    unit = jnp.where(jnp.eye(size, dtype=bool), 1 + ridge, matrix * scale * scale.T)

    def eliminate(k: Array, rows: Array) -> Array:
        row = take(rows, k)
        row = row / take(row, k)
        column = lax.dynamic_slice_in_dim(rows, k, 1, axis=1)
        return put(rows - column * row, k, row)

    rows = lax.fori_loop(jnp.int32(0), count, eliminate, jnp.hstack([unit, right * scale]))
    return rows[:, size:] * scale
