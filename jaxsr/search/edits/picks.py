"""Which sites and terms are scored for one tree, and which pairs of them are worth a fit."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsr.expressions.links import columns_used, parent_op, subtree_has
from jaxsr.expressions.loops import concatenate, gather, indices
from jaxsr.expressions.operators import (
    ADD,
    MULTIPLY,
    PAD,
    POW,
    VARIABLE,
)
from jaxsr.expressions.postfix import Tree
from jaxsr.expressions.traits import scaling
from jaxsr.models.linearisation import Program
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.edits import terms as library
from jaxsr.search.edits.guidance import Gains, Sites
from jaxsr.search.problem import Problem

SITES = 32
LIBRARY_TERMS = 128
OWN_TERMS = 32
ADDED = MULTIPLIED = 4  # picks for each temper
# A first-order gain is a rough guide while the fit is poor, so terms are also ranked as if the
# table had only these few rows, which favours the plain ones.
TEMPERS = np.array([np.inf, 30, 8], np.float32)


def draw_sites(program: Program, gumbel: Array) -> tuple[Sites, Array]:
    """Where a term can be added or a factor put. One site stands for a whole sum or product."""
    tree, links, nodes = program.tree, program.links, len(program.tree.op)
    above = parent_op(tree, links)
    real = (tree.op != PAD) & ~((above == POW) & (links.parent == indices(nodes) + 1))
    usable = jnp.concatenate([real & (above != ADD), real & (above != MULTIPLY)])
    chosen = lowest(jnp.where(usable, gumbel[: 2 * nodes], jnp.inf), SITES)
    return Sites(chosen % nodes, chosen >= nodes), gather(usable, chosen)


def draw_terms(
    problem: Problem, program: Program, parent: Candidate, for_library: Array, for_own: Array
) -> library.Terms:
    """A draw from the library, and of the tree's own subtrees, alone or times a column."""
    tree, links, stock = program.tree, program.links, problem.terms
    variable = tree.op == VARIABLE
    uses = columns_used(tree, problem.task.objective.X.shape[1])
    strangers = jnp.sum(~gather(uses, stock.columns) & (stock.columns >= 0), axis=1)
    bare = stock.tree.op[:, 1] == PAD
    rank = jnp.where(bare, -9, 0.2 * stock.cost + strangers) - for_library
    drawn = gather(stock, lowest(jnp.where(stock.cost < jnp.inf, rank, jnp.inf), LIBRARY_TERMS))

    size = indices(len(tree.op)) + 1 - links.start
    whole = (size > 1) & (size <= library.NODES - 2) & ~scaling(tree, links).scalable
    whole &= subtree_has(links, variable) & (tree.op != PAD)
    options = whole[:, None] & (indices(len(uses) + 1) <= problem.columns)
    rank = jnp.hstack([-3, jnp.where(uses, -2, 0)]) - jnp.resize(for_own, options.shape)
    chosen = lowest(jnp.where(options, rank, jnp.inf).ravel(), OWN_TERMS)
    root, column = chosen // (len(uses) + 1), chosen % (len(uses) + 1) - 1
    beyond = indices(library.NODES) - gather(size, root)[:, None]
    copy = gather(tree, root[:, None] + 1 + beyond)
    tail = jnp.where(column[:, None] >= 0, beyond, 2)
    op = jnp.select([beyond < 0, tail == 0, tail == 1], [copy.op, VARIABLE, MULTIPLY], PAD)
    arg = jnp.select([beyond < 0, tail == 0], [copy.arg, column[:, None]], 0)
    real = gather(options.ravel(), chosen)
    op = jnp.where(real[:, None], op, drawn.tree.op[0])
    cost = jnp.sum(gather(library.PRICES, op), axis=1)
    own = library.Terms(
        Tree(op.astype(jnp.int32), arg.astype(jnp.int32)),
        jnp.tile(parent.constants, (OWN_TERMS, 1)),
        jnp.where(real, cost, jnp.inf).astype(drawn.cost.dtype),
        jnp.stack([column, column], axis=1),
    )
    return concatenate([drawn, own])


class Picks(NamedTuple):
    """The best pairs of a site and a term: first those that add, then those that multiply."""

    node: Array
    term: Array
    step: Array
    priority: Array
    values: Array


def pick(problem: Problem, gain: Gains, sites: Sites, usable: Array, cost: Array) -> Picks:
    """Each site's best term, for the best few sites of each kind."""
    rows = jnp.minimum(TEMPERS, problem.task.evidence.independent).astype(jnp.float32)
    change = rows[:, None, None] * jnp.log(gain.left.astype(jnp.float32)) + cost.astype(jnp.float32)
    change = jnp.where(usable & ~jnp.isnan(change), change, jnp.inf)
    term, best = change.argmin(axis=2).astype(jnp.int32), change.min(axis=2)
    ranked = lowest(
        jnp.where(sites.multiplies == np.array([0, 1])[:, None, None], best, jnp.inf), ADDED
    )
    kind, temper, rank = np.array(
        [(k, t, r) for k, n in enumerate([ADDED, MULTIPLIED]) for r in range(n) for t in range(3)]
    ).T
    site = ranked[kind, temper, rank]
    term, fits = (
        term[temper, site],
        (best[temper, site] < jnp.inf) & (sites.multiplies[site] == kind),
    )
    priority = jnp.where(fits, rank + 0.3 * temper, jnp.inf)
    return Picks(sites.node[site], term, gain.step[site, term], priority, gather(gain.values, term))
