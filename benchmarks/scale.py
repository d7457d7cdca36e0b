"""Warm time and peak memory against the number of rows, each size in a process of its own.

    python -m benchmarks.scale

The table has ten columns, of which a Langmuir-Hinshelwood law uses two, and 1% noise.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import jaxsr
from benchmarks.judge import dataset, judge

PROBLEM = {
    "formula": "3.4*v2*v7/(1 + 1.1*v2 + 0.6*v7)**2",
    "variables": {f"v{i}": [0.1, 5.0] for i in range(10)},
}


def measure(rows: int, seeds: int) -> str:
    """A row of the table."""
    seconds, exact = [], 0
    for seed in (0, *range(seeds)):
        names, X, y = dataset(PROBLEM, seed, rows)
        start = time.perf_counter()
        equation = jaxsr.discover(dict(zip(names, X.T, strict=True)), y, seed=seed).equation
        seconds.append(time.perf_counter() - start)
        exact += len(seconds) > 1 and judge(PROBLEM, equation).exact
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"| {rows:,} | {np.median(seconds[1:]):.2f} | {gigabytes:.2f} | {exact} of {seeds} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 1000, 100_000, 1_000_000])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print("| Rows | Median s | Peak GB | Exact |\n" + "| --- " * 4 + "|")
    for rows in options.rows:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, rows, options.seeds).result(), flush=True)


if __name__ == "__main__":
    main()
