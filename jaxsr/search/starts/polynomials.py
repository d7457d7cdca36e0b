"""First candidates under a linear map: the best few sums of monomials of each length.

Along a trajectory the monomials are so alike that adding the best one at a time goes astray. A beam
over the linear problem does not.
"""

from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from jaxsr.expressions.postfix import compute, spell, stack
from jaxsr.models.linear_operator import mix
from jaxsr.search.archive import Candidate
from jaxsr.search.data import Data
from jaxsr.search.edits.terms import PRICES
from jaxsr.settings import Settings

MOST_MONOMIALS = 130
TERMS, BEAM, KEPT = 7, 48, 12


def polynomials(data: Data, settings: Settings) -> Candidate | None:
    """Sums of monomials up to the third degree, and of the columns' sines and cosines."""
    terms, points = _terms(len(data.X), data.operators), data.X.shape[1]
    trees = [spell(term) for term in terms]
    design = mix(
        data.mixing, np.array([compute(t, (), data.X)[0] + np.zeros(points) for t in trees])
    )
    norms = np.linalg.norm(design, axis=1)
    norms[norms == 0] = 1
    triangle = np.transpose(np.linalg.qr(np.vstack([design / norms[:, None], data.y]).T, mode="r"))
    prices = np.array([PRICES[tree.op].sum() for tree in trees])
    count = data.mixing.measurements if data.mixing else points
    beam: list[tuple[tuple[int, ...], np.ndarray]] = [((), triangle)]
    found = []
    for _ in range(min(TERMS, settings.constants, len(terms)) if "+" in data.operators else 1):
        rests = np.array([rest for _, rest in beam])
        lengths, along = np.sum(rests**2, axis=2), np.einsum("bfr,br->bf", rests, rests[:, -1])
        left = lengths[:, -1:] - along[:, :-1] ** 2 / np.maximum(lengths[:, :-1], 1e-300)
        spent = np.array([prices[list(chosen)].sum() for chosen, _ in beam])
        score = count * np.log(np.maximum(left, 1e-300)) + prices + spent[:, None]
        score[lengths[:, :-1] < 1e-13] = np.inf
        grown: dict[tuple[int, ...], np.ndarray] = {}
        for parent, term in zip(
            *np.unravel_index(np.argsort(score, None), score.shape), strict=True
        ):
            if len(grown) == BEAM or score[parent, term] == np.inf:
                break
            if (chosen := tuple(sorted((*beam[parent][0], term)))) not in grown:
                rest = rests[parent]
                grown[chosen] = (
                    rest - np.outer(rest @ rest[term], rest[term]) / lengths[parent, term]
                )
        if not (beam := list(grown.items())):
            break
        found += [list(chosen) for chosen, _ in beam[:KEPT]]
    spelt, values = [], []
    for picked in found:
        words = " ".join(
            f"c{k}" + f" {terms[term]} *" * int(term > 0) + " +" * (k > 0)
            for k, term in enumerate(picked)
        )
        if len(words.split()) <= settings.nodes:
            fitted = np.linalg.lstsq(triangle[picked].T, triangle[-1])[0] / norms[picked]
            spelt.append(spell(words, settings.nodes))
            values.append(np.pad(fitted, (0, settings.constants - len(picked))))
    rest_of: Any = np.array(values), np.zeros(len(spelt), np.int32)
    return Candidate(stack(spelt), *rest_of) if spelt else None


def _terms(columns: int, operators: Any) -> list[str]:
    degree = next((d for d in (3, 2) if comb(columns + d, d) <= MOST_MONOMIALS), 1)
    terms = ["1"]
    for size in range(1, degree + 1):
        for chosen in combinations_with_replacement(range(columns), size):
            powers = [
                f"x{i}" + f" ^{n}" * (n > 1) for i in sorted({*chosen}) for n in [chosen.count(i)]
            ]
            terms.append(" ".join([powers[0], *(f"{power} *" for power in powers[1:])]))
    return terms + [f"x{i} {f}" for i in range(columns) for f in ("sin", "cos") if f in operators]
