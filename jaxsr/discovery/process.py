"""From an experiment as it was run to a result: fit its process or search in it."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from jaxsr.certify.certificate import Certificate
from jaxsr.discovery.conclusion import Equations, Finalist, Fitted, conclude
from jaxsr.discovery.process_candidates import Candidate, Candidates
from jaxsr.discovery.process_records import result_of
from jaxsr.fit.global_search import THOROUGH, Thoroughness
from jaxsr.inference.noise_doubt import with_estimated_weights
from jaxsr.io.processes import ProcessTable
from jaxsr.options import Bounds, Options
from jaxsr.progress import Show
from jaxsr.result.result import Result
from jaxsr.runtime.cores import blas_on_one_thread, on_host

PROFILE_WORK = 6e7  # instructions of the machine, about a second, after which no profile is begun


def run(
    table: ProcessTable,
    bounds: Bounds,
    options: Options,
    show: Show,
    initial_values: Mapping[str, float] | None = None,
    thoroughness: Thoroughness = THOROUGH,
) -> Result:
    """Find or fit the process. `initial_values` of its constants join the drawn starts."""
    with on_host(), blas_on_one_thread():
        candidates = Candidates(table, bounds, options)
        if table.template.functions:
            from jaxsr.discovery.process_search import search

            ranking = search(candidates, show)
        else:
            show(lambda: "fitting from many starts")
            ranking = [candidates.known(initial_values, thoroughness)]
        return concluded(candidates, ranking, show)


def concluded(candidates: Candidates, ranking: Sequence[Candidate], show: Show) -> Result:
    """The result whose answer is the first of those fits."""
    table = candidates.table
    selected = SelectedProcess(candidates, ranking)
    symbols = [*table.symbols.values(), *table.template.names]
    unproved = candidates.options._replace(proof_seconds=0.0)
    fitted, law, quality, alternatives = conclude(
        selected, table.observables, symbols, unproved, show
    )
    law = law._replace(certificate=_certificate(ranking[0]))
    return result_of(table, ranking, law, quality, alternatives(), fitted.local)


class SelectedProcess:
    """Fitted processes, the best first, as the conclusion takes them."""

    proved_problem: str | None = None

    def __init__(self, candidates: Candidates, ranking: Sequence[Candidate]) -> None:
        self.ranking = ranking
        self.dataset = candidates.table.dataset
        self.likelihood = candidates.likelihood
        self.evaluations = candidates.evaluations
        self.stopped = candidates.stopped
        self.winner = [ranking[0].equations]

    def regression(self, group: int, equations: Equations) -> None:
        """Without its states, a process has no regression that a proof could be about."""

    def acceptable(self, equations: Equations, constants: np.ndarray) -> bool:
        return True

    def fit(self, groups: Sequence[Equations]) -> Fitted:
        """The selection has fitted the winner already."""
        winner = self.ranking[0]
        solution, errors, problem = winner.estimate
        linear = with_estimated_weights(winner.linear(), self.likelihood, errors)
        reported = winner.fit.parameters.reported
        machine = winner.fit.simulator.machine
        budget = machine.executed + PROFILE_WORK
        return Fitted(
            groups,
            groups[0].formula,
            solution.predicted,
            errors,
            linear,
            refit=partial(winner.fit.quick_model(solution, problem).refit, solution),
            near=np.reshape(
                [point[:reported] for point in winner.others], (len(winner.others), reported)
            ),
            parameters=winner.fit.parameters,
            penalty=float(solution.point**2 @ solution.precision),
            spent=lambda: machine.executed > budget,
        )

    def improved(self, fitted: Fitted, proved: Sequence[Equations], better: bool) -> Fitted:
        return fitted

    def finalists(self) -> tuple[list[Finalist], np.ndarray]:
        winner, *others = self.ranking
        finalists = [
            Finalist(
                formula=other.equations.formula,
                bounds=other.equations.bounds,
                misfit=other.misfit - winner.misfit,
                delta=other.score - winner.score,
                rss=other.rss,
                linear=other.linear,
            )
            for other in others
        ]
        return finalists, winner.points() if others else np.empty((0, 1))


def _certificate(winner: Candidate) -> Certificate:
    if np.array_equal(*winner.fit.parameters.bounds):
        return Certificate("skipped", "there are no constants to fit")
    if not winner.starts:
        return Certificate("skipped", "there is no proof for such a model, and its fit is local")
    reason = (
        f"there is no proof for such a model; {winner.agreed} of {winner.starts} starts reached "
        "this optimum independently, and none a better one"
    )
    return Certificate("skipped", reason, starts=winner.starts, agreed=winner.agreed)
