"""Where in a formula its constants stand."""

from collections.abc import Collection

import numpy as np

from jaxsr.expressions.operators import CODE, CONSTANT
from jaxsr.expressions.postfix import Formula, fold


def constants_within(formula: Formula, operators: Collection[str]) -> np.ndarray:
    """A mask of the constants that stand in the last operand of one of those operators."""
    codes = {CODE[name] for name in operators}
    mask = np.zeros(len(formula.constants), bool)

    def visit(op: int, arg: int, operands: list[set[int]]) -> set[int]:
        if op in codes:
            mask[list(operands[-1])] = True
        return {arg} if op == CONSTANT else set().union(*operands)

    fold(formula.tree, visit)
    return mask
