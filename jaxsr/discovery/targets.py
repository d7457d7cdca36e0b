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
from jaxsr.result.records import Alternatives, Entry, Law, Quality, Rival, front_of
from jaxsr.result.result import Result


def joined(results: Sequence[Result], selections: Sequence[Selection] = ()) -> Result:
    """Each target keeps its own law, constants and noise. A rival differs in one target's law."""
    if len(results) == 1:
        return results[0]
    symbols = {header: symbol for result in results for header, symbol in result.symbols.items()}
    symbols = {header: symbols[header] for header in results[0].source.offered if header in symbols}
    ranges = {h: ends for r in results for h, ends in zip(r.symbols, r.source.ranges, strict=True)}
    places = [[list(symbols).index(header) for header in result.symbols] for result in results]
    laws = [_moved(result.law.formula, own) for result, own in zip(results, places, strict=True)]
    whole, taken = (
        join(laws),
        {
            *symbols.values(),
            *(n for r in results for n in r.law.names if not re.fullmatch(r"c\d+", n)),
        },
    )
    names, certificates, functions, spare = list[str](), [], {}, spare_names(taken)
    for k, result in enumerate(results):
        own = {n: next(spare) if re.fullmatch(r"c\d+", n) else n for n in result.law.names}
        own = {n: f"{new}_{k + 1}" if new in names else new for n, new in own.items()}
        names += own.values()
        box = result.certificate.box and {
            own[n]: ends for n, ends in result.certificate.box.items()
        }
        certificates.append((replace(result.certificate, box=box), 1.0))
        for name, body in result.law.functions.items():
            among = join([*laws[:k], _moved(body, places[k]), *laws[k + 1 :]])
            functions[f"{name}_{k + 1}" if name in functions else name] = of_trees(among, [k])
    skipped = [c for c, _ in certificates if c.status == "skipped"]
    std, margin, correlations, determined = zip(*(r.law.uncertainty for r in results), strict=True)
    errors = Uncertainty(
        np.hstack(std), np.hstack(margin), block_diag(*correlations), np.hstack(determined)
    )
    merged = {name: value for result in results for name, value in result.law.merged.items()}
    law = Law(
        whole, names, functions, merged, errors, skipped[0] if skipped else combined(certificates)
    )
    if results[0].law.units is not None:
        law = law._replace(units=[unit for result in results for unit in result.law.units or ()])
    quality = Quality(
        sum(result.rss for result in results),
        float(np.mean([result.mae for result in results])),
        max(result.noise for result in results),
        Noise(*np.hstack([result.quality.noise for result in results])),
        sum(result.evaluations for result in results),
        max(result.stopped for result in results),
        np.hstack([result.quality.size for result in results]),
    )
    source = results[0].source._replace(
        targets=tuple(result.target for result in results),
        symbols=symbols,
        ranges=np.reshape([ranges[header] for header in symbols], (-1, 2)),
        rows=max(result.source.rows for result in results),
        rows_left_out=max(result.source.rows_left_out for result in results),
        columns_left_out={
            h: why
            for r in results
            for h, why in r.source.columns_left_out.items()
            if h not in symbols
        },
    )
    result = Result(
        source,
        law,
        quality,
        partial(_alternatives, results, places, laws, Entry(whole, whole.size, quality.rss)),
    )
    if len({len(each.y) for each in selections}) != 1 or source.rows_left_out:
        return result
    columns = {h: x for each in selections for h, x in zip(each.symbols, each.X, strict=True)}
    return result.with_table(columns | {each.target: each.y for each in selections})


def _moved(formula: Formula, places: list[int]) -> Formula:
    """The formula with its columns counted along the union of all targets' columns."""
    tree = rewrite(formula.tree, lambda op, arg, _: [(op, places[arg])] if op == VARIABLE else None)
    return formula._replace(tree=tree)


def _alternatives(
    results: Sequence[Result], places: list[list[int]], laws: list[Formula], answer: Entry
) -> Alternatives:
    entries, rivals, covariances = [], [], [result.law.uncertainty.covariance for result in results]
    for k, result in enumerate(results):
        for formula, _, rss in result.front:
            whole, total = (
                join([*laws[:k], _moved(formula, places[k]), *laws[k + 1 :]]),
                answer.rss - result.rss + rss,
            )
            entries.append((Entry(whole, whole.size, total), total))
        for formula, delta, covariance in result.rivals:
            whole = join([*laws[:k], _moved(formula, places[k]), *laws[k + 1 :]])
            rivals.append(
                Rival(whole, delta, block_diag(*covariances[:k], covariance, *covariances[k + 1 :]))
            )
    rivals.sort(key=lambda rival: rival.delta)
    return Alternatives(front_of(answer, answer.rss, entries), rivals[:MOST_RIVALS])
