"""The edits that apply to a tree: terms and factors grown, parts pruned, exponents moved."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Float

from jaxsr.expressions.arrays import Index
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
from jaxsr.search.edits.picks import ADDITIONS, Picks
from jaxsr.search.edits.sensitivity import Sensitivity, sensitivity, typical
from jaxsr.search.edits.splice import TEMPLATE, Edit, power_node
from jaxsr.search.edits.terms import Terms
from jaxsr.search.problem import Problem

MUTATIONS = 2  # edits of each kind that are made at random

# The order in which moves are fitted, the lowest first. A new term has its rank among the picks,
# from 0 to 4. So what the fit says is superfluous goes first, and blind changes come last.
DROP_NEGLIGIBLE_TERM = -0.5
FIX_SPARE_CONSTANT = 0.0
FACTOR_OUT = 0.5
WHOLE_EXPONENT = 1.0
OTHER_EXPONENT = 2.0
HALF_EXPONENT = 2.5
DROP_ANY = 3.0
OTHER_NOISE = 4.0
MUTATION = 6.0

MOST_STEP = 0.8  # of c*g on any row in a new factor 1 + c*g, which so starts with no pole
MOST_NEW_EXPONENT = 2  # at which a new factor x**c starts
ALIKE = 0.15  # the relative difference within which two coefficients may be one
LEAST_SHIFT = 0.02  # in an exponent, for the residual to count as pointing anywhere
MOST_SHIFT = 3  # since a first-order estimate holds no further
MOST_FREED_SHIFT = 0.7  # and likewise for the start of an exponent that is set free
TYPICAL_ARGUMENT = 0.7  # of a new function, where all of them are curved but tame,
TYPICAL_VALUE = 0.6  # and about what they then give
TYPICAL_SATURATION = 0.65  # 1 - exp(-x) and log(1 + x) at 1
REMOVAL_CHANCE = 0.3  # that a function is removed rather than swapped for another


class Move(NamedTuple):
    """An edit, with what is needed to give its child good initial values."""

    edit: Edit
    priority: Array  # lowest first; infinite for a move that does not apply
    term: Index = 0
    factor: Array | float = 1.0  # about what the edit multiplies the node `undone` by,
    undone: Index = -1  # if the old constants are to make up for that
    flips_noise: Array | bool = False
    unit: Index = -1  # two constants to turn into 1 or -1 first
    other_unit: Index = -1


def list_moves(
    problem: Problem,
    program: Program,
    parent: Candidate,
    terms: Terms,
    picks: Picks,
    draws: Float[Array, "4 mutations"],
) -> tuple[Move, Array]:
    """Every move in one batch, and the table by which old constants undo a factor on a node."""
    nodes = sensitivity(problem.task.objective, program, parent)
    root = program.links.length - 1
    other_noise = jnp.where(problem.noises[0] == problem.noises[1], jnp.inf, OTHER_NOISE)[None]
    moves = [
        *_add_terms(program, terms, jax.tree.map(lambda part: part[:ADDITIONS], picks), nodes),
        *_add_factors(program, terms, jax.tree.map(lambda part: part[ADDITIONS:], picks), nodes),
        *_prune(program, parent.constants, nodes),
        _factor_out(program, parent.constants),
        *_move_exponents(program, parent.constants, nodes),
        *_mutate(problem, program, nodes, draws),
        Move(Edit(root, TEMPLATE["keep"], root), other_noise, flips_noise=True),
    ]

    def join(dtype: DTypeLike, *fields: ArrayLike) -> Array:
        """One field of all the moves, in which a scalar stands for each of its move's places."""
        pairs = zip(moves, fields, strict=True)
        return jnp.concatenate([jnp.full(move.priority.shape, f, dtype) for move, f in pairs])

    real = parent.constants.dtype
    edit_dtypes = Edit._make(["i4", "i4", "i4", "i4", "i4", real, real])
    dtypes = Move._make([edit_dtypes, "f4", "i4", real, "i4", bool, "i4", "i4"])
    return jax.tree.map(join, dtypes, *moves), nodes.undo


def _rescaled(edit: Edit, priority: Array, factor: Array, absorbed: Array, term: Index = 0) -> Move:
    """A move that multiplies its site by about `factor`: undone by old constants, or a new one."""
    # A scale of exactly 1 would mean no new constant.
    edit = edit._replace(scale=jnp.where(absorbed, 1, 1.0001 / factor))
    return Move(edit, priority, term, factor, jnp.where(absorbed, edit.site, -1))


def _typical_values(picks: Picks) -> Array:
    """Of each pick's term."""
    return map_over(lambda row: typical(row, finite(jnp.log(jnp.abs(row)))), picks.values)


def _add_terms(program: Program, terms: Terms, picks: Picks, nodes: Sensitivity) -> list[Move]:
    """Add each picked term to its site, or put it in the site's place."""
    site, term, step, priority, _ = picks
    is_one = (gather(terms.tree.op, term)[:, :2] == np.array([[INTEGER, PAD]])).all(1)
    template = jnp.where(is_one, TEMPLATE["shift"], TEMPLATE["add"])
    addition = Move(Edit(site, template, site, value=step), priority, term)

    # The term that mixes best with a subtree may do better still in its place.
    is_constant = program.tree.op == CONSTANT
    priority = jnp.where(is_one | gather(is_constant, site), jnp.inf, priority + 1)
    factor = _typical_values(picks) / gather(nodes.typical, site)
    absorbed = gather(nodes.absorbed & ~subtree_has(program.links, is_constant), site)
    return [
        addition,
        _rescaled(Edit(site, TEMPLATE["term"], site), priority, factor, absorbed, term),
    ]


def _add_factors(program: Program, terms: Terms, picks: Picks, nodes: Sensitivity) -> list[Move]:
    """Multiply each site by powers of `1 + c*g`, by `exp(c*g)` and by its picked term g itself."""
    site, term, step, priority, values = picks
    size = _typical_values(picks)
    limit = MOST_STEP / map_over(lambda row: jnp.abs(row).max(), values)
    small_step = jnp.clip(step, -limit, limit)

    # A constant factor c is better widened to c + d*g, which can pass through c = 0.
    is_constant = program.tree.op == CONSTANT
    widens = (is_constant & (product_head(program.tree, program.links) == site[:, None])).any(1)
    moves = []
    for delay, halves in enumerate((-2, 2, -4)):
        edit = Edit(site, TEMPLATE["binomial"], site, *power_node(halves), 2 * small_step / halves)
        moves.append(Move(edit, jnp.where(widens & (halves == 2), jnp.inf, priority + delay), term))

    # exp(c*log(x)) is spelt x**c.
    words = gather(terms.tree.op, term)
    is_log = jnp.take_along_axis(words, (words != PAD).sum(1, keepdims=True) - 1, 1)[:, 0] == LOG
    template = jnp.where(is_log, TEMPLATE["power law"], TEMPLATE["exponential"])
    rate = jnp.where(is_log, jnp.clip(step, -MOST_NEW_EXPONENT, MOST_NEW_EXPONENT), small_step)
    factor = jnp.where(is_log, jnp.exp(rate * size), 1)
    moves.append(Move(Edit(site, template, site, value=rate), priority + 1, term, factor, site))

    times = Edit(site, TEMPLATE["times"], site)
    return [*moves, _rescaled(times, priority, size, gather(nodes.absorbed, site), term)]


def _prune(program: Program, constants: Array, nodes: Sensitivity) -> list[Move]:
    """Drop a term or a factor, or fix a constant at 1 or -1."""
    tree = program.tree
    links = program.links
    places = indices(len(tree.op))
    above = parent_op(tree, links)
    is_constant = tree.op == CONSTANT
    parent = links.parent
    sibling = jnp.where(parent == places + 1, gather(links.first, parent), parent - 1)
    drop = Edit(parent, TEMPLATE["keep"], sibling)

    of_product = product_head(tree, links)[:, None] == places
    negligible = (nodes.negligible[:, None] & of_product).any(0)
    priority = jnp.where(negligible, DROP_NEGLIGIBLE_TERM, DROP_ANY)
    drop_term = Move(drop, jnp.where(above == ADD, priority, jnp.inf))

    # The factor's own constants go with it, and so cannot make up for its loss.
    undoes = jnp.abs(gather(gather(nodes.undo, parent).T, tree.arg)) > 0.01
    inside = is_constant[:, None] & (links.start <= places[:, None]) & (places[:, None] <= places)
    absorbed = gather(nodes.absorbed, parent) & ~(undoes & inside).any(0)
    priority = jnp.where((above == MULTIPLY) & ~is_constant, DROP_ANY, jnp.inf)
    drop_factor = _rescaled(drop, priority, 1 / nodes.typical, absorbed)

    value = gather(constants, tree.arg)
    spare = jnp.where(nodes.spare & (above != POW), FIX_SPARE_CONSTANT, jnp.inf)
    priority = jnp.where(above == MULTIPLY, spare, jnp.inf)
    drop_constant = Move(drop, priority, factor=1 / value, undone=places)

    # A factor of +1 is the same as none.
    priority = jnp.where((above == MULTIPLY) & (value > 0), jnp.inf, spare)
    to_unit = Edit(places, TEMPLATE["node"], places, INTEGER, jnp.sign(value))
    fix_constant = Move(to_unit, priority, factor=1 / abs(value), undone=places)
    return [drop_term, drop_factor, drop_constant, fix_constant]


def _factor_out(program: Program, constants: Array) -> Move:
    """Write `a*f + b*g` as `a*(f + g)` or `a*(f - g)` where a and b are of nearly one size."""
    tree = program.tree
    places = indices(len(tree.op))
    scales = (tree.op == CONSTANT)[:, None] & (product_head(tree, program.links)[:, None] == places)
    coefficient = jnp.max(jnp.where(scales, places[:, None], -1), axis=0)
    a = gather(coefficient, program.links.first)
    b = jnp.roll(coefficient, 1)
    size_a, size_b = (jnp.abs(gather(constants, gather(tree.arg, node))) for node in (a, b))
    applies = (tree.op == ADD) & (a >= 0) & (b >= 0) & (jnp.abs(size_a / size_b - 1) < ALIKE)
    edit = Edit(places, TEMPLATE["keep"], places, scale=size_a)
    return Move(edit, jnp.where(applies, FACTOR_OUT, jnp.inf), unit=a, other_unit=b)


def _move_exponents(program: Program, constants: Array, nodes: Sensitivity) -> list[Move]:
    """Move a factor's exponent the way that the residual points, free it, or round a fitted one."""
    op, arg = program.tree
    places = indices(len(op))
    above = parent_op(program.tree, program.links)
    is_fixed = (op == POWER) | (op == SQRT)
    is_fitted = op == POW
    base = jnp.where(is_fixed | is_fitted, program.links.first, places)
    exponent = jnp.where(is_fixed, arg / 2, 1)
    exponent = jnp.where(is_fitted, gather(constants, jnp.roll(arg, 1)), exponent)
    shift = jnp.clip(exponent * (nodes.exponent - 1), -MOST_SHIFT, MOST_SHIFT)

    applies = ((gather(ARITY, op) > 0) | (op == VARIABLE)) & (op != MULTIPLY) & (op != EXP)
    applies &= (above != POWER) & (above != SQRT) & (above != POW)
    applies &= is_fitted | (jnp.abs(shift) > LEAST_SHIFT)

    # A fitted exponent goes to its two whole neighbours and the nearest half. A fixed one goes at
    # least to the next whole number, to the next half, and free.
    direction = jnp.where(is_fitted, jnp.sign(exponent - jnp.round(exponent)), jnp.sign(shift))
    whole_shift = direction * jnp.maximum(jnp.abs(shift), 0.75)
    whole = jnp.round(exponent + jnp.where(is_fitted, 0, whole_shift))
    whole = jnp.where((whole == 0) & ~is_fitted, direction, whole)
    half = jnp.where(is_fitted, jnp.round(2 * exponent) / 2, exponent + direction / 2)
    freed = exponent + jnp.clip(shift, -MOST_FREED_SHIFT, MOST_FREED_SHIFT)
    other = jnp.where(is_fitted, whole + direction, freed)

    def move(new: Array, priority: float, frees: ArrayLike = False) -> Move:
        template = jnp.where(frees, TEMPLATE["fitted power"], TEMPLATE["keep"])
        edit = Edit(places, template, base, *power_node(jnp.round(2 * new).astype(jnp.int32)), new)
        valid = applies & (new != 0) & (jnp.abs(new) < MAX_EXPONENT / 2)
        factor = jnp.abs(gather(nodes.typical, base)) ** (new - exponent)
        return _rescaled(edit, jnp.where(valid, priority, jnp.inf), factor, nodes.absorbed)

    return [
        move(whole, WHOLE_EXPONENT),
        move(half, HALF_EXPONENT),
        move(other, OTHER_EXPONENT, frees=~is_fitted),
    ]


def _mutate(problem: Problem, program: Program, nodes: Sensitivity, draws: Array) -> list[Move]:
    """Edits that no derivative suggests: put a function round a subtree, or swap or remove one."""
    tree = program.tree
    for_function, for_subtree, for_old_function, for_removal = draws

    def draw(marked: Array, uniform: Array) -> tuple[Array, Array]:
        """Places among those marked, and their priorities, which are infinite if none is."""
        counts = jnp.cumsum(marked)
        place = jnp.sum(counts[:, None] <= uniform * counts[-1], axis=0, dtype=jnp.int32)
        return place, jnp.full(len(place), jnp.where(counts[-1] > 0, MUTATION, jnp.inf))

    is_function = TRANSCENDENTAL & (ARITY == 1)
    function, function_priority = draw(problem.task.domain.allowed & is_function, for_function)
    has_column = subtree_has(program.links, tree.op == VARIABLE)
    has_function = subtree_has(program.links, gather(TRANSCENDENTAL, tree.op))
    site, priority = draw(has_column & ~has_function & (tree.op != PAD), for_subtree)
    size, absorbed = gather((nodes.typical, nodes.absorbed), site)

    rate = jnp.where(function == EXP, -TYPICAL_ARGUMENT, TYPICAL_ARGUMENT) / size
    wrap = Edit(site, TEMPLATE["wrap"], site, function, 0, rate)
    both = jnp.maximum(function_priority, priority)
    moves = [_rescaled(wrap, both, TYPICAL_VALUE / size, absorbed)]
    for template, sign in (("level off", -1), ("log of one more", 1)):
        wrap = Edit(site, TEMPLATE[template], site, value=sign / size)
        moves.append(_rescaled(wrap, priority, TYPICAL_SATURATION / size, absorbed))

    site, priority = draw(gather(is_function, tree.op), for_old_function)
    replacement = jnp.where(for_removal < REMOVAL_CHANCE, PAD, function)
    return [*moves, Move(Edit(site, TEMPLATE["keep"], site - 1, replacement), priority)]
