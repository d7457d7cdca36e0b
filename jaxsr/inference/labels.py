"""The errors of constants that scatter at random between labels."""

import numpy as np
from scipy import sparse

from jaxsr.fit.side_by_side import SideBySide, Solved
from jaxsr.inference.uncertainty import LEVEL, Uncertainty, quantile
from jaxsr.models.likelihood import LeastSquares
from jaxsr.models.parameters import Parameters, Term


def for_few_labels(uncertainty: Uncertainty, parameters: Parameters) -> Uncertainty:
    """A random constant's error rests on its scatter, which only its labels tell of."""
    margin = uncertainty.margin.copy()
    for entry, place in enumerate(parameters.constant[: parameters.reported]):
        scope = parameters.each[place].scope
        if scope and scope.kind == "random":
            factor = quantile(len(scope.labels) - 1, LEVEL)
            margin[entry] = max(margin[entry], factor * uncertainty.std[entry])
    return uncertainty._replace(margin=margin)


def deviation_errors(
    model: SideBySide, solution: Solved, problem: LeastSquares, uncertainty: Uncertainty
) -> dict[int, np.ndarray]:
    """For each random constant, its deviations' errors as rows of a square root of a covariance.

    The first columns are those of `uncertainty.spread`, as the deviations follow the reported
    constants. Then each random constant has one, for what a label's own readings leave open.
    """
    parameters = model.arrow.parameters
    experiments = model.arrow.experiments
    point = solution.point[None]
    values = parameters.values(point)
    layers = np.nan_to_num(model.predict(values)[0, :, 1:]) * problem.weights[:, None]

    def derivative(term: Term) -> np.ndarray:
        """Of each weighted prediction, in a step of its own entry of that term."""
        return layers[:, term.constant] * parameters.derivative(term, point, values)[0, experiments]

    steps = uncertainty.spread / parameters.units(solution.point)[: parameters.reported, None]
    moves = np.zeros((len(experiments), len(steps)))
    for term in parameters.terms:
        if term.entries[0] < parameters.reported:
            moves += derivative(term)[:, None] * steps[term.entries[term.label_of[experiments]]]

    random = [term for term in parameters.terms if term.deviation]
    errors = {
        term.constant: np.zeros((len(term.entries), len(steps) + len(random))) for term in random
    }
    for first, term in enumerate(random):
        alike = [
            k for k, other in enumerate(random) if np.array_equal(other.label_of, term.label_of)
        ]
        if alike[0] < first:
            continue
        own = np.column_stack([derivative(random[k]) for k in alike])
        totals = _totals(term.label_of[experiments], len(term.entries))
        precision = solution.precision[[random[k].entries[0] for k in alike]]
        variance = precision[0] * solution.scatter[term.constant] ** 2  # of the weighted noise
        squares = np.stack([totals @ (own * column[:, None]) for column in own.T], axis=1)
        inverse = np.linalg.pinv(squares + np.diag(precision), hermitian=True)
        follow = -inverse @ np.stack(
            [totals @ (moves * column[:, None]) for column in own.T], axis=1
        )
        sizes, axes = np.linalg.eigh(variance * inverse)
        left_open = axes * np.sqrt(np.maximum(sizes, 0))[:, None]
        for row, k in enumerate(alike):
            errors[random[k].constant][:, : len(steps)] = follow[:, row]
            errors[random[k].constant][:, len(steps) + np.array(alike)] = left_open[:, row]
    return errors


def _totals(label_of: np.ndarray, labels: int) -> sparse.csr_array:
    """The matrix that sums the observations of each label."""
    count = len(label_of)
    return sparse.csr_array((np.ones(count), (label_of, np.arange(count))), (labels, count))
