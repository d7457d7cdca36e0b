"""The weak form: a rate integrated along the estimated states has to give their measured change.

On each panel of a run a cubic through four Gauss points follows the rate, so its integrals are
linear in its values at those points. No measurement is differentiated.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from scipy import linalg

from jaxsr.data.dataset import RunDataset
from jaxsr.expressions.postfix import Formula
from jaxsr.models.likelihood import Errors
from jaxsr.models.linear_operator import POINTS, RESIDUALS, Mixing
from jaxsr.models.panels import BLOCK_PANELS, Curve, cut_panels
from jaxsr.models.readings import keeps_sign, node_deviations, readings_of

PRECISION = 1e-4  # of the quadrature, as a share of a state's spread; no noise counts as less
# A cubic may miss a state by a share of its noise or of its spread. A rate is a rougher function
# of time than its state, hence the margin.
NOISE_TOLERANCE = 0.1
SPREAD_TOLERANCE = 1e-3
ENOUGH_INTERVALS = 20  # between measurements, for those beyond them to be left out
_GAUSS = (np.polynomial.legendre.leggauss(4)[0] + 1) / 2
_LAGRANGE = np.linalg.inv(np.vander(_GAUSS, increasing=True))


class LinearProblem(NamedTuple):
    """A rate's values at the quadrature points, mapped by `operator`, should give `target`."""

    operator: Mixing
    target: np.ndarray


class _Chains(NamedTuple):
    """The nodes of one segment of panels. A chain is a stretch of them with no gap."""

    nodes: np.ndarray
    chain: np.ndarray
    integrals: np.ndarray  # (nodes, POINTS): quadrature weights from the start of the chain


class WeakForm:
    """The runs as a regression for the rates.

    Attributes:
        X: The states and then the inputs at the quadrature points, as (columns, points).
        states: The estimated states, as (nodes, states).
        real: Whether each panel is one of the runs', and no padding.
    """

    def __init__(
        self,
        dataset: RunDataset,
        curve: Curve,
        errors: Errors,
        seed: int,
        bracketed: np.ndarray | None = None,
    ) -> None:
        """`bracketed` marks the nodes at which the curve can be trusted, if not all."""
        runs = self.runs = dataset.runs
        nodes = np.arange(len(runs.t))
        self.states = curve(nodes, np.zeros(len(nodes))).T
        self.spread = np.maximum(self.states.std(axis=0), 1e-6 * dataset.scale)

        problem = errors.least_squares(dataset.observations, dataset.observe(self.states))
        self.deviations = node_deviations(dataset, problem, self.states)
        self.readings = [
            readings_of(dataset, problem, state, at_nodes)
            for state, at_nodes in enumerate(self.deviations.T)
        ]
        # An amount whose noise grows with it is integrated as its logarithm, so that every decade
        # counts.
        one_sign = [keeps_sign(each.values) for each in self.readings]
        self.floor = np.where(one_sign, errors.noise.floor, np.inf)
        resolved = np.where(
            np.isinf(self.floor),
            np.minimum(self.spread, np.abs(self.states) + 1e-2 * self.spread),
            np.hypot(self.states, self.floor),
        )
        self.sigma = np.maximum(self.deviations, PRECISION * resolved)

        origins = runs.origins
        if bracketed is not None:
            inside = bracketed[origins] & bracketed[origins + 1]
            if inside.sum() > min(len(origins) / 2, ENOUGH_INTERVALS):
                origins = origins[inside]
        tolerances = np.maximum(NOISE_TOLERANCE * self.sigma, SPREAD_TOLERANCE * self.spread)
        panels = cut_panels(runs, origins, curve, tolerances, self.floor, seed)
        self.count = len(panels)
        self.first, self.last = np.pad(panels, ((0, -len(panels) % BLOCK_PANELS), (0, 0)), "wrap").T
        self.real = np.arange(len(self.first)) < self.count
        self.length = runs.t[self.last] - runs.t[self.first]
        node, share = self._quadrature_points()
        self.X = np.vstack([curve(node, share), runs.inputs_at(node, share)])

    def rough_rates(self, state: int) -> np.ndarray:
        """The estimated state's derivative at each point: a poor target, but good for starts."""
        derivatives = polynomial.polyval(_GAUSS, polynomial.polyder(_LAGRANGE))
        return (self.X[state].reshape(-1, 4) @ derivatives / self.length[:, None]).ravel()

    def by_panel(self, state: int) -> LinearProblem:
        """The plainest weak form: each panel's integral against the state's change, in sigmas."""
        sigma = np.hypot(self.sigma[self.first, state], self.sigma[self.last, state])
        weights = (self.real * self.length / sigma)[:, None] * _areas(np.ones(1))
        own = np.eye(RESIDUALS)[:, :, None]
        matrix = (own * weights.reshape(-1, RESIDUALS, 1, 4)).reshape(-1, RESIDUALS, POINTS)
        change = self.states[self.last, state] - self.states[self.first, state]
        return LinearProblem(Mixing(matrix, self.count), self.real * change / sigma)

    def whitened(self, state: int, rate: Formula | None = None) -> LinearProblem:
        """The weak form against the measurements themselves, with independent errors of size 1.

        Each measurement errs by itself, and an integral errs as a random walk, since it is taken
        along states that are only estimated. A known `rate` says by how much.
        """
        floor = self.floor[state]
        estimate = self.states[:, state]
        stretch = _transform_derivative(estimate, floor)
        means, replicates = self._means(state)
        means = _transformed(means, floor)
        variances = (self.sigma[:, state] * stretch) ** 2 / np.maximum(replicates, 1e-300)

        change = np.mean(np.diff(_transformed(estimate, floor))[self.runs.origins] ** 2)
        drift = change * np.mean((self.sigma / self.spread) ** 2, axis=1)
        if rate is not None:
            drift = np.maximum(drift, self._drift(rate) * stretch**2)

        segments = len(self.first) // RESIDUALS
        matrix = np.zeros((segments, RESIDUALS, POINTS))
        target = np.zeros((segments, RESIDUALS))
        measurements = 0
        for segment in range(-(-self.count // RESIDUALS)):
            chains = self._chains(segment)
            if not replicates[chains.nodes].any():
                continue
            rows, freedom = _compressed(chains, replicates > 0, means, variances, drift)
            matrix[segment, : len(rows)] = rows[:, :-1]
            target[segment, : len(rows)] = rows[:, -1]
            # The noise in all other directions sets the scale on which a better fit is judged.
            target[segment, -1] = np.sqrt(max(freedom - len(rows), 0.1 * freedom))
            measurements += freedom
        matrix *= _transform_derivative(self.X[state], floor).reshape(segments, 1, POINTS)
        return LinearProblem(Mixing(matrix, max(measurements, 2)), target.ravel())

    def _quadrature_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The node before each panel's Gauss points, and how far along its interval they lie."""
        t = self.runs.t
        times = t[self.first, None] + self.length[:, None] * _GAUSS
        node = np.concatenate(
            [
                first + np.searchsorted(t[first + 1 : last], at)
                for first, last, at in zip(self.first, self.last, times, strict=True)
            ]
        )
        return node, (times.ravel() - t[node]) / self.runs.durations[node]

    def _means(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of each node's readings, and how many ordinary ones it is worth."""
        nodes, values, deviations = self.readings[state]
        worth = (self.deviations[nodes, state] / deviations) ** 2
        replicates = np.bincount(nodes, worth, len(self.states))
        totals = np.bincount(nodes, worth * values, len(self.states))
        return totals / np.maximum(replicates, 1e-300), replicates

    def _drift(self, rate: Formula) -> np.ndarray:
        """The variance that the states' errors give the integral over the interval to each node."""
        nodes = len(self.states)
        columns = np.vstack([self.states.T, self.runs.inputs[:, :, 0].T])
        unperturbed = rate(columns, nodes)
        variance = np.zeros(nodes)
        for state, sigma in enumerate(self.sigma.T):
            perturbed = columns.copy()
            perturbed[state] += sigma
            variance += (rate(perturbed, nodes) - unperturbed) ** 2
        return np.nan_to_num(variance * np.roll(self.runs.durations, 1) ** 2, posinf=0)

    def _chains(self, segment: int) -> _Chains:
        t = self.runs.t
        pieces = []
        so_far = np.zeros(POINTS)
        chain = end = -1
        for place in range(min(RESIDUALS, self.count - segment * RESIDUALS)):
            panel = segment * RESIDUALS + place
            first = self.first[panel]
            length = self.length[panel]
            continues = first == end
            if not continues:
                so_far = np.zeros(POINTS)
                chain += 1
            end = self.last[panel]
            nodes = np.arange(first + continues, end + 1)
            integrals = np.tile(so_far, (len(nodes), 1))
            integrals[:, 4 * place : 4 * place + 4] = length * _areas(
                (t[nodes] - t[first]) / length
            )
            so_far = integrals[-1]
            pieces.append((nodes, np.full(len(nodes), chain), integrals))
        return _Chains(*map(np.concatenate, zip(*pieces, strict=True)))


def _compressed(
    chains: _Chains,
    measured: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    drift: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Whiten `start + integral = mean`, project out each chain's start, and keep the few rows
    in which the integrals can vary. Returns those as [operator, target], and the freedom left.

    The other arguments run over all nodes. `drift` is the walk's variance on the way to each.
    """
    nodes, chain, integrals = chains
    earlier = (chain[:, None] == chain) & np.tri(len(chain), dtype=bool)
    walk = earlier @ (drift[nodes] * (np.diff(chain, prepend=-1) == 0))
    nodes, chain, integrals, walk = (each[measured[nodes]] for each in (*chains, walk))

    covariance = (chain[:, None] == chain) * np.minimum(walk[:, None], walk)
    covariance += np.diag(variances[nodes] + 1e-12 * walk)
    starts = chain[:, None] == np.unique(chain)
    columns = np.column_stack([starts, integrals, means[nodes]])
    white = linalg.solve_triangular(np.linalg.cholesky(covariance), columns, lower=True)

    offsets = np.linalg.qr(white[:, : starts.shape[1]])[0]
    white = white[:, starts.shape[1] :]
    white = white - offsets @ (offsets.T @ white)
    sizes = np.linalg.norm(white[:, :-1], axis=0)
    sizes = np.maximum(sizes, 1e-9 * sizes.max()) + 1e-300
    test_functions = np.linalg.svd(white[:, :-1] / sizes, full_matrices=False)[0]
    freedom = len(nodes) - starts.shape[1]
    return test_functions[:, : min(RESIDUALS - 1, freedom)].T @ white, freedom


def _transformed(values: np.ndarray, floor: float) -> np.ndarray:
    """A logarithm that turns linear below the floor; the values themselves if that is infinite."""
    return values if np.isinf(floor) else np.arcsinh(values / floor)


def _transform_derivative(values: np.ndarray, floor: float) -> np.ndarray:
    return np.ones_like(values) if np.isinf(floor) else 1 / np.hypot(values, floor)


def _areas(shares: np.ndarray) -> np.ndarray:
    """The weight of each Gauss point in the integral from 0 to each share, as (shares, 4)."""
    return polynomial.polyval(shares, polynomial.polyint(_LAGRANGE)).T
