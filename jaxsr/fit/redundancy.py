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

PROBES = 200  # rows on which a formula's rank is taken
LEAST_SINGULAR_VALUE = 1e-13  # well above what rounding gives constants that are really redundant
SAME_LOSS = 1e-7  # the share of the loss within which a refit is as good
_NEUTRAL = {ADD: 0, SUBTRACT: 0, MULTIPLY: 1, DIVIDE: 1}


def merge_redundant(
    fitting: Fitting, names: Sequence[str], others: Sequence[Formula], seed: int
) -> tuple[Fitting, dict[str, int], list[Formula]]:
    """Fix redundant constants at 0 or 1, the last first, also in `others` that share them.

    The first constants have `names`, and those of them that were fixed come back with their values.
    """
    named: dict[str, int] = {}
    rank = generic_rank(fitting.formula, fitting.X)
    for place in reversed(range(len(fitting.formula.constants))):
        if rank is None or len(fitting.formula.constants) == rank:
            break
        for value in (0, 1):
            if (fewer := _refitted_without(fitting, place, value, rank, seed)) is not None:
                fitting = fewer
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


def _refitted_without(
    fitting: Fitting, place: int, value: int, rank: int, seed: int
) -> Fitting | None:
    """The fit with one constant at `value`, if that loses neither rank nor any of the fit."""
    low, high = fitting.bounds[:, place]
    if low == high or not low <= value <= high:
        return None
    formula = fitting.formula._replace(
        tree=fix(fitting.formula.tree, place, value),
        constants=np.delete(fitting.formula.constants, place),
    )
    if generic_rank(formula, fitting.X) != rank:
        return None
    fewer = fitting._replace(formula=formula, bounds=np.delete(fitting.bounds, place, axis=1))
    constants = fit_globally(fewer, seed)[0] if rank else formula.constants
    most = (1 + SAME_LOSS) * fitting.loss(fitting.formula.constants) + fitting.tolerance
    return fewer.at(constants) if fewer.loss(constants) <= most else None


def generic_rank(formula: Formula, X: np.ndarray) -> int | None:
    """How many constants matter near these rows and constants, or None if it is not defined there.

    Jitter shows what other data could determine. It would also throw the rows clear of a narrow
    peak far from zero, so the rank is at least that on the rows as they are. A fit that has
    run off to infinity loses a rank that the formula has, so moderate constants are tried too.
    """
    rng = np.random.default_rng(0)
    X = X[:, rng.integers(X.shape[1], size=PROBES)]
    jittered = X * rng.uniform(0.9, 1.1, X.shape)
    constants = np.where(formula.constants == 0, 1e-3, formula.constants)
    moved = formula._replace(constants=constants * rng.uniform(0.95, 1.05, len(constants)))
    jittered = jittered[:, np.isfinite(moved(jittered, PROBES))]
    if jittered.shape[1] <= 2 * len(constants):
        return None
    moderate = formula._replace(
        constants=np.sign(constants) * rng.uniform(0.5, 1.5, len(constants))
    )
    return max(_rank(moved, jittered), _rank(formula, X), _rank(moderate, X))


def _rank(formula: Formula, X: np.ndarray) -> int:
    unit, _ = unit_rows(formula.jacobian(X, X.shape[1]))
    return int(np.linalg.matrix_rank(unit, LEAST_SINGULAR_VALUE)) if len(unit) else 0
