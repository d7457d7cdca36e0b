"""An experiment's keywords as the roles of a table's columns, and which route they call for."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.io.cells import measurements, numbers
from jaxsr.io.columns import Table
from jaxsr.io.definitions import as_text
from jaxsr.io.experiments import MOST_INPUTS, MOST_STATES, default_states, sigma_columns
from jaxsr.io.names import find, listed, matches, symbols, unused, without_unit
from jaxsr.io.process_formulas import is_formula, mentioned_in, state_named
from jaxsr.io.timelines import timeline
from jaxsr.io.times import read_times, read_times_beside

FEWEST_TIMES = 3  # of a state in a run, for its course to be known without the equations
FOLLOWED_SHARE = 1 / 3  # of the runs, in which each state's course has to be known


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


class Roles:
    """What the keywords make of each column. A state goes by its header, if it has one.

    Attributes:
        rates: The equations of the states that have one.
        starts: Those that are one formula or number for all runs, by state or by the time's header.
        start_table: Any other starts, as `with_starts` reads them.
        named: The columns that have a role other than being measured.
    """

    def __init__(self, columns: Table, keywords: ProcessKeywords) -> None:
        self.columns = columns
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
        self.named = {self.time, *self.inputs, *dosed, *labelling}
        self.named |= {*filter(None, [self.experiment]), *sigma_columns(keywords.sigma, columns)}
        self.left_out = dict(columns.columns_left_out)

        states = [keywords.states] if isinstance(keywords.states, str) else keywords.states
        states = None if states is None else list(map(str, states))
        formula = _equations(keywords.formula, states)
        define = keywords.define if isinstance(keywords.define, Mapping) else {}
        initial = keywords.initial if isinstance(keywords.initial, Mapping) else {}
        started = mentioned_in(filter(is_formula, initial.values()))
        self._mentioned = started | mentioned_in(
            [*formula.values(), *observe.values(), *define.values()]
        )
        # A name that differs from one of these only in case is something else.
        self._distinct = {*self.named, *self.observed, *map(str, formula)}
        self._distinct |= {name for name in self._mentioned if name.swapcase() in self._mentioned}

        self.rates = {self._header(name): text for name, text in formula.items()}
        self.states = list(dict.fromkeys(map(self._header, states or ())) or self.rates)
        if states is None and not (self.rates or self.observed):
            free = (h for h, name in symbols(columns).items() if name not in started)
            candidates = {header: columns[header] for header in free if header not in self.named}
            self.states = default_states(candidates, self.left_out)
        self.doses = dict(zip(map(self._state, doses), dosed, strict=True))
        self.starts: dict[str, str] = {}
        self.start_table = self._read_initial(keywords.initial)

    def differing_by_row(self) -> str | None:
        """With no column of runs: a condition that shows each row to be a run of its own.

        That is one which the starts read, or any other if the rows cannot be one series in time.
        Every state has to have a start then.
        """
        if self.experiment or self.steady or self.doses or self.start_table is not None:
            return None
        if not self.starts.keys() >= set(self.states):
            return None
        names = symbols(self.columns)
        measured = {self.time, *self.states, *self.observed}
        used = (h for h in self.columns if names[h] in self._mentioned or h in self.inputs)
        steps = np.diff(read_times(self.time, self.columns[self.time]).t)
        read = mentioned_in(self.starts.values())
        for header in (header for header in used if header not in measured):
            changes = np.abs(np.diff(numbers(header, self.columns[header]))) > 0
            is_series = not np.any((steps < 0) | (changes & (steps == 0)))
            moves_in_runs = np.any(changes & (steps > 0)) and np.mean(steps > 0) > 3 / 4
            if changes.any() and (names[header] in read or not (is_series or moves_in_runs)):
                return header
        return None

    def check(self) -> None:
        if not self.states:
            raise InputError("there are no states: give each one's rate in formula")
        for name in self.rates.keys() - set(self.states):
            raise InputError(
                f"the formula has an equation for {name!r}, which is not among the states"
            )
        for name in self.named & {*self.states, *self.observed} & self.columns.keys():
            raise InputError(f"column {name!r} is measured, so it cannot have another role too")
        if self.time == self.experiment:
            raise InputError(f"column {self.time!r} cannot be both the time and the experiment")
        if self.steady and self.doses:
            raise InputError("doses need a time, which steady states do not have")
        if len(self.states) > MOST_STATES:
            raise InputError(f"{len(self.states)} states are too many; the most is {MOST_STATES}")
        if len(self.inputs) > MOST_INPUTS:
            raise InputError(f"{len(self.inputs)} inputs are too many; the most is {MOST_INPUTS}")
        rest = self.start_table
        if isinstance(rest, Mapping) and not any(map(np.ndim, rest.values())):
            for name in map(str, rest):
                if not matches(without_unit(name), [*self.named, *self.states]):
                    raise unknown("state", name, self.states)

    def _header(self, name: object) -> str:
        return state_named(name, self.columns, self._distinct)

    def _state(self, name: object) -> str:
        state = self._header(name)
        if state not in self.states:
            raise unknown("state", str(name), self.states)
        return state

    def _read_initial(self, initial: Any) -> Any:
        """Fill `starts`, and return what is left for a table of starts."""
        if not isinstance(initial, Mapping) or isinstance(initial, Table):
            return initial
        by_run = any(self.experiment and matches(str(name), [self.experiment]) for name in initial)
        rest = {}
        for name, value in initial.items():
            header = self._header(name)
            is_time = header not in self.states and bool(matches(str(name), [self.time]))
            is_label = self.experiment and matches(str(name), [self.experiment])
            if is_formula(value) and not is_label:
                self.starts[self.time if is_time else self._state(name)] = value
            elif by_run or np.ndim(value):
                rest[name] = value
            elif is_time and not self.steady:
                cells = np.array([value])
                self._start_at(
                    self.time, read_times_beside(self.time, cells, self.columns[self.time])
                )
            elif header in self.states and name in (header, symbols([header])[header]):
                self._start_at(header, numbers(f"the start of {name}", np.array([value])))
            else:  # such as a start in another unit
                rest[name] = value
        return rest or None

    def _start_at(self, header: str, value: np.ndarray) -> None:
        if np.isfinite(value[0]):
            self.starts[header] = as_text(value[0])


def needs_process(columns: Table, keywords: ProcessKeywords) -> bool:
    """Whether the states are not all measured, often enough, in plain runs."""
    if keywords.time is None or any(
        [keywords.observe, keywords.doses, keywords.vary, keywords.random]
    ):
        return True
    roles = Roles(columns, keywords)
    if any(map(is_formula, roles.starts.values())) or not columns.keys() >= set(roles.states):
        return True
    if not roles.states:
        return False
    if roles.differing_by_row():
        return True
    line = timeline(columns, roles.time, roles.experiment)
    if roles.experiment and len(line.t) == len(line.names):
        return True

    def is_followed(state: str) -> bool:
        given = ~np.isnan(measurements(state, columns[state]).values[line.rows])
        times = np.bincount(line.run[np.unique(line.node[given])], minlength=len(line.names))
        return bool(np.mean(times >= FEWEST_TIMES) >= FOLLOWED_SHARE)

    return bool(keywords.formula) and not all(map(is_followed, roles.states))


def _equations(formula: object, states: Collection[str] | None) -> Mapping:
    if isinstance(formula, str) and states and len(states) == 1:
        return dict.fromkeys(states, formula)
    if not isinstance(formula, Mapping | None):
        raise InputError("formula must map each state to its equation, as in {'A': '-k*A'}")
    return formula or {}


def _mapping(keyword: str, given: object, example: str) -> Mapping:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{keyword} must be a mapping, as in {example}")
    return given or {}
