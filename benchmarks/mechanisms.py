"""Mechanisms from runs, under default settings.

    python -m benchmarks.mechanisms drawn --seeds 100 120 [--hidden 0 1 2]
    python -m benchmarks.mechanisms published|catalytic|measured|permanganate FOLDER

The folder has the outside problem sets, in `experiments/` and `lab/`. Times are processor seconds.
"""

import argparse
import json
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import jaxsr
from benchmarks import networks
from benchmarks.schemes import runs_of, simulated, standing, step_of
from jaxsr.inference.rivals import MOST_DELTA

KCAL = 1.987204e-3  # the gas constant, in kcal/(mol K)
INHIBITOR = 0.05  # the start of I, which the source does not give
# The forms whose share of the catalyst, at that conversion, has to be within those limits.
SPECIAL = dict.fromkeys(["M1", "M3", "M4", "M5"], ([], 0.5, 0.0, 1.0)) | {
    "M2": (["cat2"], 0.35, 0.1, 1.0),
    "M6": (["act", "actS"], 0.2, 0.1, 0.9),
    "M7": (["catS", "catS2"], 0.2, 0.1, 0.8),
    "M8": (["act", "actS"], 0.5, 0.1, 0.9),
}
DIMERISING = ("M2", "M13", "M18", "M19")
ACCEPTED = {
    "lab/alpha_pinene.csv": (
        "pinene -> dipentene; pinene -> alloocimene; alloocimene -> pyronene; "
        "alloocimene -> dimer; dimer -> alloocimene"
    ),
    "experiments/focus_d.csv": "parent -> 0; parent -> m1; m1 -> 0",
    "experiments/focus_z.csv": "Z0 -> Z1; Z1 -> Z2; Z2 -> Z3; Z2 -> 0; Z3 -> 0",
    "experiments/schaefer.csv": (
        "parent -> A1; parent -> B1; parent -> C1; A1 -> A2; A1 -> 0; B1 -> 0; C1 -> 0; A2 -> 0"
    ),
}


def timed(table: object, **keywords: object) -> tuple[jaxsr.Result, dict, float]:
    began = time.process_time()
    result = jaxsr.discover_reactions(table, "t", **keywords)
    report = result.to_dict()
    return result, report, time.process_time() - began


def written(report: dict) -> str:
    sides = ([step["reactants"], step["products"]] for step in report["reactions"])
    return "; ".join(
        " -> ".join(
            " + ".join(f"{c} {n}".removeprefix("1 ") for n, c in s.items()) or "0" for s in pair
        )
        for pair in sides
    )


def drawn(seeds: range, hiddens: list[int]) -> None:
    """Random networks, with their starts given."""
    for hidden in hiddens:
        outcomes: Counter[str] = Counter()
        seconds = []
        fits = 0
        for seed in seeds:
            problem = networks.draw(seed, hidden)
            table = networks.table(problem, seed)
            measured = problem["measured"]
            starts = pd.DataFrame(problem["starts"], columns=measured).fillna(0)
            starts = starts.assign(run=range(len(starts)), t=0.0)
            if not seconds:
                timed(table, experiment="run", initial=starts, max_evaluations=1)
            result, report, spent = timed(table, experiment="run", initial=starts)
            place = standing(report, problem["steps"], measured)
            outcomes[place] += 1
            listed = [report, *report["rivals"]]
            letter = [networks.same(problem, each["reactions"]) for each in listed]
            outcomes["pick to the letter"] += letter[0]
            outcomes["rival to the letter"] += any(letter[1:])
            if not hidden:
                outcomes["PySINDy"] += pysindy_finds(problem, pd.concat([starts, table]))
            seconds.append(spent)
            fits += result.evaluations
            print(hidden, seed, place, f"{spent:.1f} s", written(report), flush=True)
        print(f"{hidden} hidden, of {len(seeds)}: {dict(outcomes)}")
        print(f"  median {np.median(seconds):.1f} s, {fits / sum(seconds):.0f} networks a second")


def pysindy_finds(problem: dict, table: pd.DataFrame) -> bool:
    """Whether the equations have exactly the true terms at any threshold, chosen with hindsight."""
    import pysindy

    names = problem["measured"]
    runs = [run.sort_values("t") for _, run in table.groupby("run")]
    derivatives = pysindy.FiniteDifference(), pysindy.SINDyDerivative(kind="spline", s=1e-2)
    for derivative in derivatives:
        for threshold in np.geomspace(0.005, 1, 12):
            library = pysindy.PolynomialLibrary(2, include_bias=False)
            model = pysindy.SINDy(pysindy.STLSQ(threshold), library, derivative)
            with warnings.catch_warnings(action="ignore"):
                model.fit(
                    [run[names].to_numpy() for run in runs], t=[run.t.to_numpy() for run in runs]
                )
            terms = [tuple(powers) for powers in library.powers_.tolist()]
            truth = np.zeros(model.coefficients().shape)
            for step in problem["steps"]:
                used, made = (
                    np.array([step[k].get(n, 0) for n in names]) for k in ("reactants", "products")
                )
                truth[:, terms.index(tuple(used))] += step["k"] * (made - used)
            if np.array_equal(model.coefficients() != 0, truth != 0):
                return True
    return False


def published(folder: Path, seeds: range) -> None:
    """SiMBA's tables with no stoichiometry given, and CRNN's first two cases from five runs."""
    cases = json.loads((folder / "experiments/published_networks.json").read_text())["cases"]
    for name, hidden in (("simba_aldol", 2), ("simba_fructose", 2), ("simba_fructose", 3)):
        case = cases[name]
        starts = pd.DataFrame(case["starts"]).assign(run=range(1, 6), t=0.0)
        table = folder / "experiments" / case["data"]
        _, report, spent = timed(table, experiment="run", initial=starts, hidden=hidden)
        truth = [step_of(step["reaction"]) for step in case["reactions"]]
        place = standing(report, truth, case["measured"])
        print(name, f"hidden={hidden}", place, f"{spent:.1f} s", written(report), flush=True)
    for name in ("crnn_case1", "crnn_case2_biodiesel"):
        steps = cases[name]["reactions"]
        for seed in seeds:
            table = crnn_runs(cases[name], np.random.default_rng(seed))
            heated = {"temperature": "T"} if "T" in table else {}
            _, report, spent = timed(table, experiment="run", **heated)
            truth = [step_of(step["reaction"]) for step in steps]
            place = standing(report, truth, list(table.columns.difference(["t", "run", "T"])))
            print(name, seed, place, f"{spent:.1f} s", written(report), flush=True)


def crnn_runs(case: dict, rng: np.random.Generator) -> pd.DataFrame:
    """Five runs with 5% noise, whose starts are only as well known as any other reading."""
    times = np.linspace(0, case["times"]["end"], case["times"]["points"])
    runs = []
    for _ in range(5):
        if "k" in case["reactions"][0]:
            scheme = {step["reaction"]: step["k"] for step in case["reactions"]}
            start = dict(zip("AB", rng.uniform(0.2, 1.2, 2), strict=True))
            conditions = {}
        else:
            T = rng.uniform(323, 343)
            scheme = {
                step["reaction"]: np.exp(step["lnA"] - step["Ea_kcal_per_mol"] / KCAL / T)
                for step in case["reactions"]
            }
            start = dict(zip(("TG", "ROH"), rng.uniform(0.2, 2.2, 2), strict=True))
            conditions = {"T": T}
        run = simulated(scheme, start, times)
        run.iloc[:, 1:] *= rng.normal(1, 0.05, run.iloc[:, 1:].shape)
        runs.append(run.assign(**conditions))
    return runs_of(runs)


def catalytic(folder: Path, seeds: range) -> None:
    """Bures and Larrosa's twenty mechanisms as candidates. The seed also chooses the true one."""
    text = (folder / "experiments/published_networks.json").read_text()
    mechanisms = json.loads(text)["bures_larrosa"]["mechanisms"]
    outcomes: Counter[str] = Counter()
    for seed in seeds:
        truth = f"M{seed * 7 % 20 + 1}"
        table, starts = catalytic_runs(truth, mechanisms[truth], np.random.default_rng(seed))
        _, report, spent = timed(table, experiment="run", initial=starts, candidates=mechanisms)
        deltas = {each["name"]: each["delta"] for each in report["ranking"]}
        tied = [name for name, delta in deltas.items() if delta is not None and delta <= MOST_DELTA]
        outcomes["first" if tied[0] == truth else "tied" if truth in tied else "missed"] += 1
        print(seed, truth, f"delta {deltas[truth]}, {spent:.0f} s; within 6:", *tied, flush=True)
    print(dict(outcomes))


def catalytic_runs(
    name: str, reactions: list[str], rng: np.random.Generator
) -> tuple[pd.DataFrame, dict]:
    """Four runs of 20 samples with noise of 1% of the substrate, and their starts.

    Constants are drawn until half the substrate reacts and the mechanism's own step matters.
    """
    steps = [text.replace("<->", "->") for text in reactions]
    steps += [" -> ".join(text.split(" <-> ")[::-1]) for text in reactions if "<->" in text]
    loadings = [rng.uniform(0.01, 0.02), rng.uniform(0.045, 0.055), rng.uniform(0.09, 0.1)]
    share = rng.uniform(0.4, 0.8)
    starts = [{"S": 1.0, "P": 0.0, "cat": cat, "I": INHIBITOR} for cat in loadings]
    starts.append(starts[1] | {"S": share, "P": 1 - share})
    species, conversion, low, high = SPECIAL.get(name, (["dead"], 0.5, 0.1, 0.5))
    times = np.geomspace(1e-4, 1e8, 150)
    while True:
        scheme = dict(zip(steps, 10 ** rng.uniform(-5, 5, len(steps)), strict=True))
        with warnings.catch_warnings(action="ignore"):
            run = simulated(scheme, starts[1], times, tolerance=1e-5)
        if len(run) < len(times) or not run.P.max() > 0.55:
            continue
        there = run[conversion < run.P].iloc[0]
        atoms = [2 if each in ("cat2", "dead") and name in DIMERISING else 1 for each in species]
        if species and not low < there[species] @ atoms / loadings[1] < high:
            continue
        end = run.t[0.9 * run.P.max() < run.P].iloc[0]
        runs = [simulated(scheme, start, np.linspace(0, end, 21)[1:]) for start in starts]
        table = runs_of(runs)[["run", "t", "S", "P"]]
        table[["S", "P"]] += rng.normal(0, 0.01, (len(table), 2))
        known = pd.DataFrame(starts).assign(run=range(1, 5), t=0.0)
        return table, {column: known[column].to_numpy() for column in known}


def measured(folder: Path) -> None:
    """Each accepted scheme beside the pick, with both fitted under the same keywords."""
    for file, accepted in ACCEPTED.items():
        table = pd.read_csv(folder / file).drop(columns="run", errors="ignore")
        first, *others = table.columns.drop("t")
        initial = {"t": 0, **dict.fromkeys(others, 0), **({first: 100} if "pinene" in file else {})}
        result, report, spent = timed(table, initial=initial)
        known, _, _ = timed(table, initial=initial, reactions=accepted)
        truth = list(map(step_of, accepted.split(";")))
        print(file, standing(report, truth, [first, *others]), f"{spent:.1f} s")
        for label, each in (("pick", result), ("accepted", known)):
            own = each.to_dict()
            quality = f"RSS {each.rss:.4g}, -2 log L {each.quality.misfit:.1f}, {each.noise} noise"
            print(f"  {label}: {len(own['reactions'])} steps, {quality}: {written(own)}")


def permanganate(folder: Path) -> None:
    """The error on the held-out runs: the mean over runs of RSS/TSS, with both species pooled."""
    table = pd.read_csv(folder / "experiments/permanganate_oxalate.csv")
    train, test = (table[table.split == part].drop(columns="split") for part in ("train", "test"))
    initial = {"Mn2": "Mn2_0", "Mn7": "Mn7", "Mn3": "Mn3"}
    result, report, spent = timed(train, experiment="run", initial=initial)
    print(f"{result!r}\n{spent:.0f} s, {len(report['rivals'])} rivals")
    for name, part in (("train", train), ("test", test)):
        predicted = pd.DataFrame(result.simulate_table(part), index=part.index)
        errors = []
        for _, run in part.groupby("run"):
            values = run[["Mn7", "Mn3"]].to_numpy()
            misses = predicted.loc[run.index, ["Mn7", "Mn3"]].to_numpy() - values
            errors.append(np.sum(misses**2) / np.sum((values - values.mean()) ** 2))
        print(name, f"{np.mean(errors):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", choices=["drawn", "published", "catalytic", "measured", "permanganate"]
    )
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, nargs=2, default=[100, 120], metavar=("FIRST", "END"))
    parser.add_argument("--hidden", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    seeds = range(*arguments.seeds)
    match arguments.part:
        case "drawn":
            drawn(seeds, arguments.hidden)
        case "published":
            published(arguments.folder, seeds)
        case "catalytic":
            catalytic(arguments.folder, seeds)
        case "measured":
            measured(arguments.folder)
        case "permanganate":
            permanganate(arguments.folder)


if __name__ == "__main__":
    main()
