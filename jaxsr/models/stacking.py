"""The weak forms of several states as one regression, for equations that share something.

The quadrature points are repeated for each state, with a further column that switches that state's
equation on.
"""

from collections.abc import Sequence

import numpy as np

from jaxsr.expressions.operators import ADD, MULTIPLY, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, nodes_of, pack, split
from jaxsr.models.linear_operator import Mixing
from jaxsr.models.weak_form import LinearProblem


def stacked_formula(formula: Formula, columns: int) -> Formula:
    """The sum of the equations, each times its switch. The switches follow so many columns."""
    trees = split(formula.tree)
    if len(trees) == 1:
        return formula
    nodes: list[Node] = []
    for place, tree in enumerate(trees):
        nodes += [*nodes_of(tree), (VARIABLE, columns + place), (MULTIPLY, 0)]
        if place:
            nodes.append((ADD, 0))
    return formula._replace(tree=pack(nodes))


def stacked_problem(
    X: np.ndarray, problems: Sequence[LinearProblem]
) -> tuple[np.ndarray, np.ndarray, Mixing]:
    """The points with their switches, the targets, and the linear operator between them."""
    if len(problems) == 1:
        return X, problems[0].target, problems[0].operator
    switches = np.repeat(np.eye(len(problems)), X.shape[1], axis=1)
    operator = Mixing(
        np.concatenate([each.operator.matrix for each in problems]),
        sum(each.operator.measurements for each in problems),
    )
    target = np.concatenate([each.target for each in problems])
    return np.vstack([np.tile(X, len(problems)), switches]), target, operator
