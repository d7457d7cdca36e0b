"""Reactions as chemists write them, such as `A + 2 B <=> C` or `C -> D : k*C/(K + C)`."""

import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from jaxsr.errors import InputError

_REVERSIBLE = ("<=>", "<->", "<-->", "<==>", "⇌", "⇄", "↔")
_BACKWARD = ("<-", "<--", "←")
_ARROW = re.compile(r"(<[-=]{1,2}>|[-=]{1,2}>|<-{1,2}|[⇌⇄↔→⟶←])")
_TERM = re.compile(r"(\d+/[1-9]\d*|\d*\.?\d+)\s*\*?\s*(\S.*)")
_NOTHING = ("", "0", "∅")
_ANYTHING = ("...", "…")
MOST_COEFFICIENT = 1000


class Reaction(NamedTuple):
    """One direction. Species go by their names, each with its coefficient."""

    reactants: Mapping[str, float]
    products: Mapping[str, float]
    label: str = ""  # in the names of its constants: "2" for k2, or "2r" for the reverse
    rate: str | None = None  # as the user gave it; None for mass action
    modifier: tuple[str, str] | None = None  # the form and the species of a `Modifier`

    def change(self, species: str) -> float:
        return self.products.get(species, 0) - self.reactants.get(species, 0)

    @property
    def species(self) -> list[str]:
        return list({**self.reactants, **self.products})


class Written(NamedTuple):
    """What the keyword `reactions` says."""

    reactions: list[Reaction]
    count: int  # type: ignore[assignment]  # of the labels used; a reversible reaction has one
    open: bool  # whether the data may add to them


def read_reactions(
    given: object, is_column: Callable[[str], bool], resolve: Callable[[str], str]
) -> Written:
    """`resolve` gives the species that a name means, and `is_column` whether that is a column."""
    if given is None:
        return Written([], 0, True)
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise InputError("reactions must be a list of texts, as in ['A + B -> C', 'C <=> D']")
    texts: list[str] = []
    for entry in [given] if isinstance(given, str) else given:
        if entry is not Ellipsis and not isinstance(entry, str):
            raise InputError(f"each reaction must be a text such as 'A + B -> C', not {entry!r}")
        texts += ["..."] if entry is Ellipsis else re.split(r"[;\n]", entry)
    texts = [text.strip() for text in texts if text.strip()]
    if not texts:
        raise InputError("reactions is empty; leave it out to search from nothing")

    reactions: list[Reaction] = []
    count = 0
    for text in (text for text in texts if text not in _ANYTHING):
        for directions in _parsed(text, is_column, resolve):
            count += 1
            for reaction, suffix in zip(directions, ("", "r"), strict=False):
                if any(reaction._replace(label=old.label) == old for old in reactions):
                    raise InputError(f"the reaction {equation(reaction)} is listed twice")
                reactions.append(reaction._replace(label=f"{count}{suffix}"))
    return Written(reactions, count, any(text in _ANYTHING for text in texts))


def side_text(side: Mapping[str, float]) -> str:
    terms = (name if count == 1 else f"{count:g} {name}" for name, count in side.items())
    return " + ".join(terms) or "0"


def equation(reaction: Reaction) -> str:
    return f"{side_text(reaction.reactants)} -> {side_text(reaction.products)}"


def _parsed(
    text: str, is_column: Callable[[str], bool], resolve: Callable[[str], str]
) -> list[list[Reaction]]:
    """The one or two directions of each arrow of a line."""
    chemistry, colon, rate = (part.strip() for part in text.partition(":"))
    parts = _ARROW.split(chemistry)
    arrows = parts[1::2]
    if not arrows:
        raise InputError(f"the reaction {text!r} has no arrow; write -> or <=>")
    if colon and (not rate or len(arrows) > 1):
        raise InputError(f"in {text!r}, a colon has to come between one reaction and its rate")
    sides = [_side(part.strip(), text, is_column, resolve) for part in parts[::2]]
    found = []
    for arrow, (left, right) in zip(arrows, pairwise(sides), strict=True):
        if left == right:
            raise InputError(f"the reaction {text!r} changes nothing")
        forward = Reaction(left, right, rate=rate or None)
        backward = Reaction(right, left, rate=rate or None)
        # A rate that is given for a reversible reaction is its net rate.
        both = arrow in _REVERSIBLE and not rate
        found.append([backward] if arrow in _BACKWARD else [forward, *[backward] * both])
    return found


def _side(
    side: str, text: str, is_column: Callable[[str], bool], resolve: Callable[[str], str]
) -> dict[str, float]:
    if side in _NOTHING and not is_column(side):
        return {}
    # The plus of an ion, as in `H+ + A`, touches its name.
    terms = re.split(r"\s+\+\s+", side)
    terms = [part for term in terms for part in ([term] if is_column(term) else term.split("+"))]
    counts: dict[str, float] = {}
    for term in map(str.strip, terms):
        if not term:
            raise InputError(f"in {text!r}, a plus has no species beside it")
        counted = None if is_column(term) else _TERM.fullmatch(term)
        count = Fraction(counted[1]) if counted else Fraction(1)
        if not 0 < count <= MOST_COEFFICIENT:
            raise InputError(f"in {text!r}, a coefficient is not between 0 and {MOST_COEFFICIENT}")
        name = resolve(counted[2] if counted else term)
        total = counts.get(name, 0) + float(count)
        counts[name] = int(total) if total % 1 == 0 else total
    return counts
