"""`discover_batch`: a result for each of many data sets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.batch.jobs import Outcome
from jaxsr.batch.stream import Finished, stream
from jaxsr.errors import InputError
from jaxsr.io.columns import as_table, labels
from jaxsr.io.names import find
from jaxsr.progress import display
from jaxsr.request import TableLike, Target, request_of
from jaxsr.result.result import Result

if TYPE_CHECKING:
    import jax
    import pandas as pd


class Batch(list[Outcome]):
    """A `Result` or an exception for each data set, in the order of their `names`."""

    def __init__(self, outcomes: Iterable[Outcome], names: Iterable[str]) -> None:
        super().__init__(outcomes)
        self.names = list(names)

    def table(self) -> "pd.DataFrame":
        """A pandas frame with a row for each data set."""
        import pandas as pd

        return pd.DataFrame(list(map(summary_row, self.names, self)))


def discover_batch(
    tables: Iterable[TableLike] | TableLike,
    target: Target | None = None,
    *,
    group: str | None = None,
    shared: bool = False,
    checkpoint: str | Path | None = None,
    executor: Executor | None = None,
    devices: "Sequence[jax.Device] | None" = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Batch:
    """`discover` on each data set, or with `time=` instead of a target, `discover_ode`.

    Args:
        tables: Any iterable of tables, a mapping of names to tables, or one table with `group`.
        group: The column whose value says which data set a row belongs to.
        shared: Whether to find one law for all, with constants of each data set's own.
        checkpoint: A file that gets each result as it ends. A batch that is run again skips those.
        executor: Any `concurrent.futures.Executor` to do the work, such as a Dask client's.
        devices: JAX devices to map the searches over. By default all accelerators, if any.

    With `reactions=`, which may be None, it is `discover_reactions` instead.
    The other keywords apply to every data set. A bad one raises; a bad data set does not.
    """
    ends = each_outcome(
        tables, target, group, shared, checkpoint, executor, devices, progress, keywords
    )
    return _in_order(ends)


def each_outcome(
    tables: Iterable[TableLike] | TableLike,
    target: Target | None,
    group: str | None,
    shared: bool,
    checkpoint: str | Path | None,
    executor: Executor | None,
    devices: "Sequence[jax.Device] | None",
    progress: bool | None,
    keywords: dict[str, Any],
) -> Iterator[Finished]:
    """Places, names and outcomes as they end, for a caller that need not keep them."""
    if (target is None) == ("time" not in keywords):
        raise InputError("give a target for tables, or time= for runs")
    keywords = {k: list(v) if isinstance(v, Iterator) else v for k, v in keywords.items()}
    keywords |= {} if target is None else {"target": target}
    request_of(keywords)
    if shared and "reactions" in keywords:
        raise InputError("for one mechanism with constants of each group's own, use vary")
    named = _named(tables, group)
    with display(progress) as show:
        if shared:
            from jaxsr.batch.shared import shared_law

            def run(some: Sequence[TableLike], how: dict[str, Any]) -> Batch:
                return _in_order(stream(_named(some, None), how, executor, devices))

            if keywords.get("formula") is not None or keywords.get("candidates"):
                raise InputError("a formula is shared already; leave out shared")
            show(lambda: "finding a law for all groups")
            named = list(named)
            if named:
                keywords = shared_law([table for _, table in named], keywords, run)
        for done, end in enumerate(stream(named, keywords, executor, devices, checkpoint), 1):
            show(f"{done:,} data sets done".__str__)
            yield end


def summary_row(name: str, outcome: Outcome) -> dict[str, Any]:
    """A data set's line of the table of results."""
    if not isinstance(outcome, Result):
        return {"group": name, "equation": None, "error": str(outcome)}
    row = {
        "group": name,
        "equation": "; ".join(outcome.equations.values()),
        "error": None,
        "rows": outcome.source.rows,
        "rss": outcome.rss,
        "mae": outcome.mae,
        "certificate": outcome.certificate.status,
        "rivals": len(outcome.rivals),
        "outliers": len(outcome.quality.outliers),
    }
    if ranking := outcome.alternatives.ranking:
        row |= {"candidate": ranking[0].name, "weight": ranking[0].weight}
    for (constant, value), std in zip(
        outcome.constants.items(), outcome.law.uncertainty.std, strict=True
    ):
        label = f"constant {constant}" if constant in row else constant
        row |= {label: value, f"{label} std": float(std)}
    return row


def _in_order(ends: Iterable[Finished]) -> Batch:
    ordered = sorted(ends, key=lambda end: end.place)
    return Batch((end.outcome for end in ordered), (end.name for end in ordered))


def _named(tables: Any, group: str | None) -> Iterable[tuple[str, TableLike]]:
    """Each data set with its name: its group's label, its key, or else its position."""
    if group is not None:
        columns = as_table(tables, str(group))
        group = find(str(group), columns)
        cells = columns.pop(group)
        if not len(cells):
            raise InputError("the table has no rows")
        names, places = labels(group, cells, np.arange(len(cells)))
        rows = np.split(np.argsort(places, kind="stable"), np.cumsum(np.bincount(places))[:-1])
        return ((name, columns.take(r)) for name, r in zip(names, rows, strict=True))
    one = isinstance(tables, Mapping) and any(
        isinstance(t, np.ndarray | list) and np.ndim(t) == 1 for t in tables.values()
    )
    if one or hasattr(tables, "columns") or isinstance(tables, str) or not np.iterable(tables):
        raise InputError("give several tables, or one table and the column that groups its rows")
    return (
        (str(n), t)
        for n, t in (tables.items() if isinstance(tables, Mapping) else enumerate(tables))
    )
