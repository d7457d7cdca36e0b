"""The one test that a fitted candidate must pass to be an answer."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.interpreter import Tape, blank_tape, evaluate, forward
from jaxsr.expressions.links import Links, link, nearest_above
from jaxsr.expressions.loops import gather, indices, map_over, put, take
from jaxsr.expressions.operators import CODE, DIVIDE, LOG, OPERATORS, POW, POWER, SQRT, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.models.objective import Objective

# What a node's values have been seen to be, as bits.
_NONNEGATIVE, _NONPOSITIVE, _NOT_FINITE = 1, 2, 4
_KEEPS_ZERO = np.isin(
    np.arange(len(OPERATORS)),
    [CODE[name] for name in "* / power sqrt pow abs sin tanh asin atan".split()],
)


class Tests(NamedTuple):
    """On each pair of blocks, the weighted sum of the two values must nowhere be negative."""

    pairs: Float[Array, "tests 2 columns rows"]
    weights: Float[Array, "tests 2"]
    slack: Float[Array, ""]


class Domain(NamedTuple):
    """What a formula may be made of, and where it has to be defined."""

    allowed: Bool[Array, " operators"]
    reach: Bool[Array, "trees columns"]  # the columns that each tree may use
    probes: Float[Array, "blocks columns rows"]  # points between the rows of the data
    tests: Tests | None = None  # of the shapes that the user insists on


def spellable(domain: Domain, tree: Tree) -> Bool[Array, " nodes"]:
    """Whether each node's operator is allowed. A negative power counts as a division."""
    return gather(domain.allowed, tree.op) & (domain.allowed[DIVIDE] | ~_divides(tree))


def permitted(domain: Domain, tree: Tree, links: Links) -> Bool[Array, ""]:
    """Whether every operator is allowed, and every tree keeps to its own columns."""
    reaches = gather(domain.reach.ravel(), links.owner * domain.reach.shape[1] + tree.arg)
    return jnp.all(spellable(domain, tree) & (reaches | (tree.op != VARIABLE)))


def admissible(
    domain: Domain, objective: Objective, tree: Tree, constants: Float[Array, " constants"]
) -> Bool[Array, ""]:
    """Whether the tree is permitted, is finite, has no pole among the data, and has its shapes.

    A node that takes both signs at the rows and probes is zero somewhere between them.
    """
    links = link(tree)

    def sweep(block: Array, carry: tuple[Array, Tape]) -> tuple[Array, Tape]:
        signs, tape = carry
        probes = take(domain.probes, block - objective.blocks)
        X = jnp.where(block < objective.blocks, take(objective.X, block), probes)
        tape = forward(tree, links, constants, X, tape)

        def look(i: Array, signs: Array) -> Array:
            value = take(tape, i)
            bits = _NONNEGATIVE * (value >= 0) + _NONPOSITIVE * (value <= 0)
            bits += _NOT_FINITE * ~(jnp.abs(value) < jnp.inf)
            return put(signs, i, take(signs, i) | jnp.bitwise_or.reduce(bits.astype(jnp.int32)))

        return lax.fori_loop(jnp.int32(0), links.length, look, signs), tape

    start = jnp.zeros_like(tree.op), blank_tape(tree, objective.X[0])
    signs, _ = lax.fori_loop(jnp.int32(0), objective.blocks + len(domain.probes), sweep, start)
    pole = (signs == _NONNEGATIVE + _NONPOSITIVE) & _zero_is_pole(tree, links, constants)
    sound = permitted(domain, tree, links) & jnp.all((signs < _NOT_FINITE) & ~pole)
    if (tests := domain.tests) is None:
        return sound

    def passes(pair: Array, weights: Array) -> Array:
        values = map_over(lambda X: evaluate(tree, constants, X)[0], pair)
        return jnp.all(weights @ values >= -tests.slack)

    return sound & map_over(passes, tests.pairs, tests.weights).all()


def _divides(tree: Tree) -> Bool[Array, " nodes"]:
    """The nodes that divide by their last operand, which is the node before them."""
    return (tree.op == DIVIDE) | (((tree.op == POWER) | (tree.op == SQRT)) & (tree.arg < 0))


def _zero_is_pole(tree: Tree, links: Links, constants: Array) -> Bool[Array, " nodes"]:
    """Whether a node's zero is passed up, as through a square, to a divisor or a logarithm."""
    here = indices(len(tree.op))
    above = gather(tree, links.parent)
    exponent = gather(constants, gather(tree.arg, links.parent - 1))
    is_last = (here == links.parent - 1) & ~links.root
    fatal = is_last & (_divides(above) | (above.op == LOG))
    fatal |= (above.op == POW) & ~is_last & ~links.root & (exponent < 0)
    ends = fatal | links.root | ~gather(_KEEPS_ZERO, above.op) | ((above.op == POW) & is_last)
    return gather(fatal, jnp.where(ends, here, nearest_above(links, ends)))
