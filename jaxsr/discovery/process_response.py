"""A process's readings as a linear operator on one unknown function, near a fitted form of it.

The search then needs no integration. A change to the function is expanded in a few smooth basis
functions, whose effect on the readings comes from one integration with its sensitivities.
"""

from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Formula, Node, node, nodes_of, pack
from jaxsr.models.linear_operator import POINTS, RESIDUALS, SEGMENTS, Mixing

MOST_BASIS = 24
MOST_DEGREE = 7
LEAST_ENVELOPE = 0.03  # of the function's root mean square
NO_CHANGE = 1e-14  # as a coefficient; not zero, from which no logarithmic step leads away
# The operator holds only near the fit, so it charges for relative changes on these scales.
FUNCTION_TRUST = 0.12
CONSTANT_TRUST = 0.3
RANK = 1e-4  # of the basis's greatest singular value on the points


class Expansion(NamedTuple):
    """A function plus `envelope * sum(coefficient * monomial)`. The coefficients come last."""

    formula: Formula
    envelope: Formula
    terms: int


def expansion(body: Formula, arguments: tuple[int, ...], X: np.ndarray) -> Expansion:
    """The monomials are in `x/(|x| + size)`, which resolves an amount as it runs out."""
    constants = body.constants.tolist()

    def number(value: float) -> Node:
        constants.append(value)
        return CONSTANT, len(constants) - 1

    def words(text: str) -> list[Node]:
        return list(map(node, text.split()))

    variables = []
    for place in arguments:
        size = np.abs(X[place]).mean()
        if np.ptp(X[place]) > 1e-9 * size:
            warped = X[place] / (np.abs(X[place]) + size)
            nodes = [*words(f"x{place} x{place} abs"), number(size), *words("+ /")]
            nodes += [number((warped.max() + warped.min()) / 2), node("-")]
            variables.append([*nodes, number(2 / np.ptp(warped)), node("*")])
    values = body(X, X.shape[1])
    least = LEAST_ENVELOPE * np.sqrt(np.nanmean(values**2)) + 1e-150
    envelope = [*nodes_of(body.tree), node("^2"), number(least**2), *words("+ ^0.5")]

    count = len(variables)
    degree = max(d for d in range(MOST_DEGREE + 1) if comb(count + d, d) <= max(MOST_BASIS, 1))
    monomials = [m for d in range(degree + 1) for m in combinations_with_replacement(variables, d)]
    total: list[Node] = []
    for place, monomial in enumerate(monomials):
        total.append(number(NO_CHANGE))
        for variable in monomial:
            total += [*variable, node("*")]
        total += [node("+")] * (place > 0)
    whole = [*nodes_of(body.tree), *envelope, *total, *words("* +")]
    values = np.array(constants)
    return Expansion(Formula(pack(whole), values), Formula(pack(envelope), values), len(monomials))


def operator_of(
    expanded: Expansion,
    X: np.ndarray,
    response: np.ndarray,
    others: np.ndarray,
    residuals: np.ndarray,
    measurements: int,
) -> tuple[np.ndarray, Mixing]:
    """The targets and the operator, on `SEGMENTS * POINTS` points X.

    `response` and `others` are the weighted residuals' derivatives in the expansion's coefficients,
    and in the relative changes of the constants that would be refitted, as (unknowns, residuals).
    """
    level = np.sqrt(residuals @ residuals / measurements)
    others = np.vstack([others.T, level / CONSTANT_TRUST * np.eye(len(others))])
    system = np.pad(np.column_stack([response.T, -residuals]), ((0, others.shape[1]), (0, 0)))
    system -= others @ np.linalg.lstsq(others, system)[0]

    rng = np.random.default_rng(0)
    matrices = []
    targets = []
    for own in np.split(X, SEGMENTS, axis=1):
        # A point at which the body is not defined, as past an amount's end, counts for nothing.
        envelope = np.nan_to_num(expanded.envelope(own, POINTS), nan=np.inf, posinf=np.inf)
        values = np.nan_to_num(expanded.formula(own, POINTS), posinf=0, neginf=0)
        basis = (expanded.formula.jacobian(own, POINTS)[-expanded.terms :] / envelope).T
        trust = np.pad(level / FUNCTION_TRUST / np.sqrt(POINTS) * basis, ((0, 0), (0, 1)))
        triangle = np.linalg.qr(np.vstack([system, trust]), mode="r")
        # A rotation spreads the residuals evenly, as the search expects of noise.
        rotation = np.linalg.qr(rng.standard_normal((RESIDUALS, len(triangle))))[0]
        rotated = rotation @ triangle / np.sqrt(SEGMENTS)
        matrices.append(rotated[:, :-1] @ np.linalg.pinv(basis, RANK) / envelope)
        targets.append(rotated[:, -1] + matrices[-1] @ values)
    return np.concatenate(targets), Mixing(np.array(matrices), float(measurements))
