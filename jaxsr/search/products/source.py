"""Run the beam of products beside a search, and let what it finds compete in the archive."""

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import Observations
from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Formula
from jaxsr.models.likelihood import Likelihood, robust_weights
from jaxsr.runtime.compiled import clock
from jaxsr.search.archive import Scored
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import as_candidates, formula_of
from jaxsr.search.loop import Context, Loop
from jaxsr.search.misfit import PROPORTIONAL_NOISE
from jaxsr.search.products.beam import Beam
from jaxsr.search.products.table import Table
from jaxsr.search.source import Source, is_default_table, is_poor

ONE_ROUND = 1e-6  # a patience that any round without a gain uses up
OUTLIER = 4.0  # median residuals, beyond which a row's weight falls under the absolute loss


class Products(Source):
    """Skeletons whose leaves are products of all the columns, with fitted exponents."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        return generations(rows, entries, context) > 0

    def run(self, rows: Data, loop: Loop) -> None:
        context = loop.context
        entries = loop.entries
        noise = int(entries.candidate.noise[0])
        weights = _weights(rows, formula_of(entries, 0), noise)
        table = Table(rows.X, rows.y, weights, _columns_by_use(entries, len(rows.X)))
        allowed = np.asarray(loop.problem.task.domain.allowed)
        beam = Beam(table, allowed, context.seed, context.mapper)
        grown = 0
        while (
            loop.going
            and grown < generations(rows, loop.entries, context)
            and not beam.is_settled(context.schedule)
        ):
            if clock() >= context.deadline:
                loop.stopped = "time_limit"
                return
            score_before = float(loop.state.best)
            fits_before = beam.fits
            found = beam.grow(loop.evaluations_left)
            grown += 1
            loop.count(beam.fits - fits_before)
            for each in sorted({noise, int(loop.problem.noises[0])}):
                loop.offer(as_candidates(found, each, context.settings))
            gained = loop.gained_on(score_before)
            loop.run(context.schedule.product_patience if gained else ONE_ROUND)


def generations(rows: Data, entries: Scored, context: Context) -> int:
    """How many generations of the beam the leader gets: more the longer it is, and some if poor.

    It gets none where the further searches do not apply.
    """
    if not (
        is_default_table(rows, context) and len(rows.X) > 1 and {"+", "/"} <= {*rows.operators}
    ):
        return 0
    schedule = context.schedule
    by_cost = (entries.cost[0] - schedule.plain_cost) / schedule.cost_per_generation
    count = int(np.clip(by_cost, 0, schedule.most_generations))
    if is_poor(rows, entries, context):
        return max(count, schedule.poor_generations)
    return count if len(formula_of(entries, 0).columns) > 1 else 0


def _columns_by_use(entries: Scored, columns: int) -> np.ndarray:
    """The columns, first those that the best entries use most."""
    op, arg = entries.candidate.tree
    ranks = np.broadcast_to(np.argsort(np.argsort(entries.score))[:, None], op.shape)
    uses = np.bincount(arg[op == VARIABLE], 1 / (1 + ranks[op == VARIABLE]), columns)
    return np.argsort(-uses, kind="stable")


def _weights(rows: Data, leader: Formula, noise: int) -> np.ndarray:
    """The weights of the leader's noise model, tempered in case it takes its misfit for noise."""
    weights = noise_weights(rows)[noise]
    predicted = rows.predict(leader)
    if noise == PROPORTIONAL_NOISE:
        dataset = Dataset(rows.X, Observations.of_cells(rows.y))
        weights = 1 / Likelihood("proportional").errors(dataset, predicted).deviations
    errors = predicted - rows.y
    return weights * robust_weights(weights * errors, OUTLIER) if rows.absolute else weights
