"""First candidates from a linear problem: a product of powers and exponentials is a sum in log y.

This finds in one step what edits would find a factor at a time, and it is the only good start for
a target that spans many decades.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsr.expressions.loops import compact, gather, indices, map_over, put, take
from jaxsr.expressions.operators import CONSTANT, MAX_EXPONENT, PAD, POWER, VARIABLE
from jaxsr.expressions.postfix import Tree, spell, stack
from jaxsr.models.linearisation import finite, solve
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate
from jaxsr.search.edits.splice import power_node
from jaxsr.search.problem import Problem
from jaxsr.settings import Settings

FACTORS = 9
_LOG, _LINEAR, _RECIPROCAL, _ROUNDED, _NOTHING = range(5)
_FORMS = stack(
    [
        spell(words, 6)
        for words in ("x0 c0 pow *", "c0 x0 * exp *", "c0 x0 ^-1 * exp *", "x0 ^0 *", "")
    ]
)
# Each start: whether it trusts large values more, whether it may use exponentials, how many factors
# it has, and the steps in an exponent to which it is rounded (0 leaves them fitted).
_PLANS = np.array(
    [
        (path, count, grain)
        for path in range(4)
        for count in range(FACTORS + 1)
        for grain in (0, 1, 2)
    ],
    np.int32,
)


def power_laws(problem: Problem, settings: Settings) -> tuple[Candidate, Array]:
    """The candidates, and each column's relevance: how early the selection took it up."""
    objective = problem.task.objective
    X, y, real = objective.X[0], objective.target[0], objective.weights[0, 0] != 0
    features = jnp.concatenate([jnp.log(jnp.abs(X)), X, 1 / X])
    kind, column = jnp.divmod(indices(len(features)), len(X))
    real &= y != 0
    usable = (column < problem.columns) & (jnp.isfinite(features) | ~real).all(1)
    features, target = jnp.where(usable[:, None], finite(features), 0), finite(jnp.log(jnp.abs(y)))

    # With constant noise the logarithm of a small value says little.
    large = jnp.minimum(jnp.abs(y) / jnp.sqrt(jnp.mean(y**2)), 1.0)
    weights = jnp.stack([large, large, real, real]) * real
    # A power is preferred to an exponential that fits only a little better.
    handicaps = jnp.where(kind == _LOG, 1, np.array([0, 0.9, 0, 0.9])[:, None]).astype(y.dtype)

    def trees(features: Array, target: Array, y: Array, weights: Array, handicaps: Array) -> Any:
        paths = map_over(lambda w, h: _select(features, target, w, h), weights, handicaps)

        def build(plan: Array) -> tuple[Tree, Array]:
            chosen, slopes, means, mean = take(paths, plan[0])
            slopes, grain = take(slopes, plan[1]), plan[2]
            form, column = jnp.divmod(chosen, len(X))
            rounds = (form == _LOG) & (grain > 0)
            rounded = jnp.clip(
                jnp.round(slopes * grain) / grain, -MAX_EXPONENT // 2, MAX_EXPONENT // 2
            )
            slopes = jnp.where(rounds, rounded, slopes)
            form = jnp.where(slopes == 0, _NOTHING, jnp.where(rounds, _ROUNDED, form))
            scale = jnp.where(y.sum() < 0, -1, 1) * jnp.exp(mean - slopes @ means)
            return _product(scale, form, column, slopes, settings.nodes, settings.constants)

        return map_over(build, jnp.asarray(_PLANS)), paths[0][1]

    (tree, values), chosen = kernel(trees, problem.task.native(settings))(
        features, target, y, weights, handicaps
    )
    taken = (chosen >= 0)[:, None] & (chosen[:, None] % len(X) == indices(len(X)))
    relevance = jnp.max(taken * (FACTORS - indices(FACTORS))[:, None], axis=0)
    return Candidate(tree, values, problem.noises[_PLANS[:, 0] // 2]), relevance


def _select(features: Array, target: Array, weight: Array, handicap: Array) -> tuple[Array, ...]:
    """Forward selection: the features in order, the slopes after each, and the weighted means."""
    means, mean = features @ weight**2 / (weight @ weight), target @ weight**2 / (weight @ weight)
    centred, target = (features - means[:, None]) * weight, (target - mean) * weight
    ones = jnp.ones_like(target)
    whole = centred**2 @ ones

    def step(k: Array, carry: Any) -> Any:
        rest, chosen = carry
        length = rest**2 @ ones
        gain = jnp.where(length > 1e-9 * whole, handicap * (rest @ target) ** 2 / length, 0)
        best = jnp.argmax(gain)
        unit = finite(take(rest, best) * lax.rsqrt(take(length, best))) * (gain.max() > 0)
        return rest - (rest @ unit)[:, None] * unit, put(
            chosen, k, jnp.where(gain.max() > 0, best, -1)
        )

    _, chosen = lax.fori_loop(0, FACTORS, step, (centred, jnp.zeros(FACTORS, jnp.int32)))
    design = gather(centred, chosen) * (chosen >= 0)[:, None]
    matrix = map_over(lambda row: design @ row, design)

    def slopes(count: Array) -> Array:
        first = indices(FACTORS) < count
        return solve(matrix * first * first[:, None], (design @ target)[:, None], 1e-12, count)[
            :, 0
        ]

    return chosen, map_over(slopes, indices(FACTORS + 1)), gather(means, chosen), mean


def _product(
    scale: Array, form: Array, column: Array, slopes: Array, nodes: int, count: int
) -> tuple[Tree, Array]:
    """Spell `scale` times the factors, as many of them as fit."""
    op, arg = gather(_FORMS, form)
    halves = jnp.round(2 * slopes).astype(jnp.int32)[:, None]
    rounded = (op == POWER) & (arg == 0)
    arg = jnp.where(rounded, halves, jnp.where(op == VARIABLE, column[:, None], arg))
    op = jnp.where(rounded, power_node(halves)[0], op)
    room = jnp.cumsum((op != PAD).sum(1)) < nodes
    room &= jnp.cumsum((op == CONSTANT).sum(1)) < count
    op, arg = (
        jnp.hstack([CONSTANT, (op * room[:, None]).ravel(), PAD]),
        jnp.hstack([0, arg.ravel(), 0]),
    )
    values = jnp.hstack([scale, jnp.repeat(slopes, _FORMS.op.shape[1]), 0])
    arg = jnp.where(op == CONSTANT, jnp.cumsum(op == CONSTANT) - 1, arg)
    tree = gather(Tree(op.astype(jnp.int32), arg.astype(jnp.int32)), compact(op != PAD, nodes))
    return tree, gather(values, compact(op == CONSTANT, count))
