"""`--group`: a line for each group, of which nothing more is kept in memory."""

import json as jsons
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxsr.batch.api import each_outcome, summary_row
from jaxsr.cli.output import as_csv
from jaxsr.errors import InputError
from jaxsr.result.result import Result


def find_each(
    table: Any,
    group: str,
    target: Any = None,
    shared: bool = False,
    checkpoint: Path | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    json: bool = False,
    save: Path | None = None,
    **keywords: Any,
) -> str:
    """A table as CSV, or a JSON list with each group's whole result. `--save` is a checkpoint."""
    for name in keywords.keys() & {"report", "suggest"}:
        raise InputError(f"--{name} is for one result, so it cannot go with --group")
    if save and checkpoint:
        raise InputError("with --group, --save and --checkpoint are the same; give one")
    lines, errors = {}, []
    with _cluster(scheduler) as executor:
        how = group, shared, checkpoint or save, executor, None, progress
        for place, name, outcome in each_outcome(table, target, *how, keywords):
            found = isinstance(outcome, Result)
            errors += [] if found else [str(outcome)]
            whole = json and isinstance(outcome, Result) and {"group": name} | outcome.to_dict()
            lines[place] = whole or summary_row(name, outcome)
    if len(errors) == len(lines):
        raise InputError(
            errors[0] if len({*errors}) == 1 else f"no group could be searched: {min(errors)}"
        )
    rows = [lines[place] for place in sorted(lines)]
    if json:
        return jsons.dumps(rows, indent=2)
    for row in rows:
        # In brackets a leading minus stays text in a spreadsheet, and still parses as it is.
        if (row["equation"] or "").startswith("-"):
            row["equation"] = "; ".join(f"({each})" for each in row["equation"].split("; "))
    return as_csv(
        {
            name: [row.get(name) for row in rows]
            for name in dict.fromkeys(n for row in rows for n in row)
        }
    )


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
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
    with client:
        yield client.get_executor(pure=False)
