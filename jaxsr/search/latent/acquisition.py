"""The logarithm of expected improvement, finite and accurate however unlikely the improvement."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

_TAIL = -3.0  # below which the continued fraction takes over
_TERMS = 40  # of it, enough for float64 from there on


def log_expected_improvement(mean: Array, deviation: Array, best: Array) -> Array:
    """LogEI for minimisation: `log(deviation * h(u))`, where `h(u) = pdf(u) + u * cdf(u)`.

    In the tail that sum cancels, and the usual remedy fails because `erfcx` is wrong in places.
    There Laplace's continued fraction `cdf(-t)/pdf(t) = 1/(t + r)`, with
    `r = 1/(t + 2/(t + 3/(t + ...)))`, gives `h = pdf(t) * r/(t + r)` with no subtraction.
    """
    u = (best - mean) / deviation
    # Each branch gets a harmless argument where it is not taken, which keeps the gradient finite.
    near = jnp.where(u > _TAIL, u, _TAIL)
    t = -jnp.where(u > _TAIL, _TAIL, u)
    # The fraction from its far end, as a ratio of two sums so that it takes one division.
    above = jnp.zeros_like(t)
    below = jnp.ones_like(t)
    inverse_square = 1 / t**2
    for term in range(_TERMS, 0, -1):
        above, below = term * inverse_square * below, below + above
    r = t * above / below
    tail = _log_density(t) + jnp.log(r / (t + r))
    direct = jnp.log(jnp.exp(_log_density(near)) + near * ndtr(near))
    return jnp.log(deviation) + jnp.where(u > _TAIL, direct, tail)


def _log_density(u: Array) -> Array:
    return -(u**2 + math.log(2 * math.pi)) / 2
