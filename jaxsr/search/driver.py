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
from jaxsr.search.archive import vacated
from jaxsr.search.compiled import stage
from jaxsr.search.cores import blas_on_one_thread, cores
from jaxsr.search.finalists import as_batch, choose, formula_of, front_of, numeric
from jaxsr.search.problem import BLOCK, SEARCH_ROWS, Data, Problem, pose
from jaxsr.search.rounds import Report, State
from jaxsr.search.screening import screen
from jaxsr.settings import Settings
from jaxsr.trees.postfix import Formula


class Status(NamedTuple):
    evaluations: int
    best: Callable[[], Formula]


class Found(NamedTuple):
    formulas: list[Formula]  # the answer first
    losses: list[float]
    proportional: bool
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
    sample = data.rows(_sample(data, seed))
    with jax.enable_x64(True), ThreadPoolExecutor(cores(), "jaxsr-lane") as pool:
        problem = jax.device_put(pose(sample.rows(slice(BLOCK)), settings, max_evaluations))
        watch(None)
        search = _Search(problem, settings, seed, pool)
        deadline = monotonic() + (np.inf if time_limit is None else time_limit)
        try:
            with blas_on_one_thread():
                stopped = search.run(settings.patience, deadline, watch)
                if len(sample.y) > BLOCK and stopped == "converged":
                    search.widen(jax.device_put(pose(sample, settings, max_evaluations)))
                    # These rounds are dearer, and need only find what the first rows hid.
                    stopped = search.run(settings.patience / 6, deadline, watch)
            return search.conclude(data, stopped)
        except KeyboardInterrupt:
            return search.conclude(data, "interrupted")


class _Search:
    """`rounds.init` and `rounds.step`, with each lane's stages called from a thread of its own."""

    def __init__(self, problem: Problem, settings: Settings, seed: int, pool: Any) -> None:
        self.problem, self.settings, self.pool = problem, settings, pool
        self.space, self.effort = spaces.load(), jax.device_put(numeric(SCREEN))
        key = np.array(divmod(seed, 2**32), np.uint32)
        compiled = partial(stage, settings=settings)
        begin = compiled(rounds.begin, problem, self.space, key)
        state, batch = begin.shapes
        self.ask_edits = compiled(rounds.ask_edits, problem, state, np.int32(0))
        self.screen = compiled(screen, problem.task, batch, state.archive.entries, self.effort)
        self.ask_proposals = compiled(rounds.ask_proposals, problem, self.space, state)
        report = Report(batch, self.screen.shapes, state.memory.tried)
        self.tell = compiled(rounds.tell, state, [report] * (settings.edit_lanes + 1))
        self.restock = stage(rounds.restock, state, report.outcome)
        for each in (self.ask_edits, self.ask_proposals, self.tell):
            each.compiling.result()
        self.state = self._refill(*begin(problem, self.space, key))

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

    def widen(self, problem: Problem) -> None:
        """Go on with more rows, from the front so far."""
        self.problem = problem
        self.state = self._refill(self.state, as_batch(front_of(self.state.archive)))

    def conclude(self, data: Data, stopped: str) -> Found:
        """Choose the answer on all the rows."""
        formulas, losses, proportional = choose(data, self.state.archive, self.settings)
        return Found(formulas, losses, proportional, int(self.state.evaluations), stopped)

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


def _sample(data: Data, seed: int) -> Any:
    """The rows to search on, in random order after those that hold each column's extremes."""
    rows = len(data.y)
    if rows <= BLOCK:
        return slice(None)
    extremes = np.concatenate([data.X.argmin(axis=1), data.X.argmax(axis=1)])[: BLOCK // 4]
    drawn = np.random.default_rng(seed).choice(rows, min(rows, SEARCH_ROWS), replace=False)
    return np.array(list(dict.fromkeys([*extremes.tolist(), *drawn.tolist()]))[:SEARCH_ROWS])
