"""How often the 95% intervals and bands of simulated experiments hold, and how their cost grows.

    python -m benchmarks.experiment_coverage [--draws 200] [--only NAME ...]
    python -m benchmarks.experiment_coverage --scaling

The data comes from closed forms. A band is checked on new runs, each with its own scatter.
"""

import argparse
import tracemalloc
import warnings
from collections.abc import Callable
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxsr


class Kind(NamedTuple):
    keywords: dict[str, Any]
    truth: dict[str, float]
    design: Callable[[int, int], pd.DataFrame]  # from the numbers of runs and of samples
    signal: Callable[[pd.DataFrame, dict[str, Any]], pd.Series]
    runs: int
    samples: int
    noise: tuple[float, float]  # a floor, and a share of the value
    scatter: tuple[str, ...] = ()  # the constants that differ by 20% between runs


def series(runs: int, samples: int) -> pd.DataFrame:
    table = pd.DataFrame({"run": range(runs), "dose": np.resize([1.0, 2, 4], runs)})
    table["lot"] = np.resize(["x", "y"], runs)
    return table.merge(pd.DataFrame({"t": 16 * np.linspace(0, 1, samples + 1)[1:] ** 1.5}), "cross")


def outlets(runs: int, samples: int) -> pd.DataFrame:
    table = pd.DataFrame({"run": range(runs), "t": np.linspace(0.3, 3, runs)})
    return table.assign(T=np.resize([480, 500, 520], runs), dose=np.resize([0.5, 1, 1.5, 2], runs))


def oral(table: pd.DataFrame, c: dict[str, Any]) -> pd.Series:
    ka = c["ka"] if "ka" in c else table.lot.map({"x": c["ka[x]"], "y": c["ka[y]"]})
    t = np.maximum(table.t - c.get("lag", 0), 0)
    return table.dose / c["V"] * ka / (ka - c["ke"]) * (np.exp(-c["ke"] * t) - np.exp(-ka * t))


def bed(table: pd.DataFrame, c: dict[str, Any]) -> pd.Series:
    k = c["k"] * np.exp(-c["E"] * (1 / table["T"] - 1 / 500))
    return table.dose / (1 + k * table.dose * table.t)


def tank(table: pd.DataFrame, c: dict[str, Any]) -> pd.Series:
    b = c["V"] * table.t + c["K"] - table.dose
    return (np.sqrt(b**2 + 4 * c["K"] * table.dose) - b) / 2


ORAL = {
    "formula": {"gut": "-ka*gut", "A": "ka*gut - ke*A"},
    "observe": {"y": "A/V"},
    "initial": {"t": 0, "gut": "dose", "A": 0},
    "bounds": {"ka": (0.5, None), "ke": (0, 0.5)},  # the curve alone cannot tell them apart
}
RATES = {"ka": 1.2, "ke": 0.2, "V": 2.0}
LAG = {"initial": ORAL["initial"] | {"t": "lag"}}
LOTS = {"ka[x]": 0.9, "ka[y]": 1.6, "ke": 0.2, "V": 2.0}
BED = {
    "formula": {"A": "-k*exp(-E*(1/T - 1/500))*A^2"},
    "observe": {"y": "A"},
    "initial": {"A": "dose"},
}
TANK = {"time": None, "formula": {"S": "(dose - S)/t - V*S/(K + S)"}, "observe": {"y": "S"}}
RANDOM = {"random": {"ke": "run", "V": "run"}}
KINDS = {
    "hidden": Kind(ORAL, RATES, series, oral, 3, 10, (0.02, 0)),
    "lag": Kind(ORAL | LAG, RATES | {"lag": 0.3}, series, oral, 3, 12, (0.01, 0.03)),
    "lots": Kind(ORAL | {"vary": {"ka": "lot"}}, LOTS, series, oral, 4, 10, (0.02, 0)),
    "outlets": Kind(BED, {"k": 0.8, "E": 7000}, outlets, bed, 30, 1, (0.01, 0)),
    "steady": Kind(TANK, {"V": 0.7, "K": 0.5}, outlets, tank, 24, 1, (0.01, 0)),
    "scatter": Kind(ORAL | RANDOM, RATES, series, oral, 9, 8, (0.02, 0), ("ke", "V")),
}


def drawn(kind: Kind, rng: np.random.Generator, runs: int, samples: int) -> pd.DataFrame:
    table = kind.design(runs, samples)
    own = {n: kind.truth[n] * np.exp(rng.normal(0, 0.2, runs))[table.run] for n in kind.scatter}
    values = kind.signal(table, kind.truth | own)
    return table.assign(
        exact=values, y=rng.normal(values, np.hypot(kind.noise[0], kind.noise[1] * values))
    )


def fitted(kind: Kind, table: pd.DataFrame) -> Any:
    return jaxsr.discover_ode(table, **{"time": "t", "experiment": "run"} | kind.keywords)


def coverage(name: str, draws: int) -> None:
    kind = KINDS[name]
    held = []
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        result = fitted(kind, drawn(kind, rng, kind.runs, kind.samples))
        constants = result.to_dict()["constants"]
        ends = np.array([constants[n]["interval"] for n in kind.truth], float)
        truth = np.array(list(kind.truth.values()))
        shares = [np.mean(~(truth < ends[:, 0]) & ~(truth > ends[:, 1]))]
        new = drawn(kind, rng, kind.runs, kind.samples)
        new["run"] += kind.runs
        for noise, values in ((False, new.exact), (True, new.y)):
            low, high = result.band(new.drop(columns="y"), noise=noise)
            shares.append(np.mean((low["y"] <= values) & (values <= high["y"])))
        held.append(shares)
    means = np.mean(held, axis=0)
    errors = np.std(held, axis=0) / np.sqrt(draws)
    cells = (
        f"{100 * mean:5.1f} ± {100 * error:.1f}" for mean, error in zip(means, errors, strict=True)
    )
    print(f"{name:10}", *cells, sep="   ", flush=True)


def scaling() -> None:
    """Memory is the peak of what Python and NumPy allocate, taken in a second run."""
    fitted(KINDS["hidden"], drawn(KINDS["hidden"], np.random.default_rng(0), 3, 10))
    sizes = {"runs": [(10, 10), (100, 10), (1000, 10)], "samples": [(3, 30), (3, 300), (3, 3000)]}
    for name, grown in (("hidden", "runs"), ("scatter", "runs"), ("hidden", "samples")):
        for runs, samples in sizes[grown]:
            table = drawn(KINDS[name], np.random.default_rng(0), runs, samples)
            began = process_time()
            fitted(KINDS[name], table)
            seconds = process_time() - began
            tracemalloc.start()
            fitted(KINDS[name], table)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(
                f"{name:8} {runs:5} runs of {samples:5}: {seconds:6.2f} s {peak:7.1f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=list(KINDS))
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jaxsr.ExtrapolationWarning)
    if arguments.scaling:
        return scaling()
    print(f"{'% held':10}    constants          curve   new readings")
    for name in arguments.only:
        coverage(name, arguments.draws)
    return None


if __name__ == "__main__":
    main()
