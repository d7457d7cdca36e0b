"""A second search, over differences of columns, for when the first leaves doubt.

Where a law has `x - y`, any formula that fits well has slopes in x and y that cancel.
"""

from collections.abc import Callable
from itertools import combinations

import jax
import numpy as np

from jaxsr.search.data import Data
from jaxsr.search.finalists import as_candidates, formula_of, front_of, rows_of
from jaxsr.search.lanes import Search, Status, posed_on_host
from jaxsr.search.products.stage import generations, search_products
from jaxsr.search.rounds import PROGRESS
from jaxsr.trees.operators import VARIABLE
from jaxsr.trees.postfix import Formula, Node, nodes_of, pack, rewrite, spell

DOUBT = 3  # generations of the beam that the answer calls for
MUCH_WORSE = 9.0  # a ratio of losses


def regroup(
    search: Search, data: Data, seed: int, deadline: float, watch: Callable[[Status], None]
) -> str:
    """Search again over differences, and let what that finds compete."""
    settings, entries = search.settings, jax.device_get(search.state.archive.entries)
    if generations(search.state, data) < DOUBT:
        return "converged"
    columns = differences(data, formula_of(entries, 0))
    if not columns:
        return "converged"
    X = np.array([Formula(pack(column), np.empty(0))(data.X, len(data.y)) for column in columns])
    data = data._replace(X=X, units=None, shapes=None)
    side = Search(
        posed_on_host(data, settings, None, None), search.space, settings, seed, search.mapper
    )
    stopped = side.run(settings.patience, deadline, lambda status: None)
    if stopped == "converged" and side.state.archive.entries.loss[0] < MUCH_WORSE * entries.loss[0]:
        stopped = search_products(side, data, seed, deadline, lambda status: None)
    front = front_of(side.state.archive, side.simplest)
    formulas = (Formula(*rows_of(front, place)[:2]) for place in range(len(front.noise)))
    found = [
        each._replace(
            tree=rewrite(each.tree, lambda op, arg, _: columns[arg] if op == VARIABLE else None)
        )
        for each in formulas
    ]
    search.offer(as_candidates(found, front.noise[0], settings))
    search.count(side.state.evaluations)
    if stopped == "converged" and search.state.best < entries.score[0] - PROGRESS:
        return search.run(settings.patience / 2, deadline, watch)
    return stopped


def differences(data: Data, stand_in: Formula) -> list[list[Node]] | None:
    """The columns with each pair replaced by its difference, where a close formula has it so."""
    X, rows, slopes = data.X, len(data.y), []
    values = stand_in(X, rows)
    for k, step in enumerate(1e-4 * X.std(axis=1)):
        moved = stand_in([*X[:k], X[k] + step, *X[k + 1 :]], rows)
        slopes.append(np.nan_to_num((moved - values) / step, posinf=0, neginf=0))
    misses = {
        (i, j): np.abs(slopes[i] + slopes[j]).sum() / (np.abs(slopes[i] - slopes[j]).sum() + 1e-300)
        for i, j in combinations(range(len(X)), 2)
        if slopes[i].any()
    }
    # The closer the formula, the more its slopes can be trusted.
    tolerance = min(0.1 + 5 * np.std(values - data.y) / np.std(data.y), 0.35)
    left, found = set(range(len(X))), []
    for i, j in sorted(misses, key=misses.__getitem__):
        if misses[i, j] < tolerance and {i, j} <= left:
            left -= {i, j}
            found.append(f"x{i} -1 x{j} * +")
    words = [*found, *(f"x{k}" for k in sorted(left))]
    return [nodes_of(spell(each)) for each in words] if found else None
