"""Telling a column that only numbers the rows from a variable that happens to be 1, 2, 3, ...

In a sorted table a row's number follows the real variable, so a search can put it in the law.
"""

import re

import numpy as np

from jaxsr.io.names import unit_in

COUNTS_ROWS = "counts rows"
# Fewer consecutive whole numbers than this are too often a real variable's levels.
FEWEST_COUNTED = 5
# A number that more rows than this share marks a group, which may well matter.
MOST_REPLICATES = 4
_COUNTER_WORDS = frozenset(
    "no nr num number nummer numero id idx index row rowid line entry item record serial sn sno "
    "obs observation sample specimen probe run trial test exp expt experiment versuch point "
    "measurement reading case vial tube well batch rep replicate unnamed column".split()
)
_QUANTITY_WORDS = frozenset(
    "time s sec second min minute h hr hour day week month year age zeit tag temp temperature "
    "pressure conc concentration dose ph mass weight length size distance depth height radius "
    "volume speed voltage current force load charge carbon atom atomic mach reynolds quantum "
    "chain degree cycle generation passage stage plate tray layer turn coil harmonic mode "
    "of".split()
)
# A letter as formulas use them: t, n, x1, C_A, nC. The letter i numbers things.
_SYMBOL = re.compile(r"(?!i$)[^\W\d_](\d+|_\w{1,3}|[A-Z])?")


def counts_rows(name: str, values: np.ndarray) -> bool:
    """Whether a column's name and values say that it numbers rows, samples or runs.

    A name such as `No` or `sample` needs only whole numbers with few gaps, in any order. A name
    that says nothing needs 1, 2, 3, ... or 0, 1, 2, ... A quantity's name, symbol or unit means a
    real variable whatever its values.
    """
    values = values[np.isfinite(values)]
    if len(values) < 3 or values[0] % 1 or (values % 1).any() or values.min() < 0:
        return False
    name = name.strip()
    words = _words(name)
    if unit_in(name) not in (None, "", "-", "#") or words & _QUANTITY_WORDS:
        return False
    if not words or words & _COUNTER_WORDS or name.casefold() in ("n°", "nº"):
        different = len(np.unique(values))
        is_dense = np.ptp(values) < 2 * different
        return bool(is_dense and different >= max(3, len(values) / MOST_REPLICATES))
    if _SYMBOL.fullmatch(name) or len(values) < FEWEST_COUNTED:
        return False
    return bool(values[0] <= 1 and (np.diff(values) == 1).all())


def _words(name: str) -> set[str]:
    """The words of a header in lower case, each also without a plural's s."""
    name = re.sub(r"^S[./ ]+(?=N)", "", name)  # the s of "S. No" is no second
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return {*words, *(word[:-1] for word in words if len(word) > 3 and word.endswith("s"))}
