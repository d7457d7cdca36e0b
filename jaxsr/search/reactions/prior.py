"""The price of a network, on the scale of chi-squared: its constants, and the naming of its parts.

It is a description length. A species costs what it takes to say which one is meant, so a reverse
step, which names nothing new, is cheap, and rarer kinds of step cost a little more.
"""

from collections.abc import Collection
from math import inf, log

from jaxsr.expressions.balances import Balance, mass_balance
from jaxsr.expressions.reactions import Step, hidden_in
from jaxsr.search.prior import PRIOR
from jaxsr.search.reactions.rules import Rules

NAMING = 0.8  # times the logarithm of the number of species, for each one that a step mentions
HIDDEN_COST = 5.0  # for each species that nobody measured
CATALYSIS_COST = 2.0  # for a species on both sides
THIRD_MOLECULE_COST = 5.0  # three molecules seldom meet, or part, at once
MODIFIER_COST = 5.0  # for a rate that is not mass action, besides its constant and its species
BALANCE_COSTS = {Balance.CONSERVES: 0.0, Balance.LOSES: 5.0, Balance.CREATES: 10.0}


class Prices:
    """For one dataset of so many readings, from which `others` constants are fitted besides."""

    def __init__(self, rules: Rules, readings: int, heated: bool, others: int) -> None:
        self.rules = rules
        self.readings = readings
        self.others = others
        self.per_step = 1 + heated
        self.constant = max(PRIOR.constant * log(readings), PRIOR.least_constant)
        self.mention = NAMING * log(max(rules.named, 2))
        self._steps: dict[Step, tuple[float, Step]] = {}

    def of_step(self, step: Step) -> float:
        """What it takes to name the step, apart from its constants."""
        price = self.mention * (len(step.reactants) + len(step.products))
        price += CATALYSIS_COST * step.catalysed
        return price + THIRD_MOLECULE_COST * ((len(step.reactants) > 2) + (len(step.products) > 2))

    def of_network(self, steps: Collection[Step]) -> float:
        price = HIDDEN_COST * len(hidden_in(steps, self.rules.named))
        constants = self.per_step * len(steps)
        for step in steps:
            if step not in self._steps:
                self._steps[step] = self.of_step(step), step.reverse
            naming, reverse = self._steps[step]
            # Of a reversible pair one step is named in full, and the other by pointing at it.
            price += (naming + self.mention) / 2 if reverse in steps else naming
            if step.modifier is not None:
                constants += 1
                price += MODIFIER_COST + self.mention
        if self.rules.composition is None:
            price += BALANCE_COSTS[mass_balance(frozenset(steps))]
        # AICc's correction for few readings. With as many constants as readings anything fits.
        fitted = constants + self.others
        if fitted >= self.readings - 1:
            return inf
        return (
            price
            + self.constant * constants
            + PRIOR.few_rows * fitted * (fitted + 1) / (self.readings - fitted - 1)
        )
