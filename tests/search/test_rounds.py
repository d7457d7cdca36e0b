"""The search as a pure function, and on the general objective."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.tree_util import Partial

from jaxsr.expressions.postfix import compute
from jaxsr.models.blocks import BLOCK
from jaxsr.search import rounds
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.problem import pose
from jaxsr.search.registry import proposers_for
from jaxsr.settings import Settings
from tests.support import noisy

X = np.random.default_rng(0).uniform(0.1, 5, (2, BLOCK))
a, b = X
KEY = np.array([0, 0], np.uint32)


def search(problem, settings, count):
    proposers = proposers_for(settings)

    def step(state, _):
        return rounds.step(problem, proposers, state, rounds.traced(settings))[0], None

    return lax.scan(step, rounds.init(problem, proposers, KEY, settings), length=count)[0]


def best(state):
    tree, constants, _ = jax.tree.map(lambda x: np.asarray(x[0]), state.archive.entries.candidate)
    return compute(tree, constants, X), constants


def test_whole_searches_run_under_jit_scan_and_vmap_as_the_driver_runs_them(x64):
    laws = [2.3 * a / (0.8 + a), 0.5 * a**2 - 0.2 * b]
    problems = [pose(Data(X, noisy(law)), Settings(), budget=600) for law in laws]
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *problems)
    with jax.numpy_rank_promotion("raise"):
        states = jax.jit(jax.vmap(partial(search, settings=Settings(), count=12)))(stacked)
    for i, law in enumerate(laws):
        state = jax.tree.map(lambda x, i=i: x[i], states)
        np.testing.assert_allclose(best(state)[0][0], law, atol=0.01 * law.std())
        seen = []
        Search(Data(X, noisy(law)), Settings(patience=99), 0, None, 600, seen.append).run()
        assert seen[11].evaluations == state.evaluations
        np.testing.assert_allclose(seen[11].best().constants, best(state)[1], rtol=1e-6)


def test_two_trees_are_found_inside_an_outer_structure_and_under_a_linear_map(x64):
    """A -> B -> C with a known first-order loss of B, seen only through sums of four rows."""
    first, second = 2 * a / (0.8 + a), 0.4 * b**2
    odd = np.arange(BLOCK) // 4 % 2
    target = np.where(odd, first - second - 0.3 * b, -first).reshape(-1, 4).sum(1)
    settings = Settings(proposals="prior", edit_lanes=2)
    problem = pose(Data(X, first), settings)
    objective = replace(
        problem.task.objective,
        X=problem.task.objective.X[:1],
        target=target[None],
        weights=np.ones((2, 1, len(target))),
        outer=Partial(
            lambda rates, c, X: jnp.where(odd, rates[0] - rates[1] - c[0] * X[1], -rates[0])[None]
        ),
        mixing=np.tile(np.repeat(np.eye(32), 4, axis=1), (1, 2, 1, 1)),
        trees=2,
        reserved=np.int32(1),
    )
    domain = problem.task.domain._replace(reach=np.tile(problem.task.domain.reach, (2, 1)))
    task = problem.task._replace(objective=objective, domain=domain)
    problem = problem._replace(task=task, sizes=np.zeros(2), noises=np.zeros(2, np.int32))
    rates, constants = best(jax.jit(partial(search, settings=settings, count=25))(problem))
    np.testing.assert_allclose(rates, [first, second], rtol=1e-6)
    assert constants[0] == pytest.approx(0.3)


def test_the_core_follows_float32_arrays_and_maps_in_parallel():
    settings, law = Settings(proposals="random", parallel=True, edit_lanes=1), 2.3 * a / (0.8 + a)
    problem = pose(Data(X.astype(np.float32), noisy(law).astype(np.float32)), settings)
    state = jax.jit(partial(search, settings=settings, count=3))(problem)
    assert state.archive.entries.loss.dtype == np.float32
    np.testing.assert_allclose(best(state)[0][0], law, atol=0.02 * law.std())
