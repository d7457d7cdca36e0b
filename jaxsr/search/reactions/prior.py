"""The price of a network, on the scale of chi-squared: its constants, and the naming of its parts.

It is a description length. A species costs what it takes to say which one is meant, so a reverse
step, which names nothing new, is cheap. A kind of step is dear the first time and cheap after that:
degradation and isomerisation are of first order throughout, and catalysis seldom comes alone.
"""

from collections.abc import Collection
from math import inf, log
from typing import NamedTuple

from jaxsr.expressions.balances import Balance, mass_balance
from jaxsr.expressions.reactions import Step, hidden_in
from jaxsr.search.prior import PRIOR
from jaxsr.search.reactions.rules import Rules


class NetworkPrior(NamedTuple):
    """The prices, each with its reason. A constant costs what it does in any formula."""

    naming: float = 0.8
    """Times the logarithm of the number of species, for each one that a step mentions."""
    hidden: float = 5.0
    """For each species that nobody measured."""
    any_encounter: float = 12.0
    """Once, for leaving first-order kinetics: such steps can bend to fit any single run."""
    encounter: float = 2.0
    """For each step with more than one reactant."""
    any_catalysis: float = 4.0
    """Once, for a species on both sides of a step, which no elementary step has."""
    catalysis: float = 2.0
    """For each such step."""
    third_molecule: float = 5.0
    """Three molecules seldom meet, or part, at once."""
    modifier: float = 5.0
    """For a rate that is not mass action, besides its constant and its species."""
    losses: float = 4.0
    """Once, if mass goes into products that are not measured."""
    creation: float = 10.0
    """Once, if mass comes from a reagent that is not measured."""


NETWORK_PRIOR = NetworkPrior()


class _Parts(NamedTuple):
    naming: float
    reverse: Step
    encounter: bool
    catalysed: bool


class Prices:
    """For one dataset of so many readings, from which `others` constants are fitted besides."""

    def __init__(self, rules: Rules, readings: int, heated: bool, others: int) -> None:
        self.rules = rules
        self.readings = readings
        self.others = others
        self.prior = prior = NETWORK_PRIOR
        self.per_step = 1 + heated
        self.constant = max(PRIOR.constant * log(readings), PRIOR.least_constant)
        self.mention = prior.naming * log(max(rules.named, 2))
        self._balances = {Balance.LOSES: prior.losses, Balance.CREATES: prior.creation}
        self._parts: dict[Step, _Parts] = {}

    def of_network(self, steps: Collection[Step]) -> float:
        """Infinite if there are so many constants that anything would fit."""
        prior = self.prior
        price = prior.hidden * len(hidden_in(steps, self.rules.named))
        constants = self.per_step * len(steps)
        encounters = catalysis = False
        for step in steps:
            naming, reverse, encounter, catalysed = self._parts.get(step) or self._parts_of(step)
            # Of a reversible pair one step is named in full, and the other by pointing at it.
            price += (naming + self.mention) / 2 if reverse in steps else naming
            constants += step.modifier is not None
            encounters |= encounter
            catalysis |= catalysed
        price += prior.any_encounter * encounters + prior.any_catalysis * catalysis
        if self.rules.composition is None:
            price += self._balances.get(mass_balance(frozenset(steps)), 0.0)
        fitted = constants + self.others
        spare = self.readings - fitted - 1
        scarcity = PRIOR.few_rows * fitted * (fitted + 1) / spare if spare > 0 else inf
        return price + self.constant * constants + scarcity

    def _parts_of(self, step: Step) -> _Parts:
        prior = self.prior
        reactants, products, modifier = step
        naming = self.mention * (len(reactants) + len(products))
        naming += prior.encounter * (len(reactants) > 1) + prior.catalysis * step.catalysed
        naming += prior.third_molecule * ((len(reactants) > 2) + (len(products) > 2))
        if modifier is not None:
            naming += prior.modifier + self.mention
        nonlinear = len(reactants) > 1 or modifier is not None
        self._parts[step] = _Parts(naming, step.reverse, nonlinear, step.catalysed)
        return self._parts[step]
