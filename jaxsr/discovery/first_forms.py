"""Flexible forms to fit in an unknown function's place, before the states along a run are known."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, count

import numpy as np

from jaxsr.expressions.operators import CONSTANT, MULTIPLY
from jaxsr.expressions.postfix import Formula, Node, node, pack, rewrite

# An argument that is as large and varies as little as a temperature gets an Arrhenius factor.
TEMPERATURE = 100.0
NARROW = 4.0  # the ratio of its ends
MOST_SATURATING = 3  # arguments for which a divisor is tried
MOST_QUADRATIC = 2


def first_forms(arguments: Sequence[int], values: np.ndarray) -> Iterator[Formula]:
    """Power laws, the same over a divisor that saturates, and polynomials.

    `values` (arguments, points) has NaN where an argument depends on a state that is not measured.
    """
    known = np.isfinite(values).all(axis=1)
    signed = known & (values.min(axis=1) < 0)
    narrow = known & (values.min(axis=1) > 0) & (values.max(axis=1) < NARROW * values.min(axis=1))
    narrow &= values.min(axis=1) > TEMPERATURE
    columns = [f"x{place}" for place in arguments]
    amounts = [x for k, x in enumerate(columns) if not (narrow[k] or signed[k])]
    factor = "c0"
    for k, x in enumerate(columns):
        if narrow[k]:
            factor += f" -1 c0 * {x} ^-1 * exp *"
        elif signed[k]:
            factor += f" c0 {x} * exp *"
    product = factor + "".join(f" {x} *" for x in amounts)
    powers = factor + "".join(f" {x} c0 pow *" for x in amounts)

    yield _numbered(powers)
    yield _numbered(product)
    yield _numbered("c0" + "".join(f" c0 {x} * +" for x in columns))
    for x in amounts[:MOST_SATURATING]:
        divisor = f"1 {factor} {x} * +"
        yield _numbered(f"{product} {divisor} ^-1 *")
        yield _numbered(f"{product} {divisor} ^-2 *")
        yield _numbered(f"{powers} {divisor} ^-2 *")
    if 1 < len(amounts) <= MOST_SATURATING:
        divisor = "1" + "".join(f" c0 {x} * +" for x in amounts)
        yield _numbered(f"{product} {divisor} ^-1 *")
        yield _numbered(f"{product} {divisor} ^-2 *")
    if len(columns) <= MOST_QUADRATIC:
        squares = combinations_with_replacement(columns, 2)
        terms = [*columns, *(f"{a} ^2" if a == b else f"{a} {b} *" for a, b in squares)]
        yield _numbered("c0" + "".join(f" c0 {term} * +" for term in terms))


def without_signs(form: Formula) -> Formula:
    """A fitted form with `-1*c` as one constant, which is how the search spells it."""
    constants = form.constants.copy()

    def change(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if op != MULTIPLY or operands[0] != [node("-1")] or len(operands[1]) > 1:
            return None
        ((kind, place),) = operands[1]
        if kind == CONSTANT:
            constants[place] *= -1
        return operands[1] if kind == CONSTANT else None

    return Formula(rewrite(form.tree, change), constants)


def _numbered(words: str) -> Formula:
    """A formula in which each constant is another one."""
    numbers = count()
    nodes = [(op, next(numbers) if op == CONSTANT else arg) for op, arg in map(node, words.split())]
    return Formula(pack(nodes), np.ones(next(numbers)))
