import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsr
from tests.support import noisy, uniform


@parametrize_with_checks([jaxsr.SymbolicRegressor(max_evaluations=150, certify=False)])
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_keeps_names_and_predicts_with_any_formula_of_the_front():
    X = pd.DataFrame(uniform(80, conc=(0.1, 9), other=(0, 1)))
    y = pd.Series(noisy(2.3 * X["conc"] / (0.8 + X["conc"])), name="rate")
    model = jaxsr.SymbolicRegressor().fit(X, y)
    assert model.feature_names_in_.tolist() == ["conc", "other"]
    assert model.result_.to_dict() == jaxsr.discover(X, y).to_dict()
    assert model.equations_["chosen"].sum() == 1 < len(model.equations_)
    for index, rss in model.equations_["rss"].items():
        assert np.sum((model.predict(X, index=index) - y) ** 2) == pytest.approx(rss)


def test_weights_are_relative():
    x, weights = uniform(30, x=(1, 2), w=(0.1, 5)).values()
    y = noisy(3 * x, 0.5)
    slope = np.sum(weights * x * y) / np.sum(weights * x * x)
    error = np.sqrt(np.sum(weights * (y - slope * x) ** 2) / 29 / np.sum(weights * x * x))
    model = jaxsr.SymbolicRegressor(formula="a*x0").fit(x[:, None], y, 1000 * weights)
    found = model.result_.to_dict()["constants"]["a"]
    assert (found["value"], found["std"]) == pytest.approx((slope, error))
