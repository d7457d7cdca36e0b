"""The networks one edit away from a fitted one, with constants from which a fit can start.

Steps among the species that are there already come from the score test. A new hidden species has
no amount yet for that test to respond to, so it enters by edits of its own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product
from math import log

import numpy as np

from jaxsr.expressions.reactions import FORMS, Modifier, Side, Step, hidden_in, net_change, side
from jaxsr.models.networks import (
    ENERGY,
    LOG_RATE,
    SHAPE,
    Constants,
    Linearisation,
    Network,
    NetworkModel,
    Steps,
    usual_energy,
)
from jaxsr.search.reactions.prior import Prices
from jaxsr.search.reactions.regression import Regression, Solution, best_of, pool_of
from jaxsr.search.reactions.rules import Rules, is_elementary

ADDITIONS = 10  # that are fitted of the score test's best,
SWAPS = 2  # and of those that replace each step,
DOUBLES = 6  # and of those that replace two steps by one, or one by two
CONSUMERS = 4  # steps that are tried on a new by-product
TRACE = 1e-4  # of the greatest amount: the least that any species is taken to have
SHORT_LIVED = 1.0  # the logarithm of how much faster a new intermediate is used than made


class Neighbourhood:
    """The edits of one network. Of the numerous kinds each is made with the chance `share`."""

    def __init__(
        self,
        model: NetworkModel,
        rules: Rules,
        prices: Prices,
        parent: Network,
        linear: Linearisation,
        share: float,
        random: np.random.Generator,
    ) -> None:
        """`linear` has the responses to the sides of a pool, of at least the parent's species."""
        self.model = model
        self.rules = rules
        self.prices = prices
        self.parent = parent
        self.steps = parent.steps
        self.share = share
        self.random = random
        self.free = [step for step in self.steps if not rules.is_known(step)]
        self.species = rules.named + len(hidden_in(self.steps, rules.named))
        self.has_room = self.species < rules.named + rules.hidden
        self.energy = usual_energy(self.steps)
        self.linear = linear
        amounts = np.maximum(self.linear.amounts, 0)
        self.amounts = np.maximum(amounts, TRACE * amounts.max() + 1e-12)
        self._exposures: dict[Side, float] = {}

    def children(self) -> Iterator[Steps]:
        yield from self.by_score_test()
        yield from self.without_a_step()
        yield from self.with_a_species_changed()
        yield from self.without_a_hidden_species()
        yield from self.recounted()
        if self.has_room:
            yield from self.through_an_intermediate()
            yield from self.with_a_by_product()
            yield from self.with_a_reservoir()
        if self.rules.modifiers:
            yield from self.with_another_law()

    def by_score_test(self) -> Iterator[Steps]:
        sides = pool_of(self.species).sides
        linear = self.linear._replace(responses=self.linear.responses[: len(sides)])
        regression = self._regression(self.steps, linear, sides, self.species)
        added = regression.additions(self.steps, ADDITIONS)
        swapped = [
            each for step in self.free for each in regression.additions(self._without(step), SWAPS)
        ]
        pairs = [pair for pair in combinations(self.free, 2) if self._related(*pair)]
        fewer = [each for pair in pairs for each in regression.additions(self._without(*pair), 1)]
        more = [
            each for one in best_of(swapped, 3) for each in regression.additions(one.factors, 2)
        ]
        for solution in (*added, *swapped, *best_of(fewer, DOUBLES), *best_of(more, DOUBLES)):
            yield self._scaled(self.steps, solution)

    def without_a_step(self) -> Iterator[Steps]:
        for step in self.free:
            yield self._without(step)

    def with_a_species_changed(self) -> Iterator[Steps]:
        """One species of one step replaced, added or left out, or a catalyst added or left out."""
        for step in self.free:
            reactants, products, _ = step
            changed = [step._replace(reactants=other) for other in self._one_away(reactants)]
            changed += [step._replace(products=other) for other in self._one_away(products)]
            for catalyst in range(self.species):
                with_it = side((*reactants, catalyst)), side((*products, catalyst))
                changed.append(Step(*with_it))
                if catalyst in reactants and catalyst in products:
                    changed.append(Step(_less(reactants, catalyst), _less(products, catalyst)))
            for other in changed:
                crowded = max(len(other.reactants), len(other.products)) > 2
                if self._drawn(0.15 if crowded else 0.6):
                    yield self._without(step) | {other: self._at_the_rate_of(step, other)}

    def without_a_hidden_species(self) -> Iterator[Steps]:
        """Each taken for another species, erased, or passed over from its makers to its users."""
        for hidden in range(self.rules.named, self.species):
            for other in range(hidden):
                yield self._mapped(partial(Step.renamed, names={hidden: other}))
            others = {s: c for s, c in self.steps.items() if hidden not in s.species}
            makers = [step for step in self.steps if net_change(step)[hidden] > 0]
            users = [step for step in self.steps if net_change(step)[hidden] < 0]
            yield others | {
                bare: self._at_the_rate_of(step, bare)
                for step in (*makers, *users)
                for bare in [Step(_purged(step.reactants, hidden), _purged(step.products, hidden))]
                if bare.reactants and is_elementary(bare)
            }
            yield others | {
                joined: self._at_the_rate_of(user, joined)
                for maker, user in product(makers, users)
                for reactants in [_purged(maker.reactants + user.reactants, hidden)]
                for joined in [Step(reactants, _purged(maker.products + user.products, hidden))]
                if is_elementary(joined)
            }

    def recounted(self) -> Iterator[Steps]:
        """Every step that makes or uses one species also makes or uses another, or stops doing so.

        That corrects, in one edit, a species that is released too early or too late along a chain.
        """
        for carrier, carried in product(range(self.species), repeat=2):
            own_scale = carrier == carried
            if own_scale and carrier < self.rules.named:
                continue
            for times in (1, -0.5 if own_scale else -1):
                if self._drawn(1.0):
                    child = self._mapped(partial(self._recounted, carrier, carried, times))
                    if len(child) >= len(self.steps) - 1:
                        yield child

    def _recounted(self, carrier: int, carried: int, times: float, step: Step) -> Step | None:
        extra = net_change(step)[carrier] * times
        if not extra or self.rules.is_known(step):
            return step
        count = step.products.count(carried) + extra
        if count < 0 or count % 1:
            return None
        return step._replace(
            products=side(_purged(step.products, carried) + (carried,) * int(count))
        )

    def through_an_intermediate(self) -> Iterator[Steps]:
        """A step split in two at each point at which a reactant can join or a product leave."""
        new = (self.species,)
        for step in self.free:
            ways = [
                (Step(early, side(new + leaving)), Step(side(new + late), staying))
                for early, late in _partitions(step.reactants)
                for staying, leaving in _partitions(step.products)
            ]
            ways.append((Step(step.reactants, new * 2), Step(new * 2, step.products)))
            for making, using in ways:
                pair = {
                    making: self._at_the_pace_of(step, making, SHORT_LIVED / 2),
                    using: self._at_the_pace_of(step, using, SHORT_LIVED),
                }
                if self._drawn(1.0):
                    yield self._without(step) | pair
                if making.products == new and self._drawn(0.7):
                    back = self._at_the_pace_of(step, making.reverse, SHORT_LIVED)
                    yield self._without(step) | pair | {making.reverse: back}

    def with_a_by_product(self) -> Iterator[Steps]:
        """A step makes a new species too, and the score test finds the steps that use it."""
        new = self.species
        users = [reactants for reactants in pool_of(new + 1).sides if new in reactants]
        makers = [step for step in self.free if len(step.products) < 2 and self._drawn(0.8)]
        variants = [
            self._without(step) | {step._replace(products=(*step.products, new)): self.steps[step]}
            for step in makers
        ]
        if not variants:
            return
        if self.rules.composition is not None:
            yield from variants
        networks = [self.parent._replace(steps=steps) for steps in variants]
        for steps, linear in zip(variants, self.model.linearised(networks, users), strict=True):
            regression = self._regression(steps, linear, users, new + 1)
            swapped = [
                each
                for old in self.free
                if old in steps
                for each in regression.additions([step for step in steps if step != old], 1)
            ]
            for solution in (*regression.additions(steps, CONSUMERS), *best_of(swapped, CONSUMERS)):
                yield self._scaled(steps, solution)

    def with_a_reservoir(self) -> Iterator[Steps]:
        """A step's reactants are also held in an inactive form: bound, or as a complex."""
        new = (self.species,)
        for step in self.steps:
            for held in sorted({step.reactants, step.reactants[:1], step.reactants[1:]} - {()}):
                if self._drawn(0.4):
                    binding = Step(held, new)
                    pair = (binding, binding.reverse)
                    yield self.steps | {s: self._at_the_pace_of(step, s, -1.0) for s in pair}

    def with_another_law(self) -> Iterator[Steps]:
        """A rate that saturates, is inhibited, or has a fitted order; or mass action again."""
        for step in self.steps:
            if self.rules.is_known(step) and step.plain not in self.rules.lawless:
                continue
            log_rate, energy, _ = self._at_the_rate_of(step, step.plain)
            if step.modifier is not None:
                yield self._without(step) | {step.plain: (log_rate, energy, 0.0)}
            for species, form in product(range(self.rules.named), FORMS):
                other = step._replace(modifier=Modifier(form, species))
                chance = 0.8 if species in step.reactants else 0.2 * (form != "adsorption")
                if other != step and self._drawn(chance):
                    # Half saturated at the species' usual amount, or of the order that it had.
                    affinity = -self._exposure((species,))
                    slowing = {"order": 0, "saturation": log(2), "adsorption": log(4)}[form]
                    constants = log_rate + slowing, energy, 0.0 if form == "order" else affinity
                    yield self._without(step) | {other: constants}

    def _regression(
        self, steps: Steps, linear: Linearisation, sides: list[Side], species: int
    ) -> Regression:
        """The linearised fit, less whatever the starts and the other constants can explain."""
        run = self.model.reactor.run[self.model.read[0]]
        nuisances = [
            *(linear.by_starts * (run == each) for each in np.unique(run) if len(linear.by_starts)),
            linear.by_coefficients,
            linear.by_constants[:, ENERGY],
            linear.by_constants[:, SHAPE],
        ]
        rows = np.vstack(nuisances)
        by_rates = linear.by_constants[:, LOG_RATE]
        responses = np.ascontiguousarray(linear.responses[:, :species])
        target = linear.residuals + by_rates.sum(axis=0)
        if len(rows := rows[rows.any(axis=1)]):
            basis = np.linalg.qr(rows.T)[0]
            by_rates, responses, target = (
                part - part @ basis @ basis.T for part in (by_rates, responses, target)
            )
        current = dict(zip(steps, by_rates, strict=True))
        return Regression(self.rules, self.prices, sides, responses, target, current)

    def _scaled(self, steps: Steps, solution: Solution) -> Steps:
        """The steps of a regression's solution, with their factors taken into the constants."""
        scaled: Steps = {}
        for step, factor in solution.factors.items():
            log_rate, energy, shape = steps.get(step, (0.0, self.energy, 0.0))
            # The linearisation says little of a constant that is to change many times over.
            factor = min(max(factor, 0.1), 10) if step in steps else factor
            scaled[step] = log_rate + log(factor), energy, shape
        return scaled

    def _mapped(self, edit: Callable[[Step], Step | None]) -> Steps:
        """Each step edited, without those that the edit spoils."""
        edited = ((edit(step), step) for step in self.steps)
        return {
            new: self._at_the_rate_of(old, new)
            for new, old in edited
            if new is not None and (new == old or is_elementary(new))
        }

    def _without(self, *dropped: Step) -> Steps:
        return {step: constants for step, constants in self.steps.items() if step not in dropped}

    def _one_away(self, species: Side) -> list[Side]:
        stems = {species, *(_less(species, each) for each in species)}
        longer = {side((*stem, added)) for stem in stems for added in range(self.species)}
        return sorted((stems | longer) - {species})

    def _related(self, one: Step, other: Step) -> bool:
        if self.rules.large and one.reactants == other.reactants:
            return True
        return not one.species.isdisjoint(other.species) and self._drawn(1.0)

    def _drawn(self, chance: float) -> bool:
        return self.random.random() < chance * self.share

    def _exposure(self, species: Side) -> float:
        """The logarithm of the mean product of those species' amounts."""
        if species not in self._exposures:
            self._exposures[species] = log(self.amounts[:, species].prod(axis=1).mean())
        return self._exposures[species]

    def _at_the_rate_of(self, old: Step, new: Step) -> Constants:
        """Constants with which `new` runs about as much as `old` did."""
        log_rate, energy, shape = self.steps[old]
        if old.modifier is not None and new.modifier is None:
            form, species = old.modifier
            usual = self._exposure((species,))
            saturation = np.logaddexp(0, shape + usual) * (1 + (form == "adsorption"))
            log_rate += shape * usual if form == "order" else -saturation
        if new.reactants != old.reactants:
            log_rate += self._exposure(old.reactants) - self._exposure(new.reactants)
        return log_rate, energy, shape

    def _at_the_pace_of(self, old: Step, new: Step, faster: float) -> Constants:
        """Constants with which `new` uses up its reactants `exp(faster)` times as fast as `old`."""
        log_rate, energy, _ = self._at_the_rate_of(old, old.plain)
        return log_rate + self._partner(old) - self._partner(new) + faster, energy, 0.0

    def _partner(self, step: Step) -> float:
        """The logarithm of what turns a step's rate constant into one of first order."""
        present = [self._exposure((each,)) for each in step.reactants if each < self.species]
        usual = max(present, default=log(0.2))
        return usual * (len(step.reactants) - 1)


def _less(species: Side, one: int) -> Side:
    place = species.index(one)
    return species[:place] + species[place + 1 :]


def _purged(species: Side, one: int) -> Side:
    return side(each for each in species if each != one)


def _partitions(species: Side) -> list[tuple[Side, Side]]:
    """All of them and none, or all but one and that one."""
    apart = sorted({(_less(species, one), (one,)) for one in species}) if len(species) > 1 else []
    return [(species, ()), *apart]
