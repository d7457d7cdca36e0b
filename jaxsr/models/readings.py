"""A weighted dataset of runs, as the stages see it that work on one state at a time."""

from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import RunDataset
from jaxsr.data.observations import MEASURED
from jaxsr.models.likelihood import LeastSquares

KNOWN_START = 0.1  # its deviation, as a share of a measurement's


class Readings(NamedTuple):
    """One state's observations that are in the fit, followed by its known starts."""

    nodes: np.ndarray
    values: np.ndarray
    deviations: np.ndarray


def readings_of(
    dataset: RunDataset, problem: LeastSquares, state: int, at_nodes: np.ndarray
) -> Readings:
    """`at_nodes` is the deviation of a measurement of that state at each node."""
    observations = dataset.observations
    own = (observations.observable == state) & (problem.weights > 0)
    starts = dataset.runs.known_starts[:, state]
    known = dataset.runs.firsts[np.isfinite(starts)]
    return Readings(
        np.concatenate([observations.point[own], known]),
        np.concatenate([problem.targets[own], starts[np.isfinite(starts)]]),
        np.concatenate([1 / problem.weights[own], KNOWN_START * at_nodes[known]]),
    )


def node_deviations(dataset: RunDataset, problem: LeastSquares, states: np.ndarray) -> np.ndarray:
    """The deviation that a measurement of each state would have at each node.

    Where there is none, it is interpolated between the measurements of like size.
    """
    observations = dataset.observations
    sizes = np.abs(dataset.observe(states))
    counted = (problem.weights > 0) & (observations.censored == MEASURED)
    deviations = np.tile(dataset.scale, (len(states), 1))
    for state in range(dataset.observables):
        own = np.flatnonzero(counted & (observations.observable == state))
        if len(own):
            own = own[np.argsort(sizes[own])]
            known = sizes[own], 1 / problem.weights[own]
            deviations[:, state] = np.interp(np.abs(states[:, state]), *known)
    return deviations


def keeps_sign(values: np.ndarray) -> bool:
    """Whether values have one sign, but for those that a simulation's tail leaves beyond zero."""
    return bool(min(-values.min(), values.max()) <= 1e-6 * np.abs(values).max())
