import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxsr
from jaxsr.certify import process
from jaxsr.certify.proof import certify
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.fit.multistart import polish
from jaxsr.models.regression import Fitting
from tests.support import noisy, uniform, values

AMPLE = 300  # seconds, so that no outcome depends on the machine's speed


def fitted(formula, truth, rows=200, noise=0.01, **options):
    table = uniform(rows, x=(0.1, 5), z=(0.1, 5))
    y = noisy(values(formula, table | {name: np.full(rows, v) for name, v in truth.items()}), noise)
    return jaxsr.discover(table, y, formula=formula, **({"certify": AMPLE} | options))


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("a*x + b*z + c", {"a": 1, "b": -2, "c": 3}),
        ("a*x/(b + x)", {"a": 2.3, "b": 0.8}),
        ("a*exp(b*x)", {"a": 1.5, "b": -0.6}),
        ("a*x*z/(1 + b*x + c*z)**2", {"a": 3.4, "b": 1.1, "c": 0.6}),
        ("a*x/(b + x + x**2/c)", {"a": 1.8, "b": 0.9, "c": 4}),
        ("a*x*log(b/x)", {"a": 0.5, "b": 6}),
        ("1 - exp(-a*x**b)", {"a": 0.12, "b": 2.4}),
        ("a*sin(b*x) + c", {"a": 2, "b": 1.3, "c": 0.5}),
    ],
)
def test_laws_are_proved_in_the_papers_box(formula, truth, loss):
    result = fitted(formula, truth, loss=loss, bounds=(-50, 50))
    proof = result.certificate
    assert (proof.status, proof.solver) == ("proved", "jaxsr")
    assert proof.box == {name: [-50, 50] for name in truth}
    assert proof.loss == pytest.approx(result.mae if loss == "absolute" else result.rss / 200)
    assert proof.gap == pytest.approx(1 - proof.lower_bound / proof.loss)
    assert 0 <= proof.gap <= 0.01


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_long_table_is_proved_even_if_its_first_rows_are_unlike_the_rest(loss):
    table = uniform(4000, x=(0.1, 5))
    y = noisy(2.3 * table["x"] / (0.8 + table["x"])) + 9.0 * (np.arange(4000) == 1234)
    result = jaxsr.discover(table, y, formula="a*x/(b + x)", loss=loss, certify=AMPLE)
    assert (result.certificate.status, result.certificate.solver) == ("proved", "jaxsr")


def test_the_default_box_holds_the_fit_widely_at_any_scale():
    table = uniform(200, T=(300, 400), C=(1e-6, 1e-4))
    y = noisy(3e7 * np.exp(-6000 / table["T"]) * table["C"])
    result = jaxsr.discover(table, y, formula="k*exp(-E/T)*C", certify=AMPLE)
    assert result.certificate.status == "proved"
    for name, (low, high) in result.certificate.box.items():
        assert -low == high >= 20 * result.constants[name]


def test_a_singular_point_is_left_out_of_the_default_box_but_not_of_the_users():
    law = "a*x**n/(K + x**n)", {"a": 1.3, "n": 1.7, "K": 2.4}
    proof = fitted(*law, rows=50).certificate
    assert proof.status == "proved"
    assert proof.box["n"][0] > 0 or proof.box["K"][0] > -1
    proof = fitted(*law, rows=50, bounds=(-50, 50)).certificate
    assert (proof.status, proof.box["K"]) == ("open", [-50, 50])
    assert "singular" in proof.reason


def test_a_power_of_zero_is_zero_in_the_proof_too():
    t = np.linspace(0, 9, 40)
    y = noisy(1 - np.exp(-((t / 3) ** 0.4)))
    result = jaxsr.discover({"t": t}, y, formula="1 - exp(-(k*t)**n)", certify=AMPLE)
    assert result.constants["n"] == pytest.approx(0.4, rel=0.02)
    assert 0.99 <= result.certificate.lower_bound / result.certificate.loss < 1


def test_exact_data_is_proved_to_a_tolerance():
    proof = fitted("a*exp(b*x)", {"a": 1.5, "b": -0.6}, noise=0).certificate
    assert proof.status == "proved"
    assert proof.loss <= proof.tolerance < 1e-16


def test_a_proof_without_time_is_open_and_one_not_asked_for_is_skipped():
    law = "a*exp(b*x) + c*exp(d*x)", {"a": 2.5, "b": -3, "c": 0.9, "d": -0.3}
    proof = fitted(*law, rows=3000, certify=1e-9).certificate
    assert (proof.status, proof.lower_bound, proof.reason) == ("open", 0, "time ran out")
    assert fitted(*law, certify=False).certificate.to_dict()["status"] == "skipped"


def planted(seed, absolute):
    """A sine, fitted locally from the wrong frequency."""
    rng = np.random.default_rng(seed)
    X, frequency = rng.uniform(0, 6, (1, 60)), rng.uniform(4, 9)
    y = noisy(2 * np.sin(frequency * X[0]), 0.1, seed)
    formula = Formula(spell("c0 c1 x0 * sin *"), np.array([1.0, 1.0]))
    fitting = Fitting(formula, X, y, np.ones(60), absolute, np.array([[-50.0, 0], [50, 20]]))
    return fitting.at(polish(fitting, formula.constants[None])), frequency


@pytest.mark.parametrize("seed", range(6))
def test_a_planted_local_optimum_is_replaced_and_never_proved(seed, x64):
    fitting, frequency = planted(seed, absolute=seed % 2 == 1)
    assert abs(fitting.formula.constants[1] - frequency) > 1
    constants, proof = certify(fitting, "ab", AMPLE)
    assert proof.status == "proved"
    np.testing.assert_allclose(constants, [2, frequency], rtol=0.05)
    constants, proof = certify(fitting, "ab", AMPLE, acceptable=lambda constants: False)
    assert proof.status == "open"
    np.testing.assert_array_equal(constants, fitting.formula.constants)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    "formula",
    [
        "a*x/(b + x)",
        "a*exp(-b*x)",
        "a*x**b",
        "a*tanh(b*x)",
        "a*atan(b*x)",
        "a*abs(x - b)",
        "a + asin(b*x/30)",
    ],
)
def test_scip_agrees_on_small_problems(formula, loss):
    options = {
        "rows": 6,
        "noise": 0.2,
        "loss": loss,
        "bounds": (0.1, 5),
        "sigma": np.linspace(1, 2, 6),
    }
    ours, scips = (fitted(formula, {"a": 2, "b": 0.8}, solver=s, **options) for s in (None, "scip"))
    assert (scips.certificate.status, scips.certificate.solver) == ("proved", "scip")
    assert ours.certificate.status == "proved"
    assert scips.certificate.loss == pytest.approx(ours.certificate.loss, rel=1e-4)


def test_scip_replaces_a_local_optimum_too(x64):
    fitting, frequency = planted(0, absolute=False)
    fitting = fitting._replace(X=fitting.X[:, :12], y=fitting.y[:12], weights=np.ones(12))
    constants, proof = certify(fitting, "ab", AMPLE, "scip")
    assert proof.status == "proved"
    assert constants[1] == pytest.approx(frequency, rel=0.05)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_many_linear_constants_go_to_highs(loss):
    formula = " + ".join(f"k{n}*sin({n}*x)" for n in range(1, 9))
    proof = fitted(formula, {f"k{n}": n for n in range(1, 9)}, rows=60, loss=loss).certificate
    assert (proof.status, proof.solver) == ("proved", "highs")


def test_a_solver_runs_from_a_script_without_a_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import jaxsr\n"
        "table = {'x': [1, 2, 3, 4], 'y': [2.1, 3.9, 6.2, 7.9]}\n"
        "result = jaxsr.discover(table, 'y', formula='a*x', solver='highs', certify=300)\n"
        "print(result.certificate.status)"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, check=True
    )
    assert done.stdout.split() == [b"proved"]


@pytest.fixture
def baron(tmp_path, monkeypatch):
    """Put a stand-in for BARON on the path of a fresh solver process."""
    source = Path(__file__).with_name("baron_stand_in.py").read_text()
    (tmp_path / "baron").write_text(f"#!{sys.executable}\n{source}")
    (tmp_path / "baron").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def behave(mode):
        process._WORKER.end()
        monkeypatch.setenv("BARON_STAND_IN", mode)
        return tmp_path / "last.bar"

    yield behave
    process._WORKER.end()


SATURATION = "a*x/(b + x)**2", {"a": 2.3, "b": 0.8}


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_baron_gets_the_problem_and_its_bound_is_read(baron, loss):
    written = baron("optimal")
    proof = fitted(*SATURATION, rows=9, solver="baron", loss=loss, bounds=(0, 50)).certificate
    assert (proof.status, proof.solver) == ("proved", "baron")
    # The stand-in evaluates the file's own equations at its starting point, and takes off 0.4%.
    assert proof.gap == pytest.approx(0.004)
    assert "EpsR: 0.005;" in written.read_text()
    assert "MaxTime: 300" in written.read_text()


def test_barons_time_out_is_open_with_its_bound(baron):
    baron("time-out")
    proof = fitted(*SATURATION, rows=9, solver="baron").certificate
    assert (proof.status, proof.gap) == ("open", pytest.approx(0.5))


def test_a_bound_for_which_baron_assumed_missing_bounds_is_void(baron):
    baron("missing bounds")
    proof = fitted(*SATURATION, rows=9, solver="baron", bounds=(0, 50)).certificate
    assert (proof.status, proof.lower_bound) == ("open", 0)


def test_baron_is_the_default_solver_only_if_it_is_licensed(baron):
    law = "a*x/(1 + b*x + c*z + d*x*z + e*x**2 + g*z**2)", dict.fromkeys("abcdeg", 0.5)
    baron("optimal")
    assert fitted(*law, rows=12).certificate.solver == "baron"
    baron("unlicensed")
    assert fitted(*law, rows=12, certify=0.2).certificate.solver != "baron"
    with pytest.raises(jaxsr.InputError, match="not licensed"):
        fitted(*law, solver="baron")


def test_a_solver_that_overruns_is_ended_and_the_next_solve_works(baron):
    baron("hang")
    proof = fitted(*SATURATION, rows=9, solver="baron", certify=0.1).certificate
    assert (proof.status, proof.reason) == ("open", "the solver overran its time")
    assert fitted("a*x", {"a": 2}, rows=9, solver="highs").certificate.status == "proved"
