"""How far a formula's value in float64 can lie from its value in exact arithmetic."""

import numpy as np

from jaxsr.expressions.operators import OPERATORS, POWER, SQRT
from jaxsr.expressions.postfix import Formula, fold, pack

UNIT_ROUNDOFF = 2.0**-53  # the most by which one sum, product or quotient is off, as a share of it
FUNCTION_ROUNDOFFS = 4  # two units in the last place, which NumPy's functions keep within

_Rounded = tuple[np.ndarray, np.ndarray]  # values, and a bound on the error of each


def rounding_error(formula: Formula, X: np.ndarray) -> np.ndarray:
    """A running error bound for each row, to first order.

    Columns, constants and written numbers are exact. Each operator passes on its operands' errors
    through its derivatives, and adds its own. So terms that cancel leave their errors behind.
    """

    def visit(op: int, arg: int, operands: list[_Rounded]) -> _Rounded:
        if not operands:
            value = formula._replace(tree=pack([(op, arg)]))(X, X.shape[1])
            return value, np.zeros(1)
        operator = OPERATORS[op]
        left, right = operands[0][0], operands[-1][0]
        value = operator.apply(np, left, right, arg)
        error = _roundoffs(op, arg) * UNIT_ROUNDOFF * np.abs(value)
        for derivative, (_, inherited) in zip(operator.derivatives, operands, strict=True):
            if inherited.any():
                gain = np.abs(derivative(np, left, right, arg, value))
                # A finite value with an infinite derivative is a root's, at the end of its domain.
                passed = np.where(np.isinf(gain), np.sqrt(2 * inherited), gain * inherited)
                error = error + np.where(np.isnan(passed), 0, passed)
        return value, error

    with np.errstate(all="ignore"):
        return fold(formula.tree, visit)[0][1] + np.zeros(X.shape[1])


def _roundoffs(op: int, arg: int) -> int:
    """An operator's own error, in unit roundoffs."""
    if op == SQRT:
        return abs(arg) + 2  # the root's error is raised to the power too
    if op == POWER:
        return 2
    return FUNCTION_ROUNDOFFS if OPERATORS[op].transcendental else 1
