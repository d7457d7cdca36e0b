"""First candidates from a linear problem: `y = P/Q` is linear in the coefficients of `y*Q = P`.

A rate law's denominator often has several terms of which none helps much alone. Edits add one term
a round; a beam over the linear problem tries thousands of combinations for the price of a few fits.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, UInt32

from jaxsr.expressions.loops import gather, indices
from jaxsr.expressions.operators import ADD, CONSTANT, INTEGER, MULTIPLY, PAD, POWER, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import mix
from jaxsr.models.linearisation import finite
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.problem import Problem
from jaxsr.search.starts.spelling import close_gaps
from jaxsr.settings import Settings

RATIO_COLUMNS = 4
TERMS = 8  # in P and Q together, besides the one of Q whose coefficient is 1
BEAM = 48
RANKED = 4 * BEAM  # extensions of the beam, enough to leave a beam once the duplicates are out
KEPT = 8  # of each number of terms

# Monomials up to degree two, as pairs of slots in which 0 stands for no factor.
_PAIRS = np.array(list(combinations_with_replacement(range(RATIO_COLUMNS + 1), 2)), np.int32)
_MONOMIALS = len(_PAIRS)
_HAS_SLOT = np.tile((_PAIRS[..., None] == np.arange(1, RATIO_COLUMNS + 1)).any(1), (2, 1))
_IN_Q = np.array([[False], [True]])


class _Beam(NamedTuple):
    """Choices of terms. The terms are the monomials of P and then those of Q."""

    coefficients: Float[Array, "beam terms"]  # the best for the chosen terms, and 0 for the others
    rest: Float[Array, "beam terms terms"]  # each term less its projection on those, as a mixture
    key: UInt32[Array, " beam"]  # a hash of the choice; 0 for an empty place


def ratios(problem: Problem, columns: Int[Array, " slots"], settings: Settings) -> Candidate:
    """Rational functions of some `columns` of the table, under its first noise model."""
    objective = problem.task.objective
    noise = problem.noises[0]
    X = gather(objective.X[0], columns)
    found = _search(X, objective.target[0], objective.weights[noise, 0], columns < problem.columns)
    tree, values = jax.vmap(lambda each: _spell(each, columns, settings))(found)
    return Candidate(tree, values, jnp.full(len(values), noise))


def _search(
    X: Float[Array, "slots rows"], y: Array, weight: Array, usable: Array
) -> Float[Array, "starts 2 monomials"]:
    """Coefficients of P and Q for the best few choices of each number of terms."""
    factors = jnp.vstack([jnp.ones_like(y), X * usable[:, None]])
    monomials = factors[_PAIRS[:, 0]] * factors[_PAIRS[:, 1]]
    design = jnp.vstack([monomials, -y * monomials]) * weight
    scale = finite(1 / jnp.linalg.norm(design, axis=1))
    gram = (design * scale[:, None]) @ (design * scale[:, None]).T
    # Dividing by the size of Q keeps a Q that is nearly zero from passing for a good fit.
    of_q = jnp.vstack([0 * monomials, monomials]) * (weight != 0) * scale[:, None]
    gram_of_q = of_q @ of_q.T
    terms = 2 * _MONOMIALS
    term_keys = mix(indices(terms) + 1)
    precision = jnp.finfo(y.dtype)

    def add_term(beam: _Beam, _: None) -> tuple[_Beam, Array]:
        best, rest, key = beam
        overlap = jnp.einsum("bji,bi->bj", rest, best @ gram)
        length = jnp.sum((rest @ gram) * rest, axis=2)
        trial = best[:, None] - (overlap / length)[..., None] * rest
        error = jnp.sum(best @ gram * best, axis=1)[:, None] - overlap**2 / length
        error = jnp.abs(error) / jnp.sum((trial @ gram_of_q) * trial, axis=2)
        independent = length > 1e4 * precision.eps
        has_p = (trial[..., :_MONOMIALS] != 0).any(2)
        valid = independent & has_p & (key != 0)[:, None]

        ranked = lowest(jnp.where(valid, jnp.log(error + precision.tiny), jnp.inf).ravel(), RANKED)
        keys = (key[:, None] + term_keys).ravel()[ranked]
        dropped = jnp.tril(keys[:, None] == keys, -1).any(1) | ~valid.ravel()[ranked]
        kept = lowest(dropped, BEAM)
        parent, term = jnp.divmod(ranked[kept], terms)

        added = rest[parent, term]
        rest = rest[parent]
        along_added = jnp.einsum("bji,bi->bj", rest, added @ gram) / length[parent, term, None]
        grown = _Beam(
            finite(trial[parent, term]) * ~dropped[kept, None],
            finite(rest - along_added[..., None] * added[:, None]),
            jnp.where(dropped[kept], 0, keys[kept]),
        )
        # A ratio whose terms all share a column is a step on the way, but no start.
        reducible = ((grown.coefficients != 0)[..., None] <= _HAS_SLOT).all(1).any(1)
        return grown, grown.coefficients[lowest(reducible, KEPT)]

    # Each choice starts from one term of Q, which is then no longer on offer.
    first = _MONOMIALS + indices(BEAM) % _MONOMIALS
    identity = jnp.eye(terms, dtype=y.dtype)
    start = _Beam(
        identity[first],
        identity * (1 - identity[first])[..., None],
        jnp.where((indices(BEAM) < _MONOMIALS) & (scale[first] > 0), term_keys[first], 0),
    )
    _, found = lax.scan(add_term, start, length=TERMS)
    return (found * scale).reshape(-1, 2, _MONOMIALS)


def _spell(
    coefficients: Float[Array, "2 monomials"], columns: Array, settings: Settings
) -> tuple[Tree, Array]:
    """`P * Q**-1`, with Q's first coefficient made 1. It is empty if it does not fit."""
    present = coefficients != 0
    leading = present & (jnp.cumsum(present, axis=1) == 1)
    coefficients = coefficients / jnp.sum(coefficients[1] * leading[1])
    left, right = (jnp.broadcast_to(_PAIRS[:, side], present.shape) for side in (0, 1))
    is_one = leading & _IN_Q & (right == 0)
    has_coefficient = ~(leading & _IN_Q & (right > 0))
    is_square = (left == right) & (left > 0)
    is_product = (left != right) & (left > 0)
    # Each monomial's words: where it has that word, the operator and the argument.
    words: list[tuple[Array, ArrayLike, ArrayLike]] = [
        (has_coefficient, jnp.where(is_one, INTEGER, CONSTANT), 1),
        (right > 0, VARIABLE, gather(columns, right - 1)),
        (is_square, POWER, 4),
        (is_product, VARIABLE, gather(columns, left - 1)),
        (is_product, MULTIPLY, 0),
        (has_coefficient & (right > 0), MULTIPLY, 0),
        (~leading, ADD, 0),
    ]
    op = jnp.stack([jnp.where(present & used, op, PAD) for used, op, _ in words], axis=2)
    arg = jnp.stack([jnp.where(present & used, arg, 0) for used, _, arg in words], axis=2)
    op = jnp.hstack([op.ravel(), POWER, MULTIPLY])
    arg = jnp.hstack([arg.ravel(), -2, 0])
    values = jnp.pad(jnp.repeat(coefficients.ravel(), len(words)), (0, 2))
    fits = ((op != PAD).sum() <= settings.nodes) & ((op == CONSTANT).sum() <= settings.constants)
    return close_gaps(jnp.where(fits & present.any(1).all(), op, PAD), arg, values, settings)
