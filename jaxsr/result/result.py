"""The outcome of a search."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxsr.errors import InputError, SimulationError
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import python, spreadsheet
from jaxsr.io.names import find, matches
from jaxsr.result import (
    bands,
    curves,
    exports,
    labelled,
    planning,
    processes,
    records,
    schemes,
    scopes,
    simulating,
    tables,
)
from jaxsr.result.description import describe
from jaxsr.result.extrapolation import warn_outside
from jaxsr.result.findings import findings_of
from jaxsr.result.planning import Experiment, Ranges
from jaxsr.result.records import (
    Alternatives,
    Dynamics,
    Entry,
    Finding,
    Law,
    Quality,
    Record,
    Rival,
    Source,
)
from jaxsr.result.simulating import ByNameOrOrder
from jaxsr.result.summary import law_lines, summary
from jaxsr.result.tables import TableLike
from jaxsr.settings import SIMULATION_STEPS
from jaxsr.writing import is_same_file, replaced

# These libraries are slow to load, so each method imports the one that it needs.
if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from sympy import Expr

    from jaxsr.inference.local_fit import LocalFit
    from jaxsr.result.jax_model import Model

Export = TypeVar("Export")


class Result:
    """The law that was found, how well it fits, and what was proved of it.

    Attributes:
        targets: The columns that it explains, or the states whose rates it gives.
        symbols: Each column's header, and the name that formulas use for it.
        rss, mae: The residual sum of squares and the mean absolute error, in the targets' units.
        noise: "constant", "proportional", "mixed" (a share plus a floor), or "given" by a sigma.
        certificate: Its `status`, `loss`, `lower_bound`, `gap`, `box` and `solver`.
        evaluations: How many structures had their constants fitted.
        stopped: "converged", "time_limit", "max_evaluations" or "interrupted".
    """

    def __init__(
        self,
        source: Source,
        law: Law,
        quality: Quality,
        alternatives: Alternatives | Callable[[], Alternatives],
        dynamics: Dynamics | None = None,
        rows: curves.Rows | None = None,
        local_fit: "LocalFit | None" = None,
    ) -> None:
        self.source = source
        self.law = law
        self.quality = quality
        self.dynamics = dynamics
        self.targets = source.targets
        self.symbols = source.symbols
        self.certificate = law.certificate
        self.rss = quality.rss
        self.mae = quality.mae
        self.noise = quality.kind
        self.evaluations = quality.evaluations
        self.stopped = quality.stopped
        self._alternatives = alternatives
        self._rows = rows  # for plots
        self.local_fit = local_fit  # for profiles

    @classmethod
    def from_record(cls, record: Record) -> "Result":
        """The result that says what the record does. It has no rows."""
        return cls(record.source, record.law, record.quality, record.alternatives, record.dynamics)

    @property
    def record(self) -> Record:
        """All that it says, as plain data."""
        return Record(self.source, self.law, self.quality, self.alternatives, self.dynamics)

    @property
    def target(self) -> str:
        """The only target or state."""
        if len(self.targets) > 1:
            raise InputError(f"there are several equations, for {', '.join(self.targets)}")
        return self.targets[0]

    @property
    def equation(self) -> str:
        """The only one of `equations`."""
        return self.equations[self.target]

    @property
    def equations(self) -> dict[str, str]:
        """Each right-hand side in Python syntax, at full precision."""
        return self.written(self.law.formula)

    @property
    def constants(self) -> dict[str, float]:
        """The independent constants: a formula's own by name, and then c1, c2, ... as written."""
        return dict(zip(self.law.names, self.law.formula.constants.tolist(), strict=True))

    @cached_property
    def alternatives(self) -> Alternatives:
        """The front and the rivals, which are tidied and compared only when first asked for."""
        return self._alternatives() if callable(self._alternatives) else self._alternatives

    @property
    def front(self) -> list[Entry]:
        """The answer, and each formula that fits better than all those of fewer nodes."""
        return self.alternatives.front

    @property
    def rivals(self) -> list[Rival]:
        """Different laws that the data cannot tell from the answer, the closest first."""
        return self.alternatives.rivals

    @property
    def findings(self) -> list[Finding]:
        """What the user should know, each with a `kind` and a `message`."""
        return findings_of(self.record)

    def written(self, formula: Formula) -> dict[str, str]:
        """The equations of a formula from `front` or `rivals`."""
        return records.equations(formula, self._source_of(formula))

    def shown(self, formula: Formula) -> list[str]:
        """The same for people, with their left sides."""
        return records.readable_equations(formula, self._source_of(formula), self.dynamics)

    def predict(self, table: TableLike, index: int | None = None) -> np.ndarray:
        """The law's value on each row; NaN where a cell that it needs is empty.

        A frame, a mapping or a file needs only the columns that the law uses; one in another unit
        is converted. An array holds the features in the table's order, with or without those that
        were left out. Several targets, or the states' rates, come as (rows, targets). `index` takes
        a formula of the front instead. Leaving the data's range gives an `ExtrapolationWarning`.
        """
        formula = self.law.formula if index is None else self._of_front(index)
        return self._evaluated(formula, self._read(table, formula))

    def band(
        self, table: TableLike, level: float = 0.95, noise: bool = False
    ) -> tuple[np.ndarray, np.ndarray] | tuple[bands.Simulated, bands.Simulated]:
        """The low and high edges between which the true law lies, with that probability.

        Each is shaped like `predict`'s values, or for a system like `simulate_table`'s, whose
        starts are taken as exact. With `noise` the band covers new measurements instead.
        """
        bands.check_level(level)
        if self.dynamics is not None:
            runs = tables.read(table, tables.leading(self._answer))

            def simulate(record: Record) -> bands.Simulated:
                return Result.from_record(record).simulate_table(runs)

            return bands.of_runs(self._answer, simulate, level, noise, runs)
        rows = self._read(table, self.law.formula)
        values = self._evaluated(self.law.formula, rows)
        margins = bands.of_rows(self._answer, rows, level, new_labels=noise)
        if noise:
            by_target = values.reshape(margins.shape)
            margins = np.hypot(margins, bands.of_noise(self._answer, by_target, level))
        margins = margins.reshape(values.shape)
        return values - margins, values + margins

    def profile(
        self, name: str, table: TableLike = None, sigma: object = None
    ) -> dict[str, np.ndarray]:
        """A constant's profile likelihood, as columns of equal length.

        They are its values, `delta`, and the other constants as refitted at each. `delta` is how
        much worse the fit is, on the scale of chi-squared; the 95% interval ends at about 4. A
        loaded result has no rows, so give it the `table` that was fitted, and any `sigma` it had.
        """
        from jaxsr.result import profiling

        place = profiling.place_of(name, self._answer)
        fit = self.local_fit if table is None else None
        fit = fit or profiling.local_fit(self.record, table, sigma)
        return profiling.profile_table(fit, self.law.names, place)

    def simulate(
        self,
        t: ArrayLike,
        initial: ByNameOrOrder,
        inputs: ByNameOrOrder = None,
        *,
        max_steps: int = SIMULATION_STEPS,
    ) -> np.ndarray:
        """Integrate a differential equation. The result is (times, states).

        Args:
            t: The times, in order. The first is the start.
            initial: The states there, by name or in order.
            inputs: By name or in order; each a number, a value for each time, or a function of
                time.
            max_steps: The solver's budget. A stiff system gets an implicit solver by itself.

        Raises:
            SimulationError: With the time at which the solution blew up or the steps ran out.
        """
        if isinstance(inputs, Mapping):
            inputs = scopes.with_labelled(inputs, self.law)
        return simulating.simulate(self._system(), t, initial, inputs, max_steps)

    def simulate_table(
        self, table: TableLike, *, max_steps: int = SIMULATION_STEPS
    ) -> dict[str, np.ndarray]:
        """Integrate each run of a table like the one that was fitted, from its first row.

        A model with starts, doses or observed columns uses those, and gives those columns too.
        """
        if self.dynamics and self.dynamics.setup:
            return processes.simulate_table(self.record, table, max_steps)
        return simulating.simulate_table(self._system(), table, max_steps)

    def next_experiment(self, ranges: Ranges | None = None) -> Experiment | None:
        """The conditions that best separate the answer and its rivals, or narrow its constants.

        It is None if there are neither. `ranges` has (lowest, highest), or one value, for any
        column; the others keep the data's range. For a differential equation a state's range is
        that of its start, and the time's range is the run's length.
        """
        record = schemes.for_planning(self.record) if self.law.scheme else self.record
        return planning.plan(record, ranges)

    def sympy(self) -> "Expr | dict[str, Expr]":
        """The law as a SymPy expression in the names of `symbols`; a dict for a system."""
        return self._each(partial(exports.to_sympy, names=self._names))

    def latex(self, digits: int = 4) -> str:
        """The law's right-hand side in LaTeX; aligned equations for a system."""
        laws = [exports.to_latex(each, self._names, digits) for each in self.law.formula.each()]
        if self._single:
            return laws[0]
        sides = [self.symbols.get(target, target) for target in self.targets]
        return exports.aligned(sides, laws, rates=self.dynamics is not None)

    def jax(self) -> "Model":
        """The law as a pytree of its constants, to call on a (rows, features) array."""
        from jaxsr.result.jax_model import model_of

        return model_of(self.law, self._places, len(self.source.offered), self._single)

    def numpy(self) -> Callable[[ArrayLike], np.ndarray]:
        """A function of a (rows, features) array. Its `source` is the same as code to paste."""

        def law(X: ArrayLike) -> np.ndarray:
            formula = self.law.formula
            rows = labelled.read_rows(np.asarray(X, float), formula, self.law, self.source)
            return self._evaluated(formula, rows)

        source = exports.to_source(self.law.formula, self._names, self._places, self._single)
        law.source = source  # type: ignore[attr-defined]
        return law

    def pyomo(self, variables: ByNameOrOrder = None, /, **named: object) -> Any:
        """The law as a Pyomo expression in your variables, given by column name or in order."""
        given = named if variables is None else variables
        own = exports.by_column(self.law.formula, self.source, given)
        return self._each(partial(exports.to_pyomo, variables=own))

    def excel(self, cells: Mapping[str, str] | Sequence[str] | None = None) -> str | dict[str, str]:
        """The law as a spreadsheet's formula. By default the features are in A2, B2, ..."""
        if cells is None:
            cells = [f"{exports.column_letters(place)}2" for place in self._places]
        own = list(map(exports.cell, exports.by_column(self.law.formula, self.source, cells)))
        return self._each(partial(spreadsheet, cells=own))

    def sbml(self) -> str:
        """A mechanism as an SBML document, with named constants and the first run's start."""
        from jaxsr.result.sbml import to_sbml

        return to_sbml(self.record)

    def plot(self, table: TableLike = None) -> "Figure":
        """A Matplotlib figure of the fit. A loaded result has no rows, so give it `table`."""
        from matplotlib import pyplot

        from jaxsr.result.plots import draw

        rows = self._rows_of(table)
        return draw(self.record, rows, pyplot.figure())

    def report(
        self, path: str | Path, table: TableLike = None, ranges: Ranges | None = None
    ) -> None:
        """Write one HTML page with the law, its proof, rivals, next experiment and plots."""
        from jaxsr.result.report import page

        if isinstance(table, str | PathLike) and is_same_file(Path(path), Path(table)):
            raise InputError(f"will not write over {path}, which is the table")
        plan = None
        with suppress(SimulationError):
            plan = self.next_experiment(ranges)
        text = page(self.record, self._rows_of(table), plan)
        with replaced(path) as file:
            file.write_text(text, "utf-8")

    def with_table(self, table: TableLike) -> "Result":
        """The same result with the rows of a table for its plots."""
        rows = self._rows_of(table)
        parts = self.source, self.law, self.quality, self._alternatives, self.dynamics
        return Result(*parts, rows, self.local_fit)

    def revised(
        self,
        law: Law | None = None,
        alternatives: Alternatives | None = None,
        source: Source | None = None,
        quality: Quality | None = None,
    ) -> "Result":
        """The same fit, with other parts in the place of its own."""
        return Result(
            source or self.source,
            law or self.law,
            quality or self.quality,
            alternatives or self._alternatives,
            self.dynamics,
            self._rows,
            self.local_fit,
        )

    def compacted(self) -> "Result":
        """The same result without the table's rows, for keeping by the thousand."""
        return Result.from_record(self.record)

    def renamed(self, target: str, symbols: Mapping[str, str]) -> list[str]:
        """Its formulas for `target` in another table's symbols, if that has their columns."""
        if len(self.targets) > 1 and not matches(target, self.targets):
            return []
        place = self.targets.index(find(target, self.targets)) if len(self.targets) > 1 else 0
        names = [symbols[found[0]] if (found := matches(h, symbols)) else "" for h in self.symbols]
        formulas = [self.law.formula, *self.alternatives.formulas]
        formulas = [each for each in formulas if self._source_of(each) is self.source]
        laws = [formula.each()[place] for formula in formulas]
        for column in laws[0].columns:
            if not names[column]:
                header = list(self.symbols)[column]
                raise InputError(f"the earlier law needs {header!r}, which is no feature here")
        return [python(law, names) for law in laws if all(names[k] for k in law.columns)]

    def save(self, path: str | Path) -> None:
        """Write the result as JSON, for `jaxsr.load`. The table's rows are not in it."""
        from jaxsr.result.file_format import encode

        text = json.dumps(encode(self.record), indent=1, allow_nan=False)
        with replaced(path) as file:
            file.write_text(text + "\n", "utf-8")

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain data, as `--json` prints it."""
        return describe(self.record)

    def __repr__(self) -> str:
        return "\n".join(
            law_lines(self.record) if self.law.scheme else self.shown(self.law.formula)
        )

    def __str__(self) -> str:
        return summary(self.record)

    def _repr_html_(self) -> str:
        from jaxsr.result.report import fragment

        return fragment(self.record)

    @property
    def _answer(self) -> Record:
        """The record without the alternatives, which take time to work out."""
        return Record(self.source, self.law, self.quality, Alternatives([], []), self.dynamics)

    @property
    def _names(self) -> list[str]:
        return list(self.symbols.values())

    @property
    def _places(self) -> list[int]:
        """Where each symbol's column is among those that were offered."""
        return list(map(self.source.offered.index, self.symbols))

    @property
    def _single(self) -> bool:
        return len(self.targets) == 1 and self.dynamics is None

    def _each(self, export: Callable[[Formula], Export]) -> Export | dict[str, Export]:
        """The export of the only equation, or of each by its target."""
        laws = list(map(export, self.law.formula.each()))
        return laws[0] if self._single else dict(zip(self.targets, laws, strict=True))

    def _read(self, table: TableLike, formula: Formula) -> labelled.LawRows:
        """What a formula needs of a table, with a warning if that is outside the data's range."""
        source = self._source_of(formula)
        rows = labelled.read_rows(table, formula, self.law, source)
        headers = list(source.symbols)
        warn_outside({headers[k]: values for k, values in rows.columns.items()}, self._answer)
        return rows

    def _evaluated(self, formula: Formula, rows: labelled.LawRows) -> np.ndarray:
        values = labelled.evaluated(formula, self.law, self._source_of(formula), rows)
        return values[:, 0] if self._single else values

    def _source_of(self, formula: Formula) -> Source:
        """Another mechanism may have other hidden species than the answer."""
        others: list[Rival | Entry] = [*self.rivals, *self.front] if self.law.scheme else []
        own = [other for other in others if other.formula is formula]
        return records.source_of(self.source, own[0]) if own else self.source

    def _rows_of(self, table: TableLike) -> curves.Rows | None:
        if table is not None and self.dynamics and self.dynamics.setup:
            return processes.read(self.record, table, measured=True)[2]
        return self._rows if table is None else curves.rows_of(table, self._answer)

    def _of_front(self, index: int) -> Formula:
        if index not in range(-len(self.front), len(self.front)):
            raise InputError(f"index must be from 0 to {len(self.front) - 1}, not {index!r}")
        return self.front[index].formula

    def _system(self) -> simulating.System:
        if self.dynamics is None:
            raise InputError("this law is not a differential equation; use predict")
        return simulating.System(self.law.formula, self.source, self.dynamics, self._answer)
