"""Experiments as flat arrays: a node for each distinct time of each run, and legs between them."""

from typing import NamedTuple

import numpy as np

STRETCH = 256  # legs that a sample of a long run keeps together


class Runs(NamedTuple):
    t: np.ndarray  # (nodes,)
    run: np.ndarray  # (nodes,), counting up from 0
    inputs: np.ndarray  # (nodes, inputs, 4): cubics in the share of the leg that starts there
    jumps: np.ndarray  # (nodes,): whether an input steps there
    node: np.ndarray  # (rows,): where each row was measured
    Y: np.ndarray  # (rows, states), NaN in an empty cell
    sigma: np.ndarray | None  # (rows, states), if the user gave it
    known: np.ndarray  # (runs, states): the initial states that are held; NaN for the others
    amounts: np.ndarray | bool = False  # (states,): whether only noise takes each below zero

    @property
    def firsts(self) -> np.ndarray:
        """The node at which each run starts."""
        return np.flatnonzero(np.diff(self.run, prepend=-1))

    @property
    def legs(self) -> np.ndarray:
        """The nodes that have a next one in their run."""
        return np.flatnonzero(np.diff(self.run) == 0)

    @property
    def spans(self) -> np.ndarray:
        """How long the leg from each node is; 0 at the end of a run."""
        return np.append(np.diff(self.t) * (np.diff(self.run) == 0), 0)

    @property
    def scale(self) -> np.ndarray:
        """Each state's root mean square."""
        size = np.sqrt(np.nanmean(np.vstack([self.Y, self.known]) ** 2, axis=0))
        return np.where(size > 0, size, 1)

    def inputs_at(self, node: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The inputs that far along the legs from those nodes, as (inputs, points)."""
        return np.einsum("pik,pk->ip", self.inputs[node], share[:, None] ** np.arange(4))

    def sample(self, most: int, seed: int) -> "Runs":
        """About `most` nodes in random stretches, each as a run of its own."""
        if len(self.t) <= most:
            return self
        place = np.arange(len(self.t)) - self.firsts[self.run]
        stretch = np.cumsum(place % STRETCH == 0) - 1
        sizes = np.bincount(stretch)
        order = np.random.default_rng(seed).permutation(len(sizes))
        # A run's start is where most happens, so up to half of the sample goes to starts.
        is_start = (place == 0)[np.cumsum(sizes) - sizes][order]
        early = is_start & (np.cumsum(sizes[order] * is_start) <= most // 2)
        order = np.concatenate([order[early], order[~early]])
        kept = np.isin(stretch, order[np.cumsum(sizes[order]) <= most])
        nodes, rows = np.flatnonzero(kept), kept[self.node]
        _, starts, run = np.unique(stretch[nodes], return_index=True, return_inverse=True)
        starts = nodes[starts]
        return Runs(
            self.t[nodes],
            run,
            self.inputs[nodes],
            self.jumps[nodes],
            np.searchsorted(nodes, self.node[rows]),
            self.Y[rows],
            None if self.sigma is None else self.sigma[rows],
            np.where(place[starts, None] == 0, self.known[self.run[starts]], np.nan),
            self.amounts,
        )
