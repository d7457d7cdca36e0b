"""Which networks a search may visit, and the one form in which it keeps each."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from jaxsr.expressions.balances import Balance, Composition, mass_balance
from jaxsr.expressions.reactions import MOST_MOLECULES, MOST_STEPS, Step, hidden_in, net_change
from jaxsr.models.networks import Steps

MANY_SPECIES = 8


@dataclass(frozen=True)
class Rules:
    named: int  # species that the user named; hidden ones are numbered from here
    hidden: int  # the most of those
    supplied: frozenset[int]  # the species that are there without being made
    known: frozenset[Step] = frozenset()  # which every network has
    lawless: frozenset[Step] = frozenset()  # those of them that need not follow mass action
    fixed: frozenset[int] = frozenset()  # conditions, which can only be catalysts
    composition: Composition | None = None
    # A search may narrow itself by these, to get through the plainer networks sooner.
    balance: Balance = Balance.CREATES
    catalysis: bool = True
    modifiers: bool = True
    encounters: bool = True  # whether a step may have more than one reactant

    @property
    def large(self) -> bool:
        """Whether fits are dear, and edits too many, for the search to try them at random."""
        return self.named >= MANY_SPECIES

    def balanced(self, steps: frozenset[Step]) -> bool:
        if self.composition is not None:
            return self.composition.balances(steps)
        return mass_balance(steps) <= max(self.balance, mass_balance(self.known))

    def is_known(self, step: Step) -> bool:
        return step in self.known or (step.modifier is not None and step.plain in self.lawless)

    def admitted(self, steps: Steps) -> Steps | None:
        """The network with its hidden species in a fixed order; None if it breaks a rule."""
        if len(steps) > MOST_STEPS or not all(map(self._allows, steps)):
            return None
        if self.known and not self.known <= {s.plain for s in steps if self.is_known(s)}:
            return None
        hidden = hidden_in(steps, self.named)
        if len(hidden) > self.hidden or not self._all_run(steps):
            return None
        # A product that is neither seen nor used is a loss, unless the elements have to balance.
        reacting = {species for step in steps for species in step.reactants} if hidden else set()
        if self.composition is None and not reacting.issuperset(hidden):
            return None
        if len(hidden) > 1:
            hidden.sort(key=lambda species: sorted(_role(s, species, self.named) for s in steps))
        names = {old: new for new, old in enumerate(hidden, self.named) if old != new}
        if names:
            steps = {step.renamed(names): constants for step, constants in steps.items()}
        return steps if self.balanced(frozenset(steps)) else None

    def _allows(self, step: Step) -> bool:
        if step.modifier is not None and not self.modifiers:
            return False
        if self.fixed and net_change(step)[list(self.fixed)].any():
            return False
        plain_enough = self.catalysis or not _catalysed(step)
        plain_enough &= self.encounters or len(step.reactants) < 2
        return (plain_enough and is_elementary(step)) or self.is_known(step)

    def _all_run(self, steps: Iterable[Step]) -> bool:
        """Whether the reactants of each new step are ever there."""
        present = set(self.supplied)
        waiting = list(steps)
        while waiting:
            blocked = []
            for step in waiting:
                if present.issuperset(step.reactants):
                    present.update(step.products)
                else:
                    blocked.append(step)
            if len(blocked) == len(waiting):
                return all(map(self.is_known, blocked))
            waiting = blocked
        return True


@cache
def is_elementary(step: Step) -> bool:
    """Whether a step is within the search's reach, and not another way to write a simpler one."""
    reactants, products, modifier = step
    if reactants == products or max(len(reactants), len(products)) > MOST_MOLECULES:
        return False
    if modifier is not None and len(reactants) not in (1, 2):
        return False
    if not reactants:
        return len(products) == 1
    # 2 A -> A + B has the equations of 2 A -> 2 B, and 2 A -> A those of 2 A -> 0.
    return not (
        len(reactants) == 2 and reactants[0] == reactants[1] and products.count(reactants[0]) == 1
    )


@cache
def _catalysed(step: Step) -> bool:
    return step.catalysed


@cache
def _role(step: Step, species: int, named: int) -> tuple[tuple[int, ...], ...]:
    """The step as one hidden species sees it, whatever the numbers of the hidden ones."""
    masked = step.renamed(dict.fromkeys(hidden_in([step], named), named) | {species: -1})
    return masked.reactants, masked.products
