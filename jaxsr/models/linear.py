"""A fit linearised at its optimum, and what float64 can tell of a Jacobian's rank."""

from typing import NamedTuple

import numpy as np

EPSILON = float(np.finfo(float).eps)


class Linear(NamedTuple):
    """A fit near its optimum, with every part weighted."""

    jacobian: np.ndarray  # (constants, residuals)
    residuals: np.ndarray
    target: np.ndarray
    others: int = 0  # unknowns that were fitted too, and are projected out of the Jacobian
    resolution: float = 1e-11  # singular values of the Jacobian's unit rows below this are error


def unit_rows(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Jacobian's rows at unit length, and their lengths."""
    peak = np.abs(jacobian).max(axis=1, keepdims=True, initial=0)
    jacobian = jacobian / np.where(peak > 0, peak, 1)
    norms = np.linalg.norm(jacobian, axis=1, keepdims=True)
    return jacobian / np.where(norms > 0, norms, 1), (norms * peak)[:, 0]


def resolution(residuals: int) -> float:
    """The largest singular value that rounding gives unit rows which are really dependent.

    The entries round, and so do the decomposition's sums over the residuals.
    """
    return EPSILON * (8 + residuals**0.5 / 4)


def unexplained(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What is left of `values` after their least-squares fit by the rows of `basis`."""
    unit, _ = unit_rows(basis)
    # The first pass leaves the rounding of a large offset, and the second removes it.
    for _ in range(2):
        values = values - np.linalg.lstsq(unit.T, values)[0] @ unit
    return values
