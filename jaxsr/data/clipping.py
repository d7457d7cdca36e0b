"""Instruments and people write zero for a reading below it, which biases an amount that is gone."""

import numpy as np
from scipy.special import log_ndtr

from jaxsr.data.runs import Runs
from jaxsr.data.smoothing import Smoothed

FEWEST = 5  # zeros among noisy readings, for clipping to be their likely cause
NEAR = 5  # rows


def unclipped(runs: Runs, smoothed: Smoothed) -> Runs:
    """The runs with each such zero replaced by what a reading below zero is on average."""
    Y, run, rows = runs.Y, runs.run[runs.node], np.arange(len(runs.Y))[:, None]
    values = smoothed(runs.node).T
    sigma, positive = smoothed.noise.at(values), np.nan_to_num(Y) > 0
    # A stretch of zeros is a real absence; a clipped one has small readings on both sides.
    clipped = (Y == 0) & ~(Y < 0).any(axis=0) & (values < 3 * sigma)
    for side in (-1, 1):
        near = np.clip(rows + side * np.arange(1, NEAR + 1), 0, len(Y) - 1)
        clipped &= (positive[near] & (run[near] == run[:, None])[:, :, None]).any(axis=1)
    clipped &= clipped.sum(axis=0) >= FEWEST
    if not clipped.any():
        return runs
    z = values / sigma
    below = values - sigma * np.exp(-(z**2 + np.log(2 * np.pi)) / 2 - log_ndtr(-z))
    return runs._replace(Y=np.where(clipped, below, Y))
