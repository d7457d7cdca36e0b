"""The variational autoencoder between trees and latent vectors.

The first `BEHAVIOUR` coordinates of a latent are trained to equal the tree's behaviour labels. The
others are free to hold the rest of its spelling.
"""

from typing import cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int

from jaxsr.search.latent.grammar import END, LENGTH, WORDS, height_after, next_words

LATENT = 40
BEHAVIOUR = 16

Parameters = dict[str, Array]  # by path, such as encoder/params/Dense_0/kernel
Carry = tuple[Array, Array, Array]  # the decoder's state, the last word and the stack's height


class Encoder(nn.Module):
    """Convolutions read the postfix string's phrases; a dense layer puts them together."""

    @nn.compact
    def __call__(self, tokens: Int[Array, "trees length"]) -> tuple[Array, Array]:
        x = nn.Embed(len(WORDS), 12)(tokens)
        window = jnp.pad(x, ((0, 0), (3, 3), (0, 0)))
        x = jnp.concatenate([window[:, i : i + LENGTH : 2] for i in range(8)], axis=-1)
        phrases = nn.relu(nn.Dense(96)(x))
        placed = nn.Dense(24)(phrases).reshape(len(tokens), -1)
        x = nn.relu(nn.Dense(256)(jnp.hstack([placed, phrases.mean(1), phrases.max(1)])))
        x = x + nn.relu(nn.Dense(256)(x))
        return nn.Dense(LATENT)(x), nn.Dense(LATENT)(x) - 4


class Decoder(nn.Module):
    """A recurrent network that writes a word at a time, from the latent and the stack height."""

    width: int = 128

    def setup(self) -> None:
        self.hidden = nn.Dense(256)
        self.context = nn.Dense(4 * self.width)
        self.word = nn.Embed(len(WORDS), 3 * self.width)
        self.height = nn.Embed(8, 3 * self.width)
        self.recurrence = nn.Dense(3 * self.width)
        self.logits = nn.Dense(len(WORDS))

    def begin(self, latents: Float[Array, "trees latent"]) -> tuple[Array, Array]:
        """The first state, and the latent's share of every step's gates."""
        context = self.context(nn.relu(self.hidden(latents)))
        return jnp.tanh(context[:, : self.width]), context[:, self.width :]

    def step(self, state: Array, context: Array, word: Array, height: Array) -> tuple[Array, Array]:
        """A gated recurrent unit, with its inputs' products taken out of the loop."""
        inputs = context + self.word(word) + self.height(jnp.minimum(height, 7))
        r, u, c = jnp.split(inputs, 3, -1)  # the reset gate, the update gate and the candidate
        R, U, C = jnp.split(self.recurrence(state), 3, -1)
        update = nn.sigmoid(u + U)
        state = update * state + (1 - update) * jnp.tanh(c + nn.sigmoid(r + R) * C)
        return state, self.logits(state)

    def __call__(self, latents: Array, word: Array) -> tuple[Array, Array]:
        return self.step(*self.begin(latents), word, word)


def initialise(key: Array) -> Parameters:
    """Random weights."""
    first, second = jax.random.split(key)
    tokens = jnp.zeros((1, LENGTH), jnp.int32)
    weights = {
        "encoder": Encoder().init(first, tokens),
        "decoder": Decoder().init(second, jnp.zeros((1, LATENT), jnp.float32), tokens[:, 0]),
    }
    return flatten_dict(weights, sep="/")


def encode(parameters: Parameters, tokens: Int[ArrayLike, "trees length"]) -> tuple[Array, Array]:
    """The mean and the log variance of each tree's latent."""
    weights = unflatten_dict(parameters, sep="/")["encoder"]
    return cast(tuple[Array, Array], Encoder().apply(weights, tokens))


def decode(
    parameters: Parameters,
    latents: Float[Array, "trees latent"],
    allowed: Bool[Array, " words"],
    noise: Float[Array, "length trees words"] | None = None,
    teacher: Int[Array, "trees length"] | None = None,
) -> tuple[Int[Array, "trees length"], Float[Array, "trees length words"]]:
    """Write the likeliest valid word at each step, and return the words and their logits.

    Gumbel `noise` turns that into sampling. Training gives the true words as the `teacher`.
    """
    decoder = Decoder()
    weights = unflatten_dict(parameters, sep="/")["decoder"]
    state, context = decoder.apply(weights, latents, method="begin")

    def write(
        carry: Carry, inputs: tuple[Array, Array | None, Array | None]
    ) -> tuple[Carry, tuple[Array, Array]]:
        state, word, height = carry
        position, noise, taught = inputs
        stepped = decoder.apply(weights, state, context, word, height, method="step")
        state, logits = cast(tuple[Array, Array], stepped)
        valid = jax.vmap(next_words, (0, 0, None))(height, word, position) & allowed[None]
        logits = jnp.where(valid, logits if noise is None else logits + noise, -1e9)
        word = logits.argmax(axis=1).astype(jnp.int32) if taught is None else taught
        return (state, word, height + height_after(word)), (word, logits)

    start = state, jnp.full(len(latents), END, jnp.int32), jnp.zeros(len(latents), jnp.int32)
    inputs = jnp.arange(LENGTH), noise, None if teacher is None else teacher.T
    words, logits = lax.scan(write, start, inputs)[1]
    return words.T, logits.swapaxes(0, 1)
