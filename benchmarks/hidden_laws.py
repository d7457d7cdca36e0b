"""Simulated experiments of every kind, each with one rate law to discover.

    python -m benchmarks.hidden_laws [--set tuning|held-out] [--only NAME ...] [--seeds N]

The data comes from SciPy's integrators. A law counts as found if its form and the truth's can each
be made equal to the other by their constants, so a more general form does not count.
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import jaxsr
from jaxsr.expressions.postfix import Formula, used_constants
from jaxsr.io.formulas import parse_guess
from jaxsr.result.result import Result

Run = dict[str, Any]  # its conditions; a list has a value for each row
FUNCTIONS = {"exp": np.exp, "sqrt": np.sqrt, "log": np.log, "sin": np.sin, "tanh": np.tanh}


@dataclass(frozen=True)
class Case:
    """`r` is the unknown function, and `law` its truth, whose constants begin with `c`."""

    law: str
    constants: dict[str, float]
    formula: dict[str, str]
    initial: dict[str, Any]
    observe: dict[str, str]
    runs: list[Run]
    times: Any  # of the samples; a column's name for one sample a run; None for steady states
    noise: float = 0.01  # as a share of each column's root mean square
    keywords: dict[str, Any] = field(default_factory=dict)
    # The constants that differ between runs, from a random generator and the run's conditions.
    own: Callable[[np.random.Generator, Run], dict[str, float]] = lambda rng, run: {}

    @property
    def arguments(self) -> str:
        texts = " ".join(
            [
                *self.formula.values(),
                *self.observe.values(),
                *self.keywords.get("define", {}).values(),
            ]
        )
        return texts.partition("r(")[2].partition(")")[0]


def simulated(case: Case, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    frames = [_run(case, run, rng).assign(run=place) for place, run in enumerate(case.runs)]
    table = pd.concat(frames, ignore_index=True)
    for name in case.observe:
        size = np.sqrt(np.mean(table[name] ** 2))
        table[name] += rng.normal(0, case.noise * size, len(table))
    return table


def _run(case: Case, run: Run, rng: np.random.Generator) -> pd.DataFrame:
    names = FUNCTIONS | case.constants | run | case.own(rng, run)

    def values(texts: Any, y: Any) -> list[float]:
        own = names | dict(zip(case.formula, np.maximum(y, 0), strict=True))
        own["r"] = eval(f"lambda {case.arguments}: {case.law.replace('^', '**')}", own)
        for name, text in case.keywords.get("define", {}).items():
            own[name] = eval(text.replace("^", "**"), own)
        return [eval(text.replace("^", "**"), own) for text in texts]

    steady = case.times is None
    times = [1e5] if steady else [run[case.times]] if isinstance(case.times, str) else case.times
    t = eval(str(case.initial.get("t", 0)), names)
    y = np.array([eval(str(case.initial.get(state, 1)), names) for state in case.formula], float)
    rows = []
    for row, time in enumerate(times):
        if time > t:
            rates = lambda _, y: values(case.formula.values(), y)  # noqa: E731
            y = solve_ivp(rates, (t, time), y, "LSODA", rtol=1e-8, atol=1e-11).y[:, -1]
            t = time
        rows.append(values(case.observe.values(), y))
        for state, column in case.keywords.get("doses", {}).items():
            y[list(case.formula).index(state)] += run[column][row]
    return pd.DataFrame(rows, columns=list(case.observe)).assign(**{"t": times} | run)


def keywords_of(case: Case) -> dict[str, Any]:
    time = None if case.times is None else case.times if isinstance(case.times, str) else "t"
    initial = {time if name == "t" else name: value for name, value in case.initial.items()}
    own = {"formula": case.formula, "initial": initial or None, "observe": case.observe}
    return {"time": time, "experiment": "run", **own, **case.keywords}


def standing(case: Case, result: Result) -> str:
    """Whether the law is the pick or a rival, or was missed."""
    symbols = list(result.symbols.values())
    law = case.law
    for name, text in case.keywords.get("define", {}).items():
        law = law.replace(name, f"({text})")
    names = dict.fromkeys(re.findall(r"\bc\d\b", law))
    truth = parse_guess(law, symbols)._replace(
        constants=np.array([case.constants[n] for n in names])
    )
    low, high = result.source.ranges.T
    X = (low + (high - low) * np.random.default_rng(0).uniform(0.05, 0.95, (200, len(low)))).T
    bodies = [result.law.functions["r"], *(rival.functions["r"] for rival in result.rivals)]
    same = [_can_equal(body, truth, X) and _can_equal(truth, body, X) for body in bodies]
    return "pick" if same[0] else "rival" if any(same) else "missed"


def _can_equal(general: Formula, special: Formula, X: np.ndarray) -> bool:
    general = used_constants(general)
    target = special(X, X.shape[1])

    def errors(constants: np.ndarray) -> np.ndarray:
        values = general._replace(constants=constants)(X, len(target))
        return np.nan_to_num(np.clip((values - target) / np.abs(target).mean(), -1e6, 1e6), nan=1e6)

    def of_logarithms(logs: np.ndarray) -> np.ndarray:
        return errors(general.constants * np.exp(np.clip(logs, -50, 50)))

    fit = least_squares(of_logarithms, 0 * general.constants, xtol=1e-14, ftol=1e-14, gtol=1e-14)
    return bool(np.abs(fit.fun).max() < 1e-6)


def main() -> None:
    from benchmarks.hidden_law_cases import HELD_OUT, TUNING

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    cases = TUNING if arguments.set == "tuning" else HELD_OUT
    warm_up = next(iter(TUNING.values()))
    jaxsr.discover_ode(simulated(warm_up, 0), max_evaluations=200, **keywords_of(warm_up))
    outcomes = []
    seconds = []
    for name in arguments.only or cases:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            table = simulated(cases[name], seed)
            began = process_time()
            result = jaxsr.discover_ode(table, seed=seed, **keywords_of(cases[name]))
            seconds.append(process_time() - began)
            outcomes.append(standing(cases[name], result))
            found = next(line for line in str(result).splitlines() if line.startswith("  r = "))
            print(f"{name:26} {outcomes[-1]:6} {seconds[-1]:5.1f} s {found}", flush=True)
    picks = outcomes.count("pick")
    print(
        f"The pick in {picks} of {len(outcomes)}, and the pick or a rival in "
        f"{picks + outcomes.count('rival')}; a median of {np.median(seconds):.1f} s."
    )


if __name__ == "__main__":
    main()
