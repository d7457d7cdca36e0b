"""The paper's baseline (Eq. 1-6): the tree and its constants as one mixed-integer programme."""

from collections.abc import Container

import numpy as np
import pyomo.environ as pyo

from jaxsr.certify.certificate import Structure
from jaxsr.expressions.arrays import Value
from jaxsr.expressions.heap import unfold
from jaxsr.expressions.operators import ARITY, CODE, CONSTANT, PAD
from jaxsr.expressions.postfix import Formula, node, pack

LEAST = 1e-3  # the size of a divisor or of a logarithm's argument


def build(task: Structure) -> pyo.ConcreteModel:
    """Node n has the children 2n and 2n + 1. Every node's value is within `task.most` of zero.

    The names are the paper's: `y[o, n]` puts operator o at node n, `c[n]` is the node's constant,
    and `v[i, n]` is its value on row i.
    """
    X = task.X
    V = task.most
    low, high = task.bounds
    rows = range(X.shape[1])
    nodes = range(1, 2 ** (task.depth + 1))
    inner = nodes[: len(nodes) // 2]
    columns = [f"x{j}" for j in range(len(X))]
    binary = [o for o in task.operators if ARITY[CODE[o]] == 2]
    pairs = [(o, n) for n in nodes for o in [*columns, "c0", *task.operators * (n in inner)]]

    m = pyo.ConcreteModel()
    m.y = pyo.Var(pairs, domain=pyo.Binary)
    m.c = pyo.Var(nodes, bounds=(low, high))
    m.v = pyo.Var(rows, nodes, bounds=(-V, V))
    m.error = pyo.Var(rows, domain=pyo.NonNegativeReals)
    m.operands = pyo.VarList()
    m.rules = pyo.ConstraintList()

    def chosen(n: int, among: Container[str] | None = None) -> Value:
        return sum(m.y[o, k] for o, k in pairs if k == n and (among is None or o in among))

    def equal_if(on: Value, difference: Value, most: float) -> None:
        m.rules.add(difference <= most * (1 - on))
        m.rules.add(difference >= -most * (1 - on))

    used = {n: chosen(n) for n in nodes}
    for n in nodes:
        m.rules.add(used[n] <= 1)  # Eq. 1
    for n in inner:
        m.rules.add(chosen(n, task.operators) == used[2 * n + 1])  # Eq. 2
        m.rules.add(chosen(n, binary) == used[2 * n])  # Eq. 3
    m.rules.add(sum(chosen(n, columns) for n in nodes) >= 1)  # Eq. 4

    def define(o: str, i: int, n: int) -> None:
        """Eq. 5. A function gets a copy of its operand, in its domain even when it is off."""
        on = m.y[o, n]
        value = m.v[i, n]
        if o in columns:
            x = float(X[columns.index(o), i])
            return equal_if(on, value - x, V + abs(x))
        if o == "c0":
            return equal_if(on, value - m.c[n], V + max(-low, high))
        a, b = m.v[i, 2 * n], m.v[i, 2 * n + 1]
        if o == "/":
            m.rules.add(b * b >= LEAST**2 * on)
            return equal_if(on, value * b - a, V * V + V)
        if o in binary:
            result = {"+": a + b, "-": a - b, "*": a * b}[o]
            return equal_if(on, value - result, V + (V * V if o == "*" else 2 * V))
        if o in ("exp", "log"):
            copy = m.operands.add()
            copy.bounds = (-V, np.log(V)) if o == "exp" else (LEAST, V)
            equal_if(on, copy - b, 2 * V)
            b = copy
        return equal_if(on, value - getattr(pyo, o)(b), 2 * V - np.log(LEAST))

    for i in rows:
        for o, n in pairs:
            define(o, i, n)
        for n in nodes:
            equal_if(1 - used[n], m.v[i, n], V)
        m.rules.add(m.error[i] >= m.v[i, 1] - float(task.y[i]))
        m.rules.add(m.error[i] >= float(task.y[i]) - m.v[i, 1])
    m.loss = pyo.Objective(expr=pyo.quicksum(m.error.values()) / len(rows))  # Eq. 6
    return m


def size(model: pyo.ConcreteModel) -> dict[str, int]:
    """How many constraints, variables and binaries it has."""
    counts = model.nconstraints(), model.nvariables(), len(model.y)
    return dict(zip(("constraints", "variables", "binaries"), counts, strict=True))


def formula_of(model: pyo.ConcreteModel) -> Formula:
    """The formula at the model's current solution."""
    heap = [(PAD, 0)] * len(model.c)
    for (o, n), on in model.y.items():
        if on.value > 0.5:
            heap[n - 1] = node(o)
    # Leaves come in postfix from left to right, which is the order of their binary fractions.
    places = sorted((n for n in model.c if heap[n - 1][0] == CONSTANT), key=bin)
    return Formula(unfold(pack(heap)), np.array([model.c[n].value or 0.0 for n in places]))
