"""One search on the processor: its compiled stages, with a round's lanes spread over the cores."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsr.expressions.postfix import Formula, Tree, nodes_of, pack
from jaxsr.fit.levenberg import SCREEN, numeric
from jaxsr.runtime.compiled import clock, stage
from jaxsr.search import asking, rounds
from jaxsr.search.archive import Candidate, vacated
from jaxsr.search.data import Data
from jaxsr.search.finalists import as_batch, formula_of, front_of, rows_of
from jaxsr.search.latent.memory import PROPOSALS
from jaxsr.search.problem import Problem, pose
from jaxsr.search.screening import Batch, Outcome, screen
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings


class Status(NamedTuple):
    evaluations: int
    best: Callable[[], Formula]
    reports: list[Report]  # of the round that has just ended


Watch = Callable[[Status], None]


def posed_on_host(
    data: Data, settings: Settings, budget: int | None, starts: Candidate | None
) -> Problem:
    problem = pose(data, settings, budget)
    if data.outer and starts:
        levels = starts.constants[0, data.outer.constants :][: len(problem.sizes)]
        problem = problem._replace(sizes=np.log(np.abs(levels) + (levels == 0)))
    return jax.device_put(problem)


class Loop:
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
        begin = compiled(asking.begin, first or problem, self.space, key)
        state, batch = begin.shapes
        self.refit: Callable[[Formula], Formula] | None = None
        waited = []
        if settings.edit_lanes:
            self.ask_edits = compiled(asking.ask_edits, problem, state, np.int32(0))
            waited.append(self.ask_edits)
        self.screen = stage(
            screen,
            problem.task,
            batch,
            state.archive.entries,
            self.effort,
            settings=settings.for_fits,
        )
        self.ask_proposals = compiled(asking.ask_proposals, problem, self.space, state)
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

    def run(self, patience: float, deadline: float, watch: Watch) -> str:
        """Do rounds, and say what stopped them."""
        while True:
            done, stalled, late = (
                int(self.state.evaluations),
                float(self.state.stalled),
                clock() >= deadline,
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

    def offer(self, candidates: Candidate | None) -> None:
        """Let more starts, if there are any, compete with those so far."""
        if candidates is None:
            return
        outcome = self._screened(as_batch(candidates))
        self.state = stage(rounds.admit, self.state, outcome)(self.state, outcome)

    @property
    def left(self) -> int:
        """How many more evaluations the budget allows."""
        return int(self.problem.budget) - int(self.state.evaluations)

    def count(self, evaluations: Any) -> None:
        """Add fits that were made for this search elsewhere."""
        total: Any = np.int32(int(self.state.evaluations) + int(evaluations))
        self.state = self.state._replace(evaluations=total)

    def switch(self, problem: Problem) -> None:
        """Start the archive anew from its front, fitted to other rows or weights."""
        self.problem = problem
        front = front_of(self.state.archive, self.simplest)
        noises = np.asarray(problem.noises)
        noise = front.noise.clip(noises.min(), noises.max())
        self.state = self._refill(self.state, as_batch(front._replace(noise=noise)))

    def starts(self) -> Candidate:
        """The constant and the linear starts of the present problem."""
        arguments = self.problem, self.space, self.state.key
        _, batch = stage(asking.begin, *arguments, settings=self.settings)(*arguments)
        batch = jax.device_get(batch)
        return rows_of(batch.candidate, batch.wanted)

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
