"""Levenberg-Marquardt on the constants of one candidate, with one sweep each way an iteration."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.expressions.arrays import HostOrTraced, Index
from jaxsr.expressions.interpreter import Tape, blank_tape
from jaxsr.expressions.links import last_use, nearest_above, product_head
from jaxsr.expressions.loops import choose, gather, indices
from jaxsr.expressions.operators import ADD, EXP, MULTIPLY, POW, SUBTRACT
from jaxsr.models.linearisation import Program, finite, gram, linearise, solve
from jaxsr.models.objective import Bounds, Objective

Tapes = tuple[Tape, Tape]  # room for each node's values, and for its adjoints


class Effort(NamedTuple):
    """How hard to try. These are numbers, not shapes, so that changing them compiles nothing."""

    iterations: HostOrTraced = 20
    tolerance: HostOrTraced = 2e-5  # stop when a step promises less than this share
    impatience: HostOrTraced = 0.04  # added to it for each e-fold by which the goal is missed
    softness: HostOrTraced = 1e-3  # of the mean residual, within which absolute loss is quadratic
    damping: HostOrTraced = 1e-5  # of the first step


SCREEN = Effort()
POLISH = Effort(iterations=300, tolerance=1e-14, impatience=0.0, softness=1e-7)


class Fit(NamedTuple):
    constants: Float[Array, " constants"]
    loss: Float[Array, ""]  # summed over the rows; infinite if the start is infeasible
    iterations: Int[Array, ""]


class Point(NamedTuple):
    """The loss and its normal equations at some constants."""

    constants: Array
    loss: Array
    gram: Array
    gradient: Array


class Unknowns(NamedTuple):
    bounds: Bounds
    width: Int[Array, ""]  # how many are in use
    outermost: Bool[Array, " constants"]  # those that are fitted first
    prefactor_of: Bool[Array, "constants constants"] | None = None


class _State(NamedTuple):
    best: Point
    trial: Array
    damping: Array
    settling: Array  # whether only the outermost constants move as yet
    iteration: Array
    done: Array
    tapes: Tapes


def fit(
    objective: Objective,
    program: Program,
    start: Float[Array, " constants"],
    noise: Index = 0,
    effort: Effort = SCREEN,
    goal: HostOrTraced = jnp.inf,
) -> Fit:
    """Minimise the loss within the bounds. A fit that stalls far above `goal` is dropped early."""

    def measure(constants: Array, tapes: Tapes) -> tuple[Point, Tapes]:
        def add(block: Array, carry: tuple[Point, Tapes]) -> tuple[Point, Tapes]:
            total, tapes = carry
            at = linearise(objective, program, constants, noise, block, tapes)
            residual = at.residual
            jacobian = at.jacobian
            loss = residual @ residual
            if objective.absolute:
                weight = absolute_weights(residual, effort.softness)
                residual = at.residual * weight
                jacobian = at.jacobian * weight
                loss = abs(at.residual).sum()
            total = Point(
                constants,
                total.loss + loss,
                gram(jacobian, program.width, total.gram),
                total.gradient + jacobian @ residual,
            )
            return total, (at.values, at.adjoints)

        return lax.fori_loop(jnp.int32(0), objective.blocks, add, (_empty(constants), tapes))

    roles = _roles(program, len(start), objective.reserved)
    unknowns = Unknowns(objective.bounds, program.width, *roles)
    tape = blank_tape(program.tree, objective.X[0])
    # Reweighting bounds the absolute loss from above, so its steps fall short.
    stretch = 1.7 if objective.absolute else 1.0
    best, iterations = descend(measure, start, tape, unknowns, effort, goal, stretch)
    return Fit(best.constants, best.loss, iterations)


def descend(
    measure: Callable[[Array, Tapes], tuple[Point, Tapes]],
    start: Float[Array, " constants"],
    tape: Tape,
    unknowns: Unknowns,
    effort: Effort,
    goal: HostOrTraced,
    stretch: float = 1.0,
) -> tuple[Point, Array]:
    """The best point and the iterations. `measure` passes on the tapes that it writes to."""
    bounds, width, outermost, prefactor_of = unknowns
    start = jnp.where(bounds.free, jnp.clip(start, bounds.lower, bounds.upper), start)

    def iterate(state: _State) -> _State:
        point, tapes = measure(state.trial, state.tapes)
        better = point.loss < state.best.loss
        best = choose(better, point, state.best)
        # Until the outermost constants have the right size and sign, the others' derivatives mean
        # little. One step puts them right, or one for every dozen digits by which they are off.
        settling = state.settling & (point.loss < 1e-20 * state.best.loss)
        raised = jnp.maximum(state.damping, 1e-10) * jnp.where(state.damping > 1e-3, 8, 32)
        damping = jnp.where(better, state.damping / 8, raised)
        damping = jnp.where(state.settling, effort.damping, damping)

        # A constant at a bound stays there while the gradient presses it outwards.
        pressed = jnp.where(
            best.gradient > 0, best.constants <= bounds.lower, best.constants >= bounds.upper
        )
        moving = bounds.free & ~pressed & (outermost | ~settling)
        matrix = jnp.where(moving[:, None] & moving, best.gram, 0)
        ridge = jnp.maximum(jnp.where(settling, 0, damping), 50 * jnp.finfo(start.dtype).eps)
        step = -solve(matrix, best.gradient[:, None], ridge, width)[:, 0]
        promise = -step @ (2 * best.gradient + best.gram @ step)

        step *= jnp.where(better & ~settling, stretch, 1)
        trial = _move(best.constants, step, matrix, prefactor_of)
        trial = jnp.where(moving, jnp.clip(trial, bounds.lower, bounds.upper), best.constants)
        behind = jnp.maximum(jnp.log(best.loss / goal), 0)
        wanted = (effort.tolerance + effort.impatience * jnp.minimum(behind, 8)) * best.loss
        done = ~(best.loss < jnp.inf) | (~settling & ~(promise > wanted))
        return _State(best, trial, damping, settling, state.iteration + 1, done, tapes)

    empty = _empty(start)
    yes = jnp.array(True)
    nowhere = empty._replace(loss=empty.loss + jnp.inf)
    state = _State(nowhere, start, empty.loss, yes, jnp.int32(0), ~yes, (tape, tape))
    state = lax.while_loop(
        lambda state: ~state.done & (state.iteration < effort.iterations), iterate, state
    )
    return state.best, state.iteration


def _empty(constants: Array) -> Point:
    zeros = partial(jnp.zeros, dtype=constants.dtype)
    return Point(constants, zeros(()), zeros(2 * constants.shape), zeros(constants.shape))


def absolute_weights(residual: Array, softness: HostOrTraced) -> Array:
    """Row weights under which least squares has the gradient of the absolute loss."""
    size = jnp.abs(residual)
    soft = softness * size.sum() / jnp.maximum(jnp.sum(size > 0), 1)
    return jnp.where(soft > 0, lax.rsqrt(2 * jnp.maximum(size, soft)), 1)


def _roles(
    program: Program, size: int, reserved: Index
) -> tuple[Bool[Array, " constants"], Bool[Array, "constants constants"]]:
    """Which constants are under only sums and products, and which scale another's exponential."""
    tree, links = program.tree, program.links
    op = tree.op
    nodes = len(op)
    node = last_use(tree, size)
    nonlinear = (op != ADD) & (op != SUBTRACT) & (op != MULTIPLY)
    outermost = gather(nearest_above(links, nonlinear), node) == nodes
    head = product_head(tree, links)
    exponential = gather(nearest_above(links, (op == EXP) | (op == POW)), node)
    pairs = (gather(head, node)[:, None] == gather(head, exponential)) & (exponential < nodes)
    own = (indices(size) >= reserved) & (node >= 0)
    return outermost & own, pairs & own[:, None] & own


def _move(constants: Array, step: Array, matrix: Array, prefactor_of: Array | None) -> Array:
    """Take a step, following the curved valley between a prefactor and its exponent.

    In `k*exp(-E/T)` most of a step in k only offsets the step in E, and that part is exact as a
    factor where it is poor as a sum. This centres the exponential without changing the formula.
    """
    if prefactor_of is None:
        return constants + step
    offset = finite(-(jnp.where(prefactor_of, matrix, 0) @ step) / jnp.diagonal(matrix))
    return (constants + step - offset) * jnp.exp(finite(offset / constants))


def numeric(effort: Effort) -> Effort:
    """An effort as arrays, which is what compiled code takes."""
    return Effort(*map(np.asarray, effort))
