"""pyPESTO's side of `benchmarks.petab`, which runs this in an environment that has it."""

import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np


def seconds() -> float:
    """Of the processor, the C++ compiler's included."""
    return sum(os.times()[:4])


def main(folder: Path, seeds: int, cap: float, near: float) -> None:
    began = seconds()
    import petab.v1 as petab
    import pypesto.optimize
    import pypesto.petab

    definition = petab.Problem.from_yaml(folder / f"{folder.name}.yaml")
    definition.parameter_df.loc[definition.parameter_df.index.str.startswith("sd_"), "estimate"] = 0
    with tempfile.TemporaryDirectory() as scratch:
        importer = pypesto.petab.PetabImporter(
            definition, output_folder=str(Path(scratch, "model"))
        )
        problem = importer.create_problem(verbose=False)
        report = {"setup": seconds() - began, "seconds": [], "best": []}
        logging.disable(logging.CRITICAL)
        nominal = np.array(definition.x_nominal_free_scaled)
        report["target"] = float(np.sum(problem.objective.get_res(nominal) ** 2))
        offset = report["target"] - 2 * problem.objective(nominal)
        for seed in range(seeds):
            np.random.seed(seed)
            began = seconds()
            best = np.inf
            while best > report["target"] + near and seconds() - began < cap:
                optimizer = pypesto.optimize.FidesOptimizer(verbose=logging.CRITICAL)
                result = pypesto.optimize.minimize(problem, optimizer, 1, progress_bar=False)
                best = min(best, 2 * (result.optimize_result.fval[0] or np.inf) + offset)
            report["seconds"].append(seconds() - began)
            report["best"].append(float(best))
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
