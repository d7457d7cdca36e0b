"""Train the paper's VAE on random valid heaps, as it is or with coordinates for behaviour."""

from collections.abc import Collection
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxsr.errors import InputError
from jaxsr.expressions import heap
from jaxsr.expressions.loops import gather
from jaxsr.expressions.operators import ARITY, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.search.latent.behaviour import label
from jaxsr.search.latent.training import BEHAVIOUR_WEIGHT, Figures
from jaxsr.search.latent.vae import Parameters
from jaxsr.search.paper import vae
from jaxsr.search.paper.space import HeapSpace, vocabulary

BATCH = 512
BETA = 0.05  # the weight of the KL divergence
RATE = 1e-3
BEHAVIOUR = 10  # coordinates
BRANCHING = 0.75  # the chance of an operator at a place that has room for one, below the root
TESTED = 2048  # heaps that are held back from training
POOL = 16_384

Trained = tuple[Parameters, optax.OptState]


def train(
    columns: int,
    operators: Collection[str],
    depth: int = 3,
    latent: int = 15,
    behaviour: bool = False,
    trees: int = 25_600,
    epochs: int = 100,
    seed: int = 0,
) -> tuple[HeapSpace, dict[str, float]]:
    """The space, and its losses and share of exact reconstructions on further random heaps.

    With `behaviour` it has ten more coordinates, which learn what each tree can fit.
    """
    limits = {"columns": (columns, 32), "depth": (depth, 4), "latent": (latent, 256)}
    limits |= {"trees": (trees, 10**6), "epochs": (epochs, 10**4)}
    for name, (value, most) in limits.items():
        if value not in range(1, most + 1):
            raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
    words = vocabulary(columns, operators)
    rng = np.random.default_rng(seed)
    extra = BEHAVIOUR if behaviour else 0
    tokens = random_heaps(words, depth, trees + TESTED, rng)
    tested = tokens[-TESTED:]
    if len(tokens) > 4 * TESTED:  # a small grammar has too few heaps to hold any back
        tokens = tokens[:-TESTED]
    labels = np.zeros((len(tokens), 0), np.float32)
    if behaviour:
        postfix = jax.device_get(jax.vmap(heap.unfold)(gather(words, tokens)))
        chances = np.full(len(tokens), 1 / len(tokens))
        with jax.enable_x64(True):
            labels = label(postfix, columns, chances, extra, seed).astype(np.float32)

    optimiser = optax.adam(RATE)
    key = jax.random.key(seed)
    parameters = vae.initialise(key, tokens.shape[1], len(words.op), latent + extra)
    state = parameters, optimiser.init(parameters)
    epoch = jax.jit(partial(_epoch, optimiser))
    for _ in range(epochs):
        order = np.resize(rng.permutation(len(tokens)), (max(trees // BATCH, 1), BATCH))
        noise = rng.standard_normal((*order.shape, latent + extra), np.float32)
        state = epoch(state, (tokens[order], labels[order], noise))
    parameters, _ = state
    no_noise = np.zeros((len(tested), latent + extra), np.float32)
    _, figures = _loss(parameters, tested, no_noise[:, :0], no_noise)
    pool = tokens[:POOL]
    space = HeapSpace(
        parameters, words, pool, vae.encode(parameters, pool)[0], np.zeros(extra, "f4")
    )
    return space, {name: float(value) for name, value in figures.items()}


def random_heaps(words: Tree, depth: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` different heaps that satisfy Eq. 1-4, as tokens, in random order."""
    arity = ARITY[words.op]
    places = 2 ** (depth + 1) - 1
    leaves = np.flatnonzero(arity == 0)[1:]
    operators = np.flatnonzero(arity)
    tokens = np.zeros((3 * count, places), np.int32)
    for place in range(places):
        chance = 0 if place >= places // 2 else BRANCHING if place else 0.99
        drawn = (rng.choice(kind, len(tokens)) for kind in (operators, leaves))
        needed = arity[tokens[:, (place - 1) // 2]] >= 1 + place % 2 if place else True
        tokens[:, place] = needed * np.where(rng.uniform(size=len(tokens)) < chance, *drawn)
    tokens = tokens[(words.op[tokens] == VARIABLE).any(axis=1)]
    tokens = tokens[np.sort(np.unique(tokens, axis=0, return_index=True)[1])[:count]]
    return rng.permutation(tokens)


def _epoch(
    optimiser: optax.GradientTransformation, state: Trained, batches: tuple[Array, ...]
) -> Trained:
    def update(state: Trained, batch: tuple[Array, ...]) -> tuple[Trained, None]:
        parameters, moments = state
        gradient, _ = jax.grad(_loss, has_aux=True)(parameters, *batch)
        changes, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(parameters, changes), moments), None

    return lax.scan(update, state, batches)[0]


def _loss(
    parameters: Parameters,
    tokens: Array | np.ndarray,
    labels: Array | np.ndarray,
    noise: Array | np.ndarray,
) -> tuple[Array, Figures]:
    """Eq. 9, with both terms summed over a tree."""
    mean, log_variance = vae.encode(parameters, tokens)
    logits = vae.decode(parameters, mean + jnp.exp(log_variance / 2) * noise)
    truth = jax.nn.one_hot(tokens, logits.shape[2], dtype=logits.dtype)
    spelling = optax.softmax_cross_entropy(logits, truth).sum(1).mean()
    divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(1).mean() / 2
    behaviour = ((mean[:, : labels.shape[1]] - labels) ** 2).sum(1).mean()
    total = spelling + BETA * divergence
    exact = (logits.argmax(2) == tokens).all(1).mean()
    figures = {"reconstruction": spelling, "divergence": divergence, "total": total, "exact": exact}
    return total + BEHAVIOUR_WEIGHT * behaviour, figures
