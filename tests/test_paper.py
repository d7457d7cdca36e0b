"""The paper preset, its latent space and its MINLP baseline."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize

import jaxsr
from benchmarks import ablation, paper
from jaxsr.certify import minlp, process, proof
from jaxsr.certify.certificate import Structure
from jaxsr.cli import main
from jaxsr.demo import case_a
from jaxsr.expressions import heap
from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Formula, Tree, spell
from jaxsr.expressions.tidy import expanded
from jaxsr.search.paper import space, training, vae
from jaxsr.settings import NAMED_SPACES

X = np.random.default_rng(0).uniform(0.5, 2, (2, 5))


@pytest.mark.parametrize("name", NAMED_SPACES)
def test_a_shipped_space_reconstructs_fresh_valid_heaps(name):
    shipped = space.load(space.shipped(name))
    tokens = training.random_heaps(shipped.words, 3, 500, np.random.default_rng(99))
    assert heap.is_valid(shipped.words.op[tokens], needs_variable=True).all()
    decoded = vae.decode(shipped.parameters, vae.encode(shipped.parameters, tokens)[0]).argmax(2)
    assert (decoded == tokens).all(axis=1).mean() > 0.95


def test_the_preset_proves_each_valid_candidate_and_counts_the_invalid(monkeypatch):
    proofs, certify = [], proof.certify
    monkeypatch.setattr(
        proof, "certify", lambda *given: proofs.append(certify(*given)) or proofs[-1]
    )
    table = case_a()
    result = jaxsr.discover(table, "rate", preset="paper", max_evaluations=40)
    *candidates, (_, final) = proofs
    assert result.evaluations == 40 > len(candidates) > 20
    assert (
        final.loss
        == pytest.approx(result.mae)
        == pytest.approx(min(c.loss for _, c in candidates), rel=1e-3)
    )
    assert {tuple(ends) for ends in final.box.values()} == {(-50, 50)}
    assert sum(c.status == "proved" for _, c in candidates) > 0.8 * len(candidates)


def test_the_behaviour_space_fits_case_b_where_chance_does_not():
    firsts = [
        [ablation.first_fit("B", arm, seed, 100) for seed in range(4)]
        for arm in ("behaviour_latent", "random")
    ]
    assert np.isfinite(firsts[0]).sum() > max(np.isfinite(firsts[1]).sum(), 2)


def test_a_space_is_trained_for_other_operators_and_searched(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert (
        main("train s.vae --columns 1 --depth 2 --operators *,exp --trees 512 --epochs 60".split())
        == 0
    )
    x = np.linspace(0, 2, 30)
    np.savetxt("t.csv", np.c_[x, np.exp(0.7 * x)], delimiter=",", header="x,y", comments="")
    assert (
        main("fit t.csv --target y --preset paper --space s.vae --max-evaluations 30".split()) == 0
    )
    assert "30 formulas fitted" in capsys.readouterr().out
    every = jaxsr.Settings.paper(space="s.vae", initial=128)
    assert repr(jaxsr.discover("t.csv", "y", preset="paper", settings=every)) == "y = exp(0.7·x)"
    with pytest.raises(jaxsr.InputError, match="trained for 1 columns"):
        jaxsr.discover(case_a(), "rate", settings=jaxsr.Settings(space="s.vae"))


def test_expanding_keeps_the_values():
    formula = Formula(spell("c0 x0 + c1 x1 - * c2 x0 + ^2 + x1 exp *"), np.array([0.3, 2.0, -1.5]))
    assert len(expanded(formula).constants) == 3
    np.testing.assert_allclose(expanded(formula)(X, 5), formula(X, 5))


def least_by_enumeration(y, depth, operators):
    """Over every valid heap, with its constants from a grid."""
    words, best = space.vocabulary(2, operators), np.inf
    tokens = np.array(
        list(product(*[range(len(words.op))] * (2**depth - 1), *[range(4)] * 2**depth))
    )
    for each in tokens[heap.is_valid(words.op[tokens], needs_variable=True)]:
        tree = heap.unfold(Tree(words.op[each], words.arg[each]))
        count = np.sum(tree.op == CONSTANT)
        axes = np.meshgrid(*[np.linspace(-3, 3, (0, 6001, 61, 25)[count])] * count)
        values = Formula(tree, [axis.reshape(-1, 1) for axis in axes])(X, 5)
        losses = np.nan_to_num(np.abs(values - y).mean(axis=-1).ravel(), nan=np.inf)
        best = min(best, losses.min())
        if count > 1 and losses.min() < 0.1:
            start = [axis.ravel()[losses.argmin()] for axis in axes]
            loss = lambda c, tree=tree: np.abs(Formula(tree, c)(X, 5) - y).mean()  # noqa: E731
            best = min(
                best, minimize(loss, start, method="Nelder-Mead", bounds=[(-3, 3)] * count).fun
            )
    return best


@pytest.mark.parametrize(
    ("depth", "operators", "y"),
    [
        (1, ("+", "-", "*", "/", "sin", "cos", "exp", "log"), y)
        for y in (
            X[0] + 0.4,
            X[0] - X[1],
            1.3 * X[1],
            2 / X[0],
            np.sin(X[0]),
            np.cos(X[1]),
            np.exp(X[0]),
            np.log(X[1]),
        )
    ]
    + [(2, ("+", "-", "*"), X[0] * X[1] - 0.7 * X[1])],
)
def test_the_minlp_finds_the_optimum_that_enumeration_finds(depth, operators, y):
    y = y + np.array([0.02, -0.03, 0.01, 0.04, -0.02])
    found = process.discover(Structure(X, y, depth, operators, (-3, 3), 10), "scip", 120)
    least = least_by_enumeration(y, depth, operators)
    assert np.abs(found.formula(X, 5) - y).mean() == pytest.approx(least, rel=0.02)
    assert 0.97 * least <= found.bound <= least * 1.001


def test_the_minlp_has_the_papers_binaries():
    assert minlp.size(minlp.build(Structure(X, X[0])))["binaries"] == 66


def test_the_quick_reproduction_draws_every_figure(tmp_path, capsys):
    paper.main([str(tmp_path), "--quick"])
    assert len(list(tmp_path.glob("figure-*.png"))) == 5
    assert "| not run" not in capsys.readouterr().out
