"""One formula in other languages."""

import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsr.errors import InputError
from jaxsr.expressions import printing
from jaxsr.expressions.operators import SEARCHABLE
from jaxsr.expressions.postfix import Formula, compute
from jaxsr.io.names import find

_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}


def to_sympy(formula: Formula, names: list[str]) -> Any:
    import sympy

    tree, values, written = formula
    constants, fixed = ([sympy.Float(v, 17) for v in each] for each in (values.tolist(), written))
    return compute(tree, constants, list(map(sympy.Symbol, names)), sympy, sympy.Integer, fixed)[0]


def to_latex(formula: Formula, names: list[str], digits: int = 4) -> str:
    import sympy

    law = to_sympy(formula, names)
    law = law.xreplace({n: sympy.Float(n, digits) for n in law.atoms(sympy.Float)})
    return sympy.latex(law, symbol_names={sympy.Symbol(name): latex_name(name) for name in names})


def latex_name(name: str) -> str:
    """A letter or a Greek letter's name, with any subscript, as mathematics; any other as text."""
    import sympy
    from sympy.printing.latex import greek_letters_set

    parts = re.fullmatch(r"([A-Za-z]+)(?:_?\d+|_[A-Za-z\d]+)?", name)
    if parts and (len(parts[1]) == 1 or parts[1] in greek_letters_set):
        return sympy.latex(sympy.Symbol(name))
    escaped = re.sub(r"[\\^~#$%&_{}]", lambda m: _ESCAPES.get(m[0], "\\" + m[0]), name)
    return rf"\text{{{escaped}}}"


def aligned(sides: list[str], laws: list[str], rates: bool) -> str:
    """Several equations as one LaTeX block."""
    lefts = [rf"\frac{{d{name}}}{{dt}}" if rates else name for name in map(latex_name, sides)]
    lines = r" \\ ".join(f"{left} &= {law}" for left, law in zip(lefts, laws, strict=True))
    return rf"\begin{{aligned}} {lines} \end{{aligned}}"


def to_pyomo(formula: Formula, variables: list[Any]) -> Any:
    import pyomo.environ as pyo

    functions = SimpleNamespace(**{n: getattr(pyo, n) for n in SEARCHABLE if hasattr(pyo, n)})
    return compute(
        formula.tree, formula.constants.tolist(), variables, functions, float, formula.numbers
    )[0]


def to_source(formula: Formula, symbols: list[str], places: list[int], single: bool) -> str:
    """A module that defines `law(X)` and needs only NumPy. `places` are the symbols' columns."""
    names = [f"X[..., {place}]" for place in places]
    laws = [f"{printing.numpy(each, names)} + zero" for each in formula.each()]
    lines = [
        "def law(X):",
        *(f"    # {name} is {symbol}" for name, symbol in zip(names, symbols, strict=True)),
        "    X = np.asarray(X, float)",
        "    zero = np.zeros(X.shape[:-1])",
        f"    return {laws[0]}" if single else f"    return np.stack([{', '.join(laws)}], axis=-1)",
    ]
    return "import numpy as np\n\n\n" + "\n".join(lines) + "\n"


def cell(reference: Any) -> str:
    """A spreadsheet's cell or name, and nothing that a spreadsheet would run."""
    if not re.fullmatch(r"(\w+!)?\$?[^\W\d]\w*(\$\d+)?", str(reference)):
        raise InputError(f"{reference!r} is not a cell such as B2 or $B$2")
    return str(reference)


def column_letters(place: int) -> str:
    return (column_letters(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def by_column(formula: Formula, symbols: dict[str, str], given: Any) -> list[Any]:
    """What a mapping by header or symbol, or a sequence in order, has for each column in use."""
    if not isinstance(given, Mapping):
        if len(given) != len(symbols):
            raise InputError(f"give one for each of {', '.join(symbols)}, in order or by name")
        return list(given)
    used, keys = formula.columns, {str(key): key for key in given}
    return [
        given[keys[symbol if symbol in keys else find(header, keys)]] if place in used else "unused"
        for place, (header, symbol) in enumerate(symbols.items())
    ]
