"""First candidates under a linear operator: the best few sums of monomials of each length.

Along a trajectory the monomials are so alike that adding the best one at a time goes astray. A beam
over the linear problem does not.
"""

from collections.abc import Collection, Iterator
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from jaxsr.expressions.postfix import Formula, compute, spell
from jaxsr.models.linear_operator import mix
from jaxsr.search.archive import Scored
from jaxsr.search.data import Data
from jaxsr.search.edits.terms import PRICES
from jaxsr.search.finalists import as_candidates
from jaxsr.search.loop import Context, Loop
from jaxsr.search.source import Source

MOST_MONOMIALS = 130  # the degree is lowered until there are no more
TERMS = 7  # the most in a sum
BEAM = 48
KEPT = 12  # of each number of terms
DEPENDENT = (
    1e-13  # the squared share of a term that those chosen leave, below which it adds nothing
)


class Polynomials(Source):
    """Sums of monomials up to the third degree, and of the columns' sines and cosines."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        return context.settings.linear_starts and rows.mixing is not None and rows.outer is None

    def run(self, rows: Data, loop: Loop) -> None:
        settings = loop.context.settings
        most = min(TERMS, settings.constants) if "+" in rows.operators else 1
        loop.offer(as_candidates(polynomials(rows, most), 0, settings))


def polynomials(data: Data, most_terms: int) -> Iterator[Formula]:
    """The best few sums of each length, with their least-squares coefficients."""
    terms = _terms(len(data.X), data.operators)
    trees = [spell(term) for term in terms]
    points = data.X.shape[1]
    values = np.array([compute(tree, (), data.X)[0] + np.zeros(points) for tree in trees])
    design = mix(data.mixing, values)
    norms = np.linalg.norm(design, axis=1)
    norms[norms == 0] = 1
    # QR keeps every inner product of the terms and the target, in far fewer coordinates.
    vectors = np.transpose(np.linalg.qr(np.vstack([design / norms[:, None], data.y]).T, mode="r"))
    prices = np.array([PRICES[tree.op].sum() for tree in trees])
    measurements = data.mixing.measurements if data.mixing else points
    for chosen in _best_subsets(vectors, prices, measurements, min(most_terms, len(terms))):
        summands = [f"c{k} {terms[t]} *" if t else f"c{k}" for k, t in enumerate(chosen)]
        words = " ".join([summands[0], *(f"{summand} +" for summand in summands[1:])])
        coefficients = np.linalg.lstsq(vectors[chosen].T, vectors[-1])[0] / norms[chosen]
        yield Formula(spell(words), coefficients)


def _best_subsets(
    vectors: np.ndarray, prices: np.ndarray, measurements: float, most_terms: int
) -> Iterator[list[int]]:
    """A beam search for the subsets of the vectors that best explain the last, at their price."""
    # With each subset go all vectors, less their projections on it.
    beam: dict[tuple[int, ...], np.ndarray] = {(): vectors}
    for _ in range(most_terms):
        subsets = list(beam)
        rests = np.array(list(beam.values()))
        lengths = np.sum(rests**2, axis=2)
        along = np.einsum("bfr,br->bf", rests, rests[:, -1])
        loss = lengths[:, -1:] - along[:, :-1] ** 2 / np.maximum(lengths[:, :-1], 1e-300)
        spent = np.array([prices[list(subset)].sum() for subset in subsets])
        score = measurements * np.log(np.maximum(loss, 1e-300)) + prices + spent[:, None]
        score[lengths[:, :-1] < DEPENDENT] = np.inf

        beam = {}
        parents, terms = np.unravel_index(np.argsort(score, None), score.shape)
        for parent, term in zip(parents, terms, strict=True):
            if len(beam) == BEAM or score[parent, term] == np.inf:
                break
            subset = tuple(sorted((*subsets[parent], term)))
            if subset not in beam:
                rest = rests[parent]
                projection = np.outer(rest @ rest[term], rest[term]) / lengths[parent, term]
                beam[subset] = rest - projection
        if not beam:
            return
        yield from map(list, list(beam)[:KEPT])


def _terms(columns: int, operators: Collection[str]) -> list[str]:
    """In postfix words, the constant term first."""
    degree = next((d for d in (3, 2) if comb(columns + d, d) <= MOST_MONOMIALS), 1)
    terms = ["1"]
    for size in range(1, degree + 1):
        for chosen in combinations_with_replacement(range(columns), size):
            exponents = {column: chosen.count(column) for column in chosen}
            first, *others = (f"x{i} ^{n}" if n > 1 else f"x{i}" for i, n in exponents.items())
            terms.append(" ".join([first, *(f"{power} *" for power in others)]))
    return terms + [f"x{i} {f}" for i in range(columns) for f in ("sin", "cos") if f in operators]
