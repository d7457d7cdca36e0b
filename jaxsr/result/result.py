"""The outcome of a search."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula, nodes_of
from jaxsr.expressions.printing import python, spreadsheet
from jaxsr.io.columns import columns_of, numbers
from jaxsr.io.names import find, matches
from jaxsr.result import exports, records
from jaxsr.result.description import describe
from jaxsr.result.records import Alternatives, Dynamics, Entry, Law, Quality, Record, Rival, Source
from jaxsr.result.summary import summary
from jaxsr.settings import SIMULATION_STEPS
from jaxsr.writing import replaced

if TYPE_CHECKING:
    from jaxsr.result.planning import Experiment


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
        rows: Any = None,
    ) -> None:
        self.source, self.law, self.quality, self.dynamics = source, law, quality, dynamics
        self._alternatives, self._rows = alternatives, rows
        self.targets, self.symbols, self.certificate = (
            source.targets,
            source.symbols,
            law.certificate,
        )
        self.rss, self.mae, self.noise = quality.rss, quality.mae, quality.kind
        self.evaluations, self.stopped = quality.evaluations, quality.stopped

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

    def written(self, formula: Formula) -> dict[str, str]:
        """The equations of a formula from `front` or `rivals`."""
        return records.equations(formula, self.source)

    def shown(self, formula: Formula) -> list[str]:
        """The same for people, with their left sides."""
        return records.readable_equations(formula, self.source, self.dynamics)

    def predict(self, table: Any, index: int | None = None) -> np.ndarray:
        """The law's value on each row; NaN where a cell that it needs is empty.

        A frame or a mapping needs only the columns that the law uses. An array holds the features
        in the table's order, with or without those that were left out. Several targets, or the
        states' rates, come as (rows, targets). `index` takes a formula of the front instead.
        """
        formula = self.law.formula if index is None else self._of_front(index)
        columns, headers, offered = columns_of(table), list(self.symbols), self.source.offered
        if not (isinstance(table, Mapping) or hasattr(table, "columns") or _is_record(table)):
            layouts = {len(headers): headers, len(offered): offered}
            if len(columns) not in layouts:
                raise InputError(
                    f"the array has {len(columns)} columns but the table had "
                    f"{len(offered)}: {', '.join(offered)}"
                )
            columns = dict(zip(layouts[len(columns)], columns.values(), strict=True))
        rows = len(next(iter(columns.values()), ()))
        needed = {i: find(headers[i], columns) for i in formula.columns}
        values = {i: numbers(name, columns[name]) for i, name in needed.items()}
        predicted = [each(values, rows) for each in formula.each()]
        return predicted[0] if self._single else np.column_stack(predicted)

    def simulate(
        self, t: Any, initial: Any, inputs: Any = None, *, max_steps: int = SIMULATION_STEPS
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
        from jaxsr.result.simulating import simulate

        return simulate(
            self.law.formula, self.source, self._dynamics(), t, initial, inputs, max_steps
        )

    def simulate_table(
        self, table: Any, *, max_steps: int = SIMULATION_STEPS
    ) -> dict[str, np.ndarray]:
        """Integrate each run of a table like the one that was fitted, from its first row."""
        from jaxsr.result.simulating import simulate_table

        return simulate_table(self.law.formula, self.source, self._dynamics(), table, max_steps)

    def next_experiment(self, ranges: Mapping[str, Any] | None = None) -> "Experiment | None":
        """The conditions that best separate the answer and its rivals; None if it has none.

        `ranges` has (lowest, highest), or one value, for any column; the others keep the data's
        range. For a differential equation a state's range is that of its start, and the time's
        range is the run's length.
        """
        from jaxsr.result.planning import plan

        if not self.rivals:
            return None
        answer = Rival(self.law.formula, 0.0, self.law.uncertainty.covariance)
        return plan([answer, *self.rivals], self.source, self.quality.noise, self.dynamics, ranges)

    def sympy(self) -> Any:
        """The law as a SymPy expression in the names of `symbols`; a dict for a system."""
        return self._each(exports.to_sympy)

    def latex(self, digits: int = 4) -> str:
        """The law's right-hand side in LaTeX; aligned equations for a system."""
        laws = self._each(partial(exports.to_latex, digits=digits))
        if self._single:
            return laws
        sides = [self.symbols.get(target, target) for target in self.targets]
        return exports.aligned(sides, list(laws.values()), rates=self.dynamics is not None)

    def jax(self) -> Any:
        """The law as a pytree of its constants, to call on a (rows, features) array."""
        import jax.numpy as jnp

        from jaxsr.result.jax_model import Model

        formula, count = self.law.formula, len(self.symbols)
        layouts = (count, tuple(range(count))), (len(self.source.offered), tuple(self._places))
        constants = {name: jnp.asarray(value, float) for name, value in self.constants.items()}
        nodes = tuple(nodes_of(formula.tree))
        return Model(
            constants, tuple(constants), nodes, formula.numbers, layouts[::-1], self._single
        )

    def numpy(self) -> Callable[[Any], np.ndarray]:
        """A function of a (rows, features) array. Its `source` is the same as code to paste."""

        def law(X: Any) -> np.ndarray:
            return self.predict(np.asarray(X, float))

        symbols = list(self.symbols.values())
        law.source = exports.to_source(self.law.formula, symbols, self._places, self._single)  # type: ignore[attr-defined]
        return law

    def pyomo(self, variables: Any = None, /, **named: Any) -> Any:
        """The law as a Pyomo expression in your variables, given by column name or in order."""
        own = exports.by_column(
            self.law.formula, self.symbols, named if variables is None else variables
        )
        return self._each(lambda formula, _: exports.to_pyomo(formula, own))

    def excel(self, cells: Any = None) -> Any:
        """The law as a spreadsheet's formula. By default the features are in A2, B2, ..."""
        cells = [f"{exports.column_letters(k)}2" for k in self._places] if cells is None else cells
        own = list(map(exports.cell, exports.by_column(self.law.formula, self.symbols, cells)))
        return self._each(lambda formula, _: spreadsheet(formula, own))

    def plot(self, table: Any = None) -> Any:
        """A Matplotlib figure of the fit. A loaded result has no rows, so give it `table`."""
        from matplotlib import pyplot

        from jaxsr.result.plots import draw

        return draw(self, self.with_table(table)._rows, pyplot.figure())

    def report(self, path: str | Path, table: Any = None, ranges: Any = None) -> None:
        """Write one HTML page with the law, its proof, rivals, next experiment and plots."""
        from jaxsr.result.report import page

        with replaced(path) as file:
            file.write_text(page(self, self.with_table(table)._rows, ranges), "utf-8")

    def with_table(self, table: Any) -> "Result":
        """The same result with the rows of a table for its plots."""
        from jaxsr.result.plots import rows_from

        rows = self._rows if table is None else rows_from(self, table)
        return Result(self.source, self.law, self.quality, self._alternatives, self.dynamics, rows)

    def compacted(self) -> "Result":
        """The same result without the table's rows, for keeping by the thousand."""
        return Result.from_record(self.record)

    def renamed(self, target: str, symbols: Mapping[str, str]) -> list[str]:
        """Its formulas for `target` in another table's symbols, if that has their columns."""
        if len(self.targets) > 1 and not matches(target, self.targets):
            return []
        place = self.targets.index(find(target, self.targets)) if len(self.targets) > 1 else 0
        names = [symbols[found[0]] if (found := matches(h, symbols)) else "" for h in self.symbols]
        laws = [
            f.each()[place]
            for f in (self.law.formula, *(e[0] for e in (*self.rivals, *self.front)))
        ]
        missing = [[k for k in f.columns if not names[k]] for f in laws]
        if missing[0]:
            raise InputError(
                f"the earlier law needs {[*self.symbols][missing[0][0]]!r}, "
                "which is no feature here"
            )
        return [python(law, names) for law, lacks in zip(laws, missing, strict=True) if not lacks]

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
        return "\n".join(self.shown(self.law.formula))

    def __str__(self) -> str:
        return summary(self.record)

    def _repr_html_(self) -> str:
        from jaxsr.result.report import fragment

        return fragment(self)

    @property
    def _places(self) -> list[int]:
        """Where each symbol's column is among those that were offered."""
        return list(map(self.source.offered.index, self.symbols))

    @property
    def _single(self) -> bool:
        return len(self.targets) == 1 and self.dynamics is None

    def _each(self, export: Callable[[Formula, list[str]], Any]) -> Any:
        laws = [export(each, list(self.symbols.values())) for each in self.law.formula.each()]
        return laws[0] if self._single else dict(zip(self.targets, laws, strict=True))

    def _of_front(self, index: int) -> Formula:
        if index not in range(-len(self.front), len(self.front)):
            raise InputError(f"index must be from 0 to {len(self.front) - 1}, not {index!r}")
        return self.front[index].formula

    def _dynamics(self) -> Dynamics:
        if self.dynamics is None:
            raise InputError("this law is not a differential equation; use predict")
        return self.dynamics


def _is_record(table: Any) -> bool:
    return bool(getattr(getattr(table, "dtype", None), "names", None))
