"""From the selected equations to all that is said of them, for every kind of model.

Redundant constants are merged, the rest fitted and proved, and then given intervals and rivals.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from jaxsr.certify import proof
from jaxsr.certify.certificate import GAP, Certificate, combined
from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import MEASURED
from jaxsr.discovery.templates import spare_names
from jaxsr.expressions.postfix import Formula, join, of_trees
from jaxsr.expressions.template import Template
from jaxsr.fit.redundancy import merge_redundant
from jaxsr.fit.refit import Refit, Refitted
from jaxsr.inference.labels import for_few_labels
from jaxsr.inference.local_fit import LocalFit
from jaxsr.inference.noise_doubt import widened
from jaxsr.inference.optima import separate_optima
from jaxsr.inference.profiles import with_profile_intervals
from jaxsr.inference.rivals import rivals_among
from jaxsr.inference.uncertainty import from_linear
from jaxsr.models.likelihood import Errors, Likelihood
from jaxsr.models.linear import Linear
from jaxsr.models.parameters import Parameters
from jaxsr.models.regression import Fitting
from jaxsr.options import Options
from jaxsr.progress import Show
from jaxsr.result.records import Alternatives, Entry, Law, Outlier, Quality, Rival, front_of


class Equations(NamedTuple):
    """A group of equations that shares no constant with any other. A table has one group."""

    formula: Formula
    bodies: list[Formula]  # of the user's unknown functions, over the formula's constants
    bounds: np.ndarray  # (2, constants)
    template: Template | None  # what the user knew of it


class Fitted(NamedTuple):
    """The answer's own fit, to all the observations."""

    groups: Sequence[Equations]
    formula: Formula  # of all groups, with their constants one after another
    predicted: np.ndarray
    errors: Errors
    linear: Linear
    refit: Refit | None = None  # with which profiles are made, and other optima checked
    near: np.ndarray | None = None  # (fits, constants): where other starts fitted about as well
    penalty: float = 0.0  # as in `Refitted`
    parameters: Parameters | None = None  # if constants differ between labels
    spent: Callable[[], bool] | None = None  # as in `LocalFit`
    local: LocalFit | None = None  # which `conclude` makes of those, for the result to keep


class Finalist(NamedTuple):
    """Another law that the selection fitted."""

    formula: Formula
    bounds: np.ndarray
    misfit: float  # less the answer's, on any scale that rises with its loss
    delta: float  # its score less the answer's
    rss: float
    linear: Callable[[], Linear]


class Selected(Protocol):
    """The outcome of a selection, with what it takes to fit and prove its winner."""

    likelihood: Likelihood
    evaluations: int
    stopped: str
    proved_problem: str | None  # what `regression` is, if that is not the model's own fit

    @property
    def dataset(self) -> Dataset: ...

    @property
    def winner(self) -> Sequence[Equations]: ...

    def regression(self, group: int, equations: Equations) -> Fitting | None:
        """One group as a regression at its best local constants, which a proof can be about.

        None if there is no such regression, or the equations are not finite in it.
        """

    def acceptable(self, equations: Equations, constants: np.ndarray) -> bool:
        """Whether constants that a proof has found may become the answer."""

    def fit(self, groups: Sequence[Equations]) -> Fitted:
        """The fit from those constants."""

    def improved(self, fitted: Fitted, proved: Sequence[Equations], better: bool) -> Fitted:
        """The answer, given the proof's constants and whether they are of a `better` basin."""

    def finalists(self) -> tuple[list[Finalist], np.ndarray]:
        """The other laws, and points (columns, points) at which laws can be compared."""


class Conclusion(NamedTuple):
    fitted: Fitted
    law: Law
    quality: Quality
    alternatives: Callable[[], Alternatives]


def conclude(
    selected: Selected,
    observables: Sequence[str],
    symbols: Iterable[str],
    options: Options,
    show: Show,
) -> Conclusion:
    """`observables` are the measured columns' headers, and `symbols` the names already in use."""
    groups, names, merged = _identifiable(selected, symbols, options.seed)
    fitted = selected.fit(groups)

    certificate = Certificate("skipped", "not asked for")
    if selected.stopped == "interrupted":
        certificate = Certificate("skipped", "interrupted")
    elif options.proof_seconds:
        show(lambda: "proving the constants")
        certificate, fitted = _certified(selected, fitted, names, options)

    absolute = selected.likelihood.absolute
    given = fitted.errors.kind == "given"
    bounds = np.hstack([group.bounds for group in fitted.groups])
    uncertainty = from_linear(fitted.linear, fitted.formula.constants, bounds, absolute, given)
    uncertainty = widened(
        uncertainty,
        fitted.linear,
        selected.dataset,
        selected.likelihood,
        fitted.predicted,
        fitted.errors,
    )
    if fitted.parameters is not None:
        uncertainty = for_few_labels(uncertainty, fitted.parameters)
    law = Law(
        formula=fitted.formula,
        names=[name for own in names for name in own],
        functions=_functions(fitted.groups),
        merged=merged,
        uncertainty=uncertainty,
        certificate=certificate,
        bounds=bounds,
    )
    if fitted.refit is not None:
        best = Refitted(fitted.formula.constants, fitted.predicted, fitted.penalty)
        local = LocalFit(
            selected.dataset,
            selected.likelihood,
            fitted.errors,
            best,
            bounds,
            uncertainty,
            fitted.refit,
            fitted.spent,
        )
        fitted = fitted._replace(local=local)
        if selected.stopped != "interrupted":
            law = _explored(law, local, fitted.near)
    quality = _quality(selected, fitted, observables)
    answer = Entry(fitted.formula, fitted.formula.size, quality.rss)
    return Conclusion(fitted, law, quality, partial(_alternatives, selected, answer, given))


def _explored(law: Law, local: LocalFit, near: np.ndarray | None) -> Law:
    """The law with what its linearisation cannot tell: skewed intervals, and other optima."""
    law = law._replace(uncertainty=with_profile_intervals(local))
    if near is None or near.shape[1] != len(law.names):
        return law
    is_system = local.dataset.runs is not None
    return law._replace(optima=separate_optima(local, law.formula, near, swaps_matter=is_system))


def _identifiable(
    selected: Selected, symbols: Iterable[str], seed: int
) -> tuple[list[Equations], list[list[str]], dict[str, int]]:
    """The winner without redundant constants, each group's names, and the constants now fixed."""
    written = [[*each.template.names] if each.template else [] for each in selected.winner]
    spare = spare_names({*symbols, *(name for own in written for name in own)})
    groups = []
    names = []
    merged: dict[str, int] = {}
    for place, (group, own) in enumerate(zip(selected.winner, written, strict=True)):
        if group.template and (regression := selected.regression(place, group)):
            # The regression's own optimum may lie at a limit, where a constant seems to do nothing.
            regression = regression.at(group.formula.constants)
            formulas = [group.formula, *group.bodies]
            regression, fixed, (formula, *bodies) = merge_redundant(regression, own, formulas, seed)
            if len(formula.constants) < len(group.formula.constants):
                group = Equations(formula, bodies, regression.bounds, group.template)
            own = [name for name in own if name not in fixed]
            merged |= fixed
        groups.append(group)
        names.append([*own, *islice(spare, len(group.formula.constants) - len(own))])
    return groups, names, merged


def _certified(
    selected: Selected, fitted: Fitted, names: list[list[str]], options: Options
) -> tuple[Certificate, Fitted]:
    """Prove each group's regression, and take up any better constants that turn up."""
    certificates = []
    proved = []
    better = False
    for place, (group, own) in enumerate(zip(fitted.groups, names, strict=True)):
        regression = selected.regression(place, group)
        if regression is None:
            return Certificate("skipped", "the law is not finite on the smoothed data"), fitted
        seconds = options.proof_seconds / len(names)
        acceptable = partial(selected.acceptable, group)
        reported = group.formula.constants if selected.proved_problem else None
        constants, certificate = proof.certify(
            regression, own, seconds, options.solver, acceptable, reported
        )
        local = regression.loss(regression.formula.constants)
        better |= regression.loss(constants) < (1 - GAP) * local
        certificates.append((certificate, len(group.formula.each())))
        proved.append(group._replace(formula=group.formula._replace(constants=constants)))

    certificate = combined(certificates) if len(certificates) > 1 else certificates[0][0]
    fitted = selected.improved(fitted, proved, better)
    if selected.proved_problem:
        at = _by_name(names, proved)
        certificate = replace(certificate, problem=selected.proved_problem, constants=at)
        certificate = certificate.covering(_by_name(names, fitted.groups))
    return certificate, fitted


def _by_name(names: list[list[str]], groups: Sequence[Equations]) -> dict[str, float]:
    values = np.concatenate([group.formula.constants for group in groups]).tolist()
    return dict(zip((name for own in names for name in own), values, strict=True))


def _functions(groups: Sequence[Equations]) -> dict[str, Formula]:
    """What was found for each unknown function, over the constants of all groups."""
    functions = {}
    for place, group in enumerate(groups):
        names = group.template.functions if group.template else ()
        for name, body in zip(names, group.bodies, strict=False):
            formulas = [of_trees(other.formula, [0]) for other in groups]
            formulas[place] = body._replace(constants=group.formula.constants)
            functions[name] = of_trees(join(formulas), [place])
    return functions


def _quality(selected: Selected, fitted: Fitted, observables: Sequence[str]) -> Quality:
    observations = selected.dataset.observations
    errors = fitted.errors
    counted = (observations.censored == MEASURED) & ~errors.outliers
    residuals = (fitted.predicted - observations.value)[counted]
    outliers = (
        Outlier(
            row=int(observations.row[place]),
            column=observables[observations.observable[place]],
            value=float(observations.value[place]),
            fitted=float(fitted.predicted[place]),
        )
        for place in np.flatnonzero(errors.outliers)
    )
    return Quality(
        rss=float(residuals @ residuals),
        mae=float(np.abs(residuals).mean()),
        kind=errors.kind,
        noise=errors.noise,
        evaluations=selected.evaluations,
        stopped=selected.stopped,
        outliers=tuple(sorted(outliers)),
        misfit=selected.likelihood.misfit(selected.dataset, fitted.predicted, errors),
        absolute=selected.likelihood.absolute,
    )


def _alternatives(selected: Selected, answer: Entry, given: bool) -> Alternatives:
    with np.errstate(all="ignore"):
        others, points = selected.finalists()
        formulas = [each.formula for each in others]
        rivals = []
        for place in rivals_among(answer.formula, formulas, [e.delta for e in others], points):
            formula, bounds, _, delta, _, linear = others[place]
            absolute = selected.likelihood.absolute
            errors = from_linear(linear(), formula.constants, bounds, absolute, given)
            rivals.append(Rival(formula, delta, errors.covariance))
    entries = [(Entry(e.formula, e.formula.size, e.rss), e.misfit) for e in others]
    return Alternatives(front_of(answer, 0.0, entries), rivals)
