"""The one table of operators, which the interpreter, the score and every export read.

An entry's functions take the namespace `xp` to compute in, so one line serves NumPy, JAX and
SymPy. Nothing is protected: outside its domain an operator gives NaN, and the tree is infeasible.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_EXPONENT = 15


@dataclass(frozen=True)
class Operator:
    """A kind of node. `a` and `b` are its operands (`b` repeats a lone one), `n` its argument."""

    name: str
    cost: float = 0.0  # -2 log prior probability, the scale of chi-squared
    apply: Callable[..., Any] = NotImplemented  # (xp, a, b, n) -> value
    slopes: tuple[Callable[..., Any], ...] = ()  # (xp, a, b, n, value) -> d value / d operand
    transcendental: bool = False

    @property
    def arity(self) -> int:
        return len(self.slopes)


def _raise(xp: Any, base: Any, exponent: Any) -> Any:
    """A whole power. A traced exponent goes by squaring, many times faster than `pow`."""
    if isinstance(exponent, int):
        return base**exponent
    result = 1
    for bit in range(MAX_EXPONENT.bit_length()):
        result = xp.where(abs(exponent) & (1 << bit), result * base, result)
        base = base * base
    return xp.where(exponent < 0, 1 / result, result)


def _function(name: str, cost: float, slope: Callable[..., Any]) -> Operator:
    return Operator(
        name,
        cost,
        lambda xp, a, b, n: getattr(xp, name)(a),
        (lambda xp, a, b, n, value: slope(xp, a, value),),
        transcendental=True,
    )


def _one(*_: Any) -> float:
    return 1.0


OPERATORS = (
    Operator("pad"),
    Operator("variable", 1.5),  # n is the column
    Operator("constant"),  # n is the place in the vector of constants; the score prices those
    Operator("integer", 0.5),  # n is the number itself
    Operator("+", 2.0, lambda xp, a, b, n: a + b, (_one, _one)),
    Operator("-", 2.0, lambda xp, a, b, n: a - b, (_one, lambda *_: -1.0)),
    Operator(
        "*",
        0.5,
        lambda xp, a, b, n: a * b,
        (lambda xp, a, b, n, value: b, lambda xp, a, b, n, value: a),
    ),
    Operator(
        "/",
        1.0,
        lambda xp, a, b, n: a / b,
        (lambda xp, a, b, n, value: 1 / b, lambda xp, a, b, n, value: -value / b),
    ),
    # The next two raise to n/2, with n even and odd: an edit to an exponent treats them alike.
    Operator(
        "power",
        0.5,
        lambda xp, a, b, n: _raise(xp, a, n // 2),
        (lambda xp, a, b, n, value: n // 2 * _raise(xp, a, n // 2 - 1),),
    ),
    Operator(
        "sqrt",
        4.0,
        lambda xp, a, b, n: _raise(xp, xp.sqrt(a), n),
        (lambda xp, a, b, n, value: n * value / (2 * a),),
    ),
    Operator(
        "pow",
        5.5,
        lambda xp, a, b, n: a**b,
        (
            lambda xp, a, b, n, value: b * value / a,
            lambda xp, a, b, n, value: value * xp.log(a),
        ),
        transcendental=True,
    ),
    _function("exp", 3.0, lambda xp, a, value: value),
    _function("log", 6.0, lambda xp, a, value: 1 / a),
    _function("sin", 8.0, lambda xp, a, value: xp.cos(a)),
    _function("cos", 8.0, lambda xp, a, value: -xp.sin(a)),
    _function("tanh", 6.0, lambda xp, a, value: 1 - value * value),
    _function("asin", 8.0, lambda xp, a, value: 1 / xp.sqrt(1 - a * a)),
    _function("atan", 8.0, lambda xp, a, value: 1 / (1 + a * a)),
    Operator("abs", 5.0, lambda xp, a, b, n: abs(a), (lambda xp, a, b, n, value: xp.sign(a),)),
)

CODE = {operator.name: code for code, operator in enumerate(OPERATORS)}
PAD, VARIABLE, CONSTANT, INTEGER = (CODE[n] for n in ("pad", "variable", "constant", "integer"))
ADD, SUBTRACT, MULTIPLY, DIVIDE = (CODE[name] for name in "+-*/")
POWER, SQRT, POW, EXP, LOG = (CODE[name] for name in ("power", "sqrt", "pow", "exp", "log"))

ARITY = np.array([operator.arity for operator in OPERATORS], np.int32)
# Tables that traced code reads are 32-bit: JAX 0.10 mistypes a 64-bit one when x64 is toggled.
COST = np.array([operator.cost for operator in OPERATORS], np.float32)
TRANSCENDENTAL = np.array([operator.transcendental for operator in OPERATORS])

SEARCHABLE = tuple(operator.name for operator in OPERATORS if operator.arity)
DEFAULT_OPERATORS = ("+", "-", "*", "/", "power", "sqrt", "pow", "exp", "log", "sin", "cos")
