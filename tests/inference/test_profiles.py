"""What the data cannot determine, against SciPy's fits and closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats

import jaxsr
from jaxsr.cli import main
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.fit.redundancy import generic_rank

MICHAELIS = "V*S/(K + S)"


def saturation(highest, noise, seed=1):
    S = np.linspace(highest / 12, highest, 12)
    return {"S": S, "v": 2 * S / (1 + S) + noise * np.random.default_rng(seed).normal(size=12)}


def fitted(table, formula, target="v", **keywords):
    keywords.setdefault("sigma", "constant")
    return jaxsr.discover(table, target, formula=formula, certify=False, **keywords)


def messages(result, kind):
    return [each["message"] for each in result.to_dict()["findings"] if each["kind"] == kind]


def chi_squared(table, K, rss):
    """V enters linearly, so the profile of K has a closed form."""
    shape = table["S"] / (K + table["S"])
    left = table["v"] @ table["v"] - (shape @ table["v"]) ** 2 / (shape @ shape)
    return (left - rss) / (rss / 10)


@pytest.fixture(scope="module")
def skewed():
    table = saturation(1.0, 0.05)
    return table, fitted(table, MICHAELIS)


def test_a_profile_is_the_closed_form(skewed):
    table, result = skewed
    profile = result.profile("K")
    assert list(profile) == ["K", "delta", "V"]
    assert np.all(np.diff(profile["K"]) > 0)
    assert min(profile["delta"][[0, -1]]) > stats.f.ppf(0.95, 1, 10)
    expected = [chi_squared(table, K, result.rss) for K in profile["K"]]
    assert profile["delta"] == pytest.approx(expected, abs=0.01)


def test_a_skewed_interval_is_the_profiles(skewed):
    table, result = skewed
    K = result.to_dict()["constants"]["K"]

    def excess(value):
        return chi_squared(table, value, result.rss) - stats.f.ppf(0.95, 1, 10)

    ends = [optimize.brentq(excess, K["value"], far) for far in (0.01, 100)]
    assert K["profiled"] and K["interval"] == pytest.approx(ends, rel=0.01)
    assert "by its profile" in str(result) and "by its profile" in result._repr_html_()


def test_an_ordinary_fit_keeps_its_linear_intervals():
    table = saturation(8, 0.03)
    values, covariance = optimize.curve_fit(lambda S, V, K: V * S / (K + S), *table.values())
    margins = stats.t.ppf(0.975, 10) * np.sqrt(np.diag(covariance))
    report = fitted(table, MICHAELIS).to_dict()
    intervals = [each["interval"] for each in report["constants"].values()]
    assert intervals == pytest.approx(np.column_stack([values - margins, values + margins]), 1e-4)
    assert report["findings"] == report["optima"] == []


def test_a_wide_interval_of_a_linear_law_stays_linear():
    constants = fitted(saturation(0.1, 0.02), "a + b*S").to_dict()["constants"]
    assert constants["a"]["interval"][0] < 0 < constants["a"]["interval"][1]
    assert not any("profiled" in each for each in constants.values())


@pytest.mark.parametrize("seed", [1, 3])
def test_far_below_saturation_only_the_ratio_and_a_lower_limit_are_known(seed):
    table = saturation(0.05, 0.003, seed)
    result = fitted(table, MICHAELIS, bounds=(0, None))
    low, high = result.to_dict()["constants"]["K"]["interval"]
    assert high is None and chi_squared(table, 1e9, result.rss) < stats.f.ppf(0.95, 1, 10)
    # Where the fit has run off to infinity it has one constant in effect, and 11 spare rows.
    spare = 11 if result.constants["K"] > 1e12 else 10
    height = chi_squared(table, low, result.rss) * spare / 10
    assert height == pytest.approx(stats.f.ppf(0.95, 1, spare), 0.03)
    assert "only that it is above" in messages(result, "undetermined_constant")[1]
    (flat,) = messages(result, "flat_direction")
    assert "V/K = " in flat and flat in str(result)


@pytest.mark.parametrize(
    ("formula", "combination", "value"),
    [
        ("k*exp(-E/T)*S", "k*exp(-0.002857*E)", 3),
        ("a*S + b*S*u", "a + b", 3),
        ("a*S*b^u", "a*b", 3),
        ("a*S + b*S*T", "a + 350*b", 3),
    ],
)
def test_a_flat_direction_is_named_by_what_is_determined(formula, combination, value):
    S = np.linspace(1, 2, 12)
    v = 3 * S + 0.001 * np.random.default_rng(0).normal(size=12)
    result = fitted({"S": S, "T": 350 + 0 * S, "u": 1 + 0 * S, "v": v}, formula)
    (message,) = messages(result, "flat_direction")
    said, rest = message.removeprefix("The data determines ").split(" = ")
    assert (said, float(rest.split()[0])) == (combination, pytest.approx(value, 1e-3))


B = "k1/(k2 - k1)*(exp(-k1*t) - exp(-k2*t))"
CHAIN = f"exp(-k1*t) + eB*{B} + 0.3*(1 - exp(-k1*t) - {B})"


@pytest.mark.parametrize("noise", [0, 0.002])
def test_both_optima_of_a_chain_seen_through_one_signal_are_reported(noise, tmp_path):
    t = np.linspace(0.5, 40, 30)
    A = np.exp(-0.3 * t)
    between = 0.3 / (0.1 - 0.3) * (A - np.exp(-0.1 * t))
    y = A + 1.5 * between + 0.3 * (1 - A - between)
    result = fitted({"t": t, "v": y + noise * np.random.default_rng(0).normal(size=30)}, CHAIN)
    (other,) = result.to_dict()["optima"]
    both = sorted(
        [[each[n] for n in ("k1", "k2", "eB")] for each in (result.constants, other["constants"])]
    )
    # With the rates swapped, the amplitude of the fast mode fixes eB.
    swapped = 0.3 + (0.7 + 1.2 * 0.3 / (0.1 - 0.3)) * (0.3 - 0.1) / -0.1
    expected = [[0.1, 0.3, swapped], [0.3, 0.1, 1.5]]
    assert both == pytest.approx(np.array(expected), rel=0.05 if noise else 1e-5)
    result.save(tmp_path / "m.json")
    (message,) = messages(jaxsr.load(tmp_path / "m.json"), "second_optimum")
    assert message in str(result) and "k1 = " in message


@pytest.mark.parametrize(
    ("formula", "law"),
    [
        ("a*exp(-k*t) + b*exp(-m*t)", lambda t: 2 * np.exp(-t) + 0.7 * np.exp(-0.1 * t)),
        ("a*exp(-k*t)*cos(w*t + p)", lambda t: 2 * np.exp(-0.1 * t) * np.cos(1.3 * t + 0.4)),
        ("a*exp(-(t - m)^2/s^2)", lambda t: 2 * np.exp(-((t - 5) ** 2) / 4)),
    ],
)
def test_swapped_terms_signs_and_aliases_are_no_second_optimum(formula, law):
    t = np.arange(25) / 2
    table = {"t": t, "v": law(t) + 0.01 * np.random.default_rng(0).normal(size=25)}
    assert fitted(table, formula).to_dict()["optima"] == []


def test_a_loaded_result_needs_the_table_that_was_fitted(skewed, tmp_path, capsys):
    table, result = skewed
    result.save(tmp_path / "m.json")
    loaded = jaxsr.load(tmp_path / "m.json")
    assert loaded.to_dict() == result.to_dict()
    for name, column in result.profile("V").items():
        assert loaded.profile("V", table)[name] == pytest.approx(column, abs=1e-3)
    for arguments, cause in [
        (("V",), "no rows"),
        (("Km", table), "did you mean 'K'"),
        (("V", saturation(1.0, 0.05, seed=2)), "not the table"),
    ]:
        with pytest.raises(jaxsr.InputError, match=cause):
            loaded.profile(*arguments)

    rows = "".join(f"{S},{v}\n" for S, v in zip(*table.values(), strict=True))
    (tmp_path / "t.csv").write_text("S,v\n" + rows)
    files = [str(tmp_path / name) for name in ("m.json", "t.csv")]
    assert main(["profile", *files, "--constant", "K"]) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    assert (header, len(lines)) == ("K,delta,V", len(result.profile("K")["K"]))


def test_a_loaded_profile_keeps_the_outliers_and_the_sigma():
    table = saturation(8, 0.02)
    table["v"][5] *= 10
    for sigma in (None, np.linspace(0.01, 0.05, 12) + 20 * (np.arange(12) == 5)):
        result = fitted(table, MICHAELIS, sigma=sigma)
        assert result.to_dict()["outliers"] == ([5] if sigma is None else [])
        again = result.compacted().profile("K", table, sigma)
        assert again["K"] == pytest.approx(result.profile("K")["K"], rel=1e-3)
    with pytest.raises(jaxsr.InputError, match="sigma"):
        result.compacted().profile("K", table)


@pytest.mark.parametrize("alias", [4 * np.pi - 1.3, 4 * np.pi + 1.3])
def test_a_discovered_wave_has_the_lowest_frequency_that_fits(alias):
    t = np.arange(25) / 2
    y = 2 * np.cos(1.3 * t) + 0.1 * np.random.default_rng(0).normal(size=25)
    result = jaxsr.discover({"t": t}, y, guesses=f"2*cos({alias}*t)", certify=False)
    between = t[:-1] + 0.25
    assert result.predict({"t": between}) == pytest.approx(2 * np.cos(1.3 * between), abs=0.2)


def test_a_constant_that_has_run_off_to_infinity_is_not_redundant():
    runaway = Formula(spell("c0 x0 * c1 x0 + /"), np.array([2e22, 1e22]))
    assert generic_rank(runaway, np.geomspace(0.001, 0.1, 12)[None]) == 2
