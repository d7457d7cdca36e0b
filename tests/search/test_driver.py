"""The search on the host: the rows that it looks at, and its continuation on other data."""

import numpy as np
import pytest

import jaxsr
from jaxsr.models.blocks import BLOCK, SEARCH_ROWS, screening_order
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_of
from jaxsr.search.sampling import joined, missed_rows, sample_rows
from jaxsr.settings import Settings
from tests.support import is_exactly, noisy, uniform, values

LAW = "2*x/(1 + x) + 3*z*x"


def leader(search):
    return formula_of(search.archive.entries, 0)


def test_rows_in_which_a_column_differs_rarely_are_sampled_from_every_such_column():
    X = np.random.default_rng(0).uniform(1, 2, (3, 100_000))
    np.testing.assert_array_equal(sample_rows(X, 0), screening_order(X, 0, SEARCH_ROWS))
    X[1, 20:] = 0
    X[2, :-3000] = 7
    sample = sample_rows(X, 0)
    assert len(set(sample)) == len(sample) == SEARCH_ROWS
    assert set(range(20)) <= set(sample[:BLOCK])
    assert np.sum(X[2, sample[:BLOCK]] != 7) >= 20


def test_only_rows_far_beyond_the_noise_are_missed():
    errors, sample = np.random.default_rng(0).normal(size=10**6), np.arange(SEARCH_ROWS)
    assert not len(missed_rows(errors, 100.0, sample))
    errors[[5, 9000, 9001, 9002]] = 50, -10, np.nan, 20
    assert missed_rows(errors, 100.0, sample).tolist() == [9001, 9002, 9000]
    assert missed_rows(1e-15 * errors, 100.0, sample).tolist() == [9001]
    assert joined(sample, np.array([9001, 5])).tolist()[:4] == [9001, 5, 0, 1]


@pytest.mark.parametrize("jitter", [0, 1e-4], ids=["zero", "nearly zero"])
def test_a_term_that_acts_on_twenty_rows_of_a_long_table_is_found(jitter):
    rng, table = np.random.default_rng(1), uniform(100_000, x=(0.1, 5), z=(0, jitter))
    table["z"][rng.choice(100_000, 20, replace=False)] = rng.uniform(0.5, 2, 20)
    y = values(LAW, table) + rng.normal(0, 0.02, 100_000)
    assert is_exactly(jaxsr.discover(table, y, certify=False), LAW, table)


@pytest.mark.parametrize("again", [False, True], ids=["rounds", "starts and further searches"])
def test_a_search_continues_without_the_rows_that_misled_it(again):
    X = np.random.default_rng(0).uniform(0.1, 5, (2, 300))
    law = 3 * X[0] / (1 + 2 * X[0] + X[1])
    y = noisy(law)
    y[:3] *= 100
    search = Search(Data(X, y), Settings(), 0).run()
    assert search.rows_searched == 300
    spent = search.evaluations
    search.continue_on(Data(X[:, 3:], y[3:]), 0.5, starts=again, further=again)
    assert (search.stopped, search.rows_searched) == ("converged", 297)
    assert search.evaluations > spent
    np.testing.assert_allclose(leader(search)(X, 300), law, atol=0.01 * law.std())


def test_a_search_at_its_limit_is_only_refitted_to_new_weights():
    X = np.linspace(1, 5, 40)[None]
    y = 2 * X[0] + np.arange(40) % 2
    search = Search(Data(X, y), Settings(), 0, max_evaluations=20).run()
    search.continue_on(Data(X, y, np.where(np.arange(40) % 2, 1e3, 1e-3)), 1, starts=True)
    assert (search.stopped, search.evaluations) == ("max_evaluations", 20)
    np.testing.assert_allclose(leader(search)(X, 40), 2 * X[0], atol=1e-3)
