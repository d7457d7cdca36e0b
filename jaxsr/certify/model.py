"""The paper's Eq. 10 as a Pyomo model: the best constants of one fixed tree, in a box.

Solvers' tolerances are absolute. So every part of the formula is written as a number times an
expression of about size 1, and the solver sees one model whatever the data's units.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from jaxsr.certify.certificate import Task
from jaxsr.expressions.operators import (
    ADD,
    CODE,
    CONSTANT,
    EXP,
    LOG,
    MULTIPLY,
    OPERATORS,
    POWER,
    SQRT,
    VARIABLE,
)
from jaxsr.expressions.postfix import fold
from jaxsr.models.linear_operator import POINTS, RESIDUALS

CUTOFF = 1.1  # times the best known loss; points above it are of no interest
LARGEST_EXPONENT = 600.0  # whose exponential, and its reciprocal, are well within float64

Expression = Any  # a number, or an expression of Pyomo's, which has no types


class _Scaled(NamedTuple):
    """The value `scale * expression`. The scale is not negative."""

    scale: float
    expression: Expression


def build(task: Task) -> pyo.ConcreteModel:
    """A model whose objective is the mean loss. `constants_of` reads its solution."""
    model = pyo.ConcreteModel()
    rows = range(len(task.y))
    model.units = task.units
    low, high = task.box / task.units
    model.scaled = pyo.Var(range(len(low)), bounds=lambda _, k: (float(low[k]), float(high[k])))
    for k, variable in model.scaled.items():
        variable.set_value(float(np.clip(task.start[k] / task.units[k], low[k], high[k])))

    # No one row can hold more than the whole loss.
    most = (CUTOFF * len(rows)) ** (1 if task.absolute else 0.5)
    model.residual = pyo.Var(rows, bounds=(-most, most))
    model.angles = pyo.VarList()
    model.rules = pyo.ConstraintList()
    for row in rows:
        model.rules.add(model.residual[row] == _residual(model, task, row))
    if task.absolute:
        model.size = pyo.Var(rows, bounds=(0, most))
        for row in rows:
            model.rules.add(model.size[row] >= model.residual[row])
            model.rules.add(model.size[row] >= -model.residual[row])
        total = pyo.quicksum(model.size[row] for row in rows)
    else:
        total = pyo.quicksum(model.residual[row] ** 2 for row in rows)
    model.loss = pyo.Objective(expr=total / len(rows))
    return model


def constants_of(model: pyo.ConcreteModel) -> np.ndarray:
    """The constants at the model's current solution."""
    return np.array([variable.value for variable in model.scaled.values()], float) * model.units


def _residual(model: pyo.ConcreteModel, task: Task, row: int) -> Expression:
    shares = {row: 1.0}  # of the formula's value at each point
    if task.mixing is not None:
        segment, place = divmod(row, RESIDUALS)
        mixed = task.mixing.matrix[segment, place]
        shares = {segment * POINTS + int(point): mixed[point] for point in np.flatnonzero(mixed)}
    weight = float(task.weights[row])
    total = -weight * float(task.y[row])
    for point, share in shares.items():
        value = _value(model, task, point)
        total += float(weight * share * value.scale) * value.expression
    return total


def _value(model: pyo.ConcreteModel, task: Task, point: int) -> _Scaled:
    """The formula at one point of the data."""

    def visit(op: int, arg: int, operands: list[_Scaled]) -> _Scaled:
        if op == CONSTANT:
            return _Scaled(float(task.units[arg]), model.scaled[arg])
        if operands:
            return _applied(model, op, arg, operands[0], operands[-1])
        number = float(task.columns[arg, point] if op == VARIABLE else arg)
        return _Scaled(abs(number), float(np.sign(number)))

    return fold(task.tree, visit)[0]


def _applied(model: pyo.ConcreteModel, op: int, arg: int, a: _Scaled, b: _Scaled) -> _Scaled:
    """An operator of a tabulated tree on its operands."""
    if op == MULTIPLY:
        return _Scaled(a.scale * b.scale, a.expression * b.expression)
    if op == ADD:
        scale = max(a.scale, b.scale) or 1.0
        return _Scaled(scale, a.scale / scale * a.expression + b.scale / scale * b.expression)
    if op in (POWER, SQRT, CODE["abs"]):
        scale = OPERATORS[op].apply(np, a.scale, None, arg)
        expression = OPERATORS[op].apply(_Functions(model), a.expression, None, arg)
        return _Scaled(float(scale), expression)
    if op == LOG:
        return _Scaled(1.0, math.log(a.scale) + pyo.log(a.expression))
    argument = a.scale * a.expression
    if op == EXP:
        at_start = pyo.value(argument, exception=False) or 0.0
        shift = float(np.clip(at_start, -LARGEST_EXPONENT, LARGEST_EXPONENT))
        return _Scaled(math.exp(shift), pyo.exp(argument - shift))
    return _Scaled(1.0, OPERATORS[op].apply(_Functions(model), argument, None, arg))


class _Functions:
    """The operator table's namespace, in the few functions that global solvers share."""

    sin = staticmethod(pyo.sin)
    cos = staticmethod(pyo.cos)

    def __init__(self, model: pyo.ConcreteModel) -> None:
        self.model = model

    def sqrt(self, x: Expression) -> Expression:
        return x**0.5

    def abs(self, x: Expression) -> Expression:
        return (x**2) ** 0.5

    def tanh(self, x: Expression) -> Expression:
        return 1 - 2 / (pyo.exp(2 * x) + 1)

    def asin(self, x: Expression) -> Expression:
        angle = self._angle()
        self.model.rules.add(pyo.sin(angle) == x)
        return angle

    def atan(self, x: Expression) -> Expression:
        angle = self._angle()
        self.model.rules.add(pyo.sin(angle) == x * pyo.cos(angle))
        return angle

    def _angle(self) -> Expression:
        angle = self.model.angles.add()
        angle.bounds = -np.pi / 2, np.pi / 2
        return angle
