"""The words that the VAE reads and writes, and which of them may come next in a valid tree.

A word names one of a few variable slots, not a column, so one model serves tables of any width.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxsr.expressions.loops import gather
from jaxsr.expressions.operators import ARITY, CONSTANT, PAD, POW, VARIABLE
from jaxsr.expressions.postfix import Tree, spell

SLOTS = 4
LENGTH = 28
WORDS = (
    "pad x0 x1 x2 x3 c0 1 -1 + * ^-3 ^-2 ^-1 ^-0.5 ^0.5 ^1.5 ^2 ^3 ^4 "
    "pow exp log sin cos tanh asin atan abs"
).split()
VOCABULARY = spell(" ".join(WORDS))
END = WORDS.index("pad")

_GROWTH = (1 - ARITY[VOCABULARY.op]) * (VOCABULARY.op != PAD)


def tokenise(words: list[str]) -> np.ndarray:
    """Number a tree's words, padded to the model's length."""
    return np.array([*map(WORDS.index, words), *[END] * (LENGTH - len(words))], np.uint8)


def to_tree(tokens: Int[Array, " length"], columns: Int[Array, " slots"]) -> Tree:
    """The tree that tokens spell with `columns` in the slots, and a constant for each use."""
    op, arg = gather(VOCABULARY, tokens)
    arg = jnp.where(op == VARIABLE, gather(columns, arg), arg)
    return Tree(op, jnp.where(op == CONSTANT, jnp.cumsum(op == CONSTANT) - 1, arg).astype("i4"))


def from_tree(tree: Tree, columns: Int[Array, " slots"]) -> tuple[Array, Bool[Array, ""]]:
    """A tree's tokens, and whether it can be spelt at all with `columns` in the slots."""
    op = tree.op[:LENGTH, None]
    arg = tree.arg[:LENGTH, None]
    wanted = jnp.where(VOCABULARY.op == VARIABLE, gather(columns, VOCABULARY.arg), VOCABULARY.arg)
    matches = (op == VOCABULARY.op[None]) & ((arg == wanted[None]) | (op == CONSTANT) | (op == PAD))
    return matches.argmax(1), matches.any(1).all() & (tree.op[LENGTH:] == PAD).all()


def height_after(tokens: Array) -> Array:
    """By how much each token raises the evaluation stack."""
    return gather(_GROWTH.astype(np.int32), tokens)


def next_words(height: Array, previous: Array, position: Array) -> Bool[Array, " words"]:
    """The words after which the tree can still be finished in the positions that are left."""
    op = VOCABULARY.op
    after = height + _GROWTH
    fits = (height >= ARITY[op]) & (after - 1 <= LENGTH - 1 - position)
    fits &= (op != POW) | (gather(op, previous) == CONSTANT)
    ended = (position > 0) & (previous == END)
    return jnp.where(op == PAD, height == 1, fits & ~ended)
