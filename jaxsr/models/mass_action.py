"""Many reaction networks integrated side by side, with their forward sensitivities.

A network is arrays, so one compiled program serves all of them. Each lane, along the last axis,
holds one network, and every loop is over a short vector of lanes that stays in the first cache.

The integrator linearises the rates at an extrapolated midpoint, and solves that linear system over
the step by the L-stable rational approximation of a two-stage Rosenbrock method (Hairer and Wanner,
Solving Ordinary Differential Equations II, section IV.7). The sensitivities obey the same linear
system, so they share its inverse and are of second order too. The steps are fixed beforehand.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.expressions.loops import indices, put, take
from jaxsr.runtime.compiled import serialisable, wide_vectors
from jaxsr.runtime.kernels import kernel

LANES = 80  # LLVM unrolls a shorter loop instead of vectorising it; a longer one leaves the cache
STRETCH = 16  # nodes whose samples one call of `history` returns
LONGEST_SUM = 9  # terms that are written out; a longer sum compiles to slower code than a loop
GAMMA = 1 - 0.5**0.5  # the diagonal that makes two stages both L-stable and of second order

Kept = TypeVar("Kept")

# What a column is the derivative by. Only the first kind acts on the amounts.
RATE, TRIAL, ENERGY, AFFINITY, ORDER, START, COEFFICIENT = range(7)


class Columns(NamedTuple):
    """The constants of each lane's network, each with the step that it belongs to.

    A step's rate is `first * second * exp(log_rate + energy * warmth) * base**order`, where `base`
    is `offset + affinity * modifier`. A species number that is out of range stands for 1.
    """

    kind: Int[HostOrTraced, "columns lanes"]
    first: Int[HostOrTraced, "columns lanes"]
    second: Int[HostOrTraced, "columns lanes"]
    modifier: Int[HostOrTraced, "columns lanes"]
    # The step's net stoichiometry; else the species of a start, or the observable of a coefficient.
    change: Float[HostOrTraced, "columns species lanes"]
    log_rate: Float[HostOrTraced, "columns lanes"]
    energy: Float[HostOrTraced, "columns lanes"]
    offset: Float[HostOrTraced, "columns lanes"]
    affinity: Float[HostOrTraced, "columns lanes"]
    order: Float[HostOrTraced, "columns lanes"]


class Intervals(NamedTuple):
    """What happens from each sample time to the next. A pair is a value and its rise over that."""

    restarts: Bool[HostOrTraced, " nodes"]  # whether a run starts here
    start: Float[HostOrTraced, "nodes species"]  # and if so, from which known amounts
    span: Float[HostOrTraced, " nodes"]
    steps: Int[HostOrTraced, " nodes"]
    grading: Float[HostOrTraced, " nodes"]  # 0 for even steps, 1 for steps that grow from nothing
    warmth: Float[HostOrTraced, "nodes 2"]  # 1 - reference temperature / temperature
    dilution: Float[HostOrTraced, "nodes 2"]  # flow over volume
    inflow: Float[HostOrTraced, "nodes 2 species"]
    dose: Float[HostOrTraced, "nodes species"]
    target: Float[HostOrTraced, "nodes species"]  # by observable, of which there are no more
    weight: Float[HostOrTraced, "nodes species"]


class Extent(NamedTuple):
    """Which part of the padded arrays a call works on."""

    first_node: Int[HostOrTraced, ""]
    end_node: Int[HostOrTraced, ""]
    first_step: Int[HostOrTraced, ""]  # among the columns
    end_step: Int[HostOrTraced, ""]
    columns: Int[HostOrTraced, ""]


class Lanes(NamedTuple):
    """The networks of one call."""

    columns: Columns
    readout: Float[HostOrTraced, "species+1 species lanes"]  # by observable; the offsets are last
    starts: Float[HostOrTraced, "species lanes"]  # the fitted ones, of the run that the call covers


class Mixture(NamedTuple):
    amounts: Float[HostOrTraced, "species lanes"]
    velocity: Float[HostOrTraced, "species lanes"]  # over the last step, to extrapolate by
    sensitivities: Float[HostOrTraced, "columns species lanes"]


class History(NamedTuple):
    """The fit at each node of a stretch."""

    amounts: Float[HostOrTraced, "nodes species lanes"]
    design: Float[HostOrTraced, "nodes columns+1 species lanes"]  # as in `_design`


serialisable(Mixture, History)


@wide_vectors
def gram(lanes: Lanes, intervals: Intervals, extent: Extent) -> Array:
    """The lower triangle of the Gram matrix of the weighted residuals and their derivatives."""

    def run(lanes: Lanes, intervals: Intervals, extent: Extent) -> Array:
        def record(total: Array, _: Array, amounts: Array, design: Array) -> Array:
            return _accumulate(total, design, extent.columns + 1)

        nothing = jnp.zeros_like(lanes.starts)
        state = Mixture(nothing, nothing, jnp.zeros_like(lanes.columns.change))
        size = len(state.sensitivities) + 1
        total = jnp.zeros((size, size, LANES), nothing.dtype)
        return _walk(lanes, intervals, extent, state, record, total)[1]

    return kernel(run)(lanes, intervals, extent)


@wide_vectors
def history(
    lanes: Lanes, intervals: Intervals, extent: Extent, state: Mixture
) -> tuple[Mixture, History]:
    """The fit at up to `STRETCH` nodes, and the state from which the next stretch goes on."""

    def run(
        lanes: Lanes, intervals: Intervals, extent: Extent, state: Mixture
    ) -> tuple[Mixture, History]:
        def record(kept: History, node: Array, amounts: Array, design: Array) -> History:
            return put(kept, node - extent.first_node, History(amounts, design))

        count, species, _ = state.sensitivities.shape
        kept = History(
            jnp.zeros((STRETCH, species, LANES), state.amounts.dtype),
            jnp.zeros((STRETCH, count + 1, species, LANES), state.amounts.dtype),
        )
        return _walk(lanes, intervals, extent, state, record, kept)

    return kernel(run)(lanes, intervals, extent, state)


def _walk(
    lanes: Lanes,
    intervals: Intervals,
    extent: Extent,
    state: Mixture,
    record: Callable[[Kept, Array, Array, Array], Kept],
    kept: Kept,
) -> tuple[Mixture, Kept]:
    """At each node: start a run if one starts there, observe, dose, and advance to the next."""
    columns = lanes.columns

    def restart(interval: Intervals, state: Mixture) -> Mixture:
        return Mixture(
            amounts=interval.start[:, None] + lanes.starts,
            velocity=jnp.zeros_like(state.velocity),
            sensitivities=jnp.where((columns.kind == START)[:, None], columns.change, 0),
        )

    def visit(node: Array, carry: tuple[Mixture, Array, Kept]) -> tuple[Mixture, Array, Kept]:
        state, design, kept = carry
        interval = take(intervals, node)
        # A loop of one turn or none is a branch that leaves the state where it is in memory.
        turns = interval.restarts.astype(jnp.int32)
        state = lax.fori_loop(0, turns, lambda _, state: restart(interval, state), state)
        design = _design(lanes, interval, extent, state, design)
        kept = record(kept, node, state.amounts, design)
        state = state._replace(amounts=state.amounts + interval.dose[:, None])
        state = lax.fori_loop(0, interval.steps, partial(_step, columns, interval, extent), state)
        return state, design, kept

    count, species, _ = state.sensitivities.shape
    design = jnp.zeros((count + 1, species, LANES), state.amounts.dtype)
    state, _, kept = lax.fori_loop(extent.first_node, extent.end_node, visit, (state, design, kept))
    return state, kept


def _design(
    lanes: Lanes, interval: Intervals, extent: Extent, state: Mixture, design: Array
) -> Array:
    """For each observable the weighted residual, and then its derivative by each column."""
    weight = interval.weight[:, None]

    def column(place: Array, design: Array) -> Array:
        own = take(lanes.columns, place)
        direct = jnp.where(own.kind == COEFFICIENT, _amount(state.amounts, own.first), 0)
        through_amounts = _combine(lanes.readout, take(state.sensitivities, place))
        return put(design, place + 1, weight * (through_amounts + own.change * direct))

    predicted = _combine(lanes.readout, state.amounts) + lanes.readout[-1]
    design = put(design, 0, weight * (interval.target[:, None] - predicted))
    return lax.fori_loop(0, extent.columns, column, design)


def _accumulate(gram: Array, design: Array, count: Array) -> Array:
    """Add the products of the first `count` rows of `design` to the lower triangle."""

    def row(i: Array, gram: Array) -> Array:
        def entry(j: Array, gram: Array) -> Array:
            corner = (i, j, jnp.zeros_like(i))
            before = lax.dynamic_slice(
                gram, corner, (1, 1, gram.shape[2]), allow_negative_indices=False
            )
            after = before + _combine(take(design, i), take(design, j))
            return lax.dynamic_update_slice(gram, after, corner, allow_negative_indices=False)

        return lax.fori_loop(0, i + 1, entry, gram)

    return lax.fori_loop(0, count, row, gram)


class _Rate(NamedTuple):
    """A step's rate is `first * second * factor`."""

    first: Array
    second: Array
    factor: Array
    by_modifier: Array  # the derivative of the factor's logarithm by the modifier
    by_constant: Array  # and that of the rate's logarithm by the column's constant


def _step(
    columns: Columns, interval: Intervals, extent: Extent, k: Array, state: Mixture
) -> Mixture:
    """The k-th step of an interval."""
    dtype = state.amounts.dtype
    even = (k + jnp.arange(2)).astype(dtype) / interval.steps.astype(dtype)
    ends = even + interval.grading * even * (even - 1)
    size = interval.span * (ends[1] - ends[0])
    middle = (ends[0] + ends[1]) / 2
    warmth, dilution, inflow = (
        line[0] + middle * line[1] for line in (interval.warmth, interval.dilution, interval.inflow)
    )
    midpoint = jnp.maximum(state.amounts + size / 2 * state.velocity, 0)
    species = len(midpoint)
    identity = jnp.eye(species, dtype=dtype)[:, :, None]

    def evaluate(place: Array, rates: _Rate) -> _Rate:
        return put(rates, place, _rate(take(columns, place), midpoint, warmth))

    def add_step(place: Array, system: tuple[Array, Array]) -> tuple[Array, Array]:
        own = take(columns, place)
        first, second, factor, by_modifier, _ = take(rates, place)
        factor = jnp.where(own.kind == RATE, factor, 0)
        which = indices(species)[:, None]
        gradient = factor * (
            jnp.where(which == own.first, second, 0)
            + jnp.where(which == own.second, first, 0)
            + jnp.where(which == own.modifier, first * second * by_modifier, 0)
        )
        derivative, jacobian = system
        derivative += own.change * (first * second * factor)
        return derivative, jacobian + gradient[:, None] * own.change

    empty = jnp.zeros(columns.kind.shape, dtype)
    rates = lax.fori_loop(extent.first_step, extent.columns, evaluate, _Rate(*[empty] * 5))
    flowing = inflow[:, None] - dilution * midpoint
    washout = jnp.broadcast_to(-dilution * identity, (species, *midpoint.shape))
    # Matrices are kept transposed, so that a product is a combination of their first axis.
    derivative, jacobian = lax.fori_loop(
        extent.first_step, extent.end_step, add_step, (flowing, washout)
    )
    inverse = _inverse(identity - GAMMA * size * jacobian)

    def solved(start: Array | float, forcing: Array) -> Array:
        """Where `start` is after the step, under the linear system with that constant forcing."""
        inner = _combine(inverse, (1 / GAMMA - 1) * start + (1 - GAMMA) * size * forcing)
        return _combine(inverse, (2 - 1 / GAMMA) * start + GAMMA * size * forcing + inner)

    def advance(place: Array, sensitivities: Array) -> Array:
        first, second, factor, _, by_constant = take(rates, place)
        forcing = take(columns.change, place) * (first * second * factor * by_constant)
        return put(sensitivities, place, solved(take(sensitivities, place), forcing))

    moved = solved(0.0, derivative + _combine(jacobian, state.amounts - midpoint))
    sensitivities = lax.fori_loop(0, extent.columns, advance, state.sensitivities)
    return Mixture(state.amounts + moved, moved / size, sensitivities)


def _rate(column: Columns, amounts: Array, warmth: Array) -> _Rate:
    share = column.affinity * _amount(amounts, column.modifier)
    base = column.offset + share
    logarithm = jnp.log(base)
    by_constant = jnp.where(column.kind == ENERGY, warmth, 1)
    by_constant = jnp.where(column.kind == AFFINITY, column.order * share / base, by_constant)
    by_constant = jnp.where(column.kind == ORDER, logarithm, by_constant)
    return _Rate(
        first=_amount(amounts, column.first),
        second=_amount(amounts, column.second),
        factor=jnp.exp(column.log_rate + column.energy * warmth + column.order * logarithm),
        by_modifier=column.order * column.affinity / base,
        by_constant=by_constant,
    )


def _amount(amounts: Array, species: Array) -> Array:
    """Each lane's amount of its own species, by selections, which unlike a gather vectorise."""
    chosen = jnp.ones_like(amounts[0])
    for place in range(len(amounts)):
        chosen = jnp.where(species == place, amounts[place], chosen)
    return chosen


def _combine(vectors: Array, weights: Array) -> Array:
    """The sum of `vectors[i] * weights[i]`, written out so that it stays one loop over lanes."""
    if len(weights) <= LONGEST_SUM:
        return reduce(add, (vectors[i] * weights[i] for i in range(len(weights))))

    def add_term(place: Array, total: Array) -> Array:
        return total + take(vectors, place) * take(weights, place)

    return lax.fori_loop(1, len(weights), add_term, vectors[0] * weights[0])


def _inverse(matrix: Array) -> Array:
    """Gauss-Jordan elimination. The diagonal of `1 - step * jacobian` needs no pivoting."""
    which = indices(len(matrix))[:, None]

    def eliminate(pivot: Array, matrix: Array) -> Array:
        column = lax.dynamic_index_in_dim(matrix, pivot, 1, allow_negative_indices=False)
        row = jnp.where(which == pivot, 1, take(matrix, pivot)) / take(column, pivot)
        others = jnp.where(which == pivot, 0, matrix) - column * row
        return jnp.where(which[:, None] == pivot, row, others)

    return lax.fori_loop(0, len(matrix), eliminate, matrix)
