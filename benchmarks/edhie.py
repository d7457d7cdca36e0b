"""EDHiE, by its authors' own code, which is under the GPL and so runs as a program of its own.

    python benchmarks/edhie.py JOBS.json WEIGHTS.pt > PICKS.json

A job has `X`, `y`, `names`, `seed` and `evaluations`. The HVAE is trained unless its file exists.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from SRToolkit.approaches.EDHiE import EDHiE
from SRToolkit.evaluation import SR_evaluator
from SRToolkit.utils import SymbolLibrary

POPULATION = 10  # as in the paper


def pick(search: Any, library: Any, job: dict[str, Any]) -> str:
    evaluator = SR_evaluator(
        np.array(job["X"]),
        np.array(job["y"]),
        library,
        max_evaluations=job["evaluations"],
        success_threshold=1e-5,
        seed=job["seed"],
        constant_bounds=(-50, 50),
    )
    search.search(evaluator, job["seed"])
    best = evaluator.get_results(top_k=1)[0].top_models[0]
    constants = iter(np.atleast_1d(best.parameters).tolist())
    names = {f"X_{k}": name for k, name in enumerate(job["names"])}
    return "".join(f"({next(constants)!r})" if w == "C" else names.get(w, w) for w in best.expr)


def main(jobs: str, weights: str) -> None:
    torch.set_num_threads(1)
    library = SymbolLibrary.from_symbol_list(["+", "-", "*", "C"], num_variables=2)
    with redirect_stdout(sys.stderr):
        search = EDHiE(32, 10_000, 20, epochs=20, population_size=POPULATION, verbose=False)
        if not Path(weights).exists():
            search.adapt(np.zeros((1, 2)), library)
            search.save_adapted_state(weights)
        search.load_adapted_state(weights)
        picks = [pick(search, library, job) for job in json.loads(Path(jobs).read_text())]
    print(json.dumps(picks))


if __name__ == "__main__":
    main(*sys.argv[1:])
