"""First candidates from a linear problem: a product of powers and exponentials is a sum in log y.

This finds in one step what edits would find a factor at a time, and it is the only good start for
a target that spans many decades.
"""

from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsr.expressions.loops import gather, indices, map_over, put, take
from jaxsr.expressions.operators import CONSTANT, MAX_EXPONENT, PAD, POWER, VARIABLE
from jaxsr.expressions.postfix import Tree, spell, stack
from jaxsr.models.linearisation import finite, solve
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate
from jaxsr.search.edits.splice import power_node
from jaxsr.search.problem import Problem
from jaxsr.search.starts.spelling import close_gaps
from jaxsr.settings import Settings

FACTORS = 9  # the most in a start
EXPONENTIAL_SHARE = 0.9  # of its gain counts, so a power beats one that fits only a little better

# A factor's form. The first three are also the kinds of feature: log x, x and 1/x.
_POWER, _EXPONENTIAL, _ARRHENIUS, _ROUNDED_POWER, _NOTHING = range(5)
_FORMS = stack(
    [
        spell(words, 6)
        for words in ("x0 c0 pow *", "c0 x0 * exp *", "c0 x0 ^-1 * exp *", "x0 ^0 *", "")
    ]
)

# Four selections are made: for constant and for proportional noise, without and with exponentials.
_NOISE_OF_SELECTION = np.array([0, 0, 1, 1])
_EXPONENTIALS_IN_SELECTION = np.array([0, 1, 0, 1])
_RELEVANT_SELECTION = 1
# Each start: its selection, how many of that one's factors it has, and the steps in a unit of
# exponent to which it is rounded (0 leaves the exponents fitted).
_PLANS = np.array(list(product(range(4), range(FACTORS + 1), (0, 1, 2))), np.int32)


class _Selection(NamedTuple):
    chosen: Int[Array, " factors"]  # the features in the order of their choice; -1 for none
    coefficients: Float[Array, "counts factors"]  # of the first 0, 1, 2 ... of them
    feature_means: Float[Array, " factors"]
    target_mean: Float[Array, ""]


def power_laws(problem: Problem, settings: Settings) -> tuple[Candidate, Array]:
    """The candidates, and each column's relevance: how early the selection took it up."""
    objective = problem.task.objective
    X = objective.X[0]
    y = objective.target[0]
    real = (objective.weights[0, 0] != 0) & (y != 0)
    features = jnp.concatenate([jnp.log(jnp.abs(X)), X, 1 / X])
    kind, column = jnp.divmod(indices(len(features)), len(X))
    usable = (column < problem.columns) & (jnp.isfinite(features) | ~real).all(1)
    features = jnp.where(usable[:, None], finite(features), 0)
    target = finite(jnp.log(jnp.abs(y)))

    # With constant noise the logarithm of a small value says little.
    by_size = jnp.minimum(jnp.abs(y) / jnp.sqrt(jnp.mean(y**2)), 1.0)
    weights = jnp.where(_NOISE_OF_SELECTION[:, None] == 0, by_size, 1) * real
    shares = EXPONENTIAL_SHARE * _EXPONENTIALS_IN_SELECTION[:, None]
    shares = jnp.where(kind == _POWER, 1, shares).astype(y.dtype)

    def select_and_spell(
        features: Array, target: Array, y: Array, weights: Array, shares: Array
    ) -> tuple[tuple[Tree, Array], Array]:
        selections = map_over(lambda w, s: _select(features, target, w, s), weights, shares)

        def start(plan: Array) -> tuple[Tree, Array]:
            which, count, steps = plan
            selection = take(selections, which)
            coefficients = take(selection.coefficients, count)
            form, column = jnp.divmod(selection.chosen, len(X))
            is_rounded = (form == _POWER) & (steps > 0)
            rounded = jnp.round(coefficients * steps) / steps
            rounded = jnp.clip(rounded, -MAX_EXPONENT // 2, MAX_EXPONENT // 2)
            coefficients = jnp.where(is_rounded, rounded, coefficients)
            form = jnp.where(is_rounded, _ROUNDED_POWER, form)
            form = jnp.where(coefficients == 0, _NOTHING, form)
            size = jnp.exp(selection.target_mean - coefficients @ selection.feature_means)
            scale = jnp.where(y.sum() < 0, -1, 1) * size
            return _product(scale, form, column, coefficients, settings)

        return map_over(start, jnp.asarray(_PLANS)), selections.chosen[_RELEVANT_SELECTION]

    native = problem.task.native(settings)
    (tree, values), chosen = kernel(select_and_spell, native)(features, target, y, weights, shares)
    of_column = (chosen >= 0)[:, None] & (chosen[:, None] % len(X) == indices(len(X)))
    relevance = jnp.max(of_column * (FACTORS - indices(FACTORS))[:, None], axis=0)
    return Candidate(tree, values, problem.noises[_NOISE_OF_SELECTION[_PLANS[:, 0]]]), relevance


def _select(features: Array, target: Array, weight: Array, shares: Array) -> _Selection:
    """Weighted forward selection, in which a feature's gain counts by its share."""
    feature_means = features @ weight**2 / (weight @ weight)
    target_mean = target @ weight**2 / (weight @ weight)
    centred = (features - feature_means[:, None]) * weight
    target = (target - target_mean) * weight
    ones = jnp.ones_like(target)
    whole = centred**2 @ ones

    def add(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """`rest` is each feature less its projection on those chosen."""
        rest, chosen = carry
        length = rest**2 @ ones
        gain = jnp.where(length > 1e-9 * whole, shares * (rest @ target) ** 2 / length, 0)
        best = jnp.argmax(gain)
        helps = gain.max() > 0
        unit = finite(take(rest, best) * lax.rsqrt(take(length, best))) * helps
        return rest - (rest @ unit)[:, None] * unit, put(chosen, k, jnp.where(helps, best, -1))

    _, chosen = lax.fori_loop(0, FACTORS, add, (centred, jnp.zeros(FACTORS, jnp.int32)))
    design = gather(centred, chosen) * (chosen >= 0)[:, None]
    gram = map_over(lambda row: design @ row, design)

    def regression(count: Array) -> Array:
        first = indices(FACTORS) < count
        matrix = gram * first * first[:, None]
        return solve(matrix, (design @ target)[:, None], 1e-12, count)[:, 0]

    coefficients = map_over(regression, indices(FACTORS + 1))
    return _Selection(chosen, coefficients, gather(feature_means, chosen), target_mean)


def _product(
    scale: Array, form: Array, column: Array, coefficients: Array, settings: Settings
) -> tuple[Tree, Array]:
    """Spell `scale` times the factors, as many of them as fit."""
    op, arg = gather(_FORMS, form)
    halves = jnp.round(2 * coefficients).astype(jnp.int32)[:, None]
    is_rounded = (op == POWER) & (arg == 0)
    arg = jnp.where(is_rounded, halves, jnp.where(op == VARIABLE, column[:, None], arg))
    op = jnp.where(is_rounded, power_node(halves)[0], op)
    fits = jnp.cumsum((op != PAD).sum(1)) < settings.nodes
    fits &= jnp.cumsum((op == CONSTANT).sum(1)) < settings.constants
    return close_gaps(
        jnp.hstack([CONSTANT, jnp.where(fits[:, None], op, PAD).ravel()]),
        jnp.hstack([0, arg.ravel()]),
        jnp.hstack([scale, jnp.repeat(coefficients, _FORMS.op.shape[1])]),
        settings,
    )
