"""Experiments and what was observed in them. A table and a set of runs are both of this type."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxsr.data.observations import Observations
from jaxsr.data.runs import Runs

FEWEST_SAMPLED = 6  # readings of each column, to tell its course from its noise


@dataclass(frozen=True)
class Dataset:
    """In a table each point is an experiment of its own. `runs` join points into time series."""

    conditions: np.ndarray  # (columns, points): a table's features, or the inputs of runs
    observations: Observations
    observables: int = 1  # how many measured columns there are
    runs: Runs | None = None

    def neighbours(self, place: int) -> np.ndarray:
        """The two observations of the same column that were taken most nearly as this one was.

        In a run those are the nearest in time, and in a table the nearest in the conditions.
        """
        point = self.observations.point
        others = self.observations.observable == self.observations.observable[place]
        others[place] = False
        if self.runs is None:
            spread = self.conditions.std(axis=1, keepdims=True)
            offsets = self.conditions - self.conditions[:, [point[place]]]
            distance = np.sum((offsets / np.where(spread > 0, spread, 1)) ** 2, axis=0)[point]
        else:
            others &= self.runs.run[point] == self.runs.run[point[place]]
            distance = np.abs(point - point[place])
        candidates = np.flatnonzero(others)
        if len(candidates) <= 2:
            return candidates
        return candidates[np.argpartition(distance[candidates], 2)[:2]]


@dataclass(frozen=True)
class RunDataset(Dataset):
    """A dataset of runs. Observable k measures state k, and the observations are in node order."""

    runs: Runs = field(kw_only=True)

    @classmethod
    def of(cls, runs: Runs, observations: Observations) -> "RunDataset":
        states = runs.known_starts.shape[1]
        return cls(runs.inputs[:, :, 0].T, observations, states, runs=runs)

    def with_runs(self, **changes: np.ndarray) -> "RunDataset":
        """The same observations, with some fields of the runs changed."""
        return replace(self, runs=self.runs._replace(**changes))

    def observe(self, states: np.ndarray) -> np.ndarray:
        """What each observation would read, given the states as (nodes, states, ...)."""
        return states[self.observations.point, self.observations.observable]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each observable, the sum of its observations' `values`."""
        return np.bincount(self.observations.observable, values, self.observables)

    def means(self, values: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        """For each observable, the mean of `values` over the observations of a mask."""
        chosen = np.broadcast_to(among, values.shape)
        return self.totals(np.where(chosen, values, 0)) / np.maximum(self.totals(chosen), 1)

    @cached_property
    def scale(self) -> np.ndarray:
        """Each state's root mean square, over its readings and known starts."""
        known = self.runs.known_starts
        squares = self.totals(self.observations.value**2) + np.nansum(known**2, axis=0)
        counts = self.totals(np.ones(self.observations.count)) + np.isfinite(known).sum(axis=0)
        size = np.sqrt(squares / np.maximum(counts, 1))
        return np.where(size > 0, size, 1)

    def sample(self, most: int, seed: int) -> "RunDataset":
        """Random stretches of the runs if they have more than `most` nodes, or else this.

        No sample is taken that would all but lose a column which is seldom measured.
        """
        if len(self.runs.t) <= most:
            return self
        runs, nodes = self.runs.sample(most, seed)
        kept = self.observations.subset(np.isin(self.observations.point, nodes))
        if np.bincount(kept.observable, minlength=self.observables).min() < FEWEST_SAMPLED:
            return self
        return self.of(runs, kept._replace(point=np.searchsorted(nodes, kept.point)))

    def as_matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's node, and the values as (rows, observables) with NaN in an empty cell.

        Repeated readings at one node go on rows of their own.
        """
        point, observable, value = self.observations[:3]
        cell = point * self.observables + observable
        order = np.argsort(cell, kind="stable")
        repeat = np.empty_like(cell)
        repeat[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
        most = repeat.max(initial=0) + 1
        keys, row = np.unique(point * most + repeat, return_inverse=True)
        values = np.full((len(keys), self.observables), np.nan)
        values[row, observable] = value
        return keys // most, values
