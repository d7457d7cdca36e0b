"""First candidates from a linear problem: `y = P/Q` is linear in the coefficients of `y*Q = P`.

A rate law's denominator often has several terms of which none helps much alone. Edits add one term
a round; a beam over the linear problem tries thousands of combinations for the price of a few fits.
"""

from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsr.expressions.loops import compact, gather, indices
from jaxsr.expressions.operators import ADD, CONSTANT, INTEGER, MULTIPLY, PAD, POWER, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import mix
from jaxsr.models.linearisation import finite
from jaxsr.search.archive import lowest
from jaxsr.search.problem import Problem
from jaxsr.settings import Settings

RATIO_COLUMNS = 4
TERMS = 8  # in P and Q together, besides the one of Q whose coefficient is 1
BEAM = 48
KEPT = 8  # of each number of terms

# Monomials up to degree two, as pairs of slots in which 0 stands for no factor.
_PAIRS = np.array(list(combinations_with_replacement(range(RATIO_COLUMNS + 1), 2)), np.int32)
_COUNT = len(_PAIRS)
_HOLDS = np.tile((_PAIRS[..., None] == np.arange(1, RATIO_COLUMNS + 1)).any(1), (2, 1))


def ratios(problem: Problem, columns: Int[Array, " slots"], settings: Settings) -> Any:
    """Trees and their constants, in some `columns` of the table."""
    objective = problem.task.objective
    X, weight = gather(objective.X[0], columns), objective.weights[problem.noises[0], 0]
    found = _beam(X, objective.target[0], weight, columns < problem.columns)
    return jax.vmap(lambda each: _spell(each, columns, settings.nodes, settings.constants))(found)


def _beam(
    X: Float[Array, "slots rows"], y: Array, weight: Array, usable: Array
) -> Float[Array, "starts 2 monomials"]:
    """Coefficients of P and Q for the best few choices of each number of terms."""
    factors = jnp.vstack([jnp.ones_like(y), X * usable[:, None]])
    monomials = factors[_PAIRS[:, 0]] * factors[_PAIRS[:, 1]]
    design = jnp.vstack([monomials, -y * monomials]) * weight
    scale = finite(1 / jnp.linalg.norm(design, axis=1))
    gram = (design * scale[:, None]) @ (design * scale[:, None]).T
    # Dividing by the size of Q keeps a Q that is nearly zero from passing for a good fit.
    below = jnp.vstack([0 * monomials, monomials]) * (weight != 0) * scale[:, None]
    size, count = below @ below.T, 2 * _COUNT
    one_hot, keys = jnp.eye(count, dtype=y.dtype), mix(indices(count) + 1)

    def grow(beam: tuple[Array, Array, Array], _: None) -> Any:
        """`rest[j]` is column j less its projection on those chosen, as a mix of the columns."""
        best, rest, key = beam
        overlap = jnp.einsum("bji,bi->bj", rest, best @ gram)
        length = jnp.sum((rest @ gram) * rest, axis=2)
        trial = best[:, None] - (overlap / length)[..., None] * rest
        error = jnp.sum(best @ gram * best, axis=1)[:, None] - overlap**2 / length
        error = jnp.abs(error) / jnp.sum((trial @ size) * trial, axis=2)
        valid = (
            (length > 1e4 * jnp.finfo(y.dtype).eps)
            & (trial[..., :_COUNT] != 0).any(2)
            & (key != 0)[:, None]
        )
        ranked = lowest(
            jnp.where(valid, jnp.log(error + jnp.finfo(y.dtype).tiny), jnp.inf).ravel(), 4 * BEAM
        )
        new = (key[:, None] + keys).ravel()[ranked]
        again = jnp.tril(new[:, None] == new, -1).any(1) | ~valid.ravel()[ranked]
        kept = lowest(again, BEAM)
        parent, column = jnp.divmod(ranked[kept], count)
        added, rest = rest[parent, column], rest[parent]
        shares = jnp.einsum("bji,bi->bj", rest, added @ gram) / length[parent, column, None]
        best = finite(trial[parent, column]) * ~again[kept, None]
        rest = finite(rest - shares[..., None] * added[:, None])
        # A ratio whose terms all share a column is a step on the way, but no start.
        shared = ((best != 0)[..., None] <= _HOLDS).all(1).any(1)
        return (best, rest, jnp.where(again[kept], 0, new[kept])), best[lowest(shared, KEPT)]

    # Each search starts from one term of Q, which is then no longer on offer.
    first = _COUNT + indices(BEAM) % _COUNT
    rest = one_hot * (1 - one_hot[first])[..., None]
    key = jnp.where((indices(BEAM) < _COUNT) & (scale[first] > 0), keys[first], 0)
    _, found = lax.scan(grow, (one_hot[first], rest, key), length=TERMS)
    return (found * scale).reshape(-1, 2, _COUNT)


def _spell(
    coefficients: Float[Array, "2 monomials"], columns: Array, nodes: int, count: int
) -> tuple[Tree, Array]:
    """`P * Q**-1`, with Q's first coefficient made 1. It is empty if it does not fit."""
    present = coefficients != 0
    leading = present & (jnp.cumsum(present, axis=1) == 1)
    coefficients = coefficients / jnp.sum(coefficients[1] * leading[1])
    left, right = (jnp.broadcast_to(_PAIRS[:, side], present.shape) for side in (0, 1))
    bare = leading & np.array([[False], [True]]) & (right > 0)
    square, product = (left == right) & (left > 0), (left != right) & (left > 0)
    one = leading & np.array([[False], [True]]) & (right == 0)
    words: list[tuple[Array, Any, Any]] = [
        (~bare, jnp.where(one, INTEGER, CONSTANT), 1),
        (right > 0, VARIABLE, gather(columns, right - 1)),
        (square, POWER, 4),
        (product, VARIABLE, gather(columns, left - 1)),
        (product, MULTIPLY, 0),
        (~bare & (right > 0), MULTIPLY, 0),
        (~leading, ADD, 0),
    ]
    op = jnp.stack([jnp.where(present & used, op, PAD) for used, op, _ in words], axis=2)
    arg = jnp.stack([jnp.where(present & used, arg, 0) for used, _, arg in words], axis=2)
    op, arg = jnp.hstack([op.ravel(), POWER, MULTIPLY, PAD]), jnp.hstack([arg.ravel(), -2, 0, 0])
    constant = op == CONSTANT
    arg = jnp.where(constant, jnp.cumsum(constant) - 1, arg)
    fits = ((op != PAD).sum() <= nodes) & (constant.sum() <= count) & present.any(1).all()
    places = jnp.nonzero((op != PAD) & fits, size=nodes, fill_value=len(op) - 1)[0]
    tree = gather(Tree(op.astype(jnp.int32), arg.astype(jnp.int32)), places)
    return tree, gather(coefficients.ravel(), compact((present & ~bare & ~one).ravel(), count))
