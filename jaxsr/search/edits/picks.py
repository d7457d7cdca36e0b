"""Which sites and terms are scored for one tree, and which pairs of them are worth a fit."""

from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.links import columns_used, parent_op, subtree_has
from jaxsr.expressions.loops import concatenate, gather, indices
from jaxsr.expressions.operators import ADD, MULTIPLY, PAD, POW, VARIABLE
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import scaling
from jaxsr.models.linearisation import Program
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.edits.gains import Gains, Sites
from jaxsr.search.edits.terms import NODES, PRICES, Terms
from jaxsr.search.problem import Problem

SITES = 32
LIBRARY_TERMS = 128
SUBTREE_TERMS = 32

# Terms are drawn with these log weights. One that brings a new column has 1 less for each.
SINGLE_NODE_WEIGHT = 9.0  # a column or 1, which is nearly always drawn
PRICE_WEIGHT = 0.2  # less for each unit of any other term's price
SUBTREE_WEIGHT = 3.0  # a subtree alone
USED_COLUMN_WEIGHT = 2.0  # a subtree times a column that the tree uses; 0 with another column

# A first-order gain is a rough guide while the fit is poor, so pairs are also ranked as if the
# table had only these few rows, which favours the plain terms.
RANKING_ROWS = np.array([np.inf, 30, 8], np.float32)
RANKING_DELAY = 0.3  # in priority, from one of those rankings to the next
BEST_SITES = 4  # that are picked in each ranking, for adding and again for multiplying
ADDITIONS = len(RANKING_ROWS) * BEST_SITES


class Picks(NamedTuple):
    """The best pairs of a site and a term: `ADDITIONS` that add, then as many that multiply."""

    node: Int[Array, " picks"]
    term: Int[Array, " picks"]
    step: Float[Array, " picks"]  # the term's coefficient, to first order
    priority: Float[Array, " picks"]
    values: Float[Array, "picks rows"]  # of the term


def draw_sites(program: Program, gumbel: Array) -> tuple[Sites, Bool[Array, " sites"]]:
    """Where a term can be added or a factor put, and which of those places are real.

    One site stands for a whole sum or product.
    """
    tree = program.tree
    nodes = len(tree.op)
    above = parent_op(tree, program.links)
    is_exponent = (above == POW) & (program.links.parent == indices(nodes) + 1)
    real = (tree.op != PAD) & ~is_exponent
    usable = jnp.concatenate([real & (above != ADD), real & (above != MULTIPLY)])
    chosen = lowest(jnp.where(usable, gumbel[: 2 * nodes], jnp.inf), SITES)
    return Sites(chosen % nodes, chosen >= nodes), gather(usable, chosen)


def draw_terms(
    problem: Problem, program: Program, parent: Candidate, for_library: Array, for_subtrees: Array
) -> Terms:
    """A draw from the library and from the tree's own subtrees, by the given Gumbel noise."""
    library = problem.terms
    uses = columns_used(program.tree, problem.task.objective.X.shape[1])
    new_columns = jnp.sum(~gather(uses, library.columns) & (library.columns >= 0), axis=1)
    is_single = library.tree.op[:, 1] == PAD
    rank = jnp.where(is_single, -SINGLE_NODE_WEIGHT, PRICE_WEIGHT * library.cost + new_columns)
    rank = jnp.where(library.cost < jnp.inf, rank - for_library, jnp.inf)
    drawn = gather(library, lowest(rank, LIBRARY_TERMS))
    filler = drawn.tree.op[0]
    return concatenate([drawn, _subtrees(problem, program, parent, uses, for_subtrees, filler)])


def _subtrees(
    problem: Problem, program: Program, parent: Candidate, uses: Array, gumbel: Array, filler: Array
) -> Terms:
    """Subtrees with no scale of their own, alone or times a column, and then `filler`."""
    tree = program.tree
    links = program.links
    size = indices(len(tree.op)) + 1 - links.start
    eligible = (size > 1) & (size <= NODES - 2) & ~scaling(tree, links).scalable
    eligible &= subtree_has(links, tree.op == VARIABLE) & (tree.op != PAD)
    options = eligible[:, None] & (indices(len(uses) + 1) <= problem.columns)
    rank = jnp.hstack([-SUBTREE_WEIGHT, jnp.where(uses, -USED_COLUMN_WEIGHT, 0)])
    rank = rank.astype(gumbel.dtype) - jnp.resize(gumbel, options.shape)
    chosen = lowest(jnp.where(options, rank, jnp.inf).ravel(), SUBTREE_TERMS)
    root, option = jnp.divmod(chosen, len(uses) + 1)
    column = option - 1

    # Each term is the subtree's words, and then those of the column and the product, if any.
    past_root = indices(NODES) - gather(size, root)[:, None]
    copy = gather(tree, root[:, None] + 1 + past_root)
    tail = jnp.where(column[:, None] >= 0, past_root, 2)
    op = jnp.select([past_root < 0, tail == 0, tail == 1], [copy.op, VARIABLE, MULTIPLY], PAD)
    arg = jnp.select([past_root < 0, tail == 0], [copy.arg, column[:, None]], 0)
    real = gather(options.ravel(), chosen)
    op = jnp.where(real[:, None], op, filler)
    cost = jnp.where(real, jnp.sum(gather(PRICES, op), axis=1), jnp.inf)
    return Terms(
        Tree(op.astype(jnp.int32), arg.astype(jnp.int32)),
        jnp.tile(parent.constants, (SUBTREE_TERMS, 1)),
        cost.astype(problem.terms.cost.dtype),
        jnp.stack([column, column], axis=1),
    )


def pick(problem: Problem, gain: Gains, sites: Sites, usable: Array, prices: Array) -> Picks:
    """Each site's best term by its first-order change in score, for the best few sites."""
    rows = jnp.minimum(RANKING_ROWS, problem.task.evidence.independent).astype(jnp.float32)
    misfit = rows[:, None, None] * jnp.log(gain.left.astype(jnp.float32))
    change = misfit + prices.astype(jnp.float32)
    change = jnp.where(usable & ~jnp.isnan(change), change, jnp.inf)
    best_term = change.argmin(axis=2).astype(jnp.int32)
    best_change = change.min(axis=2)
    of_kind = sites.multiplies == np.array([0, 1])[:, None, None]
    best_sites = lowest(jnp.where(of_kind, best_change, jnp.inf), BEST_SITES)

    places = product(range(2), range(BEST_SITES), range(len(RANKING_ROWS)))
    multiplies, rank, ranking = np.array(list(places)).T
    site = best_sites[multiplies, ranking, rank]
    term = best_term[ranking, site]
    real = (best_change[ranking, site] < jnp.inf) & (sites.multiplies[site] == multiplies)
    priority = jnp.where(real, rank + RANKING_DELAY * ranking, jnp.inf)
    return Picks(sites.node[site], term, gain.step[site, term], priority, gather(gain.values, term))
