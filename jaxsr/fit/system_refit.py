"""Local fits of a system near an answer."""

import numpy as np

from jaxsr.data.dataset import RunDataset
from jaxsr.expressions.postfix import Formula
from jaxsr.fit.refit import ACCURACY, Refitted
from jaxsr.fit.shooting import Shooting
from jaxsr.fit.trajectory import ITERATIONS, Path, Trajectories
from jaxsr.models.likelihood import LeastSquares
from jaxsr.runtime.cores import blas_on_one_thread, on_host


def refit_system(
    dataset: RunDataset,
    formula: Formula,
    states: np.ndarray,
    absolute: bool,
    constants: np.ndarray,
    bounds: np.ndarray,
    problem: LeastSquares,
) -> Refitted:
    """A `Refit`, once its first four arguments are given. Unknown starts are fitted too."""
    count = len(problem.targets)
    start = formula._replace(constants=constants)
    with on_host(), blas_on_one_thread(), np.errstate(all="ignore"):
        shooting = Shooting(dataset, problem, states)
        solution = shooting.fit(start, states, bounds, True, ITERATIONS, tolerance=ACCURACY / count)
        if solution is None or not solution.converged:
            return Refitted(constants, np.full(count, np.nan))
        if absolute:
            path = Path.of(shooting, solution)
            solution = Trajectories(dataset, bounds, path, True).solve(path, problem).solution
    return Refitted(solution.formula.constants, dataset.observe(solution.states))
