import numpy as np

import jaxsr
from jaxsr.expressions.postfix import Formula, pack, spell
from jaxsr.search.products.groups import power_group, sums
from tests.support import is_exactly, noisy, uniform, values

TABLE = uniform(200, **dict.fromkeys("abcde", (1, 3)))
X = np.array(list(TABLE.values()))
a, b, c, d, e = X
LEVEL = Formula(spell("c0"), np.array([8.0]))


def computed(columns):
    return [Formula(pack(column), np.empty(0))(X, 200) for column in columns]


def test_the_product_inside_a_function_and_the_one_outside_are_found():
    inside, outside = computed(power_group(X, noisy(e**2 * (2 + np.sin(2 * a * c / d))), LEVEL))
    np.testing.assert_allclose([inside, outside], [a * c / d, e**2])


def test_no_group_is_offered_where_a_formula_explains_far_more():
    law = Formula(spell("x0 x1 * x2 x3 * sin + x4 +"), np.empty(0))
    assert power_group(X, noisy(law(X, 200)), law) is None


def test_columns_that_enter_as_sums_or_differences_are_paired():
    close = Formula(spell("x0 c0 x3 * - ^2 x1 * x2 x4 + log +"), np.array([1.02]))
    np.testing.assert_allclose(computed(sums(X, close(X, 200), close)), [c + e, a - d, b])


def test_a_wave_in_a_product_of_four_columns_is_discovered():
    law = "1.4*e*sin(2.2*a*b/(c*d))"
    assert is_exactly(jaxsr.discover(TABLE, noisy(values(law, TABLE)), certify=False), law, TABLE)
