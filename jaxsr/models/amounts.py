"""Amounts that run out.

Noise, a fit's trial states and a solver's own steps all carry an amount a little past zero, where
`k*S**0.7` and `sqrt(1 - x)` do not exist and `S/(K + S)` has its pole. There it counts as empty.
"""

from itertools import chain

import numpy as np

from jaxsr.expressions.operators import CONSTANT, DIVIDE, LOG, POW, POWER, SQRT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, fold, node, pack, rewrite

OVERSHOOT = 1e-6  # of a state's size: more than a simulation errs by


def fragile(formula: Formula, states: int) -> np.ndarray:
    """Whether each state stands under a root, a logarithm or a fitted power, or in a divisor."""
    found = set[int]()

    def visit(op: int, arg: int, operands: list[set[int]]) -> set[int]:
        if op in (SQRT, POW, LOG) or (op == POWER and arg < 0):
            found.update(operands[0])
        elif op == DIVIDE:
            found.update(operands[1])
        return {arg} if op == VARIABLE else set().union(*operands)

    fold(formula.tree, visit)
    return np.array([state in found for state in range(states)])


def extended(formula: Formula) -> Formula:
    """The formula with zero for a negative base of a root or of a fitted power."""

    def change(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if not _is_root(formula, op, operands):
            return None
        base, *exponent = operands
        return [*base, *base, *map(node, "abs + 2 /".split()), *chain(*exponent), (op, arg)]

    return formula._replace(tree=rewrite(formula.tree, change))


def outside(formula: Formula, X: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """At which points a law holds only as `extended`, by more than an error in the states."""
    found = np.zeros(X.shape[1], bool)
    nudges = OVERSHOOT * np.eye(len(scale), len(X)) * scale[:, None]

    def check(op: int, arg: int, operands: list[list[Node]]) -> None:
        if _is_root(formula, op, operands):
            base = extended(formula._replace(tree=pack(operands[0])))
            near = [base(X + nudge[:, None], X.shape[1]) for nudge in (*nudges, *-nudges)]
            found[np.max(near, axis=0) < 0] = True

    rewrite(formula.tree, check)
    return found


def _is_root(formula: Formula, op: int, operands: list[list[Node]]) -> bool:
    """Whether a node raises something that changes with the states to a power that is not whole."""
    if op not in (SQRT, POW) or all(kind != VARIABLE for kind, _ in operands[0]):
        return False
    if op == SQRT or any(kind in (CONSTANT, VARIABLE) for kind, _ in operands[1]):
        return True
    return bool(formula._replace(tree=pack(operands[1]))(None, 1)[0] % 1)
