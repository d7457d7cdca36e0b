"""One data set's discovery as a unit of work, and a stream of them on an executor."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any, NamedTuple, TypeVar

from jaxsr import api
from jaxsr.errors import InputError
from jaxsr.request import entry_point
from jaxsr.result.result import Result
from jaxsr.result.tables import TableLike

Outcome = Result | Exception
Item = TypeVar("Item")


class Job(NamedTuple):
    place: int  # among the batch's data sets
    table: TableLike
    keywords: dict[str, Any]  # of the function that `entry_point` chooses by them


def work(job: Job) -> Outcome:
    """A data set's result, or the error in its place."""
    from jaxsr.runtime.cores import on_one_core

    discover: Callable[..., Result] = getattr(api, entry_point(job.keywords))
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
    function: Callable[[Item], Outcome],
    items: Iterable[tuple[int, Item]],
    executor: Executor,
    window: int,
) -> Iterator[tuple[int, Outcome]]:
    """Each place with `function` of its item, as they end. At most `window` are handed out.

    Raises:
        BrokenExecutor: If the executor drops its work, after the outcomes that it did deliver.
    """
    running: dict[Future[Outcome], int] = {}

    def ended(timeout: float | None) -> Iterator[tuple[int, Outcome]]:
        done = wait(running, timeout, FIRST_COMPLETED).done
        for future in sorted(done, key=_was_dropped):
            if future.cancelled():
                # This is how Dask's executor tells of a lost scheduler.
                raise BrokenExecutor("the executor cancelled its work")
            error = future.exception()
            if isinstance(error, BrokenExecutor):
                raise error
            outcome = portable(error) if isinstance(error, Exception) else future.result()
            yield running.pop(future), outcome

    try:
        for place, item in items:
            try:
                running[executor.submit(function, item)] = place
            except Exception as error:  # each kind of executor has errors of its own
                yield from ended(0)
                raise BrokenExecutor(f"the executor takes no more work: {error}") from error
            yield from ended(None if len(running) >= window else 0)
        while running:
            yield from ended(None)
    finally:
        for future in running:
            future.cancel()


def _was_dropped(future: Future[Outcome]) -> bool:
    return future.cancelled() or isinstance(future.exception(), BrokenExecutor)
