"""NIST's nonlinear regression sets, fitted with no starting values.

    python -m benchmarks.nist FOLDER

The folder holds the tables and a `certified.json`. Digits are those that agree with NIST's.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxsr


def digits(found: np.ndarray, certified: np.ndarray) -> float:
    """The fewest correct digits of any value."""
    return float(-np.log10(np.abs(found / certified - 1).max() + 1e-12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--certify", type=float, default=3.0, metavar="SECONDS")
    parser.add_argument("--sigma", help="`constant` for plain least squares, as NIST fits")
    options = parser.parse_args()
    print("| Set | Constants | RSS digits | Standard errors' digits | Certificate | Seconds |")
    print("| --- " * 6 + "|")
    rows = []
    for name, known in json.loads((options.folder / "certified.json").read_text()).items():
        table = pd.read_csv(options.folder / f"{name}.csv")
        table["y"] = table["y"] if known["response"] == "y" else np.log(table["y"])
        start = time.perf_counter()
        report = jaxsr.discover(
            table,
            "y",
            formula=known["model"],
            seed=options.seed,
            certify=options.certify,
            sigma=options.sigma,
        ).to_dict()
        seconds = time.perf_counter() - start
        status = report["certificate"]["status"]
        # Terms of one form can come out in any order, so the errors are compared sorted.
        errors = np.sort([constant["std"] or np.inf for constant in report["constants"].values()])
        certified = np.sort(list(known["std"].values()))
        rss = digits(np.array(report["rss"]), known["rss"])
        std = digits(errors, certified) if len(errors) == len(certified) else 0.0
        rows.append((rss >= 6, rss >= 6 and std >= 3, status == "proved"))
        print(
            f"| {name} | {len(certified)} | {rss:.1f} | {std:.1f} | {status} | {seconds:.1f} |",
            flush=True,
        )
    print("RSS to 6 digits: {}; also errors to 3 digits: {}; proved: {}".format(*np.sum(rows, 0)))


if __name__ == "__main__":
    main()
