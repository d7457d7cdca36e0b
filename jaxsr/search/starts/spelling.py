"""From words with gaps to a candidate's arrays, inside compiled code."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxsr.expressions.loops import compact, gather
from jaxsr.expressions.operators import CONSTANT, PAD
from jaxsr.expressions.postfix import Tree
from jaxsr.settings import Settings


def close_gaps(
    op: Int[Array, " words"],
    arg: Int[Array, " words"],
    values: Float[Array, " words"],
    settings: Settings,
) -> tuple[Tree, Float[Array, " constants"]]:
    """The tree without the PAD among its words, and the `values` at its constants, in order."""
    op, arg, values = (jnp.append(part, 0) for part in (op, arg, values))
    is_constant = op == CONSTANT
    arg = jnp.where(is_constant, jnp.cumsum(is_constant) - 1, arg)
    tree = Tree(op.astype(jnp.int32), arg.astype(jnp.int32))
    return (
        gather(tree, compact(op != PAD, settings.nodes)),
        gather(values, compact(is_constant, settings.constants)),
    )
