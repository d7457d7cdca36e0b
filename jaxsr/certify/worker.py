"""The solver's process: it reads pickled requests from its parent and writes back the answers."""

import logging
import os
import pickle
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition

from jaxsr.certify import minlp
from jaxsr.certify.certificate import GAP, Discovery, Solution, Structure, Task
from jaxsr.certify.model import CUTOFF, build, constants_of
from jaxsr.expressions.operators import CODE

LEAST_BOUND = 1e-3  # of the best known loss; a solver's tolerances of 1e-6 blur a smaller one
_SCIP_OPTIONS = {
    "display/verblevel": 0,  # a long log would fill a pipe that Pyomo does not empty meanwhile
    # By default SCIP leaves out all points at which such an argument is within 1e-9 of zero.
    "expr/log/minzerodistance": 0.0,
    "expr/pow/minzerodistance": 0.0,
}
_EMBEDDED = {"scip": ("scip_direct", _SCIP_OPTIONS), "highs": ("highs", {})}
# A local solver also reports a "lower bound", which is only its own optimum.
_GLOBAL = ("baron", "scip", "couenne", "gurobi", "antigone", "octeract")
_WAVES = [CODE[name] for name in ("sin", "cos", "asin", "atan")]


def available(name: str) -> bool:
    """Whether Pyomo can run the solver."""
    if name in _EMBEDDED:
        return bool(SolverFactory(_EMBEDDED[name][0]).available())
    solver = pyo.SolverFactory(name)
    return bool(solver.available(exception_flag=False) and solver.license_is_valid())


def solve(task: Task, name: str | None, linear: bool, seconds: float) -> Solution:
    """Solve with the named solver, or else with the best at hand."""
    if name is None:
        name = "highs" if linear else _best_global(task.tree.op)
    model = build(task)
    bound, solved = (_embedded if name in _EMBEDDED else _external)(model, name, seconds)
    constants = constants_of(model) if solved else None
    if bound is None or not (linear or name.startswith(_GLOBAL)):
        return Solution(name, 0.0, constants)
    return Solution(name, float(bound) if LEAST_BOUND < bound < CUTOFF else 0.0, constants)


def discover(task: Structure, name: str | None, seconds: float) -> Discovery:
    """Solve the MINLP with the named solver, or else with the best at hand."""
    name = name or _best_global([CODE[operator] for operator in task.operators])
    model = minlp.build(task)
    # On so large a model, SCIP with its NLP solver overran a limit of ten minutes by three more.
    more = {"nlp/disable": True} if name == "scip" else {}
    bound, solved = (
        _embedded(model, name, seconds, more)
        if name in _EMBEDDED
        else _external(model, name, seconds)
    )
    return Discovery(name, bound, minlp.formula_of(model) if solved else None, minlp.size(model))


def _best_global(operators: np.ndarray | list[int]) -> str:
    return "baron" if not np.isin(operators, _WAVES).any() and available("baron") else "scip"


def _embedded(
    model: pyo.ConcreteModel, name: str, seconds: float, more: dict[str, bool] | None = None
) -> tuple[float | None, bool]:
    """Run a solver that is a library. Return its bound, and whether it left a solution."""
    interface, options = _EMBEDDED[name]
    results = SolverFactory(interface).solve(
        model,
        time_limit=seconds,
        rel_gap=GAP / 2,
        solver_options=options | (more or {}),
        load_solutions=False,
        raise_exception_on_nonoptimal_result=False,
    )
    solved = results.incumbent_objective is not None
    if solved:
        results.solution_loader.load_vars()
    if name == "highs":
        optimal = results.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
        return results.incumbent_objective if optimal else None, solved
    return results.objective_bound, solved


def _external(model: pyo.ConcreteModel, name: str, seconds: float) -> tuple[float | None, bool]:
    """Run a solver that is a program. Return its bound, and whether it left a solution."""
    limit = (
        {"options": {"MaxTime": seconds, "EpsR": GAP / 2}}
        if name == "baron"
        else {"timelimit": seconds}
    )
    results = pyo.SolverFactory(name).solve(model, load_solutions=False, **limit)
    solved = len(results.solution) > 0
    if solved:
        model.solutions.load_from(results)
    # Where an expression has no finite bounds BARON assumes some, and its own is no longer global.
    assumed = name == "baron" and str(results.problem.missing_bounds) != "0"
    valid = results.solver.status == "ok" and not assumed
    return results.problem.lower_bound if valid else None, solved


def main() -> None:
    # Solvers print, so the answers get the standard output to themselves.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    logging.disable()
    known: dict[str, Any] = {"solve": solve, "discover": discover, "available": available}
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        name, arguments = pickle.load(requests)
        try:
            answer: Any = known[name](*arguments)
        except Exception as error:
            answer = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
