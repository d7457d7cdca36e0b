"""Rate laws from small tables with laboratory noise, with and without gross errors.

    python -m benchmarks.noisy_tables [--tools jaxsr oracle Operon] [--first-seed N]

A table has 15 to 40 rows, and noise of 3% of each value plus a floor of 0.3% of the greatest. A
gross error multiplies a reading by 10, 3, 1/3 or 1/10. jaxsr runs under its defaults, and as an
oracle that is given the true deviations and only the good rows.
"""

import argparse
import json
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sympy

import jaxsr
from benchmarks.judge import Verdict, dataset, judge_on, parse
from benchmarks.peers import operon

SHARE, FLOOR = 0.03, 0.003
SLIPS = (10, 3, 1 / 3, 1 / 10)
GROSS = 6.0  # deviations; a slip of a reading near zero may be no more than noise


class Table(NamedTuple):
    columns: dict[str, np.ndarray]
    y: np.ndarray
    truth: np.ndarray
    sigma: np.ndarray
    slipped: np.ndarray  # a mask


def draw(problem: dict[str, Any], seed: int, errors: int) -> Table:
    rng = np.random.default_rng([seed, *problem["id"].encode()])
    rows = int(rng.integers(15, 41))
    names, X, truth = dataset(problem, seed, rows, 0.0)
    sigma = np.hypot(SHARE * truth, FLOOR * np.abs(truth).max())
    y = truth + sigma * rng.standard_normal(rows)
    slipped = np.isin(np.arange(rows), rng.choice(rows, errors, replace=False))
    y[slipped] *= rng.choice(SLIPS, errors)
    return Table(dict(zip(names, X.T, strict=True)), y, truth, sigma, slipped)


def search(tool: str, table: Table, seed: int) -> tuple[list[str], list[int]]:
    """The tool's formulas, and the rows that it set aside."""
    if tool == "Operon":
        X = np.column_stack(list(table.columns.values()))
        noise = float(np.sqrt(np.mean(table.sigma**2)))
        return operon(list(table.columns), X, table.y, noise, seed)[0], []
    if tool == "oracle":
        good = ~table.slipped
        columns = {name: values[good] for name, values in table.columns.items()}
        result = jaxsr.discover(
            columns, table.y[good], sigma=table.sigma[good], seed=seed, certify=False
        )
    else:
        result = jaxsr.discover(table.columns, table.y, seed=seed, certify=False)
    return [result.equation], result.to_dict().get("outliers", [])


def verdict(problem: dict[str, Any], formula: str) -> Verdict:
    """Whether a formula has the law's form. So few noisy rows fix its constants only roughly."""
    names, X, y = dataset(problem, seed=10_007, rows=400, noise=0.0)
    return judge_on(names, X, y, problem["formula"], formula, within=0.25)


def covered(problem: dict[str, Any], table: Table) -> list[bool]:
    """Whether each constant's 95% interval holds its true value, with the law's form given."""
    law = parse(problem["formula"], list(table.columns))
    truth = {sympy.Symbol(f"k{k}_"): n for k, n in enumerate(sorted(law.atoms(sympy.Float)))}
    form = law.xreplace({number: symbol for symbol, number in truth.items()})
    exact = jaxsr.discover(table.columns, table.truth, formula=str(form), certify=False)
    found = jaxsr.discover(table.columns, table.y, formula=str(form), certify=False).to_dict()
    if exact.law.merged or not all(
        np.isclose(exact.constants[str(name)], float(value)) for name, value in truth.items()
    ):
        return []  # the law's constants are not unique, so none has one true value
    return [
        not (low > exact.constants[name] or high < exact.constants[name])  # an open end is NaN
        for name, constant in found["constants"].items()
        for low, high in [np.array(constant["interval"], float)]
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("problems", type=Path, nargs="?", default=Path(__file__).with_name("kinetics.json"))
    add("--tools", nargs="*", default=["jaxsr", "oracle"], choices=["jaxsr", "oracle", "Operon"])
    add("--errors", type=int, nargs="+", default=[0, 2], help="gross errors in a table")
    add("--seeds", type=int, default=3)
    add("--coverage-seeds", type=int, default=10)
    add("--first-seed", type=int, default=100, help="seeds below 100 served in tuning")
    add("--picks", action="store_true", help="print each pick that is not the law")
    options = parser.parse_args(arguments)
    problems = json.loads(options.problems.read_text())
    for tool in options.tools:
        search(tool, draw(problems[0], 0, 0), 0)

    print("| Gross errors | Tool | Tables | Recovered | Exact | Lose a good row | Keep a bad one | Median s |")  # fmt: skip # noqa: E501
    print("| --- " * 8 + "|")
    for errors in options.errors:
        trials = defaultdict(list)
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        for seed, problem, tool in product(seeds, problems, options.tools):
            table = draw(problem, seed, errors)
            start = time.perf_counter()
            formulas, outliers = search(tool, table, seed)
            seconds = time.perf_counter() - start
            recovered, exact, _ = max(verdict(problem, formula) for formula in formulas)
            aside = np.isin(np.arange(len(table.y)), outliers)
            gross = table.slipped & (np.abs(table.y - table.truth) > GROSS * table.sigma)
            lost = np.any(aside & ~table.slipped)
            kept = tool != "oracle" and np.any(gross & ~aside)
            trials[tool].append((recovered, exact, lost, kept, seconds))
            if options.picks and not recovered:
                rows = f"{outliers} of {np.flatnonzero(gross).tolist()} in {len(table.y)}"
                print(tool, problem["id"], seed, rows, f"{seconds:.1f}s", formulas[0])
        for tool, done in trials.items():
            *marks, seconds = np.array(done).T
            counts = " | ".join(f"{mark.sum():.0f}" for mark in marks)
            print(f"| {errors} | {tool} | {len(done)} | {counts} | {np.median(seconds):.2f} |")

    seeds = range(options.first_seed, options.first_seed + options.coverage_seeds)
    for errors in options.errors if seeds else ():
        marks = [m for s, p in product(seeds, problems) for m in covered(p, draw(p, s, errors))]
        print(f"{errors} gross errors: {np.mean(marks):.1%} of {len(marks)} intervals cover")


if __name__ == "__main__":
    main()
