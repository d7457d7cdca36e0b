"""Merge constants that no data could tell apart, as in `a*b*x` or `exp(a + b)`.

A constant that only this table fails to determine is kept, and marked by its uncertainty.
"""

from collections.abc import Sequence

import numpy as np

from jaxsr.expressions.operators import ADD, CONSTANT, DIVIDE, INTEGER, MULTIPLY, SUBTRACT
from jaxsr.expressions.postfix import Formula, Node, Tree, rewrite
from jaxsr.fit.multistart import fit_globally
from jaxsr.models.linear import unit_rows
from jaxsr.models.regression import Fitting

_NEUTRAL = {ADD: 0, SUBTRACT: 0, MULTIPLY: 1, DIVIDE: 1}


def merge_redundant(
    fitting: Fitting, names: Sequence[str], others: Sequence[Formula], seed: int
) -> tuple[Fitting, dict[str, int], list[Formula]]:
    """Fix redundant constants at 0 or 1, the last first, also in `others` that share them.

    The first constants have `names`, and those of them that were fixed come back with their values.
    """
    named: dict[str, int] = {}
    count, rank = len(fitting.formula.constants), generic_rank(fitting.formula, fitting.X)
    for place in reversed(range(count)):
        if rank is None or len(fitting.formula.constants) == rank:
            break
        for value in (0, 1):
            fewer = _without(fitting, place, value)
            low, high = fitting.bounds[:, place]
            if not (
                low <= value <= high and low < high and generic_rank(fewer.formula, fewer.X) == rank
            ):
                continue
            constants = fit_globally(fewer, seed)[0] if rank else fewer.formula.constants
            if (
                fewer.loss(constants)
                <= (1 + 1e-7) * fitting.loss(fitting.formula.constants) + fitting.tolerance
            ):
                fitting = fewer.at(constants)
                named |= dict.fromkeys(names[place : place + 1], value)
                others = [each._replace(tree=fix(each.tree, place, value)) for each in others]
                break
    constants = fitting.formula.constants
    return fitting, named, [each._replace(constants=constants) for each in others]


def fix(tree: Tree, place: int, value: int) -> Tree:
    """The tree with a whole number for one constant, and the later constants moved up."""

    def change(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if op == CONSTANT:
            return [(INTEGER, value) if arg == place else (op, arg - (arg > place))]
        if op in _NEUTRAL and operands[1] == [(INTEGER, _NEUTRAL[op])]:
            return operands[0]
        if op in (ADD, MULTIPLY) and operands[0] == [(INTEGER, _NEUTRAL[op])]:
            return operands[1]
        return None

    return rewrite(tree, change)


def _without(fitting: Fitting, place: int, value: int) -> Fitting:
    tree, constants = (
        fix(fitting.formula.tree, place, value),
        np.delete(fitting.formula.constants, place),
    )
    formula = fitting.formula._replace(tree=tree, constants=constants)
    return fitting._replace(formula=formula, bounds=np.delete(fitting.bounds, place, axis=1))


def generic_rank(formula: Formula, X: np.ndarray) -> int | None:
    """How many constants matter with the data and the constants jittered, or None if undefined."""
    rng, rows = np.random.default_rng(0), 200
    X = X[:, rng.integers(X.shape[1], size=rows)] * rng.uniform(0.9, 1.1, (len(X), rows))
    constants = np.where(formula.constants == 0, 1e-3, formula.constants)
    formula = formula._replace(constants=constants * rng.uniform(0.95, 1.05, len(constants)))
    X = X[:, np.isfinite(formula(X, rows))]
    if X.shape[1] <= 2 * len(constants):
        return None
    unit, _ = unit_rows(formula.jacobian(X, X.shape[1]))
    return int(np.linalg.matrix_rank(unit, 1e-13)) if len(unit) else 0
