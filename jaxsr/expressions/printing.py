"""A formula as text: exact for programs, short for people."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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

_SUM, _PRODUCT, _POWER, _ATOM = range(4)


class _Text(NamedTuple):
    text: str
    binding: int

    def at(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def python(formula: Formula, names: Sequence[str]) -> str:
    """Python syntax, with the constants at full precision."""
    return _write(formula, names, repr, "*", "/", "**")


def pretty(formula: Formula, names: Sequence[str]) -> str:
    """Such as `212.7·conc / (0.06412 + conc)`."""
    return _write(formula, names, short, "·", " / ", "^")


def spreadsheet(formula: Formula, cells: Sequence[str]) -> str:
    """Powers are calls, since a spreadsheet takes `-x^2` for `(-x)^2`."""
    text = _write(
        formula, cells, repr, "*", "/", None, lambda name: "LN" if name == "log" else name.upper()
    )
    return "=" + text.replace(" ", "")


def numpy(formula: Formula, names: Sequence[str]) -> str:
    """Python with NumPy's functions."""
    return _write(formula, names, repr, "*", "/", "**", lambda name: f"np.{name}")


def short(value: float, precision: int = 4) -> str:
    """A few significant digits, and a bare exponent where it needs one."""
    digits, _, exponent = f"{value:.{precision}g}".partition("e")
    if digits in ("1", "-1") and not exponent and abs(value) != 1:
        return f"{value:#.{precision}g}"
    return f"{digits}e{int(exponent)}" if exponent else digits


def _write(
    formula: Formula,
    names: Sequence[str],
    number: Callable[[float], str],
    times: str,
    over: str,
    raised: str | None,
    called: Callable[[str], str] = str,
) -> str:
    def literal(text: str) -> _Text:
        return _Text(text, _PRODUCT if text.startswith("-") else _ATOM)

    def visit(op: int, arg: int, operands: list[Any]) -> _Text:
        if op == VARIABLE:
            return _Text(names[arg], _ATOM)
        if op in (CONSTANT, INTEGER):
            return literal(number(float(formula.constants[arg])) if op == CONSTANT else str(arg))
        if op == NUMBER:
            return literal(number(formula.numbers[arg]))
        a, b = operands[0], operands[-1]
        negated = (
            _Text(b.text[1:], _PRODUCT) if b.text[0] == "-" and b.binding == _PRODUCT else None
        )
        if op == MULTIPLY and a.text == "-1" and negated:
            return negated
        if op in (ADD, SUBTRACT):
            op, b = (ADD + SUBTRACT - op, negated) if negated else (op, b)
            return _Text(f"{a.text} {OPERATORS[op].name} {b.at(_PRODUCT)}", _SUM)
        if op == MULTIPLY and a.text in ("1", "-1"):
            return _Text(a.text[:-1] + b.at(_POWER), _PRODUCT)
        if op == MULTIPLY and not negated:
            return _Text(a.at(_PRODUCT) + times + b.at(_PRODUCT), _PRODUCT)
        if op in (MULTIPLY, DIVIDE):
            return _Text(
                a.at(_PRODUCT) + (times if op == MULTIPLY else over) + b.at(_POWER), _PRODUCT
            )
        if op in (POWER, POW) or (op == SQRT and arg != 1):
            exponent = b if op == POW else literal(f"{arg / 2:g}")
            if raised is None:
                return _Text(f"POWER({a.text},{exponent.text})", _ATOM)
            return _Text(a.at(_ATOM) + raised + exponent.at(_ATOM), _POWER)
        return _Text(f"{called(OPERATORS[op].name)}({a.text})", _ATOM)

    return fold(formula.tree, visit)[0].text
