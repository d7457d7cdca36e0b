"""Experiments and what was observed in them. A table and a set of runs are both of this type."""

from dataclasses import dataclass

import numpy as np

from jaxsr.data.observations import Observations
from jaxsr.data.runs import Runs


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
