"""A unit as laboratories write it, rewritten so that Pint reads what was meant.

Pint is imported only when a unit is read, as that takes a good part of a second.
"""

import math
import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from jaxsr.errors import InputError

if TYPE_CHECKING:
    from pint import Unit, UnitRegistry

MOST_LETTERS = 100
_PREFIXES = ("", "milli", "micro", "nano", "pico", "femto", "kilo", "mega", "giga", "centi", "deci")
_SUPERSCRIPTS = re.compile("[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_POWER_OF_TEN = re.compile(r"(?:1(?:\.0)?[eE]|10\*\*|10(?=-))\(?([-+]?\d\d?)\)?[ *]*(?=\S)")

# What a share is a share of. Pint sees pure numbers, but one kind does not convert to another.
_SHARES = {
    "[substance]": r"(?:mol|mole|at)[ .-]*%|% ?\(?(?:mol/mol|mol\b)\)?",
    "[mass]": r"(?:wt|w|mass|weight)[ .-]*%|% ?\(?(?:w/w|m/m|wt\b\.?)\)?|(?<=pp[mb])w\b",
    "[length] ** 3": r"(?:vol|v)[ .-]*%|% ?\(?(?:v/v|vol\b\.?)\)?|(?<=pp[mb])v\b",
}
_ARBITRARY = r"(?i:\ba\. ?u\b\.?|\barb\b\.?(?: u(?:nits?)?\b\.?)?)|\b(?:OD|Abs|RFU|RLU|pH)\b"

# Each pattern and what Pint is to read in its place, in order.
_SPELLINGS = (
    (_ARBITRARY, "dimensionless"),
    (r"%", " percent "),
    (r"(?:° ?|\bo|\bdeg(?:rees?|\.)? ?)([CF])\b", r" deg\1"),
    (r"(?:° ?|\bdeg\.? ?)K\b", " K"),
    (r"Torr\b", "torr"),
    (r"Pas\b", "Pa s"),
    (r"\bper\b", "/"),
    (r" squared\b", "**2"),
    (r" cubed\b", "**3"),
    (r"\b(?:sq|square) (\w+)", r"\1**2"),
    (r"\bcubic (\w+)", r"\1**3"),
    (r"(?<=[^\W\d])(-?\d)(?=\b|K\b|s\b|h\b)", r"**\1 "),  # m2, s-1, and the m2K of W/m2K
    (r"(?<!\d)\.(?!\d)|(?<=\d)\.(?=[^\W\d])|(?<=[^\W\d])-(?=[^\W\d])", " "),  # mPa.s, mPa-s
    (r" *\*\* *", "**"),
    (r"(\*\*-?[\d.]+)(?=[^\W\d])", r"\1 "),
)
# Pint would read each of these as something that is seldom meant.
_UNCLEAR = (
    (r"/\(? *mK\b", "mK could be millikelvin or m K; write it with a space, or as millikelvin"),
    (r"\bNm\b", "write N m for newton metres, or leave out the N of a normal volume"),
    (r"\bppt\b", "ppt could be parts per thousand or per trillion; write mg/g or ng/kg"),
    (r"\b[kmμu]?[LlJgNW]s\b", "write a product with a space, and a plural without its s"),
)
_TEMPERATURE = re.compile(r"(?i:temp|theta|heating|ramp)|^[dΔ]?[Ttθϑ](?![a-z]{4})")
_CHARGE = re.compile(r"(?i:charge)|^[Qq](?![a-z])")
_DENOMINATOR = re.compile(r"/((?:[^/()]|\((?:[^()]|\([^()]*\))*\))+)")
_FACTOR = re.compile(r"(?:\*\*|[^ *()]|\((?:[^()]|\([^()]*\))*\))+|\*")


class _Unclear(Exception):
    """A unit that could be read in two ways. The message says how to write it."""


@cache
def registry() -> "UnitRegistry":
    """Pint's units, and those that it lacks."""
    import pint

    units: UnitRegistry = pint.UnitRegistry()
    if "ppb" not in units:
        units.define("ppb = 1e-9")
    return units


def parse_unit(column: str, text: str) -> "Unit":
    """The unit of a column. Its name tells degrees Celsius from coulombs."""
    problem = f"cannot read the unit {text[:MOST_LETTERS]!r} of column {column!r}"
    written = _plain(text)
    scale = _POWER_OF_TEN.match(written)
    written = written[scale.end() :] if scale else written
    # Pint computes the numbers in a unit, so only small exponents get that far.
    if len(text) > MOST_LETTERS or re.search(r"\d{3}|\*\*[^A-Za-z]*\*\*", written):
        raise InputError(problem)
    try:
        unit = registry().parse_units(_for_pint(column, written))
        return _scaled(unit, 10.0 ** int(scale[1])) if scale else unit
    except _Unclear as advice:
        raise InputError(f"{problem}: {advice}") from None
    except Exception:  # Pint's parser lets errors of many kinds through
        raise InputError(problem) from None


def share_of(text: str) -> str | None:
    """What a unit such as `wt%` or `a.u.` says of itself beyond being a pure number."""
    patterns = _SHARES | {"arbitrary": _ARBITRARY}
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, text)), None)


def _plain(text: str) -> str:
    """The text without typography: powers with `**`, and raised dots as spaces."""
    text = _SUPERSCRIPTS.sub(r"^\g<0>", text).replace("\N{RING ABOVE}", "°")
    text = unicodedata.normalize("NFKC", text).replace("^", "**")
    text = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text)
    return " ".join(re.sub("[·⋅∙•\N{MULTIPLICATION SIGN}]", " ", text).split())


def _for_pint(column: str, text: str) -> str:
    if text in ("-", "1"):
        return ""
    for pattern in _SHARES.values():
        text = re.sub(pattern, lambda share: "%" if "%" in share[0] else "", text)
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    for pattern, advice in _UNCLEAR:
        if re.search(pattern, text):
            raise _Unclear(advice)
    if _TEMPERATURE.search(column):
        text = re.sub(r"\b([CF])\b", r"deg\1", text)
    elif re.search(r"\bC\b", text) and not _CHARGE.search(column):
        raise _Unclear("C could be degrees or coulombs; write °C or coulomb")
    text = text.strip()
    return _divided("1" + text if text.startswith("/") else text)


def _divided(text: str) -> str:
    """Give each factor after a slash its own, so that `J/mol K` is `J/mol/K`."""

    def rewrite(denominator: re.Match[str]) -> str:
        first, *rest = map(_divided, _FACTOR.findall(denominator[1]))
        if "*" in rest:
            raise _Unclear("a * after a / could be read in two ways; add brackets")
        # In `mol/L s-1` the exponent has already put the seconds below the line.
        return f"/{first}" + "".join(("*" if "**-" in each else "/") + each for each in rest)

    return _DENOMINATOR.sub(rewrite, text)


def _scaled(unit: "Unit", factor: float) -> "Unit":
    """A power of ten as a prefix, so that `1e-3 mol/L` is `mmol/L`."""
    from pint.util import to_units_container

    units = registry()
    for name, power in to_units_container(unit).items():
        stem = units.parse_unit_name(name)[0][1]
        for prefix in _PREFIXES:
            other = unit / units.Unit(name) ** power * units.Unit(prefix + stem) ** power
            if math.isclose(units.convert(1.0, other, unit), factor):
                return other
    raise _Unclear("no prefix stands for that factor; rescale the column, or name its unit")
