"""The children of one fitted tree: terms and factors grown, parts pruned, exponents moved."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxsr.fitting.linearisation import Program, finite, prepare
from jaxsr.search import terms as library
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.guidance import Gains, Leverage, Sites, gains, leverage, typical
from jaxsr.search.problem import Problem
from jaxsr.search.splice import TEMPLATE, Edit, splice
from jaxsr.trees.links import parent_op, product_head, subtree_has
from jaxsr.trees.loops import concatenate, gather, indices, kernel, map_over, take
from jaxsr.trees.operators import (
    ADD,
    ARITY,
    CONSTANT,
    EXP,
    INTEGER,
    LOG,
    MAX_EXPONENT,
    MULTIPLY,
    PAD,
    POW,
    POWER,
    SQRT,
    TRANSCENDENTAL,
    VARIABLE,
)
from jaxsr.trees.postfix import Tree
from jaxsr.trees.traits import scaling

CHILDREN = 96
SITES = 32
LIBRARY_TERMS = 128
OWN_TERMS = 32
ADDED, MULTIPLIED, WILD = 4, 4, 2  # picks for each temper, and edits made at random
# A first-order gain is a rough guide while the fit is poor, so terms are also ranked as if the
# table had only these few rows, which favours the plain ones.
TEMPERS = np.array([np.inf, 30, 8], np.float32)


class Move(NamedTuple):
    """An edit, with what is needed to give its child good starting constants."""

    edit: Edit
    priority: Any  # lowest first; infinite for a move that does not apply
    term: Any = 0
    factor: Any = 1.0  # about what the edit multiplies the node `undone` by,
    undone: Any = -1  # if the old constants are to make up for that
    flips_noise: Any = False
    unit: Any = -1  # two constants to turn into 1 or -1 first
    other_unit: Any = -1


def children(
    problem: Problem, parent: Candidate, key: Array, adventure: Array, native: bool
) -> tuple[Candidate, Float[Array, " children"]]:
    """The most promising children and their priorities. `adventure` shakes up the ranking."""
    objective = problem.task.objective
    program = kernel(partial(prepare, every_adjoint=True), native)(parent.tree, objective.reserved)
    draws = jax.random.uniform(key, (4, library.CAPACITY), parent.constants.dtype, 1e-9)
    gumbel = -jnp.log(-jnp.log(draws))

    sites, usable = _sites(program, gumbel[0])
    terms = _terms(problem, program, parent, gumbel[1], gumbel[2])
    gain = gains(objective, program, parent, sites, (terms.tree, terms.constants), native)
    shaken = terms.cost - adventure * gumbel[3, : len(terms.cost)]
    reach = gather(problem.task.domain.reach, gather(program.links.owner, sites.node))
    usable = usable[:, None] & (reach[:, terms.columns] | (terms.columns < 0)).all(axis=2)
    picks = _pick(problem, gain, sites, usable, shaken)
    moves = kernel(_moves, native)(problem, program, parent, terms, picks, draws[0, -4 * WILD :])
    moves, undo = gather(moves[0], lowest(moves[0].priority, CHILDREN)), moves[1]
    return kernel(_apply, native)(problem, program, parent, terms, moves, undo)


def _sites(program: Program, gumbel: Array) -> tuple[Sites, Array]:
    """Where a term can be added or a factor put. One site stands for a whole sum or product."""
    tree, links, nodes = program.tree, program.links, len(program.tree.op)
    above = parent_op(tree, links)
    real = (tree.op != PAD) & ~((above == POW) & (links.parent == indices(nodes) + 1))
    usable = jnp.concatenate([real & (above != ADD), real & (above != MULTIPLY)])
    chosen = lowest(jnp.where(usable, gumbel[: 2 * nodes], jnp.inf), SITES)
    return Sites(chosen % nodes, chosen >= nodes), gather(usable, chosen)


def _terms(
    problem: Problem, program: Program, parent: Candidate, for_library: Array, for_own: Array
) -> library.Terms:
    """A draw from the library, and of the tree's own subtrees, alone or times a column."""
    tree, links, stock = program.tree, program.links, problem.terms
    variable = tree.op == VARIABLE
    uses = (
        variable[:, None] & (tree.arg[:, None] == indices(problem.task.objective.X.shape[1]))
    ).any(0)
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


class _Picks(NamedTuple):
    """The best pairs of a site and a term: first those that add, then those that multiply."""

    node: Array
    term: Array
    step: Array
    priority: Array
    values: Array


def _pick(problem: Problem, gain: Gains, sites: Sites, usable: Array, cost: Array) -> _Picks:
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
    return _Picks(
        sites.node[site], term, gain.step[site, term], priority, gather(gain.values, term)
    )


def _moves(
    problem: Problem,
    program: Program,
    parent: Candidate,
    terms: library.Terms,
    picks: _Picks,
    draws: Array,
) -> tuple[Move, Array]:
    lever = leverage(problem.task.objective, program, parent)
    root = program.links.length - 1
    other_noise = jnp.where(problem.noises[0] == problem.noises[1], jnp.inf, 4.0)[None]
    moves = [
        *_grow(program, terms, picks, lever),
        *_prune(program, parent.constants, lever),
        _factor_out(program, parent.constants),
        *_move_exponents(program, parent.constants, lever),
        *_mutate(problem, program, lever, draws.reshape(4, WILD)),
        Move(Edit(root, TEMPLATE["keep"], root), other_noise, flips_noise=True),
    ]
    real = parent.constants.dtype
    kinds = Move(
        Edit("i4", "i4", "i4", "i4", "i4", real, real), "f4", "i4", real, "i4", bool, "i4", "i4"
    )

    def join(kind: Any, *fields: Any) -> Array:
        shapes = (move.priority.shape for move in moves)
        return jnp.concatenate([jnp.full(s, f, kind) for s, f in zip(shapes, fields, strict=True)])

    return jax.tree.map(join, kinds, *moves), lever.undo


def _rescaled(edit: Edit, priority: Array, factor: Array, absorbed: Array, term: Any = 0) -> Move:
    """A move that multiplies its site by about `factor`: undone by old constants, or a new one."""
    edit = edit._replace(scale=jnp.where(absorbed, 1, 1.0001 / factor))
    return Move(edit, priority, term, factor, jnp.where(absorbed, edit.site, -1))


def _grow(program: Program, terms: library.Terms, picks: _Picks, lever: Leverage) -> list[Move]:
    peak, size = map_over(
        lambda row: (jnp.abs(row).max(), typical(row, finite(jnp.log(jnp.abs(row))))), picks.values
    )
    picked, count = (*picks[:4], peak, size), len(TEMPERS) * ADDED
    node, term, step, priority, _, size = (part[:count] for part in picked)
    is_one = (gather(terms.tree.op, term)[:, :2] == np.array([[INTEGER, PAD]])).all(1)
    template = jnp.where(is_one, TEMPLATE["shift"], TEMPLATE["add"])
    # The term that mixes best with a subtree may do better still in its place.
    old, absorbed = gather((lever.typical, lever.absorbed), node)
    own = gather(subtree_has(program.links, program.tree.op == CONSTANT), node)
    replaces = jnp.where(
        is_one | (gather(program.tree.op, node) == CONSTANT), jnp.inf, priority + 1
    )
    moves = [
        Move(Edit(node, template, node, value=step), priority, term),
        _rescaled(Edit(node, TEMPLATE["term"], node), replaces, size / old, absorbed & ~own, term),
    ]

    node, term, step, priority, peak, size = (part[count:] for part in picked)
    small = jnp.clip(step, -0.8 / peak, 0.8 / peak)
    words = gather(terms.tree.op, term)
    is_log = jnp.take_along_axis(words, (words != PAD).sum(1, keepdims=True) - 1, 1)[:, 0] == LOG
    # A constant factor c is better widened to c + d*g, which can pass through c = 0.
    constant = program.tree.op == CONSTANT
    widens = (constant & (product_head(program.tree, program.links) == node[:, None])).any(1)
    for delay, halves in enumerate((-2, 2, -4)):
        edit = Edit(node, TEMPLATE["binomial"], node, *_power(halves), 2 * small / halves)
        moves.append(Move(edit, jnp.where(widens & (halves == 2), jnp.inf, priority + delay), term))
    template = jnp.where(is_log, TEMPLATE["power law"], TEMPLATE["exponential"])
    rate = jnp.where(is_log, jnp.clip(step, -2, 2), small)
    factor = jnp.where(is_log, jnp.exp(rate * size), 1)
    moves.append(Move(Edit(node, template, node, value=rate), priority + 1, term, factor, node))
    times = Edit(node, TEMPLATE["times"], node)
    return [*moves, _rescaled(times, priority, size, gather(lever.absorbed, node), term)]


def _prune(program: Program, constants: Array, lever: Leverage) -> list[Move]:
    """Drop a term or a factor, or fix a constant at 1 or -1."""
    tree, links, here = program.tree, program.links, indices(len(program.tree.op))
    above, up, constant = parent_op(tree, links), links.parent, tree.op == CONSTANT
    drop = Edit(up, TEMPLATE["keep"], jnp.where(up == here + 1, gather(links.first, up), up - 1))
    term = Move(drop, jnp.where(above == ADD, 3.0, jnp.inf))

    # The factor's own constants go with it, and so cannot make up for its loss.
    helps = jnp.abs(gather(gather(lever.undo, up).T, tree.arg)) > 0.01
    inside = constant[:, None] & (links.start <= here[:, None]) & (here[:, None] <= here)
    absorbed = gather(lever.absorbed, up) & ~(helps & inside).any(0)
    applies = (above == MULTIPLY) & ~constant
    factor = _rescaled(drop, jnp.where(applies, 3.0, jnp.inf), 1 / lever.typical, absorbed)

    value = gather(constants, tree.arg)
    spare = jnp.where(lever.spare & (above != POW), 0.0, jnp.inf)
    unit = Edit(here, TEMPLATE["node"], here, INTEGER, jnp.sign(value))
    return [
        term,
        factor,
        Move(drop, jnp.where(above == MULTIPLY, spare, jnp.inf), 0, 1 / value, here),
        Move(
            unit,
            jnp.where((above == MULTIPLY) & (value > 0), jnp.inf, spare),
            0,
            1 / abs(value),
            here,
        ),
    ]


def _factor_out(program: Program, constants: Array) -> Move:
    """Write `a*f + b*g` as `a*(f + g)` or `a*(f - g)` where a and b are of nearly one size."""
    tree, links, here = program.tree, program.links, indices(len(program.tree.op))
    heads = (tree.op == CONSTANT)[:, None] & (product_head(tree, links)[:, None] == here)
    coefficient = jnp.max(jnp.where(heads, here[:, None], -1), axis=0)
    a, b = gather(coefficient, links.first), jnp.roll(coefficient, 1)
    size, other = (jnp.abs(gather(constants, gather(tree.arg, node))) for node in (a, b))
    applies = (tree.op == ADD) & (a >= 0) & (b >= 0) & (jnp.abs(size / other - 1) < 0.15)
    edit = Edit(here, TEMPLATE["keep"], here, scale=size)
    return Move(edit, jnp.where(applies, 0.5, jnp.inf), unit=a, other_unit=b)


def _move_exponents(program: Program, constants: Array, lever: Leverage) -> list[Move]:
    """Move a factor's exponent the way that the residual points, free it, or round a fitted one."""
    tree, links, here = program.tree, program.links, indices(len(program.tree.op))
    op, above = tree.op, parent_op(tree, links)
    fixed, fitted = (op == POWER) | (op == SQRT), op == POW
    applies = ((gather(ARITY, op) > 0) | (op == VARIABLE)) & (op != MULTIPLY) & (op != EXP)
    applies &= (above != POWER) & (above != SQRT) & (above != POW)
    base = jnp.where(fixed | fitted, links.first, here)
    now = jnp.where(
        fitted, gather(constants, jnp.roll(tree.arg, 1)), jnp.where(fixed, tree.arg / 2, 1)
    )
    shift = jnp.clip(now * (lever.exponent - 1), -3, 3)
    applies &= fitted | (jnp.abs(shift) > 0.02)

    way = jnp.where(fitted, jnp.sign(now - jnp.round(now)), jnp.sign(shift))
    whole = jnp.round(now + jnp.where(fitted, 0, way * jnp.maximum(jnp.abs(shift), 0.75)))
    whole = jnp.where((whole == 0) & ~fitted, way, whole)
    half = jnp.where(fitted, jnp.round(2 * now) / 2, now + way / 2)
    other = jnp.where(fitted, whole + way, now + jnp.clip(shift, -0.7, 0.7))
    moves = []
    for new, frees, priority in ((whole, False, 1.0), (half, False, 2.5), (other, ~fitted, 2.0)):
        template = jnp.where(frees, TEMPLATE["fitted power"], TEMPLATE["keep"])
        edit = Edit(here, template, base, *_power(jnp.round(2 * new).astype(jnp.int32)), new)
        valid = applies & (new != 0) & (jnp.abs(new) < MAX_EXPONENT / 2)
        factor = jnp.abs(gather(lever.typical, base)) ** (new - now)
        moves.append(_rescaled(edit, jnp.where(valid, priority, jnp.inf), factor, lever.absorbed))
    return moves


def _mutate(problem: Problem, program: Program, lever: Leverage, draws: Array) -> list[Move]:
    """Edits that no slope suggests: put a function round a subtree, or change or remove one."""
    tree, links = program.tree, program.links

    def draw(marked: Array, uniform: Array) -> tuple[Array, Array]:
        counts = jnp.cumsum(marked)
        place = jnp.sum(counts[:, None] <= uniform * counts[-1], axis=0, dtype=jnp.int32)
        return place, jnp.where(counts[-1] > 0, 6.0, jnp.inf)

    is_function = TRANSCENDENTAL & (ARITY == 1)
    op, none = draw(problem.task.domain.allowed & is_function, draws[0])
    plain = subtree_has(links, tree.op == VARIABLE) & ~subtree_has(
        links, gather(TRANSCENDENTAL, tree.op)
    )
    node, nowhere = draw(plain & (tree.op != PAD), draws[1])
    size, absorbed = gather((lever.typical, lever.absorbed), node)
    wraps = Edit(node, TEMPLATE["wrap"], node, op, 0, jnp.where(op == EXP, -0.7, 0.7) / size)
    moves = [_rescaled(wraps, jnp.maximum(none, nowhere + 0 * size), 0.6 / size, absorbed)]
    for template, sign in (("level off", -1), ("log of one more", 1)):
        wraps = Edit(node, TEMPLATE[template], node, value=sign / size)
        moves.append(_rescaled(wraps, nowhere + 0 * size, 0.65 / size, absorbed))

    node, nowhere = draw(gather(is_function, tree.op), draws[2])
    swap = Edit(node, TEMPLATE["keep"], node - 1, jnp.where(draws[3] < 0.3, PAD, op))
    return [*moves, Move(swap, nowhere + 0 * size)]


def _power(halves: Any) -> tuple[Array, Any]:
    """The node that raises to `halves / 2`, which is no node at all for the first power."""
    return jnp.where(halves == 2, PAD, jnp.where(halves % 2 == 0, POWER, SQRT)), halves


def _apply(
    problem: Problem,
    program: Program,
    parent: Candidate,
    terms: library.Terms,
    moves: Move,
    undo: Array,
) -> tuple[Candidate, Array]:
    def child(move: Move) -> tuple[Candidate, Array]:
        powers = jnp.where(move.undone < 0, 0, jnp.clip(take(undo, move.undone), -5, 5))
        flips = (move.factor < 0) & (jnp.round(powers) % 2 == 1)
        constants = parent.constants * jnp.where(flips, -1, 1) * jnp.abs(move.factor) ** powers
        term, values = take((terms.tree, terms.constants), move.term)
        reserved = problem.task.objective.reserved
        (op, arg), here = parent.tree, indices(len(parent.tree.op))
        unit, sign = (
            (here == move.unit) | (here == move.other_unit),
            jnp.sign(gather(constants, arg)),
        )
        tree = Tree(jnp.where(unit, INTEGER, op), jnp.where(unit, sign.astype(arg.dtype), arg))
        tree, constants, fits = splice(
            tree, program.links, constants, move.edit, term, values, reserved
        )
        noise = jnp.where(
            move.flips_noise, problem.noises.sum(dtype="i4") - parent.noise, parent.noise
        )
        return Candidate(tree, constants, noise), jnp.where(fits, move.priority, jnp.inf)

    return map_over(child, moves)
