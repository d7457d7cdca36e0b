"""Every edit as one array operation: a subtree gives way to a template that is filled in."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxsr.expressions.arrays import Index
from jaxsr.expressions.links import Links, last_use
from jaxsr.expressions.loops import compact, gather, indices, running_sum, take
from jaxsr.expressions.operators import CONSTANT, PAD, POWER, SQRT
from jaxsr.expressions.postfix import Tree, node, pack, spell, stack

# A is a subtree that is kept and G a new term; B is G without its root. C is a new constant, and N
# a node that the edit supplies (or nothing). Any template can be followed by a new scale factor.
_TEMPLATES = {
    "keep": "A N",
    "node": "N",
    "term": "G",
    "add": "A C G * +",
    "shift": "A C +",
    "times": "A G *",
    "binomial": "A 1 C G * + N *",
    "exponential": "A C G * exp *",
    "power law": "A B C pow *",
    "fitted power": "A C pow",
    "wrap": "C A * N",
    "level off": "1 -1 C A * exp * +",
    "log of one more": "1 C A * + log",
}
TEMPLATE = {name: number for number, name in enumerate(_TEMPLATES)}

_KEPT, _TERM, _BASE, _NODE = range(-4, 0)
_HOLES = {"A": _KEPT, "G": _TERM, "B": _BASE, "N": _NODE, "C": CONSTANT}
_WORDS = stack(
    [
        pack([(_HOLES[w], 0) if w in _HOLES else node(w) for w in template.split()], 8)
        for template in _TEMPLATES.values()
    ]
)
_SCALE = spell("c1 *")


class Edit(NamedTuple):
    """Which subtree gives way to which template, and what fills the template's holes."""

    site: Index  # the root of the subtree to replace
    template: Index
    kept: Index  # the root of A
    op: Index = PAD  # N
    arg: Index = 0
    value: Array | float = 0.0  # C
    scale: Array | float = 1.0  # a new factor, unless it is 1


def power_node(halves: Index) -> tuple[Array, Index]:
    """The node that raises to `halves / 2`, which is no node at all for the first power."""
    is_whole = jnp.remainder(halves, 2) == 0
    return jnp.where(halves == 2, PAD, jnp.where(is_whole, POWER, SQRT)), halves


def splice(
    tree: Tree,
    links: Links,
    constants: Float[Array, " constants"],
    edit: Edit,
    term: Tree,
    term_constants: Float[Array, " constants"],
    reserved: Index = 0,
) -> tuple[Tree, Float[Array, " constants"], Bool[Array, ""]]:
    """Return the edited tree, its constants, and whether it fits in the arrays.

    Constants that were shared stay shared, and the first `reserved` keep their places.
    """
    count = len(constants)
    child, nodes_fit = _edited(tree, links, edit, term, count)
    new = jnp.stack([edit.value, edit.scale]).astype(constants.dtype)
    values = jnp.concatenate([constants, term_constants, new])

    used = (last_use(child, len(values)) >= 0) | (indices(len(values)) < reserved)
    numbers = running_sum(used) - 1
    arg = jnp.where(child.op == CONSTANT, gather(numbers, child.arg), child.arg)
    values = jnp.where(indices(count) <= numbers[-1], gather(values, compact(used, count)), 0)
    return Tree(child.op, arg), values, nodes_fit & (numbers[-1] < count)


def _edited(tree: Tree, links: Links, edit: Edit, term: Tree, count: int) -> tuple[Tree, Array]:
    """The child, and whether its nodes fit.

    Its constants are numbered as the parent's `count`, then the term's `count`, C and the scale.
    """
    words = take(_WORDS, edit.template)
    kind = jnp.concatenate([words.op, jnp.where(edit.scale != 1, _SCALE.op, PAD)])
    op = jnp.where(kind == _NODE, edit.op, kind)
    arg = jnp.where(kind == _NODE, edit.arg, jnp.concatenate([words.arg, _SCALE.arg]))

    # The child is a run of slices from one pool: the parent, the term and the template's words.
    term_arg = term.arg + count * (term.op == CONSTANT)
    pool = Tree(
        jnp.concatenate([tree.op, term.op, op]),
        jnp.concatenate([tree.arg, term_arg, arg + 2 * count * (op == CONSTANT)]),
    )
    nodes = len(tree.op)
    is_term = (kind == _TERM) | (kind == _BASE)
    kept_start = take(links.start, edit.kept)
    starts = jnp.where(is_term, nodes, nodes + len(term.op) + indices(len(kind)))
    starts = jnp.where(kind == _KEPT, kept_start, starts)
    lengths = jnp.where(is_term, jnp.sum(term.op != PAD) - (kind == _BASE), op != PAD)
    lengths = jnp.where(kind == _KEPT, edit.kept + 1 - kept_start, lengths)

    # Before and after the template come the parent's nodes outside the site.
    starts = jnp.hstack([0, starts, edit.site + 1]).astype(jnp.int32)
    lengths = jnp.hstack([take(links.start, edit.site), lengths, links.length - edit.site - 1])
    ends = running_sum(lengths.astype(jnp.int32))
    places = indices(nodes)
    piece = jnp.sum(ends[:, None] <= places, axis=0, dtype=jnp.int32)
    child = gather(pool, places + gather(starts - ends + lengths, piece))
    return Tree(*(jnp.where(places < ends[-1], part, 0) for part in child)), ends[-1] <= nodes
