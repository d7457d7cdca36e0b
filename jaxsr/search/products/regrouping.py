"""Further searches over combinations of the columns, for when the leader is long or poor."""

import numpy as np

from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Formula, pack, rewrite
from jaxsr.search.archive import Scored
from jaxsr.search.data import Data
from jaxsr.search.finalists import as_candidates, formula_at, formula_of, front_of
from jaxsr.search.loop import Context, Loop
from jaxsr.search.products.groups import Column, power_group, sums
from jaxsr.search.products.source import Products, generations
from jaxsr.search.source import Source, is_poor

LARGEST_VALUE = 1e100  # in a combined column, whose square must still be finite


class OneGroup(Source):
    """A search over the two products P and u that best make the target `P * h(u)`."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        count = generations(rows, entries, context)
        long = count >= context.schedule.group_generations
        return long or (count > 0 and is_poor(rows, entries, context))

    def run(self, rows: Data, loop: Loop) -> None:
        columns = power_group(rows.X, rows.y, formula_of(loop.entries, 0))
        _search_over(columns, rows, loop, with_products=False)


class Sums(Source):
    """A search with the sum or the difference of two columns in place of both."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        return generations(rows, entries, context) > 0

    def run(self, rows: Data, loop: Loop) -> None:
        columns = sums(rows.X, rows.y, formula_of(loop.entries, 0))
        _search_over(columns, rows, loop, with_products=True)


def _search_over(columns: list[Column] | None, rows: Data, loop: Loop, with_products: bool) -> None:
    """Search over those columns in a loop of their own, and offer its front to `loop`."""
    if not columns:
        return
    X = np.array([Formula(pack(column), np.empty(0))(rows.X, len(rows.y)) for column in columns])
    if not np.all(np.abs(X) < LARGEST_VALUE):
        return
    schedule = loop.context.schedule
    before = loop.entries
    regrouped = rows._replace(X=X, units=None, shapes=None)
    side = loop.beside(regrouped)
    side.run(patience=1)
    hopeful = side.entries.loss[0] < schedule.hopeless_loss_ratio * before.loss[0]
    if side.going and with_products and hopeful:
        products = Products()
        if products.is_due(regrouped, side.entries, side.context):
            products.run(regrouped, side)

    front = front_of(side.state.archive, side.simplest)
    found = [_substituted(formula_at(front, k), columns) for k in range(len(front.noise))]
    loop.offer(as_candidates(found, front.noise[0], loop.context.settings))
    loop.count(int(side.state.evaluations))
    loop.stopped = side.stopped
    if loop.gained_on(float(before.score[0])):
        loop.run(schedule.further_patience)


def _substituted(formula: Formula, columns: list[Column]) -> Formula:
    """The formula over the table's own columns."""
    tree = rewrite(formula.tree, lambda op, arg, _: columns[arg] if op == VARIABLE else None)
    return formula._replace(tree=tree)
