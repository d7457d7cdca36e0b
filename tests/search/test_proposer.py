"""A proposer written from the protocol alone takes part in the rounds."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxsr.expressions.loops import gather
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.runtime.cores import on_host
from jaxsr.search.archive import Candidate
from jaxsr.search.batches import novel, quota
from jaxsr.search.data import Data
from jaxsr.search.finalists import as_candidates, formula_of
from jaxsr.search.loop import Context, Loop, posed_on_host
from jaxsr.search.proposer import Proposer
from jaxsr.search.schedule import SCHEDULE
from jaxsr.settings import Settings
from tests.support import noisy


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Catalogue(Proposer):
    """Offers the next law of its list in each lane, and remembers how far it has got."""

    laws: Candidate
    name = "catalogue"

    def lanes(self, settings):
        return 2

    def init(self, problem, settings):
        return jnp.int32(0)

    def ask(self, problem, state, lane, settings):
        law = gather(self.laws, (state.memories[self.name] + lane.own)[None])
        return novel(problem, state, law, jnp.zeros(1), quota(problem, state, lane), settings), None

    def tell(self, state, reports, settings):
        return state.remembering(self.name, state.memories[self.name] + len(reports))


def test_a_new_proposer_is_asked_and_told_in_each_round():
    settings, X = Settings(), np.linspace(0.1, 5, 50)[None]
    words = ["c0 x0 *", "c0 x0 ^2 *", "c0 x0 log *", "c0 x0 ^0.5 *", "c0 x0 *"]
    laws = as_candidates([Formula(spell(each), np.ones(1)) for each in words], 0, settings)
    with on_host():
        problem = posed_on_host(Data(X, noisy(3 * np.sqrt(X[0]))), settings, None)
        loop = Loop(problem, Context((Catalogue(laws),), settings, SCHEDULE, seed=0))
        loop.run(patience=0.1)
    np.testing.assert_allclose(formula_of(loop.entries, 0)(X, 50), 3 * np.sqrt(X[0]), rtol=0.01)
    assert int(loop.state.evaluations) == 4  # the repeat is not fitted
    assert int(loop.state.memories["catalogue"]) == 2 * int(loop.state.round)
