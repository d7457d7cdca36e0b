"""Further searches, over combinations of the columns, for when the first leaves doubt."""

import jax
import numpy as np

from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Formula, pack, rewrite
from jaxsr.search.data import Data
from jaxsr.search.finalists import as_candidates, formula_of, front_of, rows_of
from jaxsr.search.lanes import Loop, Watch, posed_on_host
from jaxsr.search.products.driver import generations, is_poor, search_products
from jaxsr.search.products.groups import Column, power_group, sums
from jaxsr.search.rounds import PROGRESS

LONG = 4  # generations of the beam that a long answer calls for
MUCH_WORSE = 9.0  # a ratio of losses


def regroup(search: Loop, data: Data, seed: int, deadline: float, watch: Watch) -> str:
    """Try one group inside any function, then several in a skeleton, then sums of columns."""
    stopped, until = "converged", (seed, deadline, watch)
    if generations(search.state, data) >= LONG or is_poor(search.state, data):
        answer = formula_of(search.state.archive.entries, 0)
        stopped = _beside(search, data, power_group(data.X, data.y, answer), False, *until)
    if stopped == "converged":
        stopped = search_products(search, data, *until)
    if stopped == "converged" and generations(search.state, data):
        answer = formula_of(search.state.archive.entries, 0)
        stopped = _beside(search, data, sums(data.X, data.y, answer), True, *until)
    return stopped


def _beside(
    search: Loop,
    data: Data,
    columns: list[Column] | None,
    products: bool,
    seed: int,
    deadline: float,
    watch: Watch,
) -> str:
    """Search over other columns, and let what that finds compete."""
    if not columns:
        return "converged"
    settings, entries = search.settings, jax.device_get(search.state.archive.entries)
    X = np.array([Formula(pack(column), np.empty(0))(data.X, len(data.y)) for column in columns])
    if not np.all(np.abs(X) < 1e100):
        return "converged"
    data = data._replace(X=X, units=None, shapes=None)
    problem = posed_on_host(data, settings, search.left, None)
    side = Loop(problem, search.space, settings, seed, search.mapper)
    stopped = side.run(settings.patience, deadline, lambda status: None)
    close = np.asarray(side.state.archive.entries.loss)[0] < MUCH_WORSE * entries.loss[0]
    if stopped == "converged" and products and close:
        stopped = search_products(side, data, seed, deadline, lambda status: None)
    front = front_of(side.state.archive, side.simplest)
    found = [
        _substituted(Formula(*rows_of(front, k)[:2]), columns) for k in range(len(front.noise))
    ]
    search.offer(as_candidates(found, front.noise[0], settings))
    search.count(side.state.evaluations)
    if stopped == "converged" and float(search.state.best) < entries.score[0] - PROGRESS:
        return search.run(settings.patience / 2, deadline, watch)
    return stopped


def _substituted(formula: Formula, columns: list[Column]) -> Formula:
    """The formula over the table's own columns."""
    tree = rewrite(formula.tree, lambda op, arg, _: columns[arg] if op == VARIABLE else None)
    return formula._replace(tree=tree)
