"""What a fit has found of its random constants, as a result records it."""

from jaxsr.fit.estimate import Estimate
from jaxsr.fit.side_by_side import SideBySide, Solved
from jaxsr.inference.labels import deviation_errors
from jaxsr.inference.uncertainty import Uncertainty
from jaxsr.result.records import Scatter


def scatters_of(
    model: SideBySide, estimate: Estimate[Solved], uncertainty: Uncertainty
) -> dict[str, Scatter]:
    parameters = model.arrow.parameters
    solution = estimate.solution
    if not parameters.deviation.any():
        return {}
    errors = deviation_errors(model, solution, estimate.problem, uncertainty)
    scatters = {}
    for term in parameters.terms:
        name, _, _, relative, typical, scope = parameters.each[term.constant]
        if term.deviation and scope:
            unit = 1 if relative else typical
            deviations = (unit * solution.point[term.entries]).tolist()
            scatters[name] = Scatter(
                column=scope.column,
                std=float(unit * solution.scatter[term.constant]),
                relative=relative,
                deviations=dict(zip(scope.labels, deviations, strict=True)),
                errors=unit * errors[term.constant],
            )
    return scatters
