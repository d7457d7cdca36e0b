"""The one table of operators, which the interpreter, the score and every export read.

An entry's functions take the namespace `xp` to compute in, so one line serves NumPy, JAX and
SymPy. Nothing is protected: outside its domain an operator gives NaN, and the tree is infeasible.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_EXPONENT = 15


def _monotone(xp: Any, low: Any, high: Any, n: Any) -> tuple[Any, Any, Any]:
    return False, np.inf, -np.inf


@dataclass(frozen=True)
class Operator:
    """A kind of node. `a` and `b` are its operands (`b` repeats a lone one), `n` its argument."""

    name: str
    cost: float = 0.0  # -2 log prior probability, the scale of chi-squared
    apply: Callable[..., Any] = NotImplemented  # (xp, a, b, n) -> value
    slopes: tuple[Callable[..., Any], ...] = ()  # (xp, a, b, n, value) -> d value / d operand
    transcendental: bool = False
    # A unary operator's interval rule: (xp, low, high, n) -> whether it has an inflection or a pole
    # there, and a least and a greatest value that it may take besides those at the two ends.
    turns: Callable[..., tuple[Any, Any, Any]] = _monotone
    domain: tuple[float, float] = (-np.inf, np.inf)
    floor: float = -np.inf  # of its finite values in float64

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


def _s_shaped(xp: Any, low: Any, high: Any, n: Any) -> tuple[Any, Any, Any]:
    return (low < 0) & (high > 0), np.inf, -np.inf


def _power_turns(xp: Any, low: Any, high: Any, n: Any) -> tuple[Any, Any, Any]:
    zero, odd = (low < 0) & (high > 0), n % 4 != 0
    least = xp.where(zero & (n > 0) & ~odd, 0, xp.where(zero & (n < 0) & odd, -np.inf, np.inf))
    return zero & (odd | (n < 0)), least, xp.where(zero & (n < 0), np.inf, -np.inf)


def _wave_turns(crest: float) -> Callable[..., tuple[Any, Any, Any]]:
    def turns(xp: Any, low: Any, high: Any, n: Any) -> tuple[Any, Any, Any]:
        def passes(phase: float, period: float) -> Any:
            first, last = (low - crest - phase) / period, (high - crest - phase) / period
            return xp.ceil(first - 1e-14 * abs(first)) <= xp.floor(last + 1e-14 * abs(last))

        least = xp.where(passes(np.pi, 2 * np.pi), -1, np.inf)
        return passes(np.pi / 2, np.pi), least, xp.where(passes(0, 2 * np.pi), 1, -np.inf)

    return turns


def _function(name: str, cost: float, slope: Callable[..., Any], **interval: Any) -> Operator:
    return Operator(
        name,
        cost,
        lambda xp, a, b, n: getattr(xp, name)(a),
        (lambda xp, a, b, n, value: slope(xp, a, value),),
        transcendental=True,
        **interval,
    )


def _one(*_: Any) -> float:
    return 1.0


OPERATORS = (
    Operator("pad"),
    Operator("variable", 1.5),  # n is the column
    Operator("constant"),  # n is the place in the vector of constants; the score prices those
    Operator("integer", 0.5),  # n is the number itself
    Operator("number"),  # n is the place among a user's fixed numbers; compiled code sees none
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
        turns=_power_turns,
    ),
    Operator(
        "sqrt",
        4.0,
        lambda xp, a, b, n: _raise(xp, xp.sqrt(a), n),
        (lambda xp, a, b, n, value: n * value / (2 * a),),
        domain=(0, np.inf),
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
    _function("log", 6.0, lambda xp, a, value: 1 / a, domain=(0, np.inf), floor=-745.0),
    _function("sin", 8.0, lambda xp, a, value: xp.cos(a), turns=_wave_turns(np.pi / 2)),
    _function("cos", 8.0, lambda xp, a, value: -xp.sin(a), turns=_wave_turns(0)),
    _function("tanh", 6.0, lambda xp, a, value: 1 - value * value, turns=_s_shaped),
    _function(
        "asin", 8.0, lambda xp, a, value: 1 / xp.sqrt(1 - a * a), turns=_s_shaped, domain=(-1, 1)
    ),
    _function("atan", 8.0, lambda xp, a, value: 1 / (1 + a * a), turns=_s_shaped),
    Operator(
        "abs",
        5.0,
        lambda xp, a, b, n: getattr(xp, "abs", abs)(a),
        (lambda xp, a, b, n, value: xp.sign(a),),
        turns=lambda xp, low, high, n: _power_turns(xp, low, high, 4 + 0 * n),
    ),
)

CODE = {operator.name: code for code, operator in enumerate(OPERATORS)}
PAD, VARIABLE, CONSTANT, INTEGER = (CODE[n] for n in ("pad", "variable", "constant", "integer"))
NUMBER = CODE["number"]
ADD, SUBTRACT, MULTIPLY, DIVIDE = (CODE[name] for name in "+-*/")
POWER, SQRT, POW, EXP, LOG = (CODE[name] for name in ("power", "sqrt", "pow", "exp", "log"))

ARITY = np.array([operator.arity for operator in OPERATORS], np.int32)
# Tables that traced code reads are 32-bit: JAX 0.10 mistypes a 64-bit one when x64 is toggled.
COST = np.array([operator.cost for operator in OPERATORS], np.float32)
TRANSCENDENTAL = np.array([operator.transcendental for operator in OPERATORS])

SEARCHABLE = tuple(operator.name for operator in OPERATORS if operator.arity)
DEFAULT_OPERATORS = ("+", "-", "*", "/", "power", "sqrt", "pow", "exp", "log", "sin", "cos")
