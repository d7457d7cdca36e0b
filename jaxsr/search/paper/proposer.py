"""The proposer of the paper's loop: Bayesian optimisation in a space of heaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxsr.expressions.loops import gather, indices
from jaxsr.search import whole_trees
from jaxsr.search.batches import quota
from jaxsr.search.paper.memory import HeapMemory, HeapNotes
from jaxsr.search.paper.space import HeapSpace
from jaxsr.search.problem import Problem
from jaxsr.search.proposer import Lane, Proposer, Refit
from jaxsr.search.screening import BATCH, Batch
from jaxsr.search.state import Report, State
from jaxsr.search.whole_trees import PROPOSALS
from jaxsr.settings import Settings

REMEMBERED = 128  # more than the paper's 100 evaluations


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PaperOptimiser(Proposer):
    """As in the paper, a proposal costs an evaluation even if it is invalid or a repeat."""

    space: HeapSpace
    name = "paper"

    def init(self, problem: Problem, settings: Settings) -> HeapMemory:
        pool, dimensions = self.space.latents.shape
        return HeapMemory(
            jnp.full(REMEMBERED, jnp.nan, problem.sizes.dtype),
            jnp.zeros((REMEMBERED, dimensions), jnp.float32),
            jnp.zeros(pool, bool),
        )

    def ask(
        self, problem: Problem, state: State, lane: Lane, settings: Settings
    ) -> tuple[Batch, HeapNotes]:
        # Flax and GPJax take seconds to import, and code that is already traced needs neither.
        from jaxsr.search.paper.optimiser import propose

        for_trees, for_values = whole_trees.random_keys(state)
        memory = state.memories[self.name]
        proposed = propose(problem, self.space, memory, state.evaluations, for_trees, settings)
        candidates, fits = whole_trees.as_candidates(
            problem, state, proposed.trees, for_values, settings
        )
        most = jnp.minimum(
            quota(problem, state, lane), 0 if settings.proposals == "none" else PROPOSALS
        )
        counted = indices(BATCH) < jnp.minimum(proposed.due, most)
        wanted = counted & gather(proposed.valid & fits, indices(BATCH))
        firsts = Batch(candidates, wanted, counted, jnp.zeros(BATCH, jnp.uint32))
        return whole_trees.with_copies(firsts, candidates), proposed.notes

    def tell(self, state: State, reports: Sequence[Report], settings: Settings) -> State:
        (report,) = reports
        memory = state.memories[self.name]
        score = whole_trees.scores_of(report)
        unfitted = report.batch.counted[:PROPOSALS] & jnp.isnan(score)
        new = jnp.where(unfitted, jnp.inf, score), report.notes.latents
        score, latents = whole_trees.newest(new, (memory.score, memory.latents))
        return state.remembering(self.name, HeapMemory(score, latents, report.notes.tried))

    def refitted(self, batch: Batch, refit: Refit) -> Batch:
        return whole_trees.refitted(batch, refit)
