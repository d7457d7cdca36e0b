"""The weak form: a rate integrated along the estimated states has to give their measured change.

Runs are cut into panels, on each of which a cubic through four Gauss points follows the rate. No
measurement is differentiated.
"""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import linalg

from jaxsr.data.noise import Noise
from jaxsr.data.runs import Runs
from jaxsr.data.smoothing import keeps_sign, measured
from jaxsr.expressions.postfix import Formula
from jaxsr.models.linear_operator import POINTS, RESIDUALS, Mixing

Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]  # nodes, shares of legs -> (states, points)

BLOCK_PANELS = 2 * RESIDUALS
MOST_BLOCKS = 4
PRECISION = 1e-4  # of the quadrature, as a share of a state's spread; no noise counts as less
_GAUSS = (np.polynomial.legendre.leggauss(4)[0] + 1) / 2
_LAGRANGE = np.linalg.inv(np.vander(_GAUSS, increasing=True))


class WeakForm:
    """The runs as a regression for the rates.

    Attributes:
        X: The states and then the inputs at the quadrature points, as (columns, points).
    """

    def __init__(
        self, runs: Runs, curve: Curve, noise: Noise, trusted: np.ndarray | None, seed: int
    ) -> None:
        self.runs, self.states = runs, curve(np.arange(len(runs.t)), np.zeros(len(runs.t))).T
        self.spread = np.maximum(self.states.std(axis=0), 1e-6 * runs.scale)
        least = PRECISION * np.minimum(self.spread, np.abs(self.states) + 1e-2 * self.spread)
        # An amount with proportional noise is integrated as its logarithm, so that every decade
        # counts.
        self.floor = np.where([*map(keeps_sign, runs.Y.T)], noise.floor, np.inf)
        least = np.where(np.isinf(self.floor), least, PRECISION * np.hypot(self.states, self.floor))
        self.sigma = np.maximum(noise.at(self.states), least)
        legs = runs.legs
        if trusted is not None and 2 * (kept := trusted[legs] & trusted[legs + 1]).sum() > min(
            len(legs), 40
        ):
            legs = legs[kept]
        panels = self._cut(legs, curve, seed)
        self.count = len(panels)
        self.first, self.last = np.pad(panels, ((0, -len(panels) % BLOCK_PANELS), (0, 0)), "wrap").T
        self.real = np.arange(len(self.first)) < self.count
        self.length = runs.t[self.last] - runs.t[self.first]
        times = runs.t[self.first, None] + self.length[:, None] * _GAUSS
        node = np.concatenate(
            [
                np.minimum(a + np.searchsorted(runs.t[a + 1 : b], at), b - 1)
                for a, b, at in zip(self.first, self.last, times, strict=True)
            ]
        )
        share = (times.ravel() - runs.t[node]) / runs.spans[node]
        self.X = np.vstack([curve(node, share), runs.inputs_at(node, share)])

    def rates(self, state: int) -> np.ndarray:
        """The slope of the estimated state at each point: a rough target, good for starts."""
        slopes = polynomial.polyval(_GAUSS, polynomial.polyder(_LAGRANGE))
        return (self.X[state].reshape(-1, 4) @ slopes / self.length[:, None]).ravel()

    def whitened(self, state: int, rate: Formula | None = None) -> tuple[Mixing, np.ndarray]:
        """Test functions, and what they have to give, with errors that are independent and unit.

        The measurements err each by itself, and an integral errs as a random walk, since it is
        taken along states that are only estimated. A known `rate` says by how much.
        """
        runs, (node, y, sigma) = self.runs, measured(self.runs, state)
        precision = np.bincount(node, sigma**-2, len(runs.t))
        means = np.bincount(node, y * sigma**-2, len(runs.t)) / np.maximum(precision, 1e-300)
        floor, here = self.floor[state], self.states[:, state]
        means, sigma = _stretched(means, floor), self.sigma[:, state] * _stretch(here, floor)
        change = np.mean(np.diff(_stretched(here, floor))[runs.legs] ** 2)
        drift = change * np.mean((self.sigma / self.spread) ** 2, axis=1)
        if rate is not None:
            drift = np.maximum(drift, self._drift(rate) * _stretch(here, floor) ** 2)
        segments = len(self.first) // RESIDUALS
        matrix, target = np.zeros((segments, RESIDUALS, POINTS)), np.zeros((segments, RESIDUALS))
        measurements = 0
        for segment in range(-(-self.count // RESIDUALS)):
            nodes, chain, integrals = self._integrals(segment)
            along = (chain[:, None] == chain) & np.tri(len(chain), dtype=bool)
            walk, kept = (
                along @ (drift[nodes] * (np.diff(chain, prepend=-1) == 0)),
                precision[nodes] > 0,
            )
            nodes, chain, integrals, walk = nodes[kept], chain[kept], integrals[kept], walk[kept]
            if not len(nodes):
                continue
            covariance = (chain[:, None] == chain) * np.minimum(walk[:, None], walk)
            covariance += np.diag(sigma[nodes] ** 2 / precision[nodes] + 1e-12 * walk)
            starts = chain[:, None] == np.unique(chain)
            white = linalg.solve_triangular(
                np.linalg.cholesky(covariance),
                np.column_stack([starts, integrals, means[nodes]]),
                lower=True,
            )
            offsets, white = np.linalg.qr(white[:, : starts.shape[1]])[0], white[:, -POINTS - 1 :]
            white = white - offsets @ (offsets.T @ white)
            sizes = np.linalg.norm(white[:, :-1], axis=0)
            sizes = np.maximum(sizes, 1e-9 * sizes.max()) + 1e-300
            tests = np.linalg.svd(white[:, :-1] / sizes, full_matrices=False)[0]
            freedom = len(nodes) - starts.shape[1]
            seen = tests[:, : min(RESIDUALS - 1, freedom)].T @ white
            matrix[segment, : len(seen)], target[segment, : len(seen)] = seen[:, :-1], seen[:, -1]
            # The noise in all other directions sets the scale on which a better fit is judged.
            target[segment, -1] = np.sqrt(max(freedom - len(seen), 0.1 * freedom))
            measurements += freedom
        matrix *= _stretch(self.X[state], floor).reshape(segments, 1, POINTS)
        return Mixing(matrix, max(measurements, 2)), target.ravel()

    def local(self, state: int) -> tuple[Mixing, np.ndarray]:
        """The plainest weak form: each panel's integral against the state's change, in sigmas."""
        sigma = np.hypot(self.sigma[self.first, state], self.sigma[self.last, state])
        shares = (self.real * self.length / sigma)[:, None] * _areas(np.ones(1))
        own = np.eye(RESIDUALS)[:, :, None]
        matrix = (own * shares.reshape(-1, RESIDUALS, 1, 4)).reshape(-1, RESIDUALS, POINTS)
        change = self.states[self.last, state] - self.states[self.first, state]
        return Mixing(matrix, self.count), self.real * change / sigma

    def _drift(self, rate: Formula) -> np.ndarray:
        """The variance that the states' errors give the integral over the leg to each node."""
        columns, nodes = [*self.states.T, *self.runs.inputs[:, :, 0].T], len(self.states)
        level, variance = rate(columns, nodes), np.zeros(nodes)
        for k, sigma in enumerate(self.sigma.T):
            variance += (
                rate([*columns[:k], columns[k] + sigma, *columns[k + 1 :]], nodes) - level
            ) ** 2
        return np.nan_to_num(variance * np.roll(self.runs.spans, 1) ** 2, posinf=0)

    def _integrals(self, segment: int) -> tuple[np.ndarray, ...]:
        """A segment's nodes, the unbroken chain that each is in, and its integral along that."""
        t, parts = self.runs.t, []
        so_far, chain, end = np.zeros(POINTS), -1, -1
        for place in range(min(RESIDUALS, self.count - segment * RESIDUALS)):
            panel, columns = segment * RESIDUALS + place, slice(4 * place, 4 * place + 4)
            first, last, length = self.first[panel], self.last[panel], self.length[panel]
            if first != end:
                so_far, chain = np.zeros(POINTS), chain + 1
            nodes = np.arange(first + (first == end), last + 1)
            rows = np.tile(so_far, (len(nodes), 1))
            rows[:, columns] = length * _areas((t[nodes] - t[first]) / length)
            so_far, end = rows[-1], last
            parts.append((nodes, np.full(len(nodes), chain), rows))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _cut(self, legs: np.ndarray, curve: Curve, seed: int) -> np.ndarray:
        """Panels as (first, last) nodes: halve the roughest until whole blocks are all smooth."""
        runs = self.runs
        node, share = np.repeat(legs, 2), np.tile([0.21, 0.79], len(legs))
        inputs = runs.inputs_at(node, share)
        states = curve(node, share).T
        values = np.hstack([states, inputs.T, _stretched(states, self.floor)])
        # A rate is a rougher function of time than its state, hence the margin.
        tolerance = np.maximum(self.sigma[node] / 10, 1e-3 * self.spread)
        tolerance = np.hstack(
            [
                tolerance,
                np.tile(
                    5e-3 * inputs.std(axis=1) + 1e-9 * np.abs(inputs).max(1, initial=1e-99),
                    (len(node), 1),
                ),
                np.where(np.isinf(self.floor), np.inf, 0.01) + 0 * states,
            ]
        )
        times = runs.t[node] + share * runs.spans[node]

        def entry(a: int, b: int) -> tuple[float, int, int]:
            """For `legs[a:b]`. Among smooth panels the longest comes first."""
            if b - a == 1:
                return 0.0, a, b
            rows = slice(2 * a, 2 * b)
            at = (times[rows] - times[2 * a]) / (times[2 * b - 1] - times[2 * a])
            smooth = np.linalg.qr(np.vander(at, min(4, len(at) - 1)))[0]
            error = values[rows] - smooth @ (smooth.T @ values[rows])
            return -(np.abs(error / tolerance[rows]).max() + (b - a) / len(legs) / 2), a, b

        breaks = np.flatnonzero((np.diff(legs, prepend=-2) != 1) | runs.jumps[legs]).tolist()
        heap: Any = [entry(a, b) for a, b in zip(breaks, [*breaks[1:], len(legs)], strict=True)]
        heapq.heapify(heap)
        most = MOST_BLOCKS * BLOCK_PANELS
        while heap[0][0] < (-1 if len(heap) % BLOCK_PANELS == 0 or len(heap) > most else 0):
            _, a, b = heapq.heappop(heap)
            heapq.heappush(heap, entry(a, (a + b) // 2))
            heapq.heappush(heap, entry((a + b) // 2, b))
        panels = np.array(sorted((legs[a], legs[b - 1] + 1) for _, a, b in heap))
        if len(panels) > most:
            groups = np.random.default_rng(seed).permutation(-(-len(panels) // 16))[: most // 16]
            panels = panels[np.isin(np.arange(len(panels)) // 16, groups)]
        return panels


def _stretched(values: np.ndarray, floor: Any) -> np.ndarray:
    return np.where(np.isinf(floor), values, np.arcsinh(values / floor))


def _stretch(values: np.ndarray, floor: Any) -> np.ndarray:
    """The slope of `_stretched`."""
    return np.where(np.isinf(floor), 1, 1 / np.hypot(values, floor))


def _areas(shares: np.ndarray) -> np.ndarray:
    """The weight of each Gauss point in the integral from 0 to each share, as (shares, 4)."""
    return polynomial.polyval(shares, polynomial.polyint(_LAGRANGE)).T
