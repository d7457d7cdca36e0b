"""Separate optima that fit alike: other constants that the data supports as well."""

import numpy as np

from jaxsr.expressions.postfix import Formula
from jaxsr.fit.refit import Refitted
from jaxsr.inference.local_fit import EXACT, LocalFit
from jaxsr.inference.operands import constants_within
from jaxsr.inference.rivals import MOST_DELTA
from jaxsr.inference.uncertainty import Optimum

MOST_OPTIMA = 3
MOST_TRIED = 6  # starts that are refitted
SAME = 0.02  # the relative difference within which two constants are one
PROBE = 0.3  # of the distance to the answer, at which the likelihood round an optimum is looked at
LEAST_RISE = 0.02  # in chi-squared there, well above a refit's own error


def separate_optima(
    fit: LocalFit, formula: Formula, starts: np.ndarray, swaps_matter: bool = False
) -> tuple[Optimum, ...]:
    """Those that the `starts` (starts, constants) lead to, other than the answer in disguise.

    Like terms in another order, other signs, and a wave's aliases are disguises. But swapped
    constants matter in a system, where they change the states that were not measured.
    """
    margin = fit.uncertainty.margin
    telling = np.isfinite(margin)
    unaliased = telling & ~constants_within(formula, ["sin", "cos"])

    def same(many: np.ndarray, one: np.ndarray) -> np.ndarray:
        near = np.abs(many - one) <= SAME * np.abs(one) + margin
        if swaps_matter:
            return near.all(axis=-1)
        sizes = np.sort(np.abs(many[..., unaliased]))
        swapped = np.isclose(sizes, np.sort(np.abs(one[unaliased])), rtol=SAME, atol=0)
        return near.all(axis=-1) | swapped.all(axis=-1)

    best = fit.best.constants
    found: list[Optimum] = []
    starts = starts[~same(starts, best)]
    for _ in range(MOST_TRIED):
        if not len(starts) or len(found) == MOST_OPTIMA:
            break
        other = fit.from_start(starts[0])
        starts = starts[~(same(starts, starts[0]) | same(starts, other.constants))]
        known = any(same(other.constants, each) for each in (best, *(o.constants for o in found)))
        delta = fit.delta(other, EXACT)
        if not known and delta <= MOST_DELTA and _is_isolated(fit, other):
            found.append(Optimum(other.constants, max(delta, 0.0)))
    return tuple(sorted(found, key=lambda optimum: optimum.delta))


def _is_isolated(fit: LocalFit, other: Refitted) -> bool:
    """Whether the fit worsens on both sides, as it does not along a valley or towards infinity."""
    away = other.constants - fit.best.constants
    sizes = np.abs(other.constants) + np.abs(fit.best.constants) + fit.uncertainty.std
    place = int(np.argmax(np.abs(away) / np.where(sizes > 0, sizes, np.inf)))
    floor = fit.delta(other, EXACT) + LEAST_RISE
    for side in (-1, 1):
        value = other.constants[place] + side * PROBE * away[place]
        allowed = fit.bounds[0, place] <= value <= fit.bounds[1, place]
        if allowed and fit.delta(fit.held(place, value, other.constants), EXACT) < floor:
            return False
    return True
