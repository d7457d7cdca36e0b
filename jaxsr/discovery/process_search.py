"""The search for a process's unknown functions, where its states are not all measured.

Flexible forms are fitted first, and give the states. The ordinary search then works on the
readings' linear response to each function, its finalists are fitted to the runs, and the best is
the next point to linearise at.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from jax import Array

from jaxsr.discovery.first_forms import first_forms, without_signs
from jaxsr.discovery.process_candidates import Candidate, Candidates
from jaxsr.discovery.process_response import expansion, operator_of
from jaxsr.discovery.templates import written
from jaxsr.errors import SimulationError
from jaxsr.expressions.links import link
from jaxsr.expressions.operators import OPERATORS, VARIABLE
from jaxsr.expressions.postfix import Formula, Tree, join, nodes_of, pack, used_constants
from jaxsr.fit.descent import Effort
from jaxsr.fit.estimate import Estimate
from jaxsr.fit.global_search import Thoroughness
from jaxsr.fit.process_fit import ProcessFit
from jaxsr.fit.side_by_side import Solved
from jaxsr.models.likelihood import discount
from jaxsr.models.linear_operator import POINTS, SEGMENTS
from jaxsr.models.simulator import FINE, ROUGH
from jaxsr.progress import Show
from jaxsr.runtime.compiled import stage
from jaxsr.search import prior
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import as_candidates, fits_in, formula_of
from jaxsr.search.misfit import Evidence
from jaxsr.search.plausibility import flaws_of
from jaxsr.search.problem import pose_task

MOST_PASSES = 4
SHORTLIST = 20  # of each search, besides the best of each size
GUESSES = 8
FINALISTS = 14
BEHIND = 40.0  # a form that scores worse than the best by more is no finalist
FIRST_FIT = Thoroughness(starts=16, agreement=2, generations=1, patience=1)
FIRST_WORK = 3e7  # instructions of the machine for one first form
LAST_FIT = Thoroughness(starts=32, agreement=3, generations=1, patience=1)
REFIT = Effort(iterations=25, tolerance=1e-3, damping=3e-3)
SHORTEST_SEARCH = 1e-3  # seconds: a search that is out of time still fits its starts


@dataclass
class _Form:
    """Something in each unknown function's place, over the template's arguments."""

    bodies: list[Formula]
    fit: ProcessFit
    point: np.ndarray
    loss: float = np.inf
    cost: float = np.inf


def search(candidates: Candidates, show: Show) -> list[Candidate]:
    """The fitted finalists, the best first."""
    state = _Search(candidates)
    show(lambda: "fitting flexible forms")
    state.begin()
    for _ in range(MOST_PASSES):
        leader = state.leader
        for function in range(len(candidates.table.template.functions)):
            show(lambda: f"{candidates.evaluations:,} formulas fitted")
            state.improve(function)
        if state.leader is leader or candidates.stopped != "converged":
            break
    show(lambda: "fitting the finalists")
    return state.finalists()


class _Search:
    """All forms are compared under one set of weights: those of the latest leader's own fit."""

    leader: _Form
    estimate: Estimate[Solved]
    evidence: Evidence
    discount: float  # by which the leader's residuals overstate their evidence
    columns: np.ndarray  # the states and the inputs along its runs

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.table = candidates.table
        self.template = candidates.table.template
        self.options = candidates.options
        self.forms: dict[bytes, _Form] = {}
        self.flexible: list[_Form] = []
        self.rng = np.random.default_rng(self.options.seed)

    def begin(self) -> None:
        """Fit the first forms globally. The one that fits best for its constants leads."""
        design = self.table.design
        states = np.full((len(self.table.states), len(design.t)), np.nan)
        arguments = self._arguments(np.vstack([states, design.inputs[:, :, 0].T]))
        each = [list(first_forms(reach, arguments[list(reach)])) for reach in self.template.reach]
        for bodies in islice(zip(*map(cycle, each), strict=True), max(map(len, each))):
            fit = self.candidates.fit_of(self._whole(bodies))
            none = np.empty((0, len(fit.parameters)))
            out_of_time = self.candidates.out_of_time
            optima = fit.search(
                fit.plain_problem(), self.rng, FIRST_FIT, none, out_of_time, FIRST_WORK
            )
            if len(optima.trials.loss):
                self.flexible.append(
                    _Form(list(bodies), fit, optima.trials.points[0], optima.trials.loss[0])
                )
            if self.flexible and out_of_time():
                break
        count = self.table.dataset.observations.count
        self.flexible.sort(
            key=lambda form: count * np.log(form.loss + 1e-300) + 2 * len(form.point)
        )
        for form in self.flexible:
            if np.isfinite(form.fit.model().at(form.point).predicted).all():
                return self._lead(form)
        raise SimulationError(
            "no form of the unknown functions was found that holds over every run"
        )

    def improve(self, function: int) -> None:
        """Search for one function, with the others in the leader's form."""
        leader = self.leader
        reach = self.template.reach[function]
        self.columns = self._points(leader)
        points = self._arguments(self.columns)
        data = self._linearised(function, points)
        settings = self.options.settings
        self.evidence = pose_task(data, settings).evidence
        for form in self.flexible:
            self._move(form, form.point)
            self._try(list(map(without_signs, form.bodies)), form)
        self.flexible = []

        known = self._ranked()[:GUESSES]
        guesses = [_renumbered(form.bodies[function], reach.index) for form in known]
        guesses = [guess for guess in guesses if self._is_allowed(guess)]
        limit = self.options.max_evaluations
        seconds = self.options.time_limit and max(self.candidates.seconds_left, SHORTEST_SEARCH)
        left = limit and max(limit - self.candidates.evaluations, 1)
        rough = leader.bodies[function](points, points.shape[1])
        found = Search(data, settings, self.options.seed, seconds, left)
        found.run(as_candidates(guesses, 0, settings), rough)
        self.candidates.evaluations += found.evaluations
        self.candidates.stopped = found.stopped

        entries = found.archive.entries
        ranked = np.argsort(entries.score, kind="stable")[: np.sum(entries.score < np.inf)]
        front = ranked[found.archive.dominance[ranked] == 0]
        for place in dict.fromkeys([*ranked[:SHORTLIST], *front[:SHORTLIST]]):
            bodies = list(leader.bodies)
            bodies[function] = _renumbered(
                used_constants(formula_of(entries, place)), reach.__getitem__
            )
            self._try(bodies, leader)
        if (best := self._ranked()[:1]) and best[0] is not leader:
            self._lead(best[0], self.estimate.errors.outliers)

    def finalists(self) -> list[Candidate]:
        """The best forms, tidied and fitted accurately, with the best of each size."""
        ranked = self._ranked()
        near = [form for form in ranked if self._score(form) < self._score(ranked[0]) + BEHIND]
        simpler = [
            f for f in ranked if not any(g.cost < f.cost and g.loss <= f.loss for g in ranked)
        ]
        simpler = [form for form in simpler if form.cost < ranked[0].cost]
        chosen = {id(form): form for form in (*near[:FINALISTS], *simpler[: FINALISTS // 2])}
        finalists = [each for form in chosen.values() if (each := self._finalist(form))]
        if not finalists:
            raise SimulationError("no law was found that holds over every run")
        finalists.sort(key=lambda each: each.score)
        winner = finalists[0]
        guess = winner.point[None] * ~winner.fit.parameters.deviation
        found = winner.fit.fit(self.options.seed, guess, LAST_FIT, self.candidates.out_of_time)
        if found is not None:
            winner.estimate, winner.others, winner.starts, winner.agreed = found
        return finalists

    def _finalist(self, form: _Form) -> Candidate | None:
        others = self.candidates.bounds.others
        formula, bodies = written(self.template, others, self._found(form.bodies))
        fit = self.candidates.fit_of(formula)
        fit.sizes = self.leader.fit.sizes
        model = fit.model()
        start = model.at(self._point(fit, form, formula.constants))
        problem = self.estimate.problem
        descent = model.descent(problem, self._precision(fit))
        trials = descent(descent.at(start.point[None]), model.effort._replace(tolerance=1e-4))
        if trials.loss[0] == np.inf:
            return None
        solution = model.at(trials.points[0])._replace(precision=descent.precision)
        estimate = Estimate(solution, self.estimate.errors, problem)
        misfit = self._misfit(trials.loss[0] + descent.floor)
        return Candidate(self.table, fit, formula, bodies, estimate, form.cost, misfit, starts=0)

    def _lead(self, form: _Form, suspects: np.ndarray | None = None) -> None:
        """Take the noise and the outliers from this form's fit, and refit the others under them."""
        model = form.fit.model()
        self.estimate = model.estimate(model.at(form.point), suspects)
        self._move(form, self.estimate.solution.point)
        self.leader = form
        targets, weights = self.estimate.problem
        residuals = (weights * (self.estimate.solution.predicted - targets))[weights > 0]
        observations = self.table.dataset.observations.subset(weights > 0)
        order = np.lexsort([observations.point, observations.observable])
        self.discount = discount(residuals[order], self.options.absolute)
        ranked = sorted(self.forms.items(), key=lambda item: self._score(item[1]))
        self.forms = dict(ranked[: 3 * FINALISTS])
        for other in self.forms.values():
            self._refit(other)

    def _try(self, bodies: list[Formula], parent: _Form) -> None:
        """Fit a form from its own constants and a parent's, unless it has been fitted well."""
        if not all(map(self._is_allowed, bodies)):
            return
        key = self._key(bodies)
        known = self.forms.get(key)
        near = known and self._score(known) < self._score(self._ranked()[0]) + BEHIND
        if known and near and self._price(known.bodies) <= self._price(bodies):
            return
        whole = self._whole(bodies)
        fit = self.candidates.fit_of(whole)
        fit.sizes = self.leader.fit.sizes
        form = _Form(bodies, fit, self._point(fit, parent, whole.constants))
        self._refit(form)
        if form.loss == np.inf:
            return
        form.cost = self._cost(form)
        if known is None or self._score(form) < self._score(known):
            self.forms[key] = form

    def _refit(self, form: _Form) -> None:
        descent = form.fit.model(ROUGH).descent(self.estimate.problem, self._precision(form.fit))
        trials = descent(descent.at(form.point[None]), REFIT)
        self._move(form, trials.points[0])
        form.loss = trials.loss[0] + descent.floor

    def _move(self, form: _Form, point: np.ndarray) -> None:
        form.point = point
        own = point[self._named(form.fit) : form.fit.parameters.reported]
        parts = np.split(own, np.cumsum([len(body.constants) for body in form.bodies])[:-1])
        form.bodies = [
            body._replace(constants=part) for body, part in zip(form.bodies, parts, strict=True)
        ]

    def _linearised(self, function: int, points: np.ndarray) -> Data:
        leader = self.leader
        reach = self.template.reach[function]
        expanded = expansion(leader.bodies[function], reach, points)
        bodies = list(leader.bodies)
        bodies[function] = expanded.formula
        whole = self._whole(bodies)
        fit = self.candidates.fit_of(whole)
        fit.sizes = leader.fit.sizes
        point = self._point(fit, leader, whole.constants, clipped=False)
        model = fit.model(FINE._replace(tolerance=1e-4))
        solution = model.at(point)._replace(precision=self._precision(fit))
        targets, weights = self.estimate.problem
        jacobian = model.linear(solution, self.estimate.problem).jacobian

        first = self._named(fit) + sum(len(body.constants) for body in bodies[:function])
        end = first + len(expanded.formula.constants)
        refitted = np.r_[:first, end : len(jacobian)].astype(int)
        refitted = refitted[fit.parameters.bounds[0, refitted] < fit.parameters.bounds[1, refitted]]
        penalised = (np.sqrt(solution.precision) * point)[fit.parameters.deviation]
        y, operator = operator_of(
            expanded,
            points,
            jacobian[end - expanded.terms : end],
            jacobian[refitted] * fit.parameters.units(point)[refitted, None],
            np.append(np.nan_to_num(weights * (solution.predicted - targets)), penalised),
            int(np.count_nonzero(weights)),
        )
        others = self.candidates.bounds.others
        return Data(
            points[list(reach)],
            y,
            "constant",
            False,
            self.options.operators,
            others,
            mixing=operator,
        )

    def _points(self, form: _Form) -> np.ndarray:
        """The states and the inputs at points along the runs, as many as one block of rows has."""
        columns = form.fit.along(form.point, SEGMENTS * POINTS)
        count = len(self.table.states)
        peaks = np.abs(columns[:count]).max(axis=1, keepdims=True)
        # A solver leaves an amount that has run out a trace below zero.
        amounts = columns[:count].min(axis=1, keepdims=True) > -1e-5 * peaks
        columns[:count] = np.where(
            amounts, np.maximum(columns[:count], 1e-7 * peaks), columns[:count]
        )
        return columns[:, np.resize(self.rng.permutation(columns.shape[1]), SEGMENTS * POINTS)]

    def _arguments(self, columns: np.ndarray) -> np.ndarray:
        return np.array([each(columns, columns.shape[1]) for each in self.template.arguments])

    def _found(self, bodies: Sequence[Formula]) -> Formula:
        named = Formula(pack([]), np.ones(len(self.template.names)))
        return join([named, *bodies])

    def _whole(self, bodies: Sequence[Formula]) -> Formula:
        return self.template.whole(self.template.bodies(self._found(bodies), used_constants))

    def _key(self, bodies: Sequence[Formula]) -> bytes:
        _, tidied = written(self.template, self.candidates.bounds.others, self._found(bodies))
        return b"".join(np.array(body.tree).tobytes() for body in tidied)

    def _named(self, fit: ProcessFit) -> int:
        """How many entries of a point are of the template's own constants."""
        parameters = fit.parameters
        return int(np.sum(parameters.constant[: parameters.reported] < len(self.template.names)))

    def _point(
        self, fit: ProcessFit, other: _Form, constants: np.ndarray, clipped: bool = True
    ) -> np.ndarray:
        """Another form's point, with these constants for the unknown functions."""
        named = other.point[: self._named(other.fit)]
        nuisances = other.point[other.fit.parameters.reported :]
        point = np.concatenate([named, constants[len(self.template.names) :], nuisances])
        return np.clip(point, *fit.parameters.bounds) if clipped else point

    def _precision(self, fit: ProcessFit) -> np.ndarray:
        precision = np.zeros(len(fit.parameters))
        own = self.estimate.solution.precision[self.leader.fit.parameters.deviation]
        precision[fit.parameters.deviation] = own
        return precision

    def _is_allowed(self, body: Formula) -> bool:
        used = {OPERATORS[op].name for op in body.tree.op if OPERATORS[op].arity}
        return used <= self.options.operators and fits_in(body, self.options.settings)

    def _price(self, bodies: Sequence[Formula]) -> float:
        settings = self.options.settings
        total = 0.0
        for body in bodies:
            tree = pack(nodes_of(body.tree), settings.nodes)
            constants = np.pad(body.constants, (0, settings.constants - len(body.constants)))
            total += float(
                stage(_prior_cost, self.evidence, tree, constants)(self.evidence, tree, constants)
            )
        return total

    def _cost(self, form: _Form) -> float:
        rates = self.table.process._replace(formula=self._whole(form.bodies)).rates
        values = form.fit.parameters.values(form.point[None])[0, 0, : len(rates.constants)]
        states = range(len(self.table.states))
        flaws = flaws_of(rates._replace(constants=values), states, self.columns)
        return self._price(form.bodies) + flaws.price

    def _misfit(self, loss: float) -> float:
        count = np.count_nonzero(self.estimate.problem.weights)
        return count * float(np.log(loss + 1e-300)) / self.discount

    def _score(self, form: _Form) -> float:
        return self._misfit(form.loss) + form.cost

    def _ranked(self) -> list[_Form]:
        return sorted((form for form in self.forms.values() if form.loss < np.inf), key=self._score)


def _renumbered(body: Formula, column: Callable[[int], int]) -> Formula:
    nodes = [(op, column(arg) if op == VARIABLE else arg) for op, arg in nodes_of(body.tree)]
    return body._replace(tree=pack(nodes))


def _prior_cost(evidence: Evidence, tree: Tree, constants: Array) -> Array:
    return prior.cost(evidence, tree, link(tree), constants)
