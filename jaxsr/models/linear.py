"""A fit linearised at its optimum."""

from typing import NamedTuple

import numpy as np


class Linear(NamedTuple):
    """A fit near its optimum, with every part weighted."""

    jacobian: np.ndarray  # (constants, residuals)
    residuals: np.ndarray
    target: np.ndarray
    others: int = 0  # unknowns that were fitted too, and are projected out of the Jacobian


def unit_rows(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Jacobian's rows at unit length, and their lengths."""
    peak = np.abs(jacobian).max(axis=1, keepdims=True, initial=0)
    jacobian = jacobian / np.where(peak > 0, peak, 1)
    norms = np.linalg.norm(jacobian, axis=1, keepdims=True)
    return jacobian / np.where(norms > 0, norms, 1), (norms * peak)[:, 0]
