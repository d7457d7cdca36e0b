"""Compute once all that a formula's constants cannot change.

Fits and proofs then see a smaller tree, in few operators, over columns that hold those values.
"""

from itertools import chain

import numpy as np

from jaxsr.expressions.operators import (
    CONSTANT,
    DIVIDE,
    EXP,
    LOG,
    MULTIPLY,
    POW,
    SUBTRACT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Formula, Node, Tree, node, nodes_of, pack, rewrite

OF_A_BASE = 1  # as the argument of `log`: it may be minus infinity, since zero has powers
RESPELT = {SUBTRACT: ("-1 *", "+"), DIVIDE: ("^-1", "*")}  # the inverse, and the joint


def varies(nodes: list[Node]) -> bool:
    """Whether a subtree holds a constant or an unknown function."""
    return any(op == CONSTANT or (op == VARIABLE and arg < 0) for op, arg in nodes)


def tabulate(formula: Formula, X: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The tree without differences, quotients or general powers, and its new columns.

    A general power is taken as `exp(b*log(a))`, and so as undefined for a negative base. A variable
    with a negative column stands for an unknown function, and is left as it is.
    """
    columns: list[np.ndarray] = []
    rows = X.shape[1]

    def column(values: np.ndarray) -> Node:
        place = next((i for i, c in enumerate(columns) if np.array_equal(c, values)), len(columns))
        columns[place : place + 1] = [values]
        return VARIABLE, place

    def values(nodes: list[Node]) -> np.ndarray:
        return formula._replace(tree=pack(nodes))(X, rows)

    def settled(nodes: list[Node]) -> list[Node]:
        return nodes if varies(nodes) else [column(values(nodes))]

    def change(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if not any(map(varies, operands)):
            return None
        a, b = operands[0], operands[-1]
        if op in RESPELT:
            inverse, joint = RESPELT[op]
            return [*settled(a), *settled([*b, *map(node, inverse.split())]), node(joint)]
        if op != POW:
            return [*chain(*map(settled, operands)), (op, arg)]
        tail = [*settled(b), (MULTIPLY, 0), (EXP, 0)]
        if varies(a):
            return [*a, (LOG, OF_A_BASE), *tail]
        base = values(a)
        with np.errstate(invalid="ignore"):
            power = [column(np.log(np.where(base == 0, 1, base))), *tail]
        return power if base.all() else [*power, column(1.0 * (base != 0)), (MULTIPLY, 0)]

    tree = pack(settled(nodes_of(rewrite(formula.tree, change))))
    return tree, np.reshape(columns or np.zeros(rows), (-1, rows))
