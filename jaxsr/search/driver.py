"""One search on the host: its stages in order, its limits, and its continuation on other data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np

from jaxsr.expressions.postfix import Formula, spell, stack
from jaxsr.models.blocks import BLOCK, screening_order
from jaxsr.runtime.compiled import clock
from jaxsr.runtime.cores import blas_on_one_thread, spread
from jaxsr.search.archive import Archive, Candidate
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import formula_of, front_of
from jaxsr.search.lanes import Loop, Watch, posed_on_host
from jaxsr.search.latent import space as spaces
from jaxsr.search.paper.space import HeapSpace, space_for
from jaxsr.search.problem import Problem, pose
from jaxsr.search.products.driver import generations
from jaxsr.search.products.regrouping import regroup
from jaxsr.search.sampling import joined, missed_rows, sample_rows
from jaxsr.search.starts.polynomials import polynomials
from jaxsr.search.starts.templates import stand_ins
from jaxsr.search.state import State
from jaxsr.settings import Settings

WIDER_PATIENCE = 1 / 6  # rounds on more rows are dearer, and need only find what the first hid
MISSED_PATIENCE = 1 / 3  # rows that the answer misses may need a whole new term
MISSED_PASSES = 3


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
        watch: Watch = lambda status: None,
        refit: Callable[[Formula], Formula] | None = None,
    ) -> None:
        """`watch` gets a status after each round.

        With `refit`, every proposed tree goes through that before it is scored.
        """
        self.settings = settings
        self.seed = seed
        self.time_limit = time_limit
        self.max_evaluations = max_evaluations
        self.watch = watch
        self.refit = refit
        self.stopped = "converged"
        self.rows_searched = 0
        self._deadline = np.inf
        self._loop: Loop | None = None
        self._template_starts: Candidate | None = None
        self._take(data)

    @property
    def archive(self) -> Archive:
        """The best candidates of every size, on the host."""
        return jax.device_get(self._state.archive)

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
        return int(self._state.evaluations)

    def run(self, guesses: Candidate | None = None, rough: np.ndarray | None = None) -> "Search":
        """Search the first block of rows, then combinations of the columns, then more rows.

        `guesses` compete with the linear starts. Under a linear operator, those starts come from
        `rough` values of the model on each row.
        """
        with self._running(lambda mapper: self._new_loop(mapper, rough)) as loop:
            loop.offer(self._operator_starts())
            loop.offer(guesses)
            self._rounds(loop, 1.0)
            self._further_searches(loop)
            self._more_rows(loop)
        return self

    def resume(self, state: State, stopped: str) -> "Search":
        """What `run` does after the first block, which was searched elsewhere and left `state`."""
        self._adopted = state
        self.stopped = stopped
        self.rows_searched = len(self._first_rows.y)
        unfinished = len(self.data.y) > BLOCK or generations(state, self._first_rows)
        if stopped == "converged" and unfinished:
            with self._running(self._adopting_loop) as loop:
                self._further_searches(loop)
                self._more_rows(loop)
        return self

    def continue_on(
        self, data: Data, patience: float, *, starts: bool = False, further: bool = False
    ) -> "Search":
        """Refit the finalists to `data`, which has the same columns, and go on from them.

        `patience` is a share of the settings'; with 0 no round follows the refit. `starts` and
        `further` repeat the linear starts and the further searches on the new data. A search that a
        limit or an interrupt has ended is only refitted.
        """
        self._take(data)
        with self._running(self._adopting_loop) as loop:
            if self.stopped == "converged" and (starts or further):
                self._switch(loop, self._first_rows)
                if starts:
                    self._offer_starts(loop)
                self._rounds(loop, patience)
                if further:
                    self._further_searches(loop)
                self._more_rows(loop, min(patience, WIDER_PATIENCE))
            else:
                self._switch(loop, self._sampled_rows)
                self._rounds(loop, patience)
                self._missed_rows(loop, patience)
        return self

    def _take(self, data: Data) -> None:
        self.data = data
        # A linear operator ties its rows together, so they cannot be sampled.
        self._sample = None if data.mixing else sample_rows(data.X, self.seed)

    @property
    def _state(self) -> State:
        return self._adopted if self._loop is None else self._loop.state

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
    def _running(self, build: Callable[[Callable[..., object]], Loop]) -> Iterator[Loop]:
        """The loop on this search's cores, built and put on the clock if it is new."""
        with spread() as mapper:
            if self._loop is None:
                self._loop = build(mapper)
                self._loop.refit = self.refit
                self._deadline = clock() + (np.inf if self.time_limit is None else self.time_limit)
            self._loop.mapper = mapper
            try:
                with blas_on_one_thread():
                    yield self._loop
            except KeyboardInterrupt:
                self.stopped = "interrupted"

    def _new_loop(self, mapper: Callable[..., object], rough: np.ndarray | None = None) -> Loop:
        first, settings = self._first_rows, self.settings
        starts = self._template_starts = first.outer and stand_ins(first, settings, self.seed)
        as_table = None
        if rough is not None and np.isfinite(rough).all():
            table = first._replace(y=rough, mixing=None, outer=None)
            as_table = pose(table.rows(screening_order(table.X, self.seed, BLOCK)), settings)
        self.rows_searched = len(first.y)
        space = _space_of(first, settings)
        return Loop(self._posed(first), space, settings, self.seed, mapper, starts, as_table)

    def _adopting_loop(self, mapper: Callable[..., object]) -> Loop:
        loop = self._new_loop(mapper)
        loop.state = self._adopted
        return loop

    def _posed(self, rows: Data) -> Problem:
        return posed_on_host(rows, self.settings, self.max_evaluations, self._template_starts)

    def _switch(self, loop: Loop, rows: Data) -> None:
        loop.switch(self._posed(rows))
        self.rows_searched = len(rows.y)

    def _operator_starts(self) -> Candidate | None:
        if self.data.mixing and self.settings.linear_starts and not self.data.outer:
            return polynomials(self.data, self.settings)
        return None

    def _offer_starts(self, loop: Loop) -> None:
        first = self._first_rows
        loop.offer(stand_ins(first, self.settings, self.seed) if first.outer else loop.starts())
        loop.offer(self._operator_starts())

    def _rounds(self, loop: Loop, patience: float) -> None:
        if self.stopped == "converged":
            self.stopped = loop.run(patience * self.settings.patience, self._deadline, self.watch)

    def _further_searches(self, loop: Loop) -> None:
        data, settings = self.data, self.settings
        plain = data.outer is None and data.mixing is None and settings.space is None
        wanted = settings.edit_lanes and settings.linear_starts and {"+", "/"} <= {*data.operators}
        if self.stopped == "converged" and plain and wanted:
            self.stopped = regroup(loop, self._first_rows, self.seed, self._deadline, self.watch)

    def _more_rows(self, loop: Loop, patience: float = WIDER_PATIENCE) -> None:
        """Go on from the first block to the whole sample, and to the rows that it lacks."""
        if self.stopped != "converged" or self._sample is None:
            return
        if len(self._sample) > self.rows_searched:
            self._switch(loop, self._sampled_rows)
            self._rounds(loop, patience)
        self._missed_rows(loop, patience)

    def _missed_rows(self, loop: Loop, patience: float) -> None:
        """Let the rows that the leader misses join the sample, while that changes the leader."""
        data = self.data
        if self._sample is None or len(self._sample) == len(data.y) or not patience:
            return
        for _ in range(MISSED_PASSES):
            if self.stopped != "converged":
                return
            before = self.archive.entries
            predicted = data.predict(formula_of(before, 0))
            weights = noise_weights(data._replace(y=np.nan_to_num(predicted)))[
                before.candidate.noise[0]
            ]
            size = np.abs(weights * data.y)[self._sample].mean()
            missed = missed_rows(weights * (predicted - data.y), size, self._sample)
            if not len(missed):
                return
            self._sample = joined(self._sample, missed)
            self._switch(loop, self._sampled_rows)
            self._rounds(loop, MISSED_PATIENCE)
            trees = formula_of(before, 0).tree, formula_of(self.archive.entries, 0).tree
            if np.array_equal(*trees):
                return  # they are outliers, or beyond the search


def _space_of(data: Data, settings: Settings) -> spaces.Space | HeapSpace:
    """The latent space that the settings ask for."""
    if settings.space is None:
        return spaces.load()
    return space_for(settings.space, len(data.X), data.operators)
