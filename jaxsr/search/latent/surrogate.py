"""A Matern GP of the log loss over the latent space, padded so that it compiles once."""

from collections.abc import Callable

import gpjax as gpx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.search.latent.acquisition import log_expected_improvement

LENGTHSCALES = (2.0, 4.0, 8.0, 16.0)  # a grid, which is far cheaper than a fit in each round
NOISE = 0.25  # of the losses' spread: a fit's luck with its start is noise too


def acquisition(
    points: Float[Array, "points dimensions"],
    values: Float[Array, " points"],
    real: Bool[Array, " points"],
    noise: float = NOISE,
) -> Callable[[Float[Array, "latents dimensions"]], Float[Array, " latents"]]:
    """Condition on the real points, at the likeliest lengthscale, and return LogEI."""
    count = jnp.maximum(real.sum(), 1)
    values = jnp.where(real, values - jnp.sum(values, where=real) / count, 0)
    values = values / jnp.sqrt(jnp.sum(values**2) / count + 1e-12)
    # An enormous noise makes the GP ignore padding.
    likelihood = gpx.likelihoods.Gaussian(jnp.where(real, noise, 1e6).astype(values.dtype))
    data = gpx.Dataset(points.astype(values.dtype), values[:, None])

    def condition(lengthscale: Array):  # type: ignore[no-untyped-def]  # GPJax's posterior
        kernel = gpx.kernels.Matern52(lengthscale=lengthscale, variance=jnp.ones_like(lengthscale))
        prior = gpx.gps.Prior(kernel=kernel, mean_function=gpx.mean_functions.Zero())
        return (prior * likelihood).condition(data)

    lengthscales = jnp.asarray(LENGTHSCALES, values.dtype)
    evidence = lax.map(lambda scale: condition(scale).log_marginal_likelihood, lengthscales)
    posterior = condition(lengthscales[jnp.argmax(evidence)])

    def score(latents: Array) -> Array:
        belief = posterior(latents.astype(values.dtype), covariance="diagonal")
        deviation = jnp.sqrt(jnp.maximum(belief.variance, 1e-6))
        return log_expected_improvement(belief.mean, deviation, values.min())

    return score


def ascend(
    score: Callable[[Array], Array], points: Array, steps: int, rate: float, box: float = jnp.inf
) -> Array:
    """Climb LogEI by steps of one length, keeping every coordinate within `box` of zero."""

    def climb(_: Array, points: Array) -> Array:
        gradient = jax.grad(lambda points: score(points).sum())(points)
        length = jnp.linalg.norm(gradient, axis=1, keepdims=True) + 1e-12
        return jnp.clip(points + (rate * gradient / length).astype(points.dtype), -box, box)

    return lax.fori_loop(0, steps, climb, points)
