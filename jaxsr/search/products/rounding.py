"""Round fitted exponents, the surest first.

The exponents are correlated, so each one that is fixed moves the others and narrows their spread.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.loops import indices, take
from jaxsr.expressions.traits import mix
from jaxsr.models.linearisation import finite, solve
from jaxsr.search.prior import PRIOR

_PRICE_OF_SIZE = dict(PRIOR.product_exponents)
GRID = np.array(sorted({*_PRICE_OF_SIZE, *(-size for size in _PRICE_OF_SIZE)}), np.float32)
PRICES = np.array([_PRICE_OF_SIZE[abs(exponent)] for exponent in GRID.tolist()], np.float32)

SPREAD = 3.0  # the standard deviation of an exponent that the data says nothing of
LEAST_VARIANCE = 1e-3  # of any exponent, since the skeleton may be only nearly right
PRICE_JITTER = 4  # the range of the random shifts in the prices
POOR_ROUNDING = 8  # a score past which even the best grid point is in doubt
LONG_MOVE = 0.25  # in an exponent, after which the normal equations no longer hold
RIDGE = 2e-6  # for float32


class _Rounding(NamedTuple):
    values: Float[Array, " unknowns"]
    free: Bool[Array, " unknowns"]
    covariance: Float[Array, "unknowns unknowns"]
    still_linear: Bool[Array, ""]


def cost_of(exponents: np.ndarray) -> np.ndarray:
    """The price of each exponent; infinite for one that is not on the grid."""
    return np.where(exponents[..., None] == GRID, PRICES, np.inf).min(axis=-1)


def round_some(
    values: Float[Array, " unknowns"],
    free: Bool[Array, " unknowns"],
    precision: Float[Array, "unknowns unknowns"],
    is_exponent: np.ndarray,
    width: Array,
    salt: Array,
) -> tuple[Array, Array]:
    """Fix exponents until one moves the others far. Return the values and what is left free.

    The first `width` unknowns are in use. `salt` seeds random shifts in the prices, so that a
    repeat tries other roundings.
    """
    size = len(values)
    precision += jnp.diag(is_exponent / np.float32(SPREAD**2))
    precision = jnp.where(free[:, None] & free, precision, 0)
    covariance = finite(solve(precision, jnp.eye(size, dtype="f4"), np.float32(RIDGE), width))
    draws = mix(salt + indices(len(GRID) * size)).astype("f4").reshape(-1, size) / 2**32
    prices = PRICES[:, None] + PRICE_JITTER * draws

    def fix_surest(state: _Rounding) -> _Rounding:
        values, free, covariance, _ = state
        variance = jnp.maximum(jnp.diagonal(covariance), 1e-10)
        scores = (values - GRID[:, None]) ** 2 / (variance + LEAST_VARIANCE) + prices
        best = scores.min(0)
        second_best = jnp.where(scores > best, scores, jnp.inf).min(0)
        sureness = second_best - best - jnp.maximum(best - POOR_ROUNDING, 0) / 2
        place = jnp.argmax(jnp.where(free & is_exponent, jnp.nan_to_num(sureness), -jnp.inf))
        rounded = take(GRID, jnp.argmin(take(scores.T, place)))

        # Condition the others on it. A scale moves by a factor, and so keeps its sign.
        regression = take(covariance, place) / take(variance, place)
        moves = regression * (rounded - take(values, place)) * free
        scaled = values * jnp.exp(jnp.clip(finite(moves / values), -1, 1))
        is_fixed = indices(size) == place
        return _Rounding(
            jnp.where(is_fixed, rounded, jnp.where(is_exponent, values + moves, scaled)),
            free & ~is_fixed,
            covariance - regression[:, None] * take(covariance, place),
            jnp.abs(moves * is_exponent).max() < LONG_MOVE,
        )

    def goes_on(state: _Rounding) -> Array:
        return state.still_linear & (state.free & is_exponent).any()

    end = lax.while_loop(goes_on, fix_surest, _Rounding(values, free, covariance, jnp.array(True)))
    return end.values, end.free
