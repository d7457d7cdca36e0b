"""A run of an experiment as a loop for the machine: start, integrate, observe, dose.

Each lane has its own constants, conditions, time and step length. A record of inputs takes every
lane on to its next node, where the outputs are written.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxsr.data.design import Design
from jaxsr.expressions.assembly import Loop, Program, assemble
from jaxsr.expressions.graph import EMPTY, Graph, Node, needed_for
from jaxsr.expressions.postfix import compute
from jaxsr.models.process import Process
from jaxsr.models.rosenbrock import Rosenbrock, Step, Vector

Outputs = Literal["observables", "states", "both"]

FLOOR = 1e-3  # of a state's size, below which its error counts as absolute
FIRST_STEP = 0.1  # of the first interval
SAFETY = 0.85
MOST_SHRINK = 0.15
MOST_GROWTH = 8.0
STEPS_PER_NODE = 3  # that a run may take besides its budget
STALLED = 1e-7  # a step below this share of the time so far, times the tolerance, is a blow-up
SETTLED = 1e-3  # a steady state's backward error, as a share of the tolerance
SETTLED_STEPS = 3  # in a row, which lets the sensitivities settle too
FOREVER = 1e200


def node_table(design: Design, kind: Design) -> np.ndarray:
    """What a record holds of each node, for the program of a design of that `kind`.

    A record describes the interval that ends at its node.
    """
    firsts = design.firsts
    before = np.arange(len(design.t)) - 1
    before[firsts] = firsts
    spans = design.t - design.t[before]
    cubics = design.inputs[before]
    cubics[firsts, :, 1:] = 0
    changing = kind.followed
    return np.column_stack(
        [
            design.t,
            design.t[before],
            1 / np.where(spans > 0, spans, np.inf),
            cubics[:, changing].reshape(len(spans), -1),
            design.inputs[:, changing, 0],
            design.doses[:, kind.dosed],
            design.inputs[:, ~kind.changing, 0],
            design.start_values[design.run],
        ]
    )


def program_of(
    process: Process, design: Design, varied: Sequence[int], outputs: Outputs
) -> Program:
    """The program for runs of that kind, with the derivatives in the `varied` constants.

    Its settings are the tolerance, the budget of steps, and each state's size. A record is a row of
    `node_table` and then the constants. Each output is followed by its derivatives.
    """
    run = _Run(process, design, varied)
    return assemble(run.graph, run.loop(outputs))


class _Run:
    """The variables of a lane, and the equations in them."""

    def __init__(self, process: Process, design: Design, varied: Sequence[int]) -> None:
        self.graph = graph = Graph()
        self.steady = process.steady
        count = process.states
        self.tolerance, self.budget, *self.sizes = self._variables(2 + count, varies=False)
        self.t, self.h, self.steps_left, self.busy, self.settled = self._variables(5)
        self.y = self._variables(count)
        self.record: Vector = []
        self.end, previous, inverse_span = self._read(3)

        followed = np.flatnonzero(design.followed).tolist()
        share = (self.t - previous) * inverse_span
        between = {}
        for place in followed:
            c = self._read(4)
            between[place] = c[0] + share * (c[1] + share * (c[2] + share * c[3]))
        at_node = dict(zip(followed, self._read(len(followed)), strict=True))
        self.doses = [self._read(1)[0] if given else graph.zero for given in design.dosed]
        for place in np.flatnonzero(~design.changing).tolist():
            between[place] = at_node[place] = self._read(1, varies=False)[0]
        if design.clock is not None:
            between[design.clock] = self.t
            at_node[design.clock] = self.end
        start_values = self._read(design.start_values.shape[1], varies=False)
        constants = self._read(len(process.formula.constants), varies=False)

        def values(states: Vector, inputs: dict[int, Node]) -> Vector:
            columns = [*states, *(inputs[place] for place in sorted(inputs)), *start_values]
            numbers = list(map(graph.of, process.formula.numbers))
            return compute(process.formula.tree, constants, columns, graph, graph.of, numbers)

        emptying = zip(self.y, process.emptying(design), strict=True)
        held = [graph.maximum(state, EMPTY) if empties else state for state, empties in emptying]
        self.rates = values(held, between)[:count]
        trees = values(self.y, at_node)
        self.observed = trees[count : -count - 1]
        self.starts = trees[-count - 1 : -1]
        self.began = trees[-1]
        self.sensitivities = {constants[k]: self._reached(constants[k]) for k in varied}

    def loop(self, outputs: Outputs) -> Loop:
        graph = self.graph
        begin = {self.t: self.began, self.h: graph.zero, self.steps_left: self.budget}
        begin |= {self.settled: graph.zero} | dict(zip(self.y, self.starts, strict=True))
        for constant, layer in self.sensitivities.items():
            begin |= self._assigned(layer, graph.derivatives(self.starts, {constant: graph.one}))

        shown = [*self.y * (outputs != "observables"), *self.observed * (outputs != "states")]
        layers = [[graph.where(self.steps_left, value, np.nan) for value in shown]]
        for constant, layer in self.sensitivities.items():
            seeds = {constant: graph.one} | dict(zip(self.y, layer, strict=True))
            layers.append(graph.derivatives(shown, seeds))
        dosed = zip(self.y, self.doses, strict=True)
        return Loop(
            settings=[self.tolerance, self.budget, *self.sizes],
            inputs=self.record,
            busy=self.busy,
            begin=begin,
            enter=self._enter(),
            step=self._step(),
            leave={state: state + dose for state, dose in dosed if dose is not graph.zero},
            outputs=[node for nodes in zip(*layers, strict=True) for node in nodes],
        )

    def _enter(self) -> dict[Node, Node]:
        """Set out for the next node. Until its start a run stands still, with a step of zero."""
        graph = self.graph
        if self.steady:
            speeds = [rate / size for rate, size in zip(self.rates, self.sizes, strict=True)]
            for state in self.y:
                speeds += graph.derivatives(self.rates, {state: graph.one})
            fastest = graph.sqrt(graph.dot(zip(speeds, speeds, strict=True)))
            return {self.h: FIRST_STEP / fastest, self.busy: graph.one}
        due = self.end > self.t
        starting = graph.where(self.h, 0.0, due)
        enter = {
            self.h: graph.where(starting, FIRST_STEP * (self.end - self.t), self.h),
            self.steps_left: graph.where(self.steps_left, self.steps_left + STEPS_PER_NODE, 0.0),
            self.busy: graph.where(self.steps_left, due, 0.0),
        }
        # A later start leaves each state behind by its first rate times the delay.
        for constant, layer in self.sensitivities.items():
            (delay,) = graph.derivatives([self.began], {constant: graph.one})
            if delay is not graph.zero:
                lags = [graph.where(starting, rate * delay, 0.0) for rate in self.rates]
                enter |= self._assigned(
                    layer, [s - lag for s, lag in zip(layer, lags, strict=True)]
                )
        return enter

    def _step(self) -> dict[Node, Node]:
        """Try a step, keep it if its error is within the tolerance, and choose the next."""
        graph = self.graph
        end = graph.of(FOREVER) if self.steady else self.end
        short = self.h < end - self.t
        h = graph.where(short, self.h, end - self.t)
        solver = Rosenbrock(graph, self.rates, self.t, self.y, h)
        step = solver.step(self.sensitivities)

        floors = [
            self._floor(start, size) for start, size in zip(self.starts, self.sizes, strict=True)
        ]
        error = self._squared_error(step, floors)
        accepted = graph.where(self.busy, error < 1, 0.0)
        factor = SAFETY / graph.sqrt(graph.sqrt(graph.sqrt(error)))
        factor = graph.minimum(graph.where(factor > MOST_SHRINK, factor, MOST_SHRINK), MOST_GROWTH)
        # A step that was cut short to land on a node says nothing against a longer one.
        least = graph.where(accepted, graph.where(short, 0.0, self.h), 0.0)
        following = graph.where(self.busy, graph.maximum(factor * h, least), self.h)
        t = graph.where(accepted, graph.where(short, self.t + h, end), self.t)
        moving = following > STALLED * self.tolerance * (t - self.began)
        left = graph.where(
            self.busy, graph.where(moving, self.steps_left - 1, 0.0), self.steps_left
        )
        due = end > t
        changes = {self.t: t, self.h: following, self.steps_left: left}
        if self.steady:
            counted = graph.where(self._at_rest(solver.jacobian, floors), self.settled + 1, 0.0)
            changes[self.settled] = graph.where(self.busy, counted, self.settled)
            due = changes[self.settled] < SETTLED_STEPS
        changes[self.busy] = graph.where(left, due, 0.0)
        layers = zip(self.sensitivities.values(), step.sensitivities, strict=True)
        for before, after in [(self.y, step.states), *layers]:
            kept = [graph.where(accepted, new, old) for old, new in zip(before, after, strict=True)]
            changes |= self._assigned(before, kept)
        return changes

    def _floor(self, start: Node, size: Node) -> Node:
        """A start far below a state's size, such as an inoculum, has to be resolved too."""
        small = self.graph.abs(start)
        return self.graph.where(small, self.graph.minimum(small, FLOOR * size), FLOOR * size)

    def _squared_error(self, step: Step, floors: Vector) -> Node:
        graph = self.graph
        shares = [
            error
            / graph.dot([(graph.abs(old), graph.of(0.5)), (graph.abs(new), graph.of(0.5))], floor)
            for error, old, new, floor in zip(step.error, self.y, step.states, floors, strict=True)
        ]
        return graph.dot(zip(shares, shares, strict=True)) / (len(shares) * self.tolerance**2)

    def _at_rest(self, jacobian: list[Vector], floors: Vector) -> Node:
        """Whether each rate is below what a minute relative change in the states would cause."""
        graph = self.graph
        sizes = [graph.abs(state) + floor for state, floor in zip(self.y, floors, strict=True)]
        shares = [
            rate / graph.dot(zip(map(graph.abs, row), sizes, strict=True), graph.of(EMPTY))
            for rate, row in zip(self.rates, jacobian, strict=True)
        ]
        return graph.dot(zip(shares, shares, strict=True)) < (SETTLED * self.tolerance) ** 2

    def _reached(self, constant: Node) -> Vector:
        """A variable for each state's derivative in a constant; zero if it has no way to matter."""
        sources = [set(needed_for(trees)) for trees in zip(self.rates, self.starts, strict=True)]
        reached = {constant, *(self.y if constant in needed_for([self.began]) else ())}
        for _ in self.y:
            reached |= {state for state, own in zip(self.y, sources, strict=True) if own & reached}
        return [self.graph.variable() if state in reached else self.graph.zero for state in self.y]

    def _assigned(self, variables: Vector, values: Vector) -> dict[Node, Node]:
        pairs = zip(variables, values, strict=True)
        return {old: new for old, new in pairs if old is not self.graph.zero and new is not old}

    def _variables(self, count: int, varies: bool = True) -> Vector:
        return [self.graph.variable(varies) for _ in range(count)]

    def _read(self, count: int, varies: bool = True) -> Vector:
        """The next variables of a record."""
        variables = self._variables(count, varies)
        self.record += variables
        return variables
