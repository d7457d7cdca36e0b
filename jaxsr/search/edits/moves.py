"""The edits that apply to a tree: terms and factors grown, parts pruned, exponents moved."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsr.expressions.links import parent_op, product_head, subtree_has
from jaxsr.expressions.loops import gather, indices, map_over
from jaxsr.expressions.operators import (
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
from jaxsr.models.linearisation import Program, finite
from jaxsr.search.archive import Candidate
from jaxsr.search.edits import terms as library
from jaxsr.search.edits.guidance import Leverage, leverage, typical
from jaxsr.search.edits.picks import ADDED, TEMPERS, Picks
from jaxsr.search.edits.splice import TEMPLATE, Edit, power_node
from jaxsr.search.problem import Problem

WILD = 2  # edits of each kind that are made at random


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


def list_moves(
    problem: Problem,
    program: Program,
    parent: Candidate,
    terms: library.Terms,
    picks: Picks,
    draws: Array,
) -> tuple[Move, Array]:
    """Every move in one batch, and the table by which old constants undo a factor on a node."""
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


def _grow(program: Program, terms: library.Terms, picks: Picks, lever: Leverage) -> list[Move]:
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
        edit = Edit(node, TEMPLATE["binomial"], node, *power_node(halves), 2 * small / halves)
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
    faint = (lever.faint[:, None] & (product_head(tree, links)[:, None] == here)).any(0)
    term = Move(drop, jnp.where(above == ADD, jnp.where(faint, -0.5, 3.0), jnp.inf))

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
        edit = Edit(here, template, base, *power_node(jnp.round(2 * new).astype(jnp.int32)), new)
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
