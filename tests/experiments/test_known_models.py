"""Known models of each kind of experiment, against closed forms and SciPy's least squares."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, least_squares, minimize

import jaxsr
from jaxsr.cli import main

CHAIN = {"A": "-k1*A", "B": "k1*A - k2*B", "C": "k2*B"}
ORAL = {"gut": "-ka*gut", "C": "ka*gut - ke*C"}


def chain(t, A0=1.0, k1=0.3, k2=0.1):
    A = A0 * np.exp(-k1 * t)
    B = A0 * k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))
    return A, B, A0 - A - B


def runs(times, **conditions):
    """A row for each time of each run, whose conditions are given in order."""
    table = pd.DataFrame(conditions).rename_axis("run").reset_index()
    return table.merge(pd.DataFrame({"t": times}), how="cross")


def noise(size, count, seed=0):
    return np.random.default_rng(seed).normal(0, size, count)


def same_fit(result, residuals, start):
    """Assert the constants and the standard errors of SciPy's fit of a closed form."""
    fit = least_squares(residuals, list(start.values()), xtol=1e-14, ftol=1e-14, x_scale="jac")
    variance = 2 * fit.cost / (len(fit.fun) - len(fit.x))
    errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    reported = result.to_dict()["constants"]
    assert result.rss == pytest.approx(2 * fit.cost, rel=1e-4)
    for name, value, error in zip(start, fit.x, errors, strict=True):
        if not name.startswith("_"):
            assert reported[name]["value"] == pytest.approx(value, abs=0.01 * error)
            assert reported[name]["std"] == pytest.approx(error, rel=0.01)


def test_a_state_that_is_given_only_at_the_start():
    table = runs(np.linspace(0, 30, 11), A0=[1, 2, 0.5])
    A, B, C = chain(table.t, table.A0)
    table = table.assign(A=A + noise(0.01, 33), B=B.where(table.t == 0), C=C + noise(0.01, 33, 1))
    result = jaxsr.discover_ode(table, "t", experiment="run", formula=CHAIN, sigma="constant")

    def residuals(x):
        A, _, C = chain(table.t, x[2:5][table.run], *x[:2])
        return np.append(A - table.A, C + x[5:][table.run] - table.C)

    same_fit(result, residuals, {"k1": 0.3, "k2": 0.1} | {f"_{k}": 1.0 for k in range(6)})
    assert result.constants == pytest.approx({"k1": 0.3, "k2": 0.1}, rel=0.03)
    assert not result.to_dict()["findings"]


def test_only_the_product_is_measured():
    t = np.linspace(0.5, 10, 20)
    table = {"t": t, "AB": 0.8 * t / (1 + 0.8 * t) + noise(0.005, 20)}
    formula = {"R": "-k*R*P", "P": "-k*R*P", "AB": "k*R*P"}
    initial = {"t": 0, "R": 1, "P": 1, "AB": 0}
    result = jaxsr.discover_ode(table, "t", formula=formula, initial=initial)
    same_fit(result, lambda k: k * t / (1 + k * t) - table["AB"], {"k": 1.0})
    certificate = result.certificate
    assert certificate.status == "skipped"
    assert 4 <= certificate.agreed <= certificate.starts
    assert f"no proof for such a model; {certificate.agreed} of {certificate.starts}" in str(result)


@pytest.mark.parametrize("size", [0, 0.001])
def test_a_chain_seen_through_one_signal_has_two_optima(size):
    t = np.linspace(0, 40, 41)
    A, B, C = chain(t)
    table = {"t": t, "signal": A + 1.6 * B + 0.3 * C + noise(size, 41)}
    keywords = {"observe": {"signal": "A + e*B + 0.3*C"}, "initial": {"A": 1, "B": 0, "C": 0}}
    result = jaxsr.discover_ode(table, "t", formula=CHAIN, **keywords)
    optima = [result.law.formula.constants, *(each.constants for each in result.law.optima)]
    expected = np.array([[0.1, 0.3, 2.8], [0.3, 0.1, 1.6]])
    assert np.array(sorted(map(tuple, optima))) == pytest.approx(expected, rel=1e-6 + 20 * size)


@pytest.mark.parametrize(("seconds", "molar"), [(1, 1), (1e-6, 1e-9), (1e7, 1e5)])
def test_starts_from_columns_and_constants_with_a_lag_in_any_units(seconds, molar):
    table = runs(np.linspace(0.5, 12, 12) * seconds, dose=np.array([1, 3]) * molar)

    def curve(x):
        lag, F, ka, ke = x
        return chain(np.maximum(table.t - lag, 0), F * table.dose, ka, ke)[1]

    truth = {"lag": 0.8 * seconds, "F": 0.6, "ka": 1.1 / seconds, "ke": 0.2 / seconds}
    table["C"] = curve(truth.values()) + noise(0.01 * molar, 24)
    initial = {"t": "lag", "gut": "F*dose", "C": 0}
    result = jaxsr.discover_ode(
        table,
        "t",
        experiment="run",
        formula=ORAL,
        initial=initial,
        bounds={"F": (0, 1)},
        sigma="constant",
    )
    scale = np.array(list(truth.values()))
    fit = least_squares(lambda u: (curve(u * scale) - table.C) / molar, np.ones(4), xtol=1e-14)
    assert result.constants == pytest.approx(dict(zip(truth, fit.x * scale, strict=True)), rel=1e-4)


def test_a_dose_is_seen_by_the_rows_after_it():
    t = np.array([0, 1, 2, 2, 3, 5, 5, 8.0])
    dose = np.array([2, np.nan, 1, np.nan, np.nan, np.nan, 3, np.nan])
    after = np.arange(8)[:, None] > np.arange(8)
    amount = np.nansum(after * dose * np.exp(-0.4 * (t[:, None] - t)), axis=1)
    table = {"t": t, "given": dose, "level": amount / 2.5}
    result = jaxsr.discover_ode(
        table,
        "t",
        formula={"A": "-k*A"},
        observe={"level": "A/V"},
        initial={"A": 0},
        doses={"A": "given"},
    )
    assert result.constants == pytest.approx({"k": 0.4, "V": 2.5}, rel=1e-6)
    assert result.simulate_table(table)["A"] == pytest.approx(amount, rel=1e-6)


@pytest.mark.parametrize("experiment", ["run", None])
def test_outlets_with_an_arrhenius_law_that_is_not_centred(experiment):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"tau": rng.uniform(0.2, 3, 30), "feed": rng.uniform(0.5, 2, 30)})
    table = table.assign(T=np.resize([600, 620, 640], 30), run=range(30))

    def outlet(k, E):
        return table.feed / (1 + k * np.exp(-E / table["T"]) * table.feed * table.tau)

    table["A"] = outlet(np.exp(18000 / 620), 18000) + noise(0.005, 30)
    result = jaxsr.discover_ode(
        table,
        "tau",
        experiment=experiment,
        define={"rate": "k*exp(-E/T)*A^2"},
        formula={"A": "-rate"},
        initial={"A": "feed"},
        sigma="constant",
    )
    fit = least_squares(lambda x: outlet(np.exp(x[0]), 620 * x[1]) - table.A, [29, 29], xtol=1e-14)
    assert result.constants == pytest.approx({"k": np.exp(fit.x[0]), "E": 620 * fit.x[1]}, rel=1e-3)


def test_steady_states_with_a_hidden_species():
    table = pd.DataFrame(
        [(D, feed) for D in (0.2, 0.6, 2) for feed in (0.5, 1, 3, 6)], columns=["D", "feed"]
    )

    def product(x):
        k, V, K = x
        made = k * table.feed * table.D / (table.D + k)
        B = [
            brentq(lambda B, m=m, D=D: m - D * B - V * B / (K + B), 0, 99, xtol=1e-14)
            for m, D in zip(made, table.D, strict=True)
        ]
        return made / table.D - B

    table["C"] = product([1.2, 0.9, 0.7]) + noise(0.003, 12)
    formula = {"A": "D*(feed - A) - k*A", "B": "k*A - D*B - r", "C": "r - D*C"}
    result = jaxsr.discover_ode(
        table, None, formula=formula, define={"r": "V*B/(K + B)"}, sigma="constant"
    )
    same_fit(result, lambda x: product(x) - table.C, {"k": 1.2, "V": 0.9, "K": 0.7})
    fitted = product([result.constants[name] for name in ("k", "V", "K")])
    assert result.simulate_table(table[["D", "feed"]])["C"] == pytest.approx(fitted, rel=1e-6)


def test_an_oscillation_seen_in_one_state():
    t = np.linspace(0, 60, 240)
    rates = lambda _, y: [y[1], -9.3 * y[0] - 0.04 * y[1]]  # noqa: E731
    x = solve_ivp(rates, (0, 60), [1, -2], t_eval=t, rtol=1e-9, atol=1e-10).y[0]
    formula = {"x": "v", "v": "-w*x - c*v"}
    result = jaxsr.discover_ode(
        {"t": t, "x": x + noise(0.03, 240)}, "t", formula=formula, initial={"v": "v0"}
    )
    assert result.constants == pytest.approx({"w": 9.3, "c": 0.04, "v0": -2}, rel=0.05)


def test_a_constant_that_has_to_be_negative():
    t = np.linspace(0, 5, 15)
    table = {"t": t, "y": 3 * np.exp(-0.7 * t) - 1}
    result = jaxsr.discover_ode(
        table, "t", formula={"A": "k*A"}, initial={"A": 1}, observe={"y": "a*A + b"}
    )
    assert result.constants == pytest.approx({"k": -0.7, "a": 3, "b": -1}, rel=1e-6)


def test_an_outlier_and_limits_among_observed_values():
    t = np.linspace(1, 60, 30)
    values = 2 * chain(t)[1] + noise(0.004, 30)
    values[6] *= 10
    cells = [f"{value:.4f}" if value > 0.03 else "<0.03" for value in values]
    result = jaxsr.discover_ode(
        {"t": t, "y": cells},
        "t",
        formula=CHAIN,
        observe={"y": "2*B"},
        initial={"t": 0, "A": 1, "B": 0, "C": 0},
    )
    assert result.to_dict()["outliers"] == [6]
    assert result.source.censored_cells == np.sum(values <= 0.03) > 3
    assert result.constants == pytest.approx({"k1": 0.3, "k2": 0.1}, rel=0.02)


def test_random_constants_are_the_restricted_likelihoods_of_a_linear_model():
    rng = np.random.default_rng(1)
    table = runs(np.arange(1.0, 7), level=rng.normal(5, 1, 12))
    table["y"] = table.level + 0.5 * table.t + rng.normal(0, 0.4, 72)
    result = jaxsr.discover_ode(
        table[["run", "t", "y"]],
        "t",
        experiment="run",
        formula={"x": "1"},
        initial={"t": 0, "x": 0},
        observe={"y": "a + b*x"},
        random={"a": "run"},
        sigma="constant",
    )
    X = np.column_stack([np.ones(72), table.t])
    together = table.run.to_numpy()[:, None] == table.run.to_numpy()

    def restricted(logs):
        inverse = np.linalg.inv(np.exp(2 * logs[0]) * together + np.exp(2 * logs[1]) * np.eye(72))
        information = X.T @ inverse @ X
        constants = np.linalg.solve(information, X.T @ inverse @ table.y)
        errors = table.y - X @ constants
        deviance = (
            errors @ inverse @ errors
            + np.linalg.slogdet(information)[1]
            - np.linalg.slogdet(inverse)[1]
        )
        return deviance, constants, np.sqrt(np.diag(np.linalg.inv(information)))

    logs = minimize(lambda logs: restricted(logs)[0], [0, -1]).x
    _, constants, errors = restricted(logs)
    assert result.law.formula.constants == pytest.approx(constants, rel=1e-4)
    assert result.law.uncertainty.std == pytest.approx(errors, rel=0.02)
    assert result.to_dict()["random"]["a"]["std"] == pytest.approx(np.exp(logs[0]), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_scatter_tells_two_rates_apart_that_one_curve_cannot(seed):
    rng = np.random.default_rng(seed)
    table = runs(np.array([0.3, 0.7, 1.5, 3, 6, 10, 16]), own=0.2 * np.exp(rng.normal(0, 0.3, 8)))
    own = table.pop("own")
    table["y"] = chain(table.t, 1, 1.2, own)[1] / 2 + rng.normal(0, 0.003, 56)
    keywords = {"observe": {"y": "C/V"}, "initial": {"t": 0, "gut": 1, "C": 0}, "seed": seed}
    result = jaxsr.discover_ode(
        table, "t", experiment="run", formula=ORAL, random={"ke": "run"}, **keywords
    )
    assert result.constants == pytest.approx(
        {"ka": 1.2, "ke": np.exp(np.log(own).mean()), "V": 2}, rel=0.03
    )


@pytest.fixture(scope="module")
def everything():
    """Lots that differ, runs that scatter, a lag, doses and a signal, in one fit."""
    rng = np.random.default_rng(3)
    gains = 2 * np.exp(rng.normal(0, 0.1, 8))
    table = runs(np.arange(1.0, 11), lot=["x", "y"] * 4, first=np.repeat([1.0, 2], 4), gain=gains)
    table["added"] = np.where(table.t == 5, 1.5, np.nan)
    ka = table.lot.map({"x": 0.8, "y": 1.6})
    level = chain(table.t - 0.4, table["first"], ka, 0.25)[1]
    level += chain(np.maximum(table.t - 5, 0), 1.5, ka, 0.25)[1]
    table["signal"] = table.pop("gain") * level + noise(0.005, 80)
    keywords = {
        "experiment": "run",
        "define": {"uptake": "ka*gut"},
        "formula": {"gut": "-uptake", "C": "uptake - ke*C"},
        "observe": {"signal": "C/V"},
        "initial": {"t": "lag", "gut": "first", "C": 0},
        "doses": {"gut": "added"},
        "vary": {"ka": "lot"},
        "random": {"V": "run"},
    }
    return table, keywords, jaxsr.discover_ode(table, "t", **keywords), gains


def test_every_keyword_at_once(everything):
    table, _, result, gains = everything
    common = np.exp(-np.log(gains).mean())
    expected = {"ka[x]": 0.8, "ka[y]": 1.6, "ke": 0.25, "V": common, "lag": 0.4}
    assert result.constants == pytest.approx(expected, rel=0.02)
    assert result.law.random["V"].std == pytest.approx(np.log(gains).std(ddof=1), rel=0.05)
    assert np.sum((result.simulate_table(table)["signal"] - table.signal) ** 2) == pytest.approx(
        result.rss, rel=1e-3
    )
    rates = result.predict({"gut": [1, 1], "C": [0, 0], "lot": ["y", "x"]})
    assert rates[:, 1].tolist() == [result.constants["ka[y]"], result.constants["ka[x]"]]
    with pytest.raises(jaxsr.InputError, match="'z'"):
        result.simulate_table(table.assign(lot="z"))


def test_a_new_run_has_the_common_value_of_a_random_constant(everything):
    result = everything[2]
    c = result.constants
    t = np.array([1.0, 4])
    new = {"run": ["new"] * 2, "lot": ["y"] * 2, "t": t, "first": [1.5, 1.5]}
    expected = chain(t - c["lag"], 1.5, c["ka[y]"], c["ke"])[1] / c["V"]
    assert result.simulate_table(new)["signal"] == pytest.approx(expected, rel=1e-6)


def test_it_is_the_same_after_saving(everything, tmp_path):
    table, _, result, _ = everything
    result.save(tmp_path / "model.json")
    loaded = jaxsr.load(tmp_path / "model.json")
    assert (loaded.to_dict(), str(loaded)) == (result.to_dict(), str(result))
    assert loaded.simulate_table(table)["signal"] == pytest.approx(
        result.simulate_table(table)["signal"]
    )
    before = result.profile("ke")
    after = loaded.profile("ke", table)
    assert np.interp(before["ke"][2:-2], after["ke"], after["delta"]) == pytest.approx(
        before["delta"][2:-2], abs=0.3
    )
    loaded.report(tmp_path / "report.html", table)
    assert "signal = C" in (tmp_path / "report.html").read_text()


def test_the_plot_has_the_observable_and_the_hidden_states(everything):
    table, _, result, _ = everything
    axes = {each.get_title(): each for each in result.plot().axes}
    measured, fitted = axes["Parity"].lines[0].get_data()
    assert sorted(measured) == sorted(table.signal)
    assert np.sum((measured - fitted) ** 2) == pytest.approx(result.rss, rel=1e-3)
    assert len(axes["Unmeasured states, run 0"].lines) == 2


def test_the_next_run_is_set_by_what_the_starts_read(everything):
    plan = everything[2].next_experiment({"first": (0.5, 4)})
    assert plan.conditions.keys() == {"first", "added"}
    assert plan.conditions["first"] == 4
    assert 0 < plan.narrowing["ke"] < 1


def test_the_command_takes_every_keyword(everything, tmp_path, monkeypatch, capsys):
    table, _, result, _ = everything
    monkeypatch.chdir(tmp_path)
    table.to_csv("runs.csv", index=False)
    command = (
        "ode runs.csv --time t --experiment run --define uptake=ka*gut --observe signal=C/V "
        "--formula gut=-uptake;C=uptake-ke*C --initial t=lag,gut=first,C=0 --doses gut=added "
        "--vary ka=lot --random V=run --save model.json"
    )
    assert main(command.split()) == 0
    assert jaxsr.load("model.json").constants == pytest.approx(result.constants)
    capsys.readouterr()
    assert main(["simulate", "model.json", "runs.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["signal"] == pytest.approx(table.signal, abs=0.02)


def test_steady_states_in_batches_from_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        [(k, D) for k in (0.5, 2) for D in (0.2, 0.5, 1, 2, 4)], columns=["site", "D"]
    )
    table.assign(A=table.D / (table.D + table.site)).to_csv("tanks.csv", index=False)
    command = (
        "ode tanks.csv --steady --formula A=D*(1-A)-k*A --group site --checkpoint kept.jsonl --json"
    )
    outputs = []
    for _ in range(2):
        assert main(command.split()) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    found = [each["constants"]["k"]["value"] for each in json.loads(outputs[0])]
    assert sorted(found) == pytest.approx([0.5, 2], rel=1e-6)


def test_more_runs_than_the_global_search_sees_each_with_a_start_to_fit():
    starts = np.random.default_rng(0).uniform(1, 2, 300)
    table = runs(np.array([0, 2, 5, 9, 15.0]), A0=starts)
    A, B, _ = chain(table.t, table.pop("A0"))
    table = table.assign(A=A + noise(0.01, 1500), signal=3 * B + noise(0.01, 1500, 1))
    formula = {"A": CHAIN["A"], "B": CHAIN["B"]}
    result = jaxsr.discover_ode(
        table, "t", experiment="run", formula=formula, observe={"signal": "e*B"}, initial={"B": 0}
    )
    assert result.constants == pytest.approx({"k1": 0.3, "k2": 0.1, "e": 3}, rel=0.005)
    assert [run.initial[0] for run in result.dynamics.runs] == pytest.approx(starts, abs=0.02)
