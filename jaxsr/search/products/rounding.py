"""Round fitted exponents to the values that laws have, the surest first.

The exponents are correlated, so each one that is fixed moves the others and narrows their spread.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.loops import indices, take
from jaxsr.expressions.traits import mix
from jaxsr.models.linearisation import finite, solve
from jaxsr.search.prior import PRIOR

_COSTS = dict(PRIOR.product_exponents)
GRID = np.array(sorted({*_COSTS, *(-e for e in _COSTS)}), np.float32)
COSTS = np.array([_COSTS[abs(e)] for e in GRID.tolist()], np.float32)
SPREAD = 3.0  # of an exponent that the data says nothing of


def cost_of(exponents: Any) -> Any:
    """Of each exponent; infinite for one that is not on the grid."""
    return np.where(exponents[..., None] == GRID, COSTS, np.inf).min(axis=-1)


def round_some(
    values: Float[Array, " unknowns"],
    free: Bool[Array, " unknowns"],
    precision: Float[Array, "unknowns unknowns"],
    is_exponent: Any,
    width: Array,
    salt: Array,
) -> tuple[Array, Array]:
    """Fix the sure exponents and one more, and return the values and what is left free.

    The `salt` shakes up the costs, so that a repeat tries other roundings.
    """
    size = len(values)
    matrix = jnp.where(
        free[:, None] & free, precision + jnp.diag(is_exponent / np.float32(SPREAD**2)), 0
    )
    covariance = finite(solve(matrix, jnp.eye(size, dtype="f4"), np.float32(2e-6), width))
    draws = mix(salt + indices(len(GRID) * size)).astype("f4").reshape(-1, size) / 2**32
    costs = COSTS[:, None] + 4 * draws

    def fix(state: Any) -> Any:
        values, free, covariance, _ = state
        variance = jnp.maximum(jnp.diagonal(covariance), 1e-10)
        scores = (values - GRID[:, None]) ** 2 / (variance + 1e-3) + costs
        least = scores.min(0)
        margin = (
            jnp.where(scores > least, scores, jnp.inf).min(0)
            - least
            - jnp.maximum(least - 8, 0) / 2
        )
        place = jnp.argmax(jnp.where(free & is_exponent, jnp.nan_to_num(margin), -jnp.inf))
        rounded = take(GRID, jnp.argmin(take(scores.T, place)))
        along, shift = (
            take(covariance, place) / take(variance, place),
            rounded - take(values, place),
        )
        moves, here = along * shift * free, indices(size) == place
        scaled = values * jnp.exp(jnp.clip(finite(moves / values), -1, 1))
        values = jnp.where(here, rounded, jnp.where(is_exponent, values + moves, scaled))
        covariance -= along[:, None] * take(covariance, place)
        # After a long move the normal equations no longer hold.
        return values, free & ~here, covariance, jnp.abs(moves * is_exponent).max() < 0.25

    state = values, free, covariance, jnp.array(True)
    return lax.while_loop(lambda s: s[3] & (s[1] & is_exponent).any(), fix, state)[:2]
