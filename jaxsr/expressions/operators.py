"""The one table of operators, which the interpreter, the score and every export read.

An entry's functions take the namespace `xp` to compute in, so one line serves NumPy, JAX and
SymPy. Nothing is protected: outside its domain an operator gives NaN, and the tree is infeasible.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np

from jaxsr.expressions.arrays import ArrayNamespace, Namespace, Value

MAX_EXPONENT = 15  # of a fixed power: four bits, so that one takes four squarings
_PHASE_SLACK = 1e-14  # relative; covers the rounding of a phase, so that no crest is missed

# (xp, a, b, n) -> the node's value
Evaluation: TypeAlias = Callable[[Namespace, Value, Value, Value], Value]
# (xp, a, b, n, the node's value) -> its derivative with respect to one operand
Derivative: TypeAlias = Callable[[ArrayNamespace, Value, Value, Value, Value], Value]
# Whether an interval holds an inflection or a pole, and a least and a greatest value that the
# operator may take inside it, besides the values at its two ends.
Turns: TypeAlias = tuple[Value, Value, Value]
# (xp, low, high, n) -> the turns between low and high
IntervalRule: TypeAlias = Callable[[ArrayNamespace, Value, Value, Value], Turns]


def _monotone(xp: ArrayNamespace, low: Value, high: Value, n: Value) -> Turns:
    """The rule for a function with no extremum and no inflection."""
    return False, np.inf, -np.inf


@dataclass(frozen=True)
class Operator:
    """A kind of node. `a` and `b` are its operands (`b` repeats a lone one), `n` its argument."""

    name: str
    cost: float = 0.0  # -2 log prior probability, the scale of chi-squared
    apply: Evaluation = NotImplemented  # a leaf has none
    derivatives: tuple[Derivative, ...] = ()  # one for each operand
    transcendental: bool = False
    turns: IntervalRule = _monotone  # of a unary operator, for the proofs
    domain: tuple[float, float] = (-np.inf, np.inf)
    floor: float = -np.inf  # of its finite values in float64

    @property
    def arity(self) -> int:
        return len(self.derivatives)

    @property
    def slopes(self) -> tuple[Callable[..., Value], ...]:
        return self.derivatives


def _whole_power(xp: Namespace, base: Value, exponent: Value) -> Value:
    """`base**exponent`. A traced exponent goes by squaring, many times faster than `pow`."""
    if isinstance(exponent, int):
        return base**exponent
    where = cast(ArrayNamespace, xp).where
    result = 1
    for bit in range(MAX_EXPONENT.bit_length()):
        result = where(abs(exponent) & (1 << bit), result * base, result)
        base = base * base
    return where(exponent < 0, 1 / result, result)


def _s_shaped(xp: ArrayNamespace, low: Value, high: Value, n: Value) -> Turns:
    """The rule for a monotone function whose only inflection is at zero."""
    return (low < 0) & (high > 0), np.inf, -np.inf


def _power_turns(xp: ArrayNamespace, low: Value, high: Value, n: Value) -> Turns:
    """The rule for `a**(n/2)` with n even, which has its minimum, inflection or pole at zero."""
    holds_zero = (low < 0) & (high > 0)
    odd = n % 4 != 0
    has_minimum = holds_zero & (n > 0) & ~odd
    least = xp.where(has_minimum, 0, xp.where(holds_zero & (n < 0) & odd, -np.inf, np.inf))
    bends = holds_zero & (odd | (n < 0))
    greatest = xp.where(holds_zero & (n < 0), np.inf, -np.inf)
    return bends, least, greatest


def _wave_turns(crest: float) -> IntervalRule:
    """The rule for a sinusoid that has a maximum at `crest`."""

    def turns(xp: ArrayNamespace, low: Value, high: Value, n: Value) -> Turns:
        def passes(phase: float, period: float) -> Value:
            """Whether the interval holds `crest + phase` plus some whole number of periods."""
            first = (low - crest - phase) / period
            last = (high - crest - phase) / period
            first_whole = xp.ceil(first - _PHASE_SLACK * abs(first))
            return first_whole <= xp.floor(last + _PHASE_SLACK * abs(last))

        least = xp.where(passes(np.pi, 2 * np.pi), -1, np.inf)
        bends = passes(np.pi / 2, np.pi)
        greatest = xp.where(passes(0, 2 * np.pi), 1, -np.inf)
        return bends, least, greatest

    return turns


def _function(
    name: str,
    cost: float,
    derivative: Callable[[ArrayNamespace, Value, Value], Value],
    turns: IntervalRule = _monotone,
    domain: tuple[float, float] = (-np.inf, np.inf),
    floor: float = -np.inf,
) -> Operator:
    """A transcendental function of one operand, which every namespace has under `name`."""
    return Operator(
        name,
        cost,
        lambda xp, a, b, n: getattr(xp, name)(a),
        (lambda xp, a, b, n, value: derivative(xp, a, value),),
        transcendental=True,
        turns=turns,
        domain=domain,
        floor=floor,
    )


def _one(*_: object) -> float:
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
        lambda xp, a, b, n: _whole_power(xp, a, n // 2),
        (lambda xp, a, b, n, value: n // 2 * _whole_power(xp, a, n // 2 - 1),),
        turns=_power_turns,
    ),
    Operator(
        "sqrt",
        4.0,
        lambda xp, a, b, n: _whole_power(xp, xp.sqrt(a), n),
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
        # It turns where a square does.
        turns=lambda xp, low, high, n: _power_turns(xp, low, high, 4 + 0 * n),
    ),
)

CODE = {operator.name: code for code, operator in enumerate(OPERATORS)}
PAD = CODE["pad"]
VARIABLE = CODE["variable"]
CONSTANT = CODE["constant"]
INTEGER = CODE["integer"]
NUMBER = CODE["number"]
ADD = CODE["+"]
SUBTRACT = CODE["-"]
MULTIPLY = CODE["*"]
DIVIDE = CODE["/"]
POWER = CODE["power"]
SQRT = CODE["sqrt"]
POW = CODE["pow"]
EXP = CODE["exp"]
LOG = CODE["log"]

ARITY = np.array([operator.arity for operator in OPERATORS], np.int32)
# Tables that traced code reads are 32-bit: JAX 0.10 mistypes a 64-bit one when x64 is toggled.
COST = np.array([operator.cost for operator in OPERATORS], np.float32)
TRANSCENDENTAL = np.array([operator.transcendental for operator in OPERATORS])

SEARCHABLE = tuple(operator.name for operator in OPERATORS if operator.arity)
DEFAULT_OPERATORS = ("+", "-", "*", "/", "power", "sqrt", "pow", "exp", "log", "sin", "cos")
