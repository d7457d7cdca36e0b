"""Formulas as sums of terms, in which equal factors and like terms have been merged.

Unlike SymPy this remembers which numbers were fitted and never multiplies a bracket out unasked,
and it is quick enough to run on a whole front, or on every round of a search.
"""

from typing import NamedTuple

from jaxsr.expressions.operators import (
    ADD,
    CONSTANT,
    DIVIDE,
    INTEGER,
    MULTIPLY,
    POW,
    POWER,
    SQRT,
    SUBTRACT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Formula, fold


class Number(NamedTuple):
    """A number that remembers whether it was fitted. An inexact power counts as fitted too."""

    value: float
    fitted: bool = False

    def plus(self, other: "Number") -> "Number":
        total = self.value + other.value
        return Number(total, (self.fitted or other.fitted) and total != 0)

    def times(self, other: "Number") -> "Number":
        return Number(self.value * other.value, self.fitted or other.fitted)

    def to_the(self, exponent: "Number") -> "Number":
        value = self.value**exponent.value
        return Number(value, self.fitted or value != round(value))

    @property
    def whole(self) -> bool:
        """Whether it is an integer by construction, and not by the chance of a fit."""
        return not self.fitted and self.value == round(self.value)


class Base(NamedTuple):
    """A column (`VARIABLE`), a bracket (`ADD`), or another operator with its operands."""

    op: int
    column: int = 0
    operands: tuple["Sum", ...] = ()


Factors = tuple[tuple[Base, Number], ...]  # each base with its exponent, in sorted order


class Term(NamedTuple):
    """A coefficient times a product of powers."""

    coefficient: Number
    factors: Factors = ()


Sum = tuple[Term, ...]

ONE = Number(1.0)
MINUS_ONE = Number(-1.0)


def read(formula: Formula) -> Sum:
    """A tree as a sum of terms."""

    def visit(op: int, arg: int, operands: list[Sum]) -> Sum:
        if op == CONSTANT:
            return (Term(Number(float(formula.constants[arg]), fitted=True)),)
        if op == INTEGER:
            return (Term(Number(arg)),)
        if op == VARIABLE:
            return (Term(ONE, ((Base(op, arg), ONE),)),)
        a = operands[0]
        b = operands[-1]
        if op in (ADD, SUBTRACT):
            return add(*a, *(b if op == ADD else scale(b, Term(MINUS_ONE))))
        if op in (MULTIPLY, DIVIDE):
            return (multiply(power(a, ONE), power(b, ONE if op == MULTIPLY else MINUS_ONE)),)
        if op in (POWER, SQRT):
            return (power(a, Number(arg / 2)),)
        if op == POW and len(b) == 1 and not b[0].factors:
            return (power(a, b[0].coefficient),)
        return (Term(ONE, ((Base(op, 0, tuple(operands)), ONE),)),)

    return fold(formula.tree, visit)[0]


def add(*terms: Term) -> Sum:
    """A sum with like terms merged."""
    merged: dict[Factors, Number] = {}
    for coefficient, factors in terms:
        merged[factors] = merged[factors].plus(coefficient) if factors in merged else coefficient
    kept = tuple(Term(c, factors) for factors, c in sorted(merged.items()) if c.value != 0)
    return kept or (Term(Number(0.0)),)


def multiply(a: Term, b: Term) -> Term:
    """A product with equal bases merged."""
    merged = dict(a.factors)
    for base, exponent in b.factors:
        merged[base] = merged[base].plus(exponent) if base in merged else exponent
    factors = tuple(sorted(factor for factor in merged.items() if factor[1].value != 0))
    return Term(a.coefficient.times(b.coefficient), factors)


def scale(terms: Sum, by: Term) -> Sum:
    """Multiply a bracket out."""
    return add(*(multiply(term, by) for term in terms))


def power(terms: Sum, exponent: Number) -> Term:
    """A sum raised to a power.

    Only a whole exponent is spread over a product, as `sqrt(a*b)` allows negative factors.
    """
    (coefficient, factors), *others = terms
    simple = coefficient.value > 0 and len(factors) <= 1 and all(e == ONE for _, e in factors)
    if others or coefficient.value == 0 or not (exponent.whole or simple):
        return Term(ONE, ((Base(ADD, 0, (terms,)), exponent),))
    return Term(coefficient.to_the(exponent), tuple((b, e.times(exponent)) for b, e in factors))
