"""Warm seconds for each feature, on a small input and on one that is ten times as large.

python -m benchmarks.features
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxsr
from benchmarks.systems import table_of

CHAIN = {"A": "-0.8*A**2", "B": "0.8*A**2 - 0.3*B"}


def seconds(work: Callable[[], Any]) -> float:
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def features(rows: int, folder: Path) -> dict[str, Callable[[], Any]]:
    rng, t = np.random.default_rng(0), np.linspace(0, 8, rows // 4)
    X = pd.DataFrame(rng.uniform(0.2, 6, (rows, 3)), columns=list("abc"))
    table = X.assign(y=3 * X.a * np.exp(-0.4 * X.b) + rng.normal(0, 0.05, rows))
    runs = table_of(CHAIN, [t] * 4, rng.uniform(0.5, 3, (4, 2)), noise=0.02)
    law, system = jaxsr.discover(table, "y"), jaxsr.discover_ode(runs, "t", experiment="run")
    table.to_csv(folder / "t.csv", index=False)
    pd.DataFrame(runs).to_csv(folder / "runs.csv", index=False)
    law.save(folder / "law.json")
    system.save(folder / "system.json")

    def command(line: str) -> Callable[[], Any]:
        program = [sys.executable, "-m", "jaxsr", *line.split()]
        return lambda: subprocess.run(program, cwd=folder, capture_output=True, check=True)

    known = {"A": "-k*A**2", "B": "k*A**2 - m*B"}
    return {
        "`discover`, no proof": lambda: jaxsr.discover(table, "y", certify=False),
        "`discover`": lambda: jaxsr.discover(table, "y"),
        "`SymbolicRegressor.fit`": lambda: jaxsr.SymbolicRegressor().fit(X, table.y),
        "`discover_ode`": lambda: jaxsr.discover_ode(runs, "t", experiment="run"),
        "`discover_ode`, known": lambda: jaxsr.discover_ode(
            runs, "t", None, (), "run", formula=known
        ),
        "`simulate_table`": lambda: system.simulate_table(runs),
        "`load` and `predict`": lambda: jaxsr.load(folder / "law.json").predict(X),
        "`report`": lambda: law.report(folder / "law.html"),
        "`jaxsr fit`": command("fit t.csv --target y"),
        "`jaxsr predict`": command("predict law.json t.csv"),
        "`jaxsr simulate`": command("simulate system.json runs.csv"),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            {n: seconds(f) for n, f in features(rows, Path(folder)).items()} for rows in (400, 4000)
        )
    print("| Feature | 400 rows | 4,000 rows |\n" + "| --- " * 3 + "|")
    for name in small:
        print(f"| {name} | {small[name]:.3f} | {large[name]:.3f} |")


if __name__ == "__main__":
    main()
