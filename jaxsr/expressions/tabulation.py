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
# In postfix words: how to invert the second operand, and the operator that then joins the two.
RESPELT = {SUBTRACT: ("-1 *", "+"), DIVIDE: ("^-1", "*")}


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
        """A variable that holds these values. Equal columns are stored once."""
        for place, stored in enumerate(columns):
            if np.array_equal(stored, values):
                return VARIABLE, place
        columns.append(values)
        return VARIABLE, len(columns) - 1

    def evaluate(nodes: list[Node]) -> np.ndarray:
        return formula._replace(tree=pack(nodes))(X, rows)

    def folded(nodes: list[Node]) -> list[Node]:
        """A subtree as one column, unless the constants can change it."""
        return nodes if varies(nodes) else [column(evaluate(nodes))]

    def general_power(base: list[Node], exponent: list[Node]) -> list[Node]:
        after_log = [*folded(exponent), (MULTIPLY, 0), (EXP, 0)]
        if varies(base):
            return [*base, (LOG, OF_A_BASE), *after_log]
        values = evaluate(base)
        with np.errstate(invalid="ignore"):
            power = [column(np.log(np.where(values == 0, 1, values))), *after_log]
        if values.all():
            return power
        # Zero has no logarithm, so its rows were given the base 1 and are now set to zero.
        return [*power, column(1.0 * (values != 0)), (MULTIPLY, 0)]

    def change(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if not any(map(varies, operands)):
            return None
        if op == POW:
            return general_power(*operands)
        if op in RESPELT:
            first, second = operands
            invert, join = RESPELT[op]
            inverse = [*second, *map(node, invert.split())]
            return [*folded(first), *folded(inverse), node(join)]
        return [*chain(*map(folded, operands)), (op, arg)]

    tree = pack(folded(nodes_of(rewrite(formula.tree, change))))
    return tree, np.reshape(columns or np.zeros(rows), (-1, rows))
