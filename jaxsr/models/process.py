"""The equations of an experiment: how its states start and change, and what is seen of them."""

from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.expressions.graph import EMPTY
from jaxsr.expressions.operators import ADD, CONSTANT, MULTIPLY, VARIABLE
from jaxsr.expressions.postfix import Formula, nodes_of, of_trees, pack
from jaxsr.models.amounts import singular_at_zero
from jaxsr.models.linear import unit_rows

PROBES = 32  # points at which the sign of a rate is looked at
NOTHING = 1e-15  # a rate that is only some root of `EMPTY`


class Process(NamedTuple):
    """One formula, so that all parts share their constants and unknown functions.

    Its trees are each state's rate, each observable, each state's start, and the time of the start.
    Its columns are the states, the design's inputs, and the design's start values.
    """

    formula: Formula
    states: int
    steady: bool = False  # whether each run is observed only once it has come to rest

    @property
    def observables(self) -> int:
        return len(self.formula.each()) - 2 * self.states - 1

    @property
    def rates(self) -> Formula:
        return of_trees(self.formula, range(self.states))

    @property
    def observed(self) -> Formula:
        return of_trees(self.formula, range(self.states, self.states + self.observables))

    @property
    def starts(self) -> Formula:
        return of_trees(self.formula, range(-self.states - 1, -1))

    @property
    def start_time(self) -> Formula:
        return of_trees(self.formula, [-1])

    @property
    def measured(self) -> dict[int, int]:
        """For each state that is an observable as it is, the place of that observable."""
        return {
            int(each.tree.arg[0]): place
            for place, each in enumerate(self.observed.each())
            if each.size == 1 and each.tree.op[0] == VARIABLE and each.tree.arg[0] < self.states
        }

    def at(self, constants: np.ndarray) -> "Process":
        return self._replace(formula=self.formula._replace(constants=constants))

    def at_start(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """Each run's time at its start, and its states there as (runs, states).

        The constants may have a value for each run.
        """
        unread = np.zeros((self.states + design.inputs.shape[1], design.runs))
        X = np.vstack([unread, design.start_values.T])
        states = [start(X, design.runs) for start in self.starts.each()]
        return self.start_time(X, design.runs), np.transpose(states)

    def known_starts(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """The same, with NaN for what depends on a constant."""
        return self.at(np.full(len(self.formula.constants), np.nan)).at_start(design)

    def with_offsets(self, states: np.ndarray, first_column: int) -> "Process":
        """With a further constant in the start of each of those states, times a further column."""
        trees = [nodes_of(each.tree) for each in self.formula.each()]
        count = len(self.formula.constants)
        for place, state in enumerate(states.tolist()):
            offset = [(CONSTANT, count + place), (VARIABLE, first_column + place), (MULTIPLY, 0)]
            trees[state - self.states - 1] += [*offset, (ADD, 0)]
        tree = pack([node for nodes in trees for node in nodes])
        constants = np.append(self.formula.constants, np.zeros(len(states)))
        return self._replace(formula=Formula(tree, constants, self.formula.numbers))

    def conserved(self, design: Design, functions: int = 0) -> np.ndarray:
        """Whether each state is part of a sum that the rates leave as it is."""
        rng = np.random.default_rng(0)
        process = self.at(rng.uniform(0.2, 0.4, len(self.formula.constants)))
        count = PROBES + self.states
        inputs = design.inputs[rng.integers(len(design.t), size=count), :, 0].T
        X = np.vstack(
            [rng.uniform(0.1, 1, (self.states, count)), inputs, rng.random((functions, count))]
        )
        rates = np.array([rate(X, count) for rate in process.rates.each()])
        if not np.isfinite(rates).all():
            return np.zeros(self.states, bool)
        sums, sizes, _ = np.linalg.svd(unit_rows(rates)[0])
        return np.any(np.abs(sums[:, sizes < 1e-13]) > 1e-6, axis=1)

    def emptying(self, design: Design) -> np.ndarray:
        """The states that count as empty below zero, whatever the constants' values.

        Those are the ones that meet a pole or a root there, and that cannot really get there: with
        positive constants, each starts at zero or above and its rate at zero is not negative.
        """
        rng = np.random.default_rng(0)
        process = self.at(rng.uniform(0.2, 0.4, len(self.formula.constants)))
        nodes = rng.integers(len(design.t), size=PROBES)
        others = np.vstack([design.inputs[nodes, :, 0].T, design.start_values[design.run[nodes]].T])
        sizes = rng.uniform(0.1, 1, (self.states, PROBES))
        signs = rng.choice([-1, 1], sizes.shape)
        rates = process.rates.each()

        def keeps_sign(state: int, amounts: np.ndarray) -> bool:
            X = np.vstack([np.where(amounts[:, None], sizes, signs * sizes), others])
            X[state] = EMPTY
            return not np.any(rates[state](X, PROBES) < -NOTHING)

        X = np.vstack([sizes, others])
        amounts = np.array([not np.any(start(X, PROBES) < 0) for start in process.starts.each()])
        amounts &= np.all(design.doses >= 0, axis=0)
        for _ in range(self.states):
            amounts &= [keeps_sign(state, amounts) for state in range(self.states)]
        return amounts & singular_at_zero(process.rates, self.states)
