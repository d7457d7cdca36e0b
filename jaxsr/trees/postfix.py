"""Trees as padded postfix arrays, built and read without JAX.

In postfix a subtree is a slice that ends at its root, and several trees simply follow one another.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsr.trees.operators import (
    CODE,
    CONSTANT,
    INTEGER,
    OPERATORS,
    PAD,
    POWER,
    SQRT,
    VARIABLE,
)

Node = tuple[int, int]


class Tree(NamedTuple):
    """One or several trees: each node's operator and argument, as NumPy or JAX arrays."""

    op: Any
    arg: Any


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


def fold(tree: Tree, visit: Callable[[int, int, list[Any]], Any]) -> list[Any]:
    """Call `visit(op, arg, operands)` from the leaves up, and return each root's result."""
    pending: list[Any] = []
    for op, arg in zip(tree.op.tolist(), tree.arg.tolist(), strict=True):
        if op == PAD:
            break
        first = len(pending) - OPERATORS[op].arity
        if first < 0:
            raise ValueError(f"'{OPERATORS[op].name}' lacks an operand")
        pending[first:] = [visit(op, arg, pending[first:])]
    return pending


def compute(
    tree: Tree, constants: Any, columns: Any, xp: Any = np, integer: Callable[[int], Any] = float
) -> list[Any]:
    """Each root's value in the namespace `xp`: numbers for NumPy, an expression for SymPy."""

    def visit(op: int, arg: int, operands: list[Any]) -> Any:
        if operands:
            return OPERATORS[op].apply(xp, operands[0], operands[-1], arg)
        return integer(arg) if op == INTEGER else (columns if op == VARIABLE else constants)[arg]

    return fold(tree, visit)


class Formula(NamedTuple):
    """One tree with its constants."""

    tree: Tree
    constants: np.ndarray

    @property
    def size(self) -> int:
        return int(np.sum(self.tree.op != PAD))

    def __call__(self, columns: Any, rows: int) -> np.ndarray:
        """Its values, which are NaN or infinite where it is not defined."""
        with np.errstate(all="ignore"):
            return compute(self.tree, self.constants, columns, integer=np.float64)[0] + np.zeros(
                rows
            )
