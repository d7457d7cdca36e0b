import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsr
from jaxsr.runtime import compiled
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_of
from tests.support import is_exactly, noisy, uniform, values

TABLE = uniform(200, A=(0.1, 5), B=(0.1, 5))
LAW = "3.4*A*B/(1 + 1.1*A + 0.6*B)**2"
RATE = noisy(values(LAW, TABLE))


@pytest.fixture(scope="module")
def result():
    return jaxsr.discover(TABLE | {"rate": RATE}, "rate")


def test_a_rate_law_is_found_and_reported_consistently(result):
    report = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert is_exactly(result, LAW, TABLE)
    assert (report["noise"], report["stopped"]) == ("constant", "converged")
    assert report["certificate"]["status"] == "proved"
    residuals = values(report["equations"]["rate"], TABLE) - RATE
    assert report["rss"] == pytest.approx(residuals @ residuals)
    assert report["mae"] == pytest.approx(np.abs(residuals).mean())
    found = [constant["value"] for constant in report["constants"].values()]
    np.testing.assert_allclose(found, [3.4, 1.1, 0.6], rtol=0.03)


def test_the_front_improves_with_size_and_holds_the_answer(result):
    front = result.to_dict()["front"]
    assert len(front) > 3
    assert np.all(np.diff([entry["size"] for entry in front]) > 0)
    assert np.all(np.diff([entry["rss"] for entry in front]) < 0)
    assert result.equation in [entry["equations"]["rate"] for entry in front]
    for entry in front:
        residuals = values(entry["equations"]["rate"], TABLE) - RATE
        assert entry["rss"] == pytest.approx(residuals @ residuals)


def test_predict_takes_names_in_any_order_or_an_array(result):
    expected = values(result.equation, TABLE)
    for table in (pd.DataFrame(TABLE)[["B", "A"]], np.column_stack([TABLE["A"], TABLE["B"]])):
        np.testing.assert_allclose(result.predict(table), expected)
    with pytest.raises(jaxsr.InputError, match="no column named 'B'"):
        result.predict({"A": [1.0]})
    with pytest.raises(jaxsr.InputError, match="has 3 columns"):
        result.predict(np.ones((2, 3)))


@pytest.mark.parametrize("limit", [1, 7, 50, 333])
def test_the_limit_on_evaluations_is_met_exactly(limit):
    found = jaxsr.discover(TABLE, RATE, max_evaluations=limit, settings=jaxsr.Settings(patience=99))
    assert (found.evaluations, found.stopped) == (limit, "max_evaluations")


def test_the_time_limit_is_read_off_the_clock(monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(compiled, "monotonic", lambda: next(clock))
    statuses = []
    found = Search(
        Data(np.array(list(TABLE.values())), RATE), jaxsr.Settings(), 0, 3.5, None, statuses.append
    ).run()
    assert found.stopped == "time_limit"
    assert len([status for status in statuses if status]) == 3


def test_an_interrupt_gives_the_best_so_far():
    def interrupt(status):
        if status and status.evaluations > 600:
            raise KeyboardInterrupt

    X = np.array(list(TABLE.values()))
    found = Search(Data(X, RATE), jaxsr.Settings(), 0, watch=interrupt).run()
    assert found.stopped == "interrupted"
    assert np.std(formula_of(found.archive.entries, 0)(X, 200) - RATE) < 0.3 * RATE.std()


def test_other_tables_and_options_compile_nothing(result, caplog):
    stages = len(compiled._STAGES)
    with jax.log_compiles():
        for rows, columns in ((7, 1), (900, 12)):
            X = np.random.default_rng(0).uniform(1, 2, (rows, columns))
            jaxsr.discover(X, X[:, 0] ** 2, seed=3, operators=["+", "*"], sigma="proportional")
    assert len(compiled._STAGES) == stages
    assert "Compiling" not in caplog.text
    assert not jax.config.jax_enable_x64


def test_only_the_operators_asked_for_are_used():
    found = jaxsr.discover(TABLE, RATE, operators=["+", "-", "*"], max_evaluations=2000)
    assert all(
        set(entry["equations"]["y"]) <= set("AB0123456789.e+-*() ")
        for entry in found.to_dict()["front"]
    )


def test_an_operator_on_request_is_found():
    y = noisy(1.7 * np.tanh(0.6 * TABLE["A"]) * TABLE["B"])
    found = jaxsr.discover(TABLE, y, operators=["+", "*", "/", "tanh"])
    assert is_exactly(found, "1.7*tanh(0.6*A)*B", TABLE)


def test_absolute_loss_sees_through_outliers():
    law = "2.3*A/(0.8 + A)"
    y = noisy(values(law, TABLE)) + 3.0 * (np.arange(200) % 20 == 0)
    found = jaxsr.discover(TABLE, y, loss="absolute")
    assert is_exactly(found, law, TABLE)
    np.testing.assert_allclose(list(found.constants.values()), [2.3, 0.8], rtol=0.01)


def test_each_rows_sigma_weighs_it():
    sigma = np.where(np.arange(200) % 2, 0.01, 5.0)
    y = 2 * TABLE["A"] + sigma * np.random.default_rng(2).normal(size=200)
    found = jaxsr.discover(TABLE, y, sigma=sigma)
    weighted = TABLE["A"] / sigma**2
    assert found.noise == "given"
    assert found.constants == {"c1": pytest.approx(weighted @ y / (weighted @ TABLE["A"]))}


def test_a_law_is_found_among_twenty_four_columns():
    table = uniform(200, **{f"v{i}": (0.1, 5) for i in range(24)})
    law = "0.45*v21*v5/(1.2 + v21)"
    assert is_exactly(jaxsr.discover(table, noisy(values(law, table))), law, table)


def test_a_large_table_is_fitted_on_all_its_rows_and_shows_a_faint_term():
    table = uniform(30_000, A=(0.1, 5), B=(0.1, 5))
    y = noisy(2 * table["A"] + 0.03 * table["B"] ** 2, share=0.3)
    found = jaxsr.discover(table, y)
    expected = np.linalg.lstsq(np.column_stack([table["A"], table["B"] ** 2]), y)[0]
    np.testing.assert_allclose(list(found.constants.values()), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"seed": -1}, "seed must be"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"time_limit": float("nan")}, "time_limit must be"),
        ({"max_evaluations": 2.5}, "max_evaluations must be"),
        ({"loss": "huber"}, "loss must be"),
        ({"bounds": (3, 1)}, "lower <= upper"),
        ({"bounds": {"K": (0, 1)}}, "only a formula's own constants"),
        ({"solver": "nonesuch"}, "'nonesuch' is not installed"),
        ({"certify": "yes"}, "certify must be"),
        ({"operators": ["*", "exq"]}, "did you mean 'exp'"),
        ({"operators": ["+"]}, "must include '\\*'"),
        ({"sigma": "proportionl"}, "did you mean 'proportional'"),
    ],
)
def test_a_bad_option_names_its_cause(option, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.discover(TABLE, RATE, **option)


def test_importing_and_asking_for_help_load_nothing_heavy():
    program = (
        "import sys, contextlib, jaxsr, jaxsr.cli\n"
        "with contextlib.suppress(SystemExit): jaxsr.cli.main(['fit', '--help'])\n"
        "assert not {'jax', 'numpy', 'pandas', 'sympy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
