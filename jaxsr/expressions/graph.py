"""Arithmetic recorded as a graph, in which equal subexpressions are one node and zeros drop out.

A `Graph` is a namespace like NumPy, so a tree is computed in it by the one table of operators.
Derivatives are graphs too, and keep the sparsity of the equations.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from jaxsr.expressions.operators import CODE, DIVIDE, OPERATORS, POW, SQRT

# Kinds of node besides the operators, whose codes are not negative.
LITERAL, VARIABLE, DOT, SELECT = -1, -2, -3, -4
DOT_TERMS = 4  # products in one node; the machine takes little longer over four than over one
EMPTY = 1e-100  # an amount that has run out; not zero, at which a root has no derivative


class Node:
    """A value. A `DOT` is `operands[0] + operands[1]*operands[2] + ...`."""

    __slots__ = ("graph", "kind", "number", "operands", "order", "varies")
    __array_ufunc__ = None  # NumPy's numbers defer to the methods below

    def __init__(
        self, graph: "Graph", kind: int, operands: tuple["Node", ...], varies: bool
    ) -> None:
        self.graph = graph
        self.kind = kind
        self.operands = operands
        self.varies = varies  # whether it changes in the course of a program's run
        self.number = np.nan  # of a literal
        self.order = graph.count = graph.count + 1  # operands come first

    def __add__(self, other: "Operand") -> "Node":
        return self.graph.dot([(self.graph.of(other), self.graph.one)], self)

    def __sub__(self, other: "Operand") -> "Node":
        return self.graph.dot([(self.graph.of(other), self.graph.of(-1.0))], self)

    def __mul__(self, other: "Operand") -> "Node":
        return self.graph.dot([(self, self.graph.of(other))])

    def __truediv__(self, other: "Operand") -> "Node":
        divisor = self.graph.of(other)
        if divisor.kind == LITERAL and divisor.number:
            return self * (1 / divisor.number)
        return self if self is self.graph.zero else self.graph.apply(DIVIDE, self, divisor)

    def __pow__(self, other: "Operand") -> "Node":
        graph = self.graph
        exponent = graph.of(other)
        if exponent.kind != LITERAL or exponent.number % 1:
            return graph.apply(POW, graph.maximum(self, EMPTY), exponent)
        whole = int(exponent.number)
        if whole < 0:
            return 1 / self**-whole
        if whole < 2:
            return self if whole else graph.one
        half = self ** (whole // 2)
        return half * half * self ** (whole % 2)

    def __neg__(self) -> "Node":
        return self * -1.0

    def __rsub__(self, other: float) -> "Node":
        return self.graph.of(other) - self

    def __rtruediv__(self, other: float) -> "Node":
        return self.graph.of(other) / self

    def __gt__(self, other: "Operand") -> "Node":
        """A condition for `Graph.where`, which holds where it is positive."""
        return self - other

    def __lt__(self, other: "Operand") -> "Node":
        return self.graph.of(other) - self

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Node | float
Product = tuple[Node, Node]


class Graph:
    """Makes nodes, each only once."""

    def __init__(self) -> None:
        self.count = 0
        self._nodes: dict[object, Node] = {}
        self._partials: dict[tuple[Node, int], Node] = {}
        self.zero = self.of(0.0)
        self.one = self.of(1.0)

    def variable(self, varies: bool = True) -> Node:
        return Node(self, VARIABLE, (), varies)

    def of(self, value: Operand) -> Node:
        """A number as a literal."""
        if isinstance(value, Node):
            return value
        if value not in self._nodes:
            self._nodes[value] = Node(self, LITERAL, (), False)
            self._nodes[value].number = float(value)
        return self._nodes[value]

    def dot(self, products: Iterable[Product], start: Node | None = None) -> Node:
        """`start` plus a sum of products."""
        zero = self.zero
        total = start or zero
        factors: list[Node] = []
        for a, b in products:
            if a is zero or b is zero:
                continue
            if a.kind == LITERAL:
                a, b = b, a
            if a.kind == LITERAL and total.kind == LITERAL:
                total = self.of(total.number + a.number * b.number)
            elif b is self.one and total is zero:
                total = a
            elif b.kind == LITERAL and a.kind == DOT:
                factors += self._scaled(a, b)
            else:
                factors += a, b
        if not factors:
            return total
        room = 2 * DOT_TERMS
        if total.kind == DOT and len(total.operands) - 1 + len(factors) <= room:
            factors[:0] = total.operands[1:]
            total = total.operands[0]
        for first in range(0, len(factors), room):
            total = self._node(DOT, (total, *factors[first : first + room]))
        return total

    def where(self, condition: Node, yes: Operand, no: Operand) -> Node:
        """`yes` where the condition is positive; `no` elsewhere, also where it is NaN."""
        yes = self.of(yes)
        no = self.of(no)
        if condition.kind == LITERAL or yes is no:
            return yes if condition.number > 0 else no
        return self._node(SELECT, (condition, yes, no))

    def maximum(self, a: Node, b: Operand) -> Node:
        """NaN if `a` is."""
        return self.where(a < b, b, a)

    def minimum(self, a: Node, b: Operand) -> Node:
        """NaN if `a` is."""
        return self.where(a > b, b, a)

    def sign(self, a: Node) -> Node:
        return self.where(a, 1.0, -1.0)

    def sqrt(self, a: Node) -> Node:
        """Zero below zero, where a solver's own steps may carry an amount."""
        return self.apply(SQRT, self.maximum(a, EMPTY))

    def __getattr__(self, name: str) -> Callable[..., Node]:
        """Any other operator, by its name."""
        if name not in CODE:
            raise AttributeError(name)
        return partial(self.apply, CODE[name])

    def apply(self, code: int, *operands: Node) -> Node:
        if all(operand.kind == LITERAL for operand in operands):
            a = np.float64(operands[0].number)
            with np.errstate(all="ignore"):
                value = OPERATORS[code].apply(np, a, operands[-1].number, 1)
            if np.isfinite(value):
                return self.of(value)
        return self._node(code, operands)

    def derivatives(self, nodes: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
        """The nodes' derivatives along the direction in which each variable has that derivative."""
        zero = self.zero
        found = dict(seeds)
        for node in needed_for(nodes):
            inner = [found.get(operand, zero) for operand in node.operands]
            if inner.count(zero) == len(inner):
                continue
            if node.kind == DOT:
                products = [
                    *zip(inner[1::2], node.operands[2::2], strict=True),
                    *zip(inner[2::2], node.operands[1::2], strict=True),
                ]
                found[node] = self.dot(products, inner[0])
            elif node.kind == SELECT:
                found[node] = self.where(node.operands[0], inner[1], inner[2])
            else:
                moving = [k for k, each in enumerate(inner) if each is not zero]
                found[node] = self.dot([(self._partial(node, k), inner[k]) for k in moving])
        return [found.get(node, zero) for node in nodes]

    def substituted(self, nodes: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
        """The nodes with other values for some variables."""
        found = dict(values)
        for node in needed_for(nodes):
            operands = tuple(found.get(operand, operand) for operand in node.operands)
            if operands != node.operands:
                found[node] = self._node(node.kind, operands)
        return [found.get(node, node) for node in nodes]

    def _scaled(self, node: Node, factor: Node) -> Sequence[Node]:
        """The factors of a literal times a sum: its own, where that saves computing the sum."""
        start, *factors = node.operands
        if start is self.zero and factor is self.one:
            return factors
        if start is self.zero and len(factors) == 2 and factors[1].kind == LITERAL:
            return factors[0], self.of(factors[1].number * factor.number)
        return node, factor

    def _partial(self, node: Node, place: int) -> Node:
        if (node, place) not in self._partials:
            rule = OPERATORS[node.kind].derivatives[place]
            value = rule(self, node.operands[0], node.operands[-1], 1, node)
            self._partials[node, place] = self.of(value)
        return self._partials[node, place]

    def _node(self, kind: int, operands: tuple[Node, ...]) -> Node:
        node = self._nodes.get((kind, operands))
        if node is None:
            node = Node(self, kind, operands, any([operand.varies for operand in operands]))  # noqa: C419
            self._nodes[kind, operands] = node
        return node


def needed_for(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they are computed from, each after its operands."""
    seen = set(nodes)
    pending = list(seen)
    while pending:
        for operand in pending.pop().operands:
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=lambda node: node.order)
