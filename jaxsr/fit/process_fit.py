"""The fit of a process to its experiments with no starting values, by single shooting.

The global search sees a sample of the runs, integrated roughly. Its best optima are then fitted to
all the observations, accurately and under the full likelihood.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.design import Design, joined
from jaxsr.fit.balance import Balance
from jaxsr.fit.descent import Descent, Effort, Predict
from jaxsr.fit.estimate import Estimate
from jaxsr.fit.global_search import THOROUGH, GlobalSearch, Optima, Thoroughness, scores, separate
from jaxsr.fit.normal_equations import Arrow
from jaxsr.fit.side_by_side import SideBySide, Solved
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.parameters import Parameter, Parameters, Scope
from jaxsr.models.process import Process
from jaxsr.models.simulator import EXACT, FINE, ROUGH, Accuracy, Simulator

WORK = 1.2e9  # instructions of the machine for one global search, which take about 20 s
SEARCH_RUNS = 24  # that the global search sees, besides one for each label of a varied constant
SEARCH_NODES = 400
MOST_SCATTERED = 3  # optima that are compared with their random deviations
POINTS_ALONG = 6  # at least, inside a run that is seen only at its end
POOLED = 1e8  # the precision, as a share of the targets' squares, that holds deviations at zero
REWEIGHTED = 0.5  # a change in the weights after which the global search is repeated
NEAR = 25.0  # optima that score within this of the best may yet win, once fitted accurately
ALIKE = 6.0  # and those within this fit alike
ERROR_SHARE = 0.05  # the predictions' error, as a share of the tolerance of one step
NEARLY_EXACT = 1e3  # residuals within this factor of that error call for the tighter tolerance
QUICK_TOLERANCES = (2e-3, 3e-4, 3e-5)
QUICK_STEPS = 1000
NEGLIGIBLE = 0.01  # standard deviations, for all the predictions' errors together
POLISH = Effort(iterations=300, tolerance=1e-8, damping=1e-6)


class Optimum(NamedTuple):
    point: np.ndarray
    delta: float  # its score less the answer's


class GlobalFit(NamedTuple):
    estimate: Estimate[Solved]
    others: list[np.ndarray]  # the points of separate optima that fit alike
    starts: int
    agreed: int


class ProcessFit:
    """A process with its data. `scopes` and `bounds` (2, constants) go by the constants' places.

    `fitted_starts` (runs, states) has a state's size where its start is only a guess, and else 0.
    Such a start gets an offset in that unit, as a further constant that is not reported.
    """

    def __init__(
        self,
        process: Process,
        names: Sequence[str],
        bounds: np.ndarray,
        scopes: Mapping[int, Scope],
        fitted_starts: np.ndarray,
        design: Design,
        dataset: Dataset,
        likelihood: Likelihood,
    ) -> None:
        guessed = np.flatnonzero(fitted_starts.any(axis=0))
        nuisances = list(range(len(names), len(names) + len(guessed)))
        columns = process.states + design.inputs.shape[1] + design.start_values.shape[1]
        process = process.with_offsets(guessed, columns)
        design = design._replace(
            start_values=np.hstack([design.start_values, fitted_starts[:, guessed]])
        )
        by_run = Scope("start", "", tuple(map(str, range(design.runs))), np.arange(design.runs))
        scopes = {**scopes, **dict.fromkeys(nuisances, by_run)}
        names = [*names, *["start"] * len(guessed)]
        bounds = np.hstack([bounds, np.tile([[-np.inf], [np.inf]], len(guessed))])

        self.process = process
        self.design = design
        self.dataset = dataset
        self.likelihood = likelihood
        self.bounds = bounds
        self.balance = balance = Balance(process, design, dataset.observations, nuisances)
        self.sizes = balance.sizes
        one_sign = (bounds[0] >= 0) | (bounds[1] <= 0)
        logarithmic = balance.keeps_sign | (one_sign & ~balance.shapes)
        typical = balance.typical
        each = [
            Parameter(
                name, bounds[0, k], bounds[1, k], bool(logarithmic[k]), typical[k], scopes.get(k)
            )
            for k, name in enumerate(names)
        ]
        self.parameters = Parameters(each, design.runs)
        self.simulator = Simulator(process, design)
        self._arrow = Arrow(self.parameters, design.run[dataset.observations.point])

    def model(self, accuracy: Accuracy = FINE) -> SideBySide:
        """The model of all the observations."""
        seen = self.dataset.observations
        predict = self._predictor(
            self.simulator, slice(None), seen.point, seen.observable, accuracy
        )
        error = ERROR_SHARE * accuracy.tolerance
        return SideBySide(self.dataset, self._arrow, predict, error, self.likelihood)

    def quick_model(self, solution: Solved, problem: LeastSquares) -> SideBySide:
        """The least accurate model whose error at a solution is negligible beside the noise."""
        targets, weights = problem
        variance = np.sum((weights * (solution.predicted - targets)) ** 2) / len(targets)
        for tolerance in QUICK_TOLERANCES:
            model = self.model(Accuracy(tolerance, QUICK_STEPS))
            errors = weights * (model.at(solution.point).predicted - solution.predicted)
            if errors @ errors < NEGLIGIBLE**2 * variance:
                return model
        return self.model()

    def draw(self, rng: np.random.Generator, scatter: np.ndarray) -> np.ndarray:
        """Constants (trials, constants) to start from, whose logarithms scatter by so much."""
        return self.balance.draw(rng, scatter, self.bounds)

    def plain_problem(self) -> LeastSquares:
        """The weights before any fit: as given or asked for, or else by each column's size."""
        observations = self.dataset.observations
        if observations.sigma is not None:
            return LeastSquares(observations.value, 1 / observations.sigma)
        if self.likelihood.family == "constant":
            return LeastSquares(observations.value, np.ones(observations.count))
        columns = range(self.dataset.observables)
        readings = [np.abs(observations.value[observations.observable == k]) for k in columns]
        sizes = np.array([np.quantile(each, 0.8) or each.max() or 1.0 for each in readings])
        return LeastSquares(observations.value, 1 / sizes[observations.observable])

    def search(
        self,
        problem: LeastSquares,
        rng: np.random.Generator,
        thoroughness: Thoroughness,
        guesses: np.ndarray,
        out_of_time: Callable[[], bool],
        work: float = WORK,
    ) -> Optima:
        """The best optima of a least-squares problem, with any random deviations held at zero."""
        observations = self.dataset.observations
        kept = self._sampled_nodes()
        design = self.design.at(kept)
        runs = np.unique(self.design.run[kept])
        seen = np.flatnonzero(np.isin(observations.point, kept))
        nodes = np.searchsorted(kept, observations.point[seen])
        simulator = self.simulator.on(design)
        predict = self._predictor(simulator, runs, nodes, observations.observable[seen], ROUGH)
        problem = LeastSquares(problem.targets[seen], problem.weights[seen])
        arrow = Arrow(self.parameters, self._arrow.experiments[seen])
        error = ERROR_SHARE * ROUGH.tolerance
        descent = Descent(arrow, predict, problem, self._pooled(problem), error)

        run = design.run[nodes]
        progress = (nodes - design.firsts[run]) / np.bincount(design.run)[run]
        series = np.lexsort([nodes, observations.observable[seen]])
        budget = simulator.machine.executed + work
        search = GlobalSearch(
            descent,
            self.draw,
            progress,
            series,
            lambda: simulator.machine.executed > budget or out_of_time(),
            self.likelihood.family == "given",
        )
        return search(rng, thoroughness, guesses)

    def fit(
        self,
        seed: int,
        guesses: np.ndarray | None = None,
        thoroughness: Thoroughness = THOROUGH,
        out_of_time: Callable[[], bool] = lambda: False,
    ) -> GlobalFit | None:
        """The global fit; None if no constants were found at which every run can be integrated.

        `guesses` are points to start from besides the drawn ones.
        """
        rng = np.random.default_rng(seed)
        points = np.empty((0, len(self.parameters))) if guesses is None else guesses
        problem = self.plain_problem()
        lower, upper = self.parameters.bounds
        if np.array_equal(lower, upper):
            start = self.model().at(lower)
            holds = np.isfinite(start.predicted).all()
            return GlobalFit(self.finished(start), [], 0, 0) if holds else None
        optima = self.search(problem, rng, thoroughness, points, out_of_time)
        ranked = self._refined(optima.trials.points, problem)
        if not ranked:
            return None
        found = self.model().estimate(self.model().at(ranked[0].point))
        pooled = found.solution.point * ~self.parameters.deviation
        if problem.distance(found.problem._replace(targets=problem.targets)) > REWEIGHTED:
            points = np.vstack([pooled, optima.trials.points])
            optima = self.search(found.problem, rng, thoroughness, points, out_of_time, WORK / 2)
        points = np.vstack([pooled, optima.trials.points])
        ranked = self._refined(points, found.problem) or ranked
        if self.parameters.deviation.any():
            ranked = self._scattered(ranked, found.problem)
        found = self.finished(self.model().at(ranked[0].point), found.errors.outliers)
        others = [other.point for other in ranked[1:] if other.delta < ALIKE]
        return GlobalFit(found, others, optima.starts, optima.agreed)

    def finished(self, start: Solved, suspects: np.ndarray | None = None) -> Estimate[Solved]:
        """The local fit under the full likelihood, to the last digits that the data has."""
        self.sizes = self._reached(start.point)
        model = self.model()
        found = model.estimate(start, suspects)
        targets, weights = found.problem
        loss = np.sum((weights * (found.solution.predicted - targets)) ** 2)
        if loss < NEARLY_EXACT**2 * model.descent(found.problem, found.solution.precision).floor:
            model = replace(self.model(EXACT), effort=POLISH)
            return model.estimate(model.at(found.solution.point), found.errors.outliers)
        solution = replace(model, effort=POLISH).solve(found.solution, found.problem)
        return found._replace(solution=solution)

    def states(self, point: np.ndarray) -> np.ndarray:
        """The states at each node, as (nodes, states)."""
        simulator = Simulator(self.process, self.design, (), "states")
        return simulator(self.parameters.values(point[None]), self.sizes, FINE)[0, :, :, 0]

    def along(self, point: np.ndarray, count: int) -> np.ndarray:
        """The states and the inputs at about `count` points of some runs, as (columns, points)."""
        design = self.design
        most = count if self.process.steady else count // POINTS_ALONG
        runs = np.unique(np.linspace(0, design.runs - 1, most).round().astype(int))
        if self.process.steady:
            design = design.at(runs)
        else:
            began = self.starts(point)[0]
            each = max(count // len(runs) // 2, POINTS_ALONG)
            design = joined([design.finely(run, began[run], each)[0] for run in runs])
        simulator = Simulator(self.process, design, (), "states")
        constants = self.parameters.values(point[None])[:, runs]
        states = simulator(constants, self.sizes, FINE)[0, :, :, 0]
        return np.hstack([states, design.inputs[:, :, 0]])[np.isfinite(states).all(axis=1)].T

    def starts(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each run's time at its start, and its states there as (runs, states)."""
        return self.process.at(self.parameters.values(point[None])[0].T).at_start(self.design)

    def _reached(self, point: np.ndarray) -> np.ndarray:
        """The states' sizes at a point, where those are smaller than was supposed."""
        peaks = np.abs(np.nan_to_num(self.states(point))).max(axis=0)
        return np.where(
            peaks > 1e-9 * self.balance.sizes, np.minimum(peaks, self.sizes), self.sizes
        )

    def _refined(self, points: np.ndarray, problem: LeastSquares) -> list[Optimum]:
        """Those of the points that are near the best, at their separate optima on all the data."""
        model = self.model()
        descent = model.descent(problem, self._pooled(problem))
        if not len(points):
            return []
        trials = descent.at(points)
        ranking = scores(descent, trials)
        # A sample of the runs ranks the optima only roughly.
        slack = NEAR * max(self.dataset.observations.count / SEARCH_NODES, 1)
        nearly_exact = trials.loss < descent.floor * (10 * ROUGH.tolerance / FINE.tolerance) ** 2
        near = (ranking <= ranking.min() + slack) | nearly_exact
        trials = descent(trials.of(near), model.effort._replace(horizon=100))
        trials = separate(descent, trials, scores(descent, trials), len(points))
        if not len(trials.loss):
            return []
        # Rounded data leaves exact optima with losses that differ, but mean nothing.
        misfits = np.log(trials.loss + NEARLY_EXACT * descent.floor + 1e-300)
        deltas = np.count_nonzero(problem.weights) * (misfits - misfits[0])
        return list(map(Optimum, trials.points, deltas.tolist()))

    def _scattered(self, pooled: list[Optimum], problem: LeastSquares) -> list[Optimum]:
        """Optima that tie while the deviations are held may differ widely once those are free."""
        model = self.model()
        solutions = [model.solve(model.at(each.point), problem) for each in pooled[:MOST_SCATTERED]]
        marginals = np.array([model.marginal(solution, problem) for solution in solutions])
        deltas = marginals - marginals.min()
        return [Optimum(solutions[k].point, deltas[k]) for k in np.argsort(deltas, kind="stable")]

    def _pooled(self, problem: LeastSquares) -> np.ndarray:
        size = np.sum((problem.weights * problem.targets) ** 2)
        return POOLED * size * self.parameters.deviation

    def _sampled_nodes(self) -> np.ndarray:
        """The nodes of a sample of the runs, thinned out where nothing happens at them."""
        design = self.design
        rng = np.random.default_rng(0)
        order = rng.permutation(np.unique(self._arrow.experiments))
        lengths = np.bincount(design.run)[order]
        # Short runs are cheap, and each tells little.
        chosen = [order[: max(SEARCH_RUNS, np.sum(np.cumsum(lengths) <= 2 * SEARCH_RUNS))]]
        for parameter in self.parameters.each:
            if parameter.scope and parameter.scope.kind == "vary":
                labels = parameter.scope.label_of[order]
                by_label = np.argsort(labels, kind="stable")
                rank = np.arange(len(order)) - np.searchsorted(labels[by_label], labels[by_label])
                chosen.append(order[by_label[rank < max(SEARCH_RUNS // (labels.max() + 1), 1)]])
        kept = np.isin(design.run, np.concatenate(chosen))
        stride = kept.sum() // SEARCH_NODES
        if stride > 1 and not design.followed.any():
            place = np.arange(len(kept)) - design.firsts[design.run]
            observed = np.zeros(len(kept), bool)
            for observable in range(self.dataset.observables):
                seen = self.dataset.observations
                nodes = np.unique(seen.point[(seen.observable == observable) & kept[seen.point]])
                observed[nodes[:: max(len(nodes) // SEARCH_NODES, 1)]] = True
            kept &= observed | (place < 4) | design.doses.any(axis=1)
        return np.flatnonzero(kept)

    def _predictor(
        self,
        simulator: Simulator,
        runs: np.ndarray | slice,
        nodes: np.ndarray,
        observables: np.ndarray,
        accuracy: Accuracy,
    ) -> Predict:
        """A local fit often asks for one point twice in a row, so the last answer is kept."""
        last: list[np.ndarray] = []

        def predict(values: np.ndarray) -> np.ndarray:
            if not (last and np.array_equal(last[0], values)):
                layers = simulator(values[:, runs], self.sizes, accuracy)
                last[:] = values, layers[:, nodes, observables]
            return last[1]

        return predict
