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

from jaxsr.fitting.guess import guess
from jaxsr.fitting.linearisation import finite, linearise, prepare
from jaxsr.fitting.objective import Bounds, Objective
from jaxsr.latent.grammar import LENGTH, SLOTS, to_tree
from jaxsr.latent.prior import MAX_CONSTANTS
from jaxsr.trees.interpreter import blank_tape, evaluate
from jaxsr.trees.loops import indices, map_over

ROWS = 128
PROBES = 256
GUESSES = 4
NOISE = 3e-4  # the share of a probe's variance below which a better fit no longer counts


def label(tokens: np.ndarray, chances: np.ndarray, dimensions: int, seed: int) -> np.ndarray:
    """Each tree's behaviour: the leading principal components of its log loss on the probes."""
    rng = np.random.default_rng(seed)
    X = jnp.asarray(rng.uniform(0.05, 3.0, (SLOTS, ROWS)))
    probes = _probes(tokens[rng.choice(len(tokens), 2 * PROBES, p=chances)], X, rng)
    draws = jnp.asarray(rng.uniform(size=(GUESSES, 3, LENGTH)))
    losses = jax.jit(partial(map_over, partial(_losses, X, probes, draws)))
    table = np.concatenate([losses(part) for part in np.array_split(tokens, 64)])
    table -= chances @ table
    variances, axes = np.linalg.eigh(table.T @ (chances[:, None] * table))
    variances, axes = variances[::-1][:dimensions], axes[:, ::-1][:, :dimensions]
    # Half whitened: the first axes say mainly which slots are used, and would drown the rest.
    labels = table @ axes / variances**0.25
    return labels / np.sqrt(chances @ labels**2).mean()


def _probes(tokens: np.ndarray, X: Array, rng: np.random.Generator) -> Float[Array, "probes rows"]:
    """Laws of the prior at random constants, with unit variance, that no few rows dominate."""

    def values(tokens: Array, draws: Array) -> Array:
        tree = to_tree(tokens, indices(SLOTS))
        return evaluate(tree, guess(tree, X, jnp.zeros(()), draws, MAX_CONSTANTS), X)[0]

    draws = rng.uniform(size=(len(tokens), 3, LENGTH))
    y = np.asarray(jax.jit(partial(map_over, values))(tokens, draws))
    y = y[np.isfinite(y).all(axis=1) & (np.abs(y).max(axis=1) < 1e9)]
    y = y[np.ptp(y, axis=1) > 0]
    y = y / y.std(axis=1, keepdims=True)
    return jnp.asarray(y[np.ptp(y, axis=1) < 8][:PROBES])


def _losses(X: Array, probes: Array, draws: Array, tokens: Array) -> Float[Array, " probes"]:
    """The log residual of each probe off the tree's tangent space, at the best of a few guesses."""
    tree = to_tree(tokens, indices(SLOTS))
    objective = Objective(
        X[None],
        jnp.zeros((1, ROWS)),
        jnp.ones((1, 1, ROWS)),
        jnp.int32(1),
        Bounds.none(MAX_CONSTANTS),
    )
    program, tape = prepare(tree), blank_tape(tree, X)

    def left(draws: Array) -> Array:
        constants = guess(tree, X, jnp.zeros(()), draws, MAX_CONSTANTS)
        at = linearise(objective, program, constants, 0, 0, (tape, tape))
        tangents = finite(at.jacobian / jnp.linalg.norm(at.jacobian, axis=1, keepdims=True))
        along = tangents @ probes.T
        matrix = tangents @ tangents.T + 1e-6 * jnp.eye(MAX_CONSTANTS)
        return jnp.sum(probes**2, axis=1) - jnp.sum(along * jnp.linalg.solve(matrix, along), axis=0)

    return jnp.log(jnp.clip(map_over(left, draws).min(axis=0) / ROWS, 0, 2) + NOISE)
