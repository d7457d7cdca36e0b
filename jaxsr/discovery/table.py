"""From a table to a result: search or fit, merge, certify, estimate errors."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jaxsr.certify import proof
from jaxsr.certify.certificate import Certificate
from jaxsr.data.noise import Noise
from jaxsr.discovery import guesses
from jaxsr.discovery.global_fits import fit_and_prove
from jaxsr.discovery.templates import all_bounds, inside, nothing_known, spare_names, written
from jaxsr.discovery.units import guide, of_constants
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.expressions.printing import pretty
from jaxsr.expressions.tabulation import tabulate
from jaxsr.expressions.template import Template
from jaxsr.fit import multistart as known
from jaxsr.fit.redundancy import merge_redundant
from jaxsr.inference.rivals import rivals_among
from jaxsr.inference.uncertainty import uncertainty
from jaxsr.io.selection import Selection
from jaxsr.models.regression import Fitting
from jaxsr.options import Options
from jaxsr.progress import Show
from jaxsr.result.records import Alternatives, Entry, Law, Quality, Rival, Source, front_of
from jaxsr.result.result import Result
from jaxsr.runtime.cores import on_host
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.driver import Search
from jaxsr.search.selection import Finalists, choose, has_no_pole
from jaxsr.search.shapes import Shapes

Bounds = tuple[np.ndarray, tuple[float, float]]  # of a template's constants, and of all others


class Found(NamedTuple):
    finalists: Finalists
    evaluations: int
    stopped: str


def chosen(search: Search) -> Found:
    """Choose the answer from a search's archive, on all the rows."""
    finalists = choose(search.data, search.archive, search.simplest, search.settings)
    return Found(finalists, search.evaluations, search.stopped)


def run(table: Selection, bounds: Bounds, options: Options, show: Show) -> Result:
    """Find or fit the law."""
    data, template = data_of(table, bounds, options), table.template
    with on_host():
        if template is not None and not template.functions:
            show(lambda: "fitting the formula")
            found = _fit(data, template, bounds[0], options)
        else:
            found = _search(table, data, bounds, options, show)
        return conclude(table, bounds, options, found, show)


def data_of(table: Selection, bounds: Bounds, options: Options) -> Data:
    data = Data(table.X, table.y, table.sigma, options.absolute, options.operators, bounds[1])
    if table.units:
        data = data._replace(
            units=guide([table.units[name] for name in table.symbols], table.units[table.target])
        )
    return data._replace(shapes=Shapes(**table.shapes)) if table.shapes else data


def conclude(
    table: Selection, bounds: Bounds, options: Options, found: Found, show: Show
) -> Result:
    """All that follows the choice of a formula."""
    template, finalists, data = table.template, found.finalists, data_of(table, bounds, options)
    write = partial(written, template or nothing_known(len(data.X)), bounds[1])
    known = template is not None and not template.functions
    formula, bodies = (finalists.formulas[0], []) if known else write(finalists.formulas[0])
    limits = all_bounds(formula, *bounds)
    fitting = Fitting(formula, data.X, data.y, finalists.weights, data.absolute, limits)
    names = [*template.names] if template else []
    taken, merged = {*names, *table.symbols.values()}, dict[str, int]()
    if template is not None:
        fitting, merged, bodies = merge_redundant(fitting, names, bodies, options.seed)
        names = [name for name in names if name not in merged]
    names += islice(spare_names(taken), len(fitting.formula.constants) - len(names))

    certificate = Certificate("skipped", "not asked for")
    if found.stopped == "interrupted":
        certificate = Certificate("skipped", "interrupted")
    elif options.proof_seconds:
        show(lambda: "proving the constants")
        acceptable = partial(has_no_pole, data, fitting.formula) if template is None else None
        constants, certificate = proof.certify(
            fitting, names, options.proof_seconds, options.solver, acceptable
        )
        fitting = fitting.at(constants)
    formula, given = fitting.formula, isinstance(table.sigma, np.ndarray) and not table.relative
    functions = {
        name: body._replace(constants=formula.constants)
        for name, body in zip(template.functions if template else (), bodies, strict=False)
    }
    law = Law(formula, names, functions, merged, uncertainty(fitting, given), certificate)
    if table.units:
        columns = [table.units[name] for name in table.symbols]
        law = law._replace(units=of_constants(formula, columns, [table.units[table.target]]))
    source = Source(
        (table.target,),
        table.symbols,
        table.offered,
        np.column_stack([data.X.min(axis=1), data.X.max(axis=1)]),
        len(data.y),
        table.rows_left_out,
        table.columns_left_out,
    )
    alternatives = partial(_alternatives, fitting, finalists, write, bounds, given)
    return Result(
        source, law, _quality(fitting, found, given), alternatives, rows=(data.X, data.y[None])
    )


def _quality(fitting: Fitting, found: Found, given: bool) -> Quality:
    residuals, proportional = fitting.predicted() - fitting.y, found.finalists.proportional
    freedom = max(len(residuals) - len(fitting.formula.constants), 1)
    level = np.linalg.norm(residuals * fitting.weights) / np.sqrt(freedom)
    level = np.median(1 / fitting.weights) if given else level
    floor = 1 / fitting.weights.max() if proportional else np.inf
    return Quality(
        float(residuals @ residuals),
        float(np.abs(residuals).mean()),
        "given" if given else "proportional" if proportional else "constant",
        Noise(np.array([level]), np.array([floor])),
        found.evaluations,
        found.stopped,
        np.array([np.sqrt(np.mean((fitting.y * fitting.weights) ** 2))]),
    )


def _alternatives(
    fitting: Fitting, finalists: Finalists, write: Callable[..., Any], bounds: Bounds, given: bool
) -> Alternatives:
    def entry(formula: Formula) -> Entry:
        residuals = formula(fitting.X, len(fitting.y)) - fitting.y
        return Entry(formula, formula.size, float(residuals @ residuals))

    with np.errstate(all="ignore"):
        others, deltas = [write(each)[0] for each in finalists.formulas[1:]], finalists.deltas[1:]
        entries = list(zip(map(entry, others), finalists.losses[1:], strict=True))
        rivals = []
        for place in rivals_among(fitting.formula, others, deltas, fitting.X):
            its = fitting._replace(formula=others[place], bounds=all_bounds(others[place], *bounds))
            rivals.append(Rival(others[place], deltas[place], uncertainty(its, given).covariance))
        return Alternatives(front_of(entry(fitting.formula), finalists.losses[0], entries), rivals)


def _fit(data: Data, template: Template, bounds: np.ndarray, options: Options) -> Found:
    if len(data.y) < len(template.names):
        raise InputError(f"{len(data.y)} rows cannot determine {len(template.names)} constants")
    weights = noise_weights(data)[int(data.proportional)]
    fitting = Fitting(template.formula, data.X, data.y, weights, data.absolute, bounds)
    stopped = "converged"
    if template.names:
        constants, stopped = known.fit_globally(
            fitting, options.seed, time_limit=options.time_limit
        )
        fitting = fitting.at(constants)
    if fitting.loss(fitting.formula.constants) == np.inf:
        raise InputError(_why_undefined(template, data))
    for _ in range(2 * (data.proportional and bool(template.names))):
        fitting = fitting._replace(weights=noise_weights(data, fitting.predicted())[1])
        fitting = fitting.at(known.polish(fitting, fitting.formula.constants[None]))
    return Found(
        Finalists([fitting.formula], [0.0], [0.0], data.proportional, fitting.weights), 1, stopped
    )


def _why_undefined(template: Template, data: Data) -> str:
    defined = np.isfinite(tabulate(template.formula, data.X)[1]).all(axis=0)
    if defined.all():
        return "the formula is not finite on every row for any constants that were tried"
    values = ", ".join(f"{value:g}" for value in data.X[:, np.argmin(defined)])
    return f"the formula is undefined on {np.sum(~defined)} rows, as where its columns are {values}"


def _search(table: Selection, data: Data, bounds: Bounds, options: Options, show: Show) -> Found:
    template, settings = table.template or nothing_known(len(data.X)), options.settings
    if table.template:
        data, settings = inside(template, data, bounds[0], settings)
    elif np.ptp(data.y) == 0:
        level = Formula(spell("c0"), np.clip(data.y[:1], *data.bounds))
        return Found(
            Finalists([level], [0.0], [0.0], False, noise_weights(data)[0]), 0, "converged"
        )

    def report(status: Any) -> None:
        def message() -> str:
            best = written(template, bounds[1], status.best())[0]
            return (
                f"{status.evaluations:,} formulas fitted, best "
                f"{pretty(best, [*table.symbols.values()])}"
            )

        show(message)

    if settings.global_fits and table.template:
        raise InputError("the paper preset cannot search for an unknown function inside a formula")
    refit = partial(fit_and_prove, data, options) if settings.global_fits else None
    limits = options.time_limit, options.max_evaluations
    texts = guesses.texts_of(table.guesses, table.target, table.symbols)
    starts = guesses.candidates(texts, [*table.symbols.values()], data, settings, options.seed)
    show(lambda: "compiling the search")
    return chosen(Search(data, settings, options.seed, *limits, report, refit).run(starts))
