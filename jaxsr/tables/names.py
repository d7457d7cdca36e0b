"""Column headers as the symbols of a formula."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable

from jaxsr.errors import InputError, unknown
from jaxsr.trees.operators import SEARCHABLE

# Names that a formula, or SymPy's parser on its behalf, has to be able to call.
_CALLED = {*SEARCHABLE, "Float", "Integer", "Symbol"} - {"power", "pow"}
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]\s*$")


def symbols(headers: Iterable[str]) -> dict[str, str]:
    """A different Python identifier for each header. A header that is one keeps its name."""
    wanted = {header: _identifier(header) for header in headers}
    taken = {header for header, symbol in wanted.items() if header == symbol}
    for header, symbol in wanted.items():
        if header != symbol:
            wanted[header] = unused(symbol, taken)
            taken.add(wanted[header])
    return wanted


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or the first of `name_2`, `name_3`, ... that is free."""
    numbered = (f"{name}_{n}" for n in range(2, len(taken) + 2))
    return name if name not in taken else next(n for n in numbered if n not in taken)


def find(name: str, headers: Collection[str]) -> str:
    """The header that `name` means: itself, or the one like it but for case, spaces or unit."""
    if name in headers:
        return name
    for plain in (_spaced, lambda header: _spaced(_UNIT.sub("", header))):
        matches = [header for header in headers if plain(header) == _spaced(name)]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be the column {matches[0]!r} or {matches[1]!r}")
        if matches:
            return matches[0]
    raise unknown("column", name, headers)


def _spaced(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _identifier(header: str) -> str:
    # Python reads identifiers in this normal form, in which the micro sign is a Greek mu.
    name = unicodedata.normalize("NFKC", header)
    if not name.isidentifier():
        name = _UNIT.sub("", name) or name
        name = "".join(letter if f"x{letter}".isidentifier() else " " for letter in name)
        name = "_".join(name.split()).strip("_")
        name = name if name.isidentifier() else f"x{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in _CALLED else name
