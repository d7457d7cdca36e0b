"""`formula=`: known laws, unknown parts, bounds, and what is said of the constants."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import curve_fit

import jaxsr
from benchmarks.coverage import one_table
from jaxsr.io.formulas import parse
from tests.support import is_exactly, noisy, uniform, values

TABLE = uniform(120, S=(0.1, 5), I=(0.1, 5), T=(300, 400))
RATE = noisy(2.3 * TABLE["S"] / (0.8 + TABLE["S"]), 0.05)
SYMBOLS = {"S": "S", "I": "I", "flow rate": "flow_rate", "rate": "rate"}


def fit(formula, y=RATE, table=TABLE, **options):
    return jaxsr.discover(table, y, formula=formula, **({"certify": False} | options))


@pytest.mark.parametrize("sigma", [None, np.linspace(0.01, 0.2, 120)])
def test_constants_errors_and_correlations_are_scipys(sigma):
    best, covariance = curve_fit(
        lambda S, V, K: V * S / (K + S),
        TABLE["S"],
        RATE,
        sigma=sigma,
        absolute_sigma=sigma is not None,
    )
    report, std = fit("V*S/(K + S)", sigma=sigma).to_dict(), np.sqrt(np.diag(covariance))
    assert list(report["constants"]) == ["V", "K"]
    for constant, value, error in zip(report["constants"].values(), best, std, strict=True):
        assert (constant["value"], constant["std"]) == pytest.approx((value, error), rel=1e-4)
        assert np.ptp(constant["interval"]) == pytest.approx(2 * 1.97 * error, rel=0.01)
        assert constant["determined"]
    assert report["correlations"]["V"]["K"] == pytest.approx(
        covariance[0, 1] / std.prod(), rel=1e-4
    )


def test_puromycin_has_its_published_errors(lab):
    report = jaxsr.discover(
        pd.read_csv(lab / "puromycin_treated.csv"), "rate", formula="Vm*conc/(K + conc)"
    ).to_dict()
    errors = [constant["std"] for constant in report["constants"].values()]
    np.testing.assert_allclose(errors, [6.947, 0.008281], rtol=1e-3)
    assert report["certificate"]["loss"] == pytest.approx(99.62, abs=0.01)


@pytest.mark.parametrize("name", ["MGH10", "Gauss3", "ENSO", "Roszman1", "Bennett5"])
def test_nists_harder_sets_need_no_starting_values(lab, name):
    known = json.loads((lab.parent / "nist" / "certified.json").read_text())[name]
    table = pd.read_csv(lab.parent / "nist" / f"{name}.csv")
    result = fit(known["model"], "y", table, sigma="constant")
    assert result.rss == pytest.approx(known["rss"], rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"loss": "absolute"}, {"sigma": "proportional"}])
def test_the_intervals_cover_the_truth(options):
    rng = np.random.default_rng(0)
    trials = [one_table(rng, rows=40, **options) for _ in range(150)]
    for what in trials[0]:
        assert 0.9 <= np.mean([trial[what] for trial in trials]) <= 0.99, what


@pytest.mark.parametrize(
    ("formula", "kept", "merged"),
    [
        ("a*b*S/(K + S)", ["a", "K"], {"b": 1}),
        ("V*S/(a + b*S)", ["V", "a"], {"b": 1}),
        ("V*S/(K + L + S)", ["V", "K"], {"L": 0}),
        ("V*exp(w)*S/(K + S)", ["V", "K"], {"w": 0}),
    ],
)
def test_redundant_constants_are_merged(formula, kept, merged):
    result = fit(formula)
    assert (list(result.constants), result.to_dict()["merged"]) == (kept, merged)
    assert result.rss == pytest.approx(fit("V*S/(K + S)").rss)


def test_a_constant_that_only_this_table_cannot_determine_is_marked():
    one_temperature = fit("k*exp(-E/T)*S/(K + S)", table=TABLE | {"T": np.full(120, 300.0)})
    report = json.loads(json.dumps(one_temperature.to_dict(), allow_nan=False))
    assert [c["determined"] for c in report["constants"].values()] == [False, False, True]
    assert report["constants"]["E"]["std"] is None
    assert "not determined by this data" in str(one_temperature)
    far_from_saturation = fit("V*S/(K + S)", noisy(TABLE["S"] / (300 + TABLE["S"]), 0.1)).to_dict()
    assert not far_from_saturation["constants"]["K"]["determined"]
    assert fit("a*S/(K + S) + b").to_dict()["constants"]["b"]["determined"]


def test_bounds_hold_and_equal_bounds_fix_a_constant():
    assert fit("V*S/(K + S)", bounds={"K": (1.5, None)}).constants["K"] == 1.5
    fixed = fit("V*S/(K + S)", bounds={"K": (0.8, 0.8)}, certify=True)
    assert fixed.constants == pytest.approx(fit("V*S/(0.8 + S)").constants | {"K": 0.8})
    assert fixed.to_dict()["constants"]["V"]["std"] == pytest.approx(
        fit("V*S/(0.8 + S)").to_dict()["constants"]["V"]["std"]
    )
    assert fixed.certificate.status == "proved"
    found = jaxsr.discover(TABLE, 80 * TABLE["S"], bounds=(-50, 50), max_evaluations=500)
    assert np.abs(list(found.constants.values())).max() <= 50


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("rate = -a*S^2 + I^-1.5", "-1.5*S**2 + I**-1.5"),
        ("a*atan(S)/pi - tanh(I)*1.632", "1.5*atan(S)/pi - tanh(I)*1.632"),
        (
            "a·S² - ln(I) + log10(S) - sinh(S/9)*tan(I/9)",
            "1.5*S**2 - log(I) + log(S)/log(10) - sinh(S/9)*tan(I/9)",
        ),
        ("-a*(S - -2)^(1/3)/(I*S) - abs(I - 2)", "-1.5*(S + 2)**(1/3)/(I*S) - Abs(I - 2)"),
    ],
)
def test_a_formula_means_what_it_says_in_every_export(written, meant):
    y = values(meant, TABLE)
    result = fit(written, "rate", TABLE | {"rate": y})
    assert result.constants == {"a": pytest.approx(1.5)}
    for text in (result.equation, str(result.sympy())):
        np.testing.assert_allclose(values(text, TABLE), y, rtol=1e-9)
    np.testing.assert_allclose(result.predict(TABLE), y, rtol=1e-9)


def test_a_negative_value_is_printed_without_doubled_signs():
    result = fit("a*exp(-k*S) + b*I", 2 * np.exp(0.3 * TABLE["S"]) - 4 * TABLE["I"])
    assert repr(result) == "y = 2·exp(0.3·S) - 4·I"


def test_an_unknown_function_is_found_inside_known_physics():
    law = "3e7*exp(-6000/T)*S/(1 + 0.9*S + 0.4*I)"
    result = fit("k*exp(-E/T)*f(S, I)", noisy(values(law, TABLE)), certify=True)
    assert is_exactly(result, law, TABLE)
    assert len(result.constants) == 4
    assert result.constants["E"] == pytest.approx(6000, rel=0.02)
    assert set(result.to_dict()["functions"]) == {"f"}
    assert result.certificate.status == "proved"


def test_a_function_may_be_used_twice_and_on_an_expression():
    law = "2*(S/I)**2/(1 + 2*(S/I)**2) + T/400"
    result = fit("f(S/I)/(1 + f(S/I)) + T/400", noisy(values(law, TABLE), 0.003))
    assert is_exactly(result, law, TABLE)


def test_two_functions_each_keep_to_their_own_columns():
    law = "2.3*S/(0.8 + S) - 0.1*I**2"
    result = fit("make(S) - use(I)", noisy(values(law, TABLE)))
    functions = result.to_dict()["functions"]
    assert is_exactly(result, law, TABLE)
    assert "I" not in functions["make"]
    assert "S" not in functions["use"]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("V*S/(K + S", "cannot read the formula"),
        ("2 S", r"write products with \*"),
        ("S(1 + K)", "is a column, not a function"),
        ("K(1 + a*S)", "write the product with"),
        ("Exp(S)", "no function named 'Exp'"),
        ("erf(S)", "no function named 'erf'"),
        ("np.exp(S)", "cannot hold 'np.exp"),
        ("S[0] + 'a'", "cannot hold"),
        ("exp(S, I)", "one argument"),
        ("a*rate", "uses the target"),
        ("y = a*S", "left side"),
        ("a*b", "none of the columns"),
        ("a*S*Flow_Rate", "did you mean 'flow_rate'"),
        ("f(S) - f(I)", "same arguments"),
        ("f*f(S)", "both a constant and a function"),
        ("1e999*S", "too large"),
        ("S" + " + S" * 300, "more than 200 parts"),
        ("tan(" * 30 + "S" + ")" * 30, "more than 200 parts"),
    ],
)
def test_a_bad_formula_names_its_cause(formula, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        parse(formula, SYMBOLS, "rate")


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([*"SIaf()+-*/^,.=20 ", "exp", "1e9", "**", "pi", "lambda", "[", "'"]),
        max_size=12,
    )
)
def test_the_parser_gives_a_template_or_an_input_error(words):
    try:
        template, headers = parse("".join(words), SYMBOLS, "rate")
    except jaxsr.InputError:
        return
    assert headers
    assert template.formula.size >= 1


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("a*log(S - 1)", {}, "undefined on 2\\d rows"),
        ("a*S", {"bounds": {"b": (0, 1)}}, "no constant named 'b'"),
        ("a*S", {"features": ["S"]}, "not both"),
        ("sqrt(a*S)", {"bounds": (-2, -1)}, "not finite on every row"),
    ],
)
def test_a_formula_that_cannot_be_fitted_names_its_cause(formula, options, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        fit(formula, **options)
