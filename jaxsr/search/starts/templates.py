"""First candidates for a search inside a known structure.

The known constants need values before any tree can be judged, so they are fitted with each unknown
function replaced by a constant, by a power law and by a plane.
"""

from typing import Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, node, pack, stack
from jaxsr.expressions.template import fill
from jaxsr.fit.multistart import fit_globally
from jaxsr.models.regression import Fitting
from jaxsr.search.archive import Candidate
from jaxsr.search.data import Data, constant_bounds, noise_weights
from jaxsr.settings import Settings

# What follows a function's first constant for each of its arguments, and the operators it needs.
_FORMS = (("", ()), ("{} c0 pow *", ("pow",)), ("c0 {} * +", ("+",)))


def stand_ins(data: Data, settings: Settings, seed: int) -> Candidate:
    """The candidates that could be fitted, the simplest first."""
    assert data.outer is not None
    outer, trees, values = data.outer, [], []
    columns = np.vstack([outer.columns, data.X])
    weights = noise_weights(data)[int(data.proportional)]
    for form, needs in _FORMS:
        count, bodies = outer.constants, []
        for reach in outer.reach:
            words = " ".join(["c0", *(form.format(f"x{i}") for i in reach)])
            body = []
            for op, arg in map(node, words.split()):
                body.append((op, count if op == CONSTANT else arg))
                count += op == CONSTANT
            bodies.append(body)
        forest = [n for body in bodies for n in body]
        if (
            count > settings.constants
            or len(forest) > settings.nodes
            or not set(needs) <= set(data.operators)
        ):
            continue
        past = [
            [(op, arg + len(outer.columns) * (op == VARIABLE)) for op, arg in body]
            for body in bodies
        ]
        whole = Formula(fill(outer.tree, past), np.ones(count))
        bounds = constant_bounds(data, settings)[:, :count]
        found, _ = fit_globally(
            Fitting(whole, columns, data.y, weights, data.absolute, bounds, data.mixing), seed, 5
        )
        if np.isfinite(found).all():
            trees.append(pack(forest, settings.nodes))
            values.append(np.pad(found, (0, settings.constants - count)))
    if not trees:
        raise InputError("the formula is not finite on every row for any constants that were tried")
    rest: Any = np.array(values), np.full(len(trees), data.proportional, np.int32)
    return Candidate(stack(trees), *rest)
