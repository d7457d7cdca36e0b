"""Rerun the paper beside its baselines, draw its figures, and tabulate its claims.

    python -m benchmarks.paper FOLDER [--quick] [--only vae minlp edhie preset default ablation]

Each part leaves its numbers in FOLDER as JSON, and the figures and the table are made from all the
parts that are there. EDHiE needs the `edhie` extra, here or in the Python of `--edhie-python`.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxsr
from benchmarks import ablation, paper_report
from benchmarks.judge import judge_on
from benchmarks.reactors import COLUMNS, standing, unseen_error
from benchmarks.systems import CASE_B, case_b, verdict
from jaxsr.certify import process
from jaxsr.certify.certificate import Structure
from jaxsr.demo import case_a
from jaxsr.expressions.printing import python
from jaxsr.search.paper.training import train
from jaxsr.settings import PAPER_OPERATORS


def judged_a(formula: str) -> dict[str, Any]:
    X = ablation.dataset("A", 10_007)[0]
    law = ablation.law_of("A")
    found = judge_on(["A", "B"], X.T, law(X, 200), python(law, ["A", "B"]), formula)
    return {"formula": formula, "recovered": bool(found.recovered), "exact": bool(found.exact)}


def judged_b(formula: str) -> dict[str, Any]:
    recovered, exact = verdict(CASE_B, {"C": formula}, case_b(0), ["C", "F"])
    error = np.nan_to_num(unseen_error(CASE_B, {"C": formula}), nan=np.inf)
    return {"formula": formula, "recovered": recovered, "exact": exact, "rmse": float(error)}


def run_a(seed: int, budget: int, **how: Any) -> dict[str, Any]:
    start = time.perf_counter()
    result = jaxsr.discover(case_a(seed), "rate", seed=seed, max_evaluations=budget, **how)
    figures = {"seconds": time.perf_counter() - start, "mae": result.mae}
    return judged_a(result.equation) | figures | {"certificate": result.certificate.status}


def run_b(seed: int, budget: int, **how: Any) -> dict[str, Any]:
    table, start = case_b(seed), time.perf_counter()
    result = jaxsr.discover_ode(table, **COLUMNS, seed=seed, max_evaluations=budget, **how)
    figures = {"seconds": time.perf_counter() - start, "standing": standing(CASE_B, result, table)}
    return judged_b(result.equation) | figures


def both_cases(options: Any, seeds: range, **how: Any) -> dict[str, Any]:
    """Case A within 50 evaluations and Case B within 100, warm."""
    budgets = (32, 32) if options.quick else (50, 100)
    for run in (run_a, run_b)[: 2 * (not options.quick)]:
        run(0, 32, **how)
    return {
        "A": [run_a(s, budgets[0], **how) for s in seeds],
        "B": [run_b(s, budgets[1], **how) for s in seeds],
    }


def vae(options: Any) -> Any:
    sizes, effort = (
        ((15,), {"trees": 1024, "epochs": 2})
        if options.quick
        else ((10, 15, 20), {"trees": 102_400})
    )
    return {size: train(2, PAPER_OPERATORS, latent=size, **effort)[1] for size in sizes}


def minlp(options: Any) -> Any:
    X, y = ablation.dataset("A", options.seeds[0])
    rows, seconds = (8, 1) if options.quick else (200, options.minlp_seconds)
    start = time.perf_counter()
    solver, bound, formula, size = process.discover(Structure(X[:, :rows], y[:rows]), None, seconds)
    found = {"solver": solver, "bound": bound, "size": size, "seconds": time.perf_counter() - start}
    if formula is None:
        return found
    error = float(np.abs(formula(X, 200) - y)[:rows].mean())
    return found | {"formula": python(formula, ["A", "B"]), "mae": error}


def edhie(options: Any) -> Any:
    """Its runs differ under one seed, so each of the seeds' data sets is searched several times."""
    jobs, counts = [], {100: 10, 1500: 3}
    for evaluations, repeats in counts.items():
        for seed in options.seeds:
            X, y = ablation.dataset("B", seed)
            job = {
                "X": X.T.tolist(),
                "y": y.tolist(),
                "names": ["C", "F"],
                "evaluations": evaluations,
            }
            jobs += [job | {"seed": seed + 100 * k} for k in range(repeats)]
    (file := options.folder / "edhie-jobs.tmp").write_text(json.dumps(jobs))
    program = [
        options.edhie_python,
        Path(__file__).with_name("edhie.py"),
        file,
        options.folder / "hvae.pt",
    ]
    done = subprocess.run(program, capture_output=True, text=True)
    file.unlink()
    if done.returncode:
        print(f"EDHiE did not run: {done.stderr.splitlines()[-1]}", file=sys.stderr)
        return None
    picks = list(zip(jobs, json.loads(done.stdout), strict=True))
    return {n: [judged_b(pick) for job, pick in picks if job["evaluations"] == n] for n in counts}


def preset(options: Any) -> Any:
    found = both_cases(options, options.seeds, preset="paper")
    if not options.quick:
        found["scip"] = both_cases(options, options.seeds[:1], preset="paper", solver="scip")
    return found


def default(options: Any) -> Any:
    """The linear starts are off, since fits of them would not be counted."""
    how = {"operators": PAPER_OPERATORS, "settings": jaxsr.Settings(linear_starts=False)}
    absolute = [run_a(options.seeds[0], 50, loss="absolute", **how) for _ in range(2)]
    return both_cases(options, options.seeds, **how) | {"absolute": absolute[1]}


def ablations(options: Any) -> Any:
    cases, seeds, budget = ("A", 1, 34) if options.quick else (ablation.LAWS, 20, 100)
    return {case: ablation.curves(case, range(seeds), budget) for case in cases}


PARTS = {
    "vae": vae,
    "minlp": minlp,
    "edhie": edhie,
    "preset": preset,
    "default": default,
    "ablation": ablations,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="only see that every part runs")
    parser.add_argument("--only", nargs="*", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--minlp-seconds", type=float, default=600, help="the paper's are 3600")
    parser.add_argument("--edhie-python", default=sys.executable)
    options = parser.parse_args(arguments)
    options.seeds = range(18, 19 if options.quick else 28)
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        if (
            not (options.quick and name == "edhie")
            and (numbers := PARTS[name](options)) is not None
        ):
            (options.folder / f"{name}.json").write_text(json.dumps(numbers))
    files = {name: options.folder / f"{name}.json" for name in PARTS}
    parts = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    paper_report.draw(parts, options.folder)
    print(paper_report.table(parts))


if __name__ == "__main__":
    main()
