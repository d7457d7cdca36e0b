"""A linear operator from a formula's values to what was measured, such as their integrals."""

from typing import NamedTuple

import numpy as np

POINTS = 128  # in a segment: where the formula is evaluated
RESIDUALS = 32  # in a segment: one for each panel of four Gauss points
SEGMENTS = 2  # in a block of rows


class Mixing(NamedTuple):
    """A block-diagonal operator: each segment's residuals depend on its own points alone."""

    matrix: np.ndarray  # (segments, RESIDUALS, POINTS), with an even number of segments
    measurements: float  # how many the residuals stand for


def mix(mixing: Mixing | None, values: np.ndarray) -> np.ndarray:
    """Apply the operator along the last axis. Without an operator the values are returned."""
    if mixing is None:
        return values
    segments = len(mixing.matrix)
    parts = values.reshape(-1, segments, POINTS).transpose(1, 2, 0)
    mixed = (mixing.matrix @ parts).transpose(2, 0, 1)
    return mixed.reshape(*values.shape[:-1], segments * RESIDUALS)


def output_size(mixing: Mixing, y: np.ndarray) -> float:
    """About how large a formula's values have to be to give `y`."""
    return float(np.linalg.norm(y) / np.linalg.norm(mixing.matrix.sum(axis=2))) or 1.0


def blocked(mixing: Mixing, blocks: int) -> np.ndarray:
    """The matrices of each block, as (blocks, SEGMENTS, RESIDUALS, POINTS)."""
    padding = (0, SEGMENTS * blocks - len(mixing.matrix)), (0, 0), (0, 0)
    return np.pad(mixing.matrix, padding).reshape(blocks, SEGMENTS, RESIDUALS, POINTS)
