"""The networks that are worth an exact fit: the best, and those that are different chemistry."""

from typing import NamedTuple

import numpy as np

from jaxsr.expressions.reactions import equivalent
from jaxsr.fit.networks import fit
from jaxsr.models.networks import LOG_RATE, Network, Steps
from jaxsr.search.reactions.beam import Beam, Entry
from jaxsr.search.reactions.driver import NetworkSearch

MOST_FINALISTS = 8
NEAR = 9.0  # in score: the exact fit may bring such a network among the rivals
MOST_SIMPLER = 3  # networks of fewer steps that are fitted for the front
PATCH = 0.7  # the logarithm of the factor on chi-squared that a step may gain by patching a law
RESTARTS = 20  # of each finalist, from constants that are shuffled and scattered
SCATTER = 1.5  # of their logarithms
SAME, ALIKE = 0.5, 6.0  # differences in misfit within which two optima are one, and fit alike
APART = 0.7  # the least difference in a rate constant's logarithm between separate optima


class Finalist(NamedTuple):
    steps: Steps
    price: float
    starts: int = 1  # from which it was fitted,
    agreed: int = 1  # and how many of those reached this optimum
    optima: tuple[Steps, ...] = ()  # others that fit alike


def finalists_of(search: NetworkSearch) -> list[Finalist]:
    """The best first. None is another in disguise, or a better one with something added."""
    beam = search.main
    ranked = [entry for entry in beam.ranked() if entry.network.steps]
    chosen: list[Entry] = []
    for entry in ranked:
        if entry.score > beam.best.score + NEAR or len(chosen) == MOST_FINALISTS:
            break
        steps = entry.network.steps
        if not any(_adds_nothing(steps, other.network.steps, beam.rules.named) for other in chosen):
            chosen.append(entry)
    return _restarted(beam, chosen) if chosen else []


def simpler_than(search: NetworkSearch, finalist: Finalist) -> list[Finalist]:
    """The best-fitting network of each of the next smaller numbers of steps."""
    beam = search.main
    by_size = {entry.size[0]: entry.network.steps for entry in reversed(beam.ranked())}
    sizes = range(len(finalist.steps) - 1, 0, -1)
    networks = [by_size[size] for size in sizes if size in by_size][:MOST_SIMPLER]
    return [Finalist(steps, beam.prices.of_network(steps)) for steps in networks]


def with_a_doubtful_law(search: NetworkSearch) -> Steps | None:
    """The best network whose one law may be beyond the search's own, if there is reason to look.

    The signs are a misfit that a modifier has only eased, or a modifier that has hidden species or
    other modifiers to help it.
    """

    def modifiers(entry: Entry) -> int:
        return sum(step.modifier is not None for step in entry.network.steps)

    best = search.main.best
    if not modifiers(best) or not (search.weighing.misfits or modifiers(best) + best.size[1] > 1):
        return None
    plain = [e for e in search.main.ranked() if modifiers(e) == 1 and not e.size[1]]
    # Steps that only patch the law would keep the right one from being found.
    fewest = min(
        plain, key=lambda e: e.score / search.main.evidence + PATCH * e.size[0], default=None
    )
    return fewest.network.steps if fewest else None


def _adds_nothing(steps: Steps, better: Steps, named: int) -> bool:
    plain = {step.plain for step in steps}
    return {*better} <= {*steps, *plain} or equivalent(steps, better, named)


def _restarted(beam: Beam, entries: list[Entry]) -> list[Finalist]:
    """Steps in series often fit as well with their constants exchanged, so starts are shuffled."""

    def scattered(network: Network) -> Network:
        constants = np.array(list(network.steps.values()))
        rates = beam.random.permutation(constants[:, LOG_RATE])
        constants[:, LOG_RATE] = beam.random.normal(rates, SCATTER)
        return network._replace(steps=dict(zip(network.steps, constants.tolist(), strict=True)))

    starts = [
        scattered(entry.network) if turn else entry.network
        for entry in entries
        for turn in range(RESTARTS)
    ]
    chi_squared, _, batch = fit(beam.model, starts, thorough=True)
    misfits = beam.evidence * np.log(np.maximum(chi_squared, beam.floor)).reshape(-1, RESTARTS)
    finalists = []
    for place, own in enumerate(misfits):
        optima: list[Steps] = []
        for turn in np.argsort(own, kind="stable")[: np.sum(own < own.min() + ALIKE)]:
            steps = batch.network(place * RESTARTS + turn).steps
            if all(_apart(steps, other) for other in optima):
                optima.append(steps)
        agreed = int(np.sum(own < own.min() + SAME))
        price = beam.prices.of_network(optima[0])
        finalists.append(Finalist(optima[0], price, RESTARTS, agreed, tuple(optima[1:3])))
    return finalists


def _apart(one: Steps, other: Steps) -> bool:
    return any(abs(one[step][LOG_RATE] - other[step][LOG_RATE]) > APART for step in one)
