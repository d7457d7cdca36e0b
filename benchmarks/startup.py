"""The command's wall time with an empty cache of compiled code, and then with a full one.

python -m benchmarks.startup FIRST.csv TARGET SECOND.csv TARGET
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table", "target", "other_table", "other_target"):
        parser.add_argument(name)
    options = parser.parse_args()
    first = ["fit", options.table, "--target", options.target]
    runs = {
        "The very first `jaxsr fit`": first,
        "The same again": first,
        "Another table": ["fit", options.other_table, "--target", options.other_target],
        "`jaxsr --help`": ["--help"],
    }
    print("| Run | Seconds | Files added to the cache |\n" + "| --- " * 3 + "|")
    with tempfile.TemporaryDirectory() as cache:
        environment, files = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, 0
        for name, arguments in runs.items():
            start, command = time.perf_counter(), [sys.executable, "-m", "jaxsr", *arguments]
            subprocess.run(command, env=environment, check=True, capture_output=True)
            seconds, before = time.perf_counter() - start, files
            files = sum(path.is_file() for path in Path(cache).rglob("*"))
            print(f"| {name} | {seconds:.2f} | {files - before} |", flush=True)


if __name__ == "__main__":
    main()
