"""Choosing steps where the fit is linear in their rate constants, for all possible steps at once.

Given the response of the readings to each (reactants, species made) pair, any step's response is a
sum of a few of those. A score test then ranks every step of up to two molecules a side.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from jaxsr.expressions.balances import Balance
from jaxsr.expressions.reactions import Side, Step, net_change
from jaxsr.search.reactions.prior import Prices
from jaxsr.search.reactions.rules import Rules, is_elementary

LOOKAHEAD = 10  # how far down the ranking to look for each balanced step that is wanted
ANCHOR = 0.5  # readings' worth of pull that keeps a constant which the data leaves open where it is


class Pool(NamedTuple):
    """All steps among so many species, as a matrix of reactant sides by product sides."""

    sides: list[Side]
    counts: np.ndarray  # (sides, species)
    elementary: np.ndarray
    catalysed: np.ndarray
    creating: np.ndarray  # whether the step makes mass whatever the molar masses
    losing: np.ndarray


@cache
def pool_of(species: int) -> Pool:
    sides = [s for size in range(3) for s in combinations_with_replacement(range(species), size)]
    sides.sort(key=lambda side: side[::-1])  # so that a smaller pool's sides come first
    counts = np.array([np.bincount(np.array(side, int), minlength=species) for side in sides])
    creating = np.min(counts[None] - counts[:, None], axis=2) >= 0
    return Pool(
        sides=sides,
        counts=counts.astype(float),
        elementary=np.array([[is_elementary(Step(a, b)) for b in sides] for a in sides]),
        catalysed=counts @ counts.T > 0,
        creating=creating,
        losing=creating.T,
    )


class Solution(NamedTuple):
    score: float  # as the linear problem has it
    factors: dict[Step, float]  # on each step's column; none is zero


class Regression:
    """Minimise `|target - sum(factor * column)|` over sets of steps and non-negative factors.

    A step of `current` has the column given there, and is at the factor 1 now. That of any other
    is its response at a rate constant of 1.
    """

    def __init__(
        self,
        rules: Rules,
        prices: Prices,
        reactants: list[Side],
        responses: np.ndarray,
        target: np.ndarray,
        current: Mapping[Step, np.ndarray],
    ) -> None:
        """`responses` is (reactants, species, readings)."""
        self.rules = rules
        self.prices = prices
        self.pool = pool = pool_of(responses.shape[1])
        self.reactants = reactants
        self.responses = responses
        self.target = target
        self.current = current
        self.columns = dict(current)
        self._crosses: dict[Step, np.ndarray] = {}
        residuals = target - sum(current.values())
        self.anchor = np.sqrt(ANCHOR * np.mean(residuals**2))

        rows = [pool.sides.index(side) for side in reactants]
        self.used = pool.counts[rows]
        changes = pool.counts[None] - self.used[:, None]
        grams = responses @ responses.swapaxes(1, 2)
        self.norms = np.einsum("abs,abs->ab", changes @ grams, changes).ravel()
        self.correlations = self._with_every_step(target)

        allowed = pool.elementary & (rules.catalysis | ~pool.catalysed)
        if rules.composition is not None:
            allowed &= rules.composition.may_balance(pool.counts)
        allowed &= rules.encounters | (pool.counts.sum(axis=1, keepdims=True) < 2)
        for species in rules.fixed:
            allowed &= pool.counts[:, species] == pool.counts[:, [species]]
        allowed &= (rules.balance >= Balance.CREATES) | ~pool.creating
        allowed &= (rules.balance >= Balance.LOSES) | ~pool.losing
        self.allowed = allowed[rows].ravel() & (self.norms > 0)
        mentions = self.used.sum(axis=1)[:, None] + pool.counts.sum(axis=1) + pool.catalysed[rows]
        self.naming = prices.mention * mentions.ravel()

    def solve(self, steps: Iterable[Step]) -> Solution:
        """The best factors for those steps, without any that the fit has no use for."""
        steps = list(steps)
        columns, gram, right = self._normal_equations(steps)
        factors = np.zeros(0)
        if steps:
            factors = np.linalg.solve(gram, right)
            if factors.min() <= 0:
                root = np.linalg.cholesky(gram)
                factors = nnls(root.T, np.linalg.solve(root, right))[0]
        residuals = self.target - factors @ columns
        kept = {
            step: max(factor, 1e-3 * (factor == 0))
            for step, factor in zip(steps, factors.tolist(), strict=True)
            if factor > 0 or self.rules.is_known(step)
        }
        misfit = self.prices.readings * np.log(residuals @ residuals + 1e-300)
        return Solution(misfit + self.prices.of_network(kept), kept)

    def additions(self, steps: Iterable[Step], wanted: int) -> list[Solution]:
        """Those steps and one more, for the best few choices of it that keep the balance."""
        steps = list(steps)
        columns, gram, right = self._normal_equations(steps)
        inverse = np.linalg.inv(gram)
        factors = inverse @ right
        crosses = np.reshape([self._cross(step) for step in steps], (len(steps), len(self.norms)))
        unexplained = self.norms - np.einsum("pc,pc->c", crosses, inverse @ crosses)
        pull = self.correlations - factors @ crosses
        gain = pull**2 / np.maximum(unexplained, 1e-6 * self.norms + 1e-300)
        loss = np.sum((self.target - factors @ columns) ** 2) + 1e-300
        left = np.maximum(1 - gain / loss, 1e-3)
        merit = np.where(self.allowed & (pull > 0), -self.prices.readings * np.log(left), -np.inf)
        merit -= self.naming

        found: list[Solution] = []
        have = frozenset(steps)
        depth = min(LOOKAHEAD * wanted, len(merit) - 1)
        best = np.argpartition(-merit, depth)[:depth]
        for place in best[np.argsort(-merit[best], kind="stable")].tolist():
            if len(found) == wanted or merit[place] == -np.inf:
                break
            row, made = divmod(place, len(self.pool.sides))
            step = Step(self.reactants[row], self.pool.sides[made])
            if step not in have and step not in self.current and self.rules.balanced(have | {step}):
                found.append(self.solve([*steps, step]))
        return found

    def pruned(self, solution: Solution) -> Solution:
        """Without its least useful steps, for as long as dropping one lowers the score."""
        while steps := list(solution.factors):
            _, gram, right = self._normal_equations(steps)
            inverse = np.linalg.inv(gram)
            losses = (inverse @ right) ** 2 / inverse.diagonal()
            losses[[self.rules.is_known(step) for step in steps]] = np.inf
            weakest = steps[np.argmin(losses)]
            rest = self.solve(step for step in steps if step != weakest)
            if np.isinf(losses.min()) or (rest.score >= solution.score < np.inf):
                break
            solution = rest
        return solution

    def _normal_equations(self, steps: list[Step]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = np.array([self._column(step) for step in steps]).reshape(-1, len(self.target))
        anchors = np.array([self.anchor**2 * (step in self.current) for step in steps])
        gram = columns @ columns.T
        gram.flat[:: len(steps) + 1] += anchors + 1e-9 * gram.diagonal() + 1e-30
        return columns, gram, columns @ self.target + anchors

    def _column(self, step: Step) -> np.ndarray:
        if step not in self.columns:
            response = self.responses[self.reactants.index(step.reactants)]
            self.columns[step] = net_change(step)[: len(response)] @ response
        return self.columns[step]

    def _cross(self, step: Step) -> np.ndarray:
        if step not in self._crosses:
            self._crosses[step] = self._with_every_step(self._column(step))
        return self._crosses[step]

    def _with_every_step(self, vector: np.ndarray) -> np.ndarray:
        """The inner product of a vector with each step's column, in the order of the flat pool."""
        products = (self.responses.reshape(-1, len(vector)) @ vector).reshape(self.used.shape)
        return (
            products @ self.pool.counts.T - (products * self.used).sum(1, keepdims=True)
        ).ravel()


def best_of(solutions: Iterable[Solution], count: int) -> list[Solution]:
    """The lowest-scoring few, each set of steps once."""
    distinct = {frozenset(solution.factors): solution for solution in solutions}
    return sorted(distinct.values(), key=lambda solution: solution.score)[:count]
