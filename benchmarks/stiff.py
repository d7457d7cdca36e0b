"""jaxsr's stiff solver beside diffrax's Kvaerno solvers, on three stiff kinetic systems.

    EQX_ON_ERROR=nan python -m benchmarks.stiff

*Simulation* integrates one run through 50 times. *Sensitivities* is the work of one iteration of a
fit: each of those intervals from its own start, with the derivatives in the start and constants.
Kvaerno's solvers get the law as native JAX code, their best case. That takes a compilation for
each law; "interpreted" gives them jaxsr's interpreter, as a search over many laws would have to.
Errors are against SciPy's LSODA, as shares of each quantity's greatest size. Without that
variable, differentiating a step that Kvaerno5 rejects can raise an error.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

from jaxsr.expressions.interpreter import evaluate
from jaxsr.expressions.postfix import Formula, compute, spell
from jaxsr.models.integration import ABSOLUTE_TOLERANCE, Program, Solver
from jaxsr.models.simulation import TOLERANCE, integrate

FIT_TOLERANCE = 1e-6
REPEATS = 3


class Kinetics(NamedTuple):
    words: str  # three equations in postfix, with three constants
    constants: tuple[float, float, float]
    start: tuple[float, float, float]
    t: np.ndarray

    @property
    def formula(self) -> Formula:
        return Formula(spell(self.words), np.array(self.constants))


SYSTEMS = {
    "Robertson": Kinetics(
        "c2 x1 * x2 * c0 x0 * - c0 x0 * c2 x1 * x2 * - c1 x1 ^2 * - c1 x1 ^2 *",
        (0.04, 3e7, 1e4),
        (1, 0, 0),
        np.append(0, np.geomspace(1e-4, 1e5, 50)),
    ),
    "Enzyme binding": Kinetics(
        "c1 x2 * c0 x0 * x1 * - c1 c2 + x2 * c0 x0 * x1 * - c0 x0 * x1 * c1 c2 + x2 * -",
        (1e6, 1e5, 10),
        (1, 0.01, 0),
        np.linspace(0, 20, 51),
    ),
    "Oregonator": Kinetics(
        "c0 x1 x0 1 c1 x0 * - x1 - * + * x2 1 x0 + x1 * - c0 / c2 x0 x2 - *",
        (77.27, 8.375e-6, 0.161),
        (1, 2, 3),
        np.linspace(0, 30, 51),
    ),
}
Task = Callable[[], np.ndarray]


def reference(system: Kinetics) -> tuple[np.ndarray, np.ndarray]:
    """The states at each time, and each interval's derivatives in the constants' logarithms."""
    tree, constants, _ = system.formula

    def ends(constants: np.ndarray, starts: np.ndarray, t: np.ndarray) -> np.ndarray:
        def rates(_: float, y: np.ndarray) -> list[float]:
            return compute(tree, constants, y)

        return solve_ivp(rates, t[[0, -1]], starts, "LSODA", t, rtol=1e-12, atol=1e-17).y.T

    states = ends(constants, np.array(system.start, float), system.t)
    step = 1e-4
    checked = range(0, len(system.t) - 1, 7)
    derivatives = np.full((len(system.t) - 1, 3, 3), np.nan)
    for i in checked:
        for k, change in enumerate(step * np.eye(3)):
            up, down = (
                ends(constants * np.exp(sign * change), states[i], system.t[i : i + 2])[-1]
                for sign in (1, -1)
            )
            derivatives[i, :, k] = (up - down) / (2 * step)
    return states, derivatives


def extrapolation(system: Kinetics, states: np.ndarray) -> tuple[Task, Task]:
    formula = system.formula
    scale = np.abs(states).max(axis=0)
    inputs = np.zeros((len(system.t), 0, 4))
    solver = Solver(Program.of(formula, 3), scale, FIT_TOLERANCE, stiff=True)

    def simulation() -> np.ndarray:
        return integrate(formula, scale, system.t, inputs, np.zeros(1, int), states[:1], stiff=True)

    def sensitivities() -> np.ndarray:
        ends, _ = solver.integrate_each(formula.constants, states[:-1], inputs, np.diff(system.t))
        return ends[:, :, 4:] * formula.constants

    return simulation, sensitivities


@cache
def _kvaerno_programs(order: int, words: str | None) -> tuple[Callable, Callable]:
    """Both tasks for one law, or with no `words` for any law through the interpreter."""

    def rates(_, y, args):
        tree, constants = args
        if words is None:
            return evaluate(tree, constants, y[:, None], 3)[:, 0]
        return jnp.stack(compute(spell(words), constants, y, jnp))

    def solve(tolerance, tree, scale, constants, start, end, saveat):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            {3: diffrax.Kvaerno3, 5: diffrax.Kvaerno5}[order](),
            t0=0.0,
            t1=end,
            dt0=None,
            y0=start,
            args=(tree, constants),
            saveat=saveat,
            stepsize_controller=diffrax.PIDController(
                tolerance, ABSOLUTE_TOLERANCE * tolerance * scale, pcoeff=0.3, icoeff=0.3
            ),
            adjoint=diffrax.ForwardMode(),
            max_steps=200_000,
            throw=False,
        ).ys

    def simulation(tree, scale, constants, start, t):
        return solve(TOLERANCE, tree, scale, constants, start, t[-1], diffrax.SaveAt(ts=t))

    def sensitivities(tree, scale, constants, starts, durations):
        def end(constants, start, duration):
            last = diffrax.SaveAt(t1=True)
            return solve(FIT_TOLERANCE, tree, scale, constants, start, duration, last)[0]

        derivatives = jax.jacfwd(end, (0, 1))
        return jax.lax.map(lambda each: derivatives(constants, *each), (starts, durations))

    return jax.jit(simulation), jax.jit(sensitivities)


def kvaerno(
    order: int, interpreted: bool, system: Kinetics, states: np.ndarray
) -> tuple[Task, Task]:
    simulation, sensitivities = _kvaerno_programs(order, None if interpreted else system.words)
    constants = system.formula.constants
    common = spell(system.words, 64), np.abs(states).max(axis=0), constants
    return (
        lambda: np.asarray(simulation(*common, states[0], system.t)),
        lambda: np.asarray(sensitivities(*common, states[:-1], np.diff(system.t))[0]) * constants,
    )


SOLVERS = {
    "jaxsr": extrapolation,
    "Kvaerno3": partial(kvaerno, 3, False),
    "Kvaerno5": partial(kvaerno, 5, False),
    "Kvaerno5, interpreted": partial(kvaerno, 5, True),
}


def measured(task: Task, truth: np.ndarray, scale: np.ndarray) -> str:
    """Processor seconds to compile, milliseconds for a call, and the greatest error."""
    seconds = []
    for _ in range(1 + REPEATS):
        began = time.process_time()
        found = task()
        seconds.append(time.process_time() - began)
    error = np.max((np.abs(found - truth) / scale)[np.isfinite(truth)])
    call = min(seconds[1:])
    return f"{max(seconds[0] - call, 0):.1f} | {1000 * call:.1f} | {error:.0e}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", nargs="+", default=list(SOLVERS), choices=list(SOLVERS))
    options = parser.parse_args(arguments)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    columns = "compile s | ms | error"
    print(f"| System | Solver | Simulation: {columns} | Sensitivities: {columns} |")
    print("| --- " * 8 + "|")
    for name, system in SYSTEMS.items():
        states, derivatives = reference(system)
        scale = np.abs(states).max(axis=0)
        for solver in options.solvers:
            simulation, sensitivities = SOLVERS[solver](system, states)
            simulated = measured(simulation, states, scale)
            differentiated = measured(sensitivities, derivatives, scale[:, None])
            print(f"| {name} | {solver} | {simulated} | {differentiated} |", flush=True)


if __name__ == "__main__":
    main()
