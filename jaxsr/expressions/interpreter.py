"""One tree on a block of rows: every node's value, and the output's slope at every node."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsr.expressions.links import Links, last_before, link
from jaxsr.expressions.loops import gather, indices, put, take
from jaxsr.expressions.operators import ARITY, CONSTANT, OPERATORS, PAD, VARIABLE
from jaxsr.expressions.postfix import Tree

Tape = Float[Array, "nodes rows"]

_SLOPES = [slope for operator in OPERATORS for slope in operator.slopes]
_FIRST_SLOPE = (np.cumsum(ARITY) - ARITY).astype(np.int32)


def blank_tape(tree: Tree, X: Float[Array, "columns rows"]) -> Tape:
    """Room for a sweep. Loops pass one tape round, as clearing it costs as much as a sweep."""
    return jnp.zeros((len(tree.op), X.shape[1]), X.dtype)


def forward(
    tree: Tree,
    links: Links,
    constants: Float[Array, " constants"],
    X: Float[Array, "columns rows"],
    tape: Tape,
) -> Tape:
    """Write each node's value on the tape."""

    def branch(code: int, tape: Tape, i: Array) -> Array:
        n = take(tree.arg, i)
        if code == VARIABLE:
            return take(X, n)
        if ARITY[code] == 0:
            return jnp.full(X.shape[1], take(constants, n) if code == CONSTANT else n, X.dtype)
        return OPERATORS[code].apply(jnp, take(tape, take(links.first, i)), take(tape, i - 1), n)

    branches = [partial(branch, code) for code in range(PAD + 1, len(OPERATORS))]

    def visit(i: Array, tape: Tape) -> Tape:
        return put(tape, i, lax.switch(take(tree.op, i) - 1, branches, tape, i))

    return lax.fori_loop(jnp.int32(0), links.length, visit, tape)


class Route(NamedTuple):
    """The way that a reverse sweep takes, which does not depend on the constants."""

    top: Int[Array, ""]
    below: Int[Array, " nodes"]  # the next node to visit; -1 ends the sweep
    slope: Int[Array, " nodes"]  # which of its parent's slopes a node pulls with; 0 for a root


def route(tree: Tree, links: Links, wanted: Any = True) -> Route:
    """Plan a sweep over the `wanted` nodes, which must include their own ancestors."""
    here = indices(len(tree.op))
    visited = wanted & (here < links.length)
    slope = gather(_FIRST_SLOPE, gather(tree.op, links.parent))
    slope += here != gather(links.first, links.parent)
    top = jnp.max(jnp.where(visited, here, -1))
    return Route(top, last_before(visited), jnp.where(links.root, 0, slope + 1))


def reverse(tree: Tree, links: Links, way: Route, values: Tape, tape: Tape) -> Tape:
    """Write d(its tree's output)/d(node) on the tape.

    Each node pulls from its parent: pushing to two children would make XLA copy the tape.
    """

    def pull(slope: Callable[..., Any], tape: Tape, up: Array) -> Array:
        a, b = take(values, take(links.first, up)), take(values, up - 1)
        return take(tape, up) * slope(jnp, a, b, take(tree.arg, up), take(values, up))

    branches: list[Callable[..., Array]] = [lambda tape, up: jnp.ones_like(tape[0])]
    branches += [partial(pull, slope) for slope in _SLOPES]

    def visit(state: tuple[Array, Tape]) -> tuple[Array, Tape]:
        i, tape = state
        adjoint = lax.switch(take(way.slope, i), branches, tape, take(links.parent, i))
        return take(way.below, i), put(tape, i, adjoint)

    return lax.while_loop(lambda state: state[0] >= 0, visit, (way.top, tape))[1]


def outputs(links: Links, values: Tape, trees: int) -> Float[Array, "trees rows"]:
    """The roots' rows of a tape."""
    if trees == 1:
        return take(values, links.length - 1)[None]
    roots = jnp.argmax(links.root & (links.owner == indices(trees)[:, None]), axis=1)
    return gather(values, roots)


def evaluate(
    tree: Tree,
    constants: Float[Array, " constants"],
    X: Float[Array, "columns rows"],
    trees: int = 1,
) -> Float[Array, "trees rows"]:
    """Each tree's output on every row."""
    links = link(tree)
    return outputs(links, forward(tree, links, constants, X, blank_tape(tree, X)), trees)
