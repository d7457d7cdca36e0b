"""Rewrite a formula as a person would write it, with the same values and no more constants.

The search may spell Michaelis-Menten as `a*(1 + b*x**-1)**-1`; this gives `a*x/(b + x)`.
"""

from functools import reduce

import numpy as np

from jaxsr.expressions.algebra import (
    MINUS_ONE,
    ONE,
    Base,
    Number,
    Sum,
    Term,
    add,
    multiply,
    power,
    read,
    scale,
)
from jaxsr.expressions.operators import (
    ADD,
    CONSTANT,
    DIVIDE,
    INTEGER,
    MULTIPLY,
    POW,
    SUBTRACT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Formula, Node, node, pack

# A coefficient taken out of a bracket is raised to its exponent, and beyond this could overflow.
_STEEPEST_EXPONENT = 8
# A fit to exact data leaves 2.0000000000000004 where it means 2. A constant is written with this
# many digits if that changes it by less than this share, which is the rounding of a fit.
_SHORT_DIGITS = 9
_ROUNDING = 2e-14


def tidy(formula: Formula) -> Formula:
    """The conventional form of a formula."""
    return _written(_tidy_sum(read(formula)))


def expanded(formula: Formula) -> Formula:
    """The formula with every bracket that is a factor multiplied out."""

    def opened(terms: Sum) -> Sum:
        return add(*(part for term in terms for part in parts(term)))

    def parts(term: Term) -> Sum:
        product: Sum = (Term(term.coefficient),)
        for base, exponent in term.factors:
            if base.op == ADD and exponent.whole and exponent.value > 0:
                for _ in range(round(exponent.value)):
                    product = add(*(p for t in opened(base.operands[0]) for p in scale(product, t)))
            else:
                product = scale(product, Term(ONE, ((base, exponent),)))
        return product

    return _written(opened(read(formula)))


def _written(terms: Sum) -> Formula:
    writer = _Writer()
    nodes = writer.sum(terms)
    return Formula(pack(nodes), np.array(writer.constants, np.float64))


def _tidy_sum(terms: Sum) -> Sum:
    return add(*(part for term in terms for part in _open_bracket(_tidy_term(term))))


def _tidy_term(term: Term) -> Term:
    """Clear each divisor of fractions, and take a coefficient out of each bracket."""
    result = Term(term.coefficient)
    for base, exponent in term.factors:
        base = base._replace(operands=tuple(map(_tidy_sum, base.operands)))
        if base.op != ADD:
            result = multiply(result, Term(ONE, ((base, exponent),)))
            continue
        (inside,) = base.operands
        if exponent.whole and exponent.value < 0:
            common = _common_denominator(inside)
            inside = _tidy_sum(scale(inside, common))
            result = multiply(result, power((common,), exponent.times(MINUS_ONE)))
        pivot = _pivot(inside, exponent, result.coefficient.fitted)
        inside = tuple(_relative_to(pivot, part) for part in inside)
        result = multiply(result, Term(pivot.coefficient.to_the(exponent)))
        result = multiply(result, power(inside, exponent))
    return result


def _relative_to(pivot: Term, term: Term) -> Term:
    """A term divided by the pivot's coefficient. The pivot's own becomes an exact 1."""
    if term is pivot:
        return Term(ONE, term.factors)
    return Term(term.coefficient.times(pivot.coefficient.to_the(MINUS_ONE)), term.factors)


def _common_denominator(terms: Sum) -> Term:
    """What clears a divisor of fractions: `1/(1 + b/x)` reads better as `x/(x + b)`."""
    deepest: dict[Base, Number] = {}
    for term in terms:
        for base, exponent in term.factors:
            if exponent.value < 0 and base.op == VARIABLE:
                deepest[base] = max(deepest.get(base, Number(0)), exponent.times(MINUS_ONE))
    # Shifting another power of the same column by a fitted exponent would make a new constant.
    uses = [base for term in terms for base, _ in term.factors]
    factors = [
        (base, exponent)
        for base, exponent in deepest.items()
        if not exponent.fitted or uses.count(base) == 1
    ]
    return Term(ONE, tuple(sorted(factors)))


def _pivot(terms: Sum, exponent: Number, outer_is_fitted: bool) -> Term:
    """The term of a bracket to give the coefficient 1: `K + x`, but `1 + a*x + b*y`."""
    exact = [term for term in terms if not term.coefficient.fitted]
    if len(terms) == 1 or len(exact) > 1 or (exact and not outer_is_fitted):
        return Term(ONE)
    first = terms[0]
    last = terms[-1]
    saturates = (
        len(terms) == 2
        and exponent == MINUS_ONE
        and first.coefficient.value * last.coefficient.value > 0
    )
    plain = all(base.op == VARIABLE for base, _ in last.factors)
    centred = len(terms) == 2 and exponent == Number(2) and not first.factors
    pivot = last if (saturates or centred) and plain else first
    steep = abs(exponent.value) > _STEEPEST_EXPONENT
    if not exponent.whole and (pivot.coefficient.value < 0 or steep):
        return Term(ONE)
    return pivot


def _open_bracket(term: Term) -> Sum:
    """Multiply a term's one bracket out, or its coefficient in, where that adds no constant."""
    brackets = [base for base, exponent in term.factors if base.op == ADD and exponent == ONE]
    if len(brackets) != 1:
        return (term,)
    (inside,) = brackets[0].operands
    if term.coefficient.fitted and sum(not t.coefficient.fitted for t in inside) > 1:
        return (term,)
    rest = tuple(factor for factor in term.factors if factor[0] != brackets[0])
    if all(base.op == VARIABLE and not exponent.fitted for base, exponent in rest):
        return _tidy_sum(scale(inside, Term(term.coefficient, rest)))
    return (multiply(Term(ONE, rest), power(scale(inside, Term(term.coefficient)), ONE)),)


class _Writer:
    """Spells sums in postfix, with subtraction and division where they read better."""

    def __init__(self) -> None:
        self.constants: list[float] = []
        self.exponents: dict[float, list[Node]] = {}

    def number(self, number: Number) -> list[Node]:
        if number.whole:
            return [(INTEGER, round(number.value))]
        short = float(f"{number.value:.{_SHORT_DIGITS}g}")
        only_rounding = abs(short - number.value) < _ROUNDING * abs(short)
        self.constants.append(short if only_rounding else number.value)
        return [(CONSTANT, len(self.constants) - 1)]

    def sum(self, terms: Sum) -> list[Node]:
        first, *others = sorted(terms, key=lambda term: term.coefficient.value < 0)
        nodes = self.term(first)
        for term in others:
            negative = term.coefficient.value < 0
            nodes += self.term(multiply(term, Term(MINUS_ONE)) if negative else term)
            nodes += [(SUBTRACT if negative else ADD, 0)]
        return nodes

    def term(self, term: Term) -> list[Node]:
        factors = sorted(term.factors, key=lambda factor: factor[0].op == ADD)
        above = [(base, e) for base, e in factors if e.value >= 0 or e.fitted]
        below = [(base, e.times(MINUS_ONE)) for base, e in factors if e.value < 0 and not e.fitted]
        numerator = [] if term.coefficient == ONE and above else [self.number(term.coefficient)]
        numerator += [self.factor(*factor) for factor in above]
        if not below:
            return _product(numerator)
        denominator = [self.factor(*factor) for factor in below]
        return [*_product(numerator), *_product(denominator), (DIVIDE, 0)]

    def factor(self, base: Base, exponent: Number) -> list[Node]:
        nodes = [part for operand in base.operands for part in self.sum(operand)]
        nodes += [] if base.op == ADD else [(base.op, base.column)]
        if exponent == ONE:
            return nodes
        if not exponent.fitted and 2 * exponent.value == round(2 * exponent.value):
            return [*nodes, node(f"^{exponent.value}")]
        # Clearing fractions writes one fitted exponent twice, as in Hill's x**n/(K + x**n).
        if exponent.value not in self.exponents:
            self.exponents[exponent.value] = self.number(exponent)
        return [*nodes, *self.exponents[exponent.value], (POW, 0)]


def _product(factors: list[list[Node]]) -> list[Node]:
    return reduce(lambda a, b: [*a, *b, (MULTIPLY, 0)], factors)
