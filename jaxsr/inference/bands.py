"""How far a law's values may be off, to first order in its constants."""

from collections.abc import Callable

import numpy as np

from jaxsr.inference.uncertainty import Uncertainty

STEP = 1e-3  # of a constant in a central difference, whose error is then about a millionth
LEAK = 1e-6  # of the constants' own effects; a value that a flat direction moves less is determined
DIFFERENCE_LEAK = 1e-2  # the same in a difference, of the step times the values' size


def deviations(jacobian: np.ndarray, errors: Uncertainty) -> np.ndarray:
    """The standard errors of values with that Jacobian (constants, values).

    They are infinite where a value depends on something that the data says nothing of.
    """
    flat = errors.flat_directions.T
    lost = np.abs(flat @ jacobian) > LEAK * (np.abs(flat) @ np.abs(jacobian))
    return np.where(lost.any(axis=0), np.inf, np.linalg.norm(errors.spread.T @ jacobian, axis=0))


class Differences:
    """The same for any function of some unknowns, whose values have the shape (rows, columns)."""

    def __init__(
        self, values_at: Callable[[np.ndarray], np.ndarray], point: np.ndarray, sizes: np.ndarray
    ) -> None:
        """`sizes` are the unknowns' own, of which a step is a small share."""
        self.values_at = values_at
        self.point = point
        self.sizes = np.where(sizes > 0, sizes, 1)
        self.values = values_at(point)

    def variance(self, root: np.ndarray) -> np.ndarray:
        """Of the values, if the unknowns' covariance has that square root."""
        variance = np.zeros(self.values.shape)
        for direction in filter(np.any, root.T):
            difference, length = self._change(direction)
            variance += (difference / length) ** 2
        return variance

    def lost(self, flat: np.ndarray) -> np.ndarray:
        """Which values move along one of those directions."""
        lost = np.zeros(self.values.shape, bool)
        least = DIFFERENCE_LEAK * STEP * np.abs(np.nan_to_num(self.values)).max(axis=0, initial=0)
        for direction in filter(np.any, flat.T):
            lost |= np.abs(self._change(direction)[0]) > least
        return lost

    def _change(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        length = STEP / np.max(np.abs(direction) / self.sizes)
        ahead = self.values_at(self.point + length * direction)
        return (ahead - self.values_at(self.point - length * direction)) / 2, length


def absolute_error_quantile(peakedness: float, errors: Uncertainty, level: float) -> float:
    """Half the interval of a measurement, in units of the mean absolute error.

    `peakedness` is the residuals' root mean square over their mean size. It places them between
    normal errors and Laplace's.
    """
    normal = np.sqrt(np.pi / 2)
    quantiles = normal * errors.quantile(level), -np.log(1 - level)
    return float(np.interp(peakedness, (normal, np.sqrt(2)), quantiles))
