"""Send each data set where it is to be searched, unless a checkpoint has its result."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxsr.batch.jobs import Job, Outcome, on_executor, work
from jaxsr.batch.journal import Journal
from jaxsr.errors import InputError
from jaxsr.options import checked
from jaxsr.request import TableLike, request_of
from jaxsr.result.result import Result

if TYPE_CHECKING:
    import jax

EXECUTOR_WINDOW = 1024  # data sets handed out at a time
# A search with any other keyword needs more than the program that is mapped over devices.
_MAPPED_KEYWORDS = {"target", "features", "sigma", "bounds", *signature(checked).parameters}


class Finished(NamedTuple):
    place: int  # among the data sets as they were given
    name: str
    outcome: Outcome


def stream(
    tables: Iterable[tuple[str, TableLike]],
    keywords: dict[str, Any],
    executor: Executor | None = None,
    devices: "Sequence[jax.Device] | None" = None,
    checkpoint: str | Path | None = None,
) -> Iterator[Finished]:
    """Each data set's place, name and outcome, in the order in which they end."""
    labels: dict[int, tuple[str, str | None]] = {}  # each running data set's name and key
    kept: deque[Finished] = deque()
    with ExitStack() as stack:
        journal = checkpoint and stack.enter_context(closing(Journal(checkpoint, keywords)))

        def jobs() -> Iterator[Job]:
            for place, (name, table) in enumerate(tables):
                key = journal.key(name, table) if journal else None
                if journal and (result := journal.read(key)):
                    kept.append(Finished(place, name, result))
                else:
                    labels[place] = name, key
                    yield Job(place, table, keywords)

        for place, outcome in stack.enter_context(
            closing(_outcomes(jobs(), keywords, executor, devices))
        ):
            name, key = labels.pop(place)
            if journal and isinstance(outcome, Result):
                journal.write(key, name, outcome)
            kept.append(Finished(place, name, outcome))
            while kept:
                yield kept.popleft()
        yield from kept


def _outcomes(
    jobs: Iterator[Job],
    keywords: dict[str, Any],
    executor: Executor | None,
    devices: "Sequence[jax.Device] | None",
) -> Generator[tuple[int, Outcome], None, None]:
    numbered = ((job.place, job) for job in jobs)
    if executor is not None:
        if devices is not None:
            raise InputError("give an executor or devices, not both")
        yield from on_executor(work, numbered, executor, EXECUTOR_WINDOW)
        return
    import jax

    from jaxsr.batch.devices import on_devices
    from jaxsr.runtime.cores import blas_on_one_thread, cores, host

    host()  # which says what to do if JAX has no processor backend
    if devices is None and jax.default_backend() != "cpu":
        devices = jax.local_devices()
    given = {name for name, value in keywords.items() if value is not None and value is not False}
    plain = "target" in given and given <= _MAPPED_KEYWORDS
    # A core to each data set keeps the cores busier than the lanes of one search do.
    with blas_on_one_thread(), ThreadPoolExecutor(cores(), "jaxsr-table") as pool:
        if devices and plain and request_of(keywords).options.settings.space is None:
            yield from on_devices(jobs, keywords, devices, pool, 8 * cores())
        else:
            yield from on_executor(work, numbered, pool, 2 * cores())
