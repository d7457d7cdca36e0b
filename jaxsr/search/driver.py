"""Run a search on a table: loop over rounds, spread their lanes over the cores, watch the clock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsr.fitting.levenberg import SCREEN
from jaxsr.latent import space as spaces
from jaxsr.search import rounds
from jaxsr.search.archive import Archive, Candidate, vacated
from jaxsr.search.compiled import stage
from jaxsr.search.cores import blas_on_one_thread, cores
from jaxsr.search.data import BLOCK, SEARCH_ROWS, Data, screening_order
from jaxsr.search.finalists import (
    Finalists,
    as_batch,
    choose,
    formula_of,
    front_of,
    numeric,
    rows_of,
)
from jaxsr.search.polynomials import polynomials
from jaxsr.search.problem import Problem, pose
from jaxsr.search.rounds import Report, State
from jaxsr.search.screening import BATCH, screen
from jaxsr.search.stand_ins import stand_ins
from jaxsr.settings import Settings
from jaxsr.trees.postfix import Formula


class Status(NamedTuple):
    evaluations: int
    best: Callable[[], Formula]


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
) -> Found:
    """Search one block of rows, go on with more if there are more, and choose on all of them.

    `watch` gets None before any compilation, and a status after each round. An interrupt after the
    first fits ends the search as a limit would.
    """
    sample = data.rows(screening_order(data.X, seed, SEARCH_ROWS))
    with jax.enable_x64(True), ThreadPoolExecutor(cores(), "jaxsr-lane") as pool:
        watch(None)
        first = sample.rows(slice(BLOCK))
        starts = first.outer and stand_ins(first, settings, seed)
        posed = partial(_posed, settings=settings, budget=max_evaluations, starts=starts)
        search = _Search(posed(first), settings, seed, pool, starts)
        deadline = monotonic() + (np.inf if time_limit is None else time_limit)
        try:
            with blas_on_one_thread():
                stopped = search.run(settings.patience, deadline, watch)
                if len(sample.y) > BLOCK and stopped == "converged":
                    search.widen(posed(sample))
                    # These rounds are dearer, and need only find what the first rows hid.
                    stopped = search.run(settings.patience / 6, deadline, watch)
            return search.conclude(data, stopped)
        except KeyboardInterrupt:
            return search.conclude(data, "interrupted")


def survey(
    data: Data,
    rough: np.ndarray | None,
    known: Candidate | None,
    settings: Settings,
    seed: int,
    time_limit: float | None,
    max_evaluations: int | None,
    watch: Callable[[Status], None],
) -> tuple[Archive, int, str]:
    """Search under a linear map: the archive, the evaluations, and what stopped it.

    The linear starts come from `rough` values of the model on each row. `known` candidates join
    them.
    """
    with jax.enable_x64(True), ThreadPoolExecutor(cores(), "jaxsr-lane") as pool:
        starts = data.outer and stand_ins(data, settings, seed)
        problem, plain = _posed(data, settings, max_evaluations, starts), None
        if rough is not None:
            plain = pose(data._replace(y=rough, mixing=None), settings)
        search = _Search(problem, settings, seed, pool, starts, plain)
        began = monotonic()
        with blas_on_one_thread():
            for candidates in (None if data.outer else polynomials(data, settings), known):
                if candidates is not None:
                    search.offer(candidates)
            stopped = search.run(
                settings.patience, began + (np.inf if time_limit is None else time_limit), watch
            )
        state = jax.device_get(search.state)
        return state.archive, int(state.evaluations), stopped


def _posed(data: Data, settings: Settings, budget: int | None, starts: Candidate | None) -> Problem:
    problem = pose(data, settings, budget)
    if data.outer and starts:
        levels = starts.constants[0, data.outer.constants :][: len(problem.sizes)]
        problem = problem._replace(sizes=np.log(np.abs(levels) + (levels == 0)))
    return jax.device_put(problem)


class _Search:
    """`rounds.init` and `rounds.step`, with each lane's stages called from a thread of its own."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        seed: int,
        pool: Any,
        starts: Candidate | None = None,
        first: Problem | None = None,
    ) -> None:
        self.problem, self.settings, self.pool = problem, settings, pool
        self.space, self.effort = spaces.load(), jax.device_put(numeric(SCREEN))
        key = np.array(divmod(seed, 2**32), np.uint32)
        compiled = partial(stage, settings=settings)
        begin = compiled(rounds.begin, first or problem, self.space, key)
        state, batch = begin.shapes
        self.ask_edits = compiled(rounds.ask_edits, problem, state, np.int32(0))
        self.screen = compiled(screen, problem.task, batch, state.archive.entries, self.effort)
        self.ask_proposals = compiled(rounds.ask_proposals, problem, self.space, state)
        report = Report(batch, self.screen.shapes, state.memory.tried)
        self.tell = compiled(rounds.tell, state, [report] * (settings.edit_lanes + 1))
        self.restock = stage(rounds.restock, state, report.outcome)
        for each in (self.ask_edits, self.ask_proposals, self.tell):
            each.ready()
        state, batch = begin(first or problem, self.space, key)
        batch = batch if starts is None else as_batch(starts)
        self.simplest, self.state = jax.device_get(batch.candidate), self._refill(state, batch)

    def run(self, patience: float, deadline: float, watch: Callable[[Status], None]) -> str:
        """Do rounds, and say what stopped them."""
        while True:
            if int(self.state.evaluations) >= int(self.problem.budget):
                return "max_evaluations"
            if float(self.state.stalled) >= patience:
                return "converged"
            if monotonic() >= deadline:
                return "time_limit"
            reports = list(self.pool.map(self._lane, range(self.settings.edit_lanes + 1)))
            self.state = state = self.tell(self.state, reports)
            watch(Status(int(state.evaluations), partial(formula_of, state.archive.entries, 0)))

    def offer(self, candidates: Candidate) -> None:
        """Let more starts compete with those so far."""
        entries = jax.device_get(self.state.archive.entries)
        so_far = rows_of(entries.candidate, np.flatnonzero(entries.score < np.inf))
        both = jax.tree.map(lambda *parts: np.concatenate(parts)[:BATCH], so_far, candidates)
        self.state = self._refill(self.state, as_batch(both))

    def widen(self, problem: Problem) -> None:
        """Go on with more rows, from the front so far."""
        self.problem = problem
        self.state = self._refill(self.state, as_batch(front_of(self.state.archive, self.simplest)))

    def conclude(self, data: Data, stopped: str) -> Found:
        """Choose the answer on all the rows."""
        finalists = choose(data, self.state.archive, self.simplest, self.settings)
        return Found(finalists, int(self.state.evaluations), stopped)

    def _refill(self, state: State, batch: Any) -> State:
        nobody = vacated(jax.device_get(state.archive.entries))
        return self.restock(state, self.screen(self.problem.task, batch, nobody, self.effort))

    def _lane(self, lane: int) -> Report:
        problem, state = self.problem, self.state
        with jax.enable_x64(True):
            if lane == 0:
                batch, tried = self.ask_proposals(problem, self.space, state)
            else:
                batch, tried = self.ask_edits(problem, state, np.int32(lane - 1))
            outcome = self.screen(problem.task, batch, state.archive.entries, self.effort)
            outcome.score.block_until_ready()
            return Report(batch, outcome, tried)
