"""A process with something in the place of each unknown function, fitted and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsr.data.observations import MEASURED
from jaxsr.discovery.conclusion import Equations
from jaxsr.discovery.templates import all_bounds
from jaxsr.errors import InputError, SimulationError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, rewrite
from jaxsr.fit.estimate import Estimate
from jaxsr.fit.global_search import THOROUGH, Thoroughness
from jaxsr.fit.process_fit import ProcessFit
from jaxsr.fit.side_by_side import Solved
from jaxsr.io.processes import ProcessTable
from jaxsr.models.likelihood import likelihood_of
from jaxsr.models.linear import Linear
from jaxsr.options import Bounds, Options
from jaxsr.runtime.compiled import clock


@dataclass
class Candidate:
    table: ProcessTable
    fit: ProcessFit
    formula: Formula  # the whole process, with one constant for each of the template's
    bodies: Sequence[Formula]  # of the unknown functions, over those constants
    estimate: Estimate[Solved]
    cost: float = 0.0  # of the bodies, on the scale of chi-squared
    misfit: float = 0.0
    others: Sequence[np.ndarray] = ()  # the points of separate optima that fit alike
    starts: int = 1
    agreed: int = 1

    @property
    def score(self) -> float:
        return self.misfit + self.cost

    @property
    def point(self) -> np.ndarray:
        return self.estimate.solution.point

    @property
    def rss(self) -> float:
        observations = self.table.dataset.observations
        counted = (observations.censored == MEASURED) & ~self.estimate.errors.outliers
        return float(np.sum((self.estimate.solution.predicted - observations.value)[counted] ** 2))

    @property
    def varied(self) -> list[int]:
        """The constants that have a value for each label."""
        return sorted(place for place, scope in self.table.scopes.items() if scope.kind == "vary")

    @cached_property
    def equations(self) -> Equations:
        """As they are reported: a varied constant is a column, which follows the inputs."""
        parameters = self.fit.parameters
        template = self.table.template
        named = parameters.constant[: parameters.reported] < len(template.names)
        template = template._replace(names=tuple(parameters.names[: named.sum()]))
        bounds = parameters.bounds[:, : parameters.reported]
        return Equations(
            self._reported(self.formula), [*map(self._reported, self.bodies)], bounds, template
        )

    @cached_property
    def states(self) -> np.ndarray:
        """At each node, as (nodes, states)."""
        return self.fit.states(self.point)

    def linear(self) -> Linear:
        return self.fit.model().linear(self.estimate.solution, self.estimate.problem)

    def points(self) -> np.ndarray:
        """The reported equations' columns at each node, as (columns, nodes)."""
        design = self.table.design
        varied = self.fit.parameters.values(self.point[None])[0][:, self.varied]
        per_run = np.hstack([varied, design.start_values])[design.run]
        return np.hstack([self.states, design.inputs[:, :, 0], per_run]).T

    def _reported(self, formula: Formula) -> Formula:
        parameters = self.fit.parameters
        symbols = len(self.table.symbols)
        varied = self.varied
        entries = parameters.constant.tolist()

        def change(op: int, arg: int, _: object) -> list[Node] | None:
            if op == VARIABLE and arg >= symbols:
                return [(op, arg + len(varied))]
            if op != CONSTANT:
                return None
            return [
                (VARIABLE, symbols + varied.index(arg))
                if arg in varied
                else (op, entries.index(arg))
            ]

        return Formula(
            rewrite(formula.tree, change), self.point[: parameters.reported], formula.numbers
        )


class Candidates:
    """Makes the fits of one table, and keeps count of them and of the time."""

    def __init__(self, table: ProcessTable, bounds: Bounds, options: Options) -> None:
        self.table = table
        self.bounds = bounds
        self.options = options
        sigma = table.dataset.observations.sigma
        noise = table.noise if sigma is None else sigma
        self.likelihood = likelihood_of(noise, options.absolute, not table.template.functions)
        self.evaluations = 1
        self.stopped = "converged"
        self._deadline = clock() + (options.time_limit or np.inf)

    @property
    def seconds_left(self) -> float:
        return self._deadline - clock()

    def out_of_time(self) -> bool:
        if self.seconds_left < 0:
            self.stopped = "time_limit"
        return self.stopped == "time_limit"

    def fit_of(self, formula: Formula) -> ProcessFit:
        """For the whole process, whose first constants are the template's."""
        table = self.table
        found = len(formula.constants) - len(table.template.names)
        return ProcessFit(
            table.process._replace(formula=formula),
            [*table.template.names, *[""] * found],
            all_bounds(formula, *self.bounds),
            table.scopes,
            table.fitted_starts,
            table.design,
            table.dataset,
            self.likelihood,
        )

    def known(
        self, initial_values: Mapping[str, float] | None, thoroughness: Thoroughness = THOROUGH
    ) -> Candidate:
        """The global fit of a process that has no unknown function."""
        template = self.table.template
        fit = self.fit_of(template.formula)
        parameters = fit.parameters
        unknowns = np.sum((parameters.bounds[0] < parameters.bounds[1])[: parameters.reported])
        unknowns += np.count_nonzero(self.table.fitted_starts)
        if (count := self.table.dataset.observations.count) < unknowns:
            raise InputError(f"{count} readings cannot determine {unknowns} constants and starts")
        guesses = None
        if initial_values:
            constants = fit.draw(np.random.default_rng(0), np.zeros(1))
            for name, value in initial_values.items():
                constants[0, template.names.index(name)] = value
            guesses = parameters.points(constants)
        found = fit.fit(self.options.seed, guesses, thoroughness, self.out_of_time)
        if found is None:
            what = (
                "has a steady state on every row" if self.table.steady else "holds over every run"
            )
            raise SimulationError(f"no constants were found at which the model {what}")
        return Candidate(
            self.table,
            fit,
            template.formula,
            [],
            found.estimate,
            0.0,
            0.0,
            found.others,
            found.starts,
            found.agreed,
        )
