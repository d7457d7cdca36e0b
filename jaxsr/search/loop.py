"""One search's rounds on the processor: compiled stages, a thread to a lane, and the limits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jaxsr.expressions.postfix import Formula
from jaxsr.fit.levenberg import SCREEN, numeric
from jaxsr.runtime.compiled import clock, stage
from jaxsr.search import rounds
from jaxsr.search.archive import Candidate, Scored, vacated
from jaxsr.search.data import Data
from jaxsr.search.finalists import as_batch, formula_of, front_of, rows_of
from jaxsr.search.problem import Problem, pose
from jaxsr.search.proposer import Lane, Proposer, Proposers, Refit, lanes_of
from jaxsr.search.schedule import ROUND_RULES, Schedule
from jaxsr.search.screening import Batch, screen
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings


class Status(NamedTuple):
    """A search at the end of a round."""

    evaluations: int
    best: Callable[[], Formula]
    reports: list[Report]  # of that round


Watch = Callable[[Status], None]
Mapper = Callable[..., Iterable[PyTree]]  # like `map`, but perhaps over several cores


def unwatched(status: Status) -> None:
    """The watch of a search that nobody follows."""


@dataclass
class Context:
    """What a search shares with the searches that run on its behalf."""

    proposers: Proposers
    settings: Settings
    schedule: Schedule
    seed: int
    watch: Watch = unwatched
    refit: Refit | None = None
    deadline: float = np.inf  # by `clock`
    mapper: Mapper = map


class Loop:
    """A state and the rounds that advance it. Building it compiles the stages and fits the starts.

    Attributes:
        simplest: The starts, of which the first is finite on any rows.
        stopped: "converged" while further rounds are allowed; else the limit that was reached.
    """

    def __init__(
        self,
        problem: Problem,
        context: Context,
        starts: Candidate | None = None,
        as_table: Problem | None = None,
    ) -> None:
        """`starts` take the place of the proposers' own.

        With `as_table`, the proposers' own starts come from that, and both kinds compete.
        """
        self.problem = problem
        self.context = context
        self.stopped = "converged"
        arguments = as_table or problem, context.proposers, rounds.key_of(context.seed)
        begin = stage(rounds.begin, *arguments, settings=context.settings)
        self._stages = self._compiled(*begin.shapes)
        state, batch = begin(*arguments)
        if starts and not as_table:
            batch = as_batch(starts)
        self.simplest: Candidate = jax.device_get(batch.candidate)
        self.state = rounds.refill(problem, state, batch, self._stages)
        if as_table:
            self.offer(starts)

    @property
    def entries(self) -> Scored:
        """The archive's entries, on the host. The first is the leader."""
        return jax.device_get(self.state.archive.entries)

    @property
    def evaluations_left(self) -> int:
        return int(self.problem.budget) - int(self.state.evaluations)

    @property
    def going(self) -> bool:
        """Whether no limit has been reached."""
        return self.stopped == "converged"

    def run(self, patience: float) -> None:
        """Do rounds until that share of the settings' patience has passed, or until a limit."""
        if not self.going:
            return
        context = self.context
        patience *= context.settings.patience
        while not (stopped := self._why_stop(patience)):
            self.state, reports = rounds.step(
                self.problem, context.proposers, self.state, self._stages
            )
            best = partial(formula_of, self.state.archive.entries, 0)
            context.watch(Status(int(self.state.evaluations), best, reports))
        self.stopped = stopped

    def offer(self, candidates: Candidate | None) -> None:
        """Fit candidates from outside the rounds, if there are any, and let them compete."""
        if candidates is None:
            return
        no_rivals = vacated(self.state.archive.entries)
        outcome = self._stages.screen(self.problem.task, as_batch(candidates), no_rivals)
        self.state = stage(rounds.admit, self.state, outcome)(self.state, outcome)

    def count(self, evaluations: int) -> None:
        """Add fits that were made for this search outside its rounds."""
        total = np.int32(int(self.state.evaluations) + evaluations)
        self.state = self.state._replace(evaluations=total)  # type: ignore[arg-type]

    def gained_on(self, score: float) -> bool:
        """Whether the leader is clearly better than that."""
        return float(self.state.best) < score - ROUND_RULES.least_gain

    def switch(self, problem: Problem) -> None:
        """Start the archive anew from its front, fitted to other rows or weights."""
        front = front_of(self.state.archive, self.simplest)
        noises = np.asarray(problem.noises)
        front = front._replace(noise=front.noise.clip(noises.min(), noises.max()))
        self.state = rounds.refill(problem, self.state, as_batch(front), self._stages)
        self.problem = problem

    def starts(self) -> Candidate:
        """The constant and the proposers' starts, for the present problem."""
        arguments = self.problem, self.context.proposers, self.state.key
        _, batch = stage(rounds.begin, *arguments, settings=self.context.settings)(*arguments)
        batch = jax.device_get(batch)
        return rows_of(batch.candidate, batch.wanted)

    def beside(self, data: Data) -> "Loop":
        """A new, unwatched loop on other data, within what is left of this one's limits."""
        problem = posed_on_host(data, self.context.settings, self.evaluations_left)
        return Loop(problem, replace(self.context, watch=unwatched, refit=None))

    def _why_stop(self, patience: float) -> str | None:
        late = clock() >= self.context.deadline
        evaluations = int(self.state.evaluations)
        stalled = float(self.state.stalled)
        return rounds.stop(evaluations, int(self.problem.budget), stalled, patience, late)

    def _compiled(self, state: State, batch: Batch) -> rounds.Stages:
        """Compile the stages side by side, for a state and a batch of these shapes."""
        problem = self.problem
        proposers = self.context.proposers
        settings = self.context.settings
        effort = jax.device_put(numeric(SCREEN))
        entries = state.archive.entries
        screened = stage(screen, problem.task, batch, entries, effort, settings=settings.for_fits)
        # The first proposer's libraries are slow to import, and the others compile meanwhile.
        lanes = lanes_of(proposers, settings)
        asks = {
            proposer.name: stage(rounds.ask, proposer, problem, state, own[0], settings=settings)
            for proposer, own in reversed(lanes)
        }
        reports = [
            Report(batch, screened.shapes, asks[proposer.name].shapes[1])
            for proposer, own in lanes
            for _ in own
        ]
        tell = stage(rounds.tell, proposers, state, reports, settings=settings)
        restock = stage(rounds.restock, state, screened.shapes)
        for each in (*asks.values(), tell):
            each.ready()
        return rounds.Stages(
            lambda proposer, *rest: asks[proposer.name](proposer, *rest),
            lambda *arguments: screened(*arguments, effort),
            tell,
            restock,
            partial(_lanes_on_threads, self.context),
        )


def _lanes_on_threads(
    context: Context,
    proposers: Proposers,
    ask: rounds.Ask,
    screen: rounds.Screen,
) -> list[Report]:
    """Run each lane on a thread."""

    def run(proposer: Proposer, lane: Lane) -> Report:
        batch, notes = ask(proposer, lane)
        if context.refit is not None:
            batch = proposer.refitted(batch, context.refit)
        outcome = screen(batch)
        outcome.score.block_until_ready()
        return Report(batch, outcome, notes)

    lanes = lanes_of(proposers, context.settings)
    pairs = [(proposer, lane) for proposer, own in lanes for lane in own]
    return list(context.mapper(run, *zip(*pairs, strict=True)))


def posed_on_host(
    data: Data, settings: Settings, budget: int | None, starts: Candidate | None = None
) -> Problem:
    """The problem on the processor. Inside an outer structure, `starts` give the trees' sizes."""
    problem = pose(data, settings, budget)
    if data.outer and starts:
        levels = starts.constants[0, data.outer.constants :][: len(problem.sizes)]
        problem = problem._replace(sizes=np.log(np.abs(levels) + (levels == 0)))
    return jax.device_put(problem)
