"""The outcome of a search."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from jaxsr.errors import InputError
from jaxsr.results.printing import pretty, python, short
from jaxsr.tables.columns import columns_of, numbers
from jaxsr.tables.names import find
from jaxsr.tables.selection import Selection
from jaxsr.trees.operators import VARIABLE
from jaxsr.trees.postfix import Formula, compute

_STOPS = {
    "time_limit": "The time limit stopped the search.",
    "max_evaluations": "The limit on evaluations stopped the search.",
    "interrupted": "Interrupted: this is the best formula so far.",
}


class Entry(NamedTuple):
    """A formula of the front."""

    formula: Formula
    size: int
    rss: float


class Result:
    """The law that was found, how well it fits, and the best formula of each size.

    Attributes:
        target: The name of the column that it explains.
        symbols: Each feature's header, and the name that formulas use for it.
        rss, mae: The residual sum of squares and the mean absolute error, in the target's units.
        noise: "constant" or "proportional", or "given" for a sigma of each row.
        evaluations: How many structures had their constants fitted.
        stopped: "converged", "time_limit", "max_evaluations" or "interrupted".
    """

    def __init__(
        self,
        data: Selection,
        formulas: Sequence[Formula],
        *,
        stopped: str,
        certify: bool,
        losses: Sequence[float] = (0.0,),
        proportional: bool = False,
        evaluations: int = 0,
    ) -> None:
        """`formulas` are the finalists, the answer first, and `losses` what each one minimised."""
        self._data, self._formulas, self._losses, self._certify = data, formulas, losses, certify
        self._formula, self._names = formulas[0], list(data.symbols.values())
        self.target, self.symbols = data.target, data.symbols
        self.evaluations, self.stopped = evaluations, stopped
        self.noise = "proportional" if proportional else "constant"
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
        """The independent constants, named c1, c2, ... in the order in which they are written."""
        names = (name for n in count(1) if (name := f"c{n}") not in self._names)
        return dict(zip(names, self._formula.constants.tolist(), strict=False))

    @cached_property
    def front(self) -> list[Entry]:
        """The answer, and each formula that fits better than all those of fewer nodes."""
        sizes = [formula.size for formula in self._formulas]
        entries: list[Entry] = []
        best = np.inf
        for i in sorted(range(len(sizes)), key=lambda i: (sizes[i], i > 0, self._losses[i])):
            if i == 0 or (
                self._losses[i] < best and not (entries and entries[-1].size == sizes[i])
            ):
                residuals, best = self._residuals(self._formulas[i]), min(best, self._losses[i])
                entries.append(Entry(self._formulas[i], sizes[i], float(residuals @ residuals)))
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

        constants = [sympy.Float(value, 17) for value in self._formula.constants]
        variables = [sympy.Symbol(name) for name in self._names]
        return compute(self._formula.tree, constants, variables, sympy, sympy.Integer)[0]

    def latex(self) -> str:
        """The law's right-hand side in LaTeX, to four digits."""
        import sympy

        law = self.sympy()
        return sympy.latex(law.xreplace({n: sympy.Float(n, 4) for n in law.atoms(sympy.Float)}))

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain data, as `--json` prints it."""
        reason = "this version proves nothing yet" if self._certify else "not asked for"
        return {
            "equations": {self.target: self.equation},
            "symbols": dict(self.symbols),
            "constants": {name: {"value": value} for name, value in self.constants.items()},
            "rss": self.rss,
            "mae": self.mae,
            "noise": self.noise,
            "evaluations": self.evaluations,
            "stopped": self.stopped,
            "left_out": {
                "rows": self._data.rows_left_out,
                "columns": dict(self._data.columns_left_out),
            },
            "certificate": {"status": "skipped", "reason": reason},
            "front": [
                {"equations": {self.target: python(formula, self._names)}, "size": size, "rss": rss}
                for formula, size, rss in self.front
            ],
        }

    def __repr__(self) -> str:
        return f"{self.target} = {pretty(self._formula, self._names)}"

    def __str__(self) -> str:
        data, tree = self._data, self._formula.tree
        used = {self._names[i] for i in tree.arg[tree.op == VARIABLE]}
        notes = [
            f"{s} is {header!r}" for header, s in self.symbols.items() if s != header and s in used
        ]
        notes += [
            f"{len(data.y):,} rows, RSS {short(self.rss)}, mean absolute error {short(self.mae)}, "
            f"{self.noise} noise",
            f"{self.evaluations:,} formulas fitted; the constants are not certified",
        ]
        if data.rows_left_out:
            notes += [f"Rows left out for an empty or infinite value: {data.rows_left_out:,}"]
        notes += [
            f"Column left out: {name!r} ({why})" for name, why in data.columns_left_out.items()
        ]
        notes += [_STOPS[self.stopped]] if self.stopped in _STOPS else []
        front = [
            f"{'>' if formula is self._formula else ' '} {size:4} {short(rss):>10}  "
            + pretty(formula, self._names)
            for formula, size, rss in self.front
        ]
        heading = f"  size {'RSS':>10}  best formula of that size"
        return "\n".join([repr(self), "", *(f"  {note}" for note in notes), "", heading, *front])

    def _residuals(self, formula: Formula) -> np.ndarray:
        return formula(self._data.X, len(self._data.y)) - self._data.y


def _is_record(table: Any) -> bool:
    return bool(getattr(getattr(table, "dtype", None), "names", None))
