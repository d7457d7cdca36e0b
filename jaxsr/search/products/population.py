"""The best fitted skeletons so far, kept so that every size has its place."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxsr.search.products.skeletons import Child
from jaxsr.search.schedule import ROUND_RULES

CAPACITY = 400
SAME_COST = 6.0  # costs are estimates here, and those that differ by less count as one
MUCH_BETTER = 0.9  # a fit with less than this share of its key's loss is edited as if it were new


class Model(NamedTuple):
    """A fitted skeleton."""

    child: Child
    leaves: np.ndarray  # each one's scale and exponents
    loss: float
    cost: float


class Population:
    """The best model under each key, ranked as the archive ranks its entries.

    `score_weight` is how much a model's own score counts, beside its dominance count.
    """

    def __init__(self, rows: int, score_weight: float) -> None:
        self.rows = rows
        self.score_weight = score_weight
        self.models: dict[Hashable, Model] = {}  # after `rank`, the best first
        self.front = np.zeros((2, 0))  # the costs and losses of those that nothing dominates
        self._times_edited: dict[Hashable, int] = {}
        self._edit_order: list[Hashable] = []

    def add(self, key: Hashable, model: Model) -> None:
        """Keep the model unless its key has a better one."""
        old = self.models.get(key)
        if old is None or model.loss < old.loss:
            self.models[key] = model
            if old is None or model.loss < MUCH_BETTER * old.loss:
                self._times_edited[key] = 0

    def rank(self) -> None:
        """Sort the models, drop the most dominated, and settle the order in which to edit them."""
        keys = list(self.models)
        loss = np.array([model.loss for model in self.models.values()])
        cost = np.array([model.cost for model in self.models.values()])
        score = self.rows * np.log(loss + 1e-9) + cost
        dominance = ((cost[:, None] <= cost + SAME_COST) & (score[:, None] < score)).sum(axis=0)
        self.front = np.array([cost, loss])[:, dominance == 0]
        distance = np.log1p(score - score.min(initial=np.inf))
        rank = np.log1p(dominance) + self.score_weight * distance
        kept = np.argsort(rank, kind="stable")[:CAPACITY]
        self.models = {keys[k]: self.models[keys[k]] for k in kept}
        times_edited = np.array([self._times_edited[key] for key in self.models])
        priority = rank[kept] + ROUND_RULES.edited_penalty * times_edited
        self._edit_order = [keys[k] for k in kept[np.argsort(priority, kind="stable")]]

    def next_to_edit(self, count: int) -> list[Model]:
        """The models that are least dominated and least edited."""
        return [self.models[key] for key in self._edit_order[:count]]

    def take_parents(self, count: int) -> list[Model]:
        """The same, counted as edited once more."""
        for key in self._edit_order[:count]:
            self._times_edited[key] += 1
        return self.next_to_edit(count)

    def least_loss(self, cost: np.ndarray, leeway: float = 0.0) -> np.ndarray:
        """The loss to beat at each cost. With `leeway`, the loss that scores within that much."""
        costs, losses = self.front[..., None]
        allowed = losses * np.exp((np.maximum(costs - cost, 0) + leeway) / self.rows)
        return np.where(costs <= cost + leeway, allowed, np.inf).min(axis=0, initial=np.inf)
