import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import jaxsr
from benchmarks.reactors import COLUMNS, SATURATING, standing
from benchmarks.systems import CASE_B, case_b, solve, table_of, unseen_feed, verdict
from jaxsr.cli import main
from jaxsr.data.clipping import with_clipped_zeros
from jaxsr.io.experiments import select_runs
from jaxsr.models.likelihood import Likelihood
from jaxsr.models.smoothing import smooth

CHAIN = {"A": "-k1*A", "B": "k1*A - k2*B"}
TIMES = np.array([0, 0.3, 0.7, 1.5, 2, 3.5, 5, 8])


def chain(k1, k2, A, B):
    decay = np.exp(-np.outer(TIMES, [k1, k2]))
    share = k1 * A / (k2 - k1)
    return np.column_stack([A * decay[:, 0], share * decay[:, 0] + (B - share) * decay[:, 1]])


def chain_table(seed=0, noise=0.02):
    Y = chain(0.9, 0.3, 2, 0.1) + noise * np.random.default_rng(seed).normal(size=(8, 2))
    return {"t": TIMES, "A": Y[:, 0], "B": Y[:, 1]}, Y


@pytest.fixture(scope="module")
def tank():
    return jaxsr.discover_ode(case_b(1), **COLUMNS, formula={"C": "F*(feed - C) - k*C"})


def test_case_b_is_found_from_raw_runs_and_each_run_is_validated():
    table = case_b(0, noise=0.003)
    result = jaxsr.discover_ode(table, **COLUMNS)
    assert standing(CASE_B, result, table) == "pick"
    report, squares = result.to_dict(), 0
    for run in report["runs"]:
        rows = table["run"] == int(run["run"])
        path = result.simulate(table["t"][rows], run["initial"], {"F": table["F"][rows]})[:, 0]
        squares += np.sum((path - table["C"][rows]) ** 2)
        assert run["rmse"]["C"] == pytest.approx(np.sqrt(np.mean((path - table["C"][rows]) ** 2)))
    assert report["rss"] == pytest.approx(squares)
    assert report["certificate"]["status"] == "proved"
    assert report["certificate"]["problem"] == "weak-form regression"
    assert "not the trajectory fit" in str(result)


def test_an_undecided_case_lists_rivals_and_the_suggested_run_decides_it():
    table = pd.DataFrame(case_b(0, noise=0.05))
    result = jaxsr.discover_ode(table, **COLUMNS, certify=False)
    assert result.rivals
    assert standing(CASE_B, result, table) != "missed"
    plan = result.next_experiment({"C": (0, 4), "F": (1, 10), "t": (0, 3)})
    assert (plan.t[-1], plan.inputs["F"].min() >= 1, plan.inputs["F"].max() <= 10) == (
        3,
        True,
        True,
    )
    held = {"F": lambda t: plan.inputs["F"][np.searchsorted(plan.t, t, "right") - 1]}
    run = pd.DataFrame(table_of(CASE_B, [plan.t], [plan.conditions["C"]], held, 0.05, 7))
    decided = jaxsr.discover_ode(pd.concat([table, run.assign(run=5)]), **COLUMNS, certify=False)
    assert standing(CASE_B, decided, table) == "pick"


def test_an_unknown_rate_inside_a_known_balance():
    table = case_b(0, law=SATURATING)
    result = jaxsr.discover_ode(table, **COLUMNS, formula={"C": "F*(2 - C) - r(C)"})
    assert verdict(SATURATING, result.equations, table, ["C", "F"])[1]
    assert list(result.constants.values()) == pytest.approx([6, 0.5], rel=0.03)
    assert result.certificate.status == "proved"


def test_one_rate_is_shared_through_stoichiometry_beside_an_unknown_equation():
    law = {"A": "-2*0.3*A**2", "Q": "0.7*B - 0.4*Q", "B": "0.3*A**2"}
    table = table_of(
        law, [np.linspace(0, 6, 25)] * 3, [(2, 1, 0), (1, 0, 1), (3, 2, 2)], noise=0.01
    )
    formula = {"B": "r(A, B)", "A": "-2*r(A, B)"}
    result = jaxsr.discover_ode(table, "t", list(law), experiment="run", formula=formula)
    assert verdict(law, result.equations, table, list(law))[1], result
    assert len(result.constants) == 3
    assert result.to_dict()["functions"]["r"] == result.equations["B"]


@pytest.mark.parametrize("held", [False, True])
def test_a_known_model_has_scipys_constants_and_errors(held):
    table, Y = chain_table()
    result = jaxsr.discover_ode(
        table, "t", formula=CHAIN, initial={"A": 2, "B": 0.1} if held else None
    )
    fit = least_squares(
        lambda p: (chain(*[*p, 2, 0.1][:4]) - Y).ravel(), [1, 0.2, 2, 0][: 4 - 2 * held], xtol=1e-14
    )
    std = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * 2 * fit.cost / (16 - len(fit.x)))
    constants = result.to_dict()["constants"].values()
    np.testing.assert_allclose([c["value"] for c in constants], fit.x[:2], rtol=1e-5)
    np.testing.assert_allclose([c["std"] for c in constants], std[:2], rtol=1e-3)
    assert result.rss == pytest.approx(2 * fit.cost, rel=1e-6)


def test_bounds_given_errors_and_redundant_constants():
    table, _ = chain_table()
    formula = {"A": "-k1*f*A", "B": "k1*f*A - k2*B"}
    result = jaxsr.discover_ode(table, "t", formula=formula, bounds={"k2": (0.35, 1)}, sigma=0.02)
    assert result.constants["k2"] == 0.35
    assert (result.to_dict()["merged"], result.noise) == ({"f": 1}, "given")


def test_absolute_loss_shrugs_off_an_outlier():
    table, _ = chain_table(noise=0.002)
    table["B"][3] += 0.5
    fits = [
        jaxsr.discover_ode(table, "t", formula=CHAIN, loss=loss, sigma="constant", certify=False)
        for loss in ("absolute", "squared")
    ]
    errors = [abs(fit.constants["k2"] - 0.3) + abs(fit.constants["k1"] - 0.9) for fit in fits]
    assert errors[0] < errors[1] / 2


def test_a_condition_written_once_for_each_run_with_repeated_samples():
    rng, frames = np.random.default_rng(0), []
    for T in (300, 320, 340):
        t = np.repeat(np.linspace(0, 5, 8), 2)
        A = 2 * np.exp(-4e5 * np.exp(-4500 / T) * t) + rng.normal(0, 0.002, 16)
        frames.append(
            pd.DataFrame(
                {"batch": [f"at {T}", *[None] * 15], "T": [T, *[None] * 15], "t": t, "A": A}
            )
        )
    result = jaxsr.discover_ode(
        pd.concat(frames), "t", experiment="batch", formula={"A": "-k*exp(-E/T)*A"}
    )
    assert result.constants["E"] == pytest.approx(4500, rel=0.01)
    assert [run["run"] for run in result.to_dict()["runs"]] == ["at 300", "at 320", "at 340"]


def test_the_weak_forms_proof_agrees_with_pyomos():
    table, _ = chain_table()
    formula = {"A": "-k1*A", "B": "k1*A - k2*B/(K + B)"}
    own, scip = (
        jaxsr.discover_ode(
            table, "t", formula=formula, bounds=(0.01, 5), certify=60, solver=solver
        ).certificate
        for solver in (None, "scip")
    )
    assert (own.status, own.solver, scip.status, scip.solver) == (
        "proved",
        "jaxsr",
        "proved",
        "scip",
    )
    assert own.loss == pytest.approx(scip.loss, rel=1e-3)


def test_simulate_takes_inputs_as_functions_values_or_numbers(tank):
    t, law = np.linspace(0, 2, 201), tank.equations
    truth = solve(law, t, 0.2, {"F": unseen_feed})
    np.testing.assert_allclose(
        tank.simulate(t[::100], {"C": 0.2}, {"F": unseen_feed}), truth[::100], rtol=1e-6
    )
    np.testing.assert_allclose(tank.simulate(t, [0.2], unseen_feed(t)), truth, rtol=1e-5)
    low = solve(law, np.array([0, 0.777]), 1, {"F": lambda t: 1})[-1]
    high = solve(law, np.array([0.777, 1]), low, {"F": lambda t: 9})[-1]
    np.testing.assert_allclose(tank.simulate([0, 0.777], 1, {"F": 1})[-1], low, rtol=1e-7)
    np.testing.assert_allclose(
        tank.simulate([0, 1], 1, lambda t: 1 + 8 * (t > 0.777))[-1], high, rtol=1e-6
    )
    rates = tank.predict({"C": [1.0], "F": [3.0]})
    assert rates.tolist() == [
        [pytest.approx(3 * (tank.constants["feed"] - 1) - tank.constants["k"])]
    ]


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        (([0, 1], {"D": 1}, {"F": 1}), {}, "initial has no value of 'C'"),
        (([0, 1], 1), {}, "inputs must give 'F'"),
        (([0, 1, 2], 1, {"F": [1, 2]}), {}, "2 values for 3 times"),
        (([0, 2, 1], 1, 1), {}, "backward"),
        (([0, 50], 1, -100), {}, "blows up"),
        (([0, 50], 1, 1e3), {"max_steps": 10}, "steps ran out"),
    ],
)
def test_a_simulation_that_cannot_be_done_says_why(tank, arguments, keywords, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        tank.simulate(*arguments, **keywords)


def test_alpha_pinene_has_its_published_optimum(lab, capsys, tmp_path):
    (tmp_path / "start.csv").write_text(
        "t,pinene,dipentene,alloocimene,pyronene,dimer\n0,100,0,0,0,0\n"
    )
    equations = [
        "pinene=-(k1+k2)*pinene; dipentene=k1*pinene; pyronene=k3*alloocimene",
        "alloocimene=k2*pinene-(k3+k4)*alloocimene+k5*dimer",
        "d dimer/dt = k4*alloocimene-k5*dimer",
    ]
    options = ["--time", "t", "--initial", str(tmp_path / "start.csv")]
    assert (
        main(
            ["ode", str(lab / "alpha_pinene.csv"), *options, *(f"--formula={e}" for e in equations)]
        )
        == 0
    )
    assert "RSS 19.87," in capsys.readouterr().out


def test_lynx_and_hare_give_lotka_volterra(lab):
    table = pd.read_csv(lab / "lynx_hare.csv")
    law = {"hare": "0.55*hare - 0.028*hare*lynx", "lynx": "0.026*hare*lynx - 0.84*lynx"}
    assert standing(law, jaxsr.discover_ode(table, "year"), table) != "missed"


def test_the_command_saves_a_system_and_simulates_new_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(case_b(0)).to_csv("runs.csv", index=False)
    fit = "ode runs.csv --time t --states C --inputs F --experiment run --save model.json --json"
    assert main([*fit.split(), "--formula", "C=F*(2 - C) - k*C"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert jaxsr.load("model.json").to_dict() == report
    Path("new.csv").write_text("run,t,C,F\n=a,0,0.2,4\nb,0,1,0\n=a,1,,\nb,0.5,,\n")
    assert main(["simulate", "model.json", "new.csv"]) == 0
    table, k = pd.read_csv(io.StringIO(capsys.readouterr().out)), report["constants"]["k"]["value"]
    assert table["run"].tolist() == ["'=a", "b", "'=a", "b"]
    level = 8 / (4 + k)
    np.testing.assert_allclose(
        table["C"], [0.2, 1, level + (0.2 - level) * np.exp(-4 - k), np.exp(-k / 2)]
    )


def test_a_law_may_use_the_time_itself():
    t = np.linspace(0, 2, 21)
    result = jaxsr.discover_ode({"t": t, "x": np.exp(-0.8 * t**2)}, "t", formula={"x": "-k*t*x"})
    np.testing.assert_allclose(result.simulate([1, 3], [1])[:, 0], [1, np.exp(-6.4)], rtol=1e-6)


def test_readings_clipped_at_zero_are_censored_but_a_real_absence_is_not():
    t, rng = np.linspace(0, 10, 200), np.random.default_rng(0)
    noise = rng.normal(0, 0.05, (2, 200))
    table = {
        "t": t,
        "gone": np.maximum(np.exp(-3 * t) + noise[0], 0),
        "late": (t > 5) * (t - 4 + noise[1]),
    }
    dataset = select_runs(table, "t", None, (), None, None, (), None, None).dataset
    first = smooth(dataset, Likelihood("constant"))
    marked = with_clipped_zeros(dataset, first.predicted, first.errors.deviations)
    assert set(marked.observations.observable[marked.observations.censored != 0]) == {0}
    gone = smooth(marked, Likelihood("constant")).splines[0](np.arange(50, 200))
    assert abs(gone.mean()) < 0.6 * table["gone"][50:].mean()
