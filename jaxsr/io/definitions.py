"""The named parts of a user's formulas, which are written out wherever their names appear."""

import ast
from collections.abc import Collection, Mapping
from itertools import islice

from jaxsr.errors import InputError
from jaxsr.io.formulas import MOST_LETTERS, MOST_NODES, expression_of, names_in, rate_of
from jaxsr.io.names import symbols

MOST_PARTS = 4000  # of a formula once its definitions are written out


class Definitions:
    """From the keyword `define`. `taken` are the names of the columns and the states."""

    def __init__(self, define: Mapping[str, str] | None, taken: Collection[str]) -> None:
        if not isinstance(define or {}, Mapping):
            raise InputError("define must map each name to its formula, as in {'r': 'k*A*B'}")
        self.parts: dict[str, ast.expr] = {}
        for place, (name, text) in enumerate((define or {}).items()):
            if not (isinstance(name, str) and name.isidentifier()):
                raise InputError(f"define has {name!r}, which is not a name")
            if name in taken:
                raise InputError(f"{name!r} is a column or a state, so it cannot be defined too")
            expression = expression_of(as_text(text), [name], f"the name {name!r}")
            for later in sorted(names_in(expression) & {*islice(define or (), place, None)}):
                raise InputError(
                    f"the definition of {name!r} uses {later!r} before that is defined"
                )
            self.parts[name] = self.expanded(expression)

    def expanded(self, expression: ast.expr) -> ast.expr:
        """The expression with each defined name written out."""
        for part in ast.walk(expression):
            if isinstance(part, ast.Call) and getattr(part.func, "id", None) in self.parts:
                name = ast.unparse(part.func)
                raise InputError(f"{name!r} is defined, so it is written without arguments")
        whole = _Substitution(self.parts).visit(expression)
        if _has_more_parts(whole, MOST_PARTS):
            raise InputError(f"with its definitions, the formula has more than {MOST_PARTS} parts")
        return whole


def written_out(
    formula: Mapping[str, str] | None, define: Mapping[str, str], headers: Collection[str]
) -> dict[str, str] | None:
    """Each state's equation with the definitions in it; None if one is then too long to read."""
    if not isinstance(formula, Mapping):
        return None
    names = symbols(headers)
    definitions = Definitions(define, [*names.values(), *formula])
    texts = {}
    for state, text in formula.items():
        whole = definitions.expanded(rate_of(as_text(text), state, names.get(state, state)))
        texts[state] = ast.unparse(whole)
        if len(texts[state]) > MOST_LETTERS or _has_more_parts(whole, MOST_NODES // 2):
            return None
    return texts


def _has_more_parts(expression: ast.expr, most: int) -> bool:
    parts = (part for part in ast.walk(expression) if isinstance(part, ast.expr))
    return next(islice(parts, most, None), None) is not None


def as_text(formula: object) -> str:
    """A formula may be a plain number."""
    is_number = hasattr(formula, "__float__") and getattr(formula, "ndim", 0) == 0
    return repr(float(formula)).removesuffix(".0") if is_number else formula  # type: ignore[arg-type, return-value]


class _Substitution(ast.NodeTransformer):
    def __init__(self, parts: Mapping[str, ast.expr]) -> None:
        self.parts = parts

    def visit_Name(self, name: ast.Name) -> ast.expr:
        return self.parts.get(name.id, name)
