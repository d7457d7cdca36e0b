"""The other tools at their best settings, on the cores that jaxsr has."""

import json
import os
import re
import subprocess
import time
import warnings
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

from benchmarks.systems import solve


def operon(
    names: list[str], X: np.ndarray, y: np.ndarray, noise: float, seed: int
) -> tuple[list[str], float]:
    """Operon's own pick after a million evaluations, and its seconds.

    It is told the true noise. It always adds an intercept, so the pick comes with and without it.
    """
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,constant,variable,exp,log,sin,cos,sqrt,square,pow",
        objectives=["r2", "length"],
        max_length=25,
        population_size=1000,
        generations=10_000,
        max_evaluations=1_000_000,
        optimizer="lm",
        optimizer_iterations=5,
        uncertainty=[noise],
        model_selection_criterion="minimum_description_length",
        n_threads=len(os.sched_getaffinity(0)),
        random_state=seed,
    )
    start = time.perf_counter()
    model.fit(np.asfortranarray(X), y)
    seconds = time.perf_counter() - start
    text = model.get_model_string(model.model_, precision=40, names=names).replace("^", "**")
    law = sp.sympify(text, locals={name: sp.Symbol(name) for name in names}).evalf(12)
    return [str(law), str(law.as_coeff_Add()[1])], seconds


def sindy(
    table: dict[str, np.ndarray], states: list[str], inputs: list[str], quadratic: bool = False
) -> tuple[dict[str, str], float]:
    """PySINDy's best equations, and its seconds.

    Libraries, smoothers and thresholds are tried, and the simulated runs' BIC chooses among them.
    `quadratic` tells it the right library for the stirred tank, and the best smoother for it.
    """
    import pysindy as ps
    from scipy.interpolate import CubicSpline
    from scipy.signal import savgol_filter

    start, names = time.perf_counter(), [*states, *inputs]
    runs = [table["run"] == run for run in np.unique(table["run"])]
    t, Y = [table["t"][r] for r in runs], [np.c_[*(table[s][r] for s in states)] for r in runs]
    U = [np.c_[*(table[name][r] for name in inputs)] for r in runs] if inputs else None
    libraries = [ps.PolynomialLibrary(2), ps.PolynomialLibrary(3)]
    libraries.append(ps.PolynomialLibrary(1) + ps.FourierLibrary(1))
    systems, windows, thresholds = {}, (5, 11, 21), (0.003, 0.02, 0.1, 0.3, 0.8)
    if quadratic:
        libraries, windows, thresholds = libraries[:1], (21,), np.geomspace(0.05, 2, 16)
    if min(map(len, t)) < max(windows):
        windows = (4, 5, 7)  # a cubic through four samples leaves them as they are
    ridges = (1e-5, 0.05, 1.0)[: 1 + 2 * quadratic]
    for library, window, threshold, ridge in product(libraries, windows, thresholds, ridges):
        smoother = ps.SmoothedFiniteDifference(
            smoother_kws={"window_length": window, "polyorder": 3}
        )
        with warnings.catch_warnings(action="ignore"):
            model = ps.SINDy(ps.STLSQ(threshold, alpha=ridge), library, smoother)
            model.fit(Y, t=t, u=U, feature_names=names)
        terms = [
            re.sub(r" (?=\w)", "*", term).replace("^", "**") for term in model.get_feature_names()
        ]
        systems[window, (model.coefficients() != 0).tobytes()] = (
            np.count_nonzero(model.coefficients()),
            {
                state: " + ".join(
                    f"({c!r})*{term}" for c, term in zip(row, terms, strict=True) if c
                )
                or "0"
                for state, row in zip(states, model.coefficients().tolist(), strict=True)
            },
        )

    def bic(count: int, equations: dict[str, str]) -> float:
        errors = []
        for k, (times, y) in enumerate(zip(t, Y, strict=True)):
            feeds = {name: CubicSpline(times, U[k][:, i]) for i, name in enumerate(inputs)}
            errors.append(
                solve(
                    equations,
                    times,
                    savgol_filter(y, 7, 3, axis=0)[0],
                    feeds,
                    5000,
                    rtol=1e-5,
                    atol=1e-8,
                )
                - y
            )
        squares = np.vstack(errors) ** 2
        score = len(squares) * np.log(squares.mean(axis=0) + 1e-300).sum() + count * np.log(
            squares.size
        )
        return np.nan_to_num(score, nan=np.inf)

    return min(systems.values(), key=lambda system: bic(*system))[1], time.perf_counter() - start


def pysr(
    environment: str, names: list[str], X: np.ndarray, y: np.ndarray, seed: int
) -> tuple[list[str], float]:
    """PySR's picks after 40 iterations, and its seconds. Its process stays warm."""
    process = _pysr_process(environment)
    job = {"names": names, "X": X.tolist(), "y": y.tolist(), "seed": seed}
    print(json.dumps(job), file=process.stdin, flush=True)
    return tuple(json.loads(process.stdout.readline()))


@cache
def _pysr_process(environment: str) -> Any:
    program = [
        "micromamba",
        "run",
        "-p",
        environment,
        "python",
        Path(__file__).with_name("pysr_peer.py"),
    ]
    return subprocess.Popen(
        program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
