"""The proposer of whole new trees, by Bayesian optimisation in the latent space.

Edits climb the hill that they are on. Proposals are there to find the other hills.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxsr.expressions.loops import gather, indices
from jaxsr.expressions.postfix import Tree
from jaxsr.search import whole_trees
from jaxsr.search.batches import novel, quota
from jaxsr.search.latent.memory import Memory
from jaxsr.search.latent.space import Space
from jaxsr.search.problem import Problem
from jaxsr.search.proposer import Lane, Proposer, Refit
from jaxsr.search.screening import Batch
from jaxsr.search.state import Report, State
from jaxsr.search.whole_trees import PROPOSALS
from jaxsr.settings import Settings

REMEMBERED = 2 * PROPOSALS


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LatentOptimiser(Proposer):
    """Its notes on a round are the new record of the pool."""

    space: Space
    name = "latent"

    def init(self, problem: Problem, settings: Settings) -> Memory:
        words = jnp.zeros((REMEMBERED, settings.nodes), jnp.int32)
        score = jnp.full(REMEMBERED, jnp.nan, problem.sizes.dtype)
        return Memory(score, Tree(words, words), jnp.full(len(self.space.tokens), -1, jnp.int32))

    def ask(
        self, problem: Problem, state: State, lane: Lane, settings: Settings
    ) -> tuple[Batch, Array]:
        # Flax and GPJax take seconds to import, and code that is already traced needs neither.
        from jaxsr.search.latent.optimiser import propose

        for_trees, for_values = whole_trees.random_keys(state)
        memory = state.memories[self.name]
        trees, tried = propose(
            problem, self.space, state.archive, memory, for_trees, settings.proposals
        )
        candidates, fits = whole_trees.as_candidates(problem, state, trees, for_values, settings)
        priority = jnp.where(fits, indices(PROPOSALS), jnp.inf)
        asked = 0 if settings.proposals == "none" else settings.batch
        most = jnp.minimum(quota(problem, state, lane), asked)
        firsts = gather(candidates, indices(PROPOSALS))
        batch = novel(problem, state, firsts, priority, most, settings)
        return whole_trees.with_copies(batch, candidates), tried

    def tell(self, state: State, reports: Sequence[Report], settings: Settings) -> State:
        (report,) = reports
        memory = state.memories[self.name]
        trees = gather(report.batch.candidate.tree, indices(PROPOSALS))
        new = whole_trees.scores_of(report), trees
        score, tree = whole_trees.newest(new, (memory.score, memory.tree))
        return state.remembering(self.name, Memory(score, tree, report.notes))

    def refitted(self, batch: Batch, refit: Refit) -> Batch:
        return whole_trees.refitted(batch, refit)
