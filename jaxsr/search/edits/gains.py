"""What each new term or factor would gain at each site of a fitted tree, before any is fitted.

If node v has the adjoint a, then to first order `v + c*g` moves the output along `a*g`, and
`v*(1 + c*g)` and its kin move it along `a*v*g`. Once the constants' own directions are projected
out, matrix products give the gain of every site with every term g.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.interpreter import blank_tape, evaluate
from jaxsr.expressions.loops import gather, map_over, take
from jaxsr.expressions.postfix import Tree
from jaxsr.models.linearisation import Program, finite, linearise, solve
from jaxsr.models.objective import Objective
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate
from jaxsr.search.edits.projection import project

# What the constants leave of a direction is rounding error below this many epsilons of its square.
DEPENDENT = 1e5

TermTrees = tuple[Tree, Float[Array, "terms constants"]]
Sums = tuple[Array, Array, Array]


class Sites(NamedTuple):
    node: Int[Array, " sites"]
    multiplies: Bool[Array, " sites"]  # else it adds


class Gains(NamedTuple):
    left: Float[Array, "sites terms"]  # the share of the squared residual that would remain
    step: Float[Array, "sites terms"]  # at this value of c
    values: Float[Array, "terms rows"]  # the terms, on the last block


def gains(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: TermTrees,
    native: bool,
) -> Gains:
    """Score every site with every term, over all the blocks in use."""
    sums = _sums_by_rows if objective.mixing is None else _sums_under_operator
    (along, length, loss), values = sums(objective, program, parent, sites, terms, native)
    left = jnp.clip(1 - along**2 / (length * loss), 1e-12, 1)
    return Gains(jnp.where(length > 0, left, jnp.nan), -along / length, values)


def _sums_by_rows(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: TermTrees,
    native: bool,
) -> tuple[Sums, Array]:
    """Each direction's product with the residual and with itself, the loss, and the terms' values.

    Each block is a random sample, so the constants' directions are projected out of each alone.
    """
    owner = gather(program.links.owner, sites.node)

    def add_block(block: Array, carry: tuple[Sums, Array]) -> tuple[Sums, Array]:
        directions, values, pulled, squared_weights, loss = kernel(_pulled_back, native)(
            objective, program, parent, sites, terms, block
        )

        def products(k: Array | int) -> Array:
            """Of every direction with the residual (k = 0), or with vector k - 1 of the basis."""
            return (directions * gather(take(pulled, k), owner)) @ values.T

        def project_out(k: Array, length: Array) -> Array:
            return length - products(k + 1) ** 2

        whole = (directions**2 * gather(squared_weights, owner)) @ (values**2).T
        length = lax.fori_loop(jnp.int32(0), program.width, project_out, whole)
        new = length > DEPENDENT * jnp.finfo(length.dtype).eps * whole
        sums = jnp.where(new, products(0), 0), jnp.where(new, length, 0), loss
        return jax.tree.map(jnp.add, carry[0], sums), values

    zeros = partial(jnp.zeros, dtype=parent.constants.dtype)
    pairs = len(owner), len(terms[1])
    start = (zeros(pairs), zeros(pairs), zeros(())), zeros((pairs[1], objective.X.shape[2]))
    return lax.fori_loop(jnp.int32(0), objective.blocks, add_block, start)


def _pulled_back(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: TermTrees,
    block: Array,
) -> tuple[Array, ...]:
    """The factors of one block's products, pulled back from the residuals to the trees' outputs."""
    view = project(objective, program, parent, block)
    X = take(objective.X, block)
    ones = jnp.ones((objective.trees, X.shape[1]), X.dtype)
    pull = jax.linear_transpose(view.push, ones)
    (pulled,) = jax.vmap(pull)(jnp.vstack([view.residual, view.basis]))
    each_tree = jnp.eye(objective.trees, dtype=X.dtype)[:, :, None] * ones
    squared_weights = [abs(pull(view.push(unit))[0][t]) for t, unit in enumerate(each_tree)]
    directions, values = _factors(view.values, view.adjoints, sites, terms, X)
    return directions, values, pulled, jnp.stack(squared_weights), view.residual @ view.residual


def _factors(
    values: Array, adjoints: Array, sites: Sites, terms: TermTrees, X: Array
) -> tuple[Float[Array, "sites rows"], Float[Array, "terms rows"]]:
    """An edit moves its tree's output along its site's row of the first times its term's."""
    adjoints, values = gather((adjoints, values), sites.node)
    directions = finite(adjoints * jnp.where(sites.multiplies[:, None], values, 1))
    return directions, map_over(lambda tree, constants: evaluate(tree, constants, X)[0], *terms)


def _sums_under_operator(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: TermTrees,
    native: bool,
) -> tuple[Sums, Array]:
    """The same under a linear operator, where no shortcut by rows holds.

    Every direction is mapped. Blocks are then stretches of time rather than random samples, so the
    constants' directions are projected out of all of them together.
    """

    def add_block(block: Array, carry: tuple[Sums, Array]) -> tuple[Sums, Array]:
        known, directions, values = kernel(_unmapped, native)(
            objective, program, parent, sites, terms, block
        )
        assert objective.mixing is not None
        matrix = take(objective.mixing, block)
        segments, residuals, points = matrix.shape
        matrix *= take(take(objective.weights, parent.noise), block).reshape(segments, -1, 1)
        directions = directions.reshape(-1, segments, points).swapaxes(0, 1)
        by_site = matrix[:, :, None] * directions[:, None]
        mapped = jnp.einsum("grsp,tgp->grst", by_site, values.reshape(-1, segments, points))
        mapped = mapped.reshape(segments * residuals, -1)
        sums = known @ known.T, known @ mapped, jnp.einsum("rm,rm->m", mapped, mapped)
        return jax.tree.map(jnp.add, carry[0], sums), values

    zeros = partial(jnp.zeros, dtype=parent.constants.dtype)
    size = 1 + len(parent.constants)  # the residual, and then the Jacobian's rows
    shape = len(sites.node), len(terms[1])
    pairs = shape[0] * shape[1]
    sums = zeros((size, size)), zeros((size, pairs)), zeros(pairs)
    start = sums, zeros((shape[1], objective.X.shape[2]))
    (gram, cross, whole), values = lax.fori_loop(jnp.int32(0), objective.blocks, add_block, start)

    eps = jnp.finfo(whole.dtype).eps
    absorbed = solve(gram[1:, 1:], cross[1:], 1e3 * eps, program.width)
    along = cross[0] - gram[0, 1:] @ absorbed
    length = whole - (cross[1:] * absorbed).sum(0)
    length = jnp.where(length > DEPENDENT * eps * whole, length, 0)
    return (along.reshape(shape), length.reshape(shape), gram[0, 0]), values


def _unmapped(
    objective: Objective,
    program: Program,
    parent: Candidate,
    sites: Sites,
    terms: TermTrees,
    block: Array,
) -> tuple[Array, Array, Array]:
    """One block's residual and Jacobian, and the directions' factors before the operator."""
    tape = blank_tape(parent.tree, objective.X[0])
    linear = linearise(objective, program, parent.constants, parent.noise, block, (tape, tape))
    X = take(objective.X, block)
    directions, values = _factors(linear.values, linear.adjoints, sites, terms, X)
    (by_tree,) = jax.linear_transpose(linear.through, linear.values[: objective.trees])(tape[0] + 1)
    directions *= gather(by_tree, gather(program.links.owner, sites.node))
    known = jnp.vstack([linear.residual, linear.jacobian * objective.bounds.free[:, None]])
    return known, directions, values
