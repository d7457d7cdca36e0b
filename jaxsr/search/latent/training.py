"""Training the VAE, and choosing the pool of latents that the optimiser starts from."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxsr.search.latent import vae
from jaxsr.search.latent.behaviour import label
from jaxsr.search.latent.grammar import SLOTS, WORDS, to_tree, tokenise
from jaxsr.search.latent.prior import draw_laws
from jaxsr.search.latent.space import Space

BATCH = 256
BETA = 0.02  # the weight of the KL divergence; low, as exact spelling matters more than sampling
BEHAVIOUR_WEIGHT = 2.0
FLATTENING = 0.6  # a power on each law's count, or the few simplest would fill every batch
PEAK_RATE = 3e-3
LAST_RATE = 2e-5

Figures = dict[str, Array]


def train(
    draws: int, steps: int, pool: int, seed: int = 0, report: Callable[[str], None] = print
) -> Space:
    """Train on `draws` laws from the prior, and keep the `pool` likeliest with their latents."""
    laws, counts = zip(*draw_laws(draws, seed).most_common(), strict=True)
    tokens = np.stack([tokenise(law.split()) for law in laws]).astype(np.int32)
    chances = np.power(counts, FLATTENING) / np.power(counts, FLATTENING).sum()
    trees = jax.vmap(to_tree, (0, None))(jnp.asarray(tokens), jnp.arange(SLOTS))
    with jax.enable_x64(True):
        labels = label(trees, SLOTS, chances, vae.BEHAVIOUR, seed).astype(np.float32)
    report(f"{len(laws)} different trees labelled")

    schedule = optax.warmup_cosine_decay_schedule(
        0, PEAK_RATE, steps // 50 + 1, steps + 1, LAST_RATE
    )
    optimiser = optax.chain(optax.clip_by_global_norm(5.0), optax.adamw(schedule, b2=0.98))
    parameters = vae.initialise(jax.random.key(seed))
    moments = optimiser.init(parameters)
    update = jax.jit(partial(_update, optimiser))
    rng = np.random.default_rng(seed)
    cumulative = np.cumsum(chances)[:-1]
    for step in range(steps):
        batch = np.searchsorted(cumulative, rng.uniform(size=BATCH))
        noise = rng.standard_normal((BATCH, vae.LATENT), np.float32)
        parameters, moments, parts = update(
            parameters, moments, tokens[batch], labels[batch], noise
        )
        if step % 500 == 0 or step == steps - 1:
            report(f"step {step}: " + ", ".join(f"{k} {float(v):.3f}" for k, v in parts.items()))

    latents = np.asarray(vae.encode(parameters, tokens[:pool])[0])
    return Space(parameters, tokens[:pool], latents, chances[:pool].astype(np.float32))


def _update(
    optimiser: optax.GradientTransformation,
    parameters: vae.Parameters,
    moments: optax.OptState,
    *batch: Array,
) -> tuple[vae.Parameters, optax.OptState, Figures]:
    gradient, parts = jax.grad(_loss, has_aux=True)(parameters, *batch)
    changes, moments = optimiser.update(gradient, moments, parameters)
    return optax.apply_updates(parameters, changes), moments, parts


def _loss(
    parameters: vae.Parameters, tokens: Array, labels: Array, noise: Array
) -> tuple[Array, Figures]:
    """The loss of a beta-VAE, plus the squared error of the coordinates for behaviour."""
    mean, log_variance = vae.encode(parameters, tokens)
    latents = mean + jnp.exp(log_variance / 2) * noise
    _, logits = vae.decode(parameters, latents, jnp.ones(len(WORDS), bool), teacher=tokens)
    spelling = optax.softmax_cross_entropy_with_integer_labels(logits, tokens).sum(1).mean()
    divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(1).mean() / 2
    behaviour = ((mean[:, : vae.BEHAVIOUR] - labels) ** 2).sum(1).mean()
    exact = (logits.argmax(2) == tokens).all(1).mean()
    parts = {"spelling": spelling, "KL": divergence, "behaviour": behaviour, "exact": exact}
    return spelling + BETA * divergence + BEHAVIOUR_WEIGHT * behaviour, parts
