"""What proposers of whole new trees share: initial values, the batch's layout, and the scores.

A batch holds `PROPOSALS` trees, and then the same trees again from other initial values.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from jaxsr.expressions.links import link
from jaxsr.expressions.loops import compact, concatenate, gather, indices, map_over, take
from jaxsr.expressions.postfix import Formula, Tree, nodes_of, pack
from jaxsr.fit.initial_values import guess
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.edits.splice import TEMPLATE, Edit, splice
from jaxsr.search.problem import Problem
from jaxsr.search.proposer import Refit
from jaxsr.search.screening import BATCH, Batch
from jaxsr.search.state import Report, State
from jaxsr.settings import Settings

PROPOSALS = 24  # in each round
COPIES = 3  # of each, with different initial values


def random_keys(state: State) -> Array:
    """This round's two keys: one to choose the trees, and one for their initial values."""
    return jax.random.split(state.random_key(~state.round))


def as_candidates(
    problem: Problem, state: State, trees: Tree, key: Array, settings: Settings
) -> tuple[Candidate, Bool[Array, " proposals"]]:
    """All copies of the trees, and whether each tree fits in a candidate's arrays.

    Where a candidate has several trees, the new one takes the place of one of the leader's, of
    each in turn from round to round.
    """

    def place_all(
        problem: Problem, leader: Candidate, trees: Tree, draws: Array, replaced: Array
    ) -> tuple[Candidate, Array]:
        objective = problem.task.objective
        links = link(leader.tree)
        root = take(compact(links.root, objective.trees), replaced)
        edit = Edit(root, TEMPLATE["term"], root)

        def place(index: Array, draws: Array) -> tuple[Candidate, Array]:
            tree = take(trees, index % PROPOSALS)
            size = take(problem.sizes, replaced)
            values = guess(tree, objective.X[0], size, draws, settings.constants)
            tree, values, fits = splice(
                leader.tree, links, leader.constants, edit, tree, values, objective.reserved
            )
            return Candidate(tree, values, leader.noise), fits

        return map_over(place, indices(len(draws)), draws)

    leader = take(state.archive.entries.candidate, 0)
    shape = COPIES * PROPOSALS, 3, trees.op.shape[1]
    draws = jax.random.uniform(key, shape, leader.constants.dtype)
    replaced = state.round % problem.task.objective.trees
    native = problem.task.native(settings)
    candidates, fits = kernel(place_all, native)(problem, leader, trees, draws, replaced)
    return candidates, fits[:PROPOSALS]


def with_copies(firsts: Batch, candidates: Candidate) -> Batch:
    """The batch that wants every copy of what `firsts` wants. Only the first of them counts."""
    places = indices(BATCH)
    wanted = (places < COPIES * PROPOSALS) & gather(firsts.wanted, places % PROPOSALS)
    return Batch(gather(candidates, places), wanted, firsts.counted, firsts.key)


def scores_of(report: Report) -> Float[Array, " proposals"]:
    """Each proposal's best score over its copies; NaN if it was not fitted."""
    return report.outcome.score[: COPIES * PROPOSALS].reshape(COPIES, PROPOSALS).min(0)


def newest(new: tuple[Array, PyTree], old: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
    """Pairs of scores and what scored so: as many as `old` holds, the newest first.

    A score of NaN marks an empty place, or a proposal that was not evaluated.
    """
    scores, scored = concatenate([new, old])
    return gather((scores, scored), lowest(jnp.isnan(scores), len(old[0])))


def refitted(batch: Batch, refit: Refit) -> Batch:
    """On the host: the batch with each proposal, in all its copies, as `refit` returns it."""
    batch = jax.tree.map(np.array, batch)
    (op, arg), constants, _ = batch.candidate
    for place in np.flatnonzero(batch.wanted[:PROPOSALS]):
        tree, values, _ = refit(Formula(Tree(op[place], arg[place]), np.asarray(constants[place])))
        if len(tree.op) <= op.shape[1] and len(values) <= constants.shape[1]:
            copies = slice(place, None, PROPOSALS)
            op[copies], arg[copies] = pack(nodes_of(tree), op.shape[1])
            constants[copies, : len(values)] = values
    return batch
