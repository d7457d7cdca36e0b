"""`candidates`: the ranking against BIC from SciPy's fits."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import jaxsr
from jaxsr.cli import main

LAWS = {"first order": "k*S", "saturation": "V*S/(K + S)", "power": "k*S^n"}
CURVES = {
    "first order": lambda S, k: k * S,
    "saturation": lambda S, V, K: V * S / (K + S),
    "power": lambda S, k, n: k * S**n,
}


def rates(highest=8.0, noise=0.03):
    S = np.linspace(0.4, highest, 16)
    return {"S": S, "v": 2 * S / (1 + S) + noise * np.random.default_rng(1).normal(size=16)}


def ranked(table, candidates=LAWS, **keywords):
    return jaxsr.discover(table, "v", candidates=candidates, **{"certify": False} | keywords)


def deltas(result):
    return {each["name"]: each["delta"] for each in result.to_dict()["ranking"]}


def test_the_ranking_is_by_likelihood_with_a_price_for_constants(tmp_path):
    table = rates()
    scores = {}
    for name, curve in CURVES.items():
        values = optimize.curve_fit(curve, *table.values())[0]
        rss = np.sum((curve(table["S"], *values) - table["v"]) ** 2)
        k = len(values)
        scores[name] = 16 * np.log(rss) + k * np.log(16) + 2 * k * (k + 1) / (16 - k - 1)
    result = ranked(table, sigma="constant", certify=True)
    expected = {name: score - scores["saturation"] for name, score in scores.items()}
    assert list(deltas(result)) == sorted(scores, key=scores.get)
    assert deltas(result) == pytest.approx(expected, abs=1e-3)
    assert sum(each["weight"] for each in result.to_dict()["ranking"]) == pytest.approx(1)
    assert (list(result.constants), result.certificate.status) == (["V", "K"], "proved")
    assert not result.rivals and "first order" in str(result)
    result.save(tmp_path / "m.json")
    assert jaxsr.load(tmp_path / "m.json").to_dict() == result.to_dict()


def test_close_candidates_are_rivals_that_an_experiment_separates():
    result = ranked(rates(highest=1.5, noise=0.04), sigma="constant")
    (rival,) = result.to_dict()["rivals"]
    assert {rival["name"], next(iter(deltas(result)))} == {"power", "saturation"}
    plan = result.next_experiment({"S": (0.01, 30)})
    assert plan.conditions["S"] > 10 and plan.separations[0] > 6
    assert [each.kind for each in result.findings] == ["close_candidates"]


def test_all_are_compared_on_the_same_rows_and_outliers():
    table = rates() | {"P": np.linspace(1, 2, 16) ** 2}
    laws = LAWS | {"inhibited": "V*S/(K + S + P/Ki)"}
    kept = np.arange(16) != 3
    clean = deltas(ranked({name: column[kept] for name, column in table.items()}, laws))
    assert deltas(ranked(table | {"P": np.where(kept, table["P"], np.nan)}, laws)) == clean

    result = ranked(table | {"v": np.where(kept, table["v"], 15.0)}, laws)
    assert result.to_dict()["outliers"] == [3]
    assert deltas(result) == pytest.approx(clean, abs=0.5)


def test_a_candidate_that_cannot_be_fitted_is_listed():
    laws = {"root": "k*sqrt(1 - S)", "<b>saturation": "V*share", "line": "k*S"}
    keywords = {"define": {"share": "S/(K + S)"}, "bounds": {"K": (0, 0.9), "k": (0, 5)}}
    result = ranked(rates(), laws, **keywords)
    *_, last = result.to_dict()["ranking"]
    assert (last["name"], last["delta"], last["weight"]) == ("root", None, 0)
    assert "undefined" in last["error"] and "'root' could not be fitted" in str(result)
    assert result.constants["K"] == 0.9 and "<b>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"candidates": {"a": "k*S", "b": "k*(S"}}, "candidate 'b': cannot read"),
        ({"candidates": ["k*S"]}, "must map names"),
        ({"formula": "k*S"}, "not both"),
        ({"bounds": {"Km": (0, 1)}}, "no constant named 'Km'"),
        ({"candidates": {"a": "k*sqrt(1 - S)"}}, "no candidate could be fitted"),
    ],
)
def test_bad_candidates_get_one_line(keywords, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        ranked(rates(), **keywords)


def test_the_command_a_batch_and_the_estimator_rank_alike(tmp_path, capsys):
    table = rates()
    expected = deltas(ranked(table))
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    options = [part for name, law in LAWS.items() for part in ("--candidates", f"{name}: {law}")]
    assert (
        main(["fit", str(tmp_path / "t.csv"), "--target=v", "--no-certify", "--json", *options])
        == 0
    )
    printed = json.loads(capsys.readouterr().out)["ranking"]
    assert {each["name"]: each["delta"] for each in printed} == pytest.approx(expected)

    line = table | {"v": 0.3 * table["S"] + table["v"] - 2 * table["S"] / (1 + table["S"])}
    batch = jaxsr.discover_batch([table, line], "v", candidates=LAWS, certify=False)
    assert list(batch.table()["candidate"]) == ["saturation", "first order"]

    X = pd.DataFrame({"S": table["S"]})
    model = jaxsr.SymbolicRegressor(candidates=LAWS, certify=False).fit(X, table["v"])
    assert deltas(model.result_) == pytest.approx(expected)
    assert np.array(model.band(X)) == pytest.approx(np.array(model.result_.band(table)))


def test_systems_are_ranked_and_a_rival_brings_its_own_column():
    t = np.tile(np.linspace(0.5, 6, 10), 2)
    y = 2 * np.exp(-0.4 * t) + 0.03 * np.random.default_rng(0).normal(size=20)
    table = {"t": t, "run": np.repeat(["a", "b"], 10), "P": np.repeat([1.0, 1.01], 10), "C": y}
    laws = {"second": {"C": "-k*C^2"}, "first": {"C": "-k*C"}, "catalysed": {"C": "-k*C*P"}}
    keywords = {"initial": {"t": 0, "C": 2}, "sigma": "constant", "certify": False}
    result = jaxsr.discover_ode(table, "t", experiment="run", candidates=laws, **keywords)

    def score(curve):
        values = optimize.curve_fit(curve, t, y, [0.4])[0]
        return 20 * np.log(np.sum((curve(t, *values) - y) ** 2))

    scores = {
        "second": score(lambda t, k: 2 / (1 + 2 * k * t)),
        "first": score(lambda t, k: 2 * np.exp(-k * t)),
        "catalysed": score(lambda t, k: 2 * np.exp(-k * table["P"] * t)),
    }
    least = min(scores.values())
    assert deltas(result) == pytest.approx({n: s - least for n, s in scores.items()}, abs=0.01)
    plan = result.next_experiment({"P": (1, 3)})
    assert plan.conditions["P"] > 2 and plan.separations[0] > 6
