"""The search as pure functions, for use inside your own JAX code.

`pose` runs on the host. The others can be jitted, scanned and mapped, and follow the dtype of the
arrays that were posed, so x64 may be on or off.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxsr.errors import InputError
from jaxsr.expressions import interpreter
from jaxsr.expressions.loops import concatenate, gather, indices, jitted, take
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import python
from jaxsr.expressions.tidy import tidy
from jaxsr.options import checked
from jaxsr.search import archive as archives
from jaxsr.search import problem as problems
from jaxsr.search import rounds
from jaxsr.search.archive import Candidate, Scored
from jaxsr.search.data import Data
from jaxsr.search.registry import proposers_for
from jaxsr.search.sampling import sample_rows
from jaxsr.search.screening import Outcome
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings

__all__ = ["Asked", "Search", "ask", "best", "evaluate", "init", "pose", "step", "tell", "text"]

SAME_LOSS = 1e-4  # a relative difference within which two fits are taken for one law


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Search:
    """A table, ready to be searched. Those of up to 32 columns have one shape, and so stack."""

    problem: problems.Problem
    settings: Settings = field(metadata={"static": True})


class Asked(NamedTuple):
    """Candidates for the caller to score. Where `valid` is false there was none to offer."""

    candidates: Candidate
    valid: Array
    scored: Scored
    reports: list[Report]


def pose(
    X: ArrayLike,
    y: ArrayLike,
    *,
    operators: Iterable[str] | None = None,
    loss: str = "squared",
    settings: Settings | None = None,
) -> Search:
    """From `X` of (rows, features) and `y`. Of a longer table, 4,096 rows are taken."""
    options = checked(loss=loss, operators=operators, settings=settings)
    dtype = jnp.result_type(np.asarray(X), np.asarray(y), float)
    X = np.asarray(X, dtype)
    y = np.asarray(y, dtype)
    is_table = X.ndim == 2 and X.size and y.shape == X.shape[:1]
    if not (is_table and np.isfinite(X).all() and np.isfinite(y).all()):
        raise InputError("X must be (rows, features) and y (rows,), and both must be finite")
    if options.settings.space is not None:
        raise InputError("the pure core searches the default latent space only")
    data = Data(X.T, y, None, options.absolute, options.operators)
    problem = problems.pose(data.rows(sample_rows(X.T, seed=0)), options.settings)
    return Search(problem, options.settings)


@jitted
def init(search: Search, key: Array) -> State:
    """The state after the linear starts."""
    proposers = proposers_for(search.settings)
    return rounds.init(search.problem, proposers, jax.random.key_data(key), search.settings)


@jitted
def step(search: Search, state: State) -> State:
    """One round of several hundred fits. `state.stalled` counts those without a gain."""
    stages = rounds.traced(search.settings)
    return rounds.step(search.problem, proposers_for(search.settings), state, stages)[0]


def best(state: State) -> Candidate:
    """The answer so far: its `tree` and its `constants`."""
    return take(state.archive.entries.candidate, 0)


@jitted
def evaluate(candidate: Candidate, X: Array) -> Array:
    """A candidate's values on `X` of (rows, features)."""
    columns = X.T.astype(candidate.constants.dtype)
    return interpreter.evaluate(candidate.tree, candidate.constants, columns)[0]


def text(candidate: Candidate, names: Sequence[str]) -> str:
    """A candidate in Python syntax. This runs on the host."""
    tree, constants, _ = jax.device_get(candidate)
    return python(tidy(Formula(tree, np.asarray(constants, float))), names)


@jitted
def ask(search: Search, state: State) -> Asked:
    """A round's `Settings.asked` most promising new candidates, fitted to the table."""
    settings = search.settings
    entries = state.archive.entries
    no_rivals = archives.vacated(entries)
    proposers = proposers_for(settings)
    reports = rounds.play(search.problem, proposers, state, no_rivals, rounds.traced(settings))
    new = concatenate([report.outcome.survivors for report in reports])

    # At first the archive holds the linear starts, which the caller has yet to see.
    first = state.round == 0
    same_loss = jnp.abs(new.loss[:, None] / entries.loss - 1) < SAME_LOSS
    no_cheaper = new.cost[:, None] > entries.cost - archives.SAME_COST
    new = _without(new, (same_loss & no_cheaper).any(axis=1) & ~first)
    unseen = state.archive._replace(entries=_without(entries, ~first))
    chosen = gather(archives.merge(unseen, new).entries, indices(settings.asked))
    return Asked(chosen.candidate, chosen.score < jnp.inf, chosen, reports)


@jitted
def tell(search: Search, state: State, asked: Asked, misfits: Array) -> State:
    """Take the caller's scores, on the scale of chi-squared. They replace the table's for good."""
    first = state.round == 0
    state = state._replace(
        archive=state.archive._replace(entries=_without(state.archive.entries, first)),
        best=jnp.where(first, jnp.inf, state.best),
    )
    judged = asked.scored._replace(misfit=misfits.astype(asked.scored.misfit.dtype))
    judged = _without(judged, ~asked.valid | jnp.isnan(misfits))

    # No proposer learns from the table's scores, and one lane carries all that the caller judged.
    reports = []
    for lane, report in enumerate(asked.reports):
        survivors = archives.vacated(judged) if lane else judged
        reports.append(report._replace(outcome=Outcome(survivors, jnp.nan * report.outcome.score)))
    return rounds.tell(proposers_for(search.settings), state, reports, search.settings)


def _without(scored: Scored, dropped: Array) -> Scored:
    """With those places marked as empty."""
    return scored._replace(misfit=jnp.where(dropped, jnp.inf, scored.misfit))
