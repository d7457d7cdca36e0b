"""Fit a formula that is given, with no starting values.

Generations of local fits start from guesses at the data's own scales. Later ones keep a good fit's
constants and guess only some anew, which finds a model's peaks or periods one after another.
"""

from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import NamedTuple

import numpy as np

from jaxsr.fit import frequencies
from jaxsr.fit.levenberg import POLISH, SCREEN
from jaxsr.fit.local_fits import STARTS, Fits, LocalFitter
from jaxsr.fit.refinement import refine
from jaxsr.models.blocks import BLOCK, SEARCH_ROWS, screening_order
from jaxsr.models.regression import Fitting
from jaxsr.runtime.cores import spread

LANES = 4  # calls of the local fitter in a generation, which the cores share
ELITE = 6  # distinct optima that pass to the next generation
MOST_GENERATIONS = 80
SCREENING_ROWS = 4 * BLOCK
SCREENING = SCREEN._replace(iterations=60)
KEPT_SHARES = (0, 0.5, 0.75)  # of an elite fit's constants, in a new start
SCATTERS = (0.3, 1, 2.5)  # of a guess round the data's own scales
LEAST_GAIN = 1e-3  # of the loss, for a generation to count as progress
DISTINCT = 0.01  # of the loss: fits closer than this are taken for one optimum
POLISH_WORK = 1e6  # iterations times rows
MOST_TIE = 0.005  # of the loss; half the gap that a proof allows
NEAR_TIE = 1.1  # times the loss, within which a screening fit may yet tie when it is polished
NEAR = 12.0  # in chi-squared: twice what a second optimum may lose and still be reported
ROUGHLY_EXACT = 1e7  # times an exact fit's residuals, which a screening fit stops short of
FALSE_ALARM = 1e-3  # about how often a periodogram's peak may win by fitting the noise


class GlobalFit(NamedTuple):
    constants: np.ndarray  # the best found; NaN if the formula was finite at none
    stopped: str
    near: np.ndarray  # (fits, constants): the rough fits that are about as good, the best first


def fit_globally(
    fitting: Fitting,
    seed: int,
    generations: int = MOST_GENERATIONS,
    time_limit: float | None = None,
) -> tuple[np.ndarray, str]:
    """The best constants that `multistart` finds, and why it stopped."""
    return multistart(fitting, seed, generations, time_limit)[:2]


def multistart(
    fitting: Fitting,
    seed: int,
    generations: int = MOST_GENERATIONS,
    time_limit: float | None = None,
) -> GlobalFit:
    """Generations of local fits, until they stop gaining."""
    rng = np.random.default_rng(seed)
    fitter = _screening_fitter(fitting, seed)
    elite = Fits(fitting.formula.constants[None], np.array([np.inf]))
    patience = len(fitting.formula.constants) ** 2 // 3 + 1
    exact = fitting.tolerance / 100**fitting.power
    deadline = monotonic() + (time_limit or np.inf)
    seen = [elite]
    stalled = 0
    stopped = "converged"
    with spread() as mapper:
        try:
            for generation in range(generations):
                before = elite.losses[0]
                seen.append(_next_generation(fitter, elite, generation > 1, rng, mapper))
                elite = _distinct(seen[-1])
                gained = elite.losses[0] < (1 - LEAST_GAIN) * before and before > exact
                stalled = 0 if gained else stalled + 1
                # A formula that was finite nowhere so far gets more tries.
                if stalled > patience + 10 * (elite.losses[0] == np.inf):
                    break
                if monotonic() > deadline:
                    stopped = "time_limit"
                    break
        except KeyboardInterrupt:
            if elite.losses[0] == np.inf:
                raise
            stopped = "interrupted"
    best = polish(fitting, elite.constants[: ELITE if len(fitting.y) <= SEARCH_ROWS else 2])
    if not np.isnan(best).any() and stopped != "interrupted":
        best = lowest_frequency(fitting.at(_strongest_frequency(fitting.at(best), seed)))
    fits = Fits.joined(seen)
    rough = exact * ROUGHLY_EXACT**fitting.power
    near = np.flatnonzero(
        fits.losses < (NEAR_TIE + NEAR / len(fitting.y)) * elite.losses[0] + rough
    )
    return GlobalFit(best, stopped, fits.constants[near[np.argsort(fits.losses[near])]])


def polish(fitting: Fitting, starts: np.ndarray) -> np.ndarray:
    """The best of the local fits from `starts`, on all the rows and to full precision."""
    iterations = int(np.clip(POLISH_WORK // len(fitting.y), 30, 3000))
    fits = LocalFitter(fitting).from_points(starts, POLISH._replace(iterations=iterations))
    best = min(fits.constants, key=fitting.loss)
    if fitting.loss(best) == np.inf:
        return np.full_like(best, np.nan)
    return refine(fitting.at(best))


def tie(fitting: Fitting) -> float:
    """The ratio within which two losses tie: they differ by less than 1 in chi-squared."""
    return 1 + min(1 / len(fitting.y), MOST_TIE)


def lowest_frequency(fitting: Fitting) -> np.ndarray:
    """Among the optima that tie with the fitted constants, the one with the lowest frequencies.

    Rows on an even grid cannot tell a wave from its aliases. A frequency is made positive too,
    where that ties and the bounds allow it.
    """
    constants = fitting.formula.constants
    if not frequencies.has_waves(fitting.formula):
        return constants
    most = tie(fitting) * fitting.loss(constants) + fitting.tolerance
    for place in frequencies.waves(fitting):
        if wave := frequencies.waves(fitting.at(constants)).get(place):
            constants = _lowest_alias(fitting.at(constants), wave, most)
    return constants


def _lowest_alias(fitting: Fitting, wave: frequencies.Wave, most: float) -> np.ndarray:
    """The constants with that wave at its lowest frequency whose loss is at `most`."""
    constants = fitting.formula.constants
    ratios = frequencies.alias_ratios(wave)
    negative = constants[wave.place] < 0
    starts = wave.starts(np.append(ratios, 1) if negative else ratios, fitting)
    if not len(starts):
        return constants

    def rank(candidate: np.ndarray) -> tuple[float, bool]:
        return round(wave.frequency_ratio(candidate), 3), candidate[wave.place] < 0

    fits = _screening_fitter(fitting, 0).from_points(np.vstack([constants, starts]), SCREENING)
    near = fits.constants[fits.losses <= NEAR_TIE * max(fits.losses[0], most)]
    for candidate in sorted(near, key=rank)[:ELITE]:
        if rank(candidate) < rank(constants):
            candidate = polish(fitting, candidate[None])
            if fitting.loss(candidate) <= most and rank(candidate) < rank(constants):
                return candidate
    return constants


def _strongest_frequency(fitting: Fitting, seed: int) -> np.ndarray:
    """Move each wave to a peak of the residuals' periodogram, if that clearly fits better.

    Guesses stay near a few cycles across the data, but uneven rows can determine far more.
    """
    constants = fitting.formula.constants
    if fitting.mixing or not frequencies.has_waves(fitting.formula):
        return constants
    rows = screening_order(fitting.X, seed, SCREENING_ROWS)
    # Among so many frequencies one fits the noise by chance, the better the fewer rows are spare.
    spare_rows = max(len(fitting.y) - len(constants), 1)
    chance = (FALSE_ALARM / frequencies.MOST_CYCLES) ** (fitting.power / spare_rows)
    tolerance = fitting.tolerance
    for place in frequencies.waves(fitting):
        present = fitting.at(constants)
        loss = present.loss(constants)
        wave = frequencies.waves(present).get(place)
        if wave is None or loss <= tolerance:
            continue
        starts = wave.starts(frequencies.periodogram_ratios(wave, present, rows), present)
        if len(starts):
            fits = _screening_fitter(fitting, seed).from_points(starts, SCREENING)
            found = polish(fitting, fits.constants[[np.argmin(fits.losses)]])
            if fitting.loss(found) < chance * loss:
                constants = found
    return constants


def _screening_fitter(fitting: Fitting, seed: int) -> LocalFitter:
    return LocalFitter(fitting, screening_order(fitting.X, seed, SCREENING_ROWS))


def _next_generation(
    fitter: LocalFitter,
    elite: Fits,
    inherit: bool,
    rng: np.random.Generator,
    mapper: Callable[..., Iterable[Fits]],
) -> Fits:
    """One more generation's fits, whose starts may `inherit` some of the elite's constants."""
    shape = LANES, STARTS
    count = len(elite.losses)
    base = elite.constants[(count * rng.uniform(size=shape) ** 2).astype(int)]
    shares = rng.choice(KEPT_SHARES, (*shape, 1)) * inherit
    keep = rng.uniform(size=base.shape) < shares
    # The elite go on from where they stopped, which a long valley needs.
    base[0, :count] = elite.constants
    keep[0, :count] = True
    scatter = rng.choice(SCATTERS, shape)
    seeds = rng.integers(2**32, size=LANES)
    run = partial(fitter.from_guesses, effort=SCREENING, goal=elite.losses[0])
    return Fits.joined(list(mapper(run, base, keep, scatter, seeds)))


def _distinct(fits: Fits) -> Fits:
    """The best fits, of which no two are the same optimum."""
    losses = fits.losses
    places = [int(np.argmin(losses))]
    for place in np.argsort(losses, kind="stable"):
        if len(places) < ELITE and np.inf > losses[place] > (1 + DISTINCT) * losses[places[-1]]:
            places.append(place)
    return Fits(fits.constants[places], losses[places])
