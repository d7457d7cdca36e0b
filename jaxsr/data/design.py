"""What was done in each run of an experiment, as opposed to what was measured in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.data.runs import first_nodes
from jaxsr.data.signals import refined


class Design(NamedTuple):
    """A node for each distinct time of each run. A steady state is a run of one node."""

    t: np.ndarray  # (nodes,)
    run: np.ndarray  # (nodes,), counting up from 0
    inputs: np.ndarray  # (nodes, inputs, 4): cubics in the share of the interval that starts there
    doses: np.ndarray  # (nodes, states): added just after the readings there
    start_values: np.ndarray  # (runs, columns): what the formulas of the starts read
    clock: int | None = None  # which of the inputs is the time itself

    @property
    def runs(self) -> int:
        return len(self.start_values)

    @property
    def firsts(self) -> np.ndarray:
        """The first node of each run."""
        return first_nodes(self.run)

    @property
    def changing(self) -> np.ndarray:
        """Whether each input changes within some run."""
        levels = self.inputs[:, :, 0]
        moved = (levels != levels[self.firsts][self.run]) | self.inputs[:, :, 1:].any(axis=2)
        return moved.any(axis=0)

    @property
    def dosed(self) -> np.ndarray:
        """Whether each state is given any dose."""
        return np.count_nonzero(self.doses, axis=0) > 0

    @property
    def followed(self) -> np.ndarray:
        """The inputs that have to be read from their cubics."""
        return self.changing & (np.arange(self.inputs.shape[1]) != self.clock)

    def at(self, nodes: np.ndarray) -> "Design":
        """Only those nodes. If any input is `followed`, they have to be whole runs."""
        runs, run = np.unique(self.run[nodes], return_inverse=True)
        parts = self.t[nodes], run, self.inputs[nodes], self.doses[nodes]
        return Design(*parts, self.start_values[runs], self.clock)

    def finely(self, run: int, began: float, points: int) -> tuple["Design", np.ndarray]:
        """One run with so many more nodes from its start on, and where its own are among them."""
        nodes = np.flatnonzero(self.run == run)
        t = self.t[nodes]
        dosed = t[self.doses[nodes].any(axis=1)]
        fine = np.concatenate([t, dosed, np.linspace(min(began, t[0]), t[-1], points)])
        order = np.argsort(fine, kind="stable")
        places = np.argsort(order)[: len(t)]
        doses = np.zeros((len(fine), self.doses.shape[1]))
        doses[places] = self.doses[nodes]
        last = np.append(np.diff(t) > 0, True)
        inputs = refined(t[last], self.inputs[nodes[last]], fine[order])
        parts = fine[order], np.zeros(len(fine), int), inputs, doses, self.start_values[[run]]
        return Design(*parts, self.clock), places


def joined(runs: Sequence[Design]) -> Design:
    """Designs of one run each, as one."""
    return Design(
        t=np.concatenate([each.t for each in runs]),
        run=np.repeat(np.arange(len(runs)), [len(each.t) for each in runs]),
        inputs=np.concatenate([each.inputs for each in runs]),
        doses=np.concatenate([each.doses for each in runs]),
        start_values=np.concatenate([each.start_values for each in runs]),
        clock=runs[0].clock,
    )
