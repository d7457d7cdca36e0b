"""The pick beside the accepted model on real laboratory tables.

    python -m benchmarks.laboratory FOLDER

The folder holds the tables and a `models.json` with each one's accepted model and its fit.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import jaxsr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fronts", action="store_true", help="print each whole result")
    options = parser.parse_args()
    print("| Table | Rows | Pick | Constants (accepted) | N·log of the RSS ratio |")
    print("| --- " * 5 + "|")
    for name, model in json.loads((options.folder / "models.json").read_text()).items():
        if model["kind"] != "algebraic":
            continue
        table = pd.read_csv(options.folder / model["file"])
        table = table.query(model["fit_rows"]) if "fit_rows" in model else table
        result = jaxsr.discover(table, model["target"], seed=options.seed)
        accepted, excess = "none", ""
        if model["refit"]:
            accepted = str(len(model["refit"]["parameters"]))
            # The accepted fit is of all rows, so any outliers count here too.
            rss = np.sum((result.predict(table) - table[model["target"]]) ** 2)
            excess = f"{len(table) * np.log(rss / model['refit']['rss']):.1f}"
        constants = f"{len(result.constants)} ({accepted})"
        print(f"| {name} | {len(table)} | `{result!r}` | {constants} | {excess} |")
        if options.fronts:
            print(result)


if __name__ == "__main__":
    main()
