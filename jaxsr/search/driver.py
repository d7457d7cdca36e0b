"""Run a search on a table: loop over rounds, spread their lanes over the cores, watch the clock."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsr.fitting.levenberg import SCREEN
from jaxsr.latent import space as spaces
from jaxsr.latent.paper.space import space_for
from jaxsr.search import groups, rounds
from jaxsr.search.archive import Archive, Candidate, vacated
from jaxsr.search.compiled import stage
from jaxsr.search.cores import blas_on_one_thread, spread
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
from jaxsr.search.memory import PROPOSALS
from jaxsr.search.polynomials import polynomials
from jaxsr.search.problem import UNLIMITED, Problem, pose
from jaxsr.search.rounds import Report, State
from jaxsr.search.screening import Batch, Outcome, screen
from jaxsr.search.stand_ins import stand_ins
from jaxsr.settings import Settings
from jaxsr.trees.operators import VARIABLE
from jaxsr.trees.postfix import Formula, Node, Tree, nodes_of, pack, rewrite, spell, stack

LONG_COST, POOR = 60.0, 0.02  # of an answer, and the share of the variance that it leaves


class Status(NamedTuple):
    evaluations: int
    best: Callable[[], Formula]
    reports: list[Report]  # of the round that has just ended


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
        posed = partial(_posed, settings=settings, budget=max_evaluations, starts=starts)
        search = _Search(posed(first), space_of(first, settings), settings, seed, mapper, starts)
        search.refit, deadline = refit, monotonic() + (np.inf if time_limit is None else time_limit)
        try:
            with blas_on_one_thread():
                if guesses is not None:
                    search.offer(guesses)
                stopped = search.run(settings.patience, deadline, watch)
                if stopped == "converged" and settings.edit_lanes:
                    stopped = _go_on(search, sample, posed, seed, deadline, watch)
        except KeyboardInterrupt:
            stopped = "interrupted"
        return _found(data, search.state, search.simplest, settings, stopped)


def _go_on(
    search: "_Search", sample: Data, posed: Callable[[Data], Problem], seed: int, *until: Any
) -> str:
    """What follows the search of the first rows: other columns if need be, and more rows."""
    settings, stopped = search.settings, "converged"
    plain = (
        sample.outer is None and settings.space is None and int(search.problem.budget) == UNLIMITED
    )
    if plain and settings.linear_starts and {"+", "/"} <= {*sample.operators}:
        stopped = _regroup(search, sample.rows(slice(BLOCK)), seed, *until)
    wider = len(sample.y) > BLOCK and stopped == "converged"
    return search.widen(posed(sample), *until) if wider else stopped


def _in_doubt(state: State, data: Data) -> bool:
    """Whether the answer so far is long or fits poorly, and has columns to combine."""
    errors = data.predict(formula_of(state.archive.entries, 0)) - data.y
    long = np.asarray(state.archive.entries.cost)[0] > LONG_COST
    return len(data.X) > 1 and bool(long or np.var(errors) > POOR * np.var(data.y))


def _regroup(
    search: "_Search", data: Data, seed: int, deadline: float, watch: Callable[[Status], None]
) -> str:
    """Search again over combinations of the columns, and let what that finds compete."""
    settings, rows, stopped = search.settings, len(data.y), "converged"
    for kind in ("power", "difference"):
        entries = jax.device_get(search.state.archive.entries)
        if stopped != "converged" or not _in_doubt(search.state, data):
            break
        if kind == "difference":
            columns = groups.differences(data.X, formula_of(entries, 0))
        else:
            columns = groups.power_group(data.X, data.y)
        if not columns:
            continue
        X = np.array([Formula(pack(column), np.empty(0))(data.X, rows) for column in columns])
        if not np.all(np.abs(X) < 1e100):
            continue
        problem = _posed(data._replace(X=X, units=None, shapes=None), settings, None, None)
        side = _Search(problem, search.space, settings, seed, search.mapper)
        stopped = side.run(settings.patience, deadline, lambda status: None)
        found = _substituted(front_of(side.state.archive, side.simplest), columns)
        done = search.state.evaluations + side.state.evaluations
        search.offer(found)
        search.state = search.state._replace(evaluations=done)
        if stopped == "converged" and search.state.best < entries.score[0] - 1:
            stopped = search.run(settings.patience / 2, deadline, watch)
    return stopped


def _substituted(candidates: Candidate, columns: list[list[Node]]) -> Candidate:
    """The candidates over the table's own columns, but for those that then grow too long."""
    nodes = candidates.tree.op.shape[1]
    trees = [
        rewrite(Tree(*each), lambda op, arg, _: columns[arg] if op == VARIABLE else None)
        for each in zip(*candidates.tree, strict=True)
    ]
    kept = [place for place, tree in enumerate(trees) if len(tree.op) <= nodes]
    return rows_of(candidates, kept)._replace(
        tree=stack([pack(nodes_of(trees[k]), nodes) for k in kept])
    )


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
    if stopped == "converged" and (len(data.y) > BLOCK or _in_doubt(state, first)):
        with spread() as mapper:
            posed = partial(_posed, settings=settings, budget=max_evaluations, starts=None)
            search = _Search(posed(first), spaces.load(), settings, seed, mapper)
            search.state, deadline = state, monotonic() + (time_limit or np.inf)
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
    watch: Callable[[Status], None],
) -> tuple[Archive, int, str]:
    """Search under a linear map: the archive, the evaluations, and what stopped it.

    The linear starts come from `rough` values of the model on each row. `known` candidates join
    them.
    """
    with spread() as mapper:
        starts = data.outer and stand_ins(data, settings, seed)
        problem, plain = _posed(data, settings, max_evaluations, starts), None
        if rough is not None and np.isfinite(rough).all():
            table = data._replace(y=rough, mixing=None, outer=None)
            plain = pose(table.rows(screening_order(data.X, seed, BLOCK)), settings)
        search = _Search(problem, space_of(data, settings), settings, seed, mapper, starts, plain)
        began = monotonic()
        with blas_on_one_thread():
            for candidates in (
                polynomials(data, settings) if settings.linear_starts and not data.outer else None,
                known,
            ):
                if candidates is not None:
                    search.offer(candidates)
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
        space: Any,
        settings: Settings,
        seed: int,
        mapper: Callable[..., Any],
        starts: Candidate | None = None,
        first: Problem | None = None,
    ) -> None:
        self.problem, self.settings, self.mapper = problem, settings, mapper
        self.space, self.effort = space, jax.device_put(numeric(SCREEN))
        key = rounds.key_of(seed)
        compiled = partial(stage, settings=settings)
        begin = compiled(rounds.begin, first or problem, self.space, key)
        state, batch = begin.shapes
        self.refit: Callable[[Formula], Formula] | None = None
        waited = []
        if settings.edit_lanes:
            self.ask_edits = compiled(rounds.ask_edits, problem, state, np.int32(0))
            waited.append(self.ask_edits)
        self.screen = stage(
            screen,
            problem.task,
            batch,
            state.archive.entries,
            self.effort,
            settings=settings.for_fits,
        )
        self.ask_proposals = compiled(rounds.ask_proposals, problem, self.space, state)
        report = Report(batch, self.screen.shapes, state.memory)
        self.tell = compiled(rounds.tell, state, [report] * (settings.edit_lanes + 1))
        self.restock = stage(rounds.restock, state, report.outcome)
        for each in (*waited, self.ask_proposals, self.tell):
            each.ready()
        state, batch = begin(first or problem, self.space, key)
        batch = as_batch(starts) if starts and not first else batch
        self.simplest, self.state = jax.device_get(batch.candidate), self._refill(state, batch)
        if starts and first:
            self.offer(starts)

    def run(self, patience: float, deadline: float, watch: Callable[[Status], None]) -> str:
        """Do rounds, and say what stopped them."""
        while True:
            done, stalled, late = (
                int(self.state.evaluations),
                float(self.state.stalled),
                monotonic() >= deadline,
            )
            if why := rounds.stop(done, int(self.problem.budget), stalled, patience, late):
                return why
            reports = list(self.mapper(self._lane, range(self.settings.edit_lanes + 1)))
            self.state = state = self.tell(self.state, reports)
            watch(
                Status(
                    int(state.evaluations), partial(formula_of, state.archive.entries, 0), reports
                )
            )

    def offer(self, candidates: Candidate) -> None:
        """Let more starts compete with those so far."""
        outcome = self._screened(as_batch(candidates))
        self.state = stage(rounds.admit, self.state, outcome)(self.state, outcome)

    def widen(self, problem: Problem, deadline: float, watch: Callable[[Status], None]) -> str:
        """Go on with more rows. These rounds are dearer, and need only find what the first hid."""
        self.problem = problem
        self.state = self._refill(self.state, as_batch(front_of(self.state.archive, self.simplest)))
        return self.run(self.settings.patience / 6, deadline, watch)

    def _refill(self, state: State, batch: Batch) -> State:
        self.state = state
        return self.restock(state, self._screened(batch))

    def _screened(self, batch: Batch) -> Outcome:
        nobody = vacated(jax.device_get(self.state.archive.entries))
        return self.screen(self.problem.task, batch, nobody, self.effort)

    def _lane(self, lane: int) -> Report:
        problem, state = self.problem, self.state
        if lane == 0:
            batch, memory = self.ask_proposals(problem, self.space, state)
            batch = batch if self.refit is None else _refitted(batch, self.refit)
        else:
            batch, memory = self.ask_edits(problem, state, np.int32(lane - 1))
        outcome = self.screen(problem.task, batch, state.archive.entries, self.effort)
        outcome.score.block_until_ready()
        return Report(batch, outcome, memory)


def _refitted(batch: Batch, refit: Callable[[Formula], Formula]) -> Batch:
    """The batch with each proposal, in all its starts, as `refit` returns it."""
    batch = jax.tree.map(np.array, batch)
    (op, arg), constants, _ = batch.candidate
    for place in np.flatnonzero(batch.wanted[:PROPOSALS]):
        tree, values, _ = refit(Formula(Tree(op[place], arg[place]), np.asarray(constants[place])))
        if len(tree.op) <= op.shape[1] and len(values) <= constants.shape[1]:
            op[place::PROPOSALS], arg[place::PROPOSALS] = pack(nodes_of(tree), op.shape[1])
            constants[place::PROPOSALS, : len(values)] = values
    return batch
