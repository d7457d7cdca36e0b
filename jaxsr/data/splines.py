"""Penalised quintic splines through one state's readings in all runs.

Leave-one-out cross-validation chooses the stiffness, the order of the penalty, and a time axis
that runs evenly or by decades.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import lapack

from jaxsr.data.runs import Runs, first_nodes

DEGREE = 5
ORDERS = (3, 4)  # of the differences that are penalised
# An axis follows log(1 + time / delay). As shares of a run's length, these delays make it even,
# mildly logarithmic, and logarithmic from the first interval on.
DELAYS = (1e6, 0.1, 0.0)
AXIS_PRICE = 2.0  # for each step away from the even axis, on the scale of chi-squared
SHORTEST_PIECE = 6  # intervals between two steps of an input, for the spline to break at them
PROBES = 24  # random vectors that estimate the leverages; exact for up to so many readings
CAUTION = 0.3  # cross-validation undersmooths now and then, unless freedom is made dearer
# From the stiffest down, in batches, as the search often ends early.
_STIFFNESSES = np.exp(np.arange(-14, 26.0, 1.5))[::-1].reshape(3, -1)


class Axis:
    """Maps each piece of each run to its own stretch of one axis of evenly spaced knots."""

    def __init__(self, runs: Runs, delay: float) -> None:
        self.t = runs.t
        self.durations = runs.durations
        self.piece = _pieces(runs)
        firsts = first_nodes(self.piece)
        counts = np.diff(firsts, append=len(self.piece))
        lasts = firsts + counts - 1
        self.start = runs.t[firsts]
        self.length = runs.t[lasts] + self.durations[lasts] - self.start
        self.length[self.length == 0] = 1
        self.delay = np.maximum(delay * self.length, self.durations[firsts] + 1e-300)
        self.knots = np.maximum(counts + (self.durations[lasts] > 0) - 1, 1)
        self.sizes = self.knots + DEGREE
        self.offset = np.cumsum(self.sizes) - self.sizes
        # Knots that lie closer together need a stiffer penalty for the same smoothness.
        spacing = (self.length if delay > 1 else np.log1p(self.length / self.delay)) / self.knots
        self.density = np.median(spacing) / spacing

    def basis(self, node: np.ndarray, share: np.ndarray | float = 0.0) -> sparse.csr_array:
        """The B-splines that far along the intervals from those nodes, as (points, splines)."""
        piece = self.piece[node]
        elapsed = self.t[node] + share * self.durations[node] - self.start[piece]
        delay = self.delay[piece]
        along = np.log1p(elapsed / delay) / np.log1p(self.length[piece] / delay)
        place = self.offset[piece] + self.knots[piece] * np.clip(along, 0, 1 - 1e-13)
        return BSpline.design_matrix(place, np.arange(-DEGREE, self.sizes.sum() + 1.0), DEGREE)

    def penalty(self, orders: np.ndarray) -> np.ndarray:
        """The squared differences of each piece's coefficients, of its order, as a band."""
        owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        band = np.zeros((DEGREE + 1, len(owner)))
        for order in np.unique(orders):
            count = len(owner) - order
            first = owner[:count]
            weight = np.clip(self.density[first] ** (2 * order - 1), 1e-3, 1e3)
            weight *= (first == owner[order:]) & (orders[first] == order)
            stencil = np.diff(np.eye(order + 1), order)[:, 0]
            for row, column in zip(*np.tril_indices(order + 1), strict=True):
                product = stencil[row] * stencil[column]
                band[row - column, column : column + count] += product * weight
        return band


def axes_of(runs: Runs) -> list[Axis]:
    return [Axis(runs, delay) for delay in DELAYS]


class Spline(NamedTuple):
    """Call it with nodes, and shares of their intervals, for its values there."""

    score: float  # of the cross-validation, on the scale of chi-squared
    axis: Axis
    coefficients: np.ndarray
    leverage: np.ndarray  # of each reading
    held_out: np.ndarray  # the error in predicting each from the others, in its deviations
    floor: float = np.inf  # if finite, the spline is of asinh(value / floor)

    def __call__(self, node: np.ndarray, share: np.ndarray | float = 0.0) -> np.ndarray:
        values = self.axis.basis(node, share) @ self.coefficients
        return values if np.isinf(self.floor) else self.floor * np.sinh(values)


class SplineFitter:
    """Fits splines to readings at the given nodes."""

    def __init__(self, axes: list[Axis], nodes: np.ndarray) -> None:
        self.axes = axes
        self.bases = [axis.basis(nodes) for axis in axes]
        piece = axes[0].piece
        times = np.bincount(piece[np.unique(nodes)], minlength=len(axes[0].sizes))
        self.penalties = [[axis.penalty(np.minimum(k, times)) for k in ORDERS] for axis in axes]
        # A piece with no more times than the order is interpolated, which says nothing of the fit.
        self.judged = [(times[piece[nodes]] > k) | (times.max() <= k) for k in ORDERS]
        # Readings that share a probe lie too far apart to disturb each other's leverage.
        self.probe = np.argsort(np.argsort(nodes)) % PROBES
        self.signs = np.random.default_rng(0).choice([-1, 1], len(nodes))

    def fit(self, values: np.ndarray, deviations: np.ndarray) -> Spline:
        """The best spline. The deviations need be right only up to a common factor."""
        fits = []
        for place, axis in enumerate(self.axes):
            problem = _Weighted(self.bases[place], values, deviations, self.probe, self.signs)
            for penalty, judged in zip(self.penalties[place], self.judged, strict=True):
                spline = problem.cross_validated(axis, penalty, judged)
                fits.append((spline.score + AXIS_PRICE * place, spline))
        return min(fits, key=lambda fit: fit[0])[1]

    def fit_logarithm(self, values: np.ndarray, deviations: np.ndarray, floor: float) -> Spline:
        """The best spline of asinh(value / floor), whose deviations those are.

        An amount that falls through many decades is smooth only so. Its score is like `fit`'s.
        """
        spline = self.fit(np.arcsinh(values / floor), deviations)
        jacobian = 2 * np.log(np.hypot(values, floor)).sum()
        return spline._replace(score=spline.score + jacobian, floor=floor)


class _Weighted:
    """The normal equations of weighted readings on one axis, for any penalty."""

    def __init__(
        self,
        basis: sparse.csr_array,
        values: np.ndarray,
        deviations: np.ndarray,
        probe: np.ndarray,
        signs: np.ndarray,
    ) -> None:
        # With a geometric mean of 1, scores under different weights compare as likelihoods do.
        self.unit = np.exp(np.log(deviations).mean())
        weights = self.unit / deviations
        self.mean = values.mean()
        self.target = weights * (values - self.mean)
        self.least_variance = (1e-9 * np.abs(values).max() or 1e-9) ** 2
        self.probe = probe
        self.signs = signs

        # Each reading touches DEGREE + 1 neighbouring B-splines.
        self.columns = basis.indices.reshape(len(values), -1)
        self.entries = weights[:, None] * basis.data.reshape(self.columns.shape)
        size = basis.shape[1]
        self.gram = np.zeros((DEGREE + 1, size))
        for offset in range(DEGREE + 1):
            reach = DEGREE + 1 - offset
            products = self.entries[:, :reach] * self.entries[:, offset:]
            self.gram[offset] = np.bincount(self.columns[:, :reach].ravel(), products.ravel(), size)
        probes = signs[:, None] * np.eye(PROBES)[probe]
        sides = weights[:, None] * np.column_stack([self.target, probes])
        self.sides = np.asfortranarray(basis.T @ sides)

    def cross_validated(self, axis: Axis, penalty: np.ndarray, judged: np.ndarray) -> Spline:
        """The spline of the stiffness that best predicts each `judged` reading from the others."""
        count = len(self.target)
        level = np.full(len(self.sides), self.mean)
        best = Spline(np.inf, axis, level, np.zeros(count), self.target / self.unit)
        for stiffnesses in _STIFFNESSES:
            solutions = (lapack.dpbsv(self.gram + s * penalty, self.sides, 1) for s in stiffnesses)
            solved = np.array([solution for _, solution, failed in solutions if not failed])
            if not len(solved):
                continue
            fitted = np.sum(self.entries * solved[:, self.columns, 0], axis=2)
            probed = np.sum(self.entries * solved[:, self.columns, 1 + self.probe[:, None]], axis=2)
            leverage = np.clip(self.signs * probed, 0, 1)
            freedom = np.maximum(1 - leverage, 1e-9)
            held_out = (fitted - self.target) / freedom * judged

            own = freedom[:, judged]
            mean_freedom = own.mean(axis=1)
            variance = np.mean(held_out[:, judged] ** 2 * own, axis=1)
            variance = np.maximum(variance, self.least_variance * mean_freedom)
            scores = np.log(variance) - np.log(own).mean(axis=1) + CAUTION * (1 - mean_freedom)
            for k, score in enumerate(count * scores):
                if score < best.score:
                    coefficients = solved[k, :, 0] + self.mean
                    best = Spline(score, axis, coefficients, leverage[k], held_out[k] / self.unit)
                interpolates = mean_freedom[k] < 1e-3
                if interpolates or score > best.score + count:
                    return best
        return best


def _pieces(runs: Runs) -> np.ndarray:
    """Each node's piece. A step in an input kinks the states, which one spline would round off."""
    begins = np.diff(runs.run, prepend=-1) != 0
    marks = np.flatnonzero(begins | runs.jumps)
    long_enough = np.diff(marks, append=len(begins) - 1) >= SHORTEST_PIECE
    begins[marks[long_enough & np.roll(long_enough, 1)]] = True
    return np.cumsum(begins) - 1
