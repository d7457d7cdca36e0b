"""Write a formula as `h0 + a1*h1 + a2*h2 + ...`, with the constants `a` in none of the parts `h`.

Those constants can be solved for exactly, so a proof has to branch on the others alone.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxsr.expressions.operators import ADD, CONSTANT, EXP, INTEGER, MULTIPLY
from jaxsr.expressions.postfix import (
    Node,
    Tree,
    fold,
    pack,
)

Parts = dict[int | None, list[Node]]  # by the constant that multiplies each; None for h0

CENTRED = 1  # as the argument of `exp`: this factor's scale may be moved into its part's constant


class Separated(NamedTuple):
    parts: list[list[Node]]  # h0, h1, ...; their constants count along `curved`
    columns: np.ndarray
    linear: list[int]
    curved: list[int]


def separate(tree: Tree, columns: np.ndarray, constants: int) -> Separated:
    """Take as many constants as enter linearly together out of a tabulated tree."""
    linear: list[int] = []
    for constant in range(constants):
        if _parts(tree, [*linear, constant]) is not None:
            linear.append(constant)
    curved = [k for k in range(constants) if k not in linear]
    found = _parts(tree, linear) or {}
    parts = [found.get(None, [(INTEGER, 0)]), *(_centred(found[k]) for k in linear)]
    renumbered = [[(op, curved.index(n) if op == CONSTANT else n) for op, n in p] for p in parts]
    return Separated(renumbered, columns, linear, curved)


def _parts(tree: Tree, linear: list[int]) -> Parts | None:
    """The tree's parts, or None if it is not linear in all of those constants at once."""
    one = [(INTEGER, 1)]

    def visit(op: int, arg: int, operands: list[Any]) -> Parts | None:
        if op == CONSTANT and arg in linear:
            return {arg: one}
        if None in operands:
            return None
        plain = [list(operand) == [None] for operand in operands]
        if all(plain):
            return {None: [*(n for operand in operands for n in operand[None]), (op, arg)]}
        a, b = operands[0], operands[-1]
        if op == ADD:
            return a | b | {k: [*a[k], *b[k], (ADD, 0)] for k in a.keys() & b.keys()}
        if op == MULTIPLY and any(plain):
            factor, others = (a[None], b) if plain[0] else (b[None], a)
            return {k: factor if h == one else [*h, *factor, (op, 0)] for k, h in others.items()}
        return None

    return fold(tree, visit)[0]


def _centred(part: list[Node]) -> list[Node]:
    """Gather the part's exponential factors into one, and mark it."""

    def factors(op: int, arg: int, operands: list[Any]) -> list[list[Node]]:
        if op == MULTIPLY:
            return [*operands[0], *operands[1]]
        return [[*(n for operand in operands for n in _joined(operand, MULTIPLY)), (op, arg)]]

    found = fold(pack(part), factors)[0]
    others = [factor for factor in found if factor[-1][0] != EXP]
    if len(others) == len(found):
        return part
    argument = _joined([factor[:-1] for factor in found if factor[-1][0] == EXP], ADD)
    return _joined([[*argument, (EXP, CENTRED)], *others], MULTIPLY)


def _joined(operands: list[list[Node]], op: int) -> list[Node]:
    return [*operands[0], *(n for operand in operands[1:] for n in (*operand, (op, 0)))]
