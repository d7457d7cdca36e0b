"""A first estimate of the states between their samples, and of their noise, with no model.

Each state is a penalised quintic spline. Cross-validation chooses its stiffness, the order of its
penalty, a clock that runs evenly or by decades, and noise that is constant or proportional.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.interpolate import BSpline

from jaxsr.data.amounts import is_amount
from jaxsr.data.noise import FLOORS, Noise
from jaxsr.data.runs import Runs

DEGREE = 5
SHORTEST_PIECE = 6  # legs between two steps of an input, for the spline to break at them
PROPORTIONAL_COST = 6.0
PROBES = 24
CAUTION = 0.3  # cross-validation undersmooths now and then, unless freedom is made dearer
_LOG_STIFFNESS = np.arange(-14, 26.0, 1.5)


class _Clock:
    """Each piece of each run on its own stretch of one axis of evenly spaced knots."""

    def __init__(self, runs: Runs, piece: np.ndarray, delay: float) -> None:
        self.runs, self.piece = runs, piece
        firsts = np.flatnonzero(np.diff(piece, prepend=-1))
        counts = np.diff(firsts, append=len(piece))
        self.start, lasts = runs.t[firsts], firsts + counts - 1
        self.length = runs.t[lasts] + runs.spans[lasts] - self.start
        self.length[self.length == 0] = 1
        self.delay = np.maximum(delay * self.length, runs.spans[firsts] + 1e-300)
        self.knots = np.maximum(counts + (runs.spans[lasts] > 0) - 1, 1)
        self.sizes = self.knots + DEGREE
        self.offset = np.cumsum(self.sizes) - self.sizes
        # Knots that lie closer together need a stiffer penalty for the same smoothness.
        step = np.log1p(self.length / self.delay) / self.knots
        self.density = np.median(step) / step
        if delay > 1:
            self.density = np.median(self.length / self.knots) / (self.length / self.knots)

    def basis(self, node: np.ndarray, share: Any = 0.0) -> Any:
        piece = self.piece[node]
        since = self.runs.t[node] + share * self.runs.spans[node] - self.start[piece]
        delay = self.delay[piece]
        along = np.log1p(since / delay) / np.log1p(self.length[piece] / delay)
        place = self.offset[piece] + self.knots[piece] * np.clip(along, 0, 1 - 1e-13)
        axis = np.arange(-DEGREE, self.sizes.sum() + 1.0)
        return BSpline.design_matrix(place, axis, DEGREE)

    def penalty(self, orders: np.ndarray) -> Any:
        """Squared differences of each piece's coefficients, of that piece's order."""
        owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        differences, total = sparse.eye_array(len(owner), format="csr"), 0
        for order in range(orders.max() + 1):
            first, last = owner[: len(owner) - order], owner[order:]
            weight = np.clip(self.density[first] ** (2 * order - 1), 1e-3, 1e3)
            weight = weight * ((first == last) & (orders[first] == order))
            total = total + differences.T @ sparse.diags_array(weight) @ differences
            differences = differences[1:] - differences[:-1]
        return total


class _Spline(NamedTuple):
    score: float  # on the scale of chi-squared
    clock: _Clock
    order: int
    coefficients: np.ndarray
    level: float
    floor: float = np.inf
    by_ratio: bool = False  # whether the spline is of asinh(value / floor)

    def __call__(self, node: np.ndarray, share: Any = 0.0) -> np.ndarray:
        values = self.clock.basis(node, share) @ self.coefficients
        return self.floor * np.sinh(values) if self.by_ratio else values


class Smoothed:
    """Call it with nodes and shares of their legs for the states there, as (states, points).

    Attributes:
        noise: What the splines leave of the measurements.
        amounts: Whether only noise takes each state below zero.
        trusted: Whether each node lies between measurements of every state.
    """

    def __init__(self, runs: Runs, proportional: bool | None, absolute: bool) -> None:
        piece = _pieces(runs)
        clocks = [_Clock(runs, piece, delay) for delay in (1e6, 0.1, 0.0)]
        self.splines, self.least, self.proportional = [], [], proportional
        self.trusted = np.ones(len(runs.t), bool)
        for state in range(runs.Y.shape[1]):
            node, y, sigma = measured(runs, state)
            best = _best_spline(clocks, node, y, sigma, proportional, absolute)
            self.splines.append(best)
            noise = Noise(*np.array([best.level, best.floor]))
            amount = is_amount(y, float(noise.at(np.zeros(()))))
            self.least.append(1e-6 * y[y > 0].min() if amount else -np.inf)
            ends = np.full((2, len(runs.known)), [[len(runs.t)], [-1]])
            np.minimum.at(ends[0], runs.run[node], node)
            np.maximum.at(ends[1], runs.run[node], node)
            here = np.arange(len(runs.t))
            self.trusted &= (ends[0, runs.run] <= here) & (here <= ends[1, runs.run])
        self.noise = Noise(*np.array([(s.level, s.floor) for s in self.splines]).T)
        self.amounts = np.isfinite(self.least)

    def __call__(self, node: np.ndarray, share: Any = 0.0) -> np.ndarray:
        return self.raised(np.array([spline(node, share) for spline in self.splines]))

    def raised(self, values: np.ndarray) -> np.ndarray:
        """States (states, points) with each amount kept where its root and logarithm exist."""
        return np.maximum(values, np.c_[self.least])


def measured(runs: Runs, state: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A state's nodes, values and relative errors. A start that is held counts as precise."""
    rows, held = ~np.isnan(runs.Y[:, state]), ~np.isnan(runs.known[:, state])
    sigma = np.ones(rows.sum())
    if runs.sigma is not None:
        sigma = runs.sigma[rows, state] / np.nanmedian(runs.sigma[:, state])
    return (
        np.concatenate([runs.node[rows], runs.firsts[held]]),
        np.concatenate([runs.Y[rows, state], runs.known[held, state]]),
        np.concatenate([sigma, np.full(held.sum(), 0.1)]),
    )


def keeps_sign(y: np.ndarray) -> bool:
    """But for the least of values, which a simulation's tail leaves on either side of zero."""
    return bool(min(-np.nanmin(y), np.nanmax(y)) <= 1e-6 * np.nanmax(np.abs(y)))


def _pieces(runs: Runs) -> np.ndarray:
    """A step in an input puts a kink in the states, which one spline would round off."""
    starts = np.diff(runs.run, prepend=-1) != 0
    marks = np.flatnonzero(starts | runs.jumps)
    gaps = np.diff(marks, append=len(starts) - 1) >= SHORTEST_PIECE
    starts[marks[gaps & np.roll(gaps, 1)]] = True
    return np.cumsum(starts) - 1


def _best_spline(
    clocks: list[_Clock],
    node: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray,
    proportional: bool | None,
    absolute: bool,
) -> _Spline:
    def best(sigma: np.ndarray, y: np.ndarray = y) -> _Spline:
        fits = (_fit(clock, order, node, y, sigma) for clock in clocks for order in (3, 4))
        return min(fits, key=lambda spline: spline.score + 2 * clocks.index(spline.clock))

    chosen = best(sigma)
    for _ in range(3 * absolute):
        outlying = np.abs(chosen(node) - y) / sigma
        outlying = np.maximum(outlying / (3 * np.median(outlying) + 1e-300), 1)
        chosen = best(sigma * outlying)
    size = np.sqrt(np.mean(y**2))
    if proportional is False or not size:
        return chosen
    last = chosen
    for share in FLOORS[:4]:
        # Errors scale with the fitted values: the measured ones would reward a lucky zero.
        trial = best(sigma * np.hypot(last(node), share * size))._replace(floor=share * size)
        if np.isfinite(last.floor) and trial.score > last.score - 2:
            break
        last = trial
    if keeps_sign(y):
        # An amount that falls through many decades is smooth only in its logarithm.
        floor = max(np.abs(y[y != 0]).min() / (3 if y.all() else 1), FLOORS[-1] * size)
        trial = best(sigma, np.arcsinh(y / floor))
        score = trial.score + 2 * np.log(np.hypot(y, floor)).sum()
        # Clipped zeros would pass for very precise readings of a state with an error of 200%.
        if score < last.score + 4 and (y.all() or trial.level < 1):
            last = trial._replace(score=score, floor=floor, by_ratio=True)
    return last if proportional or last.score + PROPORTIONAL_COST < chosen.score else chosen


def _fit(clock: _Clock, order: int, node: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> _Spline:
    """The spline of the stiffness that best predicts each value from the others."""
    unit, middle, count = np.exp(np.log(sigma).mean()), y.mean(), len(y)
    weights, centred = unit / sigma, y - middle
    basis = sparse.diags_array(weights) @ clock.basis(node)
    seen = np.bincount(clock.piece[np.unique(node)], minlength=len(clock.sizes))
    gram, penalty = (
        np.array([np.pad(matrix.diagonal(k), (0, k)) for k in range(DEGREE + 1)])
        for matrix in (basis.T @ basis, clock.penalty(np.minimum(order, seen)))
    )
    right, least = basis.T @ (weights * centred), (1e-9 * np.abs(y).max() or 1e-9) ** 2
    best = _Spline(np.inf, clock, order, np.full(len(right), middle), float(np.std(y)) + least**0.5)
    # Points that share a probe lie too far apart to disturb each other's leverage.
    signs, colour = (
        np.random.default_rng(0).choice([-1, 1], count),
        np.argsort(np.argsort(node)) % PROBES,
    )
    sides = np.column_stack([right, basis.T @ (signs[:, None] * np.eye(PROBES)[colour])])
    judged = (seen[clock.piece[node]] > order) | (seen.max() <= order)
    for log_stiffness in _LOG_STIFFNESS[::-1]:
        try:
            matrix = gram + np.exp(log_stiffness) * penalty
            solved = linalg.solveh_banded(matrix, sides, lower=True, check_finite=False)
        except linalg.LinAlgError:
            continue
        fitted = basis @ solved
        left = np.clip(1 - signs * fitted[np.arange(count), 1 + colour], 1e-9, 1)[judged]
        errors = (fitted[:, 0] - weights * centred)[judged] / left
        variance = max(np.mean(errors**2 * left), least * left.mean())
        score = count * (np.log(variance / left).mean() + CAUTION * (1 - left.mean()))
        if score < best.score:
            level = np.sqrt(variance + np.quantile(errors**2, 0.97) / 100) / unit
            best = _Spline(score, clock, order, solved[:, 0] + middle, level)
        if left.mean() < 1e-3 or score > best.score + count:
            break
    return best
