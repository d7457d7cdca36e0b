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
from jaxsr.runtime.compiled import stage
from jaxsr.search.admissible import admissible
from jaxsr.search.archive import Archive, Candidate, Scored, vacated
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import as_batch, formula_of, front_of, rows_of
from jaxsr.search.misfit import PROPORTIONAL_NOISE
from jaxsr.search.problem import Task, pose_task
from jaxsr.search.screening import screen
from jaxsr.settings import Settings

MOST_DISCOUNT = 8.0


class Finalists(NamedTuple):
    formulas: list[Formula]  # the answer first
    losses: list[float]
    deltas: list[float]  # each one's score less the answer's
    proportional: bool
    weights: np.ndarray  # of the rows, in the loss that the answer minimises


def choose(data: Data, archive: Archive, fallback: Candidate, settings: Settings) -> Finalists:
    """Fit the archive's best to every row, and put the answer first."""
    finalists, rows = front_of(archive, fallback), len(data.y)
    noise = finalists.noise[0]
    proportional = bool(noise == PROPORTIONAL_NOISE)
    nobody = vacated(jax.device_get(archive.entries))

    def refit(task: Task, candidates: Candidate, effort: Effort) -> Scored:
        candidates = candidates._replace(noise=0 * candidates.noise + noise)
        arguments = task, as_batch(candidates), nobody, numeric(effort)
        scored = jax.device_get(
            stage(screen, *arguments, settings=settings.for_fits)(*arguments).survivors
        )
        return rows_of(
            scored, np.argsort(scored.score, kind="stable")[: np.sum(scored.score < np.inf)]
        )

    task, signal = jax.device_put(pose_task(data, settings)), None
    scored = refit(
        task, finalists, SCREEN if rows > SEARCH_ROWS else POLISH._replace(iterations=40)
    )
    if not len(scored.cost):
        raise InputError(
            "no formula was found that is finite on every row"
            + " and has those shapes" * bool(data.shapes)
        )
    if proportional:
        # Weights from the measured values favour those that came out low; the fitted ones do not.
        signal = data.predict(formula_of(scored, 0))
        task = jax.device_put(pose_task(data, settings, signal))
        scored = refit(task, scored.candidate, SCREEN)
    weights, head = noise_weights(data, signal)[noise], data.rows(slice(SEARCH_ROWS))

    def overstated(place: int) -> float:
        errors = head.predict(formula_of(scored, place)) - head.y
        return discount(weights[:SEARCH_ROWS] * errors, data.absolute)

    # From the simplest up, a formula takes the lead if its better fit pays for its extra length.
    discounts = np.sqrt([overstated(place) for place in range(len(scored.cost))])
    leader, *others = np.argsort(scored.cost, kind="stable")
    for place in others:
        gain = (scored.misfit[leader] - scored.misfit[place]) / discounts[leader] / discounts[place]
        leader = place if gain > scored.cost[place] - scored.cost[leader] else leader
    deltas = (scored.misfit - scored.misfit[leader]) / discounts / discounts[leader]
    deltas = np.maximum(deltas + scored.cost - scored.cost[leader], 0)
    order = np.argsort(np.arange(len(scored.cost)) != leader, kind="stable")
    scored, deltas = rows_of(scored, order), deltas[order]
    answer = refit(task, rows_of(scored.candidate, slice(1)), POLISH)
    answer = answer if len(answer.loss) else scored
    formulas = [formula_of(answer, 0), *(formula_of(scored, i) for i in range(1, len(scored.loss)))]
    losses = [float(answer.loss[0]), *scored.loss[1:].tolist()]
    return Finalists(formulas, losses, deltas.tolist(), proportional, weights)


def has_no_pole(data: Data, formula: Formula, constants: np.ndarray) -> bool:
    """Whether a tidied formula is admissible with other constants."""
    task, nodes = pose_task(data._replace(operators=SEARCHABLE), Settings()), nodes_of(formula.tree)
    tree = pack(nodes, 128 * -(-len(nodes) // 128))
    arguments = task.domain, task.objective, tree, np.pad(constants, (0, -len(constants) % 64))
    return bool(stage(jitted(admissible), *arguments)(*arguments))


def discount(residuals: np.ndarray, absolute: bool, most: float = MOST_DISCOUNT) -> float:
    """By how much the residuals overstate their evidence, beyond what chance would show.

    Residuals that follow one another from row to row, or of which a few dominate, hold fewer
    independent values than there are rows, and would buy junk terms at the full count.
    """
    rows, size = len(residuals), np.abs(residuals).max()
    if size == 0:
        return 1.0
    r = np.sign(residuals) if absolute else residuals / size
    serial = np.clip(r[1:] @ r[:-1] / (r @ r) - 1.5 / np.sqrt(rows), 0, 0.99)
    kurtosis = rows * np.sum(r**4) / (r @ r) ** 2 - 2 * np.sqrt(24 / rows)
    return float(min((1 + serial) / (1 - serial) * max(kurtosis / 3, 1), most))
