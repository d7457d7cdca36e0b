"""A second search, over combinations of the columns, for when the first leaves doubt."""

from collections.abc import Callable

import jax
import numpy as np

from jaxsr.search import groups
from jaxsr.search.archive import Candidate
from jaxsr.search.data import Data
from jaxsr.search.finalists import (
    formula_of,
    front_of,
    rows_of,
)
from jaxsr.search.lanes import Search, Status, posed_on_host
from jaxsr.search.rounds import State
from jaxsr.trees.operators import VARIABLE
from jaxsr.trees.postfix import Formula, Node, Tree, nodes_of, pack, rewrite, stack

LONG_COST, POOR = 60.0, 0.02  # of an answer, and the share of the variance that it leaves


def in_doubt(state: State, data: Data) -> bool:
    """Whether the answer so far is long or fits poorly, and has columns to combine."""
    errors = data.predict(formula_of(state.archive.entries, 0)) - data.y
    long = np.asarray(state.archive.entries.cost)[0] > LONG_COST
    return len(data.X) > 1 and bool(long or np.var(errors) > POOR * np.var(data.y))


def regroup(
    search: Search, data: Data, seed: int, deadline: float, watch: Callable[[Status], None]
) -> str:
    """Search again over combinations of the columns, and let what that finds compete."""
    settings, rows, stopped = search.settings, len(data.y), "converged"
    for kind in ("power", "difference"):
        entries = jax.device_get(search.state.archive.entries)
        if stopped != "converged" or not in_doubt(search.state, data):
            break
        if kind == "difference":
            columns = groups.differences(data.X, formula_of(entries, 0))
        else:
            columns = groups.power_group(data.X, data.y)
        if not columns:
            continue
        X = np.array([Formula(pack(column), np.empty(0))(data.X, rows) for column in columns])
        if not np.all(np.abs(X) < 1e100):
            continue
        problem = posed_on_host(data._replace(X=X, units=None, shapes=None), settings, None, None)
        side = Search(problem, search.space, settings, seed, search.mapper)
        stopped = side.run(settings.patience, deadline, lambda status: None)
        found = _substituted(front_of(side.state.archive, side.simplest), columns)
        done = search.state.evaluations + side.state.evaluations
        search.offer(found)
        search.state = search.state._replace(evaluations=done)
        if stopped == "converged" and search.state.best < entries.score[0] - 1:
            stopped = search.run(settings.patience / 2, deadline, watch)
    return stopped


def _substituted(candidates: Candidate, columns: list[list[Node]]) -> Candidate:
    """The candidates over the table's own columns, but for those that then grow too long."""
    nodes = candidates.tree.op.shape[1]
    trees = [
        rewrite(Tree(*each), lambda op, arg, _: columns[arg] if op == VARIABLE else None)
        for each in zip(*candidates.tree, strict=True)
    ]
    kept = [place for place, tree in enumerate(trees) if len(tree.op) <= nodes]
    return rows_of(candidates, kept)._replace(
        tree=stack([pack(nodes_of(trees[k]), nodes) for k in kept])
    )
