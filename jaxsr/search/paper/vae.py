"""The paper's VAE (its section IV-A), whose decoder says what is in each place of a heap."""

from typing import cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jaxtyping import ArrayLike, Float, Int

EMBEDDING = 10
HIDDEN = 256


class Encoder(nn.Module):
    words: int
    latent: int

    @nn.compact
    def __call__(self, tokens: Array) -> tuple[Array, Array]:
        embedded = nn.Embed(self.words, EMBEDDING, nn.initializers.normal(1), name="embed")
        x = jax.nn.one_hot(tokens, self.words, dtype=jnp.float32) @ embedded.embedding
        x = nn.relu(nn.Dense(HIDDEN)(x.reshape(len(tokens), -1)))
        return nn.Dense(self.latent, name="mean")(x), nn.Dense(self.latent)(x)


class Decoder(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, latents: Array) -> Array:
        return nn.Dense(self.outputs, name="logits")(nn.relu(nn.Dense(HIDDEN)(latents)))


def initialise(key: Array, places: int, words: int, latent: int) -> dict[str, Array]:
    first, second = jax.random.split(key)
    weights = {
        "encoder": Encoder(words, latent).init(first, jnp.zeros((1, places), jnp.int32)),
        "decoder": Decoder(places * words).init(second, jnp.zeros((1, latent), jnp.float32)),
    }
    return flatten_dict(weights, sep="/")


def encode(
    parameters: dict[str, Array], tokens: Int[ArrayLike, "trees places"]
) -> tuple[Array, Array]:
    """The mean and the log variance of each heap's latent."""
    sizes = (len(parameters[f"encoder/params/{n}"]) for n in ("embed/embedding", "mean/bias"))
    weights = unflatten_dict(parameters, sep="/")["encoder"]
    return cast(tuple[Array, Array], Encoder(*sizes).apply(weights, tokens))


def decode(
    parameters: dict[str, Array], latents: Float[Array, "trees latent"]
) -> Float[Array, "trees places words"]:
    """The logits, of which the argmax need not be a valid tree."""
    decoder = Decoder(len(parameters["decoder/params/logits/bias"]))
    logits = cast(Array, decoder.apply(unflatten_dict(parameters, sep="/")["decoder"], latents))
    return logits.reshape(len(latents), -1, len(parameters["encoder/params/embed/embedding"]))
