"""A user's formula, read through a whitelist over Python's syntax tree. Nothing is evaluated."""

import ast
import math
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.operators import (
    ADD,
    CODE,
    CONSTANT,
    DIVIDE,
    INTEGER,
    MAX_EXPONENT,
    MULTIPLY,
    NUMBER,
    POW,
    SUBTRACT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Formula, Node, node, pack
from jaxsr.expressions.tabulation import varies
from jaxsr.expressions.template import Template

MOST_LETTERS = 2000
MOST_NODES = 200
MOST_CONSTANTS = 24
MOST_FUNCTIONS = 4
# Up to this length, names that differ in case are often different things, as k and K are.
SHORT_NAME = 2
Item = TypeVar("Item")

_BINARY = {ast.Add: ADD, ast.Sub: SUBTRACT, ast.Mult: MULTIPLY, ast.Div: DIVIDE}
# Each function's postfix words, with A for its argument.
_FUNCTIONS = {name: f"A {name}" for name in "exp log sin cos tanh asin atan abs".split()} | {
    "sqrt": "A ^0.5",
    "ln": "A log",
    "log10": "A log 10 log /",
    "log2": "A log 2 log /",
    "arcsin": "A asin",
    "arctan": "A atan",
    "tan": "A sin A cos /",
    "sinh": "A exp -1 A * exp - 2 /",
    "cosh": "A exp -1 A * exp + 2 /",
}
# These would otherwise be taken, without a word, for functions to discover.
_UNSUPPORTED = {*dir(math), *_FUNCTIONS, "min", "max", "sign", "round", "arccos", "sigmoid"} - {"e"}


def parse(
    text: str,
    symbols: Mapping[str, str],
    target: str,
    expand: Callable[[ast.expr], ast.expr] | None = None,
    also: Collection[str] = (),
) -> tuple[Template, list[str]]:
    """The template, and the headers of the columns that it counts along, in the table's order.

    `symbols` has each column's name in formulas, the target's included if it is a column.
    `expand` writes out definitions. The columns `also` count, whether or not the formula uses them.
    """
    expression = expression_of(
        text, (target, symbols.get(target, target)), f"the target {target!r}"
    )
    expression = expand(expression) if expand else expression
    used = names_in(expression)
    headers = [header for header, symbol in symbols.items() if symbol in used or header in also]
    if target in headers:
        raise InputError(f"the formula uses the target {target!r} itself")
    # A constant may be named after the target, as V is after the rate v.
    refuse_misspelt([expression], symbols.values(), distinct=[symbols.get(target, target)])
    reader = FormulaReader([symbols[header] for header in headers])
    tree = reader.read(expression)
    if not headers:
        known = ", ".join(symbol for header, symbol in symbols.items() if header != target)
        raise InputError(f"the formula uses none of the columns ({known[:200]})")
    return reader.template(tree), headers


def parse_system(
    texts: Mapping[str, str], symbols: Mapping[str, str], columns: list[str], time: str = "t"
) -> tuple[list[tuple[list[str], Template]], list[str]]:
    """Each group of states that share a constant or a function, with its template; and the columns.

    Those are the given `columns`, and then any other that an equation names.
    """
    expressions = {}
    for state, text in texts.items():
        expressions[state] = rate_of(text, state, symbols[state])
    # Beside the time t, T is a temperature or a period.
    distinct = ["t"] if symbols.get(time) == "t" else []
    refuse_misspelt(expressions.values(), symbols.values(), distinct)
    mentioned = set().union(*map(names_in, expressions.values()))
    columns = [*columns, *(h for h, s in symbols.items() if s in mentioned and h not in columns)]
    names = [symbols[header] for header in columns]
    parts = []
    for states in _coupled(expressions, names):
        reader = FormulaReader(names)
        nodes = [node for state in states for node in reader.read(expressions[state])]
        parts.append((states, reader.template(nodes)))
    return parts, columns


def rate_of(text: str, state: str, symbol: str) -> ast.expr:
    """A state's equation, with or without its left side."""
    sides = [form.format(name) for name in (state, symbol) for form in ("{}", "{}'", "d{}/dt")]
    return expression_of(text, sides, f"the state {state!r}")


def parse_guess(text: str, columns: list[str]) -> Formula:
    """A whole law over the columns' symbols. Any left side is ignored."""
    right = text.rpartition("=")[2] if isinstance(text, str) else text
    expression = expression_of(right, (), "")
    refuse_misspelt([expression], columns)
    reader = FormulaReader(columns)
    template = reader.template(reader.read(expression))
    if template.functions:
        raise InputError(f"the guess {text!r} has an unknown function; give that as the formula")
    return template.formula


def _coupled(expressions: Mapping[str, ast.expr], columns: list[str]) -> list[list[str]]:
    """The states in groups, each linked by shared constants or unknown functions."""
    groups: list[tuple[set[str], set[str]]] = []
    for state, expression in expressions.items():
        reader = FormulaReader(columns)
        reader.read(expression)
        states = {state}
        unknowns = {*reader.constants, *reader.functions}
        for group in [group for group in groups if group[1] & unknowns]:
            groups.remove(group)
            states |= group[0]
            unknowns |= group[1]
        groups.append((states, unknowns))
    return [[state for state in expressions if state in states] for states, _ in groups]


def expression_of(text: str, left_sides: Sequence[str], what: str) -> ast.expr:
    """The syntax tree of a right-hand side. `what` is what the `left_sides` stand for."""
    if not isinstance(text, str):
        raise InputError(f"formula must be text, not {type(text).__name__}")
    if len(text) > MOST_LETTERS:
        raise InputError(f"the formula is longer than {MOST_LETTERS} characters")
    left, equals, right = text.partition("=")
    if equals and left.strip() not in left_sides:
        raise InputError(f"the formula's left side must be {what}, or be left out")
    source = " ".join((right if equals else left).split()).translate(_TYPOGRAPHY)
    try:
        with warnings.catch_warnings(action="ignore"):
            expression = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        unwritten = re.search(r"[\w)] +[\w(]|\b\d+[a-z(]", source, re.I)
        hint = "; write products with *" if unwritten else ""
        raise InputError(f"cannot read the formula: {getattr(error, 'msg', error)}{hint}") from None
    if sum(isinstance(part, ast.expr) for part in ast.walk(expression)) > MOST_NODES:
        raise InputError(f"the formula has more than {MOST_NODES} parts")
    return expression


def names_in(expression: ast.expr) -> set[str]:
    return {part.id for part in ast.walk(expression) if isinstance(part, ast.Name)}


def refuse_misspelt(
    expressions: Collection[ast.expr], symbols: Collection[str], distinct: Collection[str] = ()
) -> None:
    """Refuse a name that is a column's but for its case, and would be fitted as a constant.

    A short name is let through where one equation has both spellings, or the column is `distinct`.
    """
    equations = list(map(_values_named, expressions))
    for name in sorted(set().union(*equations) - set(symbols)):
        alike = [symbol for symbol in symbols if symbol.casefold() == name.casefold()]
        beside = set(distinct).union(*(names for names in equations if name in names))
        for symbol in alike:
            if len(name) > SHORT_NAME or symbol not in beside:
                otherwise = "write π" if name == "pi" else "give the constant another name"
                raise InputError(
                    f"{name!r} in the formula is not a column; did you mean {symbol!r}? "
                    f"If not, {otherwise}"
                )


def _values_named(expression: ast.expr) -> set[str]:
    """The names of the columns and constants in an expression, without those of functions."""
    parts = list(ast.walk(expression))
    called = {part.func for part in parts if isinstance(part, ast.Call)}
    return {part.id for part in parts if isinstance(part, ast.Name) and part not in called}


_TYPOGRAPHY = str.maketrans(
    {
        "^": "**",
        "·": "*",
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{MINUS SIGN}": "-",
        "²": "**2",
        "³": "**3",
    }
)


class FormulaReader:
    """Translates expressions to postfix nodes, and collects the unknowns that they name."""

    most_nodes = MOST_NODES
    most_constants = MOST_CONSTANTS

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns
        self.constants: list[str] = []
        self.numbers: list[float] = []
        self.arguments: list[list[Node]] = []
        self.functions: dict[str, tuple[int, ...]] = {}

    def template(self, nodes: list[Node]) -> Template:
        for name in self.functions.keys() & self.constants:
            raise InputError(f"{name!r} is both a constant and a function in the formula")
        for what, count, most in (
            ("constants", len(self.constants), self.most_constants),
            ("unknown functions", len(self.functions), MOST_FUNCTIONS),
        ):
            if count > most:
                raise InputError(f"the formula has {count} {what}; the most is {most}")
        whole, *arguments = map(self.formula, [nodes, *self.arguments])
        reach = tuple(self.functions.values())
        return Template(
            whole, tuple(self.constants), tuple(self.functions), tuple(arguments), reach
        )

    def formula(self, nodes: list[Node]) -> Formula:
        return Formula(pack(nodes), np.ones(len(self.constants)), tuple(self.numbers))

    def read(self, part: ast.expr) -> list[Node]:
        nodes = self.translate(part)
        # A function that repeats its argument doubles it at each level.
        if len(nodes) > self.most_nodes:
            raise InputError(f"the formula has more than {self.most_nodes} parts")
        return nodes

    def translate(self, part: ast.expr) -> list[Node]:
        match part:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return self.number(value)
            case ast.Name(id=name) if name in self.columns:
                return [(VARIABLE, self.columns.index(name))]
            case ast.Name(id="pi" | "π"):
                return self.number(math.pi)
            case ast.Name(id=name):
                return [(CONSTANT, _place(self.constants, name))]
            case ast.UnaryOp(op=ast.UAdd()):
                return self.read(part.operand)
            case ast.UnaryOp(op=ast.USub()):
                return [(INTEGER, -1), *self.read(part.operand), (MULTIPLY, 0)]
            case ast.BinOp(op=ast.Pow()):
                return self.power(self.read(part.left), self.read(part.right))
            case ast.BinOp(op=op) if type(op) in _BINARY:
                return [*self.read(part.left), *self.read(part.right), (_BINARY[type(op)], 0)]
            case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]):
                return self.call(name, [self.read(argument) for argument in part.args])
        raise InputError(
            f"the formula cannot hold {ast.unparse(part)[:60]!r}: "
            "only numbers, names, + - * / ^ and calls such as exp(x)"
        )

    def number(self, value: float) -> list[Node]:
        if not abs(value) < 1e300:
            raise InputError("the formula holds a number that is too large")
        if isinstance(value, int) and value < 2**31:
            return [(INTEGER, value)]
        return [(NUMBER, _place(self.numbers, float(value)))]

    def power(self, base: list[Node], exponent: list[Node]) -> list[Node]:
        if all(op not in (CONSTANT, VARIABLE) for op, _ in exponent):
            value = self.formula(exponent)(None, 1)[0]
            steps = value if value % 1 == 0 else 2 * value
            if steps % 1 == 0 and 0 < abs(steps) < MAX_EXPONENT:
                return base if value == 1 else [*base, node(f"^{value}")]
        return [*base, *exponent, (POW, 0)]

    def call(self, name: str, arguments: list[list[Node]]) -> list[Node]:
        if name in _FUNCTIONS:
            if len(arguments) != 1:
                raise InputError(f"{name} takes one argument")
            words = _FUNCTIONS[name].split()
            return [n for word in words for n in (arguments[0] if word == "A" else [node(word)])]
        if name in self.columns:
            raise InputError(f"{name!r} is a column, not a function; write products with *")
        if name.lower() in _UNSUPPORTED or name.lower() in CODE:
            raise InputError(f"no function named {name!r}; there are {', '.join(_FUNCTIONS)}")
        if any(map(varies, arguments)):
            raise InputError(
                f"the arguments of the unknown function {name!r} must be made of columns and "
                "numbers; if it is a constant, write the product with *"
            )
        reach = tuple(_place(self.arguments, argument) for argument in arguments)
        if self.functions.setdefault(name, reach) != reach:
            raise InputError(
                f"the unknown function {name!r} must have the same arguments each time"
            )
        return [(VARIABLE, -1 - list(self.functions).index(name))]


def _place(items: list[Item], item: Item) -> int:
    """The index of an item, which is appended if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)
