"""The outcome of a search."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxsr.certify.certificate import Certificate
from jaxsr.errors import InputError
from jaxsr.fitting.uncertainty import Uncertainty
from jaxsr.results.printing import pretty, python
from jaxsr.results.summary import summary
from jaxsr.tables.columns import columns_of, numbers
from jaxsr.tables.names import find
from jaxsr.tables.selection import Selection
from jaxsr.trees.operators import VARIABLE
from jaxsr.trees.postfix import Formula, compute


class Entry(NamedTuple):
    """A formula of the front."""

    formula: Formula
    size: int
    rss: float


class Law(NamedTuple):
    """The answer, and what is known of its constants."""

    formula: Formula
    names: list[str]  # of its constants
    functions: dict[str, Formula]  # what was found for a user's unknown functions
    merged: dict[str, int]  # a user's constants that were redundant, and the values they were given
    uncertainty: Uncertainty
    certificate: Certificate


class Search(NamedTuple):
    """How the answer was come by."""

    others: Sequence[Formula]  # the other finalists
    losses: Sequence[float]  # what the answer and each of them minimised
    proportional: bool
    evaluations: int
    stopped: str


class Result:
    """The law that was found, how well it fits, and what was proved of it.

    Attributes:
        target: The name of the column that it explains.
        symbols: Each feature's header, and the name that formulas use for it.
        rss, mae: The residual sum of squares and the mean absolute error, in the target's units.
        noise: "constant" or "proportional", or "given" for a sigma of each row.
        certificate: Its `status`, `loss`, `lower_bound`, `gap`, `box` and `solver`.
        evaluations: How many structures had their constants fitted.
        stopped: "converged", "time_limit", "max_evaluations" or "interrupted".
    """

    def __init__(self, data: Selection, law: Law, search: Search) -> None:
        self._data, self._law, self._search = data, law, search
        self._formula, self._names = law.formula, list(data.symbols.values())
        self.target, self.symbols, self.certificate = data.target, data.symbols, law.certificate
        self.evaluations, self.stopped = search.evaluations, search.stopped
        self.noise = "proportional" if search.proportional else "constant"
        if isinstance(data.sigma, np.ndarray):
            self.noise = "given"
        residuals = self._residuals(self._formula)
        self.rss, self.mae = float(residuals @ residuals), float(np.abs(residuals).mean())

    @property
    def equation(self) -> str:
        """The law's right-hand side in Python syntax, at full precision."""
        return python(self._formula, self._names)

    @property
    def constants(self) -> dict[str, float]:
        """The independent constants: a formula's own by name, and then c1, c2, ... as written."""
        return dict(zip(self._law.names, self._formula.constants.tolist(), strict=True))

    @cached_property
    def front(self) -> list[Entry]:
        """The answer, and each formula that fits better than all those of fewer nodes."""
        formulas, losses = [self._formula, *self._search.others], self._search.losses
        sizes = [formula.size for formula in formulas]
        entries: list[Entry] = []
        best = np.inf
        for i in sorted(range(len(sizes)), key=lambda i: (sizes[i], i > 0, losses[i])):
            if i == 0 or (losses[i] < best and not (entries and entries[-1].size == sizes[i])):
                residuals, best = self._residuals(formulas[i]), min(best, losses[i])
                entries.append(Entry(formulas[i], sizes[i], float(residuals @ residuals)))
        return entries

    def predict(self, table: Any) -> np.ndarray:
        """The law's value on each row; NaN where a cell that it needs is empty.

        A frame or a mapping needs only the columns that the law uses. An array holds the features
        in the table's order, with or without those that were left out.
        """
        columns, headers = columns_of(table), list(self.symbols)
        if not (isinstance(table, Mapping) or hasattr(table, "columns") or _is_record(table)):
            layouts = {len(headers): headers, len(self._data.offered): self._data.offered}
            if len(columns) not in layouts:
                raise InputError(
                    f"the array has {len(columns)} columns but the table had "
                    f"{len(self._data.offered)}: {', '.join(self._data.offered)}"
                )
            columns = dict(zip(layouts[len(columns)], columns.values(), strict=True))
        tree = self._formula.tree
        needed = {int(i): find(headers[i], columns) for i in tree.arg[tree.op == VARIABLE]}
        values = {i: numbers(name, columns[name]) for i, name in needed.items()}
        return self._formula(values, len(next(iter(columns.values()), ())))

    def sympy(self) -> Any:
        """The law as a SymPy expression in the symbols of `symbols`."""
        import sympy

        tree, values, written = self._formula
        constants, fixed = (
            [sympy.Float(v, 17) for v in each] for each in (values.tolist(), written)
        )
        variables = [sympy.Symbol(name) for name in self._names]
        return compute(tree, constants, variables, sympy, sympy.Integer, fixed)[0]

    def latex(self) -> str:
        """The law's right-hand side in LaTeX, to four digits."""
        import sympy

        law = self.sympy()
        return sympy.latex(law.xreplace({n: sympy.Float(n, 4) for n in law.atoms(sympy.Float)}))

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain data, as `--json` prints it."""
        law, errors = self._law, self._law.uncertainty
        constants = {
            name: {
                "value": value,
                "std": _finite(errors.std[k]),
                "interval": [_finite(value + side * errors.margin[k]) for side in (-1, 1)],
                "determined": bool(errors.determined[k]),
            }
            for k, (name, value) in enumerate(self.constants.items())
        }
        return {
            "equations": {self.target: self.equation},
            "symbols": dict(self.symbols),
            "functions": {name: python(body, self._names) for name, body in law.functions.items()},
            "constants": constants,
            "correlations": {
                name: dict(zip(law.names, map(_finite, row), strict=True))
                for name, row in zip(law.names, errors.correlations, strict=True)
            },
            "merged": dict(law.merged),
            "rss": self.rss,
            "mae": self.mae,
            "noise": self.noise,
            "evaluations": self.evaluations,
            "stopped": self.stopped,
            "left_out": {
                "rows": self._data.rows_left_out,
                "columns": dict(self._data.columns_left_out),
            },
            "certificate": self.certificate.to_dict(),
            "front": [
                {"equations": {self.target: python(formula, self._names)}, "size": size, "rss": rss}
                for formula, size, rss in self.front
            ],
        }

    def __repr__(self) -> str:
        return f"{self.target} = {pretty(self._formula, self._names)}"

    def __str__(self) -> str:
        front = [
            (f is self._formula, size, rss, pretty(f, self._names)) for f, size, rss in self.front
        ]
        tree = self._formula.tree
        used = {self._names[i] for i in tree.arg[tree.op == VARIABLE]}
        lines = [
            f"{name} = {pretty(body, self._names)}" for name, body in self._law.functions.items()
        ]
        lines += [
            f"{s} is {header!r}" for header, s in self.symbols.items() if s != header and s in used
        ]
        return summary(repr(self), lines, self.to_dict(), len(self._data.y), front)

    def _residuals(self, formula: Formula) -> np.ndarray:
        return formula(self._data.X, len(self._data.y)) - self._data.y


def _is_record(table: Any) -> bool:
    return bool(getattr(getattr(table, "dtype", None), "names", None))


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return float(value) if np.isfinite(value) else None
