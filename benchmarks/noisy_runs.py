"""Rate laws from runs with a laboratory's noise: few samples, 3% plus a floor, and gross errors.

    python -m benchmarks.noisy_runs [--set tuning held-out] [--seeds 5] [--only laws intervals]

Each data set has three or four runs of 8 to 12 samples. It is used as drawn, and again with two
gross errors: a slipped decimal point, and a missed dilution or a failed injection. *Told* is jaxsr
with the true deviations as `sigma` and the bad cells emptied, the most that a noise model can give.
Intervals are those of the true formula's constants.
"""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import jaxsr
from benchmarks.peers import sindy
from benchmarks.systems import solve, verdict

SHARE = 0.03
FLOOR = 0.002  # of a state's greatest value
GROSS = 10  # standard deviations, at least
Table = dict[str, np.ndarray]


class Case(NamedTuple):
    equations: Mapping[str, str]
    constants: Mapping[str, float]
    starts: Sequence[Sequence[float]]
    duration: float
    balance: Mapping[str, str] | None = None  # what the search is given
    condition: tuple[str, Sequence[float]] | None = None  # an input, and its value in each run

    @property
    def law(self) -> dict[str, str]:
        def value(word: re.Match[str]) -> str:
            return str(self.constants.get(word[0], word[0]))

        return {state: re.sub(r"\w+", value, text) for state, text in self.equations.items()}

    @property
    def inputs(self) -> list[str]:
        return [self.condition[0]] if self.condition else []


def _coupled(rate: str, **shares: str) -> tuple[dict[str, str], dict[str, str]]:
    """The equations of one reaction, and the same with its rate unknown."""
    unknown = f"r({', '.join(shares)})"
    return (
        {state: f"{share}*({rate})" for state, share in shares.items()},
        {state: f"{share}*{unknown}" for state, share in shares.items()},
    )


_MONOD = _coupled("mu*S*X/(K + S)", X="1", S="-2")
_DIMER = _coupled("kf*A**2 - kr*B", A="-2", B="1")
_ELEY_RIDEAL = _coupled("k*A*B/(1 + K*A)", A="-1", B="-1")
_INHIBITED = _coupled("V*S/(1 + a*S + b*P)", S="-1", P="1")

SETS = {
    "tuning": {
        "michaelis-menten": Case({"S": "-V*S/(K + S)"}, {"V": 2.3, "K": 1.8}, [[1], [3], [8]], 7),
        "second-order": Case({"A": "-k*A**2"}, {"k": 0.5}, [[0.6], [1.5], [3]], 15),
        "logistic": Case({"X": "r*X*(1 - X/K)"}, {"r": 0.79, "K": 7.4}, [[0.1], [0.5], [2]], 10),
        "chain": Case(
            {"A": "-k1*A", "B": "k1*A - k2*B"},
            {"k1": 0.6, "k2": 0.2},
            [[1, 0], [2, 0.5], [4, 0]],
            14,
        ),
        "monod": Case(
            _MONOD[0], {"mu": 0.45, "K": 1.2}, [[0.1, 2], [0.3, 5], [0.2, 10]], 12, _MONOD[1]
        ),
        "dimerisation": Case(
            _DIMER[0], {"kf": 0.5, "kr": 0.2}, [[2.5, 0], [1, 0.2], [0.1, 2]], 5, _DIMER[1]
        ),
    },
    "held-out": {
        "three-halves-order": Case({"A": "-k*A**1.5"}, {"k": 0.7}, [[0.5], [1.5], [4]], 10),
        "gompertz": Case({"X": "r*X*log(K/X)"}, {"r": 0.5, "K": 6}, [[0.02], [0.3], [2]], 10),
        "haldane": Case(
            {"S": "-V*S/(K + S + S**2/Ki)"},
            {"V": 1.8, "K": 0.9, "Ki": 4},
            [[1.5], [4], [8], [14]],
            26,
        ),
        "hill": Case({"S": "-V*S**2/(K + S**2)"}, {"V": 3.2, "K": 2.1}, [[1], [3], [7]], 6),
        "stirred-tank": Case(
            {"C": "F*(feed - C) - k*C"},
            {"feed": 2, "k": 0.8},
            [[0.1], [3.5], [0.2], [3]],
            4,
            condition=("F", [0.3, 0.1, 2, 1]),
        ),
        "autocatalysis": Case(
            {"A": "-k*A*B", "B": "k*A*B - d*B"},
            {"k": 0.8, "d": 0.25},
            [[1, 0.1], [2, 0.05], [1.5, 0.5]],
            12,
        ),
        "eley-rideal": Case(
            _ELEY_RIDEAL[0],
            {"k": 1.9, "K": 1.4},
            [[1, 2], [4, 2], [5, 5], [0.5, 0.6]],
            4,
            _ELEY_RIDEAL[1],
        ),
        "product-inhibition": Case(
            _INHIBITED[0],
            {"V": 2.5, "a": 1.2, "b": 0.6},
            [[1, 0], [5, 0], [2, 5], [8, 1]],
            10,
            _INHIBITED[1],
        ),
    },
}


class Draw(NamedTuple):
    """One data set, and what only its maker knows."""

    table: Table
    sigma: Table
    bad: list[tuple[str, int]]  # the state and row of each gross error

    def without_errors(self) -> Table:
        table = {name: column.copy() for name, column in self.table.items()}
        for state, row in self.bad:
            table[state][row] = np.nan
        return table


def draw(case: Case, seed: int, errors: bool) -> Draw:
    """The same noise for a seed, with or without its gross errors."""
    rng = np.random.default_rng([seed, *"".join(case.equations.values()).encode()])
    samples = rng.integers(8, 13)
    t = case.duration * np.linspace(0, 1, samples) ** 1.5  # denser early, as people sample
    table = {"run": np.repeat(np.arange(len(case.starts)), samples)}
    table["t"] = np.tile(t, len(case.starts))
    paths = []
    for run, start in enumerate(case.starts):
        held = {name: lambda _, run=run: case.condition[1][run] for name in case.inputs}
        paths.append(solve(case.law, t, start, held))
    for name in case.inputs:
        table[name] = np.repeat(case.condition[1], samples)
    truth = np.vstack(paths)
    sigma = SHARE * np.abs(truth) + FLOOR * truth.max(axis=0)
    Y = truth + sigma * rng.standard_normal(truth.shape)

    states = list(case.equations)
    bad: list[tuple[str, int]] = []
    for factor in [rng.choice([10, 0.1]), rng.choice([2, 0.5, 0])] if errors else []:
        gross = np.abs((factor - 1) * truth) > GROSS * sigma
        gross[[row for _, row in bad]] = False
        row, state = rng.choice(np.argwhere(gross))
        Y[row, state] *= factor
        bad.append((states[state], int(row)))
    table |= dict(zip(states, Y.T, strict=True))
    return Draw(table, dict(zip(states, sigma.T, strict=True)), bad)


def discover(case: Case, table: Table, seed: int, **keywords: object) -> jaxsr.Result:
    return jaxsr.discover_ode(
        table, "t", list(case.equations), case.inputs, "run", seed=seed, certify=False, **keywords
    )


def found_by(tool: str, case: Case, data: Draw, seed: int) -> dict[str, str]:
    if tool == "PySINDy":
        return sindy(data.table, list(case.equations), case.inputs)[0]
    if tool == "told":
        table = data.without_errors()
        return discover(case, table, seed, formula=case.balance, sigma=data.sigma).equations
    return discover(case, data.table, seed, formula=case.balance).equations


def laws(cases: Mapping[str, Case], seeds: range, tools: Sequence[str], picks: bool) -> None:
    """Print how often each tool's pick is exactly the law."""
    columns = [(tool, errors) for errors in (False, True) for tool in tools]
    names = [tool + ", gross errors" * errors for tool, errors in columns]
    print("| Law | " + " | ".join(names) + " |\n" + "| --- " * (1 + len(columns)) + "|")
    totals = np.zeros(len(columns), int)
    seconds = defaultdict(list)
    for name, case in cases.items():
        counts = np.zeros(len(columns), int)
        for seed in seeds:
            for place, (tool, errors) in enumerate(columns):
                data = draw(case, seed, errors)
                began = time.process_time()
                found = found_by(tool, case, data, seed)
                seconds[place].append(time.process_time() - began)
                symbols = [*case.equations, *case.inputs]
                ranges = {name: np.abs(column) for name, column in data.without_errors().items()}
                exact = verdict(case.law, found, ranges, symbols)[1]
                counts[place] += exact
                if picks and not exact:
                    print(f"  seed {seed}, {names[place]}: {found}")
        totals += counts
        print(f"| {name} | " + " | ".join(map(str, counts)) + " |", flush=True)
    print(f"| All, of {len(cases) * len(seeds)} | " + " | ".join(map(str, totals)) + " |")
    medians = (f"{np.median(each):.1f}" for each in seconds.values())
    print("| Median processor s | " + " | ".join(medians) + " |\n")


def intervals(cases: Mapping[str, Case], seeds: range, errors: bool) -> None:
    """Print the coverage of the 95% intervals, and which rows were set aside."""
    ends = []
    named: list[bool] = []
    lost: list[bool] = []
    for case in cases.values():
        for seed in seeds:
            data = draw(case, seed, errors)
            report = discover(case, data.table, seed, formula=case.equations).to_dict()
            for name, truth in case.constants.items():
                # A constant that was merged away as redundant counts as a miss.
                constant = report["constants"].get(name, {"interval": [np.inf, np.inf]})
                ends.append(np.array(constant["interval"], float) - truth)
            bad = {row for _, row in data.bad}
            named += [row in report["outliers"] for row in bad]
            lost.append(bool(set(report["outliers"]) - bad))
    low, high = np.transpose(ends)  # NaN at an open end
    covered = ~(low > 0) & ~(high < 0)
    print(
        f"{'With' if errors else 'Without'} gross errors: {covered.mean():.1%} of {len(ends)} "
        f"intervals cover, {np.isnan(low + high).sum()} of them open; "
        f"{sum(lost)} of {len(lost)} data sets lose a good row"
        + f"; {sum(named)} of {len(named)} bad rows are named"
        * errors,
        flush=True,
    )


def main(arguments: list[str] | None = None) -> None:
    parts = ["laws", "intervals"]
    tools = ["jaxsr", "told", "PySINDy"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--set", nargs="+", default=list(SETS), choices=list(SETS))
    add("--only", nargs="+", default=parts, choices=parts)
    add("--tools", nargs="+", default=tools, choices=tools)
    add("--seeds", type=int, default=5)
    add("--first-seed", type=int, default=100)
    add("--picks", action="store_true", help="print each pick that is not the law")
    options = parser.parse_args(arguments)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.set:
        print(f"## The {name} set\n")
        if "laws" in options.only:
            laws(SETS[name], seeds, options.tools, options.picks)
        if "intervals" in options.only:
            for errors in (False, True):
                intervals(SETS[name], seeds, errors)


if __name__ == "__main__":
    main()
