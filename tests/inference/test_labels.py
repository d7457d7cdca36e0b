"""`define`, `vary` and `random` for tables, against least squares and the analysis of variance."""

import json

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib import pyplot
from scipy import optimize, stats

import jaxsr
from jaxsr.cli import main

MICHAELIS = "V*S/(K + S)"
PLAIN = {"sigma": "constant", "certify": False}


def lots(V=(2.0, 3.0, 1.4), K=(0.8, 0.8, 0.8)):
    S = np.tile(np.geomspace(0.1, 10, 12), 3)
    v = np.repeat(V, 12) * S / (np.repeat(K, 12) + S)
    noise = 0.02 * np.random.default_rng(0).normal(size=36)
    return {"lot": np.repeat(["a", "007", "c"], 12), "S": S, "v": v + noise}


@pytest.fixture(scope="module")
def varied():
    keywords = {"formula": "V*share", "define": {"share": "S/(K + S)"}, "vary": {"V": "lot"}}
    return jaxsr.discover(lots(), "v", **keywords, **PLAIN)


def test_a_varied_constant_is_one_for_each_label(varied):
    table = lots()

    def curve(S, a, b, c, K):
        return np.repeat([a, b, c], 12) * S / (K + S)

    values, covariance = optimize.curve_fit(curve, table["S"], table["v"])
    constants = varied.to_dict()["constants"]
    assert list(constants) == ["V[a]", "V[007]", "V[c]", "K"]
    assert [each["value"] for each in constants.values()] == pytest.approx(values, 1e-6)
    assert [each["std"] for each in constants.values()] == pytest.approx(
        np.diag(covariance) ** 0.5, 1e-4
    )
    assert varied.predict(table) == pytest.approx(curve(table["S"], *values), 1e-6)

    gradient = np.array([0, 2 / (values[3] + 2), 0, -values[1] * 2 / (values[3] + 2) ** 2])
    low, high = varied.band({"lot": ["007"], "S": [2.0]})
    margin = stats.t.ppf(0.975, 32) * np.sqrt(gradient @ covariance @ gradient)
    assert (high - low) / 2 == pytest.approx(margin, 1e-4)


def test_a_varied_law_is_saved_drawn_exported_and_planned(varied, tmp_path):
    table = lots()
    varied.save(tmp_path / "m.json")
    loaded = jaxsr.load(tmp_path / "m.json")
    assert loaded.to_dict() == varied.to_dict()
    assert np.array_equal(loaded.band(table), varied.band(table))
    for name in ("K", "V[c]"):
        assert loaded.profile(name, table)[name] == pytest.approx(varied.profile(name)[name], 1e-4)
    residuals = loaded.plot(table).axes[2].lines[0].get_ydata()
    pyplot.close("all")
    assert np.sort(residuals) == pytest.approx(np.sort(table["v"] - varied.predict(table)))

    V = varied.constants["V[c]"]
    expected = varied.predict({"lot": ["c"], "S": [2.0]})[0]
    assert varied.sympy().subs({sympy.Symbol("S"): 2, sympy.Symbol("V"): V}) == pytest.approx(
        expected
    )
    assert varied.numpy()([[2.0, V]]) == pytest.approx(expected)
    assert set(varied.next_experiment().conditions) == {"S", "lot"}
    for new, cause in [({"S": [1.0]}, "needs that column"), ({"S": [1.0], "lot": ["z"]}, "'z'")]:
        with pytest.raises(jaxsr.InputError, match=cause):
            varied.predict(new)


def test_peaks_that_do_not_overlap_are_each_found():
    x = np.tile(np.linspace(0, 30, 40), 3)
    y = 2 * np.exp(-((x - np.repeat([4, 15, 26], 40)) ** 2) / 2)
    table = {"x": x, "lot": np.repeat([1, 2, 3], 40), "y": y}
    result = jaxsr.discover(table, "y", formula="a*exp(-(x - m)^2/w)", vary={"m": "lot"}, **PLAIN)
    assert result.constants == pytest.approx({"a": 2, "m[1]": 4, "m[2]": 15, "m[3]": 26, "w": 2})


def test_a_random_offset_is_the_analysis_of_variance(tmp_path):
    rng = np.random.default_rng(0)
    x = np.tile(np.linspace(-1, 1, 5), 6)
    y = 10 + 2 * x + np.repeat(rng.normal(size=6), 5) + 0.5 * rng.normal(size=30)
    table = {"x": x, "lot": np.repeat([*"abcdef"], 5), "y": y}
    result = jaxsr.discover(table, "y", formula="a + b*x", random={"a": "lot"}, **PLAIN)

    means = y.reshape(6, 5).mean(axis=1)
    slope = x @ y / (x @ x)
    noise = np.sum((y - np.repeat(means, 5) - slope * x) ** 2) / (30 - 6 - 1)
    scatter = means.var(ddof=1) - noise / 5
    report = result.to_dict()
    assert report["random"]["a"]["std"] == pytest.approx(scatter**0.5, 0.01)
    interval = stats.t.interval(0.95, 5, y.mean(), stats.sem(means))
    assert report["constants"]["a"]["interval"] == pytest.approx(interval, 1e-3)
    assert result.predict({"x": [0]}) == pytest.approx(y.mean())

    result.save(tmp_path / "m.json")
    loaded = jaxsr.load(tmp_path / "m.json")
    shrink = scatter / (scatter + noise / 5)
    rows = {"x": [0, 0], "lot": ["b", "new"]}
    centres = [y.mean() + shrink * (means[1] - y.mean()), y.mean()]
    assert loaded.predict(rows) == pytest.approx(centres, 1e-4)
    known = stats.t.ppf(0.975, 28) * np.sqrt(
        scatter * (1 - shrink) + (1 - shrink) ** 2 * means.var(ddof=1) / 6
    )
    new = stats.t.ppf(0.975, 5) * np.sqrt(scatter + means.var(ddof=1) / 6)
    assert loaded.band(rows)[1] - centres == pytest.approx([known, new], 0.01)
    assert np.ravel(loaded.band({"x": [0]})) == pytest.approx(interval, 2e-3)
    assert loaded.profile("b", table)["b"] == pytest.approx(result.profile("b")["b"], 1e-3)


@pytest.mark.parametrize(
    ("keywords", "names"),
    [
        ({}, ["V[a]", "V[007]", "V[c]", "K"]),
        ({"V": (2, 2, 2), "K": (0.5, 1, 2)}, ["V", "K[a]", "K[007]", "K[c]"]),
        ({"V": (2, 2, 2)}, ["V", "K"]),
    ],
)
def test_the_data_decides_which_constants_differ(keywords, names):
    result = jaxsr.discover(lots(**keywords), "v", formula=MICHAELIS, vary="lot", certify=False)
    assert list(result.constants) == names


def test_a_search_finds_the_law_and_the_constant_that_differs():
    table = lots()
    result = jaxsr.discover(table, "v", vary="lot", certify=False)
    assert sorted(result.constants.values()) == pytest.approx([0.8, 1.4, 2, 3], 0.03)
    assert result.predict(table) == pytest.approx(table["v"], abs=0.06)
    assert "has a value for each lot" in str(result)


def test_the_command_and_the_estimator_take_labels(varied, tmp_path, capsys):
    frame = pd.DataFrame(lots())
    frame.to_csv(data := str(tmp_path / "t.csv"), index=False)
    model = str(tmp_path / "m.json")
    options = ["--formula=V*share", "--define=share=S/(K + S)", "--sigma=constant", "--json"]
    for vary in ("V=lot", "lot"):
        assert main(["fit", data, "--target=v", *options, "--vary", vary, "--save", model]) == 0
        constants = json.loads(capsys.readouterr().out)["constants"]
        assert {n: each["value"] for n, each in constants.items()} == pytest.approx(
            varied.constants
        )
    assert main(["predict", model, data]) == 0
    assert capsys.readouterr().out.startswith("lot,S,v\na,0.1,")

    X = frame[["S"]].assign(lot=np.repeat([1, 2, 3], 12))
    estimator = jaxsr.SymbolicRegressor(formula=MICHAELIS, vary={"V": "lot"}, **PLAIN)
    assert estimator.fit(X, frame["v"]).predict(X) == pytest.approx(varied.predict(frame))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"formula": MICHAELIS, "vary": {"Vm": "lot"}}, "did you mean 'V'"),
        ({"formula": MICHAELIS, "vary": {"V": "lots"}}, "did you mean 'lot'"),
        ({"vary": {"V": "lot"}}, "give only the column"),
        ({"vary": "v"}, "is the target"),
        ({"define": {"r": "k*S"}}, "needs one"),
        ({"formula": MICHAELIS, "vary": {"V": "lot"}, "random": {"V": "lot"}}, "both"),
    ],
)
def test_impossible_labels_get_one_line(keywords, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.discover(lots(), "v", **keywords)


def test_with_one_label_no_constant_differs():
    table = lots(V=(2, 2, 2)) | {"lot": ["a"] * 36}
    result = jaxsr.discover(table, "v", formula=MICHAELIS, vary="lot", **PLAIN)
    assert list(result.constants) == ["V", "K"] and "No constant differs by 'lot'" in str(result)
