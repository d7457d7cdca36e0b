"""What users call: from a table to its law, and from runs to their differential equations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from jaxsr.certify import process as solvers
from jaxsr.io.processes import ProcessTable
from jaxsr.options import GivenBounds, Options, checked
from jaxsr.progress import display
from jaxsr.request import (
    Guesses,
    ReactionsRequest,
    Request,
    RunsRequest,
    Shapes,
    Sigma,
    TableLike,
    TableRequest,
    Target,
)
from jaxsr.result.result import Result
from jaxsr.settings import Settings


def discover(
    table: TableLike,
    target: Target,
    *,
    formula: str | None = None,
    features: Iterable[str] | None = None,
    candidates: Mapping[str, str] | None = None,
    define: Mapping[str, str] | None = None,
    vary: Mapping[str, str] | str | None = None,
    random: Mapping[str, str] | str | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str | None = None,
    sigma: Sigma = None,
    bounds: GivenBounds = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    solver: str | None = None,
    preset: str | None = None,
    guesses: Guesses = None,
    units: Mapping[str, str] | bool | None = None,
    shapes: Shapes | None = None,
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the formula that best explains `target`, for its length, from the other columns.

    Args:
        table: A pandas or Polars frame, a mapping of names to arrays, a 2-D array, or a file.
        target: A column's name, a list of several, or an array with a value for each row.
        formula: What is known, such as "k*exp(-E/T)*f(A, B)". A column's name is a variable, any
            other name a constant to fit, and an unknown function a part to discover.
        features: The columns that the formula may use. By default, every numeric one.
        candidates: Formulas by name, in place of `formula`. The result is the best, with a ranking.
        define: Named parts of the formula, in order, such as {"k": "A*exp(-E/T)"}.
        vary: Constants that have a value for each label of a column, such as {"k": "lot"}. With the
            column's name alone, the data decides which constants differ.
        random: The same for constants that scatter round a common value, which is reported.
        seed: The same seed, data and machine give the same result, unless a time limit cuts in.
        time_limit: Seconds of search, not counting compilation.
        max_evaluations: The most structures whose constants are fitted.
        loss: "squared" (the default), or "absolute" for noise with heavy tails.
        sigma: Each row's standard deviation (an array or a column's name), or "constant" or
            "proportional". By default the likeliest of a constant level, a share of the value and
            a share plus a floor, with gross outliers set aside. "constant" is plain least squares.
        bounds: Such as {"K": (0, 10)}, or one pair for all constants. None is no bound.
        operators: Such as ["+", "-", "*"]. By default + - * / sqrt pow exp log sin cos.
        certify: Whether to prove the constants globally optimal, or the seconds for it (3).
        solver: A Pyomo solver, such as "scip" or "baron", to do the whole proof.
        preset: "paper" for the paper's method, which changes the defaults of the keywords above.
        guesses: Formulas, or earlier results, for the search to start from.
        units: Each column's unit, or True to take them from the headers' brackets.
        shapes: Such as {"nonnegative": True, "zero_at": "S", "increasing": "S", "decreasing": "I"}.
        settings: Tuning knobs.
        progress: Whether to show progress on standard error. By default, on a terminal.

    Raises:
        InputError: With one line that names what is wrong with the input.
    """
    options = checked(
        seed, time_limit, max_evaluations, loss, operators, certify, solver, settings, preset
    )
    request = TableRequest(
        options=options,
        target=target,
        formula=formula,
        features=features,
        candidates=candidates,
        define=define,
        vary=vary,
        random=random,
        sigma=sigma,
        bounds=bounds,
        guesses=guesses,
        units=units,
        shapes=shapes,
    )
    return answer(request, table, progress)


def discover_ode(
    table: TableLike,
    time: str | None,
    states: Iterable[str] | None = None,
    inputs: Iterable[str] = (),
    experiment: str | None = None,
    *,
    formula: Mapping[str, str] | None = None,
    candidates: Mapping[str, Mapping[str, str]] | None = None,
    initial: TableLike | None = None,
    hold: Iterable[str] = (),
    define: Mapping[str, str] | None = None,
    observe: Mapping[str, str] | None = None,
    doses: Mapping[str, str] | None = None,
    vary: Mapping[str, str] | None = None,
    random: Mapping[str, str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str | None = None,
    sigma: Sigma = None,
    bounds: GivenBounds = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    solver: str | None = None,
    preset: str | None = None,
    guesses: Guesses = None,
    units: Mapping[str, str] | bool | None = None,
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the differential equations of the states from their values over time.

    Args:
        table: As for `discover`, with a row for each sample. Cells may be empty.
        time: The column of times, which may be uneven. With None, each row is a steady state.
        states: The columns that the equations are for. By default those of `formula`, or else all.
        inputs: Measured columns that drive the states, or conditions that are constant in a run.
        experiment: The column that names each row's run, if there are several.
        formula: What is known of some states' rates, such as {"A": "-r(A, B)", "B": "r(A, B)"}.
            A constant or a function of one name is shared. A state needs no column.
        initial: Known starts, as a table or mapping of states, and optionally time and run.
            Otherwise they are fitted. A value may be a formula of columns, which are read from the
            run's first row, and of constants to fit; for the time, that is a lag.
        hold: Inputs that keep their value until the next sample. Plain steps are recognised.
        define: Named parts of the formulas, in order, such as {"r": "k*A*B"}.
        observe: Measured columns in terms of the states, such as {"absorbance": "eA*A + eC*C"}.
        doses: For a state, the column of what is added to it just after that row's readings.
        vary: Constants that have a value for each label of a column, such as {"k": "lot"}.
        random: Constants that scatter round a common value between the labels of a column.
        sigma: As for `discover`, or a mapping with a number or a column for each measured one.

    The other keywords are those of `discover`.
    """
    options = checked(
        seed, time_limit, max_evaluations, loss, operators, certify, solver, settings, preset
    )
    request = RunsRequest(
        options=options,
        time=time,
        states=states,
        inputs=inputs,
        experiment=experiment,
        formula=formula,
        candidates=candidates,
        initial=initial,
        hold=hold,
        define=define,
        observe=observe,
        doses=doses,
        vary=vary,
        random=random,
        sigma=sigma,
        bounds=bounds,
        guesses=guesses,
        units=units,
    )
    return answer(request, table, progress)


def discover_reactions(
    table: TableLike,
    time: str | None,
    species: Iterable[str] | None = None,
    inputs: Iterable[str] = (),
    experiment: str | None = None,
    *,
    reactions: Sequence[str] | None = None,
    candidates: Mapping[str, Sequence[str]] | None = None,
    hidden: int = 2,
    temperature: str | None = None,
    composition: Mapping[str, str | float] | None = None,
    flow: str | float | None = None,
    feed: Mapping[str, str | float] | None = None,
    initial: TableLike | None = None,
    hold: Iterable[str] = (),
    define: Mapping[str, str] | None = None,
    observe: Mapping[str, str] | None = None,
    doses: Mapping[str, str] | None = None,
    vary: Mapping[str, str] | None = None,
    random: Mapping[str, str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str | None = None,
    sigma: Sigma = None,
    bounds: GivenBounds = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    guesses: Result | Sequence[str | Result | Sequence[str]] | None = None,
    units: Mapping[str, str] | bool | None = None,
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the reactions behind concentrations over time, with any unmeasured intermediates.

    Args:
        table: As for `discover_ode`, with a column for each measured species.
        time: The column of times. None, for steady states, needs all the reactions listed.
        species: The measured species. By default, every other column of numbers.
        inputs: Columns that rates may depend on, but that no reaction changes.
        experiment: The column that names each row's run, if there are several.
        reactions: Known steps, such as "A + B -> C", "C <=> D" or "D -> E : r(D, T)". They follow
            mass action unless a rate comes after a colon. "..." asks for whatever else the data
            needs, as does leaving this out.
        candidates: In place of `reactions`, named lists of them to fit and rank.
        hidden: The most unmeasured intermediates that the search may add. They start at 0.
        temperature: A column in kelvin. Each rate constant then has an activation energy, in J/mol.
        composition: Such as {"A": "C6H12O6"}, or molar masses. Steps then balance.
        flow: For a stirred tank or a fed batch, the column of flow over volume.
        feed: Each fed species' concentration in that flow: a column or a number.
        bounds: On the constants of the known steps, which are k1, k2, k2r for a reverse, and E1.
        guesses: Lists of reactions, or earlier results, for the search to start from.
        max_evaluations: The most networks whose constants are fitted.

    The other keywords are those of `discover_ode`. Constants of such a model are not proved; the
    result says how many starts agreed on them.

    Raises:
        InputError: With one line that names what is wrong with the input.
    """
    options = checked(seed, time_limit, max_evaluations, loss, operators, certify, None, settings)
    request = ReactionsRequest(
        options=options,
        time=time,
        species=species,
        inputs=inputs,
        experiment=experiment,
        reactions=reactions,
        hidden=hidden,
        temperature=temperature,
        composition=composition,
        flow=flow,
        feed=feed,
        initial=initial,
        hold=hold,
        define=define,
        observe=observe,
        doses=doses,
        vary=vary,
        random=random,
        sigma=sigma,
        bounds=bounds,
        guesses=guesses,
        units=units,
        candidates=candidates,
    )
    return answer(request, table, progress)


def answer(request: Request, table: TableLike, progress: bool | None) -> Result:
    """Read and check the table, and only then load JAX and search it."""
    options = request.options
    if request.candidates is not None:
        return _best_candidate(request, table, progress)
    if isinstance(request, ReactionsRequest):
        kinetics, guesses = request.read(table)
        with display(progress) as show:
            from jaxsr.discovery import reactions

            return reactions.run(reactions.Task(kinetics, request.bounds, options, show), guesses)
    if isinstance(request, RunsRequest):
        runs, bounds = request.read(table)
        with display(progress) as show:
            if isinstance(runs, ProcessTable):
                from jaxsr.discovery import process

                return process.run(runs, bounds, options, show)
            _require_solver(options)
            from jaxsr.discovery import differences, ode

            return (differences if options.paper else ode).run(runs, bounds, options, show)

    targets = request.read(table)
    with display(progress) as show:
        _require_solver(options)
        from jaxsr.discovery.table import run
        from jaxsr.discovery.targets import joined

        if targets[0][0].scopes or targets[0][0].open_scope:
            from jaxsr.discovery.labelled import run

        results = [run(selection, bounds, options, show) for selection, bounds in targets]
        return joined(results, [selection for selection, _ in targets])


def _best_candidate(request: Request, table: TableLike, progress: bool | None) -> Result:
    """Only the winner is worth a proof, for which it is fitted again."""
    requests = request.each_candidate(table)
    _require_solver(request.options)
    from jaxsr.discovery.candidates import best_of

    def fit(own: Request) -> Result:
        unproved = own.options._replace(proof_seconds=0.0)
        return answer(replace(own, options=unproved), table, progress)

    def conclude(name: str, columns: Sequence[str]) -> Result:
        return answer(requests[name].with_columns(columns), table, progress)

    fits = {name: partial(fit, own) for name, own in requests.items()}
    return best_of(fits, conclude, proved=request.options.proof_seconds > 0)


def _require_solver(options: Options) -> None:
    if options.solver and options.proof_seconds:
        solvers.require(options.solver)
