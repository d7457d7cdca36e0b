"""One data set's discovery as a unit of work, and a stream of them on an executor."""

from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any, NamedTuple

from jaxsr import api
from jaxsr.errors import InputError
from jaxsr.result.result import Result

Outcome = Result | Exception


class Job(NamedTuple):
    place: int
    table: Any
    keywords: dict[str, Any]  # of `discover` if they have a target, and else of `discover_ode`


def work(job: Job) -> Outcome:
    """A data set's result, or the error in its place."""
    from jaxsr.runtime.cores import on_one_core

    discover: Any = api.discover if "target" in job.keywords else api.discover_ode
    try:
        with on_one_core():
            return discover(job.table, **job.keywords, progress=False).compacted()
    except Exception as error:
        return portable(error)


def portable(error: Exception) -> Exception:
    """Without the traceback, which would keep the data set and its search in memory."""
    if isinstance(error, InputError):
        return InputError(str(error))
    return RuntimeError(f"{type(error).__name__}: {error}")


def on_executor(
    function: Any, items: Iterable[tuple[int, Any]], executor: Executor, window: int
) -> Iterator[tuple[int, Outcome]]:
    """Each place with `function` of its item, as they end. At most `window` are handed out."""
    running: dict[Future[Outcome], int] = {}

    def ended(timeout: float | None) -> Iterator[tuple[int, Outcome]]:
        for future in wait(running, timeout, FIRST_COMPLETED).done:
            error = future.exception()
            if isinstance(error, BrokenExecutor):
                raise error
            yield (
                running.pop(future),
                portable(error) if isinstance(error, Exception) else future.result(),
            )

    try:
        for place, item in items:
            running[executor.submit(function, item)] = place
            yield from ended(None if len(running) >= window else 0)
        while running:
            yield from ended(None)
    finally:
        for future in running:
            future.cancel()
