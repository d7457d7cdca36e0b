"""From the archive to the answer: fit the finalists to every row, and choose among them."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.loops import jitted
from jaxsr.expressions.operators import SEARCHABLE
from jaxsr.expressions.postfix import Formula, nodes_of, pack
from jaxsr.fit.levenberg import POLISH, SCREEN, Effort, numeric
from jaxsr.models.blocks import SEARCH_ROWS
from jaxsr.models.likelihood import discount
from jaxsr.runtime.compiled import stage
from jaxsr.search.admissible import admissible
from jaxsr.search.archive import Archive, Candidate, Scored, vacated
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import as_batch, formula_of, rows_of
from jaxsr.search.problem import pose_task
from jaxsr.search.screening import screen
from jaxsr.settings import Settings

FINALIST_ITERATIONS = 40  # of each finalist's fit; only the leader's goes to full precision


class Ranking(NamedTuple):
    """Finalists fitted under one set of weights. Each list has the leader first."""

    formulas: list[Formula]
    losses: list[float]
    costs: list[float]
    deltas: list[float]  # each one's score less the leader's
    weights: np.ndarray  # of the rows


def rank(data: Data, finalists: Candidate, archive: Archive, settings: Settings) -> Ranking:
    """Fit the finalists to every row, under the first one's noise, and find the leader."""
    noise = finalists.noise[0] if data.sigma is None else int(data.proportional)
    task = jax.device_put(pose_task(data, settings))
    nobody = vacated(archive.entries)

    def refit(candidates: Candidate, effort: Effort) -> Scored:
        candidates = candidates._replace(noise=0 * candidates.noise + noise)
        arguments = task, as_batch(candidates), nobody, numeric(effort)
        outcome = stage(screen, *arguments, settings=settings.for_fits)(*arguments)
        scored = jax.device_get(outcome.survivors)
        order = np.argsort(scored.score, kind="stable")
        return rows_of(scored, order[: np.sum(scored.score < np.inf)])

    long = len(data.y) > SEARCH_ROWS
    scored = refit(finalists, SCREEN if long else POLISH._replace(iterations=FINALIST_ITERATIONS))
    if not len(scored.cost):
        raise InputError(
            "no formula was found that is finite on every row"
            + " and has those shapes" * bool(data.shapes)
        )
    weights = noise_weights(data)[noise]
    leader, deltas = _leader(data, weights, scored)
    order = np.argsort(np.arange(len(deltas)) != leader, kind="stable")
    scored = rows_of(scored, order)
    polished = refit(rows_of(scored.candidate, slice(1)), POLISH)
    answer = polished if len(polished.loss) else scored
    return Ranking(
        formulas=[formula_of(answer, 0), *(formula_of(scored, k) for k in range(1, len(order)))],
        losses=[float(answer.loss[0]), *scored.loss[1:].tolist()],
        costs=scored.cost.tolist(),
        deltas=deltas[order].tolist(),
        weights=weights,
    )


def _leader(data: Data, weights: np.ndarray, scored: Scored) -> tuple[int, np.ndarray]:
    """From the simplest up, a formula takes the lead if its better fit pays for its extra length.

    A difference in misfit is discounted by what the two formulas' residuals overstate.
    """
    head = data.rows(slice(SEARCH_ROWS))
    residuals = (
        weights[:SEARCH_ROWS] * (head.predict(formula_of(scored, place)) - head.y)
        for place in range(len(scored.cost))
    )
    discounts = np.sqrt([discount(each, data.absolute) for each in residuals])
    leader, *others = np.argsort(scored.cost, kind="stable")
    for place in others:
        gain = (scored.misfit[leader] - scored.misfit[place]) / discounts[leader] / discounts[place]
        leader = place if gain > scored.cost[place] - scored.cost[leader] else leader
    deltas = (scored.misfit - scored.misfit[leader]) / discounts / discounts[leader]
    return leader, np.maximum(deltas + scored.cost - scored.cost[leader], 0)


def has_no_pole(data: Data, formula: Formula, constants: np.ndarray) -> bool:
    """Whether a tidied formula is admissible with other constants."""
    task, nodes = pose_task(data._replace(operators=SEARCHABLE), Settings()), nodes_of(formula.tree)
    tree = pack(nodes, 128 * -(-len(nodes) // 128))
    arguments = task.domain, task.objective, tree, np.pad(constants, (0, -len(constants) % 64))
    return bool(stage(jitted(admissible), *arguments)(*arguments))
