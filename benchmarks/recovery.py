"""How often, and how soon, each tool's own pick is the true law.

    python -m benchmarks.recovery --tools latent operon

A tool is `operon`, `pysr`, or jaxsr with its proposals from `latent` (the default), `prior`,
`random` or `none`. Times are warm, and include everything from the table to the formula's text.
PySR, which is slow, gets the first seed only.
"""

import argparse
import json
import time
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxsr
from benchmarks.judge import dataset, judge
from benchmarks.misses import cause, widened
from benchmarks.peers import operon, pysr


class Trial(NamedTuple):
    recovered: bool
    exact: bool
    seconds: float
    evaluations: float
    proved: bool
    formula: str


def table_for(problem: dict[str, Any], seed: int, options: argparse.Namespace) -> Any:
    """The names, the columns and the target, with any columns that the law does not use."""
    names, X, y = dataset(problem, seed, options.rows, options.noise)
    others = np.random.default_rng(seed + 1).uniform(0.1, 5, (len(y), options.irrelevant))
    return [*names, *(f"other{k}" for k in range(options.irrelevant))], np.hstack([X, others]), y


def trial(tool: str, problem: dict[str, Any], seed: int, options: argparse.Namespace) -> Trial:
    """One tool on one draw of one problem's data."""
    names, X, y = table_for(problem, seed, options)
    if tool == "pysr":
        formulas, seconds = pysr(options.pysr_environment, names, X, y, seed)
        evaluations, proved = np.nan, False
    elif tool == "operon":
        noise = options.noise * dataset(problem, seed, options.rows, 0.0)[2].std()
        formulas, seconds = operon(names, X, y, max(noise, 1e-6 * y.std()), seed)
        evaluations, proved = 1e6, False
    else:
        start = time.perf_counter()
        result = jaxsr.discover(
            dict(zip(names, X.T, strict=True)),
            y,
            seed=seed,
            certify=options.certify,
            time_limit=options.time_limit,
            max_evaluations=options.max_evaluations,
            settings=jaxsr.Settings(proposals=tool),
        )
        formulas, evaluations = [result.equation], result.evaluations
        seconds, proved = time.perf_counter() - start, result.certificate.status == "proved"
    recovered, exact, _ = max(judge(widened(problem, names), formula) for formula in formulas)
    return Trial(recovered, exact, seconds, evaluations, proved, formulas[0])


def parsed(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("problems", type=Path, nargs="*", default=[Path(__file__).with_name("kinetics.json")])
    add(
        "--tools",
        nargs="+",
        default=["latent"],
        choices=["latent", "prior", "random", "none", "operon", "pysr"],
    )
    add("--seeds", type=int, default=3)
    add("--first-seed", type=int, default=0)
    add("--rows", type=int, default=200)
    add("--noise", type=float, default=0.01, help="as a share of the target's spread")
    add("--irrelevant", type=int, default=0, help="further columns that the law does not use")
    add("--pysr-environment", metavar="FOLDER", help="made by micromamba")
    add("--time-limit", type=float)
    add("--max-evaluations", type=int)
    add("--certify", action="store_true", help="prove the constants too, and count the proofs")
    add("--misses", action="store_true", help="print each pick that is not exact")
    add("--record", type=Path, metavar="FILE", help="append each answer and its time, as JSON")
    add("--causes", action="store_true", help="sort jaxsr's misses by their cause")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> dict[str, list[Trial]]:
    options = parsed(arguments)
    problems = [problem for path in options.problems for problem in json.loads(path.read_text())]
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    trials: dict[str, list[Trial]] = {tool: [] for tool in options.tools}
    causes = Counter[str]()
    for tool in trials:
        trial(tool, problems[0], 0, options)
    for seed, problem in product(seeds, problems):
        for tool, done in trials.items():
            if tool == "pysr" and seed != seeds[0]:
                continue
            done.append(last := trial(tool, problem, seed, options))
            if options.record:
                line = {"tool": tool, "id": problem["id"], "seed": seed, **last._asdict()}
                with options.record.open("a") as file:
                    print(json.dumps(line, default=bool), file=file)
            verdict = "open" if last.exact else "surplus" if last.recovered else "missed"
            if options.causes and tool == "latent" and not last.recovered:
                verdict = cause(problem, *table_for(problem, seed, options), last.formula, seed)
                causes[verdict] += 1
            if options.misses and not (last.exact and last.proved == options.certify):
                print(f"{tool} {verdict}: {problem['id']} seed {seed}: {last.formula}", flush=True)

    print("| Tool | Runs | Recovered | Exact | Median s | Mean s | Median evaluations | Proved |")
    print("| --- " * 8 + "|")
    for tool, done in trials.items():
        recovered, exact, seconds, evaluations, proved, _ = zip(*done, strict=True)
        print(
            f"| {tool} | {len(done)} | {sum(recovered)} ({np.mean(recovered):.1%}) "
            f"| {sum(exact)} ({np.mean(exact):.1%}) | {np.median(seconds):.2f} "
            f"| {np.mean(seconds):.2f} | {np.median(evaluations):,.0f} "
            f"| {sum(proved) if options.certify else ''} |"
        )
    if causes:
        print("jaxsr's misses:", ", ".join(f"{count} {why}" for why, count in causes.items()))
    return trials


if __name__ == "__main__":
    main()
