"""What makes a differential equation less likely than its length alone says."""

from collections.abc import Sequence

import numpy as np

from jaxsr.trees.operators import VARIABLE
from jaxsr.trees.postfix import Formula

DRAINING_COST = 6.0  # on the scale of chi-squared: odds of twenty to one


def draining_cost(formula: Formula, states: Sequence[int], X: np.ndarray) -> float:
    """The price of each equation that goes on using up an amount of which there is none left.

    A column that is never negative is taken for an amount, such as a concentration or a flow. A
    balance of amounts cannot fall at zero, whatever the others are.
    """
    rng, high, cost = np.random.default_rng(0), X.max(axis=1, keepdims=True), 0.0
    amounts = X.min(axis=1) >= -0.03 * high[:, 0]
    shares = np.clip(rng.uniform(-0.3, 1, (len(X), 64)), 1e-9, 1)
    for state, rate in zip(states, formula.each(), strict=True):
        if amounts[[state, *rate.tree.arg[rate.tree.op == VARIABLE]]].all():
            points = high * np.where(np.arange(len(X))[:, None] == state, 1e-9, shares)
            usual = np.abs(rate(X, X.shape[1])).max()
            cost += DRAINING_COST * bool(np.any(~(rate(points, 64) > -1e-3 * usual)))
    return cost
