"""On random trees, data and boxes, no point does better than the bound says that it can."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benchmarks import soundness
from jaxsr.certify.branching import SIDES, Branching, within_reach
from jaxsr.certify.enclosure import blank_stack, enclose
from jaxsr.certify.proof import certify
from jaxsr.expressions.postfix import Formula, compute, pack, spell, used_constants
from jaxsr.expressions.tabulation import tabulate
from jaxsr.fit.multistart import polish
from jaxsr.models.regression import Fitting
from jaxsr.models.separation import separate
from tests.support import UNARY, trees

ROWS = 30
_enclose = jax.jit(enclose)


def case(words, seed, absolute=False):
    """A tree's data near some constants, and a box of random width round or beside them."""
    rng = np.random.default_rng(seed)
    formula = used_constants(Formula(spell(words), rng.uniform(0.2, 1.5, 4)))
    X = rng.uniform(rng.choice([-1, 0.1]), 2, (3, ROWS))
    count, y = len(formula.constants), formula(X, ROWS)
    y = y + 0.03 * (np.std(y) + 0.1) * rng.normal(size=ROWS)
    middle = formula.constants + rng.normal(size=count) * 10 ** rng.uniform(-2.5, 0.5)
    box = middle + np.array([[-1], [1]]) * 10 ** rng.uniform(-3, 1.5) * rng.uniform(0.2, 1, count)
    if rng.uniform() < 0.2:
        box = np.sort([np.zeros(count), box[seed % 2]], axis=0)
    return Fitting(formula, X, y, rng.uniform(0.5, 2, ROWS), absolute, box), rng


def points(box, rng, count=300):
    inside = rng.uniform(*box, (count, box.shape[1]))
    return np.where(rng.uniform(size=inside.shape) < 0.3, box[rng.integers(2, size=count)], inside)


def branching(fitting):
    separated = separate(fitting.formula, fitting.X)
    loss = fitting.loss(fitting.formula.constants)
    answer = loss, fitting.formula.constants
    return Branching(fitting, separated, lambda start: answer, fitting.bounds)


def defined(fitting, constants):
    """Whether every node is finite. A general power's base must be positive, too."""
    tree, columns = tabulate(fitting.formula, fitting.X)
    with np.errstate(all="ignore"):
        for end in range(1, len(tree.op) + 1):
            part = tree._replace(op=tree.op[:end], arg=tree.arg[:end])
            if not np.isfinite(compute(part, constants, columns, np, np.float64)[-1]).all():
                return False
    return True


@settings(max_examples=250)
@given(trees() | trees(leaves=5).map("c0 {} exp *".format), st.integers(0, 10**6), st.booleans())
def test_no_point_beats_the_bound(words, seed, absolute):
    with np.errstate(all="ignore"), jax.enable_x64(True):
        fitting, rng = case(words, seed, absolute)
        assume(len(fitting.formula.constants) and np.abs(fitting.y).max() < 1e6)
        sample = points(fitting.bounds, rng)
        start = min(sample, key=fitting.loss)
        assume(fitting.loss(start) < 1e30)
        best = min(start, polish(fitting, start[None]), key=fitting.loss)
        assume(defined(fitting, best) and defined(fitting, start))
        # An incumbent that is too poor keeps the bound from hiding behind it.
        assume(within_reach(fitting, separate(fitting.formula, fitting.X)))
        proof = branching(fitting.at(start))
        proof.best *= 1.5
        for _ in range(6):
            if len(proof.boxes.bound):
                proof.advance(map)
            assert proof.lower_bound <= fitting.loss(best) * (1 + 1e-9) + 1e-25


@pytest.mark.parametrize("word", [*UNARY, "c2 pow", "c2 x1 * *", "c2 x1 + /"])
def test_every_operators_enclosure_holds_its_values(word, x64):
    checked = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X, formula = rng.uniform(-2, 2, (3, ROWS)), spell(f"c0 x0 * c1 + {word} c2 + abs")
        formula = Formula(formula, np.ones(3))
        box = rng.normal(size=3) + np.array([[-1], [1]]) * 10 ** rng.uniform(-4, 1)
        if seed % 3 == 0:
            box[:, :2] = np.sort([np.zeros(2), box[0, :2]], axis=0)
            X = np.abs(X)
        fitting = Fitting(formula, X, X[0], np.ones(ROWS), False, box)
        separated = separate(formula, X)
        question = Branching(fitting, separated, None, box).question
        # Stop before the last three nodes, which only keep every constant nonlinear.
        code = question.code._replace(length=question.code.length - 3)
        ends, stack = np.pad(box, ((0, 0), (0, SIDES - 3))), blank_stack(8, SIDES, 256)
        stack, *_ = _enclose(code, question.columns[0], ends, stack, np.zeros((1, SIDES + 1)), True)
        low, high, centre, slopes, slack = (np.asarray(part)[0, ..., :ROWS] for part in stack[:5])
        inner = Formula(pack(separated.parts[0][:-3]), formula.constants)
        for point in points(box, rng, 40):
            value = inner._replace(constants=point)(separated.columns, ROWS)
            plane = centre + (2 * (point - box[0]) / np.ptp(box, axis=0) - 1) @ slopes[:3]
            real = np.isfinite(value)
            assert np.all((low <= value) & (value <= high) | ~real)
            assert np.all((np.abs(value - plane) <= slack) | ~real)
            checked += real.sum()
    assert checked > 5000


def test_the_bound_is_tight_enough_for_that_to_mean_something(x64):
    fitting, _ = case("c0 x0 * c1 x0 ^2 + /", 3)
    fitting = fitting._replace(bounds=np.array([[-50.0, -50], [50, 50]]))
    fitting = fitting.at(polish(fitting, fitting.formula.constants[None]))
    proof = branching(fitting)
    proof.run(600)
    assert 0.99 <= proof.lower_bound / fitting.loss(fitting.formula.constants) <= 1


@pytest.mark.parametrize(("solver", "seeds"), [(None, range(90)), ("scip", range(100, 145))])
def test_no_certificate_is_false_at_extreme_offsets_and_scales(solver, seeds):
    outcomes = {seed: soundness.check(seed, solver, seconds=0.2) for seed in seeds}
    assert {seed: fault for seed, (_, fault) in outcomes.items() if fault} == {}
    assert any(proof.status == "proved" for proof, _ in outcomes.values())


def test_the_high_precision_check_sees_a_bound_or_a_box_that_is_slightly_wrong(x64):
    problem = soundness.draw(8)
    fitting = problem.fitting.at(polish(problem.fitting, problem.truth[None]))
    constants, proof = certify(fitting, "ab", 300)
    assert proof.status == "proved"
    assert soundness.fault(problem, constants, proof) is None
    assert soundness.fault(problem, constants, replace(proof, lower_bound=1.000001 * proof.loss))
    assert soundness.fault(problem, constants, replace(proof, box={"a": [0, 0], "b": [0, 0]}))
