"""One search or fit: print its law, and only then write its files."""

import json as jsons
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jaxsr
from jaxsr.cli.terminal import show
from jaxsr.errors import InputError
from jaxsr.io.columns import Table
from jaxsr.io.names import listed, matches
from jaxsr.request import entry_point
from jaxsr.result import planning
from jaxsr.result.planning import Ranges
from jaxsr.result.result import Result
from jaxsr.writing import check_writable, replaced


def find_one(
    table: Table,
    heading: str = "",
    json: bool = False,
    save: Path | None = None,
    report: Path | None = None,
    sbml: Path | None = None,
    suggest: Ranges | None = None,
    **keywords: Any,
) -> None:
    """`keywords` are those of the function that `entry_point` chooses by them."""
    for path in filter(None, (save, report, sbml)):
        check_writable(path)
    if suggest is not None:
        _check_ranges(suggest, table, keywords)
    result = getattr(jaxsr, entry_point(keywords))(table, **keywords)
    # These run last to first, and each runs even if the printing or the other one fails.
    with ExitStack() as afterwards:
        if report:
            afterwards.callback(result.report, report, ranges=suggest)
        if sbml:
            afterwards.callback(_write_sbml, result, sbml)
        if save:
            afterwards.callback(result.save, save)
        if json:
            _show_json(result, suggest)
        else:
            _show_text(result, suggest, heading)


def _write_sbml(result: Result, path: Path) -> None:
    text = result.sbml()
    with replaced(path) as file:
        file.write_text(text, "utf-8")


def _check_ranges(ranges: Ranges, table: Table, keywords: dict[str, Any]) -> None:
    """Refuse what is evidently wrong with `--suggest`, before the search."""
    if not isinstance(ranges, dict):
        raise InputError("--suggest needs a column's name for each range, as in A=0:5")
    asked = planning.read_ranges(ranges, table)
    fixed = listed(keywords.get("target", keywords.get("experiment")), table)
    chosen = keywords.get("features")
    for header, ends in asked.items():
        if header in fixed or (chosen and header not in listed(chosen, table)):
            raise InputError(f"--suggest has a range for {header!r}, which no law may depend on")
        if keywords.get("time") and header in matches(keywords["time"], table):
            planning.run_length(header, ends)


def _show_text(result: Result, suggest: Ranges | None, heading: str) -> None:
    show(f"{heading}{result}")
    if suggest is not None:
        plan = result.next_experiment(suggest)
        show(f"\nNext experiment: {plan or 'none, as there is no rival and no constant.'}")


def _show_json(result: Result, suggest: Ranges | None) -> None:
    """One document, which is printed without the next experiment if none can be planned."""
    document = result.to_dict()
    try:
        if suggest is not None:
            plan = result.next_experiment(suggest)
            document["next_experiment"] = plan and plan.to_dict()
    finally:
        show(jsons.dumps(document, indent=2))
