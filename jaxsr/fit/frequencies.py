"""Other frequencies at which a formula's sines and cosines are worth fitting.

A local fit cannot leave the frequency that it starts near. A periodogram of the residuals shows
where a better one lies, and the steps of an even grid show which lower ones give the same values.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import CODE
from jaxsr.expressions.postfix import Formula, Node, fold, pack
from jaxsr.expressions.tabulation import varies
from jaxsr.models.regression import Fitting

WAVES = (CODE["sin"], CODE["cos"])
MOST_ALIASES = 24  # below one frequency, of which the lowest are tried
MOST_GRID_DIVISIONS = 6  # of the usual gap between rows, as when the gaps are of 2 and 3 steps
GRID_JITTER = 0.05  # of a step: rows this near an even grid can have aliases that tie
MOST_CYCLES = 2000  # across the data, to which the periodogram looks
OVERSAMPLING = 4  # frequencies in the periodogram for each cycle, which is a peak's width
PEAKS = 6
SAME = 1e-6  # the relative difference within which two phases are one


class Wave(NamedTuple):
    """A constant that sets the frequency of a sine or cosine, at the formula's constants."""

    argument: Formula  # of the sine or cosine
    place: int  # of that constant
    exponent: float  # the frequency goes as this power of it: -1 for a period
    phases: np.ndarray  # on each row, as far as they come from that constant; the least is 0
    shifter: int | None  # the place of a constant that moves all rows' phases alike

    def frequency_ratio(self, constants: np.ndarray) -> float:
        """The frequency at other constants, over the present one."""
        with np.errstate(all="ignore"):
            ratio = constants[self.place] / self.argument.constants[self.place]
            return float(np.abs(ratio) ** self.exponent)

    def starts(self, ratios: np.ndarray, fitting: Fitting) -> np.ndarray:
        """Constants with the frequency times each ratio, at four phases if those are free."""
        lower, upper = fitting.bounds[:, self.place]
        middle = fitting.X[:, [np.argsort(self.phases)[len(self.phases) // 2]]]
        starts = []
        for size in abs(self.argument.constants[self.place]) * ratios ** (1 / self.exponent):
            start = self.argument.constants.copy()
            start[self.place] = size if lower <= size <= upper else -size
            if not lower <= start[self.place] <= upper:
                continue
            if self.shifter is None:
                starts.append(start)
                continue
            moved = self.argument._replace(constants=start)
            phase = moved(middle, 1)[0]
            derivative = moved.jacobian(middle, 1)[self.shifter, 0]
            # Turn from the present phase by quarters, and shift by at most half a turn.
            turns = self.argument(middle, 1)[0] - phase + np.arange(4) * np.pi / 2
            for shift in (turns + np.pi) % (2 * np.pi) - np.pi:
                starts.append(start.copy())
                starts[-1][self.shifter] += shift / derivative
        return np.reshape(starts, (-1, len(self.argument.constants)))


def has_waves(formula: Formula) -> bool:
    return bool(np.isin(formula.tree.op, WAVES).any())


def waves(fitting: Fitting) -> dict[int, Wave]:
    """Each free constant that sets a frequency, by its place, with the slowest of its waves."""
    found: dict[int, Wave] = {}
    with np.errstate(all="ignore"):
        for argument in _arguments(fitting.formula):
            for wave in _waves_of(argument, fitting):
                if wave.place not in found or wave.phases.max() < found[wave.place].phases.max():
                    found[wave.place] = wave
    return found


def alias_ratios(wave: Wave) -> np.ndarray:
    """The lower frequencies that may fit alike, over the present one, in rising order.

    On an even grid, a whole turn more or less at each step changes no value, and nor does running
    backwards. Half turns are included, which a squared sine cannot see.
    """
    step = _grid_step(wave.phases)
    if step is None:
        return np.empty(0)
    least = abs((step + np.pi / 2) % np.pi - np.pi / 2)
    half_turns = np.pi * np.arange(MOST_ALIASES // 2)
    aliases = np.sort(np.concatenate([half_turns + least, half_turns + np.pi - least]))
    return aliases[(aliases > 0) & (aliases < (1 - SAME) * step)] / step


def periodogram_ratios(wave: Wave, fitting: Fitting, rows: np.ndarray) -> np.ndarray:
    """The frequencies that are strongest in the residuals of `rows`, over the present one."""
    span = wave.phases.max()
    step = _grid_step(wave.phases)
    cycles = MOST_CYCLES if step is None else min(span / step / 2, MOST_CYCLES)
    count = int(OVERSAMPLING * cycles)
    turn = np.exp(2j * np.pi / OVERSAMPLING * wave.phases[rows] / span)
    terms = (fitting.weights * fitting.residuals())[rows].astype(complex)
    strength = np.zeros(count + 2)
    for k in range(1, count + 1):
        terms *= turn
        strength[k] = abs(terms.sum())
    peaks = 1 + np.flatnonzero((strength[1:-1] > strength[:-2]) & (strength[1:-1] >= strength[2:]))
    highest = peaks[np.argsort(-strength[peaks])[:PEAKS]]
    return 2 * np.pi * highest / OVERSAMPLING / span


def _arguments(formula: Formula) -> list[Formula]:
    """Those of the sines and cosines that hold a constant."""
    arguments = []

    def visit(op: int, arg: int, operands: list[list[Node]]) -> list[Node]:
        if op in WAVES and varies(operands[0]):
            arguments.append(formula._replace(tree=pack(operands[0])))
        return [*chain(*operands), (op, arg)]

    fold(formula.tree, visit)
    return arguments


def _waves_of(argument: Formula, fitting: Fitting) -> Iterator[Wave]:
    """A constant sets a frequency if doubling it stretches the phases of all rows alike."""
    rows = fitting.X.shape[1]
    constants = argument.constants
    jacobian = argument.jacobian(fitting.X, rows)
    free = (fitting.bounds[0] < fitting.bounds[1]) & jacobian.any(axis=1)
    uniform = np.ptp(jacobian, axis=1) == 0
    shifter = next(iter(np.flatnonzero(free & uniform).tolist()), None)
    for place in np.flatnonzero(free & ~uniform & (constants != 0)).tolist():
        doubled = constants.copy()
        doubled[place] *= 2
        before = constants[place] * jacobian[place]
        after = (
            doubled[place] * argument._replace(constants=doubled).jacobian(fitting.X, rows)[place]
        )
        stretch = np.ptp(after) / np.ptp(before)
        exponent = float(np.round(np.log2(stretch), 6))
        if np.ptp(after - stretch * before) < SAME * np.ptp(after) and exponent != 0:
            phases = before / exponent
            yield Wave(argument, place, exponent, phases - phases.min(), shifter)


def _grid_step(phases: np.ndarray) -> float | None:
    """The step of an even grid that holds the phases, with gaps and repeats, if there is one."""
    phases = np.sort(phases)
    gaps = np.diff(phases)
    distinct = gaps[gaps > SAME * gaps.max()]
    divisions = np.arange(1, MOST_GRID_DIVISIONS + 1)
    usual = np.quantile(distinct, 0.75, method="lower")
    for rough in (*usual / divisions, distinct.min()):
        counts = np.concatenate([[0], np.cumsum(np.round(gaps / rough))])
        step = phases[-1] / counts[-1]
        if np.abs(phases - counts * step).max() < GRID_JITTER * step:
            return float(step)
    return None
