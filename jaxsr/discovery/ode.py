"""From runs to a result: search, fit the winner to every run, validate and certify."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from jaxsr.certify import proof
from jaxsr.certify.certificate import Certificate, combined
from jaxsr.data.clipping import unclipped
from jaxsr.data.smoothing import Smoothed
from jaxsr.discovery.ode_search import SystemSearch
from jaxsr.discovery.parts import PartSearch
from jaxsr.discovery.system_selection import Entrant, Option
from jaxsr.discovery.templates import spare_names
from jaxsr.discovery.units import of_constants
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula, join, of_trees, split
from jaxsr.fit.multistart import polish
from jaxsr.fit.redundancy import merge_redundant
from jaxsr.fit.trajectory import Final, finish
from jaxsr.inference.rivals import rivals_among
from jaxsr.inference.uncertainty import from_linear
from jaxsr.io.experiments import Experiments
from jaxsr.options import Options
from jaxsr.progress import Show
from jaxsr.result.records import (
    Alternatives,
    Dynamics,
    Entry,
    Law,
    Quality,
    Rival,
    Source,
    Validation,
    front_of,
)
from jaxsr.result.result import Result
from jaxsr.runtime.cores import blas_on_one_thread, on_host

SEARCH_NODES = 1536  # the most times that the search and the contest look at
PROBLEM = "weak-form regression"


def run(
    table: Experiments, bounds: tuple[np.ndarray, tuple[float, float]], options: Options, show: Show
) -> Result:
    """Find or fit the system. `bounds` are those of the templates' constants, and of all others."""
    ends = np.cumsum([len(template.names) if template else 0 for _, template in table.parts])
    named = np.split(bounds[0], ends[:-1], axis=1)
    parts = [
        PartSearch(table, part, own, bounds[1])
        for part, own in zip(table.parts, named, strict=True)
    ]
    proportional = table.noise == "proportional"
    if table.noise is None and not all(part.known for part in parts):
        proportional = None  # type: ignore[assignment]
    with on_host(), blas_on_one_thread():
        sample = table.runs.sample(SEARCH_NODES, options.seed)
        smoothed = Smoothed(sample, proportional, options.absolute)
        if (restored := unclipped(sample, smoothed)) is not sample:
            sample, smoothed = restored, Smoothed(restored, proportional, options.absolute)
        search = SystemSearch(
            sample._replace(amounts=smoothed.amounts), smoothed, parts, options, show
        )
        search.run()
        show(lambda: "fitting every run")
        return _Conclusion(table, search, options, show).result()


class _Conclusion:
    def __init__(
        self, table: Experiments, search: SystemSearch, options: Options, show: Show
    ) -> None:
        self.table, self.search, self.options, self.show = table, search, options, show
        self.ranking = sorted(search.contest.entrants, key=search.contest.score)
        self.states, amounts = None, search.runs.amounts
        if len(search.runs.t) < len(table.runs.t):
            smoothed = Smoothed(table.runs, False, False)
            self.states, amounts = smoothed(np.arange(len(table.runs.t))).T, smoothed.amounts
        self.runs = table.runs._replace(amounts=amounts)

    def result(self) -> Result:
        """The best system that integrates over every run."""
        for _ in range(min(len(self.ranking), 20)):
            try:
                return self._result(self.ranking[0])
            except SimulationError as error:
                failure = error
                self.ranking.pop(0)
        raise SimulationError(f"no system was found that holds over a whole run ({failure})")

    def _result(self, winner: Entrant) -> Result:
        table, taken = self.table, {*self.table.symbols.values()}
        taken |= {name for _, template in table.parts if template for name in template.names}
        spare, merged = spare_names(taken), dict[str, int]()
        options, names = list(winner.options), list[list[str]]()
        for place, part in enumerate(self.search.parts):
            own = [*part.template.names] if part.template else []
            if part.template:
                regression = part.regression(options[place], self.search.weak, False)
                option = options[place]
                regression, fixed, (formula, *bodies) = merge_redundant(
                    regression, own, [option.formula, *option.bodies], self.options.seed
                )
                options[place] = Option(formula, bodies, regression.bounds, option.cost)
                own, merged = [name for name in own if name not in fixed], merged | fixed
            names.append([*own, *islice(spare, len(options[place].formula.constants) - len(own))])
        final, entrant = self._finish(winner, options)
        certificate, starts = self._certify(entrant.options, names)
        if starts:
            final, entrant = min(
                [(final, entrant), *self._attempt(winner, starts)], key=lambda pair: pair[0].misfit
            )
        formula, functions, offset = final.shot.formula, {}, 0
        for (_, template), option in zip(table.parts, entrant.options, strict=True):
            before = Formula(split(formula.tree)[0], formula.constants[:offset])
            for name, body in zip(
                template.functions if template else (), option.bodies, strict=False
            ):
                body = join([before, body._replace(constants=formula.constants[offset:])])
                functions[name] = of_trees(body, [1])
            offset += len(option.formula.constants)
        given = table.noise == "given"
        errors = from_linear(
            final.linear, formula.constants, entrant.bounds, self.options.absolute, given
        )
        law = Law(
            formula, [n for own in names for n in own], functions, merged, errors, certificate
        )
        residuals = final.residuals[~np.isnan(final.residuals)]
        quality = Quality(
            float(residuals @ residuals),
            float(np.abs(residuals).mean()),
            "given" if given else "proportional" if final.noise.proportional else "constant",
            final.noise,
            self.search.evaluations,
            self.search.stopped,
            np.where(np.isinf(final.noise.floor), table.runs.scale, 1),
        )
        others = self._alternatives(winner, Entry(formula, formula.size, quality.rss))
        return result_of(table, law, quality, others, final.states)

    def _finish(self, winner: Entrant, options: Sequence[Option]) -> tuple[Final, Entrant]:
        entrant = winner._replace(options=tuple(options))
        final = finish(
            self.runs,
            of_trees(join([option.formula for option in options]), self.search.order),
            entrant.bounds,
            winner.shot.states if self.states is None else self.states,
            self.search.noise,
            self.options.absolute,
        )
        return final, entrant.at(final.shot)

    def _attempt(self, winner: Entrant, options: Sequence[Option]) -> list[tuple[Final, Entrant]]:
        try:
            return [self._finish(winner, options)]
        except SimulationError:
            return []

    def _certify(
        self, options: Sequence[Option], names: list[list[str]]
    ) -> tuple[Certificate, list[Option] | None]:
        """Prove each part's regression. Return new starts too if that found a better basin."""
        if self.search.stopped == "interrupted":
            return Certificate("skipped", "interrupted"), None
        if not self.options.proof_seconds:
            return Certificate("skipped", "not asked for"), None
        self.show(lambda: "proving the weak form's constants")
        certificates, starts, moved, found = [], [], False, dict[str, float]()
        for part, option, own in zip(self.search.parts, options, names, strict=True):
            fitting = part.regression(option, self.search.weak, self.options.absolute)
            if own:
                fitting = fitting.at(polish(fitting, option.formula.constants[None]))
            if (local := fitting.loss(fitting.formula.constants)) == np.inf:
                return Certificate("skipped", "the law is not finite on the smoothed data"), None
            seconds = self.options.proof_seconds / len(options)
            constants, certificate = proof.certify(fitting, own, seconds, self.options.solver)
            better = fitting.loss(constants) < 0.99 * local
            formula = option.formula._replace(constants=constants) if better else option.formula
            certificates.append((certificate, len(part.states)))
            starts.append(option._replace(formula=formula))
            moved, found = moved or better, found | dict(zip(own, constants.tolist(), strict=True))
        certificate = replace(combined(certificates), problem=PROBLEM, constants=found)
        return certificate, starts if moved else None

    def _alternatives(self, winner: Entrant, answer: Entry) -> Alternatives:
        contest, runs = self.search.contest, self.search.runs
        others = [e for e in self.ranking[1:] if e.shot.converged and not e.is_like(winner)]

        def rss(entrant: Entrant) -> float:
            measured = runs.Y if self.states is not None else self.table.runs.Y
            mine = np.nansum((entrant.shot.states[runs.node] - measured) ** 2)
            return float(mine * np.isfinite(self.table.runs.Y).sum() / np.isfinite(runs.Y).sum())

        def misfit(entrant: Entrant) -> float:
            return contest.score(entrant) - entrant.cost

        formulas = [entrant.shot.formula for entrant in others]
        entries = [
            (Entry(f, f.size, rss(e)), misfit(e)) for f, e in zip(formulas, others, strict=True)
        ]
        deltas = [contest.score(entrant) - contest.score(winner) for entrant in others]
        rivals = []
        for place in rivals_among(answer.formula, formulas, deltas, self.search.weak.X):
            linear, formula = contest.shooting.linear(others[place].shot), formulas[place]
            errors = from_linear(linear, formula.constants, others[place].bounds, False, False)
            rivals.append(Rival(formula, deltas[place], errors.covariance))
        return Alternatives(front_of(answer, misfit(winner), entries), rivals)


def result_of(
    table: Experiments, law: Law, quality: Quality, others: Alternatives, states: np.ndarray
) -> Result:
    """The result of a law whose integrated `states` at the nodes are known."""
    runs, firsts = table.runs, table.runs.firsts
    residuals, owner = states[runs.node] - runs.Y, runs.run[runs.node]
    squares, counts = (
        np.stack([np.bincount(owner, column, len(firsts)) for column in values.T], axis=1)
        for values in (np.nan_to_num(residuals) ** 2, ~np.isnan(residuals))
    )
    parts = table.names, runs.t[firsts].tolist(), states[firsts], np.sqrt(squares / counts)
    levels, lasts = runs.inputs[:, :, 0], np.append(firsts[1:], len(runs.t)) - 1
    steady = (levels == levels[firsts][runs.run]).all(axis=0)
    dynamics = Dynamics(
        table.time,
        table.experiment,
        table.hold,
        tuple(name for name, constant in zip(table.inputs, steady, strict=True) if constant),
        float(np.median((runs.t[lasts] - runs.t[firsts])[lasts > firsts])),
        int(np.median((lasts - firsts)[lasts > firsts])) + 1,
        [Validation(*each) for each in zip(*parts, strict=True)],
    )
    if units := table.units:
        rates = [units[name] / units[table.time] for name in table.states]
        law = law._replace(
            units=of_constants(law.formula, [units[name] for name in table.symbols], rates)
        )
    values = np.hstack([states, levels])
    source = Source(
        table.states,
        table.symbols,
        tuple(table.symbols),
        np.column_stack([values.min(axis=0), values.max(axis=0)]),
        len(runs.Y),
        table.rows_left_out,
        table.columns_left_out,
    )
    return Result(source, law, quality, others, dynamics, (runs, table.names))
