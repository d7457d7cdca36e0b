"""A fitted tree's linearisation on one block, with what its constants can absorb projected out."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxsr.expressions.arrays import Index
from jaxsr.expressions.interpreter import blank_tape
from jaxsr.expressions.loops import put, take
from jaxsr.fit.levenberg import absolute_weights
from jaxsr.models.linearisation import Program, linearise
from jaxsr.models.objective import Objective
from jaxsr.search.archive import Candidate

SMOOTHING = 0.5  # of the absolute loss, which is wide here as an edit is a long step


class Projection(NamedTuple):
    values: Float[Array, "nodes rows"]
    adjoints: Float[Array, "nodes rows"]  # the derivative of its tree's output by each node
    jacobian: Float[Array, "constants residuals"]  # of the free constants
    basis: Float[Array, "constants residuals"]  # orthonormal, for the Jacobian's rows
    residual: Float[Array, " residuals"]  # less its projection on the basis
    push: Callable[[Array], Array]  # from a change of the trees' outputs to one of the residuals


def project(objective: Objective, program: Program, parent: Candidate, block: Index) -> Projection:
    """Linearise, and orthogonalise the Jacobian by Gram-Schmidt, twice over for accuracy."""
    tape = blank_tape(parent.tree, objective.X[0])
    linear = linearise(objective, program, parent.constants, parent.noise, block, (tape, tape))
    weight = absolute_weights(linear.residual, SMOOTHING) if objective.absolute else 1.0
    jacobian = jnp.where(objective.bounds.free[:, None], linear.jacobian * weight, 0)

    def orthogonalise(k: Array, basis: Array) -> Array:
        row = take(jacobian, k)
        rest = row - (basis @ row) @ basis
        rest = rest - (basis @ rest) @ basis
        independent = rest @ rest > 1e4 * jnp.finfo(rest.dtype).eps ** 1.5 * (row @ row)
        return put(basis, k, jnp.where(independent, rest * lax.rsqrt(rest @ rest), 0))

    def push(change: Array) -> Array:
        return linear.weigh(linear.through(change)) * weight

    basis = lax.fori_loop(jnp.int32(0), program.width, orthogonalise, jnp.zeros_like(jacobian))
    residual = linear.residual * weight
    residual -= (basis @ residual) @ basis
    return Projection(linear.values, linear.adjoints, jacobian, basis, residual, push)
