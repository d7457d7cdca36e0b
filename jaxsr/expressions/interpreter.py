"""Evaluate a tree on a block of rows, and differentiate it in reverse mode.

The forward sweep writes each node's value on a tape. The reverse sweep writes each node's adjoint,
the derivative of its tree's output with respect to that node, on a second tape.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.links import Links, last_before, link
from jaxsr.expressions.loops import gather, indices, put, take
from jaxsr.expressions.operators import ARITY, CONSTANT, OPERATORS, PAD, VARIABLE, Derivative
from jaxsr.expressions.postfix import Tree

Tape = Float[Array, "nodes rows"]

# All operators' derivatives in one list, and where each operator's begin in it.
_DERIVATIVES = [derivative for operator in OPERATORS for derivative in operator.derivatives]
_FIRST_DERIVATIVE = (np.cumsum(ARITY) - ARITY).astype(np.int32)


def blank_tape(tree: Tree, X: Float[Array, "columns rows"]) -> Tape:
    """A tape of zeros. Loops reuse one tape, since clearing it costs as much as a sweep."""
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
        a = take(tape, take(links.first, i))
        b = take(tape, i - 1)
        return OPERATORS[code].apply(jnp, a, b, n)

    branches = [partial(branch, code) for code in range(PAD + 1, len(OPERATORS))]

    def visit(i: Array, tape: Tape) -> Tape:
        return put(tape, i, lax.switch(take(tree.op, i) - 1, branches, tape, i))

    return lax.fori_loop(jnp.int32(0), links.length, visit, tape)


class Route(NamedTuple):
    """The order of a reverse sweep, which does not depend on the constants."""

    top: Int[Array, ""]  # the first node to visit
    below: Int[Array, " nodes"]  # the next node to visit; -1 ends the sweep
    derivative: Int[Array, " nodes"]  # 1 + the place of d(parent)/d(node) in the list; 0 for a root


def route(tree: Tree, links: Links, wanted: Bool[Array, " nodes"] | bool = True) -> Route:
    """Plan a sweep over the `wanted` nodes, which must include their own ancestors."""
    here = indices(len(tree.op))
    visited = wanted & (here < links.length)
    of_first_operand = gather(_FIRST_DERIVATIVE, gather(tree.op, links.parent))
    is_second_operand = here != gather(links.first, links.parent)
    derivative = of_first_operand + is_second_operand
    top = jnp.max(jnp.where(visited, here, -1))
    return Route(top, last_before(visited), jnp.where(links.root, 0, derivative + 1))


def reverse(tree: Tree, links: Links, way: Route, values: Tape, tape: Tape) -> Tape:
    """Write each visited node's adjoint on the tape, given the forward sweep's `values`.

    Each node reads its parent's adjoint: writing to two children would make XLA copy the tape.
    """

    def chain_rule(derivative: Derivative, tape: Tape, parent: Array) -> Array:
        a = take(values, take(links.first, parent))
        b = take(values, parent - 1)
        above = take(tape, parent)
        return above * derivative(jnp, a, b, take(tree.arg, parent), take(values, parent))

    branches: list[Callable[..., Array]] = [lambda tape, parent: jnp.ones_like(tape[0])]
    branches += [partial(chain_rule, derivative) for derivative in _DERIVATIVES]

    def visit(state: tuple[Array, Tape]) -> tuple[Array, Tape]:
        i, tape = state
        adjoint = lax.switch(take(way.derivative, i), branches, tape, take(links.parent, i))
        return take(way.below, i), put(tape, i, adjoint)

    _, adjoints = lax.while_loop(lambda state: state[0] >= 0, visit, (way.top, tape))
    return adjoints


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
