"""Labels that say what a tree can do rather than how it is spelt.

Every tree is fitted to the same random probe functions. Trees that fit the same probes well will
also fit a user's data alike, which is what lets a GP over these labels generalise.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxsr.expressions.interpreter import blank_tape, evaluate
from jaxsr.expressions.loops import gather, map_over
from jaxsr.expressions.postfix import Tree
from jaxsr.fit.initial_values import guess
from jaxsr.models.linearisation import finite, linearise, prepare
from jaxsr.models.objective import Bounds, Objective

ROWS = 128
PROBES = 256
GUESSES = 4
NOISE = 3e-4  # the share of a probe's variance below which a better fit no longer counts
WORST = 2  # and the share that a fit which fails is given
MOST_RANGE = 8  # of a probe, in standard deviations, or a few rows would decide every fit


def label(trees: Tree, columns: int, chances: np.ndarray, dimensions: int, seed: int) -> np.ndarray:
    """Each tree's behaviour: the leading principal components of its log loss on the probes."""
    rng = np.random.default_rng(seed)
    X = jnp.asarray(rng.uniform(0.05, 3.0, (columns, ROWS)))
    probes = _probes(gather(trees, rng.choice(len(chances), 2 * PROBES, p=chances)), X, rng)
    draws = jnp.asarray(rng.uniform(size=(GUESSES, 3, trees.op.shape[1])))
    losses = jax.jit(partial(map_over, partial(_losses, X, probes, draws)))
    table = np.concatenate(
        [losses(gather(trees, part)) for part in np.array_split(np.arange(len(chances)), 64)]
    )
    table -= chances @ table
    variances, axes = np.linalg.eigh(table.T @ (chances[:, None] * table))
    variances = variances[::-1][:dimensions]
    axes = axes[:, ::-1][:, :dimensions]
    # Half whitened: the first axes say mainly which slots are used, and would drown the rest.
    labels = table @ axes / variances**0.25
    return labels / np.sqrt(chances @ labels**2).mean()


def _room(tree: Tree) -> int:
    """How many constants a tree of that length can hold."""
    return len(tree.op) // 2


def _probes(trees: Tree, X: Array, rng: np.random.Generator) -> Float[Array, "probes rows"]:
    """Laws of the prior at random constants, with unit variance, that no few rows dominate."""

    def values(tree: Tree, draws: Array) -> Array:
        return evaluate(tree, guess(tree, X, jnp.zeros(()), draws, _room(tree)), X)[0]

    draws = rng.uniform(size=(len(trees.op), 3, trees.op.shape[1]))
    y = np.asarray(jax.jit(partial(map_over, values))(trees, draws))
    y = y[np.isfinite(y).all(axis=1) & (np.abs(y).max(axis=1) < 1e9)]
    y = y[np.ptp(y, axis=1) > 0]
    y = y / y.std(axis=1, keepdims=True)
    return jnp.asarray(y[np.ptp(y, axis=1) < MOST_RANGE][:PROBES])


def _losses(X: Array, probes: Array, draws: Array, tree: Tree) -> Array:
    """The log residual of each probe off the tree's tangent space, at the best of a few guesses."""
    objective = Objective(
        X[None],
        jnp.zeros((1, ROWS)),
        jnp.ones((1, 1, ROWS)),
        jnp.int32(1),
        Bounds.none(_room(tree)),
    )
    program = prepare(tree)
    tape = blank_tape(tree, X)

    def losses(draws: Array) -> Array:
        constants = guess(tree, X, jnp.zeros(()), draws, _room(tree))
        at = linearise(objective, program, constants, 0, 0, (tape, tape))
        tangents = jnp.vstack([at.jacobian, at.residual])  # its own values stand for a prefactor
        tangents = finite(tangents / jnp.linalg.norm(tangents, axis=1, keepdims=True))
        along = tangents @ probes.T
        matrix = tangents @ tangents.T + 1e-6 * jnp.eye(len(tangents))
        return jnp.sum(probes**2, axis=1) - jnp.sum(along * jnp.linalg.solve(matrix, along), axis=0)

    least = jnp.fmin(map_over(losses, draws), WORST * ROWS).min(axis=0)
    return jnp.log(jnp.clip(least / ROWS, 0, WORST) + NOISE)
