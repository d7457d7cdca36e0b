"""Trees as padded postfix arrays, built and read without JAX.

In postfix a subtree is a slice that ends at its root, and several trees simply follow one another.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from jaxsr.expressions.arrays import HostOrTraced, Namespace, Value
from jaxsr.expressions.operators import (
    CODE,
    CONSTANT,
    INTEGER,
    NUMBER,
    OPERATORS,
    PAD,
    POWER,
    SQRT,
    VARIABLE,
)

Node = tuple[int, int]  # an operator's code, and its argument
Folded = TypeVar("Folded")


class Tree(NamedTuple):
    """One or several trees: each node's operator and argument, as NumPy or JAX arrays."""

    op: HostOrTraced
    arg: HostOrTraced


def node(word: str) -> Node:
    """Read `x2` (a column), `c0` (a constant), `-1`, `^0.5` (a fixed power) or an operator."""
    if word in CODE:
        return CODE[word], 0
    if word[0] == "^":
        halves = round(2 * float(word[1:]))
        return SQRT if halves % 2 else POWER, halves
    if word[0] in "xc":
        return VARIABLE if word[0] == "x" else CONSTANT, int(word[1:])
    return INTEGER, int(word)


def pack(nodes: Sequence[Node], length: int | None = None) -> Tree:
    """Put nodes into arrays, padded to `length`."""
    padding = [(PAD, 0)] * (0 if length is None else length - len(nodes))
    if length is not None and len(nodes) > length:
        raise ValueError(f"{len(nodes)} nodes do not fit in {length}")
    return Tree(*np.array([*nodes, *padding], np.int32).reshape(-1, 2).T)


def spell(words: str, length: int | None = None) -> Tree:
    """Build a tree from postfix words: `c0 x0 * c1 x0 + /` is Michaelis-Menten."""
    return pack([node(word) for word in words.split()], length)


def stack(trees: Sequence[Tree]) -> Tree:
    """Make a batch of trees of one padded length."""
    return Tree(np.stack([tree.op for tree in trees]), np.stack([tree.arg for tree in trees]))


def fold(tree: Tree, visit: Callable[[int, int, list[Folded]], Folded]) -> list[Folded]:
    """Call `visit(op, arg, operands)` from the leaves up, and return each root's result."""
    pending: list[Folded] = []
    for op, arg in zip(tree.op.tolist(), tree.arg.tolist(), strict=True):
        if op == PAD:
            break
        first = len(pending) - OPERATORS[op].arity
        if first < 0:
            raise ValueError(f"'{OPERATORS[op].name}' lacks an operand")
        pending[first:] = [visit(op, arg, pending[first:])]
    return pending


def compute(
    tree: Tree,
    constants: Value,
    columns: Value,
    xp: Namespace = np,
    integer: Callable[[int], Value] = float,
    numbers: Value = (),
) -> list[Value]:
    """Each root's value in the namespace `xp`: numbers for NumPy, an expression for SymPy.

    Leaves index `constants`, `columns` and `numbers`, and `integer` converts a whole number.
    """
    leaves = {VARIABLE: columns, CONSTANT: constants, NUMBER: numbers}

    def visit(op: int, arg: int, operands: list[Value]) -> Value:
        if operands:
            return OPERATORS[op].apply(xp, operands[0], operands[-1], arg)
        return integer(arg) if op == INTEGER else leaves[op][arg]

    return fold(tree, visit)


class Formula(NamedTuple):
    """A tree with its constants, or the trees of a system with the constants that they share."""

    tree: Tree
    constants: np.ndarray
    numbers: tuple[float, ...] = ()  # those that a user wrote, which are not fitted

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(np.sum(self.tree.op != PAD))

    @property
    def columns(self) -> list[int]:
        """The columns that it reads, in order."""
        return sorted(set(self.tree.arg[self.tree.op == VARIABLE].tolist()))

    def each(self) -> list["Formula"]:
        """A formula for each tree, with all the constants."""
        return [self._replace(tree=tree) for tree in split(self.tree)]

    def __call__(self, columns: Value, rows: int) -> np.ndarray:
        """Its values, which are NaN or infinite where it is not defined."""
        with np.errstate(all="ignore"):
            (value,) = compute(
                self.tree, self.constants, columns, np, np.float64, np.array(self.numbers)
            )
        return value + np.zeros(rows)

    def jacobian(self, columns: Value, rows: int) -> np.ndarray:
        """Its derivative in each constant, as (constants, rows); zero where that is not finite."""

        def visit(op: int, arg: int, operands: list[_Dual]) -> _Dual:
            if not operands:
                leaf = self._replace(tree=pack([(op, arg)]))
                value = leaf(columns, rows if op == VARIABLE else 1)
                return _Dual(value, {arg: 1.0} if op == CONSTANT else {})
            a = operands[0].value
            b = operands[-1].value
            value = OPERATORS[op].apply(np, a, b, arg)
            gradient: dict[int, Value] = {}
            for derivative, operand in zip(OPERATORS[op].derivatives, operands, strict=True):
                if operand.gradient:
                    outer = derivative(np, a, b, arg, value)
                    for constant, inner in operand.gradient.items():
                        gradient[constant] = gradient.get(constant, 0) + outer * inner
            return _Dual(value, gradient)

        jacobian = np.zeros((len(self.constants), rows))
        with np.errstate(all="ignore"):
            for constant, derivative in fold(self.tree, visit)[0].gradient.items():
                jacobian[constant] = derivative
        return np.nan_to_num(jacobian, copy=False, posinf=0, neginf=0)


class _Dual(NamedTuple):
    """A subtree's value, and its derivative in each constant that it holds."""

    value: np.ndarray
    gradient: dict[int, Value]


def rewrite(tree: Tree, change: Callable[[int, int, list[list[Node]]], list[Node] | None]) -> Tree:
    """Replace each node, given its rewritten operands, by `change`'s nodes; None keeps it."""

    def visit(op: int, arg: int, operands: list[list[Node]]) -> list[Node]:
        return change(op, arg, operands) or [*chain(*operands), (op, arg)]

    return pack(list(chain(*fold(tree, visit))))


def nodes_of(tree: Tree) -> list[Node]:
    """The nodes in use."""
    return [n for n in zip(tree.op.tolist(), tree.arg.tolist(), strict=True) if n[0] != PAD]


def split(tree: Tree) -> list[Tree]:
    """Each of several trees on its own."""

    def visit(op: int, arg: int, operands: list[list[Node]]) -> list[Node]:
        return [*chain(*operands), (op, arg)]

    return [pack(nodes) for nodes in fold(tree, visit)]


def used_constants(formula: Formula) -> Formula:
    """The formula with only those constants that it uses."""
    op, arg = formula.tree
    used, places = np.unique(arg[op == CONSTANT], return_inverse=True)
    arg = arg.copy()
    arg[op == CONSTANT] = places
    return formula._replace(tree=Tree(op, arg), constants=formula.constants[used])


def join(formulas: Sequence[Formula]) -> Formula:
    """One system of the formulas' trees, each with constants and numbers of its own."""
    nodes: list[Node] = []
    offsets = {CONSTANT: 0, NUMBER: 0}
    for tree, constants, numbers in formulas:
        nodes += [(op, arg + offsets.get(op, 0)) for op, arg in nodes_of(tree)]
        offsets[CONSTANT] += len(constants)
        offsets[NUMBER] += len(numbers)
    constants = np.concatenate([formula.constants for formula in formulas])
    return Formula(pack(nodes), constants, tuple(chain(*(each.numbers for each in formulas))))


def of_trees(formula: Formula, places: Sequence[int]) -> Formula:
    """Some of a system's trees, in the given order."""
    trees = split(formula.tree)
    return formula._replace(tree=pack([n for place in places for n in nodes_of(trees[place])]))
