"""Write a formula as `h0 + a1*h1 + a2*h2 + ...`, with the constants `a` in none of the parts `h`.

Those linear constants can be solved for exactly, so a fit has to search, and a proof to branch,
over the nonlinear ones alone.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import ADD, CONSTANT, EXP, INTEGER, MULTIPLY
from jaxsr.expressions.postfix import Formula, Node, Tree, compute, fold, pack
from jaxsr.expressions.tabulation import tabulate, varies

Parts = dict[int | None, list[Node]]  # by the constant that multiplies each; None for h0

CENTRED = 1  # as the argument of `exp`: this factor's scale may be moved into its part's constant


class Separated(NamedTuple):
    parts: list[list[Node]]  # h0, h1, ...; their constants count along `nonlinear`
    columns: np.ndarray  # that the parts read
    linear: list[int]  # the places of a1, a2, ... among the formula's constants
    nonlinear: list[int]

    def fixed_terms(self) -> np.ndarray:
        """The values of the parts' terms that hold no nonlinear constant, as (terms, rows)."""
        terms = [term for part in self.parts for term in _operands(part, ADD) if not varies(term)]
        values = np.zeros((len(terms), self.columns.shape[1]))
        for row, term in zip(values, terms, strict=True):
            row[:] = compute(pack(term), (), self.columns)[0]
        return values


def separate(formula: Formula, X: np.ndarray) -> Separated:
    """Take out of a formula as many constants as enter linearly together."""
    tree, columns = tabulate(formula, X)
    places = range(len(formula.constants))
    linear: list[int] = []
    for place in places:
        if _parts(tree, [*linear, place]) is not None:
            linear.append(place)
    nonlinear = [place for place in places if place not in linear]

    def renumbered(part: list[Node]) -> list[Node]:
        return [(op, nonlinear.index(arg) if op == CONSTANT else arg) for op, arg in part]

    found = _parts(tree, linear) or {}
    zero = [(INTEGER, 0)]
    parts = [found.get(None, zero), *(_centred(found.get(place, zero)) for place in linear)]
    return Separated(list(map(renumbered, parts)), columns, linear, nonlinear)


def _parts(tree: Tree, linear: list[int]) -> Parts | None:
    """The tree's parts, or None if it is not linear in all of those constants at once."""
    one = [(INTEGER, 1)]

    def visit(op: int, arg: int, below: list[Parts | None]) -> Parts | None:
        if op == CONSTANT and arg in linear:
            return {arg: one}
        operands = [operand for operand in below if operand is not None]
        if len(operands) < len(below):
            return None
        plain = [list(operand) == [None] for operand in operands]
        if all(plain):
            return {None: [*chain(*(operand[None] for operand in operands)), (op, arg)]}
        left, right = operands[0], operands[-1]
        if op == ADD:
            shared = left.keys() & right.keys()
            return left | right | {k: _joined([left[k], right[k]], ADD) for k in shared}
        if op == MULTIPLY and any(plain):
            factor = (left if plain[0] else right)[None]
            others = right if plain[0] else left
            return {
                k: factor if part == one else _joined([part, factor], MULTIPLY)
                for k, part in others.items()
            }
        return None

    return fold(tree, visit)[0]


def _centred(part: list[Node]) -> list[Node]:
    """Gather the part's exponential factors into one, and mark it."""
    factors = _operands(part, MULTIPLY)
    exponents = [factor[:-1] for factor in factors if factor[-1][0] == EXP]
    if not exponents:
        return part
    others = [factor for factor in factors if factor[-1][0] != EXP]
    return _joined([[*_joined(exponents, ADD), (EXP, CENTRED)], *others], MULTIPLY)


def _operands(part: list[Node], joint: int) -> list[list[Node]]:
    """The terms of a sum or the factors of a product, however they are nested."""

    def visit(op: int, arg: int, below: list[list[list[Node]]]) -> list[list[Node]]:
        if op == joint:
            return [*below[0], *below[1]]
        return [[*chain(*(_joined(operand, joint) for operand in below)), (op, arg)]]

    return fold(pack(part), visit)[0]


def _joined(operands: list[list[Node]], op: int) -> list[Node]:
    return [*operands[0], *chain(*([*operand, (op, 0)] for operand in operands[1:]))]
