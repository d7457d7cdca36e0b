"""Levenberg-Marquardt on the constants of one candidate, with one sweep each way an iteration."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxsr.fitting.linearisation import Program, finite, gram, linearise, solve
from jaxsr.fitting.objective import Objective
from jaxsr.trees.interpreter import Tape, blank_tape
from jaxsr.trees.links import last_use, nearest_above, product_head
from jaxsr.trees.loops import choose, gather, indices
from jaxsr.trees.operators import ADD, EXP, MULTIPLY, POW, SUBTRACT


class Effort(NamedTuple):
    """How hard to try. These are numbers, not shapes, so that changing them compiles nothing."""

    iterations: Any = 20
    tolerance: Any = 2e-5  # stop when a step promises less than this share of the loss
    impatience: Any = 0.04  # more of that share for each e-fold by which the loss misses the goal
    softness: Any = 1e-3  # absolute loss is quadratic within this share of the mean residual


SCREEN = Effort()
POLISH = Effort(iterations=300, tolerance=1e-14, impatience=0.0, softness=1e-7)


class Fit(NamedTuple):
    constants: Float[Array, " constants"]
    loss: Float[Array, ""]  # summed over the rows; infinite if the start is infeasible
    iterations: Int[Array, ""]


class _Point(NamedTuple):
    constants: Array
    loss: Array
    gram: Array
    gradient: Array


class _State(NamedTuple):
    best: _Point
    trial: Array
    damping: Array
    settling: Array
    iteration: Array
    done: Array
    tapes: tuple[Tape, Tape]


def fit(
    objective: Objective,
    program: Program,
    start: Float[Array, " constants"],
    noise: Any = 0,
    effort: Effort = SCREEN,
    goal: Any = jnp.inf,
) -> Fit:
    """Minimise the loss within the bounds. A fit that stalls far above `goal` is dropped early."""
    bounds, size = objective.bounds, len(start)
    outermost, prefactor_of = _roles(program, size, objective.reserved)
    start = jnp.where(bounds.free, jnp.clip(start, bounds.lower, bounds.upper), start)
    zero = jnp.zeros((), start.dtype)
    empty = _Point(start, zero, jnp.zeros((size, size), start.dtype), jnp.zeros_like(start))

    def measure(constants: Array, tapes: tuple[Tape, Tape]) -> tuple[_Point, Any]:
        def add(block: Array, carry: tuple[_Point, Any]) -> tuple[_Point, Any]:
            total, tapes = carry
            at = linearise(objective, program, constants, noise, block, tapes)
            residual, jacobian, loss = at.residual, at.jacobian, at.residual @ at.residual
            if objective.absolute:
                weight = absolute_weights(residual, effort.softness)
                residual, jacobian, loss = residual * weight, jacobian * weight, abs(residual).sum()
            total = _Point(
                constants,
                total.loss + loss,
                gram(jacobian, program.width, total.gram),
                total.gradient + jacobian @ residual,
            )
            return total, (at.values, at.adjoints)

        return lax.fori_loop(jnp.int32(0), objective.blocks, add, (empty, tapes))

    def iterate(state: _State) -> _State:
        point, tapes = measure(state.trial, state.tapes)
        better = point.loss < state.best.loss
        best = choose(better, point, state.best)
        # Until the outermost constants have the right size and sign, the others' slopes mean
        # little. One step puts them right, or one for every dozen digits by which they are off.
        settling = state.settling & (point.loss < 1e-20 * state.best.loss)
        raised = jnp.maximum(state.damping, 1e-10) * jnp.where(state.damping > 1e-3, 8, 32)
        damping = jnp.where(state.settling, 1e-5, jnp.where(better, state.damping / 8, raised))

        pressed = jnp.where(
            best.gradient > 0, best.constants <= bounds.lower, best.constants >= bounds.upper
        )
        moving = bounds.free & ~pressed & (outermost | ~settling)
        matrix = jnp.where(moving[:, None] & moving, best.gram, 0)
        ridge = jnp.maximum(jnp.where(settling, 0, damping), 50 * jnp.finfo(start.dtype).eps)
        step = -solve(matrix, best.gradient[:, None], ridge, program.width)[:, 0]
        promise = -step @ (2 * best.gradient + best.gram @ step)

        if objective.absolute:
            # Reweighting bounds the loss from above, so its steps fall short.
            step *= jnp.where(better & ~settling, 1.7, 1)
        trial = _move(best.constants, step, matrix, prefactor_of)
        trial = jnp.where(moving, jnp.clip(trial, bounds.lower, bounds.upper), best.constants)
        behind = jnp.maximum(jnp.log(best.loss / goal), 0)
        wanted = (effort.tolerance + effort.impatience * jnp.minimum(behind, 8)) * best.loss
        done = ~(best.loss < jnp.inf) | (~settling & ~(promise > wanted))
        return _State(best, trial, damping, settling, state.iteration + 1, done, tapes)

    tape = blank_tape(program.tree, objective.X[0])
    nowhere, yes = empty._replace(loss=zero + jnp.inf), jnp.array(True)
    state = _State(nowhere, start, zero, yes, jnp.int32(0), ~yes, (tape, tape))
    state = lax.while_loop(
        lambda state: ~state.done & (state.iteration < effort.iterations), iterate, state
    )
    return Fit(state.best.constants, state.best.loss, state.iteration)


def absolute_weights(residual: Array, softness: Any) -> Array:
    """Row weights under which least squares has the gradient of the absolute loss."""
    size = jnp.abs(residual)
    soft = softness * size.sum() / jnp.maximum(jnp.sum(size > 0), 1)
    return jnp.where(soft > 0, lax.rsqrt(2 * jnp.maximum(size, soft)), 1)


def _roles(
    program: Program, size: int, reserved: Any
) -> tuple[Bool[Array, " constants"], Bool[Array, "constants constants"]]:
    """Which constants are under only sums and products, and which scale another's exponential."""
    tree, links = program.tree, program.links
    op, nodes = tree.op, len(tree.op)
    node = last_use(tree, size)
    curved = (op != ADD) & (op != SUBTRACT) & (op != MULTIPLY)
    outermost = gather(nearest_above(links, curved), node) == nodes
    head = product_head(tree, links)
    exponential = gather(nearest_above(links, (op == EXP) | (op == POW)), node)
    pairs = (gather(head, node)[:, None] == gather(head, exponential)) & (exponential < nodes)
    own = (indices(size) >= reserved) & (node >= 0)
    return outermost & own, pairs & own[:, None] & own


def _move(constants: Array, step: Array, matrix: Array, prefactor_of: Array) -> Array:
    """Take a step, following the curved valley between a prefactor and its exponent.

    In `k*exp(-E/T)` most of a step in k only offsets the step in E, and that part is exact as a
    factor where it is poor as a sum. This centres the exponential without changing the formula.
    """
    offset = finite(-(jnp.where(prefactor_of, matrix, 0) @ step) / jnp.diagonal(matrix))
    return (constants + step - offset) * jnp.exp(finite(offset / constants))
