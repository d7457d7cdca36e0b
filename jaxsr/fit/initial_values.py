"""Starting values for a tree that has no parent to take them from, at any scale of data."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit
from jaxtyping import Float

from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.expressions.links import last_use, link, nearest_above, parent_op
from jaxsr.expressions.loops import gather, indices, put, take
from jaxsr.expressions.operators import (
    ADD,
    ARITY,
    CODE,
    EXP,
    MULTIPLY,
    POW,
    POWER,
    SQRT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import scaling


def guess(
    tree: Tree,
    X: Float[Array, "columns rows"],
    size: Float[Array, ""],
    draws: Float[Array, "3 nodes"],
    count: int,
    wildness: HostOrTraced = 1.0,
) -> Float[Array, " constants"]:
    """Choose constants that make a sum's terms alike, arguments near 1 and the output near `size`.

    Sizes are logarithms, and a column's is that of a row drawn at random, so that repeated guesses
    cover data that spans decades. `draws` are uniform, and `wildness` widens the scatter.
    """
    op = tree.op
    links = link(tree)
    nodes = len(op)
    rows = X.shape[1]
    scalable = scaling(tree, links).scalable
    above = parent_op(tree, links)
    sample = jnp.abs(gather(X.ravel(), tree.arg * rows + (draws[0] * rows).astype(jnp.int32)))
    leaves = jnp.where((op == VARIABLE) & (sample > 0), jnp.log(sample), 0)
    power = jnp.where((op == POWER) | (op == SQRT), tree.arg / 2, op == POW).astype(X.dtype)

    def rise(i: Array, sizes: Array) -> Array:
        """A node's size with all constants at 1, from its operands' sizes."""
        first = take(links.first, i)
        code = take(op, i)
        a, b = take(sizes, first), take(sizes, i - 1)
        total = jnp.where(code == MULTIPLY, a + b, a * take(power, i))
        total = jnp.where(code == ADD, jnp.where(take(scalable, first), b, a), total)
        return put(sizes, i, jnp.where(take(ARITY, code) == 0, take(sizes, i), total))

    sizes = lax.fori_loop(jnp.int32(0), links.length, rise, leaves)
    first = gather(links.first, links.parent)
    is_first = first == indices(nodes)
    sibling = gather(sizes, jnp.where(is_first, links.parent - 1, first))
    # Of two factors that could both set the scale, the first does.
    sets_scale = scalable & (is_first | ~gather(scalable, first))

    def descend(step: Array, wanted: Array) -> Array:
        """The size that a node should have, from the size wanted of its parent."""
        i = links.length - 1 - step
        up = take(links.parent, i)
        code = take(above, i)
        total = take(wanted, up)
        exponent = take(power, up)
        share = jnp.where(exponent != 0, total / exponent, 0)
        share = jnp.where(code == ADD, total, share)
        factor = jnp.where(take(sets_scale, i), total - take(sibling, i), take(sizes, i))
        share = jnp.where(code == MULTIPLY, factor, share)
        share = jnp.where(take(links.root, i), size, share)
        return put(wanted, i, jnp.where(take(scalable, i), share, take(sizes, i)))

    wanted = lax.fori_loop(jnp.int32(0), links.length, descend, sizes)
    within = gather(op, nearest_above(links, (op != ADD) & (op != MULTIPLY)))
    waves = (within == CODE["sin"]) | (within == CODE["cos"])
    spread = wildness * jnp.clip(0.4 * logit(draws[1]), -2, 2) + jnp.where(waves, 1.0, 0.0)
    values = jnp.exp(jnp.where((above == POW) & ~is_first, spread / 2, wanted + spread))
    # Most exponentials decay, and few divisors have a pole at a positive value.
    negative = draws[2] < jnp.select([within == EXP, within == POWER], [0.75, 0.15], 0.25)
    values = jnp.where(negative, -values, values).astype(X.dtype)
    return gather(values, last_use(tree, count))
