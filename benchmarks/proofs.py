"""Seconds to prove a 1% gap with the constants in [-50, 50], beside Pyomo with SCIP alone.

    python -m benchmarks.proofs

Times are warm, and cover the whole `discover` call, with its fit from no starting values.
"""

import argparse
import time

import jaxsr
from benchmarks.judge import dataset

# Each formula, and the law that makes its data.
LAWS = {
    "a*S/(b + S)": "2.3*S/(0.8 + S)",
    "a*exp(b*S)": "1.5*exp(-0.6*S)",
    "a*S*P/(1 + b*S + c*P)**2": "3.4*S*P/(1 + 1.1*S + 0.6*P)**2",
    "a*S/(b + S)*exp(c*P)": "2.3*S/(0.8 + S)*exp(-0.3*P)",
    "a*(exp(b*(S - 2)) - exp(c*(S - 2)))": "0.4*(exp(0.9*(S - 2)) - exp(-0.6*(S - 2)))",
    "a*S/(b + S + S**2/c)": "1.8*S/(0.9 + S + S**2/4)",
    "a*exp(-b*(S - c)**2)": "2*exp(-1.5*(S - 2.5)**2)",
    "a*S**c/(b + S**c)": "1.3*S**1.7/(2.4 + S**1.7)",
}


def timed(formula: str, rows: int, loss: str, solver: str | None, seconds: float) -> str:
    """A cell of the table."""
    problem = {"formula": LAWS[formula], "variables": {"S": [0.1, 5], "P": [0.1, 5]}}
    names, X, y = dataset(problem, 0, rows)
    options = {"formula": formula, "loss": loss, "bounds": (-50, 50), "solver": solver}
    start = time.perf_counter()
    proof = jaxsr.discover(
        dict(zip(names, X.T, strict=True)), y, certify=seconds, **options
    ).certificate
    spent = time.perf_counter() - start
    return f"{spent:.2f}" if proof.status == "proved" else f"open after {spent:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10, help="the limit for each proof")
    parser.add_argument("--scip", type=int, default=3, help="on how many of the laws to run SCIP")
    options = parser.parse_args()
    for loss, solver in (("squared", None), ("absolute", None), ("squared", "scip")):
        timed("a*exp(b*S)", 20, loss, solver, 1)
    print("| Formula | Squared | SCIP | Absolute | SCIP |\n" + "| --- " * 5 + "|")
    for place, formula in enumerate(LAWS):
        cells = [
            timed(formula, options.rows, loss, solver, options.seconds)
            if solver is None or place < options.scip
            else ""
            for loss in ("squared", "absolute")
            for solver in (None, "scip")
        ]
        print(f"| `{formula}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
