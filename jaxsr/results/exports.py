"""One formula in other languages."""

import re
from typing import Any

from jaxsr.trees.postfix import Formula, compute

_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}


def to_sympy(formula: Formula, names: list[str]) -> Any:
    import sympy

    tree, values, written = formula
    constants, fixed = ([sympy.Float(v, 17) for v in each] for each in (values.tolist(), written))
    return compute(tree, constants, list(map(sympy.Symbol, names)), sympy, sympy.Integer, fixed)[0]


def to_latex(formula: Formula, names: list[str]) -> str:
    import sympy

    law = to_sympy(formula, names)
    law = law.xreplace({n: sympy.Float(n, 4) for n in law.atoms(sympy.Float)})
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
