"""The proposer of first candidates from linear problems."""

from dataclasses import dataclass

import jax

from jaxsr.expressions.loops import concatenate
from jaxsr.search.archive import Candidate, lowest
from jaxsr.search.problem import Problem
from jaxsr.search.proposer import Proposer
from jaxsr.search.starts.power_laws import power_laws
from jaxsr.search.starts.rational import RATIO_COLUMNS, ratios
from jaxsr.settings import Settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearStarts(Proposer):
    """Power laws, and rational functions of the columns that those use most, for a plain table."""

    name = "linear starts"

    def lanes(self, settings: Settings) -> int:
        return 0

    def starts(self, problem: Problem, settings: Settings) -> Candidate | None:
        objective = problem.task.objective
        if not (settings.linear_starts and objective.plain and objective.trees == 1):
            return None
        products, relevance = power_laws(problem, settings)
        return concatenate([products, ratios(problem, lowest(-relevance, RATIO_COLUMNS), settings)])
