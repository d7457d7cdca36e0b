"""Which parts of the search find a law, counting every structure that is fitted.

    python -m benchmarks.ablation --case B --seeds 20 --first-seed 0 --json

For each arm: in how many seeds a structure that holds the law, with at most one constant to spare,
was fitted within 100 evaluations. All arms have the paper's operators and absolute loss, and none
has linear starts. The first three are the paper's loop, with local fits.
"""

import argparse
import json
from dataclasses import replace

import numpy as np

from benchmarks.systems import case_b
from jaxsr.demo import case_a
from jaxsr.discovery.differences import differences
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.expressions.tidy import tidy
from jaxsr.inference.rivals import contains
from jaxsr.io.experiments import select_runs
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_of
from jaxsr.search.loop import Status
from jaxsr.settings import Settings

_PAPER = Settings.paper(global_fits=False)
_DEFAULT = Settings(linear_starts=False, patience=30)
ARMS = {
    "random": replace(_PAPER, proposals="random"),
    "paper_latent": _PAPER,
    "behaviour_latent": replace(_PAPER, space="behaviour"),
    "edits": replace(_DEFAULT, proposals="none"),
    "all": _DEFAULT,
}
LAWS = {
    "A": ("0.5a² - 0.2b", "c0 x0 ^2 * c1 x1 * +", [0.5, -0.2]),
    "B": ("2F - FC - 2C", "c0 x1 * c1 x0 * x1 * + c2 x0 * +", [2, -1, -2]),
    "C": ("1.3ab - 0.7b²", "c0 x0 * x1 * c1 x1 ^2 * +", [1.3, -0.7]),
    "D": ("0.8a - 0.35a²b", "c0 x0 * c1 x0 ^2 * x1 * +", [0.8, -0.35]),
}


def law_of(case: str) -> Formula:
    return Formula(spell(LAWS[case][1]), np.array(LAWS[case][2], float))


def dataset(case: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Case B is the paper's finite differences; the others have Case A's rows and noise."""
    if case == "B":
        runs = select_runs(case_b(seed), "t", ["C"], ["F"], "run", None, (), None, None)
        _, X, (y,) = differences(runs)
        return X, y
    *columns, rate = case_a(seed).values()
    X = np.array(columns)
    return X, rate - law_of("A")(X, 200) + law_of(case)(X, 200)


def holds(found: Formula, law: Formula) -> bool:
    """Whether some constants make it the law everywhere, with at most one to spare."""
    found = tidy(found)
    X = np.random.default_rng(0).uniform(0.2, 3, (2, 40))
    if np.linalg.matrix_rank(found.jacobian(X, 40)) > len(law.constants) + 1:
        return False
    # The law's own coefficient of 1 may be written as one, so its count of constants is no guide.
    fixed = Formula(spell("x2"), np.empty(0))
    return contains(found, fixed, np.vstack([X, law(X, 40)]))


def first_fit(case: str, arm: str, seed: int, budget: int) -> float:
    """The evaluations by the end of the round that first fitted the law; infinite if none did."""
    X, y = dataset(case, seed)
    law = law_of(case)
    first = np.inf
    least = np.abs(law(X, len(y)) - y).mean()

    def watch(status: Status) -> None:
        nonlocal first
        for report in status.reports:
            survivors = report.outcome.survivors
            for place in np.flatnonzero(np.asarray(survivors.loss) < np.inf):
                found = formula_of(survivors, place)
                if np.abs(found(X, len(y)) - y).mean() < 1.1 * least and holds(found, law):
                    first = status.evaluations
                    raise KeyboardInterrupt  # which ends a search as a limit does

    data = Data(X, y, "constant", True, ("+", "-", "*", "power"), (-50, 50))
    Search(data, ARMS[arm], seed, None, budget, watch).run()
    return first


def curves(case: str, seeds: range, budget: int = 100) -> dict[str, list[float]]:
    return {arm: [first_fit(case, arm, seed, budget) for seed in seeds] for arm in ARMS}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=LAWS, default="B")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    firsts = curves(options.case, range(options.first_seed, options.first_seed + options.seeds))
    if options.json:
        print(json.dumps({arm: int(np.isfinite(each).sum()) for arm, each in firsts.items()}))
        return
    for arm, each in firsts.items():
        print(
            f"{arm}: {np.isfinite(each).sum()} of {len(each)}, median "
            f"{np.median(each):.0f} evaluations"
        )


if __name__ == "__main__":
    main()
