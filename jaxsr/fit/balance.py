"""Starting values for a process that has none, at whatever scale its data has.

The constants are chosen so that the terms of each sum are alike, each state changes by about its
size in the time of a run, each observable is as large as its readings, and an exponential's
argument varies by about 1. In logarithms those are linear equations. Starts scatter round them.
"""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.data.observations import Observations
from jaxsr.expressions.operators import (
    ADD,
    CODE,
    CONSTANT,
    DIVIDE,
    EXP,
    INTEGER,
    LOG,
    MULTIPLY,
    NUMBER,
    OPERATORS,
    POW,
    POWER,
    SQRT,
    SUBTRACT,
    VARIABLE,
)
from jaxsr.expressions.postfix import fold
from jaxsr.models.process import Process

PROBES = 48  # nodes at which the columns are looked at
# The weights of the equations. Those of sums and rates have 1.
READING, START, ARGUMENT, STATES_ALIKE, RIDGE = 10.0, 2.0, 5.0, 0.05, 1e-3
MOST_ARGUMENT = 40.0  # of an exponential that hardly varies, as E/RT between close temperatures
FRACTION = 0.4  # the size of f in `1 - f`
LAG = 0.6  # as a share of the first time after zero
SWINGS = 1.5  # of an oscillation's, that make its time scale
SWING_SAMPLES = 16
WAVE = 5.0  # the size of a sine's argument
SHAPE_SCATTER, EXPONENT_SCATTER = 0.8, 0.4  # of logarithms


class _Size(NamedTuple):
    """What is known of a subtree."""

    logarithm: np.ndarray | None  # (trials, unknowns + 1), affine in the unknowns; None for zero
    value: np.ndarray  # (trials, probes), at the current constants
    constants: frozenset[int] = frozenset()  # those that set its size, not its shape
    fixed: bool = False  # whether it is made of numbers and inputs alone
    shifts: dict[int, float] = {}  # noqa: RUF012  # the constants that are terms, by coefficient


class Balance:
    """The sizes of a process's constants and states. The `nuisances` start at zero.

    Attributes:
        typical: Each constant's size.
        sizes: Each state's.
        keeps_sign: Whether each constant is a factor in a rate or a start, or a divisor.
        shapes: Whether it is in an argument or an exponent, or sets the time of the start.
        exponents: Whether it is only in exponents.
        shifts: Whether it is only a term in an exponential's argument, and so a logarithm itself.
    """

    def __init__(
        self,
        process: Process,
        design: Design,
        observations: Observations,
        nuisances: Collection[int],
    ) -> None:
        self.process = process
        self._design = design
        self._observations = observations
        self.nuisances = nuisances
        count = len(process.formula.constants)
        self.count = count
        self._nodes = np.resize(np.random.default_rng(0).permutation(len(design.t)), PROBES)
        self.shapes = np.zeros(count, bool)
        self.keeps_sign = np.zeros(count, bool)
        self.exponents = np.zeros(count, bool)
        self.shifts = np.zeros(count, bool)
        self._factors = np.zeros(count, bool)
        self.sizes = np.ones(process.states)
        self.typical = np.ones(count)

        solved = np.exp(self._solved(np.ones((1, count)), shaped=False)[0])
        self.typical = solved[:count]
        self.sizes = solved[count:]
        self.shifts &= ~self._factors
        self.exponents &= ~self._factors

    def draw(self, rng: np.random.Generator, scatter: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Constants for trials whose logarithms scatter by so much, positive where they may be."""
        normal = rng.standard_normal((len(scatter), self.count))
        noise = scatter[:, None] * normal
        width = np.where(self.exponents, EXPONENT_SCATTER, SHAPE_SCATTER)
        signs = np.where(bounds[1] > 0, 1, -1)
        shape = np.exp(np.where(self._factors, noise, width * normal))
        shape = np.clip(signs * self.typical * shape, *bounds)
        solved = self._solved(np.where(self.shifts, 0, shape), shaped=True)[:, : self.count]
        scaled = signs * np.exp(np.clip(solved + noise, -300, 300))
        drawn = np.where(self.shifts, solved + noise, np.where(self.shapes, shape, scaled))
        drawn[:, list(self.nuisances)] = 0
        return np.clip(drawn, *bounds)

    def _solved(self, constants: np.ndarray, shaped: bool) -> np.ndarray:
        """The unknowns: the constants' logarithms, or a shift itself, and then the states'.

        Once `shaped`, the constants in arguments and exponents have their given values.
        """
        process = self.process
        count = process.states
        walk = _Walk(self, constants, shaped)
        trees = fold(process.formula.tree, walk.visit)
        rates = trees[:count]
        starts = trees[-count - 1 : -1]
        for tree in (*rates, *starts):
            self.keeps_sign[list(tree.constants)] = True
        for tree in trees[:-1]:
            self._factors[list(tree.constants)] = True
        self.shapes[list(trees[-1].constants)] = True

        known = []
        for place, tree in enumerate(trees[count : -count - 1]):
            readings = self._readings(place)
            known.append(walk.number(readings))
            walk.require(tree.logarithm, known[-1], READING)
        times = self._times(trees[-1])
        walk.require(trees[-1].logarithm, walk.number(LAG * self._first_time()), ARGUMENT)
        measured = process.measured
        for state in range(count):
            size = walk.unknown(self.count + state)
            walk.require(starts[state].logarithm, size, START)
            doses = self._design.doses[:, state]
            walk.require(walk.number(doses[doses != 0]), size, START)
            for reading in known:
                walk.require(reading, size, STATES_ALIKE)
            change = 1.0
            if state in measured and np.any(readings := self._readings(measured[state])):
                change = np.clip(np.ptp(readings) / np.abs(readings).max(), 0.01, 1)
            weight = STATES_ALIKE if process.steady else 1
            walk.require(
                rates[state].logarithm, size + np.log(change / times) * walk.offset, weight
            )
        return walk.solution()

    def _readings(self, observable: int) -> np.ndarray:
        return self._observations.value[self._observations.observable == observable]

    def _first_time(self) -> np.ndarray:
        t = np.where(self._design.t > 0, self._design.t, np.inf)
        firsts = np.minimum.reduceat(t, self._design.firsts)
        return np.median(firsts[firsts < np.inf]) if (firsts < np.inf).any() else np.ones(1)

    def _times(self, start: _Size) -> float:
        """A typical time since the start."""
        since = self._design.t[self._nodes] - (start.value[0] if start.fixed else 0)
        typical = float(np.median(since[since > 0])) if np.any(since > 0) else 1.0
        return min(typical, SWINGS * self._swing)

    @cached_property
    def _swing(self) -> float:
        """The time in which the readings of the longest run change by their own spread."""
        design = self._design
        observations = self._observations
        run = design.run[observations.point]
        longest = observations.subset(run == np.bincount(run).argmax())
        swings = []
        for observable in np.unique(longest.observable):
            own = longest.subset(longest.observable == observable)
            if own.count >= SWING_SAMPLES:
                t = design.t[own.point]
                for lag in np.unique(np.geomspace(1, own.count / 2, 30).astype(int)):
                    if np.mean((own.value[lag:] - own.value[:-lag]) ** 2) > own.value.var():
                        break
                swings.append(np.median(t[lag:] - t[:-lag]))
        return max(swings, default=0.0) or np.inf

    def column(self, place: int) -> np.ndarray:
        """Its values at the probes. A state that is not measured takes any up to its size."""
        design = self._design
        states = self.process.states
        if place >= states + design.inputs.shape[1]:
            return design.start_values[
                design.run[self._nodes], place - states - design.inputs.shape[1]
            ]
        if place >= states:
            return design.inputs[self._nodes, place - states, 0]
        readings = self._readings(self.process.measured.get(place, -1))
        if len(readings):
            return np.resize(readings[:: 1 + len(readings) // PROBES], PROBES)
        return self.sizes[place] * np.linspace(0.1, 1, PROBES)


class _Walk:
    """One pass over the trees, which collects the equations and notes each constant's role."""

    def __init__(self, balance: Balance, constants: np.ndarray, shaped: bool) -> None:
        self.balance = balance
        self.constants = constants
        self.shaped = shaped
        self.units = np.eye(constants.shape[1] + len(balance.sizes) + 1)
        self.offset = self.units[-1]
        self.equations: list[np.ndarray] = []
        self.columns: dict[int, np.ndarray] = {}

    def unknown(self, place: int) -> np.ndarray:
        return self.units[place]

    def number(self, values: np.ndarray) -> np.ndarray | None:
        """The logarithm of the mean size of those values that have one."""
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        return np.log(sizes.mean()) * self.offset if len(sizes) else None

    def require(self, a: np.ndarray | None, b: np.ndarray | None, weight: float = 1.0) -> None:
        if a is not None and b is not None:
            self.equations.append(weight * (a - b))

    def solution(self) -> np.ndarray:
        equations = np.empty((len(self.constants), len(self.equations), len(self.units)))
        for place, equation in enumerate(self.equations):
            equations[:, place] = equation
        equations = np.nan_to_num(np.clip(equations, -1e4, 1e4))
        products = equations[:, :, :-1].mT @ equations
        ridge = RIDGE**2 * self.units[:-1, :-1]
        return np.linalg.solve(products[..., :-1] + ridge, -products[..., -1:])[..., 0]

    def visit(self, op: int, arg: int, operands: list[_Size]) -> _Size:
        if not operands:
            return self._leaf(op, arg)
        a = operands[0]
        b = operands[-1]
        value = OPERATORS[op].apply(np, a.value, b.value, arg)
        if a.fixed and b.fixed:
            return _Size(self.number(value), value, fixed=True)
        if op in (ADD, SUBTRACT):
            return self._sum(a, b, value, 1 if op == ADD else -1)
        if op in (MULTIPLY, DIVIDE):
            return self._product(a, b, value, 1 if op == MULTIPLY else -1)
        if op in (POWER, SQRT, POW):
            exponent = np.mean(b.value, axis=1, keepdims=True) if op == POW else arg / 2
            if op == POW:
                self._shape(b, 1.0)
                self.balance.exponents[list(b.constants)] = True
            size = None if a.logarithm is None else exponent * a.logarithm
            return _Size(size, value, a.constants)
        if op == EXP:
            return _Size(self._exponential(a), value)
        if op == LOG:
            self.require(a.logarithm, self.offset, STATES_ALIKE)
            return _Size(0 * self.offset, value, a.constants)
        if OPERATORS[op].transcendental:
            self._shape(a, WAVE if op in (CODE["sin"], CODE["cos"]) else 1.0)
            return _Size(0 * self.offset, value)
        return self._sum(a, b, value, 1)._replace(shifts={})

    def _leaf(self, op: int, arg: int) -> _Size:
        balance = self.balance
        if op == CONSTANT:
            value = self.constants[:, arg, None]
            if arg in balance.nuisances:
                return _Size(None, 0 * value, fixed=True)
            size = self.unknown(arg)
            if self.shaped and balance.shapes[arg] and not balance.shifts[arg]:
                size = np.log(np.abs(value) + 1e-300) * self.offset
            return _Size(size, value, frozenset([arg]), shifts={arg: 1.0})
        if op == VARIABLE:
            if arg not in self.columns:
                self.columns[arg] = balance.column(arg)[None]
            value = self.columns[arg]
            if arg < len(balance.sizes):
                return _Size(self.unknown(balance.count + arg), value)
        else:
            assert op in (INTEGER, NUMBER)
            value = np.full(
                (1, 1), float(balance.process.formula.numbers[arg] if op == NUMBER else arg)
            )
        return _Size(self.number(value), value, fixed=True)

    def _sum(self, a: _Size, b: _Size, value: np.ndarray, sign: int) -> _Size:
        if a.logarithm is None or b.logarithm is None:
            size = b.logarithm if a.logarithm is None else a.logarithm
        else:
            share = FRACTION if sign < 0 and (a.fixed or len(a.shifts)) and b.shifts else 1
            if not (self.shaped and self.balance.shifts[[*a.shifts, *b.shifts]].any()):
                self.require(a.logarithm + np.log(share) * self.offset, b.logarithm)
            mean = (a.logarithm + b.logarithm) / 2
            size = a.logarithm if a.fixed else b.logarithm if b.fixed else mean
        shifts = a.shifts | {k: sign * factor for k, factor in b.shifts.items()}
        return _Size(size, value, a.constants | b.constants, shifts=shifts)

    def _product(self, a: _Size, b: _Size, value: np.ndarray, exponent: int) -> _Size:
        shifts = {}
        if exponent < 0:
            self.balance.keeps_sign[list(b.constants)] = True
        elif a.fixed and a.value.size == 1:
            shifts = {k: a.value.item() * factor for k, factor in b.shifts.items()}
        size = None
        if a.logarithm is not None and b.logarithm is not None:
            size = a.logarithm + exponent * b.logarithm
        return _Size(size, value, a.constants | b.constants, shifts=shifts)

    def _exponential(self, argument: _Size) -> np.ndarray:
        values = np.nan_to_num(argument.value)
        if self.shaped:
            shifts = self.balance.shifts
            shifted = sum(f * self.unknown(k) for k, f in argument.shifts.items() if shifts[k])
            # What matters of a decay is where it is large, so this is more than the mean.
            level = (values.mean(axis=1, keepdims=True) + values.max(axis=1, keepdims=True)) / 2
            return level * self.offset + shifted
        self.balance.shifts[list(argument.shifts)] = True
        variation = values.std() / (np.abs(values).mean() + 1e-300)
        self._shape(argument, min(1 / variation, MOST_ARGUMENT) if variation > 1e-4 else 1.0)
        return 0 * self.offset

    def _shape(self, argument: _Size, size: float) -> None:
        if not self.shaped:
            self.balance.shapes[list(argument.constants)] = True
            self.require(argument.logarithm, np.log(size) * self.offset, ARGUMENT)
