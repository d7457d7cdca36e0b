"""What a result is made of: plain data, with one tree in each formula for each target or state.

`file_format` says under which key each field is saved, so a field can be renamed or added here.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxsr.certify.certificate import Certificate
from jaxsr.data.noise import Noise
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import pretty, python
from jaxsr.inference.uncertainty import Optimum, Uncertainty


class Source(NamedTuple):
    """What is kept of the table."""

    targets: tuple[str, ...]
    symbols: dict[str, str]  # each column's header and its name in formulas, in the trees' order
    offered: tuple[str, ...]  # the columns that were considered, used or not
    ranges: np.ndarray  # (columns, 2)
    rows: int
    rows_left_out: int
    columns_left_out: dict[str, str]  # and why
    lines_left_out: Mapping[str, int] = {}  # of the file, by reason, such as "comment"
    cells_read_as_empty: Mapping[str, int] = {}  # such as `<LOD`, by column
    censored_cells: int = 0  # such as `<0.02`, which are fitted as limits
    rows_searched: int | None = None  # if the search saw only a sample of the rows
    notes: tuple[str, ...] = ()  # sentences on anything else that was decided about the data
    units: Mapping[str, str] = {}  # of the columns, where given otherwise than in their headers

    @property
    def state_scales(self) -> np.ndarray:
        """For a system, the largest size of each state in the data; 1 if that is 0."""
        sizes = np.abs(self.ranges[: len(self.targets)]).max(axis=1)
        return np.where(sizes > 0, sizes, 1)

    def with_states(self, states: tuple[str, ...]) -> "Source":
        """For a system of other states under the same inputs."""
        headers = list(self.symbols)
        symbols = {
            name: self.symbols.get(name, name) for name in (*states, *headers[len(self.targets) :])
        }
        unseen = 0.0, self.state_scales.max()
        ranges = [self.ranges[headers.index(n)] if n in headers else unseen for n in symbols]
        return self._replace(
            targets=states, symbols=symbols, offered=tuple(symbols), ranges=np.array(ranges)
        )


class Finding(NamedTuple):
    """Something that the user should know of the answer."""

    kind: str  # for programs, such as "undetermined_constant"
    message: str  # a sentence, for people


class Scatter(NamedTuple):
    """How a random constant differs between the labels of a column."""

    column: str
    std: float
    relative: bool  # whether that and the deviations are of its logarithm
    deviations: dict[str, float]  # from the common value, by label
    # Theirs, as (labels, directions): first along the law's `spread`, and then each label's own.
    errors: np.ndarray | None = None


class Direction(NamedTuple):
    """One direction of a reaction. Each side maps its species to their coefficients."""

    reactants: Mapping[str, float]
    products: Mapping[str, float]


class Scheme(NamedTuple):
    """The reactions behind a system's equations."""

    species: tuple[str, ...]  # the system's states, in order
    hidden: tuple[str, ...]  # the last of those, which the search brought in
    steps: tuple[Direction, ...]
    # A tree for each step, and in a tank then the dilution rate and each species' feed. It has the
    # columns and the constants of the system's formula.
    rates: Formula
    factors: Mapping[str, float] = {}  # from a species' unit to that of the rates, if not 1
    conditions: Mapping[str, float] = {}  # each input at the start of the first run


class Law(NamedTuple):
    """The answer, and what is known of its constants."""

    formula: Formula
    names: list[str]  # of its constants
    functions: dict[str, Formula]  # what was found for a user's unknown functions
    merged: dict[str, int]  # a user's constants that were redundant, and the values they were given
    uncertainty: Uncertainty
    certificate: Certificate
    units: list[str | None] | None = None  # of its constants, if the columns have them
    findings: tuple[Finding, ...] = ()  # besides those that `result.findings` derives from numbers
    # The column of labels for each varied constant. `k` is then a column of the formula, after the
    # others, and its values are the constants `k[label]`.
    varied: Mapping[str, str] = {}
    random: Mapping[str, Scatter] = {}
    optima: tuple[Optimum, ...] = ()  # other constants that fit about as well
    bounds: np.ndarray | None = None  # (2, constants), within which they were fitted
    scheme: Scheme | None = None

    def with_findings(self, *findings: Finding) -> "Law":
        return self._replace(findings=(*self.findings, *findings))


class Outlier(NamedTuple):
    """A measurement that was set aside as a gross error."""

    row: int  # its position in the user's table, from 0
    column: str
    value: float
    fitted: float


class Quality(NamedTuple):
    """How well the answer fits, and how it was come by."""

    rss: float
    mae: float
    kind: str  # of the noise: constant, proportional, mixed (a share plus a floor) or given
    noise: Noise
    evaluations: int
    stopped: str
    outliers: tuple[Outlier, ...] = ()
    misfit: float = np.nan  # -2 log likelihood, up to a term that is the same for every formula
    absolute: bool = False  # whether the loss was absolute, and not squared


class Entry(NamedTuple):
    """A formula of the front."""

    formula: Formula
    size: int
    rss: float
    setup: Formula | None = None  # its own `Setup.formula`
    scheme: Scheme | None = None  # whose species may not be the answer's; see `source_of`


class Rival(NamedTuple):
    """A different law that the data cannot tell from the answer."""

    formula: Formula
    delta: float
    covariance: np.ndarray  # of its constants
    setup: Formula | None = None  # its own `Setup.formula`
    functions: Mapping[str, Formula] = {}  # what it has for the unknown functions of a setup
    name: str = ""  # if it is one of a user's candidates
    scheme: Scheme | None = None


class Ranked(NamedTuple):
    """One of a user's candidates. One that could not be fitted has an infinite delta."""

    name: str
    delta: float  # its score less the best one's, on the scale of chi-squared
    weight: float  # its probability, if one of the candidates is right
    equations: dict[str, str]
    constants: dict[str, float]
    error: str | None = None  # why it could not be fitted


class Alternatives(NamedTuple):
    """The other formulas worth showing."""

    front: list[Entry]
    rivals: list[Rival]
    ranking: tuple[Ranked, ...] = ()  # the best first

    @property
    def formulas(self) -> list[Formula]:
        """Those of the rivals, and then those of the front."""
        return [rival.formula for rival in self.rivals] + [entry.formula for entry in self.front]


class Validation(NamedTuple):
    """One run against the law integrated from that run's start, with a value for each state.

    Under a `Setup`, `rmse` has one for each observable.
    """

    name: str
    start: float
    initial: np.ndarray
    rmse: np.ndarray  # NaN for a state that the run has no value of
    known: tuple[int, ...] = ()  # the states whose start was given, and not fitted


class Setup(NamedTuple):
    """How a system was started, dosed and observed, where its states were not simply measured."""

    # A tree for each observable, each state's start, and the time of the start. Its columns are the
    # symbols and then the start columns, and it shares the law's constants.
    formula: Formula
    observables: tuple[str, ...]
    start_columns: tuple[str, ...]  # which are read from each run's first row
    start_ranges: np.ndarray  # (start columns, 2)
    unstated: int  # how many of those, the last, are starts that were given no formula
    doses: Mapping[str, str]  # the column of each dosed state
    largest_doses: Mapping[str, float]
    steady: bool  # whether each row is a steady state, so that the time is no column
    by_row: bool  # whether each row is a run
    ends: tuple[float, float]  # the earliest and the latest time at which a run ended


class Dynamics(NamedTuple):
    """What a differential equation's result has besides."""

    time: str
    experiment: str | None
    hold: tuple[str, ...]
    conditions: tuple[str, ...]  # the inputs that were constant within every run
    duration: float  # of a typical run,
    samples: int  # and its number of times
    runs: list[Validation]
    input_readings: Mapping[str, str] = {}  # "constant", "held", "spline", or some joined by "and"
    setup: Setup | None = None

    @property
    def held(self) -> tuple[str, ...]:
        """The inputs that kept their value until the next sample, as asked for or as recognised."""
        recognised = (
            name
            for name, reading in self.input_readings.items()
            if "held" in reading and "spline" not in reading
        )
        return tuple(dict.fromkeys([*self.hold, *recognised]))


class Record(NamedTuple):
    """All that a result says. This is what is printed, drawn and saved."""

    source: Source
    law: Law
    quality: Quality
    alternatives: Alternatives
    dynamics: Dynamics | None

    @property
    def setup(self) -> Setup | None:
        return self.dynamics.setup if self.dynamics else None

    @property
    def measured(self) -> tuple[str, ...]:
        """The columns that were fitted, for each of which the noise has an entry."""
        return self.setup.observables if self.setup else self.source.targets

    def with_answer(self, other: Rival | Entry) -> "Record":
        """The record as far as its columns and its setup go, if that mechanism were the answer."""
        dynamics = self.dynamics
        if dynamics and dynamics.setup and other.setup:
            dynamics = dynamics._replace(setup=dynamics.setup._replace(formula=other.setup))
        return self._replace(source=source_of(self.source, other), dynamics=dynamics)

    def with_constants(self, constants: np.ndarray) -> "Record":
        """The record as if its law had other constants, for what follows from them."""
        formula = self.law.formula._replace(constants=constants)
        return self._replace(law=self.law._replace(formula=formula))


def source_of(source: Source, other: Rival | Entry) -> Source:
    """The source as another law's formulas read it: a mechanism has hidden species of its own."""
    if other.scheme is None or other.scheme.species == source.targets:
        return source
    return source.with_states(other.scheme.species)


def equations(formula: Formula, source: Source) -> dict[str, str]:
    """Each target's right-hand side in Python syntax, at full precision."""
    names = list(source.symbols.values())
    sides = (python(each, names) for each in formula.each())
    return dict(zip(source.targets, sides, strict=True))


def readable_equations(formula: Formula, source: Source, dynamics: Dynamics | None) -> list[str]:
    """Each equation with its left side and a few digits, for people."""
    names = list(source.symbols.values())
    lefts = [f"d{source.symbols[name]}/dt" if dynamics else name for name in source.targets]
    rights = (pretty(each, names) for each in formula.each())
    return [f"{left} = {right}" for left, right in zip(lefts, rights, strict=True)]


def front_of(answer: Entry, loss: float, others: list[tuple[Entry, float]]) -> list[Entry]:
    """The answer, and each formula with a lower loss than all those of fewer nodes."""
    entries: list[Entry] = []
    least = np.inf
    ranked = sorted([(answer, loss), *others], key=lambda e: (e[0].size, e[0] is not answer, e[1]))
    for entry, its_loss in ranked:
        size_taken = bool(entries) and entries[-1].size == entry.size
        if entry is answer or (its_loss < least and not size_taken):
            least = min(least, its_loss)
            entries.append(entry)
    return entries
