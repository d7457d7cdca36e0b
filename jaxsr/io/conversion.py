"""Another table's version of a column, in the unit that the law was fitted in."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.cells import measurements
from jaxsr.io.columns import Table
from jaxsr.io.names import find, matches, unit_in, without_unit
from jaxsr.io.unit_notation import parse_unit, registry, share_of

if TYPE_CHECKING:
    from pint import Unit

Convert = Callable[[np.ndarray], np.ndarray]
_DIFFERENCE = re.compile(r"^(Δ|d[ _]?T)|(?i:delta|diff|rise|drop|change)")


def counterpart(
    header: str,
    columns: Mapping[str, np.ndarray],
    unit: str | None = None,
    others: Collection[str] = (),
) -> np.ndarray | None:
    """The cells that stand for `header` in its unit, or None if the table has none.

    Args:
        unit: That of `header`, if it is not the one in its brackets.
        others: The headers that stood beside it, and so are known to be something else.
    """
    name = header_like(header, columns, others)
    if name is None:
        return None
    stated = columns.units.get(name) if isinstance(columns, Table) else None
    convert = conversion(name, stated, header, unit)
    return columns[name] if convert is None else _converted(name, columns[name], convert)


def header_like(header: str, headers: Collection[str], others: Collection[str] = ()) -> str | None:
    """The one of `headers` that is `header` but for case, spacing or its unit."""
    free = [name for name in headers if name == header or name not in others]
    for name in (header, without_unit(header)):
        if matches(name, free):
            return find(name, free)
    return None


def conversion(name: str, unit: str | None, header: str, wanted: str | None) -> Convert | None:
    """From the column `name` to the column `header`; None if the values stay as they are.

    Each unit is by default the one in its header. A column without one is taken as it is.
    """
    if name == header and unit_in(name) is not None:
        return None
    unit = unit or unit_in(name)
    wanted = wanted or unit_in(header)
    if unit is None or wanted is None or unit.split() == wanted.split():
        return None
    refusal = (
        f"column {name!r} is in {unit}, which cannot be converted to the {wanted} of {header!r}"
    )
    try:
        source = parse_unit(name, unit)
        target = parse_unit(header, wanted)
    except InputError:
        # Brackets need not hold a unit, as in `rate (Run 1)`.
        if unit.casefold() == wanted.casefold() and _prefixes(unit) == _prefixes(wanted):
            return None
        # A header that was put in capitals as a whole, which leaves no unit that exists.
        if name == header.upper():
            return None
        raise InputError(refusal) from None
    if _kind(source, unit) != _kind(target, wanted):
        raise InputError(refusal)
    if source == target:
        return None
    if unit.casefold() == wanted.casefold():
        raise InputError(f"{refusal}, as it could be the same unit in the wrong case")
    units = registry()
    if _DIFFERENCE.search(header) and units.convert(0.0, source, target) != 0:
        raise InputError(f"{refusal}, as it could be a temperature or a difference of two")
    return lambda values: units.convert(values, source, target)


def _prefixes(unit: str) -> list[str]:
    """The letters whose case tells milli from mega."""
    return re.findall(r"\b[mM]", unit)


def _kind(unit: "Unit", text: str) -> tuple[object, set[str]]:
    """What two units must share to be converted.

    Dimensions are not enough: mg/g is no mol%, and revolutions are no radians.
    """
    from pint.util import to_units_container

    units = registry()
    shares = {share} if (share := share_of(text)) else set()
    if unit.dimensionless:
        parts = (units.Unit(name) for name in to_units_container(unit))
        shares |= {str(part.dimensionality) for part in parts if not part.dimensionless}
    return units.get_root_units(unit)[1], shares


def _converted(name: str, cells: np.ndarray, convert: Convert) -> np.ndarray:
    column = measurements(name, cells)
    values = convert(column.values)
    if not column.censored.any():
        return values
    signs = np.array(["<", "", ">"])[column.censored + 1]
    return np.char.add(signs, values.astype(str))
