"""Fits and proofs where offsets and scales use up most of float64, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import linprog

import jaxsr
from jaxsr.certify.certificate import Certificate, combined
from jaxsr.certify.proof import certify
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.fit.multistart import polish
from jaxsr.fit.redundancy import generic_rank
from jaxsr.models.regression import Fitting

AMPLE = 300  # seconds, so that no outcome depends on the machine's speed
NAMES = "abcdeg"
# The rows, the polynomial's degree, and whether float64 evaluates its loss to within the gap.
DESIGNS = {
    "seconds since 1970": (1.7e9 + 60.0 * np.arange(20), 2, False),
    "spreadsheet dates": (45000.0 + np.arange(30), 3, True),
    "years": (2000.0 + np.arange(21), 4, True),
}


def polynomial(x, degree):
    """The formula's text, and a target that needs its every term."""
    t = (x - x.mean()) / np.ptp(x) * 2
    y = 1 + 0.5 * t + t**degree + 0.02 * np.random.default_rng(0).normal(size=len(x))
    return " + ".join(["a", *(f"{NAMES[k]}*x^{k}" for k in range(1, degree + 1))]), y


def exact_fit(x, y, degree):
    """The least-squares constants, their standard errors and the mean loss, in fractions."""
    design = sp.Matrix([[Fraction(value) ** k for k in range(degree + 1)] for value in x])
    target = sp.Matrix([Fraction(value) for value in y])
    inverse = (design.T * design).inv()
    constants = inverse * design.T * target
    rss = float(sum(r**2 for r in design * constants - target))
    std = np.sqrt(np.array(inverse.diagonal(), float)[0] * rss / (len(x) - degree - 1))
    return np.array(constants, float)[:, 0], std, rss / len(x)


@pytest.mark.parametrize("bounds", [None, (-1e15, 1e15)])
@pytest.mark.parametrize("design", DESIGNS)
def test_a_polynomial_far_from_zero_gets_its_least_squares_fit_and_a_true_bound(design, bounds):
    x, degree, provable = DESIGNS[design]
    formula, y = polynomial(x, degree)
    constants, std, loss = exact_fit(x, y, degree)
    result = jaxsr.discover(
        {"x": x}, y, formula=formula, bounds=bounds, sigma=np.ones(len(x)), certify=AMPLE
    )
    report, proof = result.to_dict(), result.certificate
    assert not report.get("merged")
    assert np.all(np.abs(list(result.constants.values()) - constants) < 0.3 * std)
    assert result.rss / len(x) == pytest.approx(loss, rel=0.002 if provable else 0.1)
    level = np.sqrt(loss * len(x) / (len(x) - degree - 1))
    errors = [constant["std"] * level for constant in report["constants"].values()]
    np.testing.assert_allclose(errors, std, rtol=0.02)
    assert 0 < proof.lower_bound <= loss
    assert proof.status == ("proved" if provable else "open")
    assert provable or "rounding" in proof.reason
    low, high = np.transpose(list(proof.box.values()))
    assert np.all((low < constants) & (constants < high))


def test_absolute_loss_reaches_its_optimum_on_such_a_polynomial():
    x, degree, _ = DESIGNS["years"]
    formula, y = polynomial(x, degree)
    slack = np.eye(len(x))
    optimum = linprog(
        [0] * 5 + [1 / len(x)] * 2 * len(x),
        A_eq=np.hstack([np.vander((x - 2010) / 10, 5), slack, -slack]),
        b_eq=y,
        bounds=[(None, None)] * 5 + [(0, None)] * 2 * len(x),
    ).fun
    result = jaxsr.discover({"x": x}, y, formula=formula, loss="absolute", certify=AMPLE)
    assert result.certificate.loss == pytest.approx(optimum, rel=2e-3)
    assert 0.9 * optimum < result.certificate.lower_bound <= optimum


def test_a_bound_of_the_users_holds_on_such_a_polynomial():
    x, degree, _ = DESIGNS["years"]
    formula, y = polynomial(x, degree)
    top = 2.0**-14
    _, _, loss = exact_fit(x, y - top * (x - 2010) ** 4, 3)
    result = jaxsr.discover(
        {"x": x}, y, formula=formula, bounds={"e": (None, top)}, sigma=np.ones(21), certify=AMPLE
    )
    assert top * (1 - 1e-12) <= result.constants["e"] <= top
    assert result.certificate.loss == pytest.approx(loss, rel=1e-3)
    assert 0.99 * loss < result.certificate.lower_bound <= loss


def test_a_nonlinear_term_is_fitted_beside_such_a_polynomial():
    x, z = 45000.0 + np.arange(30), np.random.default_rng(1).uniform(0, 5, 30)
    formula, y = polynomial(x, 3)
    y = y + 3 * np.exp(-0.7 * z)
    far, near = (
        jaxsr.discover({"x": x, "z": z}, y, formula=f"{formula} + g*exp(-k*z)", certify=False)
        for x in (x, x - 45000)
    )
    assert far.rss == pytest.approx(near.rss, rel=0.005)
    assert far.constants["k"] == pytest.approx(near.constants["k"], rel=0.005)


def test_terms_that_float64_cannot_tell_apart_are_never_proved():
    x = 1e12 + np.arange(20.0)
    y = (x - x.mean()) ** 2 / 100 + 0.02 * np.random.default_rng(0).normal(size=20)
    proof = jaxsr.discover({"x": x}, y, formula="a + b*x + c*x^2", certify=AMPLE).certificate
    assert proof.status == "open"
    assert "cannot tell" in proof.reason


def test_a_narrow_peak_far_from_zero_loses_no_constant():
    x = 1e6 + np.linspace(-3, 3, 30)
    formula = Formula(spell("c0 c1 x0 c2 - ^2 * exp *"), np.array([2, -1, 1e6]))
    assert generic_rank(formula, x[None]) == 3


@pytest.mark.parametrize(
    ("baseline", "formula"),
    [
        (lambda x: 1e7, "a + b*sin(w*x)"),
        (lambda x: 1e7, "1e7 + b*sin(w*x + p)"),
        (lambda x: 1e7 * x, "a*x + b*sin(w*x)"),
        (lambda x: 0, "b*sin(w*x)"),
    ],
)
def test_a_small_fast_wave_is_found_on_any_baseline(baseline, formula):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 40)
    y = baseline(x) + 0.005 * np.sin(150 * x) + 0.0002 * rng.normal(size=40)
    result = jaxsr.discover({"x": x}, y, formula=formula, certify=1e-9)
    assert result.constants["w"] == pytest.approx(150, abs=0.02)
    assert result.certificate.tolerance is None


@pytest.mark.parametrize(("words", "count"), [("c0", 1), ("c0 c1 c2 x0 * sin * +", 3)])
def test_a_misfit_is_not_exact_because_of_an_offset(words, count, x64):
    x = np.random.default_rng(0).uniform(0, 10, 40)
    y = 9192631770 + 2 * np.sin(7.3 * x) + 0.06 * np.random.default_rng(1).normal(size=40)
    formula = Formula(spell(words), np.array([y.mean(), 0.1, 1])[:count])
    fitting = Fitting(formula, x[None], y, np.ones(40), False, np.outer([-1e11, 1e11], [1] * count))
    assert certify(fitting, NAMES[:count], 1e-9)[1].tolerance is None


def test_data_written_to_ten_digits_is_exact():
    x = np.linspace(1, 5, 20)
    y = [float(f"{value:.10g}") for value in 2.3 * x / (0.8 + x)]
    proof = jaxsr.discover({"x": x}, y, formula="a*x/(b + x)").certificate
    assert proof.status == "proved"
    assert proof.loss <= proof.tolerance


def test_exact_data_on_an_offset_is_still_exact():
    x = np.linspace(0, 5, 30)
    result = jaxsr.discover({"x": x}, 1e9 + 2 * np.exp(-0.7 * x), formula="a + b*exp(-k*x)")
    assert result.certificate.status == "proved"
    assert result.certificate.loss <= result.certificate.tolerance < 1e-11


@pytest.mark.parametrize("scale", [1e-10, 1e12])
@pytest.mark.parametrize("words", ["c0 x0 + log", "c0 x0 + ^-1", "c0 x0 + ^-0.5"])
def test_scips_bound_is_true_at_any_scale(words, scale, x64):
    rng = np.random.default_rng(0)
    X = scale * rng.uniform(0.5, 3, (1, 8))
    law = Formula(spell(words), np.array([scale]))
    y = law(X, 8) + 0.02 * np.std(law(X, 8)) * rng.normal(size=8)
    box = np.array([[-0.4 * scale], [50 * max(scale, 1)]])
    fitting = Fitting(law, X, y, np.ones(8), False, box)
    constants, proof = certify(fitting.at(box[1] / 100), "K", 0.5, "scip")
    assert proof.lower_bound <= fitting.loss(polish(fitting, law.constants[None]))
    assert proof.status == "open" or constants == pytest.approx([scale], rel=0.1)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scip_proves_a_law_in_any_units(scale):
    x = scale * np.linspace(0.5, 3, 8)
    y = np.log(scale + x) + 0.01 * np.random.default_rng(0).normal(size=8)
    options = {"bounds": (0, 50 * scale), "solver": "scip", "certify": AMPLE}
    assert (
        jaxsr.discover({"x": x}, y, formula="log(K + x)", **options).certificate.status == "proved"
    )


def test_the_box_grows_to_hold_better_constants_that_turn_up(x64):
    x = np.linspace(0.5, 3, 20)
    y = 1e4 * np.exp(-6 * x) * (1 + 0.01 * np.random.default_rng(0).normal(size=20))
    formula = Formula(spell("c0 c1 x0 * exp *"), np.array([1.0, 1.0]))
    fitting = Fitting(formula, x[None], y, np.ones(20), False, np.outer([-np.inf, np.inf], [1, 1]))
    constants, proof = certify(fitting, "ak", AMPLE)
    np.testing.assert_allclose(constants, [1e4, -6], rtol=0.1)
    assert proof.status == "proved"
    assert proof.box["a"][1] > constants[0]


def test_a_box_holds_the_reported_constants_or_there_is_no_proof(x64):
    x = np.linspace(1, 2, 9)
    formula = Formula(spell("c0 x0 *"), np.array([1.0]))
    fitting = Fitting(formula, x[None], x**2, np.ones(9), False, np.array([[-np.inf], [np.inf]]))
    _, proof = certify(fitting, "a", AMPLE, reported=np.array([1e4]))
    assert proof.covering({"a": 1e4}).status == "proved"
    assert proof.covering({"a": 1e9}).status == "open"
    bounded = fitting._replace(bounds=np.array([[0.0], [5.0]]))
    _, outside = certify(bounded, "b", AMPLE, reported=np.array([1e4]))
    assert (outside.status, outside.gap <= 0.01) == ("open", True)
    assert combined([(proof, 1), (outside, 1)]).status == "open"
    assert Certificate("skipped").covering({}).status == "skipped"
