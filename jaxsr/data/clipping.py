"""Instruments and people write zero for a reading below it, which biases an amount that is gone."""

from dataclasses import replace

import numpy as np

from jaxsr.data.dataset import RunDataset
from jaxsr.data.observations import BELOW, MEASURED

FEWEST = 5  # zeros among noisy readings, for clipping to be their likely cause
NEAR = 5  # readings on either side of a zero, among which one has to be positive
REACH = 3  # deviations above zero, within which noise can take a reading below it


def with_clipped_zeros(
    dataset: RunDataset, predicted: np.ndarray, deviations: np.ndarray
) -> RunDataset:
    """The dataset with such zeros censored: known only to be below zero. Itself if it has none."""
    observations = dataset.observations
    censored = observations.censored.copy()
    for state in range(dataset.observables):
        own = np.flatnonzero(observations.observable == state)
        values = observations.value[own]
        zero = (values == 0) & (censored[own] == MEASURED)
        if zero.sum() < FEWEST or (values < 0).any():
            continue
        clipped = zero & (predicted[own] < REACH * deviations[own])
        # A stretch of zeros is a real absence; a clipped one has small readings on both sides.
        run = dataset.runs.run[observations.point[own]]
        for side in (-1, 1):
            near = np.arange(len(own))[:, None] + side * np.arange(1, NEAR + 1)
            near = np.clip(near, 0, len(own) - 1)
            clipped &= ((values[near] > 0) & (run[near] == run[:, None])).any(axis=1)
        if clipped.sum() >= FEWEST:
            censored[own[clipped]] = BELOW
    if np.array_equal(censored, observations.censored):
        return dataset
    return replace(dataset, observations=observations._replace(censored=censored))
