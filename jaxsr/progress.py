"""A line on standard error that shows how the search is going."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[Callable[[], str]], None]


@contextmanager
def display(wanted: bool | None) -> Iterator[Show]:
    """Yield a function that takes a maker of the next message, and calls it only if it is shown.

    On a terminal the line is redrawn in place. Elsewhere it appears only if `wanted` is true.
    """
    if not (sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda message: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda message: print(message(), file=sys.stderr)
        return
    text = TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    columns = SpinnerColumn(), TimeElapsedColumn(), text
    with Progress(*columns, console=console, transient=True, expand=True) as progress:
        task = progress.add_task("loading JAX")
        yield lambda message: progress.update(task, description=message())
