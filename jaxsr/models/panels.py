"""Cut runs into panels, on each of which a cubic follows the states and inputs closely enough."""

import heapq
from collections.abc import Callable

import numpy as np

from jaxsr.data.runs import Runs
from jaxsr.models.linear_operator import RESIDUALS

# From nodes and shares of their intervals to the states there, as (states, points).
Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]

BLOCK_PANELS = 2 * RESIDUALS  # a search pays for whole blocks, so they may as well be filled
MOST_PANELS = 4 * BLOCK_PANELS
KEPT_TOGETHER = 16  # neighbouring panels, when there are too many and a sample has to do
INPUT_TOLERANCE = 5e-3  # of an input's spread
LOGARITHM_TOLERANCE = 0.01
_CHECKED = (0.21, 0.79)  # where in each interval the cubic is checked: the two Gauss points


def cut_panels(
    runs: Runs,
    origins: np.ndarray,
    curve: Curve,
    tolerances: np.ndarray,
    floors: np.ndarray,
    seed: int,
) -> np.ndarray:
    """The first and last node of each panel, as (panels, 2).

    The roughest panel is halved until all are smooth and their number fills whole blocks.

    Args:
        runs: The times and inputs.
        origins: Of the intervals to cover.
        curve: The states between the nodes.
        tolerances: By how much a cubic may miss each state at each node.
        floors: Finite for the states whose logarithms have to be smooth too, down to that size.
        seed: For the sample, if there are too many panels.
    """
    node = np.repeat(origins, 2)
    share = np.tile(_CHECKED, len(origins))
    times = runs.t[node] + share * runs.durations[node]
    states = curve(node, share).T
    inputs = runs.inputs_at(node, share).T
    logarithmic = np.isfinite(floors)
    logarithms = np.arcsinh(states[:, logarithmic] / floors[logarithmic])
    values = np.hstack([states, inputs, logarithms])
    rounding = 1e-9 * np.abs(inputs).max(axis=0, initial=1e-99)
    allowed = np.hstack(
        [
            tolerances[node],
            np.broadcast_to(INPUT_TOLERANCE * inputs.std(axis=0) + rounding, inputs.shape),
            np.full(logarithms.shape, LOGARITHM_TOLERANCE),
        ]
    )

    def panel(begin: int, end: int) -> tuple[float, int, int]:
        """The heap's entry for `origins[begin:end]`, led by minus its error in tolerances."""
        if end - begin == 1:
            return 0.0, begin, end
        rows = slice(2 * begin, 2 * end)
        at = (times[rows] - times[2 * begin]) / (times[2 * end - 1] - times[2 * begin])
        cubics = np.linalg.qr(np.vander(at, min(4, len(at) - 1)))[0]
        error = values[rows] - cubics @ (cubics.T @ values[rows])
        # Among smooth panels the longest comes first.
        length = (end - begin) / len(origins) / 2
        return -(np.abs(error / allowed[rows]).max() + length), begin, end

    begins = np.flatnonzero((np.diff(origins, prepend=-2) != 1) | runs.jumps[origins]).tolist()
    heap = list(map(panel, begins, [*begins[1:], len(origins)]))
    heapq.heapify(heap)
    while True:
        full = len(heap) % BLOCK_PANELS == 0 or len(heap) > MOST_PANELS
        roughness = -heap[0][0]
        if not roughness > (1 if full else 0):
            break
        _, begin, end = heapq.heappop(heap)
        middle = (begin + end) // 2
        heapq.heappush(heap, panel(begin, middle))
        heapq.heappush(heap, panel(middle, end))

    panels = np.array(sorted((origins[begin], origins[end - 1] + 1) for _, begin, end in heap))
    if len(panels) > MOST_PANELS:
        group = np.arange(len(panels)) // KEPT_TOGETHER
        order = np.random.default_rng(seed).permutation(group[-1] + 1)
        panels = panels[np.isin(group, order[: MOST_PANELS // KEPT_TOGETHER])]
    return panels
