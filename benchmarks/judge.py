"""Decide whether a found formula is the true law, the same way for every tool.

A formula *contains* the law when, as given, it is within 5% of the noise-free law (RMSE
over the law's spread), and its numbers can be refitted to match it to 1e-8 with at most one
of them changing tenfold (which rules out formulas that only approach the law in a limit).
Its *surplus* is how many more independent constants it has than the law. It is `exact` with
no surplus and `recovered` with at most one (the paper's own answers carry one small extra term).

    python benchmarks/judge.py benchmarks/kinetics.json michaelis-menten "2.29*S/(S + 0.81)"
"""

import json
import sys
import warnings
from typing import NamedTuple

import numpy as np
import sympy as sp

MAX_CONSTANTS = 24


class Verdict(NamedTuple):
    recovered: bool
    exact: bool
    nodes: int


def parse(formula: str, names: list[str]) -> sp.Expr:
    return sp.sympify(formula, locals={name: sp.Symbol(name) for name in names})


def dataset(problem: dict, seed: int, rows: int = 200, noise: float = 0.01):
    """Return names, X and y: uniform inputs, Gaussian noise of `noise` times y's spread."""
    rng = np.random.default_rng(seed)
    names = list(problem["variables"])
    X = np.column_stack([rng.uniform(*problem["variables"][name], rows) for name in names])
    y = sp.lambdify(sp.symbols(names), parse(problem["formula"], names))(*X.T)
    return names, X, y + noise * np.std(y) * rng.standard_normal(rows)


def judge(problem: dict, formula: str) -> Verdict:
    names, X, y = dataset(problem, seed=10_007, rows=400, noise=0.0)
    return judge_on(names, X, y, problem["formula"], formula)


def judge_on(
    names: list[str], X: np.ndarray, y: np.ndarray, law: str, formula: str, within: float = 0.05
) -> Verdict:
    """Judge `formula` against `law`, whose noise-free values at X are y.

    Runs cover little of their columns' box, so a differential equation gets a wider `within`.
    """
    found = parse(formula, names)
    nodes = sum(1 for _ in sp.preorder_traversal(found))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        rank = _rank_at_match(found, names, X, y, within=within)
        if rank is None:
            return Verdict(False, False, nodes)
        surplus = rank - _rank_at_match(parse(law, names), names, X, y, free_weights=True)
    return Verdict(surplus <= 1, surplus <= 0, nodes)


def _free_numbers(expr: sp.Expr, free_weights: bool):
    """Turn numbers into symbols; whole and half exponents belong to the structure."""
    values: list[float] = []

    def fresh(value: sp.Expr) -> sp.Symbol:
        values.append(float(value))
        return sp.Symbol(f"_c{len(values) - 1}")

    def walk(e: sp.Expr) -> sp.Expr:
        if e.is_number:
            return fresh(e)
        if e.is_Symbol:
            return e
        if e.is_Pow and e.exp.is_number and float(2 * e.exp).is_integer():
            return walk(e.base) ** sp.nsimplify(e.exp)
        if e.is_Add and free_weights:
            return sp.Add(*(walk(term) * fresh(1) for term in e.args))
        return e.func(*map(walk, e.args))

    body = walk(expr) * fresh(1) if free_weights else walk(expr)
    return body, np.array(values)


def _rank_at_match(
    expr, names, X, y, free_weights: bool = False, within: float = 0.05
) -> int | None:
    """Count the independent constants of `expr`, or None if no refit matches y."""
    if expr.has(sp.nan, sp.zoo, sp.oo, sp.I):
        return None
    body, start = _free_numbers(expr, free_weights)
    if len(start) > MAX_CONSTANTS and not free_weights:
        return None
    constants = [sp.Symbol(f"_c{i}") for i in range(len(start))]
    args = [*sp.symbols(names), *constants]
    value = sp.lambdify(args, body)
    slopes = sp.lambdify(args, [body.diff(c) for c in constants], cse=True)
    size = np.sqrt(np.mean(y**2))

    def residual(c):
        return np.nan_to_num((value(*X.T, *c) - y) / size, nan=1e6, posinf=1e6, neginf=-1e6)

    def jacobian(c):
        columns = [np.broadcast_to(s, y.shape) for s in slopes(*X.T, *c)]
        return np.nan_to_num(np.column_stack(columns) / size, posinf=0.0, neginf=0.0)

    if np.sqrt(np.mean(residual(start) ** 2)) * size > within * np.std(y) + 1e-8 * size:
        return None
    fitted = start
    for _ in range(200 if len(start) else 0):  # Gauss-Newton, taking the least relative step
        error = residual(fitted)
        step = -np.linalg.lstsq(jacobian(fitted) * start, error, rcond=1e-11)[0] * start
        trials = (fitted + step / 2**i for i in range(20))
        better = next((c for c in trials if np.sum(residual(c) ** 2) < np.sum(error**2)), None)
        if better is None:
            break
        fitted = better
    strayed = np.sum(~((fitted / start > 0.1) & (fitted / start < 10)))
    if np.sqrt(np.mean(residual(fitted) ** 2)) > 1e-8 or strayed > 1:
        return None
    if not len(start):
        return 0
    columns = jacobian(start)
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    return int(np.linalg.matrix_rank(columns, tol=1e-9))


if __name__ == "__main__":
    path, wanted, candidate = sys.argv[1:]
    with open(path) as file:
        print(judge(next(p for p in json.load(file) if p["id"] == wanted), candidate))
