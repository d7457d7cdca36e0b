"""A batch of rate-law tables beside single calls and Operon, and its memory.

    python -m benchmarks.batch --sets 90 --tools batch single
    python -m benchmarks.batch --gpu

A batch uses every accelerator that JAX sees. `--gpu` is the whole benchmark for such a machine.
"""

import argparse
import json
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsr
from benchmarks import throughput
from benchmarks.judge import dataset, judge
from benchmarks.peers import operon

PROBLEMS = json.loads(Path(__file__).with_name("kinetics.json").read_text())
JUDGED = 300  # data sets, as judging takes longer than searching
TOOLS = ["batch", "certified", "single", "operon"]


def tables(count: int) -> Iterator[dict[str, Any]]:
    for place in range(count):
        names, X, y = dataset(PROBLEMS[place % len(PROBLEMS)], seed=1000 + place)
        yield dict(zip(names, X.T, strict=True)) | {"y": y}


def picks(tool: str, given: list[dict[str, Any]], **how: Any) -> list[list[str]]:
    if tool == "operon":
        data = ((list(t)[:-1], np.column_stack(list(t.values())[:-1]), t["y"]) for t in given)
        return [operon(names, X, y, 0.01 * y.std(), 0)[0] for names, X, y in data]
    if tool == "single":
        return [
            [jaxsr.discover(t, "y", certify=False, **how).to_dict()["equations"]["y"]]
            for t in given
        ]
    return [
        [r.equation] for r in jaxsr.discover_batch(given, "y", certify=tool == "certified", **how)
    ]


def memory(count: int, **how: Any) -> None:
    """Tables are made as they are needed, and every result is kept."""
    made, peaks = list(tables(len(PROBLEMS))), {}

    def watched() -> Iterator[dict[str, Any]]:
        for place in range(count):
            if place + 1 in (100, 1000, count):
                peaks[place + 1] = round(
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2
                )
            yield {name: column.copy() for name, column in made[place % len(made)].items()}

    jaxsr.discover_batch(watched(), "y", certify=False, **how)
    print(f"Peak GB after so many data sets: {peaks}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sets", type=int, default=90)
    add("--tools", nargs="*", default=TOOLS[:3], choices=TOOLS)
    add("--max-evaluations", type=int)
    add("--memory", action="store_true", help="measure the peak memory instead")
    add("--gpu", action="store_true")
    options = parser.parse_args(arguments)
    if options.memory:
        return memory(options.sets, max_evaluations=options.max_evaluations)
    if options.gpu:
        options.sets, options.tools = 4096, ["batch", "certified", "operon"]
        throughput.main(["--parallel", "--float32", "--trees", "50000"])
    given = list(tables(options.sets))
    print(f"On {jax.devices()}\n| Tool | Data sets | A second | Recovered |\n" + "| --- " * 4 + "|")
    for tool in options.tools:
        some = given[:30] if tool == "operon" else given
        picks(tool, some[: 1024 if options.gpu and tool != "operon" else 2])
        start = time.perf_counter()
        found = picks(tool, some, max_evaluations=options.max_evaluations)
        rate, judged = len(some) / (time.perf_counter() - start), found[:JUDGED]
        hits = sum(
            any(judge(PROBLEMS[k % len(PROBLEMS)], f).recovered for f in each)
            for k, each in enumerate(judged)
        )
        print(f"| {tool} | {len(some)} | {rate:.1f} | {hits} of {len(judged)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
