"""Fit a batch of candidates, score them, and keep the few that the archive might want."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, UInt32

from jaxsr.expressions.loops import gather, jitted, map_over
from jaxsr.fit.levenberg import Effort, fit
from jaxsr.models.linearisation import prepare
from jaxsr.runtime.kernels import kernel
from jaxsr.search.admissible import admissible
from jaxsr.search.archive import Candidate, Scored, dominance_count, least_dominated
from jaxsr.search.misfit import misfit
from jaxsr.search.prior import cost
from jaxsr.search.problem import Task
from jaxsr.settings import Settings

BATCH = 192  # candidates in a lane
SURVIVORS = 32  # of them, the least dominated, which alone are tested for admissibility


class Batch(NamedTuple):
    """Candidates to fit, padded to one size."""

    candidate: Candidate
    wanted: Bool[Array, " batch"]  # the others are padding or duplicates, and are not fitted
    counted: Bool[Array, " batch"]  # as an evaluation; a second start of one structure is not
    key: UInt32[Array, " batch"]  # a hash that duplicates share


class Outcome(NamedTuple):
    """A screened batch: its best candidates, and the scores of all."""

    survivors: Scored
    score: Float[Array, " batch"]  # NaN where nothing was fitted


@jitted
def screen(task: Task, batch: Batch, rivals: Scored, effort: Effort, settings: Settings) -> Outcome:
    """Fit the wanted candidates, giving up early on those that stay far behind `rivals`."""
    native = task.native(settings)
    fit_all = kernel(partial(_fit_all, settings=settings), native)
    scored = fit_all(task, batch.candidate, batch.wanted, rivals.loss, rivals.cost, effort)
    dominance = dominance_count(rivals, scored) + dominance_count(scored, scored)
    kept = least_dominated(dominance, scored, SURVIVORS)
    reject = kernel(partial(_reject_inadmissible, parallel=settings.parallel), native)
    survivors = reject(task, gather(scored, kept))
    score = scored.score.at[kept].set(survivors.score)
    return Outcome(survivors, jnp.where(batch.wanted, score, jnp.nan))


def _fit_all(
    task: Task,
    candidates: Candidate,
    wanted: Array,
    losses: Array,
    costs: Array,
    effort: Effort,
    settings: Settings,
) -> Scored:
    """Fit and score the wanted candidates. `losses` and `costs` are their rivals'."""
    objective = task.objective
    evidence = task.evidence

    def fit_one(candidate: Candidate) -> Scored:
        tree, constants, noise = candidate
        program = prepare(tree, objective.reserved)

        def price(constants: Array) -> Array:
            if not settings.parsimony:
                return 0 * evidence.rows
            return cost(evidence, tree, program.links, constants)

        goal = jnp.min(jnp.where(costs <= price(constants), losses, jnp.inf))
        constants, loss, _ = fit(objective, program, constants, noise, effort, goal)
        error = misfit(evidence, loss, noise, objective.absolute)
        return Scored(Candidate(tree, constants, noise), loss, error, price(constants))

    def skip(candidate: Candidate) -> Scored:
        return Scored(candidate, *[jnp.full((), jnp.inf, losses.dtype)] * 3)

    return map_over(
        lambda c, w: lax.cond(w, fit_one, skip, c), candidates, wanted, parallel=settings.parallel
    )


def _reject_inadmissible(task: Task, scored: Scored, parallel: bool) -> Scored:
    """Mark as failed those that are undefined somewhere, have a pole or lack a shape."""

    def passes(entry: Scored) -> Array:
        test = partial(admissible, task.domain, task.objective, *entry.candidate[:2])
        return lax.cond(entry.score < jnp.inf, test, lambda: jnp.array(False))

    passed = map_over(passes, scored, parallel=parallel)
    return scored._replace(
        loss=jnp.where(passed, scored.loss, jnp.inf),
        misfit=jnp.where(passed, scored.misfit, jnp.inf),
    )
