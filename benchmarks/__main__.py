"""jaxsr beside its peers on every set, in one run on the same cores.

    python -m benchmarks --problems FOLDER --pysr-environment FOLDER --plot recovery.png

`--problems` holds the outside sets, `feynman.json` and `odebench.json`. Without it they are left
out, as PySR is without its environment.
"""

import argparse
import json
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import cold, fresh, odebench, reactors, recovery

HERE = Path(__file__).parent
NAMES = {"latent": "jaxsr", "operon": "Operon", "pysr": "PySR"}
FRESH_LAWS, FRESH_SEED = 30, 2027


def suites(options: argparse.Namespace, scratch: Path) -> dict[str, list[str]]:
    """The arguments of `benchmarks.recovery` for each."""
    kinetics = [str(HERE / "kinetics.json"), "--seeds", "2", "--tools", "latent", "operon"]
    pysr = ["pysr", "--pysr-environment", options.pysr_environment] * bool(options.pysr_environment)
    found = {
        "Kinetics": [*kinetics, *pysr, "--seeds", "3", "--certify"],
        "5% noise": [*kinetics, "--noise", "0.05"],
        "30 rows": [*kinetics, "--rows", "30"],
        "Ten irrelevant columns": [*kinetics, "--irrelevant", "10"],
    }
    files = {"Feynman": options.problems / "feynman.json"} if options.problems else {}
    for kind in fresh.KINDS:
        files[f"Fresh {kind}"] = path = scratch / f"{kind}.json"
        path.write_text(json.dumps(list(islice(fresh.laws(kind, FRESH_SEED), FRESH_LAWS))))
    files["Physics"] = HERE / "physics.json"
    once = "--seeds 1 --time-limit 10 --tools latent operon".split()
    return found | {name: [str(path), *once] for name, path in files.items()}


def plot(results: dict[str, dict[str, list[recovery.Trial]]], path: Path) -> None:
    rows, times = -(-len(results) // 4), np.geomspace(0.05, 60, 300)
    figure = Figure((10, 0.6 + 2.3 * rows), layout="constrained")
    panels = figure.subplots(rows, 4, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, (title, trials) in zip(panels, results.items(), strict=False):
        for tool, done in trials.items():
            ends = np.c_[[each.seconds if each.recovered else np.inf for each in done]]
            axes.semilogx(times, 100 * np.mean(ends <= times, axis=0), label=NAMES[tool])
        axes.set(title=title, ylim=(0, 102))
    panels[0].legend(loc="upper left")
    figure.supxlabel("warm seconds for a run")
    figure.supylabel("runs that ended with the law, %")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=Path, metavar="FOLDER")
    parser.add_argument("--pysr-environment", default="", metavar="FOLDER")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    parser.add_argument(
        "--causes", action="store_true", help="list jaxsr's misses with their causes"
    )
    parser.add_argument("--only", nargs="+", metavar="TITLE", help="just these sets of tables")
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, arguments in suites(options, Path(scratch)).items():
            if name in (options.only or [name]):
                print(f"\n{name}", flush=True)
                results[name] = recovery.main(arguments + ["--causes"] * options.causes)
                if options.plot:
                    plot(results, options.plot)
    if options.only:
        return
    print("\nDifferential equations", flush=True)
    reactors.main(["--only", "case-b", "saturating"])
    if options.problems:
        odebench.main([str(options.problems / "odebench.json"), "--tools", "jaxsr", "pysindy"])
    print("\nStart-up", flush=True)
    tools = [tool for tool in cold.JOBS if tool != "pysr" or options.pysr_environment]
    cold.main(["--tools", *tools, "--pysr-environment", options.pysr_environment])


if __name__ == "__main__":
    main()
