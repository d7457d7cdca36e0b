"""A batch of tables with its searches on accelerators, and all the rest on the processor."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Device

from jaxsr.batch.jobs import Job, Outcome, on_executor, portable, work
from jaxsr.discovery import table as pipeline
from jaxsr.io.selection import Selection
from jaxsr.models.blocks import BLOCK, COLUMNS
from jaxsr.options import Options
from jaxsr.request import TableRequest, request_of
from jaxsr.runtime.cores import on_host, on_one_core
from jaxsr.search import mapped
from jaxsr.search.driver import Search
from jaxsr.search.problem import Problem, pose
from jaxsr.search.sampling import sample_rows
from jaxsr.search.state import State

Task = tuple[int, Callable[[], Outcome]]  # a job's place, and what is left to do for it on the host


class _Table(NamedTuple):
    """A job whose table has been read."""

    place: int
    selection: Selection
    bounds: pipeline.Bounds


def on_devices(
    jobs: Iterable[Job],
    keywords: dict[str, Any],
    devices: Sequence[Device],
    pool: Executor,
    window: int,
) -> Iterator[tuple[int, Outcome]]:
    """A table that is not a plain search of up to 32 columns takes the ordinary route."""
    request = request_of(keywords)
    assert isinstance(request, TableRequest)
    settings = request.options.settings
    on_device = replace(settings, parallel=settings.parallel or devices[0].platform != "cpu")
    options = request.options._replace(settings=replace(settings, parallel=False))
    ordinary = deque[Task]()

    def posed() -> Iterator[tuple[_Table, Problem]]:
        for job in jobs:
            try:
                ((selection, bounds),) = request.read(job.table)
                table = _Table(job.place, selection, bounds)
                problem = _first_block(table, options)
            except Exception:
                problem = None  # the ordinary route reports it
            if problem is None:
                ordinary.append((job.place, partial(work, job)))
            else:
                yield table, problem

    def tasks() -> Iterator[Task]:
        ended = mapped.search_all(posed(), on_device, options.seed, options.time_limit, devices)
        for table, state, stopped in ended:
            yield table.place, partial(_conclude, table, options, state, stopped)
            while ordinary:
                yield ordinary.popleft()
        yield from ordinary

    return on_executor(lambda task: task(), tasks(), pool, window)


def _first_block(table: _Table, options: Options) -> Problem | None:
    """What a device searches of the table, if it has the common shape and anything to find."""
    data = pipeline.data_of(table.selection, table.bounds, options)
    if len(data.X) > COLUMNS or np.ptp(data.y) == 0:
        return None
    rows = data.rows(sample_rows(data.X, options.seed)[:BLOCK])
    return mapped.first_block(pose(rows, options.settings, options.max_evaluations))


def _conclude(table: _Table, options: Options, state: State, stopped: str) -> Outcome:
    """Go on from the device's state to a result, or to the error that prevents one."""
    _, selection, bounds = table
    try:
        with on_one_core(), on_host():
            data = pipeline.data_of(selection, bounds, options)
            limits = options.time_limit, options.max_evaluations
            search = Search(data, options.settings, options.seed, *limits)
            search.resume(state, stopped, further=False)
            result = pipeline.from_search(selection, bounds, options, search, lambda _: None)
            return result.compacted()
    except Exception as error:
        return portable(error)
