"""`--group`: a line for each group, of which nothing more is kept in memory."""

import json as jsons
import logging
import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxsr.batch.api import each_outcome, summary_row
from jaxsr.batch.journal import CheckpointWarning, check_checkpoint
from jaxsr.cli.output import as_csv
from jaxsr.cli.terminal import FAILED, show, warnings_as_lines
from jaxsr.errors import InputError
from jaxsr.io.columns import Table
from jaxsr.result.result import Result
from jaxsr.writing import check_writable

Row = dict[str, Any]


def find_each(
    table: Table,
    group: str,
    target: str | list[str] | None = None,
    shared: bool = False,
    checkpoint: Path | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    json: bool = False,
    save: Path | None = None,
    **keywords: Any,
) -> int:
    """Print a table as CSV, or a JSON list of whole results. `--save` is a checkpoint."""
    for name in keywords.keys() & {"report", "suggest"}:
        raise InputError(f"--{name} is for one result, so it cannot go with --group")
    if save and checkpoint:
        raise InputError("with --group, --save and --checkpoint are the same; give one")
    if checkpoint := checkpoint or save:
        (check_checkpoint if os.path.exists(checkpoint) else check_writable)(checkpoint)
    rows: dict[int, Row] = {}
    errors = []
    try:
        with warnings_as_lines(CheckpointWarning) as failures, _cluster(scheduler) as executor:
            for place, name, outcome in each_outcome(
                table, target, group, shared, checkpoint, executor, None, progress, keywords
            ):
                if not isinstance(outcome, Result):
                    errors.append(str(outcome))
                if json and isinstance(outcome, Result):
                    rows[place] = {"group": name} | outcome.to_dict()
                else:
                    rows[place] = summary_row(name, outcome)
    except BrokenExecutor:
        if scheduler is None:
            raise
        if rows:
            _show_rows(rows, json)
        advice = "run it again to resume" if checkpoint else "--checkpoint lets a batch resume"
        raise InputError(
            f"lost the scheduler at {scheduler}, with {len(rows):,} groups done; {advice}"
        ) from None
    if len(errors) == len(rows):
        alike = len(set(errors)) == 1
        raise InputError(errors[0] if alike else f"no group could be searched: {min(errors)}")
    _show_rows(rows, json)
    return FAILED if failures else 0


def _show_rows(by_place: dict[int, Row], in_json: bool) -> None:
    rows = [by_place[place] for place in sorted(by_place)]
    if in_json:
        show(jsons.dumps(rows, indent=2))
        return
    for row in rows:
        # In brackets a leading minus stays text in a spreadsheet, and still parses as it is.
        if (row["equation"] or "").startswith("-"):
            row["equation"] = "; ".join(f"({each})" for each in row["equation"].split("; "))
    headers = dict.fromkeys(header for row in rows for header in row)
    show(as_csv({header: [row.get(header) for row in rows] for header in headers}))


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask cluster at that address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(address, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs jaxsr's dask extra: pip install '.[dask]'") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler at {address}: {error}") from None
    # Dask logs a traceback for each thing that a lost scheduler breaks, through many loggers.
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with client:
            yield client.get_executor(pure=False)
    finally:
        logging.disable(disabled)
