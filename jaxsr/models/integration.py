"""Integrate legs with diffrax. The system is interpreted, so one compilation serves every law.

A leg runs over [0, 1] in its own time, so a block of legs of any lengths is one problem for the
solver, and an input's step never falls inside a solver's step.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.interpreter import blank_tape, forward, reverse, route
from jaxsr.expressions.links import link
from jaxsr.expressions.loops import put, take
from jaxsr.expressions.operators import CONSTANT, NUMBER, VARIABLE
from jaxsr.expressions.postfix import Formula, Tree, nodes_of, pack
from jaxsr.models.amounts import extended, fragile
from jaxsr.models.linearisation import finite
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import on_host
from jaxsr.runtime.kernels import kernel

ROWS = 64  # legs that are integrated together
LEG_STEPS = (300, 4096)  # the most for a block of legs, and for a leg on its own
IGNORED = 1e150  # as a tolerance; an infinite one would make a failed step's error NaN
EMPTY = 1e-100  # not zero, at which x*log(x) is NaN
INPUTS = 4  # room for inputs grows in steps of this


class System(NamedTuple):
    """A tree for each state, over the states and then the inputs."""

    tree: Tree
    constants: Float[Array, " room"]  # those that are fitted, and then a user's fixed numbers
    scale: Float[Array, " states"]
    amounts: Bool[Array, " states"]  # those that count as empty below zero
    tolerance: Float[Array, ""]


class Legs(NamedTuple):
    start: Float[Array, "legs states layers rows"]  # layer 0 is the state, the others its slopes
    goes_on: Bool[Array, " legs"]  # from where the leg before ended, instead of from `start`
    inputs: Float[Array, "legs inputs 4 rows"]
    span: Float[Array, "legs rows"]


class Solver(NamedTuple):
    """A system on the host, and how to integrate it."""

    formula: Formula
    scale: np.ndarray
    tolerance: float = 1e-9
    stiff: bool = False
    budget: int = 100_000  # of steps, in one call
    amounts: Any = False  # the states that only noise takes below zero

    @property
    def room(self) -> int:
        """For constants: one size for most systems of so many states."""
        count, usual = (
            len(self.formula.constants) + len(self.formula.numbers),
            4 * len(self.scale) + 6,
        )
        return usual * max(-(-count // usual), 1)

    def with_slopes(self, states: np.ndarray) -> np.ndarray:
        """States (..., states, rows) with layers for their slopes in the start and constants."""
        count = len(self.scale)
        layers = np.zeros((*states.shape[:-1], 1 + count + self.room, states.shape[-1]))
        layers[..., 0, :] = states
        layers[..., 1 : 1 + count, :] = np.eye(count)[:, :, None]
        return layers

    def __call__(self, legs: Legs) -> tuple[np.ndarray, bool]:
        """Each leg's end, which is NaN once one fails, and whether the budget was the cause."""
        tree, constants, numbers = extended(self.formula)
        nodes = [
            (CONSTANT, len(constants) + arg) if op == NUMBER else (op, arg)
            for op, arg in nodes_of(tree)
        ]
        amounts = fragile(self.formula, len(self.scale)) & self.amounts
        system: Any = (
            pack(nodes, 128 * -(-len(nodes) // 128)),
            np.pad(np.append(constants, numbers), (0, self.room - len(constants) - len(numbers))),
            *map(np.asarray, (self.scale, amounts, self.tolerance)),
        )
        total, inputs = legs.inputs.shape[:2]
        chunk = 3 if legs.span.shape[1] > 1 else 64
        wider = (0, 0), (0, INPUTS * (inputs // INPUTS + 1) - inputs), (0, 0), (0, 0)
        legs = legs._replace(inputs=np.pad(legs.inputs, wider))  # type: ignore[arg-type]
        ends, left, last = np.full(legs.start.shape, np.nan), self.budget, legs.start[0]
        for first in range(0, total, chunk):
            count = min(chunk, total - first)
            places = np.minimum(np.arange(first, first + chunk), total - 1)
            part = Legs(*(each[places] for each in legs))
            arguments = System(*system), part, last, np.int32(count), np.int32(left)
            with on_host():
                found, done, steps, spent = stage(_integrate, *arguments, stiff=self.stiff)(
                    *arguments
                )
            done, left = int(done), left - int(steps)
            ends[first : first + done] = np.asarray(found)[:done]
            if done < count:
                return ends, bool(spent)
            last = ends[first + count - 1]
        return ends, False

    def across(
        self, states: np.ndarray, inputs: np.ndarray, span: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Legs that do not depend on each other. Ends are (legs, states, layers), with slopes."""
        count, rows = len(span), ROWS
        places = np.minimum(np.arange(-(-count // rows) * rows), count - 1).reshape(-1, rows)
        start, inputs, span = (np.moveaxis(x[places], 1, -1) for x in (states, inputs, span))
        parts: Any = self.with_slopes(start), np.zeros(len(span), bool), inputs, span
        ends, spent = self(Legs(*parts))
        return np.moveaxis(ends, -1, 1).reshape(-1, *ends.shape[1:3])[:count], spent


def _integrate(
    system: System, legs: Legs, last: Array, count: Array, budget: Array, stiff: bool
) -> tuple[Array, ...]:
    """The ends of the first `count` legs, how many were done, the steps, and if those ran out."""
    import diffrax

    from jaxsr.models.extrapolation import ExtrapolatedEuler

    states, layers, rows = last.shape
    links = link(system.tree)
    plan = links, route(system.tree, links)
    # Slopes in the start are held to a loose tolerance, which keeps an explicit solver stable.
    layer = jnp.arange(layers)[:, None]
    ratio = (system.scale[:, None] / system.scale)[:, : layers - 1]
    ratio = jnp.pad(ratio, ((0, 0), (1, max(layers - 1 - states, 0))), constant_values=IGNORED)
    least = jnp.where(
        layer == 0,
        1e-3 * system.tolerance * system.scale[:, None, None],
        jnp.minimum((IGNORED if stiff else 1e-3) * ratio[:, :, None], IGNORED),
    )

    def evaluate(s: Array, y: Array, leg: Any) -> tuple[Array, Array]:
        return kernel(_rates, len(system.tree.op) <= 256)(y, s, *leg, system, plan)

    def advance(carry: Any) -> Any:
        i, y, ends, steps, _, _ = carry
        leg = take(legs, i)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda *at: evaluate(*at)[0]),
            ExtrapolatedEuler(evaluate) if stiff else diffrax.Tsit5(),
            0.0,
            1.0,
            1.0,
            jnp.where(leg.goes_on, y, leg.start),
            (leg.inputs, leg.span),
            stepsize_controller=diffrax.PIDController(
                system.tolerance,
                least,
                norm=lambda error: jnp.max(jnp.abs(error)),
                dtmin=1e-14,
                force_dtmin=False,
            ),
            adjoint=diffrax.ForwardMode(),
            max_steps=LEG_STEPS[rows == 1],
            throw=False,
        )
        y = solution.ys[0]
        sound = (solution.result == diffrax.RESULTS.successful) & jnp.isfinite(y[:, 0]).all()
        steps += solution.stats["num_steps"].astype(jnp.int32)
        spent = (solution.result == diffrax.RESULTS.max_steps_reached) | (steps > budget)
        return i + (sound & ~spent), y, put(ends, i, y), steps, sound & ~spent, spent

    start = jnp.int32(0), last, legs.start, jnp.int32(0), jnp.array(True), jnp.array(False)
    done, _, ends, steps, _, spent = lax.while_loop(
        lambda carry: (carry[0] < count) & carry[4], advance, start
    )
    return ends, done, steps, spent


def _rates(
    y: Array, s: Array, inputs: Array, span: Array, system: System, plan: Any
) -> tuple[Array, Array]:
    """The rates of the states and of their slopes in a leg's own time, and their Jacobian."""
    from jaxsr.models.extrapolation import times

    (states, layers, rows), tree, (links, way) = y.shape, system.tree, plan
    now = inputs[:, 0] + s * (inputs[:, 1] + s * (inputs[:, 2] + s * inputs[:, 3]))
    empty = (y[:, 0] < 0) & system.amounts[:, None]
    X = jnp.vstack([jnp.where(empty, EMPTY, y[:, 0]), now])
    tape = blank_tape(tree, X)
    values = forward(tree, links, system.constants, X, tape)
    adjoints, width = reverse(tree, links, way, values, tape), max(layers, 1 + states)

    def collect(i: Array, table: Array) -> Array:
        op, arg = take(tree, i)
        is_root, row = take(links.root, i), take(links.owner, i) * width
        wanted = ((op == VARIABLE) & (arg < states)) | ((op == CONSTANT) & (layers > 1))

        def add(table: Array) -> Array:
            place = row + 1 + arg + states * (op == CONSTANT)
            return put(table, place, take(table, place) + finite(take(adjoints, i)))

        table = lax.cond(wanted, add, lambda table: table, table)
        return lax.cond(is_root, lambda t: put(t, row, take(values, i)), lambda t: t, table)

    table = jnp.zeros((states * width, rows))
    table = lax.fori_loop(jnp.int32(0), links.length, collect, table)
    table = table.reshape(states, width, rows) * span[None, None]
    jacobian = jnp.where(empty[None], 0, table[:, 1 : 1 + states])
    layer = jnp.arange(layers)[None, :, None]
    own = jnp.where((layer == 0) | (layer > states), table[:, :layers], 0)
    return own + jnp.where(layer == 0, 0, times(jacobian, y)), jacobian
