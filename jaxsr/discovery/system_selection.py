"""Choose a system by its trajectory fit, from the candidates for each group of its equations.

One group is varied at a time while the others keep the leader's equations, with all constants free.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula, join, of_trees
from jaxsr.fit.shooting import Shooting, ShootingSolution
from jaxsr.models.likelihood import discount

MARGIN = 9.0  # a fit is finished if it may come this near the leader's score
FIRST_ITERATIONS = 40  # for the system that the others then start from
ITERATIONS = 15
MOST_SWEEPS = 4
RETRIED = 12  # candidates of a group, once another group has changed
FEWEST_INDEPENDENT = 12.0  # the measurements that a state counts for, however alike their residuals


class CandidateEquations(NamedTuple):
    """Equations for one group of states."""

    formula: Formula
    bodies: list[Formula]  # of a user's unknown functions, over the formula's constants
    bounds: np.ndarray  # (2, constants)
    cost: float  # -2 log prior probability
    start: int = 0  # tells apart the same equations from different constants

    @property
    def key(self) -> bytes:
        return b"".join([*(array.tobytes() for array in self.formula.tree), bytes([self.start])])


System = Sequence[CandidateEquations]  # an entry for each group


def key_of(system: System) -> tuple[bytes, ...]:
    return tuple(group.key for group in system)


class FittedSystem(NamedTuple):
    groups: System  # with their fitted constants
    solution: ShootingSolution

    @property
    def cost(self) -> float:
        return sum(group.cost for group in self.groups)

    @property
    def bounds(self) -> np.ndarray:
        return np.hstack([group.bounds for group in self.groups])

    def has_form_of(self, other: "FittedSystem") -> bool:
        """Whether it has the same equations, whatever its constants."""
        return all(map(np.array_equal, self.solution.formula.tree, other.solution.formula.tree))

    @classmethod
    def of(cls, system: System, solution: ShootingSolution) -> "FittedSystem":
        """The system at a solution's constants."""
        formulas = with_constants([group.formula for group in system], solution.formula.constants)
        groups = (g._replace(formula=f) for g, f in zip(system, formulas, strict=True))
        return cls(tuple(groups), solution)


def whole(formulas: Sequence[Formula], order: Sequence[int]) -> Formula:
    """The groups' formulas as one. `order` finds each state's tree among theirs."""
    return of_trees(join(formulas), order)


def with_constants(formulas: Sequence[Formula], constants: np.ndarray) -> list[Formula]:
    """The groups' formulas, each with its part of the whole's constants."""
    ends = np.cumsum([len(formula.constants) for formula in formulas])
    parts = np.split(constants, ends[:-1])
    return [f._replace(constants=part) for f, part in zip(formulas, parts, strict=True)]


class SystemSelection:
    """Systems fitted under one set of weights, and their scores.

    Attributes:
        independent: How many independent measurements each state counts for.
    """

    def __init__(
        self, shooting: Shooting, order: Sequence[int], mapper: Callable[..., Iterable] = map
    ) -> None:
        self.shooting = shooting
        self.order = order
        self.mapper = mapper
        self.fitted: list[FittedSystem] = []
        self.independent = shooting.counts
        self._tried: set[tuple[bytes, ...]] = set()
        self._least_loss = np.inf

    @property
    def leader(self) -> FittedSystem:
        return min(self.fitted, key=self.score)

    @property
    def ranking(self) -> list[FittedSystem]:
        return sorted(self.fitted, key=self.score)

    def misfit(self, solution: ShootingSolution) -> float:
        """-2 log likelihood under these weights, with each state's noise level unknown."""
        variances = self.shooting.variances(solution)
        if not solution.converged:
            variances = variances * (1 + solution.correction / (solution.loss + 1e-300))
        # An unstable system could otherwise fit the noise through any play in its constraints.
        share = np.max(self.independent / np.maximum(self.shooting.counts, 1))
        return float(self.independent @ np.log(variances) + share * solution.log_determinant)

    def score(self, system: FittedSystem) -> float:
        return self.misfit(system.solution) + system.cost

    def fit(self, systems: Iterable[System], states: np.ndarray, may_be_stiff: bool) -> None:
        """Fit those of the systems that have not been tried, from those states."""
        fresh = {key: each for each in systems if (key := key_of(each)) not in self._tried}
        self._tried |= fresh.keys()
        leader = self.leader if self.fitted else None

        def fit_one(system: System) -> FittedSystem | None:
            cost = sum(group.cost for group in system)
            solution = self.shooting.fit(
                whole([group.formula for group in system], self.order),
                states,
                np.hstack([group.bounds for group in system]),
                may_be_stiff,
                iterations=ITERATIONS if leader else FIRST_ITERATIONS,
                goal=self._goal(leader, cost) if leader else np.inf,
            )
            return None if solution is None else FittedSystem.of(system, solution)

        for system in filter(None, self.mapper(fit_one, fresh.values())):
            self.fitted.append(system)
            if system.solution.converged and system.solution.loss < self._least_loss:
                self._least_loss = system.solution.loss
                self.independent = self._independent(system.solution)

    def sweep(
        self, candidates: Sequence[Sequence[CandidateEquations]], expired: Callable[[], bool]
    ) -> None:
        """Try each group's candidates with the leader, and its best again until nothing changes."""
        candidates = list(candidates)
        for _ in range(MOST_SWEEPS):
            tried = len(self._tried)
            for place, choices in enumerate(candidates):
                if expired():
                    return
                held, solution = self.leader
                systems = [(*held[:place], choice, *held[place + 1 :]) for choice in choices]
                self.fit(systems, solution.states, solution.stiff)
                scores = {key_of(system.groups): self.score(system) for system in self.fitted}
                systems.sort(key=lambda system: scores.get(key_of(system), np.inf))
                candidates[place] = [system[place] for system in systems[:RETRIED]]
            if len(self._tried) == tried:
                return

    def _goal(self, leader: FittedSystem, cost: float) -> float:
        """The greatest loss at which a system of that cost could matter."""
        room = (MARGIN + leader.cost - cost) / np.maximum(self.independent, 1)
        squares = self.shooting.variances(leader.solution) * self.shooting.counts
        return float(squares.sum() + np.max(squares * np.expm1(np.clip(room, -50, 50))))

    def _independent(self, closest: ShootingSolution) -> np.ndarray:
        """What even the closest fit leaves says how many independent values there are.

        States are coupled, so a flaw that shows in one casts doubt on the others too.
        """
        counts = self.shooting.counts
        observable = self.shooting.dataset.observations.observable
        residuals = closest.residuals[: len(observable)]
        most = np.maximum(counts / FEWEST_INDEPENDENT, 1)
        discounts = np.ones(len(counts))
        for state in np.unique(observable[self.shooting.measured]):
            own = residuals[self.shooting.measured & (observable == state)]
            discounts[state] = discount(own, False, most[state])
        discounts = np.clip(np.exp(np.log(discounts).mean()), discounts, most)
        # The noise level is estimated too, which takes a few measurements' word for less.
        return counts**2 / (counts + 2) / discounts
