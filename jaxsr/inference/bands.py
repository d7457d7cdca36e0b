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


def deviations_by_differences(
    values_at: Callable[[np.ndarray], np.ndarray], constants: np.ndarray, errors: Uncertainty
) -> np.ndarray:
    """The same for any function of the constants, whose values have the shape (rows, columns)."""
    values = values_at(constants)
    # A constant that happens to be near zero must not make the steps vanish in rounding.
    sizes = np.abs(constants) + STEP * np.where(np.isfinite(errors.std), errors.std, 0)
    sizes[sizes == 0] = 1

    def change(direction: np.ndarray) -> tuple[np.ndarray, float]:
        length = STEP / np.max(np.abs(direction) / sizes)
        ahead = values_at(constants + length * direction)
        return (ahead - values_at(constants - length * direction)) / 2, length

    variance = np.zeros(values.shape)
    for direction in filter(np.any, errors.spread.T):
        difference, length = change(direction)
        variance += (difference / length) ** 2
    for direction in filter(np.any, errors.flat_directions.T):
        least = DIFFERENCE_LEAK * STEP * np.nanmax(np.abs(values), axis=0)
        variance[np.abs(change(direction)[0]) > least] = np.inf
    return np.sqrt(variance)


def noise_margin(
    deviation: np.ndarray, errors: Uncertainty, level: float, absolute: bool
) -> np.ndarray:
    """Half the interval of a measurement round its true value. Absolute loss has Laplace errors."""
    return deviation * (-np.log(1 - level) if absolute else errors.quantile(level))
