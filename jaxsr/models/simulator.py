"""Every run of an experiment at many sets of constants, integrated side by side."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.expressions.machine import LANES, Machine
from jaxsr.models.process import Process
from jaxsr.models.run_loop import Outputs, node_table, program_of


class Accuracy(NamedTuple):
    tolerance: float  # of one step's relative error
    steps: int  # that a run may take, besides a few for each of its nodes


# The search's accuracy is far within any noise. Its budget ends a run with absurd constants soon.
ROUGH = Accuracy(2e-3, 250)
FINE = Accuracy(3e-6, 20_000)
EXACT = Accuracy(1e-9, 100_000)


class _Lanes(NamedTuple):
    """Which set of constants and which node each lane has in each record."""

    trial: np.ndarray  # (records, lanes)
    node: np.ndarray
    begins: np.ndarray  # (records,)
    record_of: np.ndarray  # (trials, nodes): the way back
    lane_of: np.ndarray


class Simulator:
    """One process on one design, with derivatives in the `varied` constants (by default all)."""

    def __init__(
        self,
        process: Process,
        design: Design,
        varied: Sequence[int] | None = None,
        outputs: Outputs = "observables",
    ) -> None:
        varied = range(len(process.formula.constants)) if varied is None else varied
        self.design = design
        self.machine = Machine(program_of(process, design, varied, outputs))
        self._layers = 1 + len(varied)
        self._nodes = node_table(design, design)
        self._lanes: dict[int, _Lanes] = {}

    def on(self, part: Design) -> "Simulator":
        """The same program on a part of the design."""
        other = copy(self)
        other.design = part
        other._nodes = node_table(part, self.design)
        other._lanes = {}
        return other

    def __call__(self, constants: np.ndarray, sizes: np.ndarray, accuracy: Accuracy) -> np.ndarray:
        """The outputs at each node, which are NaN from where a run cannot be integrated.

        `constants` are (trials, runs, constants), and `sizes` the states' rough sizes. The result
        is (trials, nodes, outputs, layers): each value, and then its derivatives.
        """
        trials = len(constants)
        if trials not in self._lanes:
            self._lanes[trials] = _lanes(self.design, trials)
        lanes = self._lanes[trials]
        own = constants[lanes.trial, self.design.run[lanes.node]]
        records = np.concatenate([self._nodes[lanes.node], own], axis=2).swapaxes(1, 2)
        written = self.machine.run(np.array([*accuracy, *sizes]), records, lanes.begins)
        outputs = written[lanes.record_of, :, lanes.lane_of]
        return outputs.reshape(trials, len(self._nodes), -1, self._layers)


def _lanes(design: Design, trials: int) -> _Lanes:
    """Runs of like length share a block, in which the shorter ones repeat their last node."""
    firsts = design.firsts
    lengths = np.bincount(design.run)
    jobs = np.argsort(-np.tile(lengths, trials), kind="stable")
    padded = np.pad(jobs, (0, -len(jobs) % LANES), "edge").reshape(-1, LANES)
    trial, run = np.divmod(padded, design.runs)
    records = lengths[run[:, 0]]
    offsets = np.cumsum(records) - records
    block = np.repeat(np.arange(len(run)), records)
    place = np.arange(len(block)) - offsets[block]
    node = firsts[run[block]] + np.minimum(place[:, None], lengths[run[block]] - 1)

    block_of, lane_of = np.divmod(np.argsort(jobs).reshape(trials, -1)[:, design.run], LANES)
    record_of = offsets[block_of] + np.arange(len(design.t)) - firsts[design.run]
    return _Lanes(trial[block], node, place == 0, record_of, lane_of)
