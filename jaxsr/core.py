"""The search as pure functions, for use inside your own JAX code.

`pose` runs on the host. The others can be jitted, scanned and mapped, and follow the dtype of the
arrays that were posed, so x64 may be on or off.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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
from jaxsr.search.latent import space as spaces
from jaxsr.search.sampling import sample_rows
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings

__all__ = ["Asked", "Search", "ask", "best", "evaluate", "init", "pose", "step", "tell", "text"]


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
    X: Any,
    y: Any,
    *,
    operators: Iterable[str] | None = None,
    loss: str = "squared",
    settings: Settings | None = None,
) -> Search:
    """From `X` of (rows, features) and `y`. Of a longer table, 4,096 rows are taken."""
    options = checked(loss=loss, operators=operators, settings=settings)
    dtype = jnp.result_type(np.asarray(X), np.asarray(y), float)
    X, y = np.asarray(X, dtype), np.asarray(y, dtype)
    if (
        X.ndim != 2
        or y.shape != X.shape[:1]
        or not (X.size and np.isfinite(X).all() and np.isfinite(y).all())
    ):
        raise InputError("X must be (rows, features) and y (rows,), and both must be finite")
    if options.settings.space is not None:
        raise InputError("the pure core searches the default latent space only")
    data = Data(X.T, y, None, options.absolute, options.operators)
    return Search(
        problems.pose(data.rows(sample_rows(X.T, 0)), options.settings),
        options.settings,
    )


@jitted
def init(search: Search, key: Array) -> State:
    """The state after the linear starts."""
    return rounds.init(search.problem, spaces.load(), jax.random.key_data(key), search.settings)


@jitted
def step(search: Search, state: State) -> State:
    """One round of several hundred fits. `state.stalled` counts those without a gain."""
    return rounds.step(search.problem, spaces.load(), state, search.settings)


def best(state: State) -> Candidate:
    """The answer so far: its `tree` and its `constants`."""
    return take(state.archive.entries.candidate, 0)


@jitted
def evaluate(candidate: Candidate, X: Array) -> Array:
    """A candidate's values on `X` of (rows, features)."""
    return interpreter.evaluate(
        candidate.tree, candidate.constants, X.T.astype(candidate.constants.dtype)
    )[0]


def text(candidate: Candidate, names: Sequence[str]) -> str:
    """A candidate in Python syntax. This runs on the host."""
    tree, constants, _ = jax.device_get(candidate)
    return python(tidy(Formula(tree, np.asarray(constants, float))), names)


@jitted
def ask(search: Search, state: State) -> Asked:
    """A round's `Settings.asked` most promising new candidates, fitted to the table."""
    entries, settings = state.archive.entries, search.settings
    reports = rounds.play(search.problem, spaces.load(), state, archives.vacated(entries), settings)
    new, first = concatenate([report.outcome.survivors for report in reports]), state.round == 0
    known = (jnp.abs(new.loss[:, None] / entries.loss - 1) < 1e-4) & (
        new.cost[:, None] > entries.cost - 1e-3
    )
    new = new._replace(misfit=jnp.where(known.any(axis=1) & ~first, jnp.inf, new.misfit))
    # At first the archive holds the linear starts, which the caller has yet to see.
    unseen = entries._replace(misfit=jnp.where(first, entries.misfit, jnp.inf))
    chosen = gather(
        archives.merge(state.archive._replace(entries=unseen), new).entries, indices(settings.asked)
    )
    return Asked(chosen.candidate, chosen.score < jnp.inf, chosen, reports)


@jitted
def tell(search: Search, state: State, asked: Asked, misfits: Array) -> State:
    """Take the caller's scores, on the scale of chi-squared. They replace the table's for good."""
    entries = state.archive.entries
    entries = entries._replace(misfit=jnp.where(state.round == 0, jnp.inf, entries.misfit))
    misfits = jnp.where(asked.valid & ~jnp.isnan(misfits), misfits, jnp.inf).astype(
        entries.misfit.dtype
    )
    judged = asked.scored._replace(misfit=misfits)
    reports = [
        report._replace(
            outcome=report.outcome._replace(
                survivors=judged if k == 0 else archives.vacated(judged),
                score=jnp.nan * report.outcome.score,
            ),
            batch=report.batch._replace(counted=report.batch.counted & (k > 0)),
        )
        for k, report in enumerate(asked.reports)
    ]
    state = state._replace(
        archive=state.archive._replace(entries=entries),
        best=jnp.where(state.round == 0, jnp.inf, state.best),
    )
    return rounds.tell(state, reports, search.settings)
