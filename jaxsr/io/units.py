"""Columns' units, and their exponents for dimensional analysis."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.columns import Table
from jaxsr.io.names import find, unit_in
from jaxsr.io.unit_notation import parse_unit, registry

if TYPE_CHECKING:
    from pint import Unit

DIMENSIONS = 8  # room for those of SI, and one more


def read_units(
    units: object, needed: Sequence[str], headers: Collection[str]
) -> dict[str, "Unit"] | None:
    """The unit of each needed column, if the keyword `units` asks for them."""
    if units is None or units is False:
        return None
    texts = unit_texts(units, needed, headers)
    found = {}
    for name in needed:
        text = texts.get(name, unit_in(name))
        if text is None:
            raise InputError(f"column {name!r} has no unit; give one, or '1' for a pure number")
        found[name] = parse_unit(name, text)
    return found


def unit_texts(units: object, needed: Sequence[str], headers: Collection[str]) -> dict[str, str]:
    """The needed columns' units as written in the keyword `units`, or in a file's line of units."""
    texts = dict(headers.units) if isinstance(headers, Table) else {}
    if isinstance(units, Mapping):
        known = list(dict.fromkeys([*headers, *needed]))
        texts |= {find(str(name), known): unit for name, unit in units.items()}
    elif not isinstance(units, bool | None):
        raise InputError("units must be True, for those in the headers, or map columns to units")
    return {name: str(texts[name]) for name in needed if texts.get(name) is not None}


def exponents(units: Sequence["Unit"], of_dimensions: bool) -> tuple[np.ndarray, list[str]]:
    """A row of exponents for each unit, and the dimensions or the named units that they are of.

    The rows are padded to a multiple of `DIMENSIONS`, so that tables share compiled code.
    """
    from pint.util import to_units_container

    parts = [unit.dimensionality if of_dimensions else to_units_container(unit) for unit in units]
    # Pint calls the degrees in °C/min a difference, but they cancel against those of °C.
    bases = list(dict.fromkeys(name.removeprefix("delta_") for part in parts for name in part))
    width = len(bases) + -len(bases) % DIMENSIONS if bases else DIMENSIONS
    table = np.zeros((len(units), width))
    for row, part in zip(table, parts, strict=True):
        for name, power in part.items():
            row[bases.index(name.removeprefix("delta_"))] += power
    return table, bases


def spelt(powers: np.ndarray, bases: list[str]) -> str:
    """The unit with those exponents, such as `mol/l/s`, in a form that Pint reads back."""
    unit = registry().Unit("")
    for base, power in zip(bases, np.round(powers, 3).tolist(), strict=False):
        if power:
            unit *= registry().Unit(base) ** (int(power) if power % 1 == 0 else power)
    return f"{unit:~C}" or "1"
