"""The times of experiments, as flat arrays.

Each distinct time of each run is a *node*, and the nodes are a dataset's points. An *interval*
joins a node, its origin, to the next one of the run.
"""

from typing import NamedTuple

import numpy as np

STRETCH = 256  # nodes that a sample of a long run keeps together


def first_nodes(run: np.ndarray) -> np.ndarray:
    """The node at which each run starts, given each node's run."""
    return np.flatnonzero(np.diff(run, prepend=-1))


def interval_lengths(t: np.ndarray, run: np.ndarray) -> np.ndarray:
    """The time from each node to the next; 0 at the end of a run."""
    return np.append(np.diff(t) * (np.diff(run) == 0), 0)


class Runs(NamedTuple):
    t: np.ndarray  # (nodes,)
    run: np.ndarray  # (nodes,), counting up from 0
    inputs: np.ndarray  # (nodes, inputs, 4): cubics in the share of the interval from that node
    jumps: np.ndarray  # (nodes,): whether an input steps there
    known_starts: np.ndarray  # (runs, states): initial states that are held; NaN if fitted
    amounts: np.ndarray | bool = False  # (states,): whether only noise takes each below zero

    @property
    def firsts(self) -> np.ndarray:
        """The node at which each run starts."""
        return first_nodes(self.run)

    @property
    def lasts(self) -> np.ndarray:
        """The node at which each run ends."""
        return np.flatnonzero(np.diff(self.run, append=-1))

    @property
    def origins(self) -> np.ndarray:
        """The nodes at which an interval begins: all but the last of each run."""
        return np.flatnonzero(np.diff(self.run) == 0)

    @property
    def durations(self) -> np.ndarray:
        """The length of the interval from each node; 0 at the end of a run."""
        return interval_lengths(self.t, self.run)

    def inputs_at(self, node: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The inputs that far along the intervals from those nodes, as (inputs, points)."""
        return np.einsum("pik,pk->ip", self.inputs[node], share[:, None] ** np.arange(4))

    def sample(self, most: int, seed: int) -> tuple["Runs", np.ndarray]:
        """At most so many nodes in random stretches, each as a run of its own; and which nodes."""
        place_in_run = np.arange(len(self.t)) - self.firsts[self.run]
        stretch = np.cumsum(place_in_run % STRETCH == 0) - 1
        sizes = np.bincount(stretch)
        order = np.random.default_rng(seed).permutation(len(sizes))

        # A run's start is where most happens, so up to half of the sample goes to starts.
        is_start = (place_in_run == 0)[np.cumsum(sizes) - sizes][order]
        preferred = is_start & (np.cumsum(sizes[order] * is_start) <= most // 2)
        order = np.concatenate([order[preferred], order[~preferred]])
        nodes = np.flatnonzero(np.isin(stretch, order[np.cumsum(sizes[order]) <= most]))

        _, firsts, run = np.unique(stretch[nodes], return_index=True, return_inverse=True)
        firsts = nodes[firsts]
        starts_run = place_in_run[firsts, None] == 0
        known = np.where(starts_run, self.known_starts[self.run[firsts]], np.nan)
        sampled = Runs(
            self.t[nodes], run, self.inputs[nodes], self.jumps[nodes], known, self.amounts
        )
        return sampled, nodes
