"""What the user should know of an answer, as sentences.

Some follow from the record's numbers, and are worded here. Any model adds others of its own with
`Law.with_findings`.
"""

from collections.abc import Iterator

from jaxsr.result.records import Finding, Law, Record


def findings_of(record: Record) -> list[Finding]:
    """All of them, as they are printed and listed in `to_dict`."""
    law = record.law
    return [*law.findings, *_undetermined(law), *_redundant(law)]


def _undetermined(law: Law) -> Iterator[Finding]:
    for name, determined in zip(law.names, law.uncertainty.determined, strict=True):
        if not determined:
            yield Finding("undetermined_constant", f"The data does not determine {name}.")


def _redundant(law: Law) -> Iterator[Finding]:
    for name, value in law.merged.items():
        message = f"{name} is redundant, and was set to {value}: no data could tell it apart."
        yield Finding("redundant_constant", message)
