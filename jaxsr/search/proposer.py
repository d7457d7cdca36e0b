"""The protocol of a proposer, which supplies a search with candidates from inside compiled code.

A round has several lanes. A lane is one batch of candidates, asked of one proposer and fitted
without regard to the other lanes, so that each can run on a core of its own.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import ArrayLike, Int, PyTree

from jaxsr.expressions.postfix import Formula
from jaxsr.search.archive import Candidate
from jaxsr.search.problem import Problem
from jaxsr.search.screening import Batch
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings

Refit = Callable[[Formula], Formula]


class Lane(NamedTuple):
    """A lane's place in the round. It is data, so that a proposer's lanes share compiled code."""

    own: Int[ArrayLike, ""]  # among its proposer's lanes
    place: Int[ArrayLike, ""]  # among all lanes
    total: Int[ArrayLike, ""]  # how many lanes the round has


class Proposer(Protocol):
    """A source of candidates, as pure functions over arrays of fixed shapes.

    Subclass it as a frozen dataclass that is registered as a pytree, with any trained weights as
    its fields, and list it in `registry.proposers_for`. The methods' defaults suit a proposer that
    has one lane and remembers nothing. A named tuple in a memory or notes must be `serialisable`.
    """

    name: ClassVar[str]

    def lanes(self, settings: Settings) -> int:
        """How many batches it fills in each round."""
        return 1

    def init(self, problem: Problem, settings: Settings) -> PyTree:
        """Its first memory, which the state holds as `memories[name]`."""
        return None

    def starts(self, problem: Problem, settings: Settings) -> Candidate | None:
        """Candidates to fit before the first round. All proposers' together fill one batch."""
        return None

    def ask(
        self, problem: Problem, state: State, lane: Lane, settings: Settings
    ) -> tuple[Batch, PyTree]:
        """One lane's batch, as `batches.novel` makes it, and any notes for `tell`."""
        raise TypeError(f"{self.name} has a lane, and so needs an `ask` of its own")

    def tell(self, state: State, reports: Sequence[Report], settings: Settings) -> State:
        """Learn from its own lanes' reports, before their survivors join the archive."""
        return state

    def refitted(self, batch: Batch, refit: Refit) -> Batch:
        """On the host: its batch after a global fit of those trees that deserve one."""
        return batch


Proposers = tuple[Proposer, ...]


def lanes_of(proposers: Proposers, settings: Settings) -> list[tuple[Proposer, list[Lane]]]:
    """The proposers that take part in the rounds, each with its lanes, in the order of a round."""
    count = sum(proposer.lanes(settings) for proposer in proposers)
    found = []
    first = 0
    for proposer in proposers:
        own = range(proposer.lanes(settings))
        if own:
            lanes = [Lane(np.int32(k), np.int32(first + k), np.int32(count)) for k in own]
            found.append((proposer, lanes))
        first += len(own)
    return found
