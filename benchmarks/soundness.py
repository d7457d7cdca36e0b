"""Random proofs at extreme offsets and scales, each checked in 80-digit arithmetic.

    python -m benchmarks.soundness

A draw is a law, its data, a loss, weights, a box and a start, which is often in a wrong basin. Its
certificate is false if some point of its box has a loss below the bound, if it is proved and the
answer misses that loss by more than the gap, or if it is proved in a box that it may not have.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np

from jaxsr.certify.certificate import GAP, Certificate
from jaxsr.certify.proof import certify
from jaxsr.expressions.postfix import Formula, compute, spell
from jaxsr.fit.multistart import polish
from jaxsr.models.linear_operator import POINTS, RESIDUALS, Mixing, mix
from jaxsr.models.regression import Fitting
from jaxsr.runtime.cores import on_host

DIGITS = 80
ROUTES = {"default": None, "scip": "scip"}


class Law(NamedTuple):
    """A formula, and its constants for a column's origin and width and a signal of size 1."""

    words: str
    constants: Callable[[float, float], list[float]]
    linear: int  # how many of its first constants enter linearly
    shifts: bool = False  # whether its column may lie far from zero
    intercept: bool = False  # whether the first constant is added to the rest


def _polynomial(degree: int) -> Law:
    def constants(origin: float, width: float) -> list[float]:
        centred = np.polynomial.Polynomial([-origin / width - 1.5, 1 / width])
        return list((centred + centred**degree).coef)

    words = "c0 c1 x0 * +" + "".join(f" c{k} x0 ^{k} * +" for k in range(2, degree + 1))
    return Law(words, constants, degree + 1, shifts=True, intercept=True)


LAWS = [
    *map(_polynomial, (1, 2, 3, 4)),
    Law("c0 c1 c2 x0 * sin * +", lambda _, w: [0, 1, 5 / w], 2, intercept=True),
    Law("c0 x0 * c1 c2 x0 * cos * +", lambda _, w: [1e6 / w, 1, 4 / w], 2),
    Law("c0 c1 c2 x0 * exp * +", lambda _, w: [0, 1, -1 / w], 2, intercept=True),
    Law("c0 c1 x0 / exp *", lambda _, w: [1, -2 * w], 1),
    Law("c0 x0 * c1 x0 + /", lambda _, w: [1, w], 1),
    Law("c0 x0 c1 pow *", lambda _, w: [w**-1.3, 1.3], 1),
    Law("c0 c1 x0 * tanh *", lambda _, w: [1, 0.7 / w], 1),
    Law("c0 x0 + log", lambda origin, w: [w - origin], 0, shifts=True),
    Law("c0 c1 x0 + /", lambda origin, w: [w, w - origin], 1, shifts=True),
    Law("c0 c1 x0 + ^0.5 *", lambda origin, w: [w**-0.5, w - origin], 1, shifts=True),
    Law("c0 x0 c1 - abs *", lambda origin, w: [1 / w, origin + 1.5 * w], 1, shifts=True),
]


class Draw(NamedTuple):
    law: Law
    truth: np.ndarray
    fitting: Fitting  # at the start of the proof


def draw(seed: int) -> Draw:
    """A problem with scales from 1e-12 to 1e12, and offsets up to 1e12 times the variation."""
    rng = np.random.default_rng(seed)
    law = LAWS[seed % len(LAWS)]
    width, height = 10 ** rng.uniform(-12, 12, 2)
    digits = 12 / max(law.linear - 1, 1) + 2
    origin = width * 10 ** rng.uniform(0, min(digits, 12)) * (law.shifts and rng.uniform() < 0.7)
    truth = np.array(law.constants(origin, width), float)
    truth[0] += 10 ** rng.uniform(0, 12) * (law.intercept and rng.uniform() < 0.6)
    truth[: law.linear] *= height
    formula = Formula(spell(law.words), truth)

    rows = int(rng.integers(8, 14))
    x = origin + width * np.sort(rng.uniform(0.3, 3, 2 * rows))
    mixing, X = _panels(x, rng) if rng.uniform() < 0.2 else (None, x[None, ::2])
    y = mix(mixing, formula(X, X.shape[1]))
    measured = np.arange(len(y)) < rows
    weights = 10 ** (rng.uniform(-12, 12) + rng.uniform(-1, 1, len(y))) if seed % 2 else 1.0
    weights = weights * measured
    y = y + (height if law.linear else 1) * 10 ** rng.uniform(-4, -1) * rng.normal(size=len(y))

    reach = [np.inf, 10 ** rng.uniform(0.5, 6) * (abs(truth) + height * (truth == 0)), 1e15]
    reach = np.maximum(reach[rng.choice(3, p=[0.5, 0.35, 0.15])], 2 * abs(truth))
    box = np.array([-reach, reach])
    absolute = bool(rng.uniform() < 0.35)
    fitting = Fitting(formula, X, y * measured, weights, absolute, box, mixing)
    start = truth * 10 ** (rng.choice([0, 1, 10]) * rng.uniform(-1, 1, len(truth)))
    start = np.clip(start, *box)
    if rng.uniform() < 0.7:
        start = polish(fitting, start[None])
    return Draw(law, truth, fitting.at(start) if fitting.loss(start) < 1e200 else fitting)


def _panels(x: np.ndarray, rng: np.random.Generator) -> tuple[Mixing, np.ndarray]:
    """A weak form, in which each residual is a quadrature over two points, and its column."""
    matrix = np.zeros((2, RESIDUALS, POINTS))
    points = np.arange(len(x))
    matrix[0, points // 2, points] = rng.uniform(0.3, 0.7, len(x))
    return Mixing(matrix, len(x) / 2), np.pad(x, (0, 2 * POINTS - len(x)), "edge")[None]


class Exact:
    """A problem's loss and optima in high precision, by no code that the proof uses."""

    def __init__(self, fitting: Fitting) -> None:
        self.fitting = fitting
        self.rows = np.flatnonzero(fitting.weights)

    def residuals(self, constants: mpmath.matrix) -> mpmath.matrix:
        formula, X, y, weights, _, _, mixing = self.fitting
        found = []
        for row in self.rows:
            shares = mixing.matrix[0, row] if mixing else np.arange(len(y)) == row
            value = mpmath.fsum(
                float(shares[k])
                * compute(formula.tree, constants, [mpmath.mpf(X[0, k])], mpmath)[0]
                for k in np.flatnonzero(shares)
            )
            if not isinstance(value, mpmath.mpf) or not mpmath.isfinite(value):
                raise ArithmeticError("the formula is not real and finite there")
            found.append((value - y[row]) * weights[row])
        return mpmath.matrix(found)

    def loss(self, constants: mpmath.matrix) -> mpmath.mpf:
        sizes = (abs(residual) ** self.fitting.power for residual in self.residuals(constants))
        return mpmath.fsum(sizes) / len(self.fitting.y)

    def step(self, constants: mpmath.matrix, count: int, absolute: bool) -> mpmath.matrix:
        """A Gauss-Newton step in the first `count` constants, reweighted if `absolute`."""
        residuals = self.residuals(constants)
        jacobian = mpmath.matrix(len(residuals), count)
        changes = [(abs(constants[k]) or 1) * mpmath.mpf("1e-30") for k in range(count)]
        for k, change in enumerate(changes):
            moved = constants.copy()
            moved[k] += change
            column = self.residuals(moved) - residuals
            changes[k] /= mpmath.norm(column)
            jacobian[:, k] = column / mpmath.norm(column)
        weighted = jacobian.T
        if absolute:
            floor = mpmath.norm(residuals) * 1e-9
            weighted *= mpmath.diag([floor / (abs(residual) + floor) for residual in residuals])
        step = mpmath.lu_solve(weighted * jacobian, weighted * residuals)
        constants = constants.copy()
        for k, change in enumerate(changes):
            constants[k] -= step[k] * change
        return constants

    def least_loss(self, starts: list[np.ndarray], box: np.ndarray) -> mpmath.mpf:
        """The least loss among the points of the box that descents from `starts` pass through."""
        least = mpmath.inf
        for start in starts:
            point = mpmath.matrix(start.tolist())
            try:
                for _ in range(4):
                    if _inside(point, box):
                        least = min(least, self.loss(point))
                    point = self.step(point, len(point), self.fitting.absolute)
                    if max(map(abs, point)) > 1e300 or not np.isfinite(self._in_float64(point)):
                        break
            except ArithmeticError:
                continue
        return least

    def _in_float64(self, point: mpmath.matrix) -> float:
        return self.fitting.loss(np.array(list(point), float))


def _inside(point: mpmath.matrix | np.ndarray, box: np.ndarray) -> bool:
    return all(low <= value <= high for value, low, high in zip(point, *box.tolist(), strict=True))


def fault(problem: Draw, constants: np.ndarray, proof: Certificate) -> str | None:
    """What is false in a certificate, if anything is."""
    law, truth, fitting = problem
    box = np.transpose(list(proof.box.values()))
    exact = Exact(fitting)
    with mpmath.workdps(DIGITS):
        least = exact.least_loss([constants, polish(fitting, truth[None]), truth], box)
        if proof.lower_bound > least:
            return f"the bound is {float(proof.lower_bound / least):.9g} times a loss in the box"
        if proof.status != "proved":
            return None
        if not _inside(constants, box):
            return "the answer is outside the box"
        answer = mpmath.matrix(constants.tolist())
        if proof.tolerance is not None:
            # Noise that float64 can hold beside the target is no exact fit.
            resolved = np.mean(np.abs(1e-14 * fitting.weights * fitting.y) ** fitting.power)
            return "noisy data is called exact" if exact.loss(answer) > resolved else None
        if (1 - GAP) * exact.loss(answer) > least:
            return "the answer misses a loss in the box by more than the gap"
        if law.linear and not fitting.absolute:
            try:
                optimum = exact.step(answer, law.linear, absolute=False)
            except ZeroDivisionError:
                return None  # the terms are dependent even to these digits, as if one were zero
            if _inside(optimum, fitting.bounds) and not _inside(optimum, box):
                return "the linear constants' optimum is outside the box"
    return None


def check(seed: int, solver: str | None, seconds: float) -> tuple[Certificate, str | None]:
    """One draw's certificate, and its fault if it has one."""
    with on_host():
        problem = draw(seed)
        names = [f"c{k}" for k in range(len(problem.truth))]
        constants, proof = certify(problem.fitting, names, seconds, solver)
        return proof, fault(problem, constants, proof)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proofs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=1000, help="the first draw's seed")
    parser.add_argument("--seconds", type=float, default=0.2, help="the limit for each proof")
    options = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    for seed in range(options.first, options.first + options.proofs):
        # Every law and both kinds of weights meet both routes.
        route = "scip" if seed % 7 < 2 else "default"
        proof, found = check(seed, ROUTES[route], options.seconds)
        counts[route, "false" if found else proof.status] += 1
        if found:
            print(f"seed {seed}, {proof.solver}: {found}", flush=True)
    print("| Route | Proved | Open | False |\n" + "| --- " * 4 + "|")
    for route in ROUTES:
        cells = (str(counts[route, outcome]) for outcome in ("proved", "open", "false"))
        print(f"| {route} | {' | '.join(cells)} |")
    if any(outcome == "false" for _, outcome in counts):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
