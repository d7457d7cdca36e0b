"""From runs to a result: search for the system or fit it, and conclude."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from jaxsr.data.clipping import with_clipped_zeros
from jaxsr.data.dataset import RunDataset
from jaxsr.data.noise import Noise
from jaxsr.data.observations import MEASURED
from jaxsr.discovery.conclusion import Equations, Finalist, Fitted, conclude
from jaxsr.discovery.group_search import GroupSearch
from jaxsr.discovery.ode_search import SystemSearch
from jaxsr.discovery.sources import described
from jaxsr.discovery.system_selection import FittedSystem, whole, with_constants
from jaxsr.discovery.units import of_constants
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula
from jaxsr.fit.multistart import polish
from jaxsr.fit.system_refit import refit_system
from jaxsr.fit.trajectory import fit_answer, simulated
from jaxsr.inference.local_fit import LocalFit
from jaxsr.inference.noise_doubt import with_estimated_weights
from jaxsr.io.experiments import Experiments
from jaxsr.models.likelihood import Errors, Likelihood, likelihood_of
from jaxsr.models.regression import Fitting
from jaxsr.models.smoothing import smooth
from jaxsr.options import Bounds, Options
from jaxsr.progress import Show
from jaxsr.result.records import Alternatives, Dynamics, Law, Quality, Validation
from jaxsr.result.result import Result
from jaxsr.runtime.cores import blas_on_one_thread, on_host

SEARCH_NODES = 1536  # the most times that the search and the selection look at
# So many of the best systems get a full fit to show that they hold. The rest have to hold as the
# selection left them, which is far quicker to try.
REFITTED = 3


def run(table: Experiments, bounds: Bounds, options: Options, show: Show) -> Result:
    """Find or fit the system. The answer is the best one that integrates over every run."""
    counts = [len(group.template.names) if group.template else 0 for group in table.groups]
    named = np.split(bounds.named, np.cumsum(counts)[:-1], axis=1)
    groups = [
        GroupSearch(table, group, Bounds(own, bounds.others), options)
        for group, own in zip(table.groups, named, strict=True)
    ]
    sigma = table.dataset.observations.sigma
    known = all(group.known for group in groups)
    likelihood = likelihood_of(table.noise if sigma is None else sigma, options.absolute, known)
    with on_host(), blas_on_one_thread():
        sample = table.dataset.sample(SEARCH_NODES, options.seed)
        search = SystemSearch(sample, likelihood, groups, options, show)
        search.run()
        show(lambda: "fitting every run")
        selected = SelectedSystem(table.dataset, likelihood, search)
        failures = []
        for _ in selected.winners():
            try:
                return _result(table, selected, options, show)
            except SimulationError as error:
                failures.append(error)
    raise SimulationError(f"no system was found that holds over a whole run ({failures[0]})")


class SelectedSystem:
    """A search's ranked systems, as the conclusion takes them."""

    proved_problem: str | None = "weak-form regression"

    def __init__(self, dataset: RunDataset, likelihood: Likelihood, search: SystemSearch) -> None:
        self.search = search
        self.likelihood = likelihood
        self.evaluations = search.evaluations
        self.stopped = search.stopped
        self.ranking = search.selection.ranking
        self.sampled = len(search.dataset.runs.t) < len(dataset.runs.t)
        self.dataset = search.dataset
        self._errors = search.errors
        self._smoothed_states: np.ndarray | None = None
        if self.sampled:
            self._take_all(dataset)
        if likelihood.family == "constant":
            # Plain least squares takes a zero as it is written.
            self.dataset = RunDataset.of(self.dataset.runs, dataset.observations)
        if not likelihood.sets_outliers_aside:
            self._errors = self._errors._replace(outliers=np.zeros_like(self._errors.outliers))
        self._states: dict[bytes, np.ndarray] = {}

    @property
    def winner(self) -> list[Equations]:
        return [
            Equations(own.formula, own.bodies, own.bounds, group.template)
            for own, group in zip(self.ranking[0].groups, self.search.groups, strict=True)
        ]

    def winners(self) -> Iterator[FittedSystem]:
        """Make each system the winner in turn, dropping the one before, and last simpler ones."""
        tried = 0
        for more in (list, self.search.simpler_systems):
            self.ranking += more()
            while self.ranking:
                if tried < REFITTED or self._holds(self.ranking[0]):
                    yield self.ranking[0]
                self.ranking.pop(0)
                tried += 1

    def regression(self, group: int, equations: Equations) -> Fitting | None:
        constants = equations.formula.constants
        fitting = self.search.groups[group].regression(
            equations.formula, equations.bounds, self.search.weak
        )
        if len(constants):
            constants = polish(fitting, constants[None])
        return fitting.at(constants) if fitting.loss(constants) < np.inf else None

    def acceptable(self, equations: Equations, constants: np.ndarray) -> bool:
        """Any may be tried, as the trajectories decide."""
        return True

    def fit(self, groups: Sequence[Equations]) -> Fitted:
        formulas = [group.formula for group in groups]
        states = self._smoothed_states
        answer = fit_answer(
            self.dataset,
            self.likelihood,
            whole(formulas, self.search.order),
            np.hstack([group.bounds for group in groups]),
            self.ranking[0].solution.states if states is None else states,
            self._errors,
        )
        formulas = with_constants(formulas, answer.formula.constants)
        groups = [g._replace(formula=f) for g, f in zip(groups, formulas, strict=True)]
        self._states[answer.formula.constants.tobytes()] = answer.states
        predicted = self.dataset.observe(answer.states)
        linear = with_estimated_weights(answer.linear, self.likelihood, answer.errors)
        absolute = self.likelihood.absolute
        refit = partial(refit_system, self.dataset, answer.formula, answer.states, absolute)
        return Fitted(groups, answer.formula, predicted, answer.errors, linear, refit)

    def improved(self, fitted: Fitted, proved: Sequence[Equations], better: bool) -> Fitted:
        """A better basin of the weak form is a second start for the trajectories."""
        if better:
            with suppress(SimulationError):
                return min(fitted, self.fit(proved), key=lambda each: each.errors.score)
        return fitted

    def states_of(self, formula: Formula) -> np.ndarray:
        """The states at the nodes, for the formula of one of `fit`'s results."""
        return self._states[formula.constants.tobytes()]

    def finalists(self) -> tuple[list[Finalist], np.ndarray]:
        selection = self.search.selection
        searched = self.search.dataset
        counted = selection.shooting.measured
        share = searched.observations.count / self.dataset.observations.count
        winner, *others = self.ranking

        def finalist(system: FittedSystem) -> Finalist:
            solution = system.solution
            misses = (searched.observe(solution.states) - searched.observations.value)[counted]
            return Finalist(
                formula=solution.formula,
                bounds=system.bounds,
                misfit=selection.misfit(solution) - selection.misfit(winner.solution),
                delta=selection.score(system) - selection.score(winner),
                rss=float(misses @ misses) / share,
                linear=partial(selection.shooting.linear, solution),
            )

        others = [s for s in others if s.solution.converged and not s.has_form_of(winner)]
        return list(map(finalist, others)), self.search.weak.X

    def _take_all(self, dataset: RunDataset) -> None:
        """Smooth all the runs for a start, and carry the sample's noise over to them."""
        observations = dataset.observations
        smoothed = smooth(dataset, Likelihood("constant", relative=True))
        self._smoothed_states = smoothed(np.arange(len(dataset.runs.t))).T
        self._errors = smoothed.errors
        if observations.sigma is None:
            noise = self.search.errors.noise
            own = Noise(*np.array(noise)[:, observations.observable])
            self._errors = self._errors._replace(noise=noise, deviations=own.at(smoothed.predicted))
        dataset = with_clipped_zeros(dataset, smoothed.predicted, self._errors.deviations)
        self.dataset = dataset.with_runs(amounts=smoothed.amounts)

    def _holds(self, system: FittedSystem) -> bool:
        try:
            simulated(self.search.dataset, system.solution)
        except SimulationError:
            return False
        return True


def _result(table: Experiments, selected: SelectedSystem, options: Options, show: Show) -> Result:
    fitted, law, quality, alternatives = conclude(
        selected, table.states, table.symbols.values(), options, show
    )
    searched = len(selected.search.dataset.as_matrix()[0]) if selected.sampled else None
    states = selected.states_of(fitted.formula)
    return result_of(
        table,
        selected.dataset,
        law,
        quality,
        alternatives(),
        states,
        fitted.errors,
        searched,
        fitted.local,
    )


def result_of(
    table: Experiments,
    dataset: RunDataset,
    law: Law,
    quality: Quality,
    alternatives: Alternatives | Callable[[], Alternatives],
    states: np.ndarray,
    errors: Errors | None = None,
    rows_searched: int | None = None,
    local_fit: LocalFit | None = None,
) -> Result:
    """The result of a law whose integrated `states` at the nodes of `dataset` are known."""
    if units := table.units:
        columns = [units[name] for name in table.symbols]
        rates = [units[name] / units[table.time] for name in table.states]
        law = law._replace(units=of_constants(law.formula, columns, rates))

    censored = int(np.count_nonzero(dataset.observations.censored))
    clipped = censored - np.count_nonzero(table.dataset.observations.censored)
    notes = table.notes
    if clipped:
        notes += (f"{clipped} zeros among noisy readings were taken for readings below zero.",)
    values = np.hstack([states, dataset.conditions.T])
    ranges = np.column_stack([values.min(axis=0), values.max(axis=0)])
    source = described(table, table.states, table.symbols, ranges, table.rows)
    source = source._replace(censored_cells=censored, rows_searched=rows_searched, notes=notes)
    counted = dataset.observations.censored == MEASURED
    if errors is not None:
        counted &= ~errors.outliers
    dynamics = _dynamics(table, states, counted)
    rows = table.dataset, table.names
    return Result(source, law, quality, alternatives, dynamics, rows, local_fit)


def _dynamics(table: Experiments, states: np.ndarray, counted: np.ndarray) -> Dynamics:
    """The runs' layout, and each one's error over the `counted` observations."""
    runs = table.dataset.runs
    firsts = runs.firsts
    lasts = runs.lasts
    observations = table.dataset.observations.subset(counted)
    misses = table.dataset.observe(states)[counted] - observations.value
    shape = runs.known_starts.shape
    cell = np.ravel_multi_index((runs.run[observations.point], observations.observable), shape)
    squares = np.bincount(cell, misses**2, np.prod(shape))
    with np.errstate(invalid="ignore"):
        rmse = np.sqrt(squares / np.bincount(cell, minlength=len(squares))).reshape(shape)

    levels = table.dataset.conditions
    steady = (levels == levels[:, firsts[runs.run]]).all(axis=1)
    moving = lasts > firsts
    known = [tuple(np.flatnonzero(start).tolist()) for start in np.isfinite(runs.known_starts)]
    return Dynamics(
        time=table.time,
        experiment=table.experiment,
        hold=table.hold,
        conditions=tuple(name for name, same in zip(table.inputs, steady, strict=True) if same),
        duration=float(np.median((runs.t[lasts] - runs.t[firsts])[moving])),
        samples=int(np.median((lasts - firsts)[moving])) + 1,
        runs=list(
            map(Validation, table.names, runs.t[firsts].tolist(), states[firsts], rmse, known)
        ),
        input_readings=table.readings,
    )
