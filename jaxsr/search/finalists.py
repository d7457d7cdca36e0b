"""Candidates on the host: the archive's front, and conversions to formulas and batches."""

from collections.abc import Iterable

import jax
import numpy as np
from jax import Array

from jaxsr.expressions.arrays import Arrays
from jaxsr.expressions.postfix import Formula, nodes_of, pack, stack
from jaxsr.search.archive import Archive, Candidate, Scored
from jaxsr.search.screening import BATCH, SURVIVORS, Batch
from jaxsr.settings import Settings

MOST_EXTRA_COST = 20.0  # by which a finalist may cost more than the leader
NEAR_SCORE = 8.0  # a dominated entry is a finalist too if it scores within this of the leader


def front_of(archive: Archive, fallback: Candidate) -> Candidate:
    """The finalists: the front with the leader first, its near rivals, and the first fallback."""
    entries, dominance, _ = jax.device_get(archive)
    eligible = (dominance == 0) | (entries.score < entries.score[0] + NEAR_SCORE)
    eligible &= (entries.score < np.inf) & (entries.cost < entries.cost[0] + MOST_EXTRA_COST)
    places = np.flatnonzero(eligible)
    places = places[np.argsort(dominance[places] > 0, kind="stable")]
    room = SURVIVORS - 1
    on_front = np.sum(dominance[places] == 0)
    if on_front > room:
        places = places[np.linspace(0, on_front - 1, room).round().astype(int)]
    front = rows_of(entries.candidate, places[:room])
    return jax.tree.map(lambda *parts: np.concatenate(parts), front, rows_of(fallback, slice(1)))


def as_batch(candidates: Candidate) -> Batch:
    """Pad candidates to a batch that counts as no evaluations."""
    count = len(candidates.noise)
    places = np.arange(BATCH, dtype=np.uint32)
    padded = rows_of(candidates, np.minimum(places, count - 1))
    return Batch(padded, places < count, np.zeros(BATCH, bool), places)  # type: ignore[arg-type]


def as_candidates(
    formulas: Iterable[Formula], noise: int | Array, settings: Settings
) -> Candidate | None:
    """Those of the formulas that are short enough for the search, if any is."""
    kept = [each for each in formulas if fits_in(each, settings)]
    if not kept:
        return None
    trees = stack([pack(nodes_of(each.tree), settings.nodes) for each in kept])
    values = [np.pad(f.constants, (0, settings.constants - len(f.constants))) for f in kept]
    return Candidate(trees, np.array(values), np.full(len(kept), noise, np.int32))  # type: ignore[arg-type]


def fits_in(formula: Formula, settings: Settings) -> bool:
    """Whether a candidate's arrays can hold the formula."""
    return formula.size <= settings.nodes and len(formula.constants) <= settings.constants


def formula_of(scored: Scored, place: int) -> Formula:
    """One entry, on the host."""
    return formula_at(jax.device_get(scored.candidate), place)


def formula_at(candidates: Candidate, place: int) -> Formula:
    """One of some candidates that are on the host."""
    tree, constants, _ = rows_of(candidates, place)
    return Formula(tree, np.asarray(constants))


def rows_of(arrays: Arrays, chosen: int | slice | np.ndarray | Array) -> Arrays:
    """`array[chosen]` for each array of a pytree."""
    return jax.tree.map(lambda array: array[chosen], arrays)
