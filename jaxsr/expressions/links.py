"""Each node's parent, operands and subtree in a postfix array, found once for all its sweeps."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxsr.expressions.loops import gather, indices, running_sum
from jaxsr.expressions.operators import ARITY, CONSTANT, MULTIPLY, PAD, VARIABLE
from jaxsr.expressions.postfix import Tree


class Links(NamedTuple):
    """The structure that a postfix array leaves implicit, as places in that array."""

    length: Int[Array, ""]  # the nodes in use
    start: Int[Array, " nodes"]  # where the node's subtree begins
    first: Int[Array, " nodes"]  # its first operand; the last is always the node before it
    parent: Int[Array, " nodes"]  # the node itself for a root
    owner: Int[Array, " nodes"]  # which of the trees it belongs to
    root: Bool[Array, " nodes"]


def link(tree: Tree) -> Links:
    """Read the links off the height that an evaluation stack would have after each node."""
    size = len(tree.op)
    here = indices(size)
    used = tree.op != PAD
    arity = gather(ARITY, tree.op)
    height = running_sum(1 - arity)
    # In these matrices a column is a node, and a row is another that it is compared with.
    other = here[:, None]
    later = here[:, None] > here
    # A subtree begins after the last earlier node that left the stack lower.
    start = jnp.max(jnp.where(~later & (height[:, None] < height), other + 1, 0), axis=0)
    # The parent is the first later node that leaves the stack no higher.
    parent = jnp.min(jnp.where(later & (height[:, None] <= height), other, size), axis=0)
    root = used & (parent == size)
    return Links(
        length=jnp.sum(used, dtype=jnp.int32),
        start=start,
        first=jnp.where(arity == 2, gather(start, here - 1), here) - 1,
        parent=jnp.where(parent == size, here, parent),
        owner=running_sum(root) - root,
        root=root,
    )


def last_before(marked: Bool[Array, " nodes"]) -> Int[Array, " nodes"]:
    """The last marked place before each place, or -1."""
    here = indices(len(marked))
    return jnp.max(jnp.where(marked[:, None] & (here[:, None] < here), here[:, None], -1), axis=0)


def subtree_has(links: Links, marked: Bool[Array, " nodes"]) -> Bool[Array, " nodes"]:
    """Whether each node's subtree holds a marked node."""
    return marked | (last_before(marked) >= links.start)


def nearest_above(links: Links, marked: Bool[Array, " nodes"]) -> Int[Array, " nodes"]:
    """Each node's nearest marked ancestor, or the number of nodes if it has none."""
    here = indices(len(marked))
    above = marked[:, None] & (links.start[:, None] <= here) & (here < here[:, None])
    return jnp.min(jnp.where(above, here[:, None], len(marked)), axis=0)


def last_use(tree: Tree, count: int) -> Int[Array, " constants"]:
    """The last node that holds each constant, or -1."""
    holds = (tree.op == CONSTANT)[:, None] & (tree.arg[:, None] == indices(count))
    return jnp.max(jnp.where(holds, indices(len(tree.op))[:, None], -1), axis=0)


def columns_used(tree: Tree, width: int) -> Bool[Array, " columns"]:
    """Which columns the tree reads."""
    return ((tree.op == VARIABLE)[:, None] & (tree.arg[:, None] == indices(width))).any(0)


def parent_op(tree: Tree, links: Links) -> Int[Array, " nodes"]:
    """The operator that each node is an operand of; padding for a root."""
    return jnp.where(links.root, PAD, gather(tree.op, links.parent))


def product_head(tree: Tree, links: Links) -> Int[Array, " nodes"]:
    """The top of the run of multiplications that each node is a factor of, or the node itself."""
    head = parent_op(tree, links) != MULTIPLY
    return jnp.where(head, indices(len(head)), nearest_above(links, head))
