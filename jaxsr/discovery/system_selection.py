"""Choose a system by its trajectory fit, from the options that each of its parts has.

One part is varied at a time while the others keep the leader's equations, with all constants free.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula, join, of_trees
from jaxsr.fit.shooting import Shooting, Shot
from jaxsr.search.selection import discount

MARGIN = 9.0  # a fit is finished if it may come this near the leader's score
RETRIED = 12  # options of a part, once another part has changed
LEAST_WEIGHT = 12.0  # the measurements that a state counts for, however alike their residuals


class Option(NamedTuple):
    """Equations for one part of a system."""

    formula: Formula
    bodies: list[Formula]  # of a user's unknown functions, over the formula's constants
    bounds: np.ndarray
    cost: float
    start: int = 0  # tells apart the same equations from different constants

    @property
    def key(self) -> bytes:
        return b"".join([*(part.tobytes() for part in self.formula.tree), bytes([self.start])])


class Entrant(NamedTuple):
    options: tuple[Option, ...]  # with their fitted constants
    shot: Shot

    @property
    def cost(self) -> float:
        return sum(option.cost for option in self.options)

    @property
    def bounds(self) -> np.ndarray:
        return np.hstack([option.bounds for option in self.options])

    def is_like(self, other: "Entrant") -> bool:
        """Whether it has the same equations, whatever its constants."""
        return all(map(np.array_equal, self.shot.formula.tree, other.shot.formula.tree))

    def at(self, shot: Shot) -> "Entrant":
        ends = np.cumsum([len(option.formula.constants) for option in self.options])
        parts = zip(self.options, np.split(shot.formula.constants, ends[:-1]), strict=True)
        return Entrant(
            tuple(o._replace(formula=o.formula._replace(constants=c)) for o, c in parts), shot
        )


def _key(options: Sequence[Option]) -> tuple[bytes, ...]:
    return tuple(option.key for option in options)


class Contest:
    """Systems fitted under one set of weights. `order` finds each state's tree among the parts'."""

    def __init__(
        self, shooting: Shooting, order: Sequence[int], mapper: Callable[..., Any]
    ) -> None:
        self.shooting, self.order, self.mapper = shooting, order, mapper
        self.tried: set[tuple[bytes, ...]] = set()
        self.entrants: list[Entrant] = []
        self.weights = 1.0 * shooting.counts
        self.least = np.inf

    @property
    def leader(self) -> Entrant:
        return min(self.entrants, key=self.score)

    def score(self, entrant: Entrant) -> float:
        """-2 log likelihood with each state's noise level unknown, plus the formulas' cost."""
        shot = entrant.shot
        unsettled = 1 + (not shot.converged) * shot.correction / (shot.loss + 1e-300)
        misfit = self.weights @ np.log(self.shooting.variances(shot) * unsettled)
        # An unstable system could otherwise fit the noise through the least play in its joints.
        share = np.max(self.weights / np.maximum(self.shooting.counts, 1))
        return float(misfit + share * shot.sensitivity) + entrant.cost

    def enter(
        self, systems: Sequence[Sequence[Option]], states: np.ndarray, stiff: bool = False
    ) -> None:
        """Fit the systems that have not been tried, from those states."""
        fresh = {_key(options): options for options in systems}
        fresh = {key: options for key, options in fresh.items() if key not in self.tried}
        self.tried |= fresh.keys()
        leader = self.leader if self.entrants else None

        def fit(options: Any) -> Entrant | None:
            entrant = Entrant(options, None)  # type: ignore[arg-type]
            formula = of_trees(join([option.formula for option in options]), self.order)
            goal = np.inf if leader is None else self._goal(leader, entrant.cost)
            shot = self.shooting.fit(
                formula, states, entrant.bounds, stiff, 15 if leader else 40, goal
            )
            return shot and entrant.at(shot)

        for entrant in filter(None, self.mapper(fit, fresh.values())):
            self.entrants.append(entrant)
            if entrant.shot.converged and entrant.shot.loss < self.least:
                self._weigh(entrant.shot)

    def sweep(self, options: Sequence[Sequence[Option]], expired: Callable[[], bool]) -> None:
        """Try each part's options with the leader, and its best again until nothing changes."""
        options = list(options)
        for _ in range(4):
            tried = len(self.tried)
            for place, choices in enumerate(options):
                if expired():
                    return
                held, shot = self.leader
                systems = [(*held[:place], choice, *held[place + 1 :]) for choice in choices]
                self.enter(systems, shot.states, shot.stiff)
                scores = {_key(entrant.options): self.score(entrant) for entrant in self.entrants}
                ranked = sorted(systems, key=lambda system: scores.get(_key(system), np.inf))
                options[place] = [system[place] for system in ranked[:RETRIED]]
            if len(self.tried) == tried:
                return

    def _goal(self, leader: Entrant, cost: float) -> float:
        """The greatest loss at which a system of that cost could matter."""
        allowed = np.clip((MARGIN + leader.cost - cost) / np.maximum(self.weights, 1), -50, 50)
        squares = self.shooting.variances(leader.shot) * self.shooting.counts
        return float(squares.sum() + np.max(squares * np.expm1(allowed)))

    def _weigh(self, shot: Shot) -> None:
        """What even the closest fit leaves says how many independent values there are.

        States are coupled, so a flaw that shows in one casts doubt on the others too.
        """
        present, counts, self.least = self.shooting.present, self.shooting.counts, shot.loss
        most = np.maximum(counts / LEAST_WEIGHT, 1)
        columns = zip(shot.residuals[: len(present)].T, present.T, most, strict=True)
        fewer = np.array(
            [discount(r[seen], False, m) if seen.any() else 1 for r, seen, m in columns]
        )
        fewer = np.clip(np.exp(np.log(fewer).mean()), fewer, most)
        self.weights = counts**2 / (counts + 2) / fewer
