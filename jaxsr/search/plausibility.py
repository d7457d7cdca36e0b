"""What makes a differential equation less likely than its length alone says."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.data.amounts import amounts_among
from jaxsr.expressions.operators import CODE
from jaxsr.expressions.postfix import Formula, compute
from jaxsr.search.prior import PRIOR

PROBES = 64  # points at which the rates are tried, each with about a third of its amounts empty
RUNNING_OUT = 0.05  # the share of its greatest value below which the data takes such an amount
TRACE = 1e-9  # of an amount's greatest value: as good as empty, but safe to divide by
MARGIN = 1e3  # a rate this many times smaller than in the data is nil, and larger is unbounded
_POLYNOMIAL = [CODE[name] for name in "pad variable constant integer number + - * power".split()]


class Flaws(NamedTuple):
    drains: bool  # it goes on using up an amount of which there is none left
    unbounded: bool  # it has no limit as amounts run out, or divides by one that does
    nonpolynomial: bool

    @property
    def price(self) -> float:
        return float(np.dot(self, (PRIOR.draining, PRIOR.unbounded, PRIOR.nonpolynomial)))


def flaws_of(formula: Formula, states: Sequence[int], X: np.ndarray) -> Flaws:
    """What speaks against the equations of those states, given the data's points X."""
    amounts = amounts_among(X)
    greatest = X.max(axis=1, keepdims=True)
    shares = np.clip(np.random.default_rng(0).uniform(-0.5, 1, (len(X), PROBES)), 0, 1)
    depleted = greatest * shares
    runs_out = X.min(axis=1, keepdims=True) < RUNNING_OUT * greatest

    drains = unbounded = False
    for state, rate in zip(states, formula.each(), strict=True):
        if not amounts[[state, *rate.columns]].all():
            continue
        usual = np.abs(rate(X, X.shape[1])).max()
        none_left = greatest * (shares + TRACE)
        none_left[state] = TRACE * greatest[state]
        # Written so that a rate of NaN counts as a flaw.
        drains |= not np.all(rate(none_left, PROBES) >= -usual / MARGIN)
        unbounded |= not np.all(np.abs(rate(depleted, PROBES)) <= usual * MARGIN)
        unbounded |= _divides_by_zero(rate, np.where(runs_out, depleted, greatest))
    return Flaws(drains, unbounded, not np.isin(formula.tree.op, _POLYNOMIAL).all())


def _divides_by_zero(rate: Formula, X: np.ndarray) -> bool:
    try:
        with np.errstate(all="ignore", divide="raise"):
            compute(rate.tree, rate.constants, X, np, np.float64, np.array(rate.numbers))
    except FloatingPointError:
        return True
    return False
