"""The proposer of edits to the archive's best trees."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxsr.expressions.loops import gather, indices, map_over, take
from jaxsr.search.archive import CAPACITY, Archive, Candidate, lowest
from jaxsr.search.batches import novel, quota
from jaxsr.search.edits.children import CHILDREN, children
from jaxsr.search.problem import Problem
from jaxsr.search.proposer import Lane, Proposer
from jaxsr.search.schedule import ROUND_RULES
from jaxsr.search.screening import BATCH, Batch
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings

PARENTS = BATCH // CHILDREN  # in each lane


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Edits(Proposer):
    """Its only memory is the archive's count of how often each entry has been edited."""

    name = "edits"

    def lanes(self, settings: Settings) -> int:
        return settings.edit_lanes

    def ask(
        self, problem: Problem, state: State, lane: Lane, settings: Settings
    ) -> tuple[Batch, None]:
        archive = state.archive
        native = problem.task.native(settings)

        def expand(place: Array) -> tuple[Candidate, Array, Array]:
            parent, times_edited = take((archive.entries, archive.times_edited), place)
            key = state.random_key(state.round * CAPACITY + place)
            exploration = ROUND_RULES.exploration + ROUND_RULES.exploration_growth * times_edited
            edited, priority = children(problem, parent.candidate, key, exploration, native)
            # A structure deserves another fit when it comes from a much better parent.
            salt = jnp.full(len(priority), jnp.log(parent.loss + 1e-20) / 2).astype(jnp.int32)
            return edited, jnp.where(parent.score < jnp.inf, priority, jnp.inf), salt

        # The lanes take the parents in turn, so that each has one of the best.
        turns = lane.own + settings.edit_lanes * indices(PARENTS)
        by_parent = map_over(expand, gather(_parents(archive, settings), turns))
        edited, priority, salt = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_parent)
        most = quota(problem, state, lane)
        return novel(problem, state, edited, priority, most, settings, salt), None

    def tell(self, state: State, reports: Sequence[Report], settings: Settings) -> State:
        times_edited = state.archive.times_edited.at[_parents(state.archive, settings)].add(1)
        return state._replace(archive=state.archive._replace(times_edited=times_edited))


def _parents(archive: Archive, settings: Settings) -> Int[Array, " parents"]:
    """The entries to edit in this round: those that are least dominated and least edited."""
    score = archive.entries.score
    priority = (
        jnp.log1p(archive.dominance)
        + ROUND_RULES.edited_penalty * archive.times_edited
        + ROUND_RULES.score_penalty * jnp.log1p(score - score[0])
    )
    return lowest(jnp.where(score < jnp.inf, priority, jnp.inf), settings.edit_lanes * PARENTS)
