"""The side-by-side integrator beside diffrax, and its steady states beside Optimistix's.

    python -m benchmarks.integrators

Each computes values and their derivatives in the constants, for 32 sets of constants. Run it with
no cache of compiled code.
"""

from collections.abc import Callable
from time import process_time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from scipy.integrate import solve_ivp

from jaxsr.data.design import Design
from jaxsr.io.formulas import FormulaReader, expression_of
from jaxsr.models.process import Process
from jaxsr.models.simulator import FINE, Simulator

TRIALS = 32
TIMES = np.geomspace(0.01, 1000, 12)


def ours(states: list[str], texts: list[str], times: np.ndarray, sizes: list[float]) -> Callable:
    reader = FormulaReader(states)
    nodes = [node for text in texts for node in reader.read(expression_of(text, (), ""))]
    process = Process(reader.template(nodes).formula, len(states), steady=len(times) == 1)
    count = len(times)
    parts = np.zeros((count, 0, 4)), np.zeros((count, len(states))), np.zeros((1, 0))
    simulator = Simulator(process, Design(times, np.zeros(count, int), *parts))
    return lambda constants: simulator(constants[:, None], np.array(sizes), FINE)[:, -1, 0, 0]


def with_derivatives(function: Callable) -> Callable:
    both = jax.jit(jax.vmap(jax.jacfwd(lambda c: (function(c),) * 2, has_aux=True)))
    return lambda constants: np.asarray(jax.block_until_ready(both(constants))[1])


def robertson(t: float, y: jax.Array, c: jax.Array) -> list:
    flow = c[0] * y[0] - c[1] * y[1] * y[2]
    return [-flow, flow - c[2] * y[1] ** 2, c[2] * y[1] ** 2]


def by_diffrax(constants: jax.Array) -> jax.Array:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda *arguments: jnp.stack(robertson(*arguments))),
        diffrax.Kvaerno5(),
        0,
        TIMES[-1],
        None,
        jnp.array([1.0, 0, 0]),
        constants,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(FINE.tolerance, 1e-12),
        adjoint=diffrax.ForwardMode(),
        throw=False,
    ).ys[-1, 0]


def by_optimistix(constants: jax.Array) -> jax.Array:
    def chemostat(y: jax.Array, c: jax.Array) -> jax.Array:
        growth = c[0] * y[1] / (c[1] + y[1]) * y[0]
        return jnp.stack([growth - 0.2 * y[0], 0.2 * (30 - y[1]) - growth / c[2]])

    newton = optimistix.Newton(rtol=1e-8, atol=1e-10)
    return optimistix.root_find(
        chemostat, newton, jnp.array([10.0, 2]), constants, throw=False
    ).value[0]


def compare(tools: dict[str, Callable], constants: np.ndarray, truth: np.ndarray) -> None:
    for name, tool in tools.items():
        seconds = []
        for _ in range(2):
            began = process_time()
            values = tool(constants)
            seconds.append(process_time() - began)
        errors = np.abs(values - truth) / np.abs(truth).max()
        right = errors < 1e-4
        print(
            f"  {name:11} first {seconds[0]:5.2f} s, then {1e3 * seconds[1]:7.1f} ms; "
            f"{right.sum()} of {TRIALS} right, to {errors[right].max():.0e}"
        )


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    scatter = np.exp(np.random.default_rng(0).normal(0, 1, (TRIALS, 3)))
    print("Robertson's stiff kinetics")
    constants = np.array([0.04, 1e4, 3e7]) * scatter
    exact = {"method": "LSODA", "rtol": 1e-11, "atol": 1e-16}
    runs = (solve_ivp(robertson, (0, TIMES[-1]), [1, 0, 0], args=(c,), **exact) for c in constants)
    rates = ["-(a*A - b*B*C)", "a*A - b*B*C - c*B^2", "c*B^2"]
    own = ours(["A", "B", "C"], [*rates, "A", "1", "0", "0", "0"], TIMES, [1, 1e-5, 1])
    truth = np.array([run.y[0, -1] for run in runs])
    compare({"jaxsr": own, "diffrax": with_derivatives(by_diffrax)}, constants, truth)

    print("A chemostat's stable steady state (jaxsr's code is compiled already)")
    constants = np.array([0.5, 2, 0.4]) * scatter
    top, half, gain = constants.T
    truth = np.where(top * 30 / (half + 30) > 0.2, gain * (30 - 0.2 * half / (top - 0.2)), 0)
    rates = ["m*S/(K + S)*X - 0.2*X", "0.2*(30 - S) - m*S/(K + S)*X/Y"]
    own = ours(["X", "S"], [*rates, "X", "10", "2", "0"], np.zeros(1), [10, 10])
    compare({"jaxsr": own, "Optimistix": with_derivatives(by_optimistix)}, constants, truth)


if __name__ == "__main__":
    main()
