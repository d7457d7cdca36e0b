"""What makes a differential equation less likely than its length alone says."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import CODE
from jaxsr.expressions.postfix import Formula, compute

LOW = 0.05  # of its greatest value, for an amount to be running out

# On the scale of chi-squared, where 6 is odds of twenty to one.
DRAINING_COST = 6.0  # for going on using up an amount of which there is none left
BOUNDLESS_COST = 4.0  # for a rate that has no limit as amounts run out, or divides by one
CURVED_COST = 2.0  # for anything but mass action, which is the first guess in most fields
_POLYNOMIAL = [CODE[name] for name in "pad variable constant integer number + - * power".split()]


class Flaws(NamedTuple):
    drains: bool
    boundless: bool
    curved: bool

    @property
    def price(self) -> float:
        return float(np.dot(self, (DRAINING_COST, BOUNDLESS_COST, CURVED_COST)))


def flaws_of(formula: Formula, states: Sequence[int], X: np.ndarray) -> Flaws:
    """What speaks against equations for those states, on the points X.

    A column that is never negative is taken for an amount, such as a concentration or a flow.
    """
    rng, high = np.random.default_rng(0), X.max(axis=1, keepdims=True)
    amounts = X.min(axis=1) >= -0.03 * high[:, 0]
    shares = np.clip(rng.uniform(-0.5, 1, (len(X), 64)), 0, 1)
    gone = np.where(X.min(axis=1, keepdims=True) < LOW * high, high * shares, high)
    drains = boundless = False
    for state, rate in zip(states, formula.each(), strict=True):
        if amounts[[state, *rate.columns]].all():
            usual = np.abs(rate(X, X.shape[1])).max()
            empty = high * np.where(np.arange(len(X))[:, None] == state, 1e-9, shares + 1e-9)
            drains |= bool(np.any(~(rate(empty, 64) >= -1e-3 * usual)))
            boundless |= bool(np.any(~(np.abs(rate(high * shares, 64)) <= 1e3 * usual)))
            boundless |= _divides_by_zero(rate, gone)
    return Flaws(drains, boundless, not np.isin(formula.tree.op, _POLYNOMIAL).all())


def _divides_by_zero(rate: Formula, X: np.ndarray) -> bool:
    try:
        with np.errstate(all="ignore", divide="raise"):
            compute(rate.tree, rate.constants, X, np, np.float64, np.array(rate.numbers))
    except FloatingPointError:
        return True
    return False
