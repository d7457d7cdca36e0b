"""A best-first search among networks under one set of weights, spread over their sizes."""

from collections import Counter
from collections.abc import Iterable
from math import exp, log
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.reactions import Step, hidden_in
from jaxsr.fit.networks import fit
from jaxsr.models.networks import Network, NetworkModel
from jaxsr.search.reactions.moves import Neighbourhood
from jaxsr.search.reactions.prior import Prices
from jaxsr.search.reactions.regression import pool_of
from jaxsr.search.reactions.rules import Rules

PARENTS = 4  # networks that are edited in one round
ATTEMPTS = 2  # fits of one network, since the first may have started badly
TOLERATED = 1.3  # a child's fit is given up if it scores like its parent at this times the misfit
SIDE_SHARE = 0.35  # of the numerous edits, for a parent that is not among the best
LARGE_PARENTS, LARGE_SHARE = 2, 0.15  # among many species, where the score test has to do the work
# A parent off the lead is chosen by its score per reading, plus these for each part that it has and
# for each earlier parent of its size. A small network that fits badly may be near the truth.
PART_HANDICAP, VISIT_HANDICAP = 0.3, 0.1

Key = frozenset[Step]


class Entry(NamedTuple):
    score: float  # the misfit and the price, on the scale of chi-squared
    chi_squared: float
    network: Network
    size: tuple[int, int]  # its steps and its hidden species


class Beam:
    """The noise's level is fitted along, so a misfit is `readings * log(chi-squared)`.

    No fit counts as better than `least_variance` a reading, which the solver's own error sets.
    """

    def __init__(
        self,
        model: NetworkModel,
        rules: Rules,
        random: np.random.Generator,
        least_variance: float = 0.0,
        discount: float = 1.0,
    ) -> None:
        self.model = model
        self.rules = rules
        self.random = random
        self.discount = discount
        self.evidence = model.count / discount  # how many independent readings they are worth
        self.floor = least_variance * model.count + 1e-30
        others = int(model.fitted_starts.sum()) + len(model.fitted_coefficients)
        self.prices = Prices(rules, model.count, model.heated, others)
        self.entries: dict[Key, Entry] = {}
        self.fits = 0
        self._attempts: Counter[Key] = Counter()
        self._unfinished: list[Entry] = []
        self._edited: dict[Key, float] = {}  # at which score
        self._visits: Counter[tuple[int, int]] = Counter()

    @property
    def best(self) -> Entry:
        return min(self.entries.values(), key=lambda entry: entry.score)

    def ranked(self) -> list[Entry]:
        return sorted(self.entries.values(), key=lambda entry: entry.score)

    def add(self, proposals: Iterable[tuple[Network, float]], again: bool = False) -> None:
        """Fit networks, each with the score beyond which it is of no interest."""
        readings = self.evidence
        networks = []
        prices = []
        bars = []
        seen = set()
        for network, bar in proposals:
            steps = self.rules.admitted(network.steps)
            if steps is None:
                continue
            key = frozenset(steps)
            if not again and (key in seen or self._attempts[key] >= ATTEMPTS):
                continue
            seen.add(key)
            self._attempts[key] += 1
            if (price := self.prices.of_network(steps)) < np.inf:
                networks.append(network._replace(steps=steps))
                prices.append(price)
                bars.append(exp(min((bar - price) / readings, 200)))
        self.fits += len(networks)
        # The last few iterations of a slow fit would hold up a whole block, so they join the next.
        for entry in self._unfinished:
            networks.append(entry.network)
            prices.append(self.prices.of_network(entry.network.steps))
            bars.append(entry.chi_squared)
        self._unfinished = []
        if not networks:
            return
        chi_squared, unfinished, batch = fit(self.model, networks, np.array(bars))
        scores = readings * np.log(np.maximum(chi_squared, self.floor)) + prices
        for place in np.flatnonzero(chi_squared < 2 * np.array(bars)).tolist():
            steps = networks[place].steps
            key = frozenset(steps)
            if key not in self.entries or scores[place] < self.entries[key].score:
                size = len(steps), len(hidden_in(steps, self.rules.named))
                entry = Entry(scores[place], chi_squared[place], batch.network(place), size)
                self.entries[key] = entry
                if unfinished[place]:
                    self._unfinished.append(entry)

    def grow(self, leaders: int) -> bool:
        """Edit that many of the best networks, and some others. False if none is left."""
        parents = self._parents(leaders)
        if not parents:
            return False
        species = self.rules.named + max(parent.size[1] for parent in parents)
        linears = self.model.linearised([each.network for each in parents], pool_of(species).sides)
        proposals = []
        for turn, (parent, linear) in enumerate(zip(parents, linears, strict=True)):
            share = 1.0 if turn < leaders else SIDE_SHARE
            share *= LARGE_SHARE if self.rules.large else 1
            edits = Neighbourhood(
                self.model, self.rules, self.prices, parent.network, linear, share, self.random
            )
            bar = parent.score + self.evidence * log(TOLERATED) + 2 * self.prices.constant
            proposals += [(parent.network._replace(steps=steps), bar) for steps in edits.children()]
        self.add(proposals)
        return True

    def _parents(self, leaders: int) -> list[Entry]:
        waiting: dict[tuple[int, int], list[Entry]] = {}
        for key, entry in self.entries.items():
            if entry.score < self._edited.get(key, np.inf) - self.prices.constant:
                waiting.setdefault(entry.size, []).append(entry)
        for entries in waiting.values():
            entries.sort(key=lambda entry: -entry.score)

        def priority(size: tuple[int, int], leading: bool) -> float:
            handicap = PART_HANDICAP * sum(size) + VISIT_HANDICAP * self._visits[size]
            return waiting[size][-1].score / self.evidence + (0 if leading else handicap)

        parents: list[Entry] = []
        while waiting and len(parents) < (LARGE_PARENTS if self.rules.large else PARENTS):
            size = min(waiting, key=lambda size: priority(size, len(parents) < leaders))
            parents.append(waiting[size].pop())
            self._edited[frozenset(parents[-1].network.steps)] = parents[-1].score
            self._visits[size] += 1
            if not waiting[size]:
                del waiting[size]
        return parents
