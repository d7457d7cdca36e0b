"""The results for several targets of one table as one result."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from jaxsr.certify.certificate import combined
from jaxsr.data.noise import Noise
from jaxsr.discovery.templates import spare_names
from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Formula, join, of_trees, rewrite
from jaxsr.inference.rivals import MOST_RIVALS
from jaxsr.inference.uncertainty import Uncertainty
from jaxsr.io.selection import Selection
from jaxsr.result.records import Alternatives, Entry, Law, Quality, Rival, Source, front_of
from jaxsr.result.result import Result

_DISCOVERED = re.compile(r"c\d+")


def joined(results: Sequence[Result], selections: Sequence[Selection] = ()) -> Result:
    """Each target keeps its own law, constants and noise. A rival differs in one target's law."""
    if len(results) == 1:
        return results[0]
    source = _source([result.source for result in results])
    laws = _Laws(results, list(source.symbols))
    law = _law(results, laws, source)
    quality = _quality([result.quality for result in results])
    answer = Entry(law.formula, law.formula.size, quality.rss)
    result = Result(source, law, quality, partial(_alternatives, results, laws, answer))
    if len({len(each.y) for each in selections}) != 1 or source.rows_left_out:
        return result
    columns = {h: x for each in selections for h, x in zip(each.symbols, each.X, strict=True)}
    for each in selections:
        columns |= each.counters | {each.target: each.y}
    return result.with_table(columns)


class _Laws:
    """Each target's law, with its columns counted along those of all targets."""

    def __init__(self, results: Sequence[Result], headers: list[str]) -> None:
        self.places = [[*map(headers.index, result.symbols)] for result in results]
        self.own = [self._moved(k, result.law.formula) for k, result in enumerate(results)]

    def with_other(self, target: int, formula: Formula) -> Formula:
        """All the laws, with `formula` in place of one target's."""
        return join([*self.own[:target], self._moved(target, formula), *self.own[target + 1 :]])

    def with_constants(self, target: int, constants: np.ndarray) -> np.ndarray:
        """The constants of all the laws, with others for one target's."""
        return np.hstack(
            [constants if k == target else f.constants for k, f in enumerate(self.own)]
        )

    def _moved(self, target: int, formula: Formula) -> Formula:
        places = self.places[target]
        tree = rewrite(formula.tree, lambda op, k, _: [(op, places[k])] if op == VARIABLE else None)
        return formula._replace(tree=tree)


def _source(sources: list[Source]) -> Source:
    used = {header: symbol for each in sources for header, symbol in each.symbols.items()}
    symbols = {header: used[header] for header in sources[0].offered if header in used}
    ranges = {h: ends for s in sources for h, ends in zip(s.symbols, s.ranges, strict=True)}
    left_out = {header: why for each in sources for header, why in each.columns_left_out.items()}
    return sources[0]._replace(
        targets=tuple(target for each in sources for target in each.targets),
        symbols=symbols,
        ranges=np.reshape([ranges[header] for header in symbols], (-1, 2)),
        rows=max(each.rows for each in sources),
        rows_left_out=max(each.rows_left_out for each in sources),
        columns_left_out={h: why for h, why in left_out.items() if h not in symbols},
        cells_read_as_empty={h: n for s in sources for h, n in s.cells_read_as_empty.items()},
        censored_cells=sum(each.censored_cells for each in sources),
        rows_searched=min(filter(None, (each.rows_searched for each in sources)), default=None),
        units={header: unit for each in sources for header, unit in each.units.items()},
        notes=tuple(dict.fromkeys(note for each in sources for note in each.notes)),
    )


def _law(results: Sequence[Result], laws: _Laws, source: Source) -> Law:
    """Discovered constants are numbered on, and a name that two targets have gets a suffix."""
    given = (n for result in results for n in result.law.names if not _DISCOVERED.fullmatch(n))
    spare = spare_names({*source.symbols.values(), *given})
    names: list[str] = []
    certificates = []
    functions: dict[str, Formula] = {}
    for k, result in enumerate(results):
        own = {n: next(spare) if _DISCOVERED.fullmatch(n) else n for n in result.law.names}
        own = {old: f"{new}_{k + 1}" if new in names else new for old, new in own.items()}
        names += own.values()
        box = result.certificate.box
        certificates.append(replace(result.certificate, box=box and {own[n]: box[n] for n in box}))
        for name, body in result.law.functions.items():
            unique = f"{name}_{k + 1}" if name in functions else name
            functions[unique] = of_trees(laws.with_other(k, body), [k])

    skipped = [each for each in certificates if each.status == "skipped"]
    units = [unit for result in results for unit in result.law.units or ()]
    return Law(
        formula=join(laws.own),
        names=names,
        functions=functions,
        merged={name: value for result in results for name, value in result.law.merged.items()},
        uncertainty=_uncertainty([result.law.uncertainty for result in results]),
        certificate=skipped[0] if skipped else combined([(each, 1.0) for each in certificates]),
        units=None if results[0].law.units is None else units,
        findings=tuple(finding for result in results for finding in result.law.findings),
        optima=tuple(
            optimum._replace(constants=laws.with_constants(k, optimum.constants))
            for k, result in enumerate(results)
            for optimum in result.law.optima
        ),
    )


def _uncertainty(parts: list[Uncertainty]) -> Uncertainty:
    """The targets' errors are independent. Bands take the fewest degrees of freedom among them."""
    limits = [np.full((len(e.std), 2), np.nan) if e.limits is None else e.limits for e in parts]
    return Uncertainty(
        std=np.hstack([each.std for each in parts]),
        margin=np.hstack([each.margin for each in parts]),
        correlations=block_diag(*(each.correlations for each in parts)),
        determined=np.hstack([each.determined for each in parts]),
        root=block_diag(*(each.spread for each in parts)),
        flat=block_diag(*(each.flat_directions for each in parts)),
        freedom=min(each.degrees for each in parts),
        limits=np.vstack(limits),
    )


def _quality(parts: list[Quality]) -> Quality:
    return Quality(
        rss=sum(each.rss for each in parts),
        mae=float(np.mean([each.mae for each in parts])),
        kind=max(each.kind for each in parts),
        noise=Noise(*np.hstack([each.noise for each in parts])),
        evaluations=sum(each.evaluations for each in parts),
        stopped=max(each.stopped for each in parts),
        outliers=tuple(sorted(outlier for each in parts for outlier in each.outliers)),
        misfit=sum(each.misfit for each in parts),
        absolute=parts[0].absolute,
    )


def _alternatives(results: Sequence[Result], laws: _Laws, answer: Entry) -> Alternatives:
    entries = []
    rivals = []
    covariances = [result.law.uncertainty.covariance for result in results]
    for k, result in enumerate(results):
        for entry in result.front:
            whole = laws.with_other(k, entry.formula)
            rss = answer.rss - result.rss + entry.rss
            entries.append((Entry(whole, whole.size, rss), rss))
        for rival in result.rivals:
            covariance = block_diag(*covariances[:k], rival.covariance, *covariances[k + 1 :])
            rivals.append(Rival(laws.with_other(k, rival.formula), rival.delta, covariance))
    rivals.sort(key=lambda rival: rival.delta)
    return Alternatives(front_of(answer, answer.rss, entries), rivals[:MOST_RIVALS])
