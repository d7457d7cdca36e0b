"""One step of a stiff solver with its exact derivatives, written in a graph's nodes.

The method is RODAS (Hairer and Wanner, Solving Ordinary Differential Equations II): six linearly
implicit stages of order four, L-stable, with an error estimate of order three. It needs no Newton
iteration, so every lane does the same arithmetic, and that follows the Jacobian's sparsity.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxsr.expressions.graph import Graph, Node

Vector = list[Node]

GAMMA = 0.25
_TIMES = (0.0, 0.386, 0.21, 0.63, 1.0, 1.0)
_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)  # the weights of the rates' change with time
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
# The earlier stages' weights in each stage's state, and at last in the result.
_STATES = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _FIFTH,
    (*_FIFTH, 1.0),
    (*_FIFTH, 1.0, 1.0),
)
# And their weights in each stage's right-hand side, times the step.
_COUPLINGS = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (
        8.083246795921522,
        -7.981132988064893,
        -31.52159432874371,
        16.31930543123136,
        -6.058818238834054,
    ),
)


class Step(NamedTuple):
    states: Vector
    error: Vector
    sensitivities: list[Vector]  # for each constant


class Rosenbrock:
    """A step of length `h` for `rates`, which are in the variables `t` and `y`."""

    def __init__(self, graph: Graph, rates: Vector, t: Node, y: Vector, h: Node) -> None:
        self.graph = graph
        self.rates = rates
        self.t = t
        self.y = y
        self.h = h
        columns = [graph.derivatives(rates, {state: graph.one}) for state in y]
        self.jacobian = [list(row) for row in zip(*columns, strict=True)]
        self._drift = graph.derivatives(rates, {t: graph.one})
        self._inverse_step = 1 / h
        self._factors = _Factors(graph, self.jacobian, self._inverse_step / GAMMA)

    def step(self, sensitivities: Mapping[Node, Vector]) -> Step:
        """`sensitivities` are the states' derivatives in some constants, before the step."""
        graph = self.graph
        stages: list[Vector] = []
        points = []
        for stage, share in enumerate(_TIMES):
            point = dict(zip(self.y, self._combined(self.y, stages), strict=True))
            points.append(point | {self.t: self.t + share * self.h})
            rates = graph.substituted(self.rates, points[stage])
            stages.append(self._stage([[] for _ in rates], rates, self._drift, stages))
        states = self._combined(self.y, stages)

        entries = [entry for row in self.jacobian for entry in row]
        jacobians = [self._rows(graph.substituted(entries, point)) for point in points]
        after = []
        for constant, before in sensitivities.items():
            direct = graph.derivatives(self.rates, {constant: graph.one})
            seeds = {constant: graph.one} | dict(zip(self.y, before, strict=True))
            *bends, drift = self._rows(graph.derivatives([*entries, *self._drift], seeds))
            moved: list[Vector] = []
            for point, jacobian, own in zip(points, jacobians, stages, strict=True):
                change = self._combined(before, moved)
                products = [
                    [*zip(row, change, strict=True), *zip(bend, own, strict=True)]
                    for row, bend in zip(jacobian, bends, strict=True)
                ]
                moved.append(self._stage(products, graph.substituted(direct, point), drift, moved))
            after.append(self._combined(before, moved))
        return Step(states, stages[-1], after)

    def _rows(self, entries: Vector) -> list[Vector]:
        count = len(self.y)
        return [entries[first : first + count] for first in range(0, len(entries), count)]

    def _combined(self, start: Vector, stages: Sequence[Vector]) -> Vector:
        """The state at which the next stage is evaluated, or after the last one the result."""
        weights = list(map(self.graph.of, _STATES[len(stages)]))
        return [
            self.graph.dot(zip((stage[i] for stage in stages), weights, strict=True), value)
            for i, value in enumerate(start)
        ]

    def _stage(
        self,
        products: list[list[tuple[Node, Node]]],
        rates: Vector,
        drift: Vector,
        earlier: Sequence[Vector],
    ) -> Vector:
        """The next stage, where the rates are `rates` plus a sum of `products`."""
        couplings = [weight * self._inverse_step for weight in _COUPLINGS[len(earlier)]]
        drifting = _DRIFTS[len(earlier)] * self.h
        for i, own in enumerate(products):
            own += zip((stage[i] for stage in earlier), couplings, strict=True)
            own.append((drift[i], drifting))
        return self._factors.solve(products, rates)


class _Factors:
    """The sparse LU factors of `shift*I - J`, with the signs that leave only sums to compute.

    There is no pivoting. A small pivot spoils the step, and a shorter one has a heavier diagonal.
    """

    def __init__(self, graph: Graph, jacobian: list[Vector], shift: Node) -> None:
        self.graph = graph
        count = len(jacobian)

        def links(state: int) -> int:
            in_row = sum(entry is not graph.zero for entry in jacobian[state])
            return in_row * sum(row[state] is not graph.zero for row in jacobian)

        self.order = sorted(range(count), key=links)  # Markowitz's rule, which keeps fill-in low
        self.entries = [[jacobian[i][j] for j in self.order] for i in self.order]
        self.inverse_pivots: Vector = []
        entries = self.entries
        for i in range(count):
            for j in range(count):
                products = [(entries[i][k], entries[k][j]) for k in range(min(i, j))]
                entries[i][j] = graph.dot(products, entries[i][j])
                if j < i:
                    entries[i][j] *= self.inverse_pivots[j]
            self.inverse_pivots.append(1 / (shift - entries[i][i]))
        self.upper = [
            [entry * pivot for entry in row[i + 1 :]]
            for i, (row, pivot) in enumerate(zip(entries, self.inverse_pivots, strict=True))
        ]

    def solve(self, products: list[list[tuple[Node, Node]]], starts: Vector) -> Vector:
        """The solution for a right-hand side of `starts` plus sums of `products`."""
        forward: Vector = []
        for row, state in zip(self.entries, self.order, strict=True):
            eliminated = zip(row, forward, strict=False)
            forward.append(self.graph.dot([*products[state], *eliminated], starts[state]))
        later: Vector = []
        for i in reversed(range(len(forward))):
            known = zip(self.upper[i], later, strict=True)
            later.insert(0, self.graph.dot([(forward[i], self.inverse_pivots[i]), *known]))
        return [later[self.order.index(state)] for state in range(len(later))]
