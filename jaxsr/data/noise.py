"""How large a measurement's error is: constant, or growing with the value."""

from typing import NamedTuple

import numpy as np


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
