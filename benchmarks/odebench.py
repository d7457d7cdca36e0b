"""ODEBench: one noisy trajectory of each system, judged by simulating what each tool picks.

    python -m benchmarks.odebench ODEBENCH.json --tools jaxsr pysindy

A pick counts if its variance-weighted R² against the true trajectory is over 0.9, from the true
start that it was trained on, and from the system's other start.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxsr
from benchmarks.peers import sindy
from benchmarks.systems import solve, verdict


def r2(truth: np.ndarray, simulated: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        left = np.sum((truth - simulated) ** 2) / np.sum((truth - truth.mean(axis=0)) ** 2)
    return float(np.nan_to_num(1 - left, nan=-np.inf))


def trial(tool: str, system: dict[str, Any], noise: float, seed: int) -> tuple[Any, ...]:
    states, t = system["states"], np.linspace(0, system["t_end"], 150)
    law = dict(zip(states, system["rhs"], strict=True))
    truths = [solve(law, t, start) for start in system["initial"]]
    rng = np.random.default_rng([seed, system["id"]])
    Y = truths[0] * (1 + noise * rng.standard_normal(truths[0].shape))
    table = {"run": 0 * t, "t": t} | dict(zip(states, Y.T, strict=True))
    if tool == "pysindy":
        found, seconds = sindy(table, states, [])
    else:
        start = time.perf_counter()
        found = jaxsr.discover_ode(
            table, "t", states, seed=seed, time_limit=20, certify=False
        ).equations
        seconds = time.perf_counter() - start
    same, other = (r2(y, solve(found, t, y[0])) for y in truths)
    return same > 0.9, other > 0.9, *verdict(law, found, table, states), seconds, found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("systems", type=Path)
    add("--tools", nargs="+", default=["jaxsr"], choices=["jaxsr", "pysindy"])
    add("--noise", type=float, default=0.05)
    add("--seed", type=int, default=0)
    add("--only", type=int, nargs="+", help="the systems' numbers")
    add("--picks", action="store_true", help="print each pick")
    options = parser.parse_args(arguments)
    systems = json.loads(options.systems.read_text())
    trials: dict[str, list[Any]] = {tool: [] for tool in options.tools}
    for system in (each for each in systems if each["id"] in (options.only or [each["id"]])):
        for tool, done in trials.items():
            *marks, seconds, found = trial(tool, system, options.noise, options.seed)
            done.append((*marks, seconds))
            if options.picks:
                flags = "".join(
                    letter if mark else "-" for letter, mark in zip("SORE", marks, strict=True)
                )
                print(
                    tool,
                    system["id"],
                    flags,
                    f"{seconds:.1f}s",
                    "; ".join(found.values()),
                    flush=True,
                )
    print("| Tool | Systems | Same start | Other start | Law recovered | Law exact | Median s |")
    print("| --- " * 7 + "|")
    for tool, done in trials.items():
        *marks, seconds = np.array(done).T
        counts = " | ".join(f"{mark.sum():.0f} ({mark.mean():.0%})" for mark in marks)
        print(f"| {tool} | {len(done)} | {counts} | {np.median(seconds):.1f} |")


if __name__ == "__main__":
    main()
