"""How often the 95% intervals and bands hold the truth, in simulation.

python -m benchmarks.coverage [--trials 400] [--seed 0] [CASE ...]
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jaxsr

TRUTH = {"V": 2.3, "K": 0.8}
NOISE = 0.05  # of the mean value, or of each value if it is proportional
SCATTER = 0.2  # between lots
COLUMNS = ("Constants", "Band", "New readings", "A new lot")

Covered = dict[str, list[bool]]


def law(S: np.ndarray, V: float | np.ndarray = TRUTH["V"]) -> np.ndarray:
    return V * S / (TRUTH["K"] + S)


def holds(edges: Any, values: np.ndarray) -> list[bool]:
    return ((edges[0] <= values) & (values <= edges[1])).tolist()


def intervals_hold(result: jaxsr.Result, truth: dict[str, float]) -> list[bool]:
    """An interval's missing end is no limit."""
    found = []
    for name, constant in result.to_dict()["constants"].items():
        low, high = constant["interval"]
        found.append((low is None or low <= truth[name]) and (high is None or truth[name] <= high))
    return found


def one_table(rng: np.random.Generator, rows: int, highest: float = 10, **options: Any) -> Covered:
    """A Michaelis-Menten law. With a `highest` S far below K, the constants are skewed."""
    S = np.geomspace(highest / 100, highest, rows)
    deviations = NOISE * (law(S) if "sigma" in options else law(S).mean())
    y, again = law(S) + deviations * rng.normal(size=(2, rows))
    result = jaxsr.discover({"S": S}, y, formula="V*S/(K + S)", certify=False, **options)
    return {
        "Constants": intervals_hold(result, TRUTH),
        "Band": holds(result.band({"S": S}), law(S)),
        "New readings": holds(result.band({"S": S}, noise=True), again),
    }


def lots(rng: np.random.Generator, count: int, kind: str) -> Covered:
    """The same law on eight rows of each lot, whose V scatters by a factor."""
    S = np.tile(np.geomspace(0.1, 10, 8), count)
    table = {"S": S, "lot": np.repeat(np.arange(count), 8)}
    V, others = TRUTH["V"] * np.exp(SCATTER * rng.normal(size=(2, count)))
    values = law(S, V[table["lot"]])
    y, again = values + NOISE * law(S).mean() * rng.normal(size=(2, len(S)))
    keywords: dict[str, Any] = {kind: {"V": "lot"}}
    result = jaxsr.discover(table, y, formula="V*S/(K + S)", certify=False, **keywords)
    covered = {
        "Constants": intervals_hold(result, TRUTH | {f"V[{k}]": own for k, own in enumerate(V)}),
        "Band": holds(result.band(table), values),
        "New readings": holds(result.band(table, noise=True), again),
    }
    if kind == "random":
        new = table | {"lot": table["lot"] + count}
        covered["A new lot"] = holds(result.band(new), law(S, others[table["lot"]]))
    return covered


def runs(rng: np.random.Generator, count: int, **options: Any) -> Covered:
    """A second-order decay from known starts. With `random`, its rate scatters between runs."""
    t = np.tile(np.linspace(0, 6, 9), count)
    run = np.repeat(np.arange(count), 9)
    starts = np.linspace(1, 2, count)
    k, others = 0.5 * np.exp(SCATTER * bool(options) * rng.normal(size=(2, count)))

    def decay(rates: np.ndarray) -> np.ndarray:
        return 1 / (1 / starts[run] + rates[run] * t)

    y, again = decay(k) + NOISE * decay(k).mean() * rng.normal(size=(2, len(t))) * (t > 0)
    table = {"run": run, "t": t, "C": y}
    initial = {"run": np.arange(count), "t": np.zeros(count), "C": starts}
    keywords = {"formula": {"C": "-k*C^2"}, "initial": initial, "certify": False, **options}
    result = jaxsr.discover_ode(table, "t", experiment="run", **keywords)

    def band(rows: dict[str, np.ndarray], noise: bool = False) -> list[np.ndarray]:
        return [edge["C"][t > 0] for edge in result.band(rows, noise=noise)]

    covered = {
        "Constants": intervals_hold(result, {"k": 0.5}),
        "Band": holds(band(table), decay(k)[t > 0]),
        "New readings": holds(band(table, noise=True), again[t > 0]),
    }
    if options:
        covered["A new lot"] = holds(band(table | {"run": run + count}), decay(others)[t > 0])
    return covered


CASES: dict[str, Callable[[np.random.Generator], Covered]] = {
    "12 rows": partial(one_table, rows=12),
    "100 rows": partial(one_table, rows=100),
    "12 rows, proportional": partial(one_table, rows=12, sigma="proportional"),
    "100 rows, proportional": partial(one_table, rows=100, sigma="proportional"),
    "12 rows, absolute": partial(one_table, rows=12, loss="absolute"),
    "100 rows, absolute": partial(one_table, rows=100, loss="absolute"),
    "unsaturated": partial(one_table, rows=12, highest=0.15, bounds=(0, None)),
    "4 lots, vary": partial(lots, count=4, kind="vary"),
    "4 lots, random": partial(lots, count=4, kind="random"),
    "12 lots, random": partial(lots, count=12, kind="random"),
    "3 runs": partial(runs, count=3),
    "6 runs, random": partial(runs, count=6, random={"k": "run"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help="(all)")
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", jaxsr.ExtrapolationWarning)
    print("| Case | " + " | ".join(COLUMNS) + " |\n" + "| --- " * (1 + len(COLUMNS)) + "|")
    for case in options.cases:
        rng = np.random.default_rng(options.seed)
        trials = [CASES[case](rng) for _ in range(options.trials)]
        shares = {name: np.hstack([t[name] for t in trials]).mean() for name in trials[0]}
        cells = (f"{shares[name]:.1%}" if name in shares else "" for name in COLUMNS)
        print(f"| {case} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
