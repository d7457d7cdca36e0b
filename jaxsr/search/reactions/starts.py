"""First networks, from a regression that needs no integration.

Between two readings a species changes by the integrals of the rates. Taken over the measured
amounts those are known but for the rate constants, so a beam of linear fits can choose the steps.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from jaxsr.expressions.balances import Balance
from jaxsr.expressions.reactions import MOST_STEPS, Side, Step
from jaxsr.models.networks import NetworkModel, Steps, flows_of, warmth_of
from jaxsr.search.reactions.prior import Prices
from jaxsr.search.reactions.regression import Regression, Solution, best_of, pool_of
from jaxsr.search.reactions.rules import Rules

WIDTH = 4  # of the beam
BRANCHES = 4  # additions that are tried on each of its networks
STRIDES = (
    8  # in a long run a change is taken over this share of the readings, to stand out of noise
)
CYCLES, SURPLUS = 4, 30  # how often so many steps are added to a large network, and pruned
FAINT = 0.01  # of a species' greatest amount, above which no reading is taken for noise
OVERSHOOT = 1  # steps that the beam goes on for once it has stopped gaining


def regressed(model: NetworkModel, rules: Rules, prices: Prices, energy: float) -> Iterator[Steps]:
    """The best networks of each size among the measured species, at one activation `energy`."""
    amounts, deviations = _measured(model)
    seen = np.isfinite(amounts).any(axis=0)
    if not seen.any():
        return
    sides = [side for side in pool_of(rules.named).sides if seen[list(side)].all()]
    responses, changes = _integrals(model, amounts, deviations, sides, energy)
    if not len(changes):
        return
    known = sorted(step for step in rules.known if step.reactants in sides)
    strict = Regression(rules, prices, sides, responses, changes, {})
    found = list(_grown(strict, known))
    if rules.large:
        loose = replace(rules, balance=max(rules.balance, Balance.LOSES))
        found += _overshot(Regression(loose, prices, sides, responses, changes, {}), known)
    for each in found:
        yield {step: (np.log(factor), energy, 0.0) for step, factor in each.factors.items()}


def _grown(regression: Regression, known: list[Step]) -> Iterator[Solution]:
    """A beam that adds one step at a time, and tries to exchange each."""
    beam = [regression.solve(known)]
    lowest = beam[0].score
    idle = 0
    for _ in range(MOST_STEPS):
        grown = (more for each in beam for more in regression.additions(each.factors, BRANCHES))
        beam = best_of(grown, WIDTH)
        beam = best_of([*beam, *(s for each in beam[:2] for s in _swaps(regression, each))], WIDTH)
        yield from beam
        idle = 0 if beam and beam[0].score < lowest else idle + 1
        if not beam or idle > OVERSHOOT:
            return
        lowest = min(lowest, beam[0].score)


def _swaps(regression: Regression, solution: Solution) -> Iterator[Solution]:
    for step in solution.factors:
        if not regression.rules.is_known(step):
            yield from regression.additions([s for s in solution.factors if s != step], 1)


def _overshot(regression: Regression, known: list[Step]) -> Iterator[Solution]:
    """Add far too many steps, and prune; and so on.

    In a large network the first steps to be chosen are compromises between several true ones,
    which stand out only once nearly everything is explained.
    """
    solution = regression.solve(known)
    for _ in range(CYCLES):
        for _ in range(SURPLUS):
            solution = next(iter(regression.additions(solution.factors, 1)), solution)
        solution = regression.pruned(solution)
        yield solution


def _measured(model: NetworkModel) -> tuple[np.ndarray, np.ndarray]:
    """Each species' readings and known starts as (nodes, species), with their deviations."""
    reactor = model.reactor
    amounts = np.full(reactor.readings.shape, np.nan)
    deviations = np.zeros_like(amounts)
    for observable, species in reactor.direct.items():
        weights = model.weights[:, observable] * abs(reactor.readout[observable, species])
        read = weights > 0
        amounts[read, species] = reactor.readings[read, species]
        deviations[read, species] = reactor.sizes[observable] / weights[read]
    run, known = np.nonzero(np.isfinite(reactor.starts) & np.isfinite(amounts).any(axis=0))
    amounts[reactor.firsts[run], known] = reactor.starts[run, known]
    deviations[reactor.firsts[run], known] = 0
    return amounts / reactor.scales.amount, deviations / reactor.scales.amount


def _integrals(
    model: NetworkModel,
    amounts: np.ndarray,
    deviations: np.ndarray,
    sides: list[Side],
    energy: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted responses as (sides, species, changes), and the changes that reactions made."""
    reactor = model.reactor
    count = reactor.species
    powers = np.array([np.bincount(np.array(side, int), minlength=count) for side in sides])
    speed = np.exp(energy * warmth_of(reactor)[:, 0])
    dilution, inflow = flows_of(reactor)
    usual = np.median(reactor.spans[reactor.spans > 0]) / reactor.scales.time
    responses = [np.zeros((len(sides), count, 0))]
    changes = [np.zeros(0)]
    for first, end in zip(reactor.firsts, reactor.ends, strict=True):
        if end - first < 2:
            continue
        t = reactor.t[first:end] / reactor.scales.time
        own = amounts[first:end]
        errors = deviations[first:end]
        filled = np.zeros_like(own)
        for species, read in enumerate(np.isfinite(own).T):
            if read.any():
                # The noise on a spent reactant would keep its steps going for the rest of the run.
                values = own[read, species]
                faint = np.minimum(errors[read, species], FAINT * np.nanmax(amounts[:, species]))
                clear = values * (values > faint)
                filled[:, species] = np.interp(t, t[read], clear)
        rates = (filled[:, None] ** powers).prod(axis=2) * speed[first:end, None]
        extents = PchipInterpolator(t, rates).antiderivative()(t)
        held = (filled + np.roll(filled, -1, axis=0)) / 2
        flowing = inflow[first:end].mean(axis=1) - dilution[first:end].mean(axis=1)[:, None] * held
        added = reactor.spans[first:end, None] / reactor.scales.time * flowing
        added += reactor.doses[first:end] / reactor.scales.amount
        reacted = own - (np.cumsum(added, axis=0) - added)
        for species, read in enumerate(np.isfinite(own).T):
            nodes = np.flatnonzero(read)
            before = nodes[
                np.maximum(np.arange(1, len(nodes)) - 1 - len(nodes) // (2 * STRIDES), 0)
            ]
            after = nodes[1:]
            weights = 1 / np.hypot(errors[before, species], errors[after, species])
            # The noise on the integrals grows with their length, and soon passes that on the ends.
            weights /= np.hypot(1, (t[after] - t[before]) / usual)
            response = np.zeros((len(sides), count, len(after)))
            response[:, species] = (extents[after] - extents[before]).T * weights
            responses.append(response)
            changes.append((reacted[after, species] - reacted[before, species]) * weights)
    return np.concatenate(responses, axis=2), np.concatenate(changes)
