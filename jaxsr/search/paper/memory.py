"""What the paper's optimiser remembers from round to round, and notes within one."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float

from jaxsr.runtime.compiled import serialisable


class HeapMemory(NamedTuple):
    """The GP's observations, the newest first, and which of the pool's trees have been used."""

    score: Float[Array, " remembered"]  # NaN for an empty place; infinite for a failed tree
    latents: Float[Array, "remembered latent"]
    tried: Bool[Array, " pool"]


class HeapNotes(NamedTuple):
    """Where this round's proposals lie, and the new record of the pool."""

    latents: Float[Array, "proposals latent"]
    tried: Bool[Array, " pool"]


serialisable(HeapMemory, HeapNotes)
