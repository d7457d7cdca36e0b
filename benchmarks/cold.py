"""Each tool's seconds for one small job: the very first time, in a later process, and warm.

    python -m benchmarks.cold --tools latent operon pysindy

The first two count everything from the start of the process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

JOBS = {
    "latent": "jaxsr, a rate law",
    "operon": "Operon",
    "pysr": "PySR",
    "ode": "jaxsr, a reactor",
    "pysindy": "PySINDy",
}


def job(tool: str, environment: str) -> None:
    if tool in ("ode", "pysindy"):
        from benchmarks.systems import case_b

        runs = case_b(0)
    else:
        rng = np.random.default_rng(0)
        X = rng.uniform(0.1, 5, (200, 2))
        y = 1.9 * X[:, 0] * X[:, 1] / (1 + 1.4 * X[:, 0]) + rng.normal(0, 0.015, 200)
    if tool in ("latent", "ode"):
        import jaxsr

        str(
            jaxsr.discover(X, y)
            if tool == "latent"
            else jaxsr.discover_ode(runs, "t", ["C"], ["F"], "run")
        )
        return
    from benchmarks import peers

    if tool == "pysindy":
        peers.sindy(runs, ["C"], ["F"], quadratic=True)
    elif tool == "operon":
        peers.operon(["A", "B"], X, y, 0.015, 0)
    else:
        peers.pysr(environment, ["A", "B"], X, y, 0)


def times(tool: str, environment: str, cache: str) -> tuple[float, float]:
    """Until a new process has its first answer, and then its second."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.cold",
        "--job",
        tool,
        "--pysr-environment",
        environment,
    ]
    variables = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    start = time.time()
    output = subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE)
    first, second = map(float, output.stdout.split()[-2:])
    return first - start, second - first


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", default=["latent", "ode"], choices=JOBS)
    parser.add_argument("--pysr-environment", default="", metavar="FOLDER")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.job:
        for _ in range(2):
            job(options.job, options.pysr_environment)
            print(time.time())
        return
    print("| Tool | First run | Cached | Warm |\n" + "| --- " * 4 + "|")
    for tool in options.tools:
        with tempfile.TemporaryDirectory() as cache:
            (first, _), (cached, warm) = (
                times(tool, options.pysr_environment, cache) for _ in range(2)
            )
        print(f"| {JOBS[tool]} | {first:.1f} | {cached:.1f} | {warm:.2f} |", flush=True)


if __name__ == "__main__":
    main()
