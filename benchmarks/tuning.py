"""What each price of the prior, and each rule of the schedule, is worth.

    python -m benchmarks.tuning prices --rows 30 --seeds 4
    python -m benchmarks.tuning effort benchmarks/physics.json

Each arm switches one number off. A row counts the laws whose exact form it gains and loses against
the defaults, judged on the archive's leader, before the final fit and selection.

`prices` searches once under the default prior, and scores every candidate that survived a round
again under each arm. That shows what a price decides. It does not show where a search without the
price would have gone instead, so confirm a removal with `benchmarks.recovery`.
`effort` searches the first block once, and repeats the further searches under each arm.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.judge import judge
from benchmarks.misses import widened
from benchmarks.recovery import table_for
from jaxsr.expressions.links import link
from jaxsr.expressions.loops import map_over
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import python
from jaxsr.expressions.tidy import tidy
from jaxsr.runtime.cores import on_host
from jaxsr.runtime.kernels import kernel
from jaxsr.search.archive import Candidate, Scored
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_of, rows_of
from jaxsr.search.loop import Status
from jaxsr.search.misfit import Evidence
from jaxsr.search.prior import PRIOR, Prior, cost
from jaxsr.search.problem import pose_task
from jaxsr.search.schedule import SCHEDULE
from jaxsr.settings import Settings

DEFAULT = "default"
PRICES_OFF = {
    "constant": 1.0,
    "least_constant": 0.0,
    "few_rows": 0.0,
    "unit_coefficient_saving": 0.0,
    "ratio_saving": 0.0,
    "most_structure_factor": 1.0,
    "column": 0.0,
    "column_use": 0.0,
    "exponent_step": 0.0,
    "steep_exponent": 0.0,
    "nesting": 0.0,
    "function_of_sum": 0.0,
    "pole": 0.0,
    "two_roles": 0.0,
    "no_column": 0.0,
}
RULES_OFF = {
    "most_generations": 0,
    "poor_fit": np.inf,
    "group_generations": 10**6,
    "settled_generations": 10**6,
    "hopeless_loss_ratio": np.inf,
    "product_patience": 0.0,
    "further_patience": 0.0,
}
CHUNK = 256  # candidates that are priced at a time


class Pick(NamedTuple):
    formula: Formula
    seconds: float = 0.0  # of processor time in the further searches


def under_each_price(data: Data, seed: int) -> Iterator[tuple[str, Pick]]:
    """The best of one search's candidates under each arm's prior."""
    survivors: list[Scored] = []

    def collect(status: Status) -> None:
        survivors.extend(jax.device_get(report.outcome.survivors) for report in status.reports)

    entries = Search(data, Settings(), seed, watch=collect).run().archive.entries
    pool = jax.tree.map(lambda *parts: np.concatenate(parts), entries, *survivors)
    # No cost is negative, and no arm raises the leader's by much.
    pool = rows_of(pool, pool.misfit < entries.score[0])
    arms = {DEFAULT: PRIOR} | {
        name: PRIOR._replace(**{name: off}) for name, off in PRICES_OFF.items()
    }
    priors = jax.tree.map(lambda *prices: np.array(prices, float), *arms.values())
    evidence = pose_task(data, Settings()).evidence
    count = len(pool.misfit)
    chunks = np.resize(np.arange(count), (-(-count // CHUNK), CHUNK))
    costs = np.vstack([_costs(evidence, rows_of(pool.candidate, c), priors) for c in chunks])
    for arm, own in zip(arms, costs[:count].T, strict=True):
        yield arm, Pick(formula_of(pool, int(np.argmin(pool.misfit + own))))


@jax.jit
@kernel
def _costs(evidence: Evidence, candidates: Candidate, priors: Prior) -> jax.Array:
    def of_one(candidate: Candidate) -> jax.Array:
        tree, constants, _ = candidate
        return map_over(partial(cost, evidence, tree, link(tree), constants), priors)

    return map_over(of_one, candidates)


def under_each_rule(data: Data, seed: int) -> Iterator[tuple[str, Pick]]:
    """The leader after the further searches under each arm's schedule."""
    first = Search(data, Settings(), seed).run(further=False)
    arms = {DEFAULT: SCHEDULE}
    arms |= {name: SCHEDULE._replace(**{name: off}) for name, off in RULES_OFF.items()}
    for arm, schedule in arms.items():
        began = time.process_time()
        search = Search(data, Settings(), seed, schedule=schedule)
        search.resume(first.state, first.stopped)
        yield arm, Pick(formula_of(search.archive.entries, 0), time.process_time() - began)


Picks = Callable[[Data, int], Iterator[tuple[str, Pick]]]
KINDS: dict[str, Picks] = {"prices": under_each_price, "effort": under_each_rule}


def trial(problem: dict, seed: int, options: argparse.Namespace) -> dict[str, tuple[bool, float]]:
    """For each arm, whether its pick is exact, and its seconds."""
    names, X, y = table_for(problem, seed, options)
    is_exact = cache(lambda text: judge(widened(problem, names), text).exact)
    with on_host():
        return {
            arm: (is_exact(python(tidy(pick.formula), names)), pick.seconds)
            for arm, pick in KINDS[options.kind](Data(X.T, y), seed)
        }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kind", choices=KINDS)
    add("problems", type=Path, nargs="*", default=[Path(__file__).with_name("kinetics.json")])
    add("--seeds", type=int, default=1)
    add("--first-seed", type=int, default=0)
    add("--rows", type=int, default=200, help="up to 256")
    add("--noise", type=float, default=0.01, help="as a share of the target's spread")
    add("--irrelevant", type=int, default=0, help="further columns that the law does not use")
    options = parser.parse_args(arguments)
    problems = [problem for path in options.problems for problem in json.loads(path.read_text())]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    trials = [trial(problem, seed, options) for seed, problem in product(seeds, problems)]

    usual = np.array([each[DEFAULT][0] for each in trials])
    print(f"| Switched off | Exact, of {len(trials)} | Gained | Lost | Further searches, s |")
    print("| --- " * 5 + "|")
    for arm in trials[0]:
        exact = np.array([each[arm][0] for each in trials])
        seconds = sum(each[arm][1] for each in trials)
        counts = exact.sum(), np.sum(exact & ~usual), np.sum(usual & ~exact)
        print("|", " | ".join(map(str, (arm, *counts, f"{seconds:.0f}" if seconds else ""))), "|")


if __name__ == "__main__":
    main()
