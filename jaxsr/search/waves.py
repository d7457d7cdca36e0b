"""A further search for a fast wave, from the periodogram of what the leader leaves.

A fit finds a wave's frequency only from within about one period over the column's range, and the
edits' terms hold the first five periods. A periodogram tries all the others at once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import ADD, CONSTANT
from jaxsr.expressions.postfix import Formula, node, nodes_of, pack, spell
from jaxsr.search.archive import Scored
from jaxsr.search.data import Data
from jaxsr.search.edits.terms import WAVE_RADIANS
from jaxsr.search.finalists import as_candidates, formula_of
from jaxsr.search.loop import Context, Loop
from jaxsr.search.source import Source, is_default_table, is_poor

STEP = 1.0  # between frequencies, in radians over the column's range; a peak is about 6 wide
FALSE_ALARM = 1e-3  # the chance that noise alone gives as high a peak


class Wave(NamedTuple):
    """`amplitude * sin(frequency * x + phase)`, to be added to `base`."""

    base: Formula
    column: int
    frequency: float
    amplitude: float
    phase: float


class Waves(Source):
    """A wave in one column, on top of the leader or of a constant."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        allowed = is_default_table(rows, context) and {"+", "sin"} <= {*rows.operators}
        return allowed and is_poor(rows, entries, context) and any(waves(rows, entries))

    def run(self, rows: Data, loop: Loop) -> None:
        entries = loop.entries
        found = [formula for wave in waves(rows, entries) for formula in _spellings(wave)]
        loop.offer(as_candidates(found, loop.problem.noises[0], loop.context.settings))
        if loop.gained_on(float(entries.score[0])):
            loop.run(loop.context.schedule.further_patience)


def waves(rows: Data, entries: Scored) -> Iterator[Wave]:
    """Each column's strongest wave in the residuals, where it is fast and more than noise."""
    bases = formula_of(entries, 0), Formula(spell("c0"), rows.y.mean(keepdims=True))
    residuals = np.array([rows.y - rows.predict(base) for base in bases])
    residuals -= residuals.mean(axis=1, keepdims=True)
    for column, x in enumerate(rows.X):
        # Past the mean Nyquist frequency, evenly spaced rows cannot tell a wave from its alias.
        radians = np.arange(STEP, np.pi * (len(np.unique(x)) - 1), STEP)
        if not np.any(radians > max(WAVE_RADIANS)):
            continue
        frequencies = radians / np.ptp(x)
        explained, coefficients = periodogram(x, residuals, frequencies)
        for base, shares, fitted in zip(bases, explained, coefficients, strict=True):
            peak = np.argmax(shares)
            chance = max(1 - shares[peak], 0) ** ((len(x) - 3) / 2) * len(radians) * len(rows.X)
            if chance < FALSE_ALARM and radians[peak] > max(WAVE_RADIANS):
                sine, cosine = fitted[peak]
                amplitude = np.hypot(sine, cosine)
                yield Wave(base, column, frequencies[peak], amplitude, np.arctan2(cosine, sine))


def periodogram(
    x: np.ndarray, signals: np.ndarray, frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lomb-Scargle with a floating mean, for centred signals and multiples of one frequency.

    Returns the share of each signal's variance that each frequency explains, and the coefficients
    of its sine and cosine. SciPy has one, in a module that takes longer to import than a search.
    """
    # Powers of the lowest frequency's phasor are several times quicker than a sine for each.
    phasors = np.cumprod(np.tile(np.exp(1j * frequencies[0] * x), (len(frequencies), 1)), axis=0)
    phasors -= phasors.mean(axis=1, keepdims=True)
    design = np.stack([phasors.imag, phasors.real], axis=1)
    gram = design @ design.swapaxes(1, 2) + 1e-9 * len(x) * np.eye(2)
    along = design @ signals.T
    coefficients = np.linalg.solve(gram, along)
    explained = np.sum(coefficients * along, axis=1) / (np.sum(signals**2, axis=1) + 1e-300)
    return explained.T, coefficients.transpose(2, 0, 1)


def _spellings(wave: Wave) -> Iterator[Formula]:
    """The base plus the wave: with its phase, and as the nearest plain sine and cosine."""
    argument = f"c0 c1 x{wave.column} *"
    for words, values in (
        (f"{argument} c2 + sin *", [wave.amplitude, wave.frequency, wave.phase]),
        (f"{argument} sin *", [wave.amplitude * np.cos(wave.phase), wave.frequency]),
        (f"{argument} cos *", [wave.amplitude * np.sin(wave.phase), wave.frequency]),
    ):
        nodes = nodes_of(wave.base.tree)
        used = 1 + max((arg for op, arg in nodes if op == CONSTANT), default=-1)
        own = [(op, arg + used * (op == CONSTANT)) for op, arg in map(node, words.split())]
        yield Formula(pack([*nodes, *own, (ADD, 0)]), np.append(wave.base.constants[:used], values))
