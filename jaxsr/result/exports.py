"""One formula in other languages."""

import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from jaxsr.errors import InputError
from jaxsr.expressions import printing
from jaxsr.expressions.operators import SEARCHABLE
from jaxsr.expressions.postfix import Formula, compute
from jaxsr.io.names import find
from jaxsr.result.records import Source
from jaxsr.result.tables import require_same_unit

if TYPE_CHECKING:
    from sympy import Expr

Variable = TypeVar("Variable")
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}


def to_sympy(formula: Formula, names: list[str]) -> "Expr":
    """With 17 digits, which keep a float64 exactly."""
    import sympy

    constants = [sympy.Float(value, 17) for value in formula.constants.tolist()]
    numbers = [sympy.Float(value, 17) for value in formula.numbers]
    symbols = list(map(sympy.Symbol, names))
    return compute(formula.tree, constants, symbols, sympy, sympy.Integer, numbers)[0]


def to_latex(formula: Formula, names: list[str], digits: int = 4) -> str:
    import sympy

    law = to_sympy(formula, names)
    law = law.xreplace({n: sympy.Float(n, digits) for n in law.atoms(sympy.Float)})
    return sympy.latex(law, symbol_names={sympy.Symbol(name): latex_name(name) for name in names})


def latex_name(name: str) -> str:
    """A letter or a Greek letter's name, with any subscript, as mathematics; any other as text."""
    from sympy.printing.latex import greek_letters_set, translate

    parts = re.fullmatch(r"([A-Za-z]+)(?:_?(\d+)|_([A-Za-z\d]+))?", name)
    if parts and (len(parts[1]) == 1 or parts[1] in greek_letters_set):
        # SymPy would take the end of a subscript such as `local` or `mbar` for a font or an accent.
        subscript = parts[2] or parts[3]
        return translate(parts[1]) + (f"_{{{subscript}}}" if subscript else "")
    escaped = re.sub(r"[\\^~#$%&_{}]", lambda m: _ESCAPES.get(m[0], "\\" + m[0]), name)
    return rf"\text{{{escaped}}}"


def aligned(sides: list[str], laws: list[str], rates: bool) -> str:
    """Several equations as one LaTeX block."""
    lefts = [rf"\frac{{d{name}}}{{dt}}" if rates else name for name in map(latex_name, sides)]
    lines = r" \\ ".join(f"{left} &= {law}" for left, law in zip(lefts, laws, strict=True))
    return rf"\begin{{aligned}} {lines} \end{{aligned}}"


def to_pyomo(formula: Formula, variables: Sequence[object]) -> Any:
    """A Pyomo expression, or a number if the formula has no variable."""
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


def cell(reference: object) -> str:
    """A spreadsheet's cell or name, and nothing that a spreadsheet would run."""
    if not re.fullmatch(r"(\w+!)?\$?[^\W\d]\w*(\$\d+)?", str(reference)):
        raise InputError(f"{reference!r} is not a cell such as B2 or $B$2")
    return str(reference)


def column_letters(place: int) -> str:
    """A spreadsheet's name for a column, counted from 0: A to Z, and then AA."""
    return (column_letters(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def by_column(
    formula: Formula, source: Source, given: Mapping[str, Variable] | Sequence[Variable]
) -> list[Variable | str]:
    """What a mapping by header or symbol, or a sequence in order, has for each column in use."""
    if not isinstance(given, Mapping):
        if len(given) != len(source.symbols):
            raise InputError(
                f"give one for each of {', '.join(source.symbols)}, in order or by name"
            )
        return list(given)
    by_name = {str(key): value for key, value in given.items()}
    found: list[Variable | str] = ["unused"] * len(source.symbols)
    for place in formula.columns:
        header, symbol = list(source.symbols.items())[place]
        name = symbol if symbol in by_name else find(header, by_name)
        require_same_unit(name, header, source)
        found[place] = by_name[name]
    return found
