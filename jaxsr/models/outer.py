"""A user's known structure as an objective's `outer`, interpreted so that it compiles only once."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxsr.expressions.interpreter import blank_tape, forward, outputs, reverse, route
from jaxsr.expressions.links import link
from jaxsr.expressions.loops import put, take
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.models.linearisation import finite


def interpreted(
    tree: Tree,
    found: Float[Array, "trees rows"],
    constants: Float[Array, " constants"],
    X: Float[Array, "columns rows"],
) -> Float[Array, "1 rows"]:
    """The tree's value, where its first columns are the `found` outputs and the others X's.

    JAX cannot transpose the interpreter's loops, so the derivatives come from its own reverse
    sweep. They are attached as a linear term whose value is zero.
    """
    links = link(tree)
    trees = len(found)
    fixed, columns = lax.stop_gradient((constants, jnp.vstack([found, X])))
    tape = blank_tape(tree, X)
    values = forward(tree, links, fixed, columns, tape)
    adjoints = reverse(tree, links, route(tree, links), values, tape)

    # The Jacobian has a row for each of the found outputs, and then one for each constant.
    def collect(i: Array, jacobian: Array) -> Array:
        op, arg = take(tree, i)
        row = jnp.where(op == CONSTANT, trees + arg, arg)
        wanted = (op == CONSTANT) | ((op == VARIABLE) & (arg < trees))
        total = take(jacobian, row) + jnp.where(wanted, finite(take(adjoints, i)), 0)
        return put(jacobian, row, total)

    jacobian = jnp.zeros((trees + len(constants), X.shape[1]), X.dtype)
    jacobian = lax.fori_loop(jnp.int32(0), links.length, collect, jacobian)
    changes = [*(found - columns[:trees]), *(constants - fixed)]
    value = outputs(links, values, 1)
    return value + sum(row * change for row, change in zip(jacobian, changes, strict=True))
