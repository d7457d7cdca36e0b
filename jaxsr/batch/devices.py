"""A batch of tables with its searches on accelerators, and all the rest on the processor."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxsr.batch.jobs import Job, Outcome, on_executor, portable, work
from jaxsr.discovery import table as pipeline
from jaxsr.models.blocks import BLOCK, COLUMNS
from jaxsr.request import TableRequest, request_of
from jaxsr.runtime.cores import on_host, on_one_core
from jaxsr.search import mapped
from jaxsr.search.driver import Search
from jaxsr.search.problem import Problem, pose
from jaxsr.search.sampling import sample_rows


def on_devices(
    jobs: Iterable[Job],
    keywords: dict[str, Any],
    devices: Sequence[Any],
    pool: Executor,
    window: int,
) -> Iterator[tuple[int, Outcome]]:
    """A table that is not a plain search of up to 32 columns takes the ordinary route."""
    request = request_of(keywords)
    assert isinstance(request, TableRequest)
    options = request.options
    aside = deque[tuple[int, Callable[[], Outcome]]]()
    parallel = options.settings.parallel or devices[0].platform != "cpu"
    options = options._replace(settings=replace(options.settings, parallel=False))

    def posed() -> Iterator[tuple[Any, Problem]]:
        for job in jobs:
            try:
                ((table, bounds),) = request.read(job.table)
                data = pipeline.data_of(table, bounds, options)
                if plain := len(data.X) <= COLUMNS and np.ptp(data.y) > 0:
                    first = data.rows(sample_rows(data.X, options.seed)[:BLOCK])
                    problem = pose(first, options.settings, options.max_evaluations)
            except Exception:
                plain = False  # the ordinary route reports it
            if not plain:
                aside.append((job.place, partial(work, job)))
                continue
            yield (job.place, table, bounds), mapped.first_block(problem)

    def conclude(table: Any, bounds: Any, state: Any, stopped: str) -> Outcome:
        try:
            with on_one_core(), on_host():
                data, limits = (
                    pipeline.data_of(table, bounds, options),
                    (options.time_limit, options.max_evaluations),
                )
                search = Search(data, options.settings, options.seed, *limits)
                search.resume(state, stopped)
                result = pipeline.from_search(table, bounds, options, search, lambda _: None)
                return result.compacted()
        except Exception as error:
            return portable(error)

    def searched() -> Iterator[tuple[int, Callable[[], Outcome]]]:
        settings = replace(options.settings, parallel=parallel)
        ends = mapped.search_all(posed(), settings, options.seed, options.time_limit, devices)
        for (place, table, bounds), state, stopped in ends:
            yield place, partial(conclude, table, bounds, state, stopped)
            while aside:
                yield aside.popleft()
        yield from aside

    return on_executor(lambda task: task(), searched(), pool, window)
