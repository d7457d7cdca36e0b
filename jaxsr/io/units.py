"""Columns' units, read by Pint, as exponents."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.names import find, unit_in

DIMENSIONS = 8  # room for those of SI, and one more


def read_units(
    units: Any, needed: Sequence[str], headers: Collection[str]
) -> dict[str, Any] | None:
    """The unit of each needed column, from a mapping, or else from the brackets in its header."""
    if units is None or units is False:
        return None
    if units is not True and not isinstance(units, Mapping):
        raise InputError("units must be True, for those in the headers, or map columns to units")
    given = (
        {} if units is True else {find(str(n), [*{*headers, *needed}]): u for n, u in units.items()}
    )
    found = {}
    for name in needed:
        if (text := given.get(name, unit_in(name))) is None:
            raise InputError(f"column {name!r} has no unit; give one, or '1' for a pure number")
        found[name] = _parse(name, str(text))
    return found


def exponents(units: Sequence[Any], of_dimensions: bool) -> tuple[np.ndarray, list[str]]:
    """Each unit's exponents of its dimensions, or of the units it is written in; and those."""
    from pint.util import to_units_container

    parts = [dict(u.dimensionality if of_dimensions else to_units_container(u)) for u in units]
    bases = list(dict.fromkeys(base for part in parts for base in part))
    table = np.array([[part.get(base, 0) for base in bases] for part in parts], float)
    return np.pad(table, ((0, 0), (0, -len(bases) % DIMENSIONS if bases else DIMENSIONS))), bases


def spelt(powers: np.ndarray, bases: list[str]) -> str:
    """Such as `mol/l/s`, in a form that Pint reads back."""
    unit = _registry().dimensionless
    for base, power in zip(bases, np.round(powers, 3).tolist(), strict=False):
        unit *= (
            _registry().Unit(base) ** (int(power) if power % 1 == 0 else power)
            if power
            else _registry().dimensionless
        )
    return f"{unit:~C}" or "1"


def _parse(name: str, text: str) -> Any:
    # Pint computes the numbers in a unit, so only small exponents get that far.
    if len(text) > 100 or re.search(r"\d{3}|(\^|\*\*)[^A-Za-z]*(\^|\*\*)", text):
        raise InputError(f"cannot read the unit {text[:100]!r} of column {name!r}")
    written = re.sub(r"(?<=[A-Za-z])(-?\d)\b", r"**\1", text)
    try:
        unit = _registry().parse_units("" if text.strip() in ("-", "1") else written)
    except Exception:
        raise InputError(f"cannot read the unit {text!r} of column {name!r}") from None
    return unit


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
