"""Grow skeletons a generation at a time.

Two populations are kept. With free exponents a skeleton shows what is still missing, but almost
any function passes for any other. With rounded ones only the right function fits.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsr.expressions.postfix import Formula, stack
from jaxsr.runtime.compiled import stage
from jaxsr.search.prior import PRIOR
from jaxsr.search.products.fits import BATCH, LEAVES, WIDTH, Starts, fit_skeletons
from jaxsr.search.products.population import Model, Population
from jaxsr.search.products.rounding import cost_of
from jaxsr.search.products.skeletons import NEW, Child, Term, children, finished
from jaxsr.search.products.table import Table
from jaxsr.search.schedule import Schedule

OFFERED = 24  # of the best rounded models
PARENTS = 2  # from each population
REACH = 8.0  # how far behind the rounded models a fit may be, and still be rounded


class Beam:
    """It starts from one leaf. `allowed` marks the operators, and `fits` counts the work."""

    def __init__(
        self, table: Table, allowed: np.ndarray, seed: int, mapper: Callable[..., Any]
    ) -> None:
        self.table, self.mapper, self.rng = table, mapper, np.random.default_rng(seed)
        self.allowed = frozenset(np.flatnonzero(allowed).tolist())
        (self.columns, rows), self.fits = table.logs.shape, 0
        self.loose, self.rounded = Population(rows, 0.01), Population(rows, 0.3)
        self.offered: set[Any] = set()
        self.leaders: list[Any] = []  # the best rounded model's key after each generation
        self._fit([finished((Term(0),))], np.eye(1, WIDTH) * np.ones((1, LEAVES, 1)))

    def grow(self, most: int | None = None) -> list[Formula]:
        """Make up to `most` fits. Return the best rounded models that were not returned before."""
        groups = [
            model.leaves[1 : len(model.child.origins), 1 : 1 + self.columns]
            for population, keys in self.next
            for model in map(population.models.__getitem__, keys[:10])
        ]
        known = np.vstack([self.rng.normal(size=(1, self.columns)), *groups]).clip(-3, 3)
        parts = []
        for population, keys in self.next:
            for key in keys[:PARENTS]:
                population.expanded[key] += 1
                parts.append(self._starts(population.models[key], known))
        if parts:
            kids, leaves = zip(*parts, strict=True)
            self._fit([kid for some in kids for kid in some][:most], np.concatenate(leaves)[:most])
        new = [key for key in list(self.rounded.models)[:OFFERED] if key not in self.offered]
        self.offered.update(new)
        self.leaders.append(next(iter(self.rounded.models), None))
        return [f for key in new for f in self.table.formulas(*self.rounded.models[key][:2])]

    def is_settled(self, schedule: Schedule) -> bool:
        """Whether one rounded model keeps the lead, and free exponents fit hardly better."""
        if (
            len(self.leaders) <= schedule.settled_generations
            or self.leaders[-1] != self.leaders[-1 - schedule.settled_generations]
        ):
            return False
        best = self.rounded.models.get(self.leaders[-1])
        return best is None or best.loss < schedule.settled_loss_ratio * self.loose.front[1].min()

    def _starts(self, parent: Model, known: np.ndarray) -> tuple[list[Child], np.ndarray]:
        """The children, once for each start, and their leaves."""
        family = children(parent.child.skeleton, self.table.menu, self.allowed)
        pairs = [(kid, size) for kid in family for size in kid.sizes]
        kids, sizes = [kid for kid, _ in pairs], np.array([size for _, size in pairs])
        origins = np.array([(*kid.origins, *[0] * (LEAVES - len(kid.origins))) for kid in kids])
        exponents, new = self._exponents(len(kids), known), np.zeros((len(kids), 1, WIDTH))
        # A small negative leaf is one that has to stay above -1.
        lowest = -0.8 / np.exp((exponents @ self.table.logs).max(axis=1))
        new[:, 0, 0] = np.where((sizes < 0) & (sizes > -0.45), np.maximum(sizes, lowest), sizes)
        new[:, 0, 1 : 1 + self.columns] = exponents
        return kids, np.where((origins == NEW)[..., None], new, parent.leaves[origins % LEAVES])

    def _exponents(self, count: int, known: np.ndarray) -> np.ndarray:
        """For new leaves: a few columns, or a little of all, or a group that good models have."""
        rng, shape = self.rng, (count, self.columns)
        few = rng.random(shape) < rng.uniform(1, 3, (count, 1)) / self.columns
        dense = 0.5 * rng.normal(size=shape)
        sparse = few * rng.choice([1, 1, 1, -1, -1, -1, 2, -2], shape) + dense / 20
        old = known[rng.integers(len(known), size=count)]
        old *= rng.choice([1, 1, -1, 0.5, 2], (count, 1))
        return np.choose(rng.choice(3, (count, 1), p=[0.4, 0.3, 0.3]), [sparse, dense, old])

    def _fit(self, kids: list[Child], leaves: np.ndarray) -> None:
        count, own = np.array([(len(kid.origins), kid.cost) for kid in kids]).T
        used, cost = (
            np.arange(LEAVES) < count[:, None],
            own + count * (PRIOR.free_product + self.columns),
        )
        goal = self.loose.least_loss(cost)
        reach = self.rounded.least_loss(own + 2 * PRIOR.rounded_product * count, REACH)
        salt = self.rng.integers(2**30, size=len(kids), dtype="i4")
        numbers: Any = (*(part.astype("f4") for part in (leaves, goal, reach)), salt)
        starts = Starts(stack([kid.tree for kid in kids]), *numbers)
        (loose, loss), (rounded, final) = _in_batches(self.table, starts, self.mapper)

        for k in np.flatnonzero(loss < 3 * goal):
            key: Any = kids[k].nodes, np.sum(loose[k, used[k], 0] < 0)
            self.loose.add(key, Model(kids[k], loose[k], float(loss[k]), cost[k]))
        cost = own + np.sum(
            PRIOR.rounded_product + cost_of(rounded[..., 1:]).sum(axis=2), axis=1, where=used
        )
        for k in np.flatnonzero(final < np.inf):
            key = kids[k].nodes, *sorted(map(bytes, rounded[k, used[k], 1:] + 0))
            self.rounded.add(key, Model(kids[k], rounded[k], float(final[k]), cost[k]))
        self.next = [(each, each.ranked()) for each in (self.loose, self.rounded)]
        self.fits += len(kids)


def _in_batches(table: Table, starts: Starts, mapper: Callable[..., Any]) -> Any:
    count = len(starts.goal)
    places = np.arange(-(-count // BATCH) * BATCH).reshape(-1, BATCH)
    batches = jax.tree.map(lambda array: array[np.minimum(places, count - 1)], starts)
    batches.goal[places >= count] = np.nan

    def fit(number: int) -> Any:
        arguments = table.rows, jax.tree.map(lambda array: array[number], batches)
        return jax.device_get(stage(fit_skeletons, *arguments)(*arguments))

    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[:count], *mapper(fit, range(len(places)))
    )
