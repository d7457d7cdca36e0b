"""What a search carries from round to round, and what a lane reports of one."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, Int, UInt32

from jaxsr.expressions.postfix import Tree
from jaxsr.runtime.compiled import serialisable
from jaxsr.search.archive import Archive, Candidate, Scored
from jaxsr.search.latent.memory import Memory
from jaxsr.search.screening import Batch, Outcome


class State(NamedTuple):
    key: UInt32[Array, "2"]
    archive: Archive
    memory: Memory
    seen: UInt32[Array, " seen"]  # the keys of fitted candidates, each at its remainder
    round: Int[Array, ""]
    evaluations: Int[Array, ""]
    best: Float[Array, ""]  # the score at the last real gain,
    stalled: Float[Array, ""]  # and the rounds since, each weighed by how convincing the best is


class Report(NamedTuple):
    """What one lane did in a round."""

    batch: Batch
    outcome: Outcome
    memory: Memory  # with its notes on this round's proposals


serialisable(Archive, Batch, Candidate, Memory, Outcome, Scored, State, Tree)
