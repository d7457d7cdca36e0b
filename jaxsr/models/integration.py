"""Integrate a system over intervals of time with diffrax, with its forward sensitivities.

The equations are interpreted, so one compilation serves every law with the same number of states.
Each interval is rescaled to [0, 1]. A block of intervals of any lengths is then one problem for
the solver, and a step in an input never falls inside a solver's step.

A state has *layers*: its value, its derivatives in the interval's initial states, and its
derivatives in the constants. A plain simulation has the first layer only.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsr.expressions.interpreter import Route, blank_tape, forward, reverse, route
from jaxsr.expressions.links import Links, link
from jaxsr.expressions.loops import put, take
from jaxsr.expressions.operators import CONSTANT, NUMBER, VARIABLE
from jaxsr.expressions.postfix import Formula, Tree, nodes_of, pack
from jaxsr.models.amounts import singular_at_zero, with_clamped_roots
from jaxsr.models.linearisation import finite
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import on_host
from jaxsr.runtime.kernels import kernel

# Shapes come in a few classes, so that most systems share compiled code.
BLOCK = 64  # intervals that are integrated side by side
BLOCKS_PER_CALL = 3
INTERVALS_PER_CALL = 64  # when they are integrated one after another
INPUT_PADDING = 4
NODE_PADDING = 128
MOST_KERNEL_NODES = 256  # a longer tape has reductions that a CPU kernel cannot hold

BLOCK_STEPS = 300  # a block that needs more is stiff, or belongs to a hopeless candidate
INTERVAL_STEPS = 4096
ABSOLUTE_TOLERANCE = 1e-3  # as a share of the relative tolerance times a state's scale
# Controlling the derivatives in the initial states, however loosely, keeps Tsit5 stable.
SENSITIVITY_TOLERANCE = 1e-3
UNCONTROLLED = 1e150  # as a tolerance; an infinite one would make a failed step's error NaN
EMPTY = 1e-100  # an amount that has run out; not zero, at which x*log(x) is NaN


class Program(NamedTuple):
    """A system's equations as the interpreter reads them. It does not depend on the constants."""

    tree: Tree  # one for each state, over the states and then the inputs
    numbers: np.ndarray  # what follows the fitted constants: a user's fixed numbers, then padding
    clamped: np.ndarray  # (states,): the amounts that count as empty below zero

    @classmethod
    def of(cls, formula: Formula, states: int, amounts: np.ndarray | bool = False) -> "Program":
        """Prepare a formula. `amounts` marks the states that only noise takes below zero."""
        tree, constants, numbers = with_clamped_roots(formula)
        nodes = [
            (CONSTANT, len(constants) + arg) if op == NUMBER else (op, arg)
            for op, arg in nodes_of(tree)
        ]
        used = len(constants) + len(numbers)
        room = _round_up(max(used, 1), 4 * states + 6)
        return cls(
            pack(nodes, _round_up(len(nodes), NODE_PADDING)),
            np.concatenate([numbers, np.zeros(room - used)]),
            singular_at_zero(formula, states) & amounts,
        )


class Intervals(NamedTuple):
    """Blocks of intervals. The last axis of each array runs over the intervals of a block."""

    start: np.ndarray  # (blocks, states, layers, width)
    continues: np.ndarray  # (blocks,): from the end of the block before, instead of from `start`
    inputs: np.ndarray  # (blocks, inputs, 4, width): cubics in the rescaled time
    duration: np.ndarray  # (blocks, width)


class Solution(NamedTuple):
    """The states at the intervals' ends, which are NaN from the first block that fails."""

    ends: np.ndarray
    out_of_steps: bool  # whether that was the cause of a failure


class _System(NamedTuple):
    tree: Tree
    constants: np.ndarray
    scale: np.ndarray
    clamped: np.ndarray
    tolerance: np.ndarray


@dataclass(frozen=True)
class Solver:
    """How to integrate one system, at any constants."""

    program: Program
    scale: np.ndarray  # (states,): the least size that has to be resolved
    tolerance: float = 1e-9  # relative
    stiff: bool = False  # whether to use the implicit method
    max_steps: int = 100_000  # in one call

    def integrate(self, constants: np.ndarray, intervals: Intervals) -> Solution:
        """Integrate the blocks in order. The ends have the shape of `intervals.start`."""
        system = _System(
            self.program.tree,
            np.concatenate([constants, self.program.numbers]),
            np.asarray(self.scale),
            self.program.clamped,
            np.asarray(self.tolerance),
        )
        blocks, inputs, _, width = intervals.inputs.shape
        padded = np.zeros((blocks, _round_up(inputs + 1, INPUT_PADDING), 4, width))
        padded[:, :inputs] = intervals.inputs
        intervals = intervals._replace(inputs=padded)

        per_call = BLOCKS_PER_CALL if width > 1 else INTERVALS_PER_CALL
        ends = np.full(intervals.start.shape, np.nan)
        steps_left = self.max_steps
        previous = intervals.start[0]
        for first in range(0, blocks, per_call):
            count = min(per_call, blocks - first)
            places = np.minimum(np.arange(first, first + per_call), blocks - 1)
            chunk = Intervals(*(array[places] for array in intervals))
            arguments = system, chunk, previous, np.int32(count), np.int32(steps_left)
            with on_host():
                compiled = stage(_integrate, *arguments, stiff=self.stiff)
                found, done, steps, out_of_steps = compiled(*arguments)
            done = int(done)
            ends[first : first + done] = np.asarray(found)[:done]
            if done < count:
                return Solution(ends, bool(out_of_steps))
            steps_left -= int(steps)
            previous = ends[first + count - 1]
        return Solution(ends, False)

    def integrate_each(
        self, constants: np.ndarray, starts: np.ndarray, inputs: np.ndarray, durations: np.ndarray
    ) -> Solution:
        """Integrate independent intervals from `starts` (intervals, states), with sensitivities.

        The ends are (intervals, states, layers), without the layers that are only padding.
        """
        count, states = starts.shape
        places = np.minimum(np.arange(_round_up(count, BLOCK)), count - 1).reshape(-1, BLOCK)
        intervals = Intervals(
            self.with_sensitivities(constants, starts[places].swapaxes(1, 2)),
            np.zeros(len(places), bool),
            inputs[places].transpose(0, 2, 3, 1),
            durations[places],
        )
        ends, out_of_steps = self.integrate(constants, intervals)
        layers = 1 + states + len(constants)
        ends = ends[:, :, :layers].transpose(0, 3, 1, 2).reshape(-1, states, layers)
        return Solution(ends[:count], out_of_steps)

    def with_sensitivities(self, constants: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Give initial states (blocks, states, width) all their layers."""
        blocks, states, width = starts.shape
        room = len(constants) + len(self.program.numbers)
        layers = np.zeros((blocks, states, 1 + states + room, width))
        layers[:, :, 0] = starts
        layers[:, :, 1 : 1 + states] = np.eye(states)[:, :, None]
        return layers


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class _Progress(NamedTuple):
    done: Array
    y: Array
    ends: Array
    steps: Array
    going: Array
    out_of_steps: Array


def _integrate(
    system: _System, intervals: Intervals, previous: Array, count: Array, budget: Array, stiff: bool
) -> tuple[Array, Array, Array, Array]:
    """The ends of the first `count` blocks, how many were done, the steps, and if those ran out."""
    import diffrax

    from jaxsr.models.extrapolation import ExtrapolatedEuler

    _, layers, width = previous.shape
    links = link(system.tree)
    sweep = links, route(system.tree, links)
    rates = kernel(_rates, len(system.tree.op) <= MOST_KERNEL_NODES)
    controller = diffrax.PIDController(
        system.tolerance,
        _absolute_tolerances(system, layers, stiff),
        norm=lambda error: jnp.max(jnp.abs(error)),
        dtmin=1e-14,
        force_dtmin=False,
    )

    def evaluate(time: ArrayLike, y: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        return rates(y, jnp.asarray(time), *block, system, sweep)

    def advance(progress: _Progress) -> _Progress:
        block = take(intervals, progress.done)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda time, y, args: evaluate(time, y, args)[0]),
            ExtrapolatedEuler(evaluate) if stiff else diffrax.Tsit5(),
            t0=0.0,
            t1=1.0,
            dt0=1.0,
            y0=jnp.where(block.continues, progress.y, block.start),
            args=(block.inputs, block.duration),
            stepsize_controller=controller,
            adjoint=diffrax.ForwardMode(),
            max_steps=INTERVAL_STEPS if width == 1 else BLOCK_STEPS,
            throw=False,
        )
        y = solution.ys[0]
        steps = progress.steps + solution.stats["num_steps"].astype(jnp.int32)
        out_of_steps = (solution.result == diffrax.RESULTS.max_steps_reached) | (steps > budget)
        reached = (solution.result == diffrax.RESULTS.successful) & jnp.isfinite(y[:, 0]).all()
        going = reached & ~out_of_steps
        ends = put(progress.ends, progress.done, y)
        return _Progress(progress.done + going, y, ends, steps, going, out_of_steps)

    zero = jnp.int32(0)
    start = _Progress(
        zero, previous, jnp.asarray(intervals.start), zero, jnp.array(True), jnp.array(False)
    )
    end = lax.while_loop(lambda progress: (progress.done < count) & progress.going, advance, start)
    return end.ends, end.done, end.steps, end.out_of_steps


def _absolute_tolerances(system: _System, layers: int, stiff: bool) -> Array:
    """For each state and layer. The derivatives in the constants take the steps of the rest."""
    scale = system.scale[:, None]
    states = len(scale)
    tolerances = jnp.full((states, layers), UNCONTROLLED)
    if layers > 1 and not stiff:
        loose = jnp.minimum(SENSITIVITY_TOLERANCE * (scale / scale.T), UNCONTROLLED)
        tolerances = tolerances.at[:, 1 : 1 + states].set(loose)
    return tolerances.at[:, :1].set(ABSOLUTE_TOLERANCE * system.tolerance * scale)[:, :, None]


def _rates(
    y: Array,
    time: Array,
    cubics: Array,
    duration: Array,
    system: _System,
    sweep: tuple[Links, Route],
) -> tuple[Array, Array]:
    """The derivative of every layer in the rescaled time, and the Jacobian in the states."""
    from jaxsr.models.extrapolation import apply_each

    states, layers, width = y.shape
    tree = system.tree
    links, way = sweep
    inputs = cubics[:, 0] + time * (cubics[:, 1] + time * (cubics[:, 2] + time * cubics[:, 3]))
    empty = (y[:, 0] < 0) & system.clamped[:, None]
    X = jnp.vstack([jnp.where(empty, EMPTY, y[:, 0]), inputs])
    tape = blank_tape(tree, X)
    values = forward(tree, links, jnp.asarray(system.constants), X, tape)
    adjoints = reverse(tree, links, way, values, tape)

    # For each equation: its value, then its partial derivatives in the states and the constants.
    entries = max(layers, 1 + states)

    def collect(i: Array, partials: Array) -> Array:
        op, arg = take(tree, i)
        first = take(links.owner, i) * entries
        is_unknown = ((op == VARIABLE) & (arg < states)) | ((op == CONSTANT) & (layers > 1))

        def add_adjoint(partials: Array) -> Array:
            place = first + 1 + arg + states * (op == CONSTANT)
            return put(partials, place, take(partials, place) + finite(take(adjoints, i)))

        def set_value(partials: Array) -> Array:
            return put(partials, first, take(values, i))

        partials = lax.cond(is_unknown, add_adjoint, lambda same: same, partials)
        return lax.cond(take(links.root, i), set_value, lambda same: same, partials)

    partials = jnp.zeros((states * entries, width))
    partials = lax.fori_loop(jnp.int32(0), links.length, collect, partials)
    partials = partials.reshape(states, entries, width) * duration[None, None]
    jacobian = jnp.where(empty[None], 0, partials[:, 1 : 1 + states])

    # The sensitivity equations: S' = J S, plus the partial derivative for a constant's layer.
    layer = jnp.arange(layers)[None, :, None]
    direct = jnp.where((layer == 0) | (layer > states), partials[:, :layers], 0)
    return direct + jnp.where(layer == 0, 0, apply_each(jacobian, y)), jacobian
