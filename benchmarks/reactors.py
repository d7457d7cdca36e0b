"""The stirred tank of the paper's Case B from raw runs, and the ADoK and laboratory systems.

    python -m benchmarks.reactors [--problems FOLDER] [--only case-b noisy saturating adok lab]

FOLDER holds `adok.json` and `lab/`.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxsr
from benchmarks.peers import sindy
from benchmarks.systems import CASE_B, case_b, solve, table_of, unseen_feed, verdict

SATURATING = {"C": "F*(2 - C) - 6*C/(0.5 + C)"}
COLUMNS = {"time": "t", "states": ["C"], "inputs": ["F"], "experiment": "run"}


def standing(law: dict[str, str], result: Any, table: Any) -> str:
    """Whether the law is the `pick`, a `rival`, or `missed`."""
    listed = [result.equations, *(result.written(rival.formula) for rival in result.rivals)]
    exact = [verdict(law, each, table, list(result.symbols))[1] for each in listed]
    return "pick" if exact[0] else "rival" if any(exact) else "missed"


def unseen_error(law: dict[str, str], found: dict[str, str]) -> float:
    t, feed = np.linspace(0, 2, 201), {"F": unseen_feed}
    return float(np.sqrt(np.mean((solve(found, t, 0.2, feed) - solve(law, t, 0.2, feed)) ** 2)))


def tank(name: str, law: dict[str, str], seeds: range, **known: Any) -> None:
    ours, theirs = [], []
    jaxsr.discover_ode(case_b(0, law=law), **COLUMNS, **known)
    for seed in seeds:
        table, start = case_b(seed, law=law), time.perf_counter()
        result = jaxsr.discover_ode(table, **COLUMNS, **known, seed=seed)
        seconds = time.perf_counter() - start
        ours.append((standing(law, result, table), unseen_error(law, result.equations), seconds))
        found, seconds = sindy(table, ["C"], ["F"], quadratic=law is CASE_B)
        mark = "pick" if verdict(law, found, table, ["C", "F"])[1] else "missed"
        theirs.append((mark, unseen_error(law, found), seconds))
    for tool, trials in (("jaxsr", ours), ("PySINDy", theirs)):
        marks, errors, times = zip(*trials, strict=True)
        print(
            f"{name}, {tool}: pick {marks.count('pick')}, rival "
            f"{marks.count('rival')} of {len(marks)}; "
            f"median RMSE on the unseen feed {np.nanmedian(errors):.4f}; {np.median(times):.1f} s",
            flush=True,
        )


def undecided(seeds: range, noise: float = 0.05) -> None:
    """Five times the noise, and then one more run: the suggested one, or one of the old design."""
    marks = []
    for seed in seeds:
        table = pd.DataFrame(case_b(seed, noise))
        result = jaxsr.discover_ode(table, **COLUMNS, seed=seed, certify=False)
        again = pd.DataFrame(case_b(1000 + seed, noise)).query(f"run == {seed % 5}")
        suggested, plan = again, result.next_experiment({"C": (0, 4), "F": (1, 10)})
        if plan is not None:
            held = {"F": lambda t, p=plan: p.inputs["F"][np.searchsorted(p.t, t, "right") - 1]}
            suggested = pd.DataFrame(
                table_of(CASE_B, [plan.t], [plan.conditions["C"]], held, noise, seed + 99)
            )
        marks.append([standing(CASE_B, result, table)])
        for run in (suggested, again):
            more = pd.concat([table, run.assign(run=5)])
            result = jaxsr.discover_ode(more, **COLUMNS, seed=seed, certify=False)
            marks[-1].append(standing(CASE_B, result, table))
    for name, column in zip(
        ("as it is", "with the suggested run", "with a repeat"),
        zip(*marks, strict=True),
        strict=True,
    ):
        print(
            f"Noisy Case B {name}: pick {column.count('pick')}, rival "
            f"{column.count('rival')} of {len(column)}"
        )


def adok(folder: Path, seeds: range) -> None:
    for case in json.loads((folder / "adok.json").read_text()):
        names, marks = case["species"], []
        shares = dict(zip(names, case["stoichiometry"], strict=True))
        law = {name: f"{share}*({case['rate']})" for name, share in shares.items()}
        formula = {name: f"{share}*r({', '.join(names)})" for name, share in shares.items()}
        starts = case["initial"] + case["initial_added_later"]
        times = [np.linspace(*case["t_span"], case["samples"])] * len(starts)
        for seed in seeds:
            table = table_of(law, times, starts, None, case["noise"]["std"], seed)
            table |= {name: np.maximum(table[name], 0) for name in names}
            result = jaxsr.discover_ode(table, "t", experiment="run", formula=formula, seed=seed)
            marks.append(standing(law, result, table))
            print(f"  {marks[-1]}: r = {result.to_dict()['functions']['r']}", flush=True)
        print(
            f"{case['id']}: pick {marks.count('pick')}, rival "
            f"{marks.count('rival')} of {len(marks)}"
        )


def laboratory(folder: Path) -> None:
    models = json.loads((folder / "lab" / "models.json").read_text())
    for name in ("alpha_pinene", "methanol"):
        model = models[name]
        result = jaxsr.discover_ode(
            pd.read_csv(folder / "lab" / model["file"]),
            model["time"],
            formula=dict(zip(model["states"], model["rhs"], strict=True)),
            initial={model["time"]: model["t0"]}
            | dict(zip(model["states"], model["initial"], strict=True)),
            bounds=(0, None),
            sigma="constant",
        )
        print(
            f"{name}: RSS {result.rss:.6g} (published {model['published']['rss']}), "
            f"{result.certificate.status}"
        )
    table = pd.read_csv(folder / "lab" / "lynx_hare.csv")
    law = {"hare": "0.55*hare - 0.028*hare*lynx", "lynx": "0.026*hare*lynx - 0.84*lynx"}
    result = jaxsr.discover_ode(table, "year")
    print(f"lynx_hare: Lotka-Volterra is: {standing(law, result, table)}\n{result!r}")


def main(arguments: list[str] | None = None) -> None:
    parts = ["case-b", "noisy", "saturating", "adok", "lab"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", default=parts, choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=18)
    options = parser.parse_args(arguments)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if "case-b" in options.only:
        tank("Case B", CASE_B, seeds)
    if "noisy" in options.only:
        undecided(seeds)
    if "saturating" in options.only:
        tank("Saturating rate", SATURATING, seeds, formula={"C": "F*(2 - C) - r(C)"})
    if "adok" in options.only and options.problems:
        adok(options.problems, seeds[:5])
    if "lab" in options.only and options.problems:
        laboratory(options.problems)


if __name__ == "__main__":
    main()
