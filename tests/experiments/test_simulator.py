"""The side-by-side integrator against SciPy, closed forms and finite differences."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxsr.data.design import Design
from jaxsr.expressions.machine import REGISTERS
from jaxsr.io.formulas import FormulaReader, expression_of
from jaxsr.models.process import Process
from jaxsr.models.simulator import EXACT, ROUGH, Accuracy, Simulator


def process_of(columns, states, texts, steady=False):
    reader = FormulaReader(columns)
    reader.most_constants = 64
    nodes = [node for text in texts for node in reader.read(expression_of(text, (), ""))]
    return Process(reader.template(nodes).formula, states, steady)


def one_run(t, states, inputs=0, clock=None):
    count = len(t)
    zeros = np.zeros((count, inputs, 4)), np.zeros((count, states)), np.zeros((1, 0))
    return Design(np.array(t, float), np.zeros(count, int), *zeros, clock)


@pytest.fixture(scope="module")
def robertson():
    """Stiff, with the time in its rates, a lag and a dose."""
    back = "k3*B*C*exp(-t/9)"
    rates = [f"-k1*A + {back}", f"k1*A - {back} - k2*B^2", "k2*B^2"]
    texts = [*rates, "A + e*sqrt(C)", "B", "a", "0", "0", "lag"]
    design = one_run([0, 0.1, 0.4, 1, 4, 10, 40], 3, inputs=1, clock=0)
    design.inputs[:, 0, 0] = design.t
    design.doses[3, 0] = 0.5
    simulator = Simulator(process_of(["A", "B", "C", "t"], 3, texts), design)
    return simulator, np.array([0.04, 1e4, 3e7, 0.7, 1, 0.2]), np.array([1, 1e-5, 1])


@pytest.mark.parametrize(("accuracy", "error"), [(EXACT, 1e-8), (ROUGH, 2e-4)])
def test_a_stiff_run_with_a_lag_and_a_dose_is_scipys(robertson, accuracy, error):
    simulator, constants, sizes = robertson

    def rates(t, y):
        back = 1e4 * y[1] * y[2] * np.exp(-t / 9)
        return [back - 0.04 * y[0], 0.04 * y[0] - back - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]

    before = solve_ivp(rates, (0.2, 1), [1, 0, 0], "LSODA", rtol=1e-11, atol=1e-16).y[:, -1]
    end = solve_ivp(
        rates, (1, 40), before + np.array([0.5, 0, 0]), "LSODA", rtol=1e-11, atol=1e-16
    ).y[:, -1]
    found = simulator(constants[None, None], sizes, accuracy)[0, :, :, 0]
    assert found[:2, 0].tolist() == [1, 1]
    for node, (A, B, C) in ((3, before), (6, end)):
        assert found[node] == pytest.approx([A + 0.7 * np.sqrt(C), B], rel=error)


def test_the_sensitivities_are_central_differences(robertson):
    simulator, constants, sizes = robertson
    moved = constants * (1 + 1e-4 * np.vstack([np.eye(6), -np.eye(6)]))
    values = simulator(moved[:, None], sizes, EXACT)[:, 2:, :, 0]
    layers = simulator(constants[None, None], sizes, EXACT)[0, 2:]
    differences = np.moveaxis(values[:6] - values[6:], 0, 2) / 2e-4 / layers[..., :1]
    assert layers[..., 1:] * constants / layers[..., :1] == pytest.approx(differences, abs=1e-5)


def test_the_method_is_of_order_four():
    """With a tolerance that accepts any step, the nodes set the steps."""
    process = process_of(["y", "t"], 1, ["-y^2*cos(t)", "y", "1", "0"])
    errors = []
    for count in (20, 40):
        design = one_run(np.linspace(0, 2, count + 1), 1, inputs=1, clock=0)
        design.inputs[:, 0, 0] = design.t
        found = Simulator(process, design)(np.zeros((1, 1, 0)), np.ones(1), Accuracy(10.0, 100))
        errors.append(abs(found[0, -1, 0, 0] - 1 / (1 + np.sin(2))))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.4)


def test_lanes_do_not_affect_each_other():
    """Runs of unequal length, of which those that blow up are NaN from there on."""
    process = process_of(["y", "y0"], 1, ["k*y^2", "y", "y0", "0"])
    lengths = np.arange(1, 8)
    run = np.repeat(np.arange(7), lengths)
    t = np.concatenate([np.arange(1.0, n + 1) for n in lengths])
    starts = np.linspace(0.5, 2, 7)
    design = Design(t, run, np.zeros((len(t), 0, 4)), np.zeros((len(t), 1)), starts[:, None])
    k = np.array([-1, -0.1, 0.03, 0.19, -30])
    constants = np.repeat(k[:, None, None], 7, axis=1)
    found = Simulator(process, design)(constants, np.ones(1), EXACT)[:, :, 0, 0]
    divisor = 1 - k[:, None] * starts[run] * t
    assert np.isnan(found).any()
    assert found == pytest.approx(
        np.where(divisor > 0, starts[run] / divisor, np.nan), rel=1e-6, nan_ok=True
    )


def test_a_steady_state_keeps_the_total_that_its_start_had():
    texts = ["2*j*B - k*A^2", "k*A^2/2 - j*B", "A", "total", "0", "0"]
    simulator = Simulator(process_of(["A", "B"], 2, texts, steady=True), one_run([0], 2))
    A, _, _, by_total = simulator(np.array([[[1.0, 2, 2]]]), np.ones(2), EXACT)[0, 0, 0]
    assert pytest.approx((np.sqrt(17) - 1) / 4, rel=1e-8) == A  # A + 2*A**2 = 2
    assert by_total == pytest.approx(1 / (1 + 4 * A), rel=1e-6)


def test_an_amount_that_runs_out_stays_empty():
    process = process_of(["S"], 1, ["-V*S/(K + S)", "S", "1", "0"])
    found = Simulator(process, one_run([0.5, 3, 9], 1))(np.array([[[1, 1e-9]]]), np.ones(1), ROUGH)
    assert found[0, :, 0, 0] == pytest.approx([0.5, 0, 0], abs=1e-4)


def test_a_model_too_large_for_the_smallest_machine():
    count = 24
    states = [f"y{k}" for k in range(count)]
    flows = [f"a{k}*y{k} - b{k}*y{(k + 1) % count}" for k in range(count)]
    rates = [f"{flows[k - 1]} - ({flows[k]})" for k in range(count)]
    process = process_of(states, count, [*rates, *states, "1", *["0"] * count])
    simulator = Simulator(process, one_run([2], count))
    assert len(simulator.machine.program.registers) > REGISTERS
    found = simulator(np.ones((1, 1, 2 * count)), np.ones(count), Accuracy(1e-7, 1000))
    modes = 2 * np.pi * np.arange(count) / count
    expected = np.fft.ifft(np.exp(-4 * (1 - np.cos(modes)))).real
    assert found[0, 0, :, 0] == pytest.approx(expected, abs=1e-6)
