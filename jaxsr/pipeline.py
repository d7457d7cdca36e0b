"""The stages between checked input and a result: search or fit, merge, certify, estimate errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import jax
import numpy as np

from jaxsr.certify import proof
from jaxsr.certify.certificate import Certificate
from jaxsr.errors import InputError
from jaxsr.fitting.given import Fitting
from jaxsr.fitting.uncertainty import uncertainty
from jaxsr.options import Options
from jaxsr.results.printing import pretty
from jaxsr.results.result import Law, Result, Search
from jaxsr.results.tidy import tidy
from jaxsr.search import driver, known
from jaxsr.search.data import Data, Outer, noise_weights
from jaxsr.search.finalists import has_no_pole
from jaxsr.search.redundancy import fix, merge_redundant
from jaxsr.tables.selection import Selection
from jaxsr.trees.postfix import Formula, spell, used_constants
from jaxsr.trees.tabulation import tabulate
from jaxsr.trees.template import Template

Show = Callable[[Callable[[], str]], None]

# A search for the whole law is one for a function with nothing round it.
_NOTHING_KNOWN = Formula(spell("x-1"), np.empty(0))


def run(
    table: Selection,
    bounds: tuple[np.ndarray, tuple[float, float]],
    options: Options,
    show: Show,
) -> Result:
    """Find or fit the law. `bounds` are those of the template's constants, and of all others."""
    template = table.template
    data = Data(table.X, table.y, table.sigma, options.absolute, options.operators, bounds[1])
    bodies: list[Formula] = []
    # Wild constants overflow as a matter of course, and every use of a value checks for that.
    with jax.enable_x64(True), np.errstate(all="ignore"):
        if template is not None and not template.functions:
            show(lambda: "fitting the formula")
            fitting, search = _fit(data, template, bounds[0], options)
        else:
            fitting, bodies, search = _search(table, data, template, bounds[0], options, show)

        names = [*template.names] if template else []
        taken = {*names, *table.symbols.values()}
        spare = (name for n in count(1) if (name := f"c{n}") not in taken)
        names += islice(spare, len(fitting.formula.constants) - len(names))
        merged = {}
        if template is not None:
            fitting, fixed = merge_redundant(fitting, options.seed)
            for place, value in fixed:
                merged[names.pop(place)] = value
                bodies = [body._replace(tree=fix(body.tree, place, value)) for body in bodies]

        certificate = Certificate("skipped", "not asked for")
        if search.stopped == "interrupted":
            certificate = Certificate("skipped", "interrupted")
        elif options.proof_seconds:
            show(lambda: "proving the constants")
            acceptable = partial(has_no_pole, data, fitting.formula) if template is None else None
            constants, certificate = proof.certify(
                fitting, names, options.proof_seconds, options.solver, acceptable
            )
            fitting = fitting.at(constants)

    constants = fitting.formula.constants
    functions = dict(zip(template.functions if template else (), bodies, strict=False))
    law = Law(
        fitting.formula,
        names,
        {name: body._replace(constants=constants) for name, body in functions.items()},
        {name: value for name, value in merged.items() if name in taken},
        uncertainty(fitting, known=isinstance(table.sigma, np.ndarray)),
        certificate,
    )
    return Result(table, law, search)


def _fit(
    data: Data, template: Template, bounds: np.ndarray, options: Options
) -> tuple[Fitting, Search]:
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
    return fitting, Search([], [0.0], data.proportional, 1, stopped)


def _why_undefined(template: Template, data: Data) -> str:
    defined = np.isfinite(tabulate(template.formula, data.X)[1]).all(axis=0)
    if defined.all():
        return "the formula is not finite on every row for any constants that were tried"
    values = ", ".join(f"{value:g}" for value in data.X[:, np.argmin(defined)])
    return f"the formula is undefined on {np.sum(~defined)} rows, as where its columns are {values}"


def _search(
    table: Selection,
    data: Data,
    template: Template | None,
    bounds: np.ndarray,
    options: Options,
    show: Show,
) -> tuple[Fitting, list[Formula], Search]:
    rows, settings, searched = len(data.y), options.settings, data
    if template is None:
        columns = tuple(Formula(spell(f"x{i}"), np.empty(0)) for i in range(len(data.X)))
        template = Template(_NOTHING_KNOWN, (), ("",), columns)
    else:
        arguments = np.array([argument(data.X, rows) for argument in template.arguments])
        tree, columns_known = tabulate(template.formula, data.X)
        if not (np.isfinite(arguments).all() and np.isfinite(columns_known).all()):
            raise InputError(
                "the formula, or an argument of an unknown function, is undefined on some rows"
            )
        searched = data._replace(
            X=arguments, outer=Outer(tree, columns_known, bounds, template.reach)
        )
        if len(template.names) > settings.constants // 2:
            settings = replace(
                settings, constants=max(settings.constants, 16 if len(template.names) <= 8 else 32)
            )

    def written(found: Formula) -> tuple[Formula, list[Formula]]:
        bodies = template.bodies(found, partial(_tidy_within, data.bounds))
        return template.whole(bodies), bodies

    def report(status: Any) -> None:
        def message() -> str:
            if status is None:
                return "compiling the search"
            best = pretty(written(status.best())[0], list(table.symbols.values()))
            return f"{status.evaluations:,} formulas fitted, best {best}"

        show(message)

    if searched.outer is None and np.ptp(data.y) == 0:
        level = Formula(spell("c0"), np.clip(data.y[:1], *data.bounds))
        found = driver.Found([level], [0.0], False, noise_weights(data)[0], 0, "converged")
    else:
        found = driver.run(
            searched, settings, options.seed, options.time_limit, options.max_evaluations, report
        )
    formula, bodies = written(found.formulas[0])
    extra = np.tile(data.bounds, (len(formula.constants) - len(template.names), 1)).T
    fitting = Fitting(
        formula, data.X, data.y, found.weights, data.absolute, np.hstack([bounds, extra])
    )
    others = [written(other)[0] for other in found.formulas[1:]]
    return (
        fitting,
        bodies,
        Search(others, found.losses, found.proportional, found.evaluations, found.stopped),
    )


def _tidy_within(bounds: tuple[float, float], formula: Formula) -> Formula:
    """Tidying rescales the constants, so it is left out where that would break their bounds."""
    tidied = tidy(formula)
    within = np.all((bounds[0] <= tidied.constants) & (tidied.constants <= bounds[1]))
    return tidied if within else used_constants(formula)
