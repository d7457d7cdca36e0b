"""A table with the keywords of an experiment, as a process to fit and the data to fit it to."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.design import Design
from jaxsr.data.observations import Observations
from jaxsr.data.runs import Runs
from jaxsr.errors import InputError, unknown
from jaxsr.expressions.template import Template
from jaxsr.io.cells import measurements, numbers, special_cells
from jaxsr.io.columns import Table
from jaxsr.io.definitions import as_text
from jaxsr.io.designs import Layout, layout_of, timeline_of_rows
from jaxsr.io.experiments import (
    MOST_INPUTS,
    MOST_STATES,
    copies_of,
    default_states,
    sigma_columns,
    sigmas_of,
)
from jaxsr.io.names import find, listed, matches, symbols, unused, without_unit
from jaxsr.io.process_formulas import (
    ProcessTemplate,
    Texts,
    is_formula,
    mentioned_in,
    parse_process,
    state_named,
)
from jaxsr.io.scopes import read_scopes
from jaxsr.io.selection import check_sizes
from jaxsr.io.timelines import Timeline, timeline, with_starts
from jaxsr.io.times import read_times_beside
from jaxsr.models.parameters import Scope
from jaxsr.models.process import Process

if TYPE_CHECKING:
    from pint import Unit

FEWEST_TIMES = 3  # of a state in a typical run, for its course to be known without the equations
SEED_SHARE = 0.01  # of a state's size: the least start on the way to a steady state


@dataclass(frozen=True, kw_only=True)
class ProcessKeywords:
    """Those of `discover_ode`, which describes them."""

    time: str | None
    states: Iterable[str] | None = None
    inputs: Iterable[str] = ()
    experiment: str | None = None
    formula: Mapping[str, str] | None = None
    initial: Any = None
    hold: Iterable[str] = ()
    sigma: Any = None
    define: Mapping[str, str] | None = None
    observe: Mapping[str, str] | None = None
    doses: Mapping[str, str] | None = None
    vary: Mapping[str, str] | None = None
    random: Mapping[str, str] | None = None


@dataclass(frozen=True)
class ProcessTable:
    template: Template
    design: Design
    dataset: Dataset
    fitted_starts: np.ndarray  # (runs, states): the state's size where its start is not known
    scopes: dict[int, Scope]
    states: tuple[str, ...]
    observables: tuple[str, ...]
    symbols: dict[str, str]  # of the states and then the inputs
    start_columns: tuple[str, ...]
    unstated: int  # how many of those, the last, stand for starts that have no formula
    doses: dict[str, str]
    time: str
    steady: bool
    by_row: bool  # whether each row is a run
    experiment: str | None
    hold: tuple[str, ...]
    readings: dict[str, str]
    names: list[str]  # of the runs
    noise: str | None  # "constant" or "proportional", if the user said
    rows: int
    rows_left_out: int
    columns_left_out: dict[str, str]
    lines_left_out: dict[str, int]
    empty_cells: dict[str, int]
    notes: tuple[str, ...]
    units: dict[str, "Unit"] | None = None
    unit_texts: dict[str, str] = field(default_factory=dict)

    @property
    def process(self) -> Process:
        return Process(self.template.formula, len(self.states), self.steady)


def needs_process(columns: Table, keywords: ProcessKeywords) -> bool:
    """Whether the states are not all measured, often enough, in plain runs."""
    if keywords.time is None or keywords.observe or keywords.doses:
        return True
    if keywords.vary or keywords.random:
        return True
    reading = _Reading(columns, keywords)
    if any(map(is_formula, reading.starts.values())):
        return True
    if any(state not in columns for state in reading.states):
        return True
    if not reading.states:
        return False
    line = timeline(columns, reading.time, reading.experiment)
    if reading.experiment and len(line.t) == len(line.names):
        return True
    if not keywords.formula:
        return False
    for state in reading.states:
        given = ~np.isnan(measurements(state, columns[state]).values[line.rows])
        times = np.bincount(line.run[np.unique(line.node[given])], minlength=len(line.names))
        if np.median(times) < FEWEST_TIMES and np.mean(times >= FEWEST_TIMES) < 1 / 3:
            return True
    return False


def select_process(
    columns: Table,
    keywords: ProcessKeywords,
    starts: Mapping[str, str] | None = None,
    unmeasured: Collection[str] = (),
) -> ProcessTable:
    """Read and check everything, so that an impossible model gets its one line before any fit.

    `starts` are formulas for states, besides those of `initial`. The columns of the `unmeasured`
    states are no readings of them.
    """
    reading = _Reading(columns, keywords)
    reading.starts = {**(starts or {}), **reading.starts}
    return reading.table(unmeasured)


def restates_start(
    process: Process, design: Design, observations: Observations, fitted: np.ndarray
) -> np.ndarray:
    """The cells that only restate a known start, and would pass for readings with no error."""
    began, starts = process.known_starts(design)
    expected = np.full((design.runs, process.observables), np.nan)
    for state, observable in process.measured.items():
        expected[:, observable] = np.where(
            fitted[:, state] | process.steady, np.nan, starts[:, state]
        )
    run = design.run[observations.point]
    same = np.isclose(observations.value, expected[run, observations.observable], rtol=1e-9, atol=0)
    return (
        same
        & (observations.point == design.firsts[run])
        & (design.t[observations.point] == began[run])
    )


class _Reading:
    """The keywords as the table's headers, and then the table as arrays."""

    def __init__(self, columns: Table, keywords: ProcessKeywords) -> None:
        self.columns = columns
        self.keywords = keywords
        self.steady = keywords.time is None
        self.time = unused("t", columns) if self.steady else find(str(keywords.time), columns)
        experiment = keywords.experiment
        self.experiment = None if experiment is None else find(str(experiment), columns)
        self.hold = listed(keywords.hold, columns)
        self.inputs = list(dict.fromkeys([*listed(keywords.inputs, columns), *self.hold]))
        observe = _mapping("observe", keywords.observe, "{'absorbance': 'e*A'}")
        self.observed = {find(str(name), columns): text for name, text in observe.items()}
        doses = _mapping("doses", keywords.doses, "{'B': 'B_added'}")
        dosed = [find(str(name), columns) for name in doses.values()]
        scopes = (given for given in (keywords.vary, keywords.random) if isinstance(given, Mapping))
        labelling = [find(str(name), columns) for given in scopes for name in given.values()]
        self.roles = {self.time, self.experiment or "", *self.inputs, *dosed, *labelling}
        self.roles |= {*sigma_columns(keywords.sigma, columns)}
        self.left_out = dict(columns.columns_left_out)
        self.notes: tuple[str, ...] = ()
        self.states, self.rates = self._states()
        self.doses = dict(zip(map(self._state, doses), dosed, strict=True))
        self.starts, self.start_table = self._initial()

    def table(self, unmeasured: Collection[str]) -> ProcessTable:
        columns = self.columns
        self._check_roles()
        names = symbols([*columns, *self.states])
        arguments = ", ".join(names[name] for name in (*self.states, *self.inputs))
        unknown_rates = {
            s: f"{unused(f'f_{names[s]}', names.values())}({arguments})" for s in self.states
        }
        rates = unknown_rates | self.rates
        indirect = {*self.observed, *unmeasured}
        direct = {s: names[s] for s in self.states if s in columns and s not in indirect}
        parsed = self._parsed(rates, direct | self.observed)
        inputs = list(parsed.symbols)[len(self.states) :]
        read = [name for name in parsed.start_columns if name not in (*self.states, self.time)]
        by_row = self.steady or self._rows_are_runs(read)
        line, known, began = self._timeline(by_row, [n for n in (*inputs, *read) if n != self.time])
        layout = layout_of(columns, line, self.states, inputs, self.hold, self.doses)
        single = np.all(np.bincount(layout.line.run) == 1)
        if single and not self.steady and self.time not in self.starts:
            self.starts[self.time] = "0"
            parsed = self._parsed(rates, direct | self.observed)

        values, fitted_starts = self._start_values(
            layout, parsed.start_columns, known, began, direct
        )
        design = layout.design._replace(start_values=values)
        process = Process(parsed.template.formula, len(self.states), self.steady)
        cells = self._cells(layout, design, process, [*direct, *self.observed], fitted_starts)
        observables = [name for name, own in cells.items() if not np.isnan(own[line.rows]).all()]
        if not observables:
            raise InputError("nothing is measured after the starts: name a column in observe")
        parsed = self._parsed(rates, {n: (direct | self.observed)[n] for n in observables}, inputs)
        if self.steady:
            self._check_conserved(process, design, len(parsed.template.functions))
        observations = self._observations(layout, {name: cells[name] for name in observables})
        runs = layout.line.run[layout.line.node]
        keywords = self.keywords
        scopes = read_scopes(
            keywords.vary, keywords.random, parsed.template.names, columns, line.rows, runs
        )

        used = [name for name in (*observables, *inputs) if name != self.time]
        empty_cells, notes = special_cells({name: columns[name] for name in used})
        if line.kind != "numbers":
            origin = " from the earliest row" if line.kind == "dates" else ""
            notes += (f"The {line.kind} in {self.time!r} count in seconds{origin}.",)
        return ProcessTable(
            template=parsed.template,
            design=design,
            dataset=_dataset(design, observations, len(observables), single),
            fitted_starts=fitted_starts,
            scopes=scopes,
            states=tuple(self.states),
            observables=tuple(observables),
            symbols=parsed.symbols,
            start_columns=tuple(parsed.start_columns),
            unstated=len(self.states) + 1 - len(self.starts),
            doses=self.doses,
            time=self.time,
            steady=self.steady,
            by_row=by_row,
            experiment=self.experiment,
            hold=tuple(self.hold),
            readings={
                name: way
                for name, way in layout.readings.items()
                if not single and name != self.time
            },
            names=line.names,
            noise=keywords.sigma if observations.sigma is None else None,
            rows=len(line.rows),
            rows_left_out=len(line.cells) - len(line.rows),
            columns_left_out=self.left_out,
            lines_left_out=columns.lines_left_out,
            empty_cells=empty_cells,
            notes=columns.notes + notes + self.notes,
        )

    def _parsed(
        self, rates: dict[str, str], observed: dict[str, str], inputs: list[str] | None = None
    ) -> ProcessTemplate:
        texts = Texts(rates, observed, self.starts, self.keywords.define)
        return parse_process(texts, self.columns, inputs or self.inputs, self.time, self.roles)

    def _states(self) -> tuple[list[str], dict[str, str]]:
        """The states, and the equations of those that have one."""
        keywords = self.keywords
        named = [keywords.states] if isinstance(keywords.states, str) else keywords.states
        named = None if named is None else list(map(str, named))
        formula = keywords.formula
        if isinstance(formula, str) and named and len(named) == 1:
            formula = {named[0]: formula}
        if not isinstance(formula or {}, Mapping):
            raise InputError("formula must map each state to its equation, as in {'A': '-k*A'}")
        formula = formula or {}
        define = keywords.define if isinstance(keywords.define, Mapping) else {}
        starts = keywords.initial.values() if isinstance(keywords.initial, Mapping) else ()
        texts = [*formula.values(), *self.observed.values(), *define.values()]
        mentioned = mentioned_in(
            [*texts, *filter(is_formula, starts)] if self.observed or define else []
        )
        self._others = {*self.roles, *self.observed, *map(str, formula)}
        self._others |= {
            name for name in mentioned if name in self.columns and name.swapcase() in mentioned
        }
        rates = {
            state_named(name, self.columns, self._others): text for name, text in formula.items()
        }
        if named is not None:
            return list(
                dict.fromkeys(state_named(n, self.columns, self._others) for n in named)
            ), rates
        if rates or self.observed:
            return list(rates), rates
        read = mentioned_in(value for value in starts if is_formula(value))
        names = symbols(self.columns)
        free = {
            h: cells
            for h, cells in self.columns.items()
            if h not in self.roles and names[h] not in read
        }
        return default_states(free, self.left_out), rates

    def _state(self, name: object) -> str:
        state = state_named(name, self.columns, self._others)
        if state not in self.states:
            raise unknown("state", str(name), self.states)
        return state

    def _initial(self) -> tuple[dict[str, str], Any]:
        """The starts that are the same formula or number in every run, and a table of the rest."""
        initial = self.keywords.initial
        if not isinstance(initial, Mapping) or isinstance(initial, Table):
            return {}, initial
        labelled = [n for n in initial if self.experiment and matches(str(n), [self.experiment])]
        starts = {}
        rest = {}
        for name, value in initial.items():
            state = state_named(name, self.columns, self._others)
            if state not in self.states and matches(str(name), [self.time]):
                state = self.time
            if name in labelled or np.ndim(value) or (labelled and not is_formula(value)):
                rest[name] = value
            elif is_formula(value):
                starts[state if state == self.time else self._state(name)] = value
            elif state == self.time and not self.steady:
                cells = np.array([value])
                starts[state] = as_text(read_times_beside(state, cells, self.columns[state])[0])
            elif state in self.states and name in (state, symbols([state])[state]):
                number = numbers(f"the start of {name}", np.array([value]))[0]
                starts |= {state: as_text(number)} if np.isfinite(number) else {}
            else:
                rest[name] = value
        return starts, rest or None

    def _check_roles(self) -> None:
        if not self.states:
            raise InputError("there are no states: give each one's rate in formula")
        for name in self.rates.keys() - set(self.states):
            raise InputError(
                f"the formula has an equation for {name!r}, which is not among the states"
            )
        for name in (*self.states, *self.observed):
            if name in self.roles and name in self.columns:
                raise InputError(f"column {name!r} is measured, so it cannot have another role too")
        if self.time == self.experiment:
            raise InputError(f"column {self.time!r} cannot be both the time and the experiment")
        if self.steady and self.doses:
            raise InputError("doses need a time, which steady states do not have")
        for what, count, most in (
            ("states", len(self.states), MOST_STATES),
            ("inputs", len(self.inputs), MOST_INPUTS),
        ):
            if count > most:
                raise InputError(f"{count} {what} are too many; the most is {most}")
        rest = self.start_table
        if isinstance(rest, Mapping) and not any(map(np.ndim, rest.values())):
            for name in rest:
                if not matches(
                    without_unit(str(name)), [self.time, self.experiment or "", *self.states]
                ):
                    raise unknown("state", str(name), self.states)

    def _rows_are_runs(self, read: list[str]) -> bool:
        """With no column of runs: whether what the starts read is given anew on every row."""
        if self.experiment is not None:
            return False
        for name in read:
            values = numbers(name, self.columns[name])
            if (
                name not in self.observed
                and np.isfinite(values).mean() > 0.5
                and np.nanmax(values) > np.nanmin(values)
            ):
                self.notes += (f"Each row is a run of its own, as {name!r} differs between them.",)
                return True
        return False

    def _timeline(self, by_row: bool, needed: list[str]) -> tuple[Timeline, np.ndarray, np.ndarray]:
        """The rows in their runs, each run's known states at its start, and the time of that."""
        if by_row:
            line = timeline_of_rows(self.columns, None if self.steady else self.time, needed)
        else:
            line = timeline(self.columns, self.time, self.experiment)
        experiment = None if by_row else self.experiment
        line, known = with_starts(line, self.start_table, self.time, experiment, self.states)
        return line, known, line.t[np.flatnonzero(np.diff(line.run, prepend=-1))]

    def _start_values(
        self,
        layout: Layout,
        headers: list[str],
        known: np.ndarray,
        began: np.ndarray,
        direct: dict[str, str],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The start columns (runs, columns), and the size of each start that is to be fitted."""
        unstated = [name for name in (*self.states, self.time) if name not in self.starts]
        read = headers[: len(headers) - len(unstated)]
        values = [
            began if h == self.time else layout.start_column(h, self.columns[h]) for h in read
        ]
        fitted = np.zeros_like(known)
        for name in unstated:
            if name == self.time:
                values.append(began)
                continue
            state = self.states.index(name)
            start = known[:, state]
            if np.isnan(start).any():
                guess, size = self._guess(layout, name, name in direct)
                fitted[:, state] = size * np.isnan(start)
                start = np.where(np.isnan(start), guess, start)
            values.append(start)
        return np.reshape(values, (len(headers), len(began))).T, fitted

    def _guess(self, layout: Layout, state: str, direct: bool) -> tuple[np.ndarray, np.ndarray]:
        """A state's first reading in each run, and its size where that start is to be fitted."""
        line = layout.line
        runs = len(line.names)
        readings = np.full(len(line.rows), np.nan)
        if direct:
            readings = measurements(state, self.columns[state]).values[line.rows]
        given = np.isfinite(readings)
        if not given.any():
            if self.steady:
                return np.ones(runs), np.zeros(runs)
            cause = f"the state {state!r} has no readings of its own"
            if state not in self.columns:
                cause = str(unknown("column", state, self.columns))
            raise InputError(
                f"initial must give the start of {state!r}, as it is not measured: {cause}"
            )
        size = float(np.sqrt(np.mean(readings[given] ** 2))) or 1.0
        first = layout.first_values(state, self.columns[state], anywhere=True)
        typical = np.median(readings[given] if np.isnan(first).all() else first[~np.isnan(first)])
        guess = np.where(np.isnan(first), typical, first)
        if self.steady:
            is_amount = np.median(readings[given]) >= 0 and readings[given].min() > -size / 3
            return np.maximum(guess, SEED_SHARE * size) if is_amount else guess, np.zeros(runs)
        if len(line.t) == runs:
            raise InputError(
                f"each run has one sample, so initial must give the start of {state!r}"
            )
        # A column that is filled only where the runs start says what was put in.
        nodes = line.node[given]
        at_start = np.isin(nodes, layout.design.firsts).all()
        if self.time in self.starts:
            at_start &= {*map(as_text, line.t[nodes])} == {self.starts[self.time]}
        return guess, size * ~(at_start & ~np.isnan(first))

    def _cells(
        self,
        layout: Layout,
        design: Design,
        process: Process,
        headers: list[str],
        fitted: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Each measured column, without the cells that only restate a known start."""
        line = layout.line
        began = process.known_starts(design)[0]
        if not process.start_time.columns and (late := began > design.t[design.firsts]).any():
            raise InputError(
                f"the start of run {line.names[late.argmax()]!r} is after its first row"
            )
        if not headers:
            return {}
        Y = np.column_stack([measurements(name, self.columns[name]).values for name in headers])
        Y[np.isinf(Y) | copies_of(self.columns, headers)] = np.nan
        for header, values in zip(headers, Y[line.rows].T, strict=True):
            if header in self.observed and np.isnan(values).all():
                raise InputError(f"the observed column {header!r} has no values")
        readings = Observations.of_cells(Y[line.rows], line.node, rows=line.rows)
        restated = readings.subset(restates_start(process, design, readings, fitted > 0))
        Y[restated.row, restated.observable] = np.nan
        return dict(zip(headers, Y.T, strict=True))

    def _observations(self, layout: Layout, cells: dict[str, np.ndarray]) -> Observations:
        columns = self.columns
        rows = layout.line.rows
        check_sizes(
            {name: values[rows] for name, values in cells.items()} | {self.time: layout.line.t}
        )
        Y = np.column_stack(list(cells.values()))
        sigma = self.keywords.sigma
        if isinstance(sigma, Mapping):
            unseen = [name for name in self.states if name not in cells]
            sigma = {
                name: own for name, own in sigma.items() if name in cells or name not in unseen
            }
        given = sigmas_of(sigma, list(cells), columns, Y)
        censored = np.column_stack([measurements(name, columns[name]).censored for name in cells])
        return Observations.of_cells(
            Y[rows],
            points=layout.line.node,
            censored=censored[rows],
            rows=columns.positions(rows),
            sigma=None if given is None else given[rows],
        )

    def _check_conserved(self, process: Process, design: Design, functions: int) -> None:
        """Where the rates conserve a total, the steady state depends on the starts."""
        for state in np.flatnonzero(process.conserved(design, functions)):
            if self.states[state] not in self.starts and self.start_table is None:
                raise InputError(
                    f"the equations conserve a total, so the steady state depends on the start of "
                    f"{self.states[state]!r}; give that in initial"
                )


def _mapping(keyword: str, given: object, example: str) -> Mapping:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{keyword} must be a mapping, as in {example}")
    return given or {}


def _dataset(design: Design, observations: Observations, observables: int, single: bool) -> Dataset:
    """Runs of one sample are neighbours by their conditions, as a table's rows are."""
    conditions = np.vstack([design.inputs[:, :, 0].T, design.start_values[design.run].T, design.t])
    unknown_starts = np.full((design.runs, design.doses.shape[1]), np.nan)
    runs = Runs(design.t, design.run, design.inputs, design.doses.any(axis=1), unknown_starts)
    return Dataset(conditions, observations, observables, None if single else runs)
