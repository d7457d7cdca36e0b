"""What the user should know of an answer, as sentences.

Some follow from the record's numbers, and are worded here. Any model adds others of its own with
`Law.with_findings`.
"""

from collections.abc import Iterator

import numpy as np

from jaxsr.expressions.printing import short
from jaxsr.inference.combinations import determined_combinations
from jaxsr.result.records import Finding, Law, Record


def findings_of(record: Record) -> list[Finding]:
    """All of them, as they are printed and listed in `to_dict`."""
    law = record.law
    return [*law.findings, *_optima(law), *_undetermined(law), *_flat(law), *_redundant(law)]


def _optima(law: Law) -> Iterator[Finding]:
    for constants, delta in law.optima:
        values = ", ".join(f"{n} = {short(c)}" for n, c in zip(law.names, constants, strict=True))
        message = f"A second optimum fits as well (delta {delta:.1f}): {values}."
        yield Finding("second_optimum", f"{message} The intervals are of the first.")


def _undetermined(law: Law) -> Iterator[Finding]:
    errors = law.uncertainty
    intervals = errors.intervals(law.formula.constants)
    for name, determined, (low, high) in zip(law.names, errors.determined, intervals, strict=True):
        if determined:
            continue
        known = ""
        if np.isfinite(low) != np.isfinite(high):
            side = f"above {short(low)}" if np.isfinite(low) else f"below {short(high)}"
            known = f", only that it is {side}"
        yield Finding("undetermined_constant", f"The data does not determine {name}{known}.")


def _flat(law: Law) -> Iterator[Finding]:
    for each in determined_combinations(law.formula, law.uncertainty):
        *others, last = (law.names[place] for place in each.places)
        yield Finding(
            "flat_direction",
            f"The data determines {each.text(law.names)} = {short(each.value)} "
            f"+/- {short(each.margin, 2)}, but not {', '.join(others)} and {last} separately.",
        )


def _redundant(law: Law) -> Iterator[Finding]:
    for name, value in law.merged.items():
        message = f"{name} is redundant, and was set to {value}: no data could tell it apart."
        yield Finding("redundant_constant", message)
