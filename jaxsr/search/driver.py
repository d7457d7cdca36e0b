"""One search on the host: its stages in order, its limits, and its continuation on other data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import jax
import numpy as np

from jaxsr.expressions.postfix import spell, stack
from jaxsr.models.blocks import BLOCK, screening_order
from jaxsr.runtime.compiled import clock
from jaxsr.runtime.cores import blas_on_one_thread, spread
from jaxsr.search.archive import Archive, Candidate
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import formula_of, front_of
from jaxsr.search.loop import Context, Loop, Watch, posed_on_host, unwatched
from jaxsr.search.problem import Problem, pose
from jaxsr.search.proposer import Refit
from jaxsr.search.registry import FURTHER_SEARCHES, STARTS, proposers_for
from jaxsr.search.sampling import joined, missed_rows, sample_rows
from jaxsr.search.schedule import SCHEDULE, Schedule
from jaxsr.search.source import Source
from jaxsr.search.starts.templates import template_starts
from jaxsr.search.state import State
from jaxsr.settings import Settings


class Search:
    """A search of a table or a weak form. It fills an archive, and chooses no answer from it.

    Begin with `run`, or with `resume` if a device searched the first rows. After either,
    `continue_on` carries the same search over to other weights or rows. The limits are on all of
    these together. An interrupt after the first fits ends the search as a limit would.

    Attributes:
        data: What was searched last.
        stopped: "converged", "time_limit", "max_evaluations" or "interrupted".
        rows_searched: How many of the rows the archive was scored on.
    """

    def __init__(
        self,
        data: Data,
        settings: Settings,
        seed: int,
        time_limit: float | None = None,
        max_evaluations: int | None = None,
        watch: Watch = unwatched,
        refit: Refit | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        """`watch` gets a status after each round, and `refit` each whole new tree to fit."""
        self.settings = settings
        self.time_limit = time_limit
        self.max_evaluations = max_evaluations
        self.stopped = "converged"
        self.rows_searched = 0
        proposers = proposers_for(settings, len(data.X), data.operators)
        self._context = Context(proposers, settings, schedule or SCHEDULE, seed, watch, refit)
        self._loop: Loop | None = None
        self._resumed: State | None = None
        self._template_starts: Candidate | None = None
        self._take(data)

    @property
    def archive(self) -> Archive:
        """The best candidates of every size, on the host."""
        return jax.device_get(self.state.archive)

    @property
    def simplest(self) -> Candidate:
        """Candidates of which the first is finite on any rows: a constant for each tree."""
        if self._loop is not None:
            return self._loop.simplest
        level = np.eye(1, self.settings.constants) * self.data.y.mean()
        tree = stack([spell("c0", self.settings.nodes)])
        return Candidate(tree, level, np.zeros(1, np.int32))  # type: ignore[arg-type]

    @property
    def finalists(self) -> Candidate:
        """The archive's best entry of each cost, the leader first and the simplest last."""
        return front_of(self.archive, self.simplest)

    @property
    def evaluations(self) -> int:
        """How many structures have been fitted."""
        return int(self.state.evaluations)

    def run(
        self,
        guesses: Candidate | None = None,
        rough: np.ndarray | None = None,
        *,
        further: bool = True,
    ) -> Self:
        """Search the first block of rows, and then, with `further`, `go_further`.

        `guesses` compete with the linear starts. Under a linear operator, those starts come from
        `rough` values of the model on each row.
        """
        with self._running(rough) as loop:
            self._consult(STARTS, loop)
            loop.offer(guesses)
            loop.run(patience=1)
        return self.go_further() if further else self

    def resume(self, state: State, stopped: str, *, further: bool = True) -> Self:
        """Like `run`, where the first block was searched elsewhere and left `state`."""
        self._resumed = state
        self.stopped = stopped
        self.rows_searched = len(self._first_rows.y)
        return self.go_further() if further else self

    def go_further(self) -> Self:
        """What follows the first block: the further searches that are due, and then more rows."""
        if self.stopped != "converged":
            return self
        rows = self._first_rows
        entries = self.archive.entries
        due = (source.is_due(rows, entries, self._context) for source in FURTHER_SEARCHES)
        if self.rows_searched < len(self.data.y) or any(due):
            with self._running() as loop:
                self._consult(FURTHER_SEARCHES, loop)
                self._widen(loop, self._context.schedule.wider_patience)
        return self

    def continue_on(
        self, data: Data, patience: float, *, starts: bool = False, further: bool = False
    ) -> Self:
        """Refit the finalists to `data`, which has the same columns, and go on from them.

        `patience` is a share of the settings'; with 0 no round follows the refit. `starts` and
        `further` repeat the linear starts and the further searches on the new data. A search that a
        limit or an interrupt has ended is only refitted.
        """
        self._take(data)
        with self._running() as loop:
            from_first_block = loop.going and (starts or further)
            self._switch(loop, self._first_rows if from_first_block else self._sampled_rows)
            if starts and loop.going:
                own = template_starts(self._first_rows, self.settings, self._context.seed)
                loop.offer(own or loop.starts())
                self._consult(STARTS, loop)
            loop.run(patience)
            if further:
                self._consult(FURTHER_SEARCHES, loop)
            self._widen(loop, min(patience, self._context.schedule.wider_patience))
        return self

    def _take(self, data: Data) -> None:
        self.data = data
        # A linear operator ties its rows together, so they cannot be sampled.
        self._sample = None if data.mixing else sample_rows(data.X, self._context.seed)

    @property
    def state(self) -> State:
        """What the rounds carry on, from which another search can `resume`."""
        state = self._resumed if self._loop is None else self._loop.state
        if state is None:
            raise RuntimeError("the search has not been run")
        return state

    @property
    def _sampled_rows(self) -> Data:
        return self.data if self._sample is None else self.data.rows(self._sample)

    @property
    def _first_rows(self) -> Data:
        """One block of the sample. A search without edits has one stage only, on all of it."""
        if self._sample is None or not self.settings.edit_lanes:
            return self._sampled_rows
        return self.data.rows(self._sample[:BLOCK])

    @contextmanager
    def _running(self, rough: np.ndarray | None = None) -> Iterator[Loop]:
        """The loop on this search's cores. The time limit runs from when it is first built."""
        with spread() as self._context.mapper:
            if self._loop is None:
                self._loop = self._new_loop(rough)
                seconds = np.inf if self.time_limit is None else self.time_limit
                self._context.deadline = clock() + seconds
            loop = self._loop
            try:
                with blas_on_one_thread():
                    yield loop
            except KeyboardInterrupt:
                loop.stopped = "interrupted"
            self.stopped = loop.stopped

    def _new_loop(self, rough: np.ndarray | None) -> Loop:
        rows = self._first_rows
        seed = self._context.seed
        self.rows_searched = len(rows.y)
        self._template_starts = template_starts(rows, self.settings, seed)
        as_table = None
        if rough is not None and np.isfinite(rough).all():
            table = rows._replace(y=rough, mixing=None, outer=None)
            as_table = pose(table.rows(screening_order(table.X, seed, BLOCK)), self.settings)
        loop = Loop(self._posed(rows), self._context, self._template_starts, as_table)
        if self._resumed is not None:
            loop.state = self._resumed
            loop.stopped = self.stopped
        return loop

    def _posed(self, rows: Data) -> Problem:
        return posed_on_host(rows, self.settings, self.max_evaluations, self._template_starts)

    def _switch(self, loop: Loop, rows: Data) -> None:
        loop.switch(self._posed(rows))
        self.rows_searched = len(rows.y)

    def _consult(self, sources: Sequence[Source], loop: Loop) -> None:
        """Run each of the sources that is due, until a limit is reached."""
        rows = self._first_rows
        for source in sources:
            if loop.going and source.is_due(rows, loop.entries, self._context):
                source.run(rows, loop)

    def _widen(self, loop: Loop, patience: float) -> None:
        """Go on from the first block to the whole sample, and then to the rows that it lacks."""
        if not loop.going or self._sample is None:
            return
        if len(self._sample) > self.rows_searched:
            self._switch(loop, self._sampled_rows)
            loop.run(patience)
        if patience and len(self._sample) < len(self.data.y):
            self._join_missed_rows(loop, self._sample)

    def _join_missed_rows(self, loop: Loop, sample: np.ndarray) -> None:
        """Let the rows that the leader misses join the sample, while that changes the leader."""
        data = self.data
        schedule = self._context.schedule
        for _ in range(schedule.missed_passes):
            entries = loop.entries
            leader = formula_of(entries, 0)
            predicted = data.predict(leader)
            expected = data._replace(y=np.nan_to_num(predicted))
            weights = noise_weights(expected)[entries.candidate.noise[0]]
            size = np.abs(weights[sample] * data.y[sample]).mean()
            missed = missed_rows(weights * (predicted - data.y), size, sample)
            if not len(missed):
                return
            self._sample = sample = joined(sample, missed)
            self._switch(loop, self._sampled_rows)
            loop.run(schedule.missed_patience)
            # If the leader stays, the rows are outliers or beyond the search.
            if not loop.going or np.array_equal(leader.tree, formula_of(loop.entries, 0).tree):
                return
