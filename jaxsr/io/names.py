"""Column headers as the symbols of a formula."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable

from jaxsr.errors import InputError, unknown
from jaxsr.expressions.operators import SEARCHABLE

# Names that a formula, or SymPy's parser on its behalf, has to be able to call.
_CALLED = {*SEARCHABLE, "Float", "Integer", "Symbol"} - {"power", "pow"}
_UNIT = re.compile(r"\s*[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]\s*$")
_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")  # as East Asian keyboards type them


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
    """The one header that `name` means."""
    found = matches(name, headers)
    if len(found) > 1:
        raise InputError(f"{name!r} could be the column {found[0]!r} or {found[1]!r}")
    if not found:
        raise unknown("column", name, headers)
    return found[0]


def listed(names: Iterable[str] | str | None, headers: Collection[str]) -> list[str]:
    """The headers that one name or several mean, each once."""
    several = [names] if isinstance(names, str | int) else () if names is None else names
    return list(dict.fromkeys(find(str(name), headers) for name in several))


def matches(name: str, headers: Collection[str]) -> list[str]:
    """`name`, or else the headers like it but for case and spaces, or for a unit, or its symbol."""
    if name in headers:
        return [name]
    wanted = _folded(name)
    return (
        [header for header in headers if _folded(header) == wanted]
        or [header for header in headers if _folded(without_unit(header)) == wanted]
        or [header for header in headers if header == _identifier(name)]
    )


def unit_in(header: str) -> str | None:
    """What a header has in its last brackets."""
    return found[1] if (found := _UNIT.search(header.translate(_BRACKETS))) else None


def without_unit(header: str) -> str:
    """A header up to its last brackets."""
    return _UNIT.sub("", header.translate(_BRACKETS)) or header


def _folded(text: str) -> str:
    """The same for texts that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _identifier(header: str) -> str:
    # Python reads identifiers in this normal form, in which the micro sign is a Greek mu.
    name = unicodedata.normalize("NFKC", header)
    if not name.isidentifier():
        name = without_unit(name)
        name = "".join(letter if f"x{letter}".isidentifier() else " " for letter in name)
        name = "_".join(name.split()).strip("_")
        name = name if name.isidentifier() else f"x{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in _CALLED else name
