"""The paper's Eq. 10: a candidate's constants fitted to global optimality before it is scored."""

import numpy as np

from jaxsr.certify import proof
from jaxsr.discovery.templates import all_bounds, nothing_known, written
from jaxsr.expressions.postfix import Formula, used_constants
from jaxsr.expressions.tidy import expanded
from jaxsr.fit.multistart import fit_globally
from jaxsr.fit.redundancy import generic_rank
from jaxsr.models.regression import Fitting
from jaxsr.options import Options
from jaxsr.search.data import Data, noise_weights


def fit_and_prove(data: Data, options: Options, found: Formula) -> Formula:
    """The candidate at its best. It is tidied, as no proof closes while constants are redundant."""
    weights = noise_weights(data)[int(data.proportional)]

    def fitting_of(formula: Formula) -> Fitting:
        bounds = all_bounds(formula, np.empty((2, 0)), data.bounds)
        return Fitting(formula, data.X, data.y, weights, data.absolute, bounds)

    if not len((formula := used_constants(found)).constants):
        return formula
    constants, _ = fit_globally(fitting_of(formula), options.seed, generations=1)
    if np.isnan(constants).any():
        return formula
    formula = written(
        nothing_known(len(data.X)), data.bounds, formula._replace(constants=constants)
    )[0]
    # A polynomial whose coefficients are all its own to choose is linear in them.
    linear, (low, high) = expanded(formula), data.bounds
    free = len(linear.constants) == generic_rank(formula, data.X)
    if free and np.all((low <= linear.constants) & (linear.constants <= high)):
        formula = linear
    if not options.proof_seconds:
        return formula
    names = list(map(str, range(len(formula.constants))))
    constants, _ = proof.certify(fitting_of(formula), names, options.proof_seconds, options.solver)
    return formula._replace(constants=constants)
