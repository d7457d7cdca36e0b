"""How large a measurement's error is: constant, or growing with the value."""

from typing import NamedTuple

import numpy as np

FLOORS = (0.2, 0.03, 3e-3, 3e-4, 3e-5, 3e-6)  # of proportional noise, as shares of a target's size


class Noise(NamedTuple):
    """For each target, `level * hypot(value, floor)`; just `level` where the floor is infinite."""

    level: np.ndarray
    floor: np.ndarray

    @property
    def proportional(self) -> bool:
        return bool(np.isfinite(self.floor).any())

    def at(self, values: np.ndarray) -> np.ndarray:
        """The standard deviation of values whose last axis runs over the targets."""
        return self.level * np.where(np.isinf(self.floor), 1, np.hypot(values, self.floor))


def likeliest_floors(residuals: np.ndarray, values: np.ndarray, forced: bool) -> np.ndarray:
    """The floors under which residuals (rows, targets), NaN where missing, are likeliest.

    Targets are measured alike as a rule, so a mixture of the two kinds has a price.
    """
    floors = np.sqrt(np.mean(values**2, axis=0) + 1e-200) * np.array([np.inf, *FLOORS])[:, None]
    scores = []
    for floor in floors:
        sigma = np.where(np.isnan(residuals), np.nan, Noise(np.ones(1), floor).at(values))
        variance = np.nanmean((residuals / sigma) ** 2, axis=0) + 1e-300
        scores.append(np.nansum(np.log(variance * sigma**2), axis=0))
    table = (
        np.array(scores)
        + np.array([np.inf if forced else 0, *np.linspace(0, 1, len(FLOORS))])[:, None]
    )
    constant, table[0] = table[0].sum(), table[0] + 5
    chosen = table.argmin(axis=0) * (table.min(axis=0).sum() + 4 < constant)
    return floors[chosen, range(len(chosen))]
