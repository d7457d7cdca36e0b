"""A grammar of plausible laws, from which the VAE's training trees are drawn.

Its parts are the usual motifs of kinetics and physics: mass action, saturation, exponentials and
power laws, in sums and products. Each method returns postfix words, in the search's own spelling.
"""

import random
from collections import Counter
from collections.abc import Mapping

from jaxsr.search.latent.grammar import LENGTH, SLOTS

MAX_CONSTANTS = 7


def draw_laws(count: int, seed: int) -> Counter[str]:
    """Draw `count` laws that the VAE can hold, and count how often each came."""
    rng = random.Random(seed)
    laws = Counter[str]()
    drawn = 0
    while drawn < count:
        words = _Grammar(rng).law()
        if len(words.split()) <= LENGTH and words.count("c0") <= MAX_CONSTANTS and "x" in words:
            laws[" ".join(words.split())] += 1
            drawn += 1
    return laws


def _join(parts: list[str], operator: str) -> str:
    first, *rest = (part for part in parts if part)
    return " ".join([first, *(f"{part} {operator}" for part in rest)])


class _Grammar:
    """One draw. The numbers are the relative chances of the alternatives that they stand by."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        used = rng.choices(range(1, SLOTS + 1), [3, 4, 2, 1])[0]
        self.slots = [f"x{slot}" for slot in range(used)]

    def pick(self, weights: Mapping[str, float]) -> str:
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def count(self, *weights: float) -> int:
        """A number from 0, by its weight."""
        return self.rng.choices(range(len(weights)), weights)[0]

    def monomial(self, *weights: float) -> str:
        chosen = self.rng.sample(self.slots, min(self.count(*weights), len(self.slots)))
        exponents = {"": 70, "^2": 10, "^-1": 6, "^0.5": 4, "c0 pow": 5, "^-2": 1.5, "^3": 1}
        exponents |= {"^4": 0.7, "^1.5": 0.5, "^-0.5": 0.5, "^-3": 0.2}
        factors = [f"{x} {self.pick(exponents)}".strip() for x in sorted(chosen)]
        return _join(factors, "*") if factors else ""

    def scaled(self, *weights: float) -> list[str]:
        """Some different monomials, each with a coefficient."""
        terms = {self.monomial(0, 85, 15) for _ in range(self.count(*weights))}
        return [f"c0 {term} *" for term in sorted(terms)]

    def denominator(self) -> str:
        power = self.pick({"^-1": 78, "^-2": 14, "^-3": 2, "^-0.5": 2, "c0 pow": 4})
        return f"{_join(['1', *self.scaled(0, 45, 37, 18)], '+')} {power}"

    def motif(self) -> str:
        x = self.rng.choice(self.slots)
        term = self.scaled(0, 1)[0]
        rare = self.pick(dict.fromkeys(["tanh", "asin", "atan"], 1))
        wave = self.pick({"sin": 1, "cos": 1})
        return self.pick(
            {
                f"{term} exp": 24,
                f"c0 {x} ^-1 * exp": 14,
                f"1 -1 {term} exp * +": 9,
                f"1 c0 {term} exp * + ^-1": 6,
                f"-1 {term} exp + ^-1": 1,
                f"c0 {term} exp * exp": 1,
                f"c0 c0 {x} + ^2 * exp": 3,
                f"c0 c0 {x} + ^-1 * exp": 2,
                f"1 {term} +": 10,
                f"1 {term} + {self.pick({'^2': 3, '^0.5': 2, 'c0 pow': 3})}": 6,
                f"c0 {x} * log": 5,
                f"1 {term} + log": 3,
                f"{x} {wave}": 4,
                f"c0 {x} * {wave}": 4,
                f"c0 {term} + sin": 2,
                f"{term} {rare}": 2,
                f"c0 {x} + abs": 0.5,
                self.denominator(): 12,
            }
        )

    def term(self, saturating: float) -> str:
        factors = [self.motif() for _ in range(self.count(55, 39, 6))]
        factors += [self.denominator()] if self.rng.random() < saturating else []
        return _join(["c0", self.monomial(22, 45, 27, 6), *sorted(factors)], "*")

    def parallel(self) -> str:
        """One motif twice, as of two sites, compartments or directions."""
        shape = self.pick({self.motif(): 3, f"{self.slots[0]} {self.denominator()} *": 1})
        both = self.pick({f"c0 {shape} * c0 {shape} * +": 3, f"c0 {shape} -1 {shape} * + *": 1})
        return _join([both, self.monomial(70, 25, 5)], "*")

    def law(self) -> str:
        if self.rng.random() < 0.05:
            return self.parallel()
        terms = self.count(0, 45, 38, 15, 2)
        if terms > 1 and self.rng.random() < 0.25:
            top = {_join(["c0", self.monomial(10, 55, 35)], "*") for _ in range(terms)}
            return f"{_join(sorted(top), '+')} {self.denominator()} *"
        saturating = 0.6 if terms == 1 else 0.2
        return _join(sorted({self.term(saturating) for _ in range(terms)}), "+")
