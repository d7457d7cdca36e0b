"""What a search carries from round to round, and what one lane reports of a round."""

from typing import NamedTuple

import jax
from jax import Array
from jaxtyping import Float, Int, PyTree, UInt32

from jaxsr.expressions.postfix import Tree
from jaxsr.runtime.compiled import serialisable
from jaxsr.search.archive import Archive, Candidate, Scored
from jaxsr.search.screening import Batch, Outcome

SEEN = 2**15  # places in the hash table of fitted candidates


class State(NamedTuple):
    key: UInt32[Array, "2"]
    archive: Archive
    memories: dict[str, PyTree]  # each proposer's own, by its name
    seen: UInt32[Array, " seen"]  # the keys of fitted candidates, each at its remainder
    round: Int[Array, ""]
    evaluations: Int[Array, ""]
    best: Float[Array, ""]  # the score at the last real gain
    stalled: Float[Array, ""]  # the rounds since that gain, each with its stall weight

    def random_key(self, salt: Array) -> Array:
        """A random key that depends on the seed and on `salt`."""
        return jax.random.fold_in(jax.random.wrap_key_data(self.key, impl="threefry2x32"), salt)

    def remembering(self, name: str, memory: PyTree) -> "State":
        """The state with one proposer's memory replaced."""
        return self._replace(memories=self.memories | {name: memory})


class Report(NamedTuple):
    """What one lane asked for in a round, and how that scored."""

    batch: Batch
    outcome: Outcome
    notes: PyTree  # from the proposer's `ask`, for its `tell`


serialisable(Archive, Batch, Candidate, Outcome, Scored, State, Tree)
