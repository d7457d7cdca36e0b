"""Fit published models of measured experiments, with no starting values.

    python -m benchmarks.experiments FOLDER [--only NAME ...] [--seeds N]

FOLDER holds the tables and `models.json`, which gives each model with its published constants.
Those only score the fit: it reaches the optimum if its objective is at most 0.1% above theirs.
Constants are bounded below by zero, as they are in the sources.
"""

import argparse
import json
import re
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

import jaxsr
from jaxsr.result.result import Result

Entry = dict[str, Any]
TOLERANCE = 1e-3


def _formula(text: object) -> str:
    """A root's base is held at zero by jaxsr itself, and a start reads the first row anyway."""
    return re.sub(r"max\((.+?),0\)(?=\)|\*\*)", r"(\1)", str(text)).replace("first.", "")


def problem(folder: Path, name: str, entry: Entry) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table and the keywords of `discover_ode`."""
    table = pd.read_csv(folder / entry["file"], dtype={"run": str})
    table = table.query(entry["rows"]).copy() if "rows" in entry else table
    model = entry["model"]
    measured = list(model["observables"])
    if entry.get("drop_zeros"):
        table[measured] = table[measured].where(table[measured] != 0)
    starts = {state: model["initial"].get(state, 0) for state in model["odes"]}
    constants = (entry.get("refit") or {}).get("parameters", {})
    keywords = {
        "time": entry["time"],
        "experiment": "run",
        "formula": model["odes"],
        "define": {part: _formula(text) for part, text in model.get("define", {}).items()},
        "observe": dict(model["observables"]),
        "initial": {
            n: _formula(v) for n, v in {entry["time"]: model.get("start", 0), **starts}.items()
        },
        "vary": {n: value["by"] for n, value in constants.items() if isinstance(value, dict)},
        "sigma": model.get("sigma", "constant"),
        "bounds": (0, None),
    }
    if name in SPECIAL:
        SPECIAL[name](table, keywords)
    return table, keywords


def _permanganate(table: pd.DataFrame, keywords: dict[str, Any]) -> None:
    """Its objective weighs each run by its variance."""
    by_run = table.groupby("run")[["Mn7", "Mn3"]]
    spread = by_run.apply(lambda run: np.sqrt(run.to_numpy().var() * run.size * by_run.ngroups))
    table["spread"] = table["run"].map(spread)
    keywords["sigma"] = "spread"


def _phenobarbital(table: pd.DataFrame, keywords: dict[str, Any]) -> None:
    table["low_apgar"] = (table["apgar"] < 5).astype(float)
    keywords["define"] = {"CL": "cl*weight", "Vd": "v*weight*(1+apg*low_apgar)"}
    keywords |= {"doses": {"A": "dose"}, "random": {"cl": "run", "v": "run"}}
    keywords["sigma"] = "proportional"


def _jak_stat(table: pd.DataFrame, keywords: dict[str, Any]) -> None:
    """Its input is the exponential of a spline through five constants: a sum of five splines."""
    knots = np.array([0.0, 5, 10, 20, 60])
    steps = np.diff(knots)
    # The spline's third derivative at each end is that of the cubic through the four knots there.
    matrix = np.zeros((5, 5))
    matrix[0, :2] = matrix[-1, -2:] = -1, 1
    right = np.zeros((5, 5))
    slopes = np.diff(np.eye(5), axis=0) / steps[:, None]
    for i in range(1, 4):
        matrix[i, i - 1 : i + 2] = steps[i - 1], 2 * (steps[i - 1] + steps[i]), steps[i]
        right[i] = 6 * (slopes[i] - slopes[i - 1])
    right[0] = 6 * steps[0] * np.polyfit(knots[:4], np.eye(5)[:4], 3)[0]
    right[-1] = 6 * steps[-1] * np.polyfit(knots[1:], np.eye(5)[1:], 3)[0]
    bends = np.linalg.solve(matrix, right)
    jerks = np.diff(np.diff(bends, axis=0) / steps[:, None], axis=0, prepend=0)
    first_slopes = slopes[0] - steps[0] * (2 * bends[0] + bends[1]) / 6
    define = {f"after{i}": f"((t-{knot}+abs(t-{knot}))/2)^3" for i, knot in enumerate(knots[:-1])}
    for k in range(5):
        cubics = "".join(f"+({jerks[i, k] / 6})*after{i}" for i in range(4))
        define[f"w{k}"] = f"{int(k == 0)}+({first_slopes[k]})*t+({bends[0, k] / 2})*t^2{cubics}"
    define["u"] = f"exp({'+'.join(f'log(sp{k + 1})*w{k}' for k in range(5))})"
    keywords["define"] = define
    keywords["formula"] = keywords["formula"] | {"unit": "0"}
    keywords["initial"]["unit"] = 1
    keywords["observe"]["pEpoR"] = "u*unit"
    keywords["bounds"] = (1e-5, 1e3)


def _carotenoids(table: pd.DataFrame, keywords: dict[str, Any]) -> None:
    for run in "123456":
        table[f"run{run}"] = (table["run"] == run).astype(float)
    keywords["define"] = {"s": "1+(szea-1)*(run3+run6)"}
    starts = keywords["initial"].items()
    keywords["initial"] = {n: re.sub(r"\(run=='(\d)'\)", r"run\1", text) for n, text in starts}


SPECIAL = {
    "permanganate_oxalate": _permanganate,
    "phenobarbital": _phenobarbital,
    "jak_stat": _jak_stat,
    "carotenoids": _carotenoids,
}


def objective(result: Result, table: pd.DataFrame, keywords: dict[str, Any]) -> float:
    """The weighted sum of squares of a simulation of the table."""
    simulated = result.simulate_table(table)
    total = 0.0
    for name in keywords["observe"]:
        sigma = (
            keywords["sigma"][name] if isinstance(keywords["sigma"], dict) else keywords["sigma"]
        )
        sigma = table.get(sigma, 1.0) if isinstance(sigma, str) else sigma
        total += np.nansum(((table[name] - simulated[name]) / sigma) ** 2)
    return total


def reference(entry: Entry) -> tuple[float, bool]:
    """The objective to reach, and whether it is a published one."""
    published = (entry.get("published") or {}).get("objective") or {}
    for key in ("rss", "chi2", "mrse"):
        if key in published:
            return published[key], True
    known = entry.get("refit") or entry["computed_at_published"]
    return known.get("chi2", known["rss"]), bool(published)


def methane_ranking(folder: Path, entry: Entry) -> None:
    """The three rate laws on the rows that their authors compared them on."""
    for name, rival in entry["rivals"].items():
        table, keywords = problem(
            folder, "", entry | {"rows": f"{entry['rows']} and {rival['rows']}"}
        )
        shared = {part: keywords["define"][part] for part in ("P", "z", "F")}
        keywords["define"] = shared | {
            part: _formula(text) for part, text in rival["define"].items()
        }
        result = jaxsr.discover_ode(table, **keywords)
        reached = objective(result, table, keywords)
        published = rival["published_chi2"]
        aic = reached + 2 * len(result.constants)
        print(f"  {name:22} chi2 {reached:8.3f} (published {published:.3f}), AIC {aic:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="the sets to fit")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    entries = json.loads((arguments.folder / "models.json").read_text())
    names = arguments.only or list(entries)
    table, keywords = problem(arguments.folder, "focus_c", entries["focus_c"])
    began = process_time()
    jaxsr.discover_ode(table, **keywords)
    print(f"The first fit, with JAX's import and any compilation: {process_time() - began:.1f} s")

    reached = []
    print(
        f"{'set':22} {'objective':>12} {'reference':>12} {'ratio':>8} {'agreed':>9} {'seconds':>8}"
    )
    for name in names:
        entry = entries[name]
        table, keywords = problem(arguments.folder, name, entry)
        for seed in range(arguments.seeds):
            began = process_time()
            result = jaxsr.discover_ode(table, seed=seed, **keywords)
            seconds = process_time() - began
            agreed = f"{result.certificate.agreed}/{result.certificate.starts}"
            if name == "phenobarbital":
                published = entry["published"]["parameters"]
                ratios = {n: value / published[n] for n, value in result.constants.items()}
                shown = ", ".join(f"{n} {ratio - 1:+.1%}" for n, ratio in ratios.items())
                print(f"{name:22} {shown:>34} {agreed:>9} {seconds:8.1f}", flush=True)
                reached.append(all(abs(ratio - 1) <= 0.05 for ratio in ratios.values()))
                continue
            found = objective(result, table, keywords)
            target, is_published = reference(entry)
            reached += [found <= (1 + TOLERANCE) * target] * is_published
            mark = "" if is_published else "  (no published optimum)"
            row = f"{found:12.6g} {target:12.6g} {found / target:8.4f} {agreed:>9} {seconds:8.1f}"
            print(f"{name:22} {row}{mark}", flush=True)
        if "rivals" in entry:
            methane_ranking(arguments.folder, entry)
    print(f"Reached the published optimum in {sum(reached)} of {len(reached)} fits.")


if __name__ == "__main__":
    main()
