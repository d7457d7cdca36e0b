"""How a law is continued past the point where an amount runs out.

Noise, a fit's trial states and a solver's own steps all carry an amount a little past zero, where
`k*S**0.7` and `sqrt(1 - x)` do not exist and `S/(K + S)` has its pole. There it counts as empty.
"""

from itertools import chain

import numpy as np

from jaxsr.expressions.operators import CONSTANT, DIVIDE, LOG, POW, POWER, SQRT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, fold, node, pack, rewrite

OVERSHOOT = 1e-6  # of a state's size: more than a simulation errs by


def singular_at_zero(formula: Formula, states: int) -> np.ndarray:
    """Whether each state stands under a root, a logarithm or a fitted power, or in a divisor."""
    singular = set[int]()

    def variables(op: int, arg: int, operands: list[set[int]]) -> set[int]:
        if op in (SQRT, POW, LOG) or (op == POWER and arg < 0):
            singular.update(operands[0])
        elif op == DIVIDE:
            singular.update(operands[1])
        return {arg} if op == VARIABLE else set().union(*operands)

    fold(formula.tree, variables)
    return np.array([state in singular for state in range(states)])


def with_clamped_roots(formula: Formula) -> Formula:
    """The formula with `max(base, 0)` for the base of each root and fitted power."""

    def clamp(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if not _is_root(formula, op, operands):
            return None
        base, *exponent = operands
        positive_part = [*base, *base, *map(node, "abs + 2 /".split())]
        return [*positive_part, *chain(*exponent), (op, arg)]

    return formula._replace(tree=rewrite(formula.tree, clamp))


def outside_domain(formula: Formula, X: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Whether some root's base is negative at each point, by more than an error in the states."""
    points = X.shape[1]
    outside = np.zeros(points, bool)
    nudges = OVERSHOOT * np.eye(len(scale), len(X)) * scale[:, None]

    def check(op: int, arg: int, operands: list[list[Node]]) -> None:
        if _is_root(formula, op, operands):
            base = with_clamped_roots(formula._replace(tree=pack(operands[0])))
            nearby = [base(X + nudge[:, None], points) for nudge in (*nudges, *-nudges)]
            outside[np.max(nearby, axis=0) < 0] = True

    rewrite(formula.tree, check)
    return outside


def _is_root(formula: Formula, op: int, operands: list[list[Node]]) -> bool:
    """Whether a node raises something that changes with the states to a power that is not whole."""
    if op not in (SQRT, POW) or all(kind != VARIABLE for kind, _ in operands[0]):
        return False
    if op == SQRT or any(kind in (CONSTANT, VARIABLE) for kind, _ in operands[1]):
        return True
    exponent = formula._replace(tree=pack(operands[1]))
    return bool(exponent(None, 1)[0] % 1)
