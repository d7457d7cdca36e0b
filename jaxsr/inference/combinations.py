"""Combinations of constants that the data determines, though it does not determine the constants.

Across a flat direction of the likelihood lies a stiff one. It is written as a product of powers or
as a sum, with whole numbers if those do about as well as the best ones.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import short
from jaxsr.inference.operands import constants_within
from jaxsr.inference.uncertainty import Uncertainty

LOOSE = 0.25  # half an interval over the value, past which a constant may be a member
MOST_LOOSE = 8
MOST_MEMBERS = 3
WIDEST = 0.5  # half a combination's interval, over its size
NARROWING = 0.2  # the most that it may have of its narrowest member's interval
ROUNDING_LOSS = 5.0  # by which whole numbers may widen it; V/K far below saturation needs 4
MOST_WHOLE = 4
LEAK = 1e-4  # of a flat direction, below which a combination does not move along it


class Combination(NamedTuple):
    """`product(c**w) * exp(sum(w*c))` over its two kinds of members, or a plain `sum(w*c)`."""

    places: tuple[int, ...]
    weights: np.ndarray
    logarithmic: np.ndarray  # which members are factors
    value: float
    margin: float  # half its 95% interval

    def text(self, names: Sequence[str]) -> str:
        factors = terms = ""
        for place, weight, is_factor in zip(*self[:3], strict=True):
            number = "" if abs(weight) == 1 else short(abs(weight))
            if is_factor:
                factors += "*/"[int(weight < 0)] + names[place] + f"^{number}" * bool(number)
            else:
                terms += f" {'+-'[int(weight < 0)]} " + f"{number}*" * bool(number) + names[place]
        terms = terms.removeprefix(" + ") if terms.startswith(" +") else "-" + terms[3:]
        if not factors:
            return terms
        return factors[1:] + ("" if self.logarithmic.all() else f"*exp({terms})")


def determined_combinations(formula: Formula, errors: Uncertainty) -> list[Combination]:
    """Independent combinations of as few constants as possible, each with an undetermined one."""
    if errors.determined.all():
        return []
    sizes = np.abs(formula.constants)
    loose = np.flatnonzero((errors.margin > LOOSE * sizes) & (sizes > 0))[:MOST_LOOSE].tolist()
    exponents = constants_within(formula, ["exp", "pow"])
    found: list[Combination] = []
    for count in range(2, MOST_MEMBERS + 1):
        for places in combinations(loose, count):
            covered = {place for each in found for place in each.places}
            repeats = any({*each.places} < {*places} for each in found) or {*places} <= covered
            if repeats or errors.determined[[*places]].all():
                continue
            with np.errstate(all="ignore"):
                best = next(_Members(formula.constants, errors, places).forms(exponents), None)
            found += [best] if best else []
    return found


class _Members:
    def __init__(self, constants: np.ndarray, errors: Uncertainty, places: tuple[int, ...]) -> None:
        self.places = places
        self.values = constants[[*places]]
        self.margins = errors.margin[[*places]]
        # Both are in shares of each member's value.
        self.spread = errors.quantile() * errors.spread[[*places]] / self.values[:, None]
        flat = errors.flat_directions[[*places]] / self.values[:, None]
        self.flat = flat / np.maximum(np.linalg.norm(flat, axis=0), 1e-300)
        self.stiffest = np.linalg.svd(np.hstack([self.spread, self.flat / LEAK]))[0][:, -1]

    def forms(self, exponents: np.ndarray) -> Iterator[Combination]:
        """The ways to write the stiffest direction that are determined, the plainest first."""
        factors = np.ones(len(self.places), bool)
        whole = []
        for logarithmic in (~factors, factors):
            weights = self._weights(logarithmic)
            least = np.abs(weights).min()
            best = self._determined(weights / least, logarithmic)
            rounded = self._determined(np.round(weights / least), logarithmic)
            small = np.abs(weights).max() < (MOST_WHOLE + 0.5) * least
            if small and best and rounded and rounded.margin <= ROUNDING_LOSS * best.margin + 1e-12:
                whole.append((rounded.margin / (best.margin or 1), rounded))
        yield from (form for _, form in sorted(whole, key=lambda pair: pair[0]))

        in_exponent = exponents[[*self.places]]
        logarithmic = ~in_exponent & in_exponent.any() & (self.values > 0)
        if form := self._determined(self._weights(logarithmic), logarithmic):
            yield form

    def _weights(self, logarithmic: np.ndarray) -> np.ndarray:
        """Of the stiffest direction, with 1 for the first factor, or else for the first term."""
        weights = self.stiffest / np.where(logarithmic, 1, self.values)
        return weights / weights[np.argmax(logarithmic)]

    def _determined(self, weights: np.ndarray, logarithmic: np.ndarray) -> Combination | None:
        shares = weights * np.where(logarithmic, 1, self.values)
        margin = float(np.linalg.norm(shares @ self.spread))
        size = np.abs(shares).max()
        narrowest = np.min(np.abs(shares / self.values) * self.margins)
        value = float(shares[~logarithmic].sum())
        if not (
            np.abs(shares).min() > LEAK * size
            and np.abs(shares @ self.flat).max(initial=0) < LEAK * size
            and margin < NARROWING * narrowest
            and margin < WIDEST * (1 if logarithmic.any() else abs(value))
        ):
            return None
        if logarithmic.any():
            value = float(np.prod(self.values[logarithmic] ** weights[logarithmic]) * np.exp(value))
            margin *= abs(value)
        return Combination(self.places, weights, logarithmic, value, margin)
