"""A formula as text: exact for programs, short for people."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxsr.expressions.operators import (
    ADD,
    CONSTANT,
    DIVIDE,
    INTEGER,
    MULTIPLY,
    NUMBER,
    OPERATORS,
    POW,
    POWER,
    SQRT,
    SUBTRACT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Formula, fold

# How tightly a piece of text holds together, from the loosest.
_SUM, _PRODUCT, _POWER, _ATOM = range(4)


class _Text(NamedTuple):
    text: str
    binding: int

    def at(self, binding: int) -> str:
        """The text, in brackets if it holds together less tightly than that."""
        return self.text if self.binding >= binding else f"({self.text})"

    def without_minus(self) -> "_Text | None":
        """What is left of a negative product without its sign; None for any other text."""
        is_negative = self.text[0] == "-" and self.binding == _PRODUCT
        return _Text(self.text[1:], _PRODUCT) if is_negative else None


class _Notation(NamedTuple):
    number: Callable[[float], str] = repr
    times: str = "*"
    over: str = "/"
    raised: str | None = "**"  # None for a call to POWER
    function: Callable[[str], str] = str  # from an operator's name


def python(formula: Formula, names: Sequence[str]) -> str:
    """Python syntax, with the constants at full precision."""
    return _write(formula, names, _Notation())


def pretty(formula: Formula, names: Sequence[str]) -> str:
    """Such as `212.7·conc / (0.06412 + conc)`."""
    return _write(formula, names, _Notation(number=short, times="·", over=" / ", raised="^"))


def spreadsheet(formula: Formula, cells: Sequence[str]) -> str:
    """Powers are calls, since a spreadsheet takes `-x^2` for `(-x)^2`."""
    notation = _Notation(raised=None, function=lambda name: "LN" if name == "log" else name.upper())
    return "=" + _write(formula, cells, notation).replace(" ", "")


def numpy(formula: Formula, names: Sequence[str]) -> str:
    """Python with NumPy's functions."""
    return _write(formula, names, _Notation(function=lambda name: f"np.{name}"))


def short(value: float, precision: int = 4) -> str:
    """A few significant digits, and a bare exponent where it needs one."""
    digits, _, exponent = f"{value:.{precision}g}".partition("e")
    # A constant near 1 keeps its zeros, or it would be dropped like a factor of exactly 1.
    if digits in ("1", "-1") and not exponent and abs(value) != 1:
        return f"{value:#.{precision}g}"
    return f"{digits}e{int(exponent)}" if exponent else digits


def _write(formula: Formula, names: Sequence[str], notation: _Notation) -> str:
    def visit(op: int, arg: int, operands: list[_Text]) -> _Text:
        if op == VARIABLE:
            return _Text(names[arg], _ATOM)
        if op == INTEGER:
            return _literal(str(arg))
        if op == CONSTANT:
            return _literal(notation.number(float(formula.constants[arg])))
        if op == NUMBER:
            return _literal(notation.number(formula.numbers[arg]))
        left = operands[0]
        right = operands[-1]
        if op in (ADD, SUBTRACT):
            return _sum(left, right, op == SUBTRACT)
        if op == MULTIPLY:
            return _product(left, right, notation.times)
        if op == DIVIDE:
            return _Text(left.at(_PRODUCT) + notation.over + right.at(_POWER), _PRODUCT)
        if op == POW:
            return _power(left, right, notation.raised)
        if op == POWER or (op == SQRT and arg != 1):
            # These two hold twice their exponent.
            return _power(left, _literal(f"{arg / 2:g}"), notation.raised)
        return _Text(f"{notation.function(OPERATORS[op].name)}({left.text})", _ATOM)

    return fold(formula.tree, visit)[0].text


def _literal(text: str) -> _Text:
    return _Text(text, _PRODUCT if text.startswith("-") else _ATOM)


def _sum(left: _Text, right: _Text, subtracted: bool) -> _Text:
    """A negative term gives its sign to the operator."""
    if positive := right.without_minus():
        right = positive
        subtracted = not subtracted
    return _Text(f"{left.text} {'-' if subtracted else '+'} {right.at(_PRODUCT)}", _SUM)


def _product(left: _Text, right: _Text, times: str) -> _Text:
    """A factor of 1 or -1 shows only as its sign."""
    positive = right.without_minus()
    if left.text == "-1" and positive:
        return positive
    if left.text in ("1", "-1"):
        return _Text(left.text[:-1] + right.at(_POWER), _PRODUCT)
    return _Text(left.at(_PRODUCT) + times + right.at(_POWER if positive else _PRODUCT), _PRODUCT)


def _power(base: _Text, exponent: _Text, raised: str | None) -> _Text:
    if raised is None:
        return _Text(f"POWER({base.text},{exponent.text})", _ATOM)
    return _Text(base.at(_ATOM) + raised + exponent.at(_ATOM), _POWER)
