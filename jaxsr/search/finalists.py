"""From the archive to the answer: fit the front to every row, and choose among it."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxsr.expressions.postfix import Formula, nodes_of, pack, stack
from jaxsr.search.archive import Archive, Candidate, Scored
from jaxsr.search.screening import BATCH, SURVIVORS, Batch
from jaxsr.settings import Settings

BEYOND = 20.0  # by how much a finalist may cost more than the best


def front_of(archive: Archive, fallback: Candidate) -> Candidate:
    """The best entry of each cost, the answer so far first, and last one that cannot fail."""
    archive = jax.device_get(archive)
    entries = archive.entries
    near = (archive.lag == 0) | (entries.score < entries.score[0] + 8)
    places = np.flatnonzero(
        near & (entries.score < np.inf) & (entries.cost < entries.cost[0] + BEYOND)
    )
    places = places[np.argsort(archive.lag[places] > 0, kind="stable")]
    if (length := np.sum(archive.lag[places] == 0)) >= SURVIVORS:
        places = places[np.linspace(0, length - 1, SURVIVORS - 1).round().astype(int)]
    front = rows_of(entries.candidate, places[: SURVIVORS - 1])
    return jax.tree.map(lambda *parts: np.concatenate(parts), front, rows_of(fallback, slice(1)))


def as_batch(candidates: Candidate) -> Batch:
    """Pad candidates to a batch that counts as no evaluations."""
    count = len(candidates.noise)
    places: Any = np.arange(BATCH, dtype=np.uint32)
    padded = rows_of(candidates, np.minimum(places, count - 1))
    return Batch(padded, places < count, places < 0, places)


def as_candidates(formulas: Iterable[Formula], noise: Any, settings: Settings) -> Candidate | None:
    """Those of the formulas that are short enough for the search, if any is."""
    kept = [each for each in formulas if fits_in(each, settings)]
    if not kept:
        return None
    trees = stack([pack(nodes_of(each.tree), settings.nodes) for each in kept])
    values: Any = [np.pad(f.constants, (0, settings.constants - len(f.constants))) for f in kept]
    rest: Any = np.array(values), np.full(len(kept), noise, np.int32)
    return Candidate(trees, *rest)


def fits_in(formula: Formula, settings: Settings) -> bool:
    return formula.size <= settings.nodes and len(formula.constants) <= settings.constants


def formula_of(scored: Scored, place: int) -> Formula:
    """One entry, on the host."""
    tree, constants, _ = rows_of(jax.device_get(scored.candidate), place)
    return Formula(tree, constants)


def rows_of(arrays: Any, chosen: Any) -> Any:
    return jax.tree.map(lambda array: array[chosen], arrays)
