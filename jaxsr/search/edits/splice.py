"""Every edit as one array operation: a subtree gives way to a template that is filled in."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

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
    site: Any  # the root of the subtree to replace
    template: Any
    kept: Any  # the root of A
    op: Any = PAD  # N
    arg: Any = 0
    value: Any = 0.0  # C
    scale: Any = 1.0  # a new factor, unless it is 1


def power_node(halves: Any) -> tuple[Array, Any]:
    """The node that raises to `halves / 2`, which is no node at all for the first power."""
    return jnp.where(halves == 2, PAD, jnp.where(halves % 2 == 0, POWER, SQRT)), halves


def splice(
    tree: Tree,
    links: Links,
    constants: Float[Array, " constants"],
    edit: Edit,
    term: Tree,
    term_constants: Float[Array, " constants"],
    reserved: Any = 0,
) -> tuple[Tree, Float[Array, " constants"], Bool[Array, ""]]:
    """Return the edited tree, its constants, and whether it fits in the arrays.

    Constants that were shared stay shared, and the first `reserved` keep their places.
    """
    nodes, count, term_nodes = len(tree.op), len(constants), len(term.op)
    words, scaled = take(_WORDS, edit.template), edit.scale != 1
    kind = jnp.concatenate([words.op, jnp.where(scaled, _SCALE.op, PAD)])
    arg = jnp.concatenate([words.arg, _SCALE.arg])
    op, arg = jnp.where(kind == _NODE, edit.op, kind), jnp.where(kind == _NODE, edit.arg, arg)

    # The child is a run of slices from one pool: the parent, the term and the template's words.
    pool = Tree(
        jnp.concatenate([tree.op, term.op, op]),
        jnp.concatenate(
            [
                tree.arg,
                term.arg + count * (term.op == CONSTANT),
                arg + 2 * count * (op == CONSTANT),
            ]
        ),
    )
    is_term, kept_start = (kind == _TERM) | (kind == _BASE), take(links.start, edit.kept)
    source = jnp.where(is_term, nodes, nodes + term_nodes + indices(len(kind)))
    source = jnp.where(kind == _KEPT, kept_start, source)
    span = jnp.where(is_term, jnp.sum(term.op != PAD) - (kind == _BASE), op != PAD)
    span = jnp.where(kind == _KEPT, edit.kept + 1 - kept_start, span)
    source = jnp.hstack([0, source, edit.site + 1]).astype(jnp.int32)
    span = jnp.hstack([take(links.start, edit.site), span, links.length - edit.site - 1])
    ends, here = running_sum(span.astype(jnp.int32)), indices(nodes)
    piece = jnp.sum(ends[:, None] <= here, axis=0, dtype=jnp.int32)
    child = gather(pool, here + gather(source - ends + span, piece))
    child = Tree(*(jnp.where(here < ends[-1], part, 0) for part in child))

    fresh = jnp.stack([edit.value, edit.scale]).astype(constants.dtype)
    values, constant = jnp.concatenate([constants, term_constants, fresh]), child.op == CONSTANT
    used = (last_use(child, len(values)) >= 0) | (indices(len(values)) < reserved)
    numbers = running_sum(used) - 1
    child = child._replace(arg=jnp.where(constant, gather(numbers, child.arg), child.arg))
    values = jnp.where(indices(count) <= numbers[-1], gather(values, compact(used, count)), 0)
    return child, values, (ends[-1] <= nodes) & (numbers[-1] < count)
