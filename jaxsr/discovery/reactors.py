"""Between the user's names and units, and the numbered species and scaled constants of a search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxsr.data.reactor import Reactor
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.reactions import MOST_MOLECULES, Modifier, Side, Step, hidden_in, side
from jaxsr.io.formulas import FormulaReader, expression_of
from jaxsr.io.kinetics import GAS_CONSTANT, Kinetics
from jaxsr.io.processes import ProcessTable
from jaxsr.io.reactions import Reaction, equation
from jaxsr.models.networks import Steps
from jaxsr.search.reactions.rules import Rules


class Translation:
    """A table's kinetics as a `reactor` and its `rules`, and a network as reactions again.

    The search's species are the states, then the conditions, and then the hidden ones.
    """

    def __init__(self, kinetics: Kinetics, table: ProcessTable) -> None:
        """`table` is the process of the known reactions alone."""
        self.kinetics = kinetics
        self.table = table
        self.names = [*kinetics.species, *kinetics.conditions, *kinetics.hidden]
        self.factors = np.array([kinetics.factors.get(name, 1.0) for name in self.names])
        reactor = self._of_states()
        # A lag that is to be fitted is left to the finalists.
        began = self._at_the_starts(table.process.start_time)
        began = np.where(np.isnan(began), reactor.t[reactor.firsts].clip(max=0), began)
        scales = reactor.starting_at(began).scales
        self.reactor = self._with_conditions(replace(reactor, counted_in=scales)).starting_at(began)
        self.known = {self.step_of(reaction): reaction for reaction in kinetics.known}
        if len(self.known) < len(kinetics.known):
            raise InputError("in a search, give a reaction once, with the sum of its rates")
        named = self.reactor.species
        self.rules = Rules(
            named=named,
            hidden=len(kinetics.hidden),
            supplied=self.reactor.supplied,
            known=frozenset(self.known),
            lawless=frozenset(step for step, known in self.known.items() if known.rate),
            fixed=frozenset(range(len(kinetics.species), named)),
            composition=kinetics.composition,
        )
        if not self.rules.balanced(self.rules.known):
            raise InputError("no composition of the other species lets the known reactions balance")

    def step_of(self, reaction: Reaction) -> Step:
        """A condition that a reaction uses is held at its level, and so is on both sides."""
        counts = [*reaction.reactants.values(), *reaction.products.values()]
        if any(count % 1 for count in counts) or sum(reaction.reactants.values()) > MOST_MOLECULES:
            raise InputError(
                f"a search needs whole coefficients and at most {MOST_MOLECULES} reactants in a "
                f"step, which {equation(reaction)} does not have"
            )
        held = self.kinetics.conditions
        products = {name: count for name, count in reaction.products.items() if name not in held}
        products |= {name: count for name, count in reaction.reactants.items() if name in held}
        reactants, made = (
            side(
                self.names.index(name) for name, count in counted.items() for _ in range(int(count))
            )
            for counted in (reaction.reactants, products)
        )
        return Step(reactants, made)

    def reactions(self, steps: Steps) -> tuple[list[Reaction], dict[str, float]]:
        """The known reactions and then the new ones, with the values of their constants by name."""
        order = self._in_order([step for step in steps if not self.rules.is_known(step)])
        met = dict.fromkeys(each for step in order for each in hidden_in([step], self.rules.named))
        names = {old: new for new, old in enumerate(met, self.rules.named)}
        steps = {step.renamed(names): constants for step, constants in steps.items()}
        found = {step.plain: step for step in steps if self.rules.is_known(step)}
        reactions = {found[step]: known for step, known in self.known.items()}
        count = self.kinetics.labels
        labels = {step: reaction.label for step, reaction in reactions.items()}
        for step in self._in_order([step for step in steps if step not in reactions]):
            forward = labels.get(step.reverse, "r")
            is_new = forward.endswith("r") or f"{forward}r" in labels.values()
            count += is_new
            labels[step] = str(count) if is_new else f"{forward}r"
            reactions[step] = Reaction(
                self._counted(step.reactants), self._counted(step.products), labels[step]
            )
        values: dict[str, float] = {}
        for step, reaction in reactions.items():
            if step.modifier is not None:
                modifier = step.modifier.form, self.names[step.modifier.species]
                reactions[step] = reaction._replace(modifier=modifier)
            values |= self._values(step, reaction.label, steps[step])
        return sorted(reactions.values(), key=lambda each: int(each.label.rstrip("r"))), values

    def _in_order(self, steps: list[Step]) -> list[Step]:
        """As a chemist would list them: each once its reactants are there."""
        starts = np.nan_to_num(self.reactor.starts, nan=0.0)
        starts += np.nan_to_num(self.reactor.readings[self.reactor.firsts])
        amounts = starts.sum(axis=0)
        present = set(np.flatnonzero(amounts > 0.1 * amounts.max()).tolist()) | self.rules.fixed
        present.update(*(step.products for step in self.known))
        waiting = sorted(steps, key=lambda step: step[:2])
        ordered: list[Step] = []
        while waiting:
            ready = [step for step in waiting if present.issuperset(step.reactants)] or waiting[:1]
            ordered += ready
            present.update(*(step.products for step in ready))
            waiting = [step for step in waiting if step not in ready]
        return ordered

    def _counted(self, species: Side) -> dict[str, float]:
        return {self.names[each]: species.count(each) for each in species}

    def _values(self, step: Step, label: str, constants: Sequence[float]) -> dict[str, float]:
        log_rate, energy, shape = constants
        scales = self.reactor.scales
        names = self.kinetics.names(label)
        log_units = np.log(self.factors / scales.amount)
        log_rate += np.log(scales.amount / scales.time) + log_units[list(step.reactants)].sum()
        values = {}
        if scales.warmth:
            values[names.energy] = GAS_CONSTANT * energy * scales.temperature / scales.warmth
            log_rate += energy * (1 - scales.temperature / self.kinetics.reference) / scales.warmth
        match step.modifier:
            case Modifier("order", species):
                values[names.order] = step.reactants.count(species) + shape
                log_rate += shape * log_units[species]
            case Modifier(_, species):
                values[names.affinity] = float(np.exp(shape + log_units[species]))
        return values | {names.rate: float(np.exp(log_rate))}

    def _of_states(self) -> Reactor:
        kinetics = self.kinetics
        table = self.table
        design = table.design
        factors = self.factors[: len(table.states)]
        starts = np.transpose([self._at_the_starts(each) for each in table.process.starts.each()])
        feed = None
        if kinetics.flow:
            fed = [self._over_time(kinetics.feed.get(name, "0")) for name in table.states]
            feed = np.stack(fed, axis=2) * factors
        return Reactor(
            dataset=table.dataset,
            t=design.t,
            run=design.run,
            starts=np.where(table.fitted_starts > 0, np.nan, starts * factors),
            readout=self._readout() / np.append(factors, 1),
            doses=design.doses * factors,
            temperature=self._over_time(kinetics.temperature) if kinetics.temperature else None,
            dilution=self._over_time(kinetics.flow) if kinetics.flow else None,
            feed=feed,
        )

    def _at_the_starts(self, formula: Formula) -> np.ndarray:
        """For each run; NaN if the formula has a constant to fit."""
        design = self.table.design
        unread = np.zeros((len(self.table.symbols), design.runs))
        unknown = formula._replace(constants=np.full(len(formula.constants), np.nan))
        return unknown(np.vstack([unread, design.start_values.T]), design.runs)

    def _over_time(self, text: str) -> np.ndarray:
        """A formula of the inputs at each node and just before the next, as (nodes, 2)."""
        table = self.table
        reader = FormulaReader(list(table.symbols.values()))
        formula = reader.formula(reader.read(expression_of(text, (), "")))
        if (
            reader.constants
            or reader.functions
            or min(formula.columns, default=99) < len(table.states)
        ):
            raise InputError(f"in a search, flow and feed must be known, which {text} is not")
        cubics = table.design.inputs
        unread = np.zeros((len(table.states), len(cubics)))
        ends = (cubics[:, :, 0].T, cubics.sum(axis=2).T)
        return np.column_stack([formula(np.vstack([unread, end]), len(cubics)) for end in ends])

    def _readout(self) -> np.ndarray:
        """The observables' coefficients and offsets, probed under two sets of constants."""
        table = self.table
        states = len(table.states)
        random = np.random.default_rng(0)
        anywhere = random.uniform(1, 2, (len(table.symbols), 1))
        probes = np.hstack([np.eye(len(anywhere), states + 1), anywhere])
        probes[states:, :-1] = 1
        rows = []
        for name, formula in zip(table.observables, table.process.observed.each(), strict=True):
            found = []
            is_function = min(formula.columns) < 0
            for constants in random.uniform(1, 2, (2, len(formula.constants))):
                values = formula._replace(constants=constants)(probes, states + 2)
                row = np.append(values[:states] - values[states], values[states])
                if is_function or not np.isclose(
                    values[-1], row @ [*anywhere[:states, 0], 1], atol=0
                ):
                    raise InputError(
                        f"in a search, {name!r} must be a weighted sum of species; "
                        "for any other observable, list all the reactions"
                    )
                found.append(row)
            rows.append(
                np.where(np.isclose(found[0], found[1], rtol=1e-9, atol=1e-13), found[0], np.nan)
            )
        return np.array(rows)

    def _with_conditions(self, reactor: Reactor) -> Reactor:
        """Each condition as a species of the states' size, which doses hold at its mean level."""
        conditions = self.kinetics.conditions
        if not conditions:
            return reactor
        symbols = self.table.symbols
        levels = np.column_stack([self._over_time(symbols[n]).mean(axis=1) for n in conditions])
        highest = np.abs(levels).max(axis=0)
        factors = reactor.scales.amount / np.where(highest > 0, highest, 1)
        self.factors[reactor.species : reactor.species + len(conditions)] = factors
        levels *= factors
        before = np.roll(levels, 1, axis=0)
        before[reactor.firsts] = levels[reactor.firsts]
        feed = reactor.feed
        if feed is not None:
            feed = np.concatenate([feed, np.stack([levels, levels], axis=1)], axis=2)
        return replace(
            reactor,
            starts=np.hstack([reactor.starts, levels[reactor.firsts]]),
            readout=np.insert(reactor.readout, [reactor.species] * len(conditions), 0, axis=1),
            doses=np.hstack([reactor.doses, levels - before]),
            feed=feed,
        )
