"""The screen's misfit: -2 log likelihood under fixed weights, with the noise level estimated.

It stands in for `models.likelihood` inside compiled code, where thousands of fits are compared.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxsr.expressions.arrays import Index
from jaxsr.expressions.loops import take
from jaxsr.models.likelihood import RESOLUTION
from jaxsr.search.dimensions import Units

CONSTANT_NOISE, PROPORTIONAL_NOISE = range(2)
PROPORTIONAL_COST = 4.0  # odds of seven to one on constant noise, until the likelihood has its say


class Evidence(NamedTuple):
    """How much the rows in use can tell. Weights must have a geometric mean of 1 / the target's."""

    rows: Float[Array, ""]
    independent: Float[Array, ""]  # rows that repeat exactly count once
    rounding: Float[Array, " noises"]  # the weighted variance of the target's last written digit
    variation: Float[Array, ""]  # the target's range over its size, and at most 1
    columns: Float[Array, ""]
    priced: Float[Array, ""]  # the rows that set a constant's price
    units: Units | None = None


def misfit(evidence: Evidence, loss: Array, noise: Index, absolute: bool) -> Array:
    """-2 log likelihood, up to a term that is the same for every formula and noise model."""
    mean = loss / evidence.rows
    rounding = take(evidence.rounding, noise)
    variance = mean**2 if absolute else mean
    # Dividing by the measured values caps a useless formula's loss at that of predicting zero.
    # Noise in proportion to such a prediction could never have given the data.
    hopeless = -4 * jnp.log1p(-(jnp.minimum(variance, 0.999) ** 2)) * noise
    rounding = rounding * 3 / 4 if absolute else rounding
    # Below the rounding a fit gains only by following it, unless the numbers are in fact exact.
    variance = jnp.where(variance < 1e-6 * rounding, variance, jnp.maximum(variance, rounding))
    exact = jnp.maximum(RESOLUTION * evidence.variation, 30 * jnp.finfo(loss.dtype).eps)
    # The noise level is estimated too, which takes a small table's word for less.
    weight = evidence.independent**2 / (evidence.independent + 2)
    return (
        weight * (jnp.log(jnp.maximum(variance, exact**2)) + hopeless) + PROPORTIONAL_COST * noise
    )
