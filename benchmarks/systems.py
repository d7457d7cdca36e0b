"""Made-up runs of known systems, and the judge's verdict on equations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp

from benchmarks.judge import judge_on, parse

CASE_B = {"C": "F*(2 - C) - 2*C"}
CASE_B_STARTS = (0.1, 0.5, 1.0, 2.0, 3.5)
Inputs = Mapping[str, Callable[[Any], Any]]


def feed(t: Any) -> Any:
    return 6 + np.sin(10 * t)


def unseen_feed(t: Any) -> Any:
    return 5.25 + 1.5 * np.sin(4 * t) + 0.8 * np.cos(12 * t)


def solve(
    equations: Mapping[str, str],
    t: np.ndarray,
    start: Any,
    inputs: Inputs | None = None,
    most_calls: int = 200_000,
    **how: Any,
) -> np.ndarray:
    """SciPy's solution as (times, states), which is NaN from where it fails."""
    names, functions, calls = [*equations, *(inputs or {})], list((inputs or {}).values()), 0
    rates = sp.lambdify(list(map(sp.Symbol, names)), [parse(e, names) for e in equations.values()])

    def field(now: float, y: np.ndarray) -> Any:
        nonlocal calls
        if (calls := calls + 1) > most_calls or not np.abs(y).max() < 1e30:
            raise OverflowError
        return rates(*y, *(f(now) for f in functions))

    how = {"method": "LSODA", "rtol": 1e-10, "atol": 1e-12} | how
    try:
        with np.errstate(all="ignore"):
            found = solve_ivp(field, t[[0, -1]], np.atleast_1d(start), t_eval=t, **how).y
            found = np.reshape(found, (len(equations), -1)).T
    except OverflowError:
        found = np.empty((0, len(equations)))
    return np.pad(found, ((0, len(t) - len(found)), (0, 0)), constant_values=np.nan)


def table_of(
    equations: Mapping[str, str],
    times: Sequence[np.ndarray],
    starts: Sequence[Any],
    inputs: Inputs | None = None,
    noise: Any = 0.0,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """Runs as one table of `run`, `t`, the inputs and the states with Gaussian noise."""
    Y = np.vstack([solve(equations, t, x, inputs) for t, x in zip(times, starts, strict=True)])
    Y, t = Y + noise * np.random.default_rng(seed).standard_normal(Y.shape), np.concatenate(times)
    table = {"run": np.repeat(np.arange(len(times)), list(map(len, times))), "t": t}
    table |= {name: f(t) for name, f in (inputs or {}).items()}
    return table | dict(zip(equations, Y.T, strict=True))


def case_b(
    seed: int, noise: float = 0.01, law: Mapping[str, str] = CASE_B
) -> dict[str, np.ndarray]:
    """The paper's stirred tank: five runs of 201 samples."""
    return table_of(law, [np.linspace(0, 2, 201)] * 5, CASE_B_STARTS, {"F": feed}, noise, seed)


def verdict(
    law: Mapping[str, str], found: Mapping[str, str], table: Mapping[str, Any], names: Sequence[str]
) -> tuple[bool, bool]:
    """Whether every equation is recovered, and exact, over the ranges of the table's columns."""
    rng, verdicts = np.random.default_rng(0), []
    spans = [np.nanquantile(table[name], [0.02, 0.98]) for name in names]
    X = np.column_stack([rng.uniform(low + 0.02 * (high - low), high, 300) for low, high in spans])
    for state, text in law.items():
        y = sp.lambdify(list(map(sp.Symbol, names)), parse(text, list(names)))(*X.T) + 0 * X[:, 0]
        verdicts.append(judge_on(list(names), X, y, text, found[state], within=0.5))
    return all(v.recovered for v in verdicts), all(v.exact for v in verdicts)
