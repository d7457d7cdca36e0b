"""The unknowns of a fit: each constant's name, bounds, scale and scope.

A *point* is a vector with an entry for each unknown. An *experiment* is a run, or a row of a table.
"""

from collections.abc import Sequence
from copy import copy
from typing import Literal, NamedTuple

import numpy as np


class Scope(NamedTuple):
    """How a constant differs between experiments.

    `vary` gives each label a value. `random` gives it a deviation from a common value, which is a
    factor on a logarithmic scale. `start` is as `vary` for a nuisance, which is not reported.
    """

    kind: Literal["vary", "random", "start"]
    column: str
    labels: tuple[str, ...]
    label_of: np.ndarray  # (experiments,): each one's place among the labels


class Parameter(NamedTuple):
    """One constant of a formula. On a logarithmic scale it keeps its sign during a local fit."""

    name: str
    lower: float = -np.inf
    upper: float = np.inf
    logarithmic: bool = False
    typical: float = 1.0  # on a linear scale, the size of a step that is large even near zero
    scope: Scope | None = None  # None if it is common to all experiments


class Term(NamedTuple):
    """Entries of a point, of which each experiment reads one for a constant."""

    constant: int
    entries: np.ndarray
    label_of: np.ndarray
    deviation: bool  # whether they are random deviations from the constant's common value


class Parameters:
    """The constants of a formula over some experiments, laid out as points.

    Attributes:
        names: Of the entries, such as `k` or `k[lot 2]`. The reported ones come first.
        reported: How many those are. Deviations and fitted starts follow.
        constant: The constant that each entry belongs to.
        deviation: Whether each entry is a random deviation.
    """

    def __init__(self, each: Sequence[Parameter], experiments: int) -> None:
        self.each = tuple(each)
        self.names: list[str] = []
        self.terms: list[Term] = []
        common = np.zeros(experiments, int)
        for place, (name, *_, scope) in enumerate(each):
            if scope is None or scope.kind == "random":
                self._add(place, [name], common)
            elif scope.kind == "vary":
                self._add(place, [f"{name}[{label}]" for label in scope.labels], scope.label_of)
        self.reported = len(self.names)
        for place, (name, *_, scope) in enumerate(each):
            if scope is not None and scope.kind != "vary":
                names = [f"{name}[{label}]" for label in scope.labels]
                self._add(place, names, scope.label_of, scope.kind == "random")

        counts = [len(term.entries) for term in self.terms]
        self.constant = np.repeat([term.constant for term in self.terms], counts).astype(int)
        self.deviation = np.repeat([term.deviation for term in self.terms], counts).astype(bool)
        own = [self.each[place] for place in self.constant]
        bounds = np.reshape([(one.lower, one.upper) for one in own], (-1, 2)).T
        self.bounds = np.where(self.deviation, [[-np.inf], [np.inf]], bounds)
        self.logarithmic = np.array([one.logarithmic for one in own], bool) & ~self.deviation
        self._typical = np.array([one.typical for one in own])
        self._experiments = experiments

    def __len__(self) -> int:
        return len(self.names)

    def points(self, constants: np.ndarray) -> np.ndarray:
        """The points at which every experiment has those constants (trials, constants)."""
        return np.clip(np.where(self.deviation, 0, constants[:, self.constant]), *self.bounds)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Each experiment's constants, as (trials, experiments, constants)."""
        values = np.zeros((len(points), self._experiments, len(self.each)))
        for place, entries, label_of, deviation in self.terms:
            own = points[:, entries[label_of]]
            if not deviation:
                values[:, :, place] = own
            elif self.each[place].logarithmic:
                values[:, :, place] *= np.exp(own)
            else:
                values[:, :, place] += self.each[place].typical * own
        return values

    def units(self, points: np.ndarray) -> np.ndarray:
        """By how much each entry changes for each unit of a small step."""
        linear = np.where(self.deviation, 1, np.hypot(points, self._typical))
        return np.where(self.logarithmic, points, linear)

    def within(self, bounds: np.ndarray) -> "Parameters":
        """With other bounds (2, reported) on the reported entries."""
        other = copy(self)
        other.bounds = np.hstack([bounds, self.bounds[:, self.reported :]])
        return other

    def moved(self, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The points after those steps, within the bounds."""
        linear = points + self.units(points) * steps
        return np.clip(np.where(self.logarithmic, points * np.exp(steps), linear), *self.bounds)

    def derivative(self, term: Term, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Of each experiment's constant in a step of its entry in a term, (trials, experiments)."""
        parameter = self.each[term.constant]
        if parameter.logarithmic:
            return values[:, :, term.constant]
        if term.deviation:
            return np.full(values.shape[:2], parameter.typical)
        return self.units(points)[:, term.entries[term.label_of]]

    def _add(
        self, constant: int, names: list[str], label_of: np.ndarray, deviation: bool = False
    ) -> None:
        entries = len(self.names) + np.arange(len(names))
        self.terms.append(Term(constant, entries, label_of, deviation))
        self.names += names
