"""The paper's Eq. 10 as a Pyomo model: the best constants of one fixed tree, in a box."""

from typing import Any

import numpy as np
import pyomo.environ as pyo

from jaxsr.certify.certificate import Task
from jaxsr.expressions.postfix import compute
from jaxsr.models.linear_operator import POINTS, RESIDUALS


def build(task: Task) -> Any:
    """A model whose objective is the mean loss. `constants_of` reads its solution."""
    model, rows = pyo.ConcreteModel(), range(len(task.y))
    model.units = units = np.where(
        task.start == 0, np.abs(task.box).max(0) / 100, np.abs(task.start)
    )
    units[units == 0] = 1
    low, high = task.box / units
    model.scaled = pyo.Var(range(len(units)), bounds=lambda _, k: (float(low[k]), float(high[k])))
    for k, variable in model.scaled.items():
        variable.set_value(float(np.clip(task.start[k] / units[k], low[k], high[k])))
    constants = [float(unit) * model.scaled[k] for k, unit in enumerate(units)]

    # No one row can hold more than the whole loss.
    most = (task.cutoff * len(rows)) ** (1 if task.absolute else 0.5)
    model.residual = pyo.Var(rows, bounds=(-most, most))
    model.angles, model.rules = pyo.VarList(), pyo.ConstraintList()
    functions = _Functions(model)

    def at(point: Any) -> Any:
        return compute(task.tree, constants, task.columns[:, point].tolist(), functions)[0]

    for i in rows:
        if task.mixing is None:
            value = at(i)
        else:
            segment, row = divmod(i, RESIDUALS)
            shares = task.mixing.matrix[segment, row]
            value = sum(float(shares[q]) * at(segment * POINTS + q) for q in np.flatnonzero(shares))
        model.rules.add(model.residual[i] == float(task.weights[i]) * (value - float(task.y[i])))
    if task.absolute:
        model.size = pyo.Var(rows, bounds=(0, most))
        for i in rows:
            model.rules.add(model.size[i] >= model.residual[i])
            model.rules.add(model.size[i] >= -model.residual[i])
        total = pyo.quicksum(model.size[i] for i in rows)
    else:
        total = pyo.quicksum(model.residual[i] ** 2 for i in rows)
    model.loss = pyo.Objective(expr=total / len(rows))
    return model


def constants_of(model: Any) -> np.ndarray:
    """The constants at the model's current solution."""
    return np.array([variable.value for variable in model.scaled.values()], float) * model.units


class _Functions:
    """The operator table's namespace, in the few functions that global solvers share."""

    exp, log, sin, cos = map(staticmethod, (pyo.exp, pyo.log, pyo.sin, pyo.cos))

    def __init__(self, model: Any) -> None:
        self.model = model

    def sqrt(self, x: Any) -> Any:
        return x**0.5

    def abs(self, x: Any) -> Any:
        return (x**2) ** 0.5

    def tanh(self, x: Any) -> Any:
        return 1 - 2 / (pyo.exp(2 * x) + 1)

    def asin(self, x: Any) -> Any:
        angle = self._angle()
        self.model.rules.add(pyo.sin(angle) == x)
        return angle

    def atan(self, x: Any) -> Any:
        angle = self._angle()
        self.model.rules.add(pyo.sin(angle) == x * pyo.cos(angle))
        return angle

    def _angle(self) -> Any:
        angle = self.model.angles.add()
        angle.bounds = -np.pi / 2, np.pi / 2
        return angle
