"""Reactions as data: steps between numbered species, and when two networks are one chemistry."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import permutations, product
from typing import Literal, NamedTuple, get_args

import numpy as np

MOST_SPECIES = 16
MOST_STEPS = 24  # each direction of a reversible reaction is a step
MOST_HIDDEN = 4
MOST_MOLECULES = 3  # on one side of a step that the search proposes

Side = tuple[int, ...]  # species in order, each as often as its coefficient says

Form = Literal["order", "saturation", "adsorption"]
FORMS: tuple[Form, ...] = get_args(Form)


class Modifier(NamedTuple):
    """A factor on a mass-action rate, with one more constant.

    "order" is `species**a`, "saturation" `1/(1 + K*species)`, and "adsorption" the square of that.
    """

    form: Form
    species: int


class Step(NamedTuple):
    """One direction of a reaction."""

    reactants: Side
    products: Side
    modifier: Modifier | None = None

    @property
    def species(self) -> set[int]:
        """All that take part, if only in the rate."""
        in_rate = () if self.modifier is None else (self.modifier.species,)
        return {*self.reactants, *self.products, *in_rate}

    @property
    def catalysed(self) -> bool:
        """Whether a species is on both sides, as in catalysis and autocatalysis."""
        return not set(self.reactants).isdisjoint(self.products)

    @property
    def plain(self) -> "Step":
        """The same reaction under mass action."""
        return Step(self.reactants, self.products)

    @property
    def reverse(self) -> "Step":
        return Step(self.products, self.reactants)

    def renamed(self, names: Mapping[int, int]) -> "Step":
        """With other numbers for the species that `names` lists."""
        modifier = self.modifier
        if modifier is not None:
            modifier = Modifier(modifier.form, names.get(modifier.species, modifier.species))
        return Step(
            side(names.get(species, species) for species in self.reactants),
            side(names.get(species, species) for species in self.products),
            modifier,
        )


def side(species: Iterable[int]) -> Side:
    return tuple(sorted(species))


@cache
def net_change(step: Step) -> np.ndarray:
    """How many of each species one turn of the step makes, over `MOST_SPECIES`."""
    made = np.bincount(np.array(step.products, int), minlength=MOST_SPECIES)
    used = np.bincount(np.array(step.reactants, int), minlength=MOST_SPECIES)
    return (made - used).astype(float)


def stoichiometry(steps: Iterable[Step]) -> np.ndarray:
    """The net changes as (steps, `MOST_SPECIES`)."""
    return np.array([net_change(step) for step in steps]).reshape(-1, MOST_SPECIES)


def hidden_in(steps: Iterable[Step], named: int) -> list[int]:
    """The species that the user did not name, which are numbered after those that they did."""
    return sorted({species for step in steps for species in _hidden_in(step, named)})


@cache
def _hidden_in(step: Step, named: int) -> list[int]:
    return [species for species in step.species if species >= named]


def equivalent(one: Collection[Step], other: Collection[Step], named: int) -> bool:
    """Whether two networks have the same equations, but for hidden species' names and scales.

    So `A -> X, X -> 2 B` is `A -> 2 X, X -> B`, and `2 A -> A + B` is `2 A -> 2 B`. Steps with
    one rate expression are compared by the changes that they can bring about together.
    """
    hidden = hidden_in(one, named)
    others = hidden_in(other, named)
    if len(hidden) != len(others) or len(one) != len(other):
        return False
    wanted = _changes_by_rate(one)
    for order in permutations(hidden):
        names = dict(zip(others, order, strict=True))
        found = _changes_by_rate(step.renamed(names) for step in other)
        if found.keys() != wanted.keys():
            continue
        for factors in product((1, 2, 1 / 2, 3, 1 / 3, 4, 1 / 4), repeat=len(hidden)):
            scales = np.ones(MOST_SPECIES)
            scales[hidden] = factors
            if all(_same_changes(wanted[rate], found[rate] * scales) for rate in wanted):
                return True
    return False


def _changes_by_rate(steps: Iterable[Step]) -> dict[tuple[Side, Modifier | None], np.ndarray]:
    groups: dict[tuple[Side, Modifier | None], list[Step]] = {}
    for step in steps:
        groups.setdefault((step.reactants, step.modifier), []).append(step)
    return {rate: stoichiometry(group) for rate, group in groups.items()}


def _same_changes(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two sets of changes span one space, and a single change keeps its direction."""
    if len(one) != len(other):
        return False
    if len(one) == 1:
        return bool(one[0] @ other[0] > (1 - 1e-9) * np.linalg.norm(one) * np.linalg.norm(other))
    rank = np.linalg.matrix_rank
    return bool(rank(one) == rank(other) == rank(np.vstack([one, other])))
