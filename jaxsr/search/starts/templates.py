"""First candidates for a search inside a known structure.

The known constants need values before any tree can be judged, so they are fitted with each unknown
function replaced by a constant, by a power law and by a plane.
"""

from itertools import count

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, node, pack
from jaxsr.expressions.template import fill
from jaxsr.fit.multistart import fit_globally
from jaxsr.models.regression import Fitting
from jaxsr.search.archive import Candidate
from jaxsr.search.data import Data, Outer, constant_bounds, noise_weights
from jaxsr.search.finalists import as_candidates, fits_in
from jaxsr.settings import Settings

# What follows a function's first constant for each of its arguments, and the operators it needs.
_FORMS = (("", ()), ("{} c0 pow *", ("pow",)), ("c0 {} * +", ("+",)))
GENERATIONS = 5  # of each multistart fit, as these need only be near


def template_starts(data: Data, settings: Settings, seed: int) -> Candidate | None:
    """The candidates that could be fitted, the simplest first. None without an outer structure."""
    outer = data.outer
    if outer is None:
        return None
    columns = np.vstack([outer.columns, data.X])
    weights = noise_weights(data)[int(data.proportional)]
    fitted = []
    for form, needs in _FORMS:
        bodies = _bodies(form, outer)
        nodes = [each for body in bodies for each in body]
        constants = np.ones(outer.constants + sum(op == CONSTANT for op, _ in nodes))
        start = Formula(pack(nodes), constants)
        if not (fits_in(start, settings) and set(needs) <= set(data.operators)):
            continue
        shifted = [
            [(op, arg + len(outer.columns) * (op == VARIABLE)) for op, arg in body]
            for body in bodies
        ]
        whole = Formula(fill(outer.tree, shifted), constants)
        bounds = constant_bounds(data, settings)[:, : len(constants)]
        fitting = Fitting(whole, columns, data.y, weights, data.absolute, bounds, data.mixing)
        found, _ = fit_globally(fitting, seed, GENERATIONS)
        if np.isfinite(found).all():
            fitted.append(start._replace(constants=found))
    if not fitted:
        raise InputError("the formula is not finite on every row for any constants that were tried")
    return as_candidates(fitted, int(data.proportional), settings)


def _bodies(form: str, outer: Outer) -> list[list[Node]]:
    """Each unknown function in that form, with its constants numbered after the known ones."""
    numbers = count(outer.constants)
    bodies = []
    for reach in outer.reach:
        words = " ".join(["c0", *(form.format(f"x{i}") for i in reach)])
        nodes = map(node, words.split())
        bodies.append([(op, next(numbers) if op == CONSTANT else arg) for op, arg in nodes])
    return bodies
