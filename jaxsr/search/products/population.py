"""The best fitted skeletons so far, kept so that every size has its place."""

from typing import Any, NamedTuple

import numpy as np

from jaxsr.search.products.skeletons import Child

CAPACITY = 400
SLACK = 6.0  # costs that differ by less count as one


class Model(NamedTuple):
    child: Child
    leaves: np.ndarray
    loss: float
    cost: float


class Population:
    """The best model under each key, ranked as the archive ranks its entries.

    `greed` is how much a model's own score counts, beside how many beat it at no greater cost.
    """

    def __init__(self, rows: int, greed: float) -> None:
        self.rows, self.greed = rows, greed
        self.models: dict[Any, Model] = {}
        self.expanded: dict[Any, int] = {}
        self.front = np.zeros((2, 0))  # the costs and losses of those that nothing beats

    def add(self, key: Any, model: Model) -> None:
        old = self.models.get(key)
        if old is None or model.loss < old.loss:
            self.models[key] = model
            if old is None or model.loss < 0.9 * old.loss:
                self.expanded[key] = 0

    def ranked(self) -> list[Any]:
        """Drop those that lag most, and return the others' keys, the next to edit first."""
        keys = list(self.models)
        loss, cost = np.reshape([model[2:] for model in self.models.values()], (-1, 2)).T
        score = self.rows * np.log(loss + 1e-9) + cost
        lag = ((cost[:, None] <= cost + SLACK) & (score[:, None] < score)).sum(axis=0)
        self.front = np.array([cost, loss])[:, lag == 0]
        merit = np.log1p(lag) + self.greed * np.log1p(score - score.min(initial=np.inf))
        kept = np.argsort(merit, kind="stable")[:CAPACITY]
        self.models = {keys[k]: self.models[keys[k]] for k in kept}
        urgency = merit[kept] + 2 * np.array([self.expanded[key] for key in self.models])
        return [keys[k] for k in kept[np.argsort(urgency, kind="stable")]]

    def least_loss(self, cost: np.ndarray, leeway: float = 0.0) -> np.ndarray:
        """The loss to beat at each cost. With `leeway`, the loss that scores within that much."""
        costs, losses = self.front[..., None]
        allowed = losses * np.exp((np.maximum(costs - cost, 0) + leeway) / self.rows)
        return np.where(costs <= cost + leeway, allowed, np.inf).min(axis=0, initial=np.inf)
