import numpy as np
import pandas as pd
import pytest

import jaxsr
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.inference.rivals import rivals_among
from tests.support import is_exactly, noisy, uniform, values


def law(words, *constants):
    return Formula(spell(words), np.array(constants, float))


def test_a_rival_is_neither_a_listed_law_with_more_nor_the_same_law_respelt():
    answer = law("c0 x0 * c1 x0 + /", 2, 1)
    others = [
        law("c0 x0 * c1 x0 + / c2 +", 2.1, 1.1, -0.02),
        law("x0 c0 c1 x0 * + /", 0.5, 0.5),
        law("c0 c1 x0 log * +", 1, 0.5),
        law("c0 c1 x0 log * + c2 x0 * +", 1, 0.55, -0.02),
        law("c0 x0 c2 pow * c1 x0 c2 pow + /", 2, 1, 1.05),
        law("c0 x0 ^0.5 *", 0.9),
        law("c0 x0 tanh *", 1.5),
    ]
    X = np.linspace(0.5, 3, 30)[None]
    assert rivals_among(answer, others, [1, 0, 2, 3, 1, 5.9, 6.1], X) == [2, 5]


def test_decisive_data_has_no_rivals_and_needs_no_experiment():
    table = uniform(200, S=(0.1, 10))
    result = jaxsr.discover(table, noisy(2.3 * table["S"] / (0.8 + table["S"])), certify=False)
    assert (result.to_dict()["rivals"], result.next_experiment().separations) == ([], [])


def test_a_narrow_range_has_rivals_which_the_suggested_row_rules_out():
    rng, truth = np.random.default_rng(0), "2.3*S/(0.8 + S)"
    S = rng.uniform(0.8, 1.6, 30)
    table = pd.DataFrame({"S": S, "r": values(truth, {"S": S}) + rng.normal(0, 0.01, 30)})
    result = jaxsr.discover(table, "r", certify=False)
    assert 2 <= len(result.rivals) <= 5
    assert all(0 <= rival.delta <= 6 for rival in result.rivals)
    assert "cannot tell" in str(result)
    plan = result.next_experiment({"S": (0.05, 20)})
    assert min(plan.separations) > 2 * min(result.next_experiment().separations)
    S = np.full(3, plan.conditions["S"])
    more = pd.DataFrame({"S": S, "r": values(truth, {"S": S}) + rng.normal(0, 0.01, 3)})
    table = pd.concat([table, more])
    assert is_exactly(jaxsr.discover(table, "r", certify=False), truth, table)
    with pytest.raises(jaxsr.InputError, match="range of 'S'"):
        result.next_experiment({"S": (2, 1)})


def test_puromycin_has_rivals(lab):
    result = jaxsr.discover(pd.read_csv(lab / "puromycin_treated.csv"), "rate", certify=False)
    assert result.rivals
