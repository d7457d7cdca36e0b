"""Grow skeletons a generation at a time.

Two populations are kept. With free exponents a skeleton shows what is still missing, but almost
any function passes for any other. With rounded ones only the right function fits.
"""

from collections.abc import Hashable

import jax
import numpy as np

from jaxsr.expressions.postfix import Formula, stack
from jaxsr.runtime.compiled import stage
from jaxsr.search.finalists import rows_of
from jaxsr.search.loop import Mapper
from jaxsr.search.prior import PRIOR
from jaxsr.search.products.fits import BATCH, LEAVES, WIDTH, Fitted, Starts, fit_skeletons
from jaxsr.search.products.population import Model, Population
from jaxsr.search.products.rounding import cost_of
from jaxsr.search.products.skeletons import NEW, Child, Term, children, finished
from jaxsr.search.products.table import Table
from jaxsr.search.schedule import Schedule

OFFERED = 24  # of the best rounded models
PARENTS = 2  # from each population
# How much a model's own score counts in the choice of parents. Free exponents fit anything, so
# there it says little.
FREE_SCORE_WEIGHT = 0.01
ROUNDED_SCORE_WEIGHT = 0.3
FREE_KEPT = 3  # a free fit is kept if its loss is within this factor of the one to beat
ROUNDING_LEEWAY = 8.0  # how far behind the rounded models a fit may score, and still be rounded

# A new leaf's exponents are those of a few columns, a little of all, or a good model's leaf's.
EXPONENT_CHANCES = (0.4, 0.3, 0.3)
SPARSE_EXPONENTS = (1, 1, 1, -1, -1, -1, 2, -2)
DENSE_SPREAD = 0.5
REUSED_POWERS = (1, 1, -1, 0.5, 2)
LENDERS = 10  # the best models of each population, whose leaves are reused
MOST_INITIAL_EXPONENT = 3
# A small negative leaf, as in 1/(1 - u), has to stay above -1 on every row.
SMALL_NEGATIVE = -0.45
LOWEST_SMALL_LEAF = -0.8


class Beam:
    """It starts from one leaf. `allowed` marks the operators, and `fits` counts the work."""

    def __init__(self, table: Table, allowed: np.ndarray, seed: int, mapper: Mapper) -> None:
        self.table = table
        self.allowed = frozenset(np.flatnonzero(allowed).tolist())
        self.rng = np.random.default_rng(seed)
        self.mapper = mapper
        self.fits = 0
        self.columns, rows = table.logs.shape
        self.free = Population(rows, FREE_SCORE_WEIGHT)
        self.rounded = Population(rows, ROUNDED_SCORE_WEIGHT)
        self.offered: set[Hashable] = set()
        self.leaders: list[Hashable] = []  # the best rounded model's key after each generation
        self._fit([finished((Term(0),))], np.eye(1, WIDTH) * np.ones((1, LEAVES, 1)))

    def grow(self, most: int | None = None) -> list[Formula]:
        """Make up to `most` fits. Return the best rounded models that were not returned before."""
        populations = self.free, self.rounded
        inner_leaves = [
            model.leaves[1 : len(model.child.origins), 1 : 1 + self.columns]
            for population in populations
            for model in population.next_to_edit(LENDERS)
        ]
        reusable = np.vstack([self.rng.normal(size=(1, self.columns)), *inner_leaves])
        reusable = reusable.clip(-MOST_INITIAL_EXPONENT, MOST_INITIAL_EXPONENT)
        parents = [model for each in populations for model in each.take_parents(PARENTS)]
        if parents:
            families, leaves = zip(*(self._starts(each, reusable) for each in parents), strict=True)
            skeletons = [child for family in families for child in family]
            self._fit(skeletons[:most], np.concatenate(leaves)[:most])

        new = [key for key in list(self.rounded.models)[:OFFERED] if key not in self.offered]
        self.offered.update(new)
        self.leaders.append(next(iter(self.rounded.models), None))
        models = [self.rounded.models[key] for key in new]
        return [f for model in models for f in self.table.formulas(model.child, model.leaves)]

    def is_settled(self, schedule: Schedule) -> bool:
        """Whether one rounded model keeps the lead, and free exponents fit hardly better."""
        span = schedule.settled_generations
        if len(self.leaders) <= span or self.leaders[-1] != self.leaders[-1 - span]:
            return False
        best = self.rounded.models.get(self.leaders[-1])
        return best is None or best.loss < schedule.settled_loss_ratio * self.free.front[1].min()

    def _starts(self, parent: Model, reusable: np.ndarray) -> tuple[list[Child], np.ndarray]:
        """The parent's children, each once for every size of its new leaf, and their leaves."""
        family = children(parent.child.skeleton, self.table.menu, self.allowed)
        skeletons = [child for child in family for _ in child.sizes]
        sizes = np.array([size for child in family for size in child.sizes])
        exponents = self._exponents(len(skeletons), reusable)
        lowest = LOWEST_SMALL_LEAF / np.exp((exponents @ self.table.logs).max(axis=1))
        is_small = (sizes < 0) & (sizes > SMALL_NEGATIVE)
        new = np.zeros((len(skeletons), 1, WIDTH))
        new[:, 0, 0] = np.where(is_small, np.maximum(sizes, lowest), sizes)
        new[:, 0, 1 : 1 + self.columns] = exponents
        origins = np.array([(*c.origins, *[0] * (LEAVES - len(c.origins))) for c in skeletons])
        leaves = np.where((origins == NEW)[..., None], new, parent.leaves[origins % LEAVES])
        return skeletons, leaves

    def _exponents(self, count: int, reusable: np.ndarray) -> np.ndarray:
        """Random initial exponents for new leaves."""
        rng = self.rng
        shape = count, self.columns
        few = rng.random(shape) < rng.uniform(1, 3, (count, 1)) / self.columns
        dense = DENSE_SPREAD * rng.normal(size=shape)
        sparse = few * rng.choice(SPARSE_EXPONENTS, shape) + dense / 20
        reused = reusable[rng.integers(len(reusable), size=count)]
        reused *= rng.choice(REUSED_POWERS, (count, 1))
        return np.choose(rng.choice(3, (count, 1), p=EXPONENT_CHANCES), [sparse, dense, reused])

    def _fit(self, skeletons: list[Child], leaves: np.ndarray) -> None:
        """Fit them with free and then with rounded exponents, and add them to the populations."""
        counts = np.array([len(child.origins) for child in skeletons])
        used = np.arange(LEAVES) < counts[:, None]
        structure_cost = np.array([child.cost for child in skeletons])
        free_cost = structure_cost + counts * (PRIOR.free_product + self.columns)
        goal = self.free.least_loss(free_cost)
        # Before it is rounded, a leaf's exponents are taken to cost as much as its scale.
        likely_cost = structure_cost + 2 * PRIOR.rounded_product * counts
        rounding_goal = self.rounded.least_loss(likely_cost, ROUNDING_LEEWAY)
        starts = Starts(
            stack([child.tree for child in skeletons]),
            leaves.astype("f4"),
            goal.astype("f4"),
            rounding_goal.astype("f4"),
            self.rng.integers(2**30, size=len(skeletons), dtype="i4"),
        )
        free, rounded = _in_batches(self.table, starts, self.mapper)

        key: Hashable
        for k in np.flatnonzero(free.loss < FREE_KEPT * goal):
            key = skeletons[k].nodes, np.sum(free.leaves[k, used[k], 0] < 0)
            model = Model(skeletons[k], free.leaves[k], float(free.loss[k]), free_cost[k])
            self.free.add(key, model)
        leaf_costs = PRIOR.rounded_product + cost_of(rounded.leaves[..., 1:]).sum(axis=2)
        cost = structure_cost + np.sum(leaf_costs, axis=1, where=used)
        for k in np.flatnonzero(rounded.loss < np.inf):
            exponents = rounded.leaves[k, used[k], 1:] + 0  # which makes -0 and 0 one key
            key = skeletons[k].nodes, *sorted(map(bytes, exponents))
            model = Model(skeletons[k], rounded.leaves[k], float(rounded.loss[k]), cost[k])
            self.rounded.add(key, model)
        self.free.rank()
        self.rounded.rank()
        self.fits += len(skeletons)


def _in_batches(table: Table, starts: Starts, mapper: Mapper) -> tuple[Fitted, Fitted]:
    """`fit_skeletons` for any number of starts, on the host."""
    count = len(starts.goal)
    places = np.arange(-(-count // BATCH) * BATCH).reshape(-1, BATCH)
    batches = rows_of(starts, np.minimum(places, count - 1))
    batches.goal[places >= count] = np.nan

    def fit(number: int) -> tuple[Fitted, Fitted]:
        arguments = table.rows, rows_of(batches, number)
        return jax.device_get(stage(fit_skeletons, *arguments)(*arguments))

    fitted = mapper(fit, range(len(places)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *fitted)
