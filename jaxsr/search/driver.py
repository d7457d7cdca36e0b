"""Run a search from its first rows to its finalists, and watch the clock."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsr.expressions.postfix import Formula, spell, stack
from jaxsr.models.blocks import BLOCK, SEARCH_ROWS, screening_order
from jaxsr.runtime.compiled import clock
from jaxsr.runtime.cores import blas_on_one_thread, spread
from jaxsr.search.archive import Archive, Candidate
from jaxsr.search.data import Data
from jaxsr.search.lanes import Search, Status, Watch, posed_on_host
from jaxsr.search.latent import space as spaces
from jaxsr.search.paper.space import space_for
from jaxsr.search.problem import Problem, pose
from jaxsr.search.products.driver import generations
from jaxsr.search.products.regrouping import regroup
from jaxsr.search.selection import Finalists, choose
from jaxsr.search.starts.polynomials import polynomials
from jaxsr.search.starts.templates import stand_ins
from jaxsr.search.state import State
from jaxsr.settings import Settings


class Found(NamedTuple):
    finalists: Finalists
    evaluations: int
    stopped: str


def run(
    data: Data,
    settings: Settings,
    seed: int,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    watch: Callable[[Status | None], None] = lambda status: None,
    refit: Callable[[Formula], Formula] | None = None,
    guesses: Candidate | None = None,
) -> Found:
    """Search one block of rows, go on with more if there are more, and choose on all of them.

    `watch` gets None before any compilation, and a status after each round. An interrupt after the
    first fits ends the search as a limit would. With `refit`, every proposal goes through that, and
    is then scored on all the rows that a search looks at.
    """
    with spread() as mapper:
        watch(None)
        sample = data.rows(screening_order(data.X, seed, SEARCH_ROWS))
        first = sample.rows(slice(BLOCK if settings.edit_lanes else None))
        starts = first.outer and stand_ins(first, settings, seed)
        posed = partial(posed_on_host, settings=settings, budget=max_evaluations, starts=starts)
        search = Search(posed(first), space_of(first, settings), settings, seed, mapper, starts)
        search.refit, deadline = refit, clock() + (np.inf if time_limit is None else time_limit)
        try:
            with blas_on_one_thread():
                search.offer(guesses)
                stopped = search.run(settings.patience, deadline, watch)
                if stopped == "converged" and settings.edit_lanes:
                    stopped = _go_on(search, sample, posed, seed, deadline, watch)
        except KeyboardInterrupt:
            stopped = "interrupted"
        return _found(data, search.state, search.simplest, settings, stopped)


def _go_on(
    search: Search, sample: Data, posed: Callable[[Data], Problem], seed: int, *until: Any
) -> str:
    """What follows the search of the first rows: other columns if need be, and more rows."""
    settings, stopped = search.settings, "converged"
    plain = sample.outer is None and settings.space is None
    if plain and settings.linear_starts and {"+", "/"} <= {*sample.operators}:
        stopped = regroup(search, sample.rows(slice(BLOCK)), seed, *until)
    wider = len(sample.y) > BLOCK and stopped == "converged"
    return search.widen(posed(sample), *until) if wider else stopped


def resume(
    data: Data,
    state: State,
    stopped: str,
    settings: Settings,
    seed: int,
    time_limit: float | None,
    max_evaluations: int | None,
) -> Found:
    """What `run` does after the first block of rows, which was searched elsewhere."""
    level = np.eye(1, settings.constants) * data.y.mean()
    simplest: Any = stack([spell("c0", settings.nodes)]), level, np.zeros(1, np.int32)
    sample = data.rows(screening_order(data.X, seed, SEARCH_ROWS))
    first = sample.rows(slice(BLOCK))
    if stopped == "converged" and (len(data.y) > BLOCK or generations(state, first)):
        with spread() as mapper:
            posed = partial(posed_on_host, settings=settings, budget=max_evaluations, starts=None)
            search = Search(posed(first), spaces.load(), settings, seed, mapper)
            search.state, deadline = state, clock() + (time_limit or np.inf)
            stopped = _go_on(search, sample, posed, seed, deadline, lambda status: None)
            state = search.state
    return _found(data, state, Candidate(*simplest), settings, stopped)


def _found(
    data: Data, state: State, simplest: Candidate, settings: Settings, stopped: str
) -> Found:
    """Choose the answer on all the rows."""
    return Found(choose(data, state.archive, simplest, settings), int(state.evaluations), stopped)


def survey(
    data: Data,
    rough: np.ndarray | None,
    known: Candidate | None,
    settings: Settings,
    seed: int,
    time_limit: float | None,
    max_evaluations: int | None,
    watch: Watch,
) -> tuple[Archive, int, str]:
    """Search under a linear map: the archive, the evaluations, and what stopped it.

    The linear starts come from `rough` values of the model on each row. `known` candidates join
    them.
    """
    with spread() as mapper:
        starts = data.outer and stand_ins(data, settings, seed)
        problem, plain = posed_on_host(data, settings, max_evaluations, starts), None
        if rough is not None and np.isfinite(rough).all():
            table = data._replace(y=rough, mixing=None, outer=None)
            plain = pose(table.rows(screening_order(data.X, seed, BLOCK)), settings)
        search = Search(problem, space_of(data, settings), settings, seed, mapper, starts, plain)
        began = clock()
        with blas_on_one_thread():
            if settings.linear_starts and not data.outer:
                search.offer(polynomials(data, settings))
            search.offer(known)
            stopped = search.run(
                settings.patience, began + (np.inf if time_limit is None else time_limit), watch
            )
        state = jax.device_get(search.state)
        return state.archive, int(state.evaluations), stopped


def space_of(data: Data, settings: Settings) -> Any:
    """The latent space that the settings ask for."""
    if settings.space is None:
        return spaces.load()
    return space_for(settings.space, len(data.X), data.operators)
