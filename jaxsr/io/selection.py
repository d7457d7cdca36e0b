"""Which rows and columns of a table a search gets, and an account of the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import Observations
from jaxsr.data.precision import distinct_rows
from jaxsr.errors import InputError, unknown
from jaxsr.expressions.template import Template
from jaxsr.io.cells import NotNumbers, measurements, numbers, special_cells
from jaxsr.io.columns import Table, as_column, columns_of
from jaxsr.io.conditions import with_conditions_filled
from jaxsr.io.counters import COUNTS_ROWS, counts_rows
from jaxsr.io.definitions import Definitions
from jaxsr.io.formulas import parse
from jaxsr.io.names import find, listed, symbols, unused
from jaxsr.io.scopes import read_scopes
from jaxsr.models.parameters import Scope

NOISES = ("constant", "proportional")
SHAPES = ("nonnegative", "zero_at", "increasing", "decreasing")
FEWEST_ROWS = 3
MOST_FEATURES = 512
# Fits square the values and their reciprocals, which has to stay within float64.
LARGEST = 1e100


class Modelling(NamedTuple):
    """What is said of a table's law besides its formula. Most are keywords of `discover`."""

    define: Mapping[str, str] | None = None
    vary: Mapping[str, str] | str | None = None
    random: Mapping[str, str] | str | None = None
    alongside: Sequence[str] = ()  # formulas to be fitted to the same rows and columns

    @property
    def label_columns(self) -> list[str]:
        given = (self.vary, self.random)
        each = (own.values() if isinstance(own, Mapping) else [own] for own in given if own)
        return [str(column) for columns in each for column in columns]


@dataclass(frozen=True)
class Selection:
    target: str
    symbols: dict[str, str]  # each feature's header and its name in formulas, in X's order
    X: np.ndarray  # (features, rows), finite
    y: np.ndarray
    sigma: np.ndarray | str | None
    offered: tuple[str, ...]  # the columns that were considered, used or not
    rows_left_out: int
    columns_left_out: dict[str, str]  # and why
    template: Template | None
    relative: bool = False  # whether each row's sigma is known only up to a common factor
    units: dict[str, Any] | None = None  # of the target and the features
    shapes: dict[str, Any] | None = None  # the keywords of `Shapes`
    guesses: Any = None
    scopes: dict[int, Scope] = field(default_factory=dict)  # of a formula's constants, by place
    open_scope: Scope | None = None  # labels between which any constant may turn out to differ
    # The rest describes the user's table, and is empty for a selection that was made from arrays.
    rows: np.ndarray | None = None  # the position there of each row of y, from 0
    censored: np.ndarray | None = None  # int8 like y: -1 below the limit in y, +1 above, 0 measured
    lines_left_out: dict[str, int] = field(default_factory=dict)  # of a file, by reason
    empty_cells: dict[str, int] = field(default_factory=dict)  # that say <LOD or n.d., by column
    notes: tuple[str, ...] = ()  # what else was decided in reading the table, as sentences
    counters: dict[str, np.ndarray] = field(default_factory=dict)  # left out as they count rows
    unit_texts: dict[str, str] = field(default_factory=dict)  # those that no header shows

    @cached_property
    def dataset(self) -> Dataset:
        """The features as the conditions of each observation of the target."""
        sigma = self.sigma if isinstance(self.sigma, np.ndarray) else None
        return Dataset(self.X, Observations.of_cells(self.y, None, self.censored, self.rows, sigma))

    def with_rows(self, chosen: np.ndarray) -> "Selection":
        """Those rows alone, for a search. Labels and the account of the table are left behind."""
        sigma = self.sigma[chosen] if isinstance(self.sigma, np.ndarray) else self.sigma
        bare = replace(self, rows=None, censored=None, scopes={}, open_scope=None)
        return replace(bare, X=self.X[:, chosen], y=self.y[chosen], sigma=sigma)

    @cached_property
    def copies(self) -> float:
        """How often each row occurs, on average."""
        return len(self.y) / distinct_rows(self.X, self.y)

    def with_counter(self, name: str) -> "Selection":
        """The selection with a column that counts rows as its last feature."""
        symbol = unused(symbols([name])[name], {*self.symbols.values()})
        return replace(
            self,
            symbols=self.symbols | {name: symbol},
            X=np.vstack([self.X, self.counters[name]]),
            columns_left_out={h: why for h, why in self.columns_left_out.items() if h != name},
            units=self.units and self.units | {name: self.units[self.target] ** 0},
        )


def select(
    table: object,
    target: object,
    features: Iterable[str] | None,
    sigma: Any,
    formula: str | None = None,
    others: Sequence[str] = (),
    model: Modelling | None = None,
) -> Selection:
    """Take the target and the usable features, on the rows where all of them have a value.

    With a formula the features are the columns that it names, useful to a search or not. The
    `others` are the table's further targets, which are no features.
    """
    columns = columns_of(table)
    if not columns:
        raise InputError("the table has no columns")
    rows = len(next(iter(columns.values())))
    target, cells = _column(target, "target", columns, rows)
    y, censored = measurements(target, cells)[:2]
    roles = {target: y}
    if isinstance(sigma, str):
        sigma = sigma if sigma in NOISES else find(sigma, [*NOISES, *columns])
    if sigma is not None and not (isinstance(sigma, str) and sigma in NOISES):
        name, sigma = row_deviations(sigma, columns)
        if name == target:
            raise InputError(f"column {name!r} is the target, so it cannot be sigma")
        roles[name] = sigma
    model = model or Modelling()
    labelled = listed(model.label_columns, columns)
    if target in labelled:
        raise InputError(f"column {target!r} is the target, so it cannot hold the labels")
    # A formula may use a column of labels as numbers too, as a temperature. A search does not.
    unoffered = labelled if formula is None and features is None else ()
    offered = _offered(columns, features, {*roles, *others, *unoffered})
    names = symbols([*offered, target] if target in columns else offered)
    template = None
    if formula is not None:
        if features is not None:
            raise InputError("give features or a formula, which names its own columns, not both")
        template, features = _parsed(formula, model, names, target)
    elif model.define:
        raise InputError("define names the parts of a formula, so it needs one")

    columns = with_conditions_filled(columns, offered)
    left_out = dict(columns.columns_left_out)
    usable = np.logical_and.reduce([np.isfinite(values) for values in roles.values()])
    counters = {}
    if template is not None:
        kept = {name: numbers(name, columns[name]) for name in features or ()}
    else:
        kept = _informative(columns, offered, usable, features is not None, left_out)
    if features is None:
        counters = {name: values for name, values in kept.items() if counts_rows(name, values)}
        if len(counters) == len(kept):
            counters = {}
        kept = {name: values for name, values in kept.items() if name not in counters}
        left_out |= dict.fromkeys(counters, COUNTS_ROWS)
    usable = np.logical_and.reduce([usable, *map(np.isfinite, kept.values())])
    _check_rows(int(usable.sum()), rows, roles | kept)

    used = {name: values[usable] for name, values in kept.items()}
    if template is None:
        used = _distinct(used, left_out)
    if isinstance(sigma, np.ndarray):
        if (sigma[usable] <= 0).any():
            row = np.argmax(usable & (sigma <= 0))
            raise InputError(f"sigma must be positive, but is {sigma[row]:g} in data row {row + 1}")
        sigma = sigma[usable]
    y = y[usable]
    _check_columns(target, y, used, left_out)
    empty_cells, notes = special_cells({target: cells} | {name: columns[name] for name in kept})
    scopes, open_scope = _scopes(model, template, columns, np.flatnonzero(usable))
    return Selection(
        target,
        {name: names[name] for name in used},
        np.array(list(used.values())).reshape(len(used), len(y)),
        y,
        sigma,
        offered,
        rows - len(y),
        left_out,
        template,
        scopes=scopes,
        open_scope=open_scope,
        rows=columns.positions(np.flatnonzero(usable)),
        censored=censored[usable],
        lines_left_out=columns.lines_left_out,
        empty_cells=empty_cells,
        notes=columns.notes + notes,
        counters={
            name: values[usable]
            for name, values in counters.items()
            if np.isfinite(values[usable]).all()
        },
    )


def _parsed(
    formula: str, model: Modelling, names: Mapping[str, str], target: str
) -> tuple[Template, list[str]]:
    """The template and its columns, among which are those of the formulas alongside it."""
    definitions = Definitions(model.define, names.values())
    others = [parse(text, names, target, definitions.expanded)[1] for text in model.alongside]
    shared = {header for headers in others for header in headers}
    return parse(formula, names, target, definitions.expanded, shared)


def _scopes(
    model: Modelling, template: Template | None, columns: Table, rows: np.ndarray
) -> tuple[dict[int, Scope], Scope | None]:
    """The scope of each named constant, and the one that a column's name alone leaves open."""
    if not (model.vary or model.random):
        return {}, None
    each_row = np.arange(len(rows))
    keywords = {"vary": model.vary or None, "random": model.random or None}
    opened = {kind: {"": own} for kind, own in keywords.items() if isinstance(own, str)}
    if len(opened) > 1:
        raise InputError("give only one of vary and random as a column alone")
    vary, random = (None if isinstance(own, str) else own for own in keywords.values())
    if template is None and (vary or random):
        raise InputError("without a formula the constants have no names; give only the column")
    scopes = read_scopes(vary, random, template.names if template else (), columns, rows, each_row)
    open_scopes = read_scopes(
        opened.get("vary"), opened.get("random"), [""], columns, rows, each_row
    )
    return scopes, open_scopes.get(0)


def row_deviations(sigma: object, columns: Table) -> tuple[str, np.ndarray]:
    """Each row's standard deviation and a name for them, from a number, an array or a column."""
    rows = len(next(iter(columns.values())))
    given = np.full(rows, sigma) if isinstance(sigma, Real) else sigma
    name, cells = _column(given, "sigma", columns, rows)
    return name, numbers(name, cells)


def _informative(
    columns: Table,
    offered: Sequence[str],
    usable: np.ndarray,
    named: bool,
    left_out: dict[str, str],
) -> dict[str, np.ndarray]:
    """The offered columns of numbers that vary. Those that the user `named` must be numbers."""
    kept = {}
    for name in offered:
        try:
            values = numbers(name, columns[name])
        except NotNumbers as error:
            if named:
                raise
            left_out[name] = error.kind
            continue
        present = values[usable & np.isfinite(values)]
        if not named and len(present) < usable.sum() / 2:
            left_out[name] = "mostly empty"
        elif len(present) and np.ptp(present) == 0:
            left_out[name] = "constant"
        else:
            kept[name] = values
    return kept


def _distinct(features: dict[str, np.ndarray], left_out: dict[str, str]) -> dict[str, np.ndarray]:
    """The features that vary on the rows in use, and repeat no earlier one."""
    distinct: dict[str, np.ndarray] = {}
    for name, values in features.items():
        twin = next(
            (n for n, v in distinct.items() if v[0] == values[0] and (v == values).all()), None
        )
        if twin is None and np.ptp(values) > 0:
            distinct[name] = values
        else:
            left_out[name] = "constant" if twin is None else f"same as {twin}"
    return distinct


def read_shapes(shapes: Any, features: list[str]) -> dict[str, Any] | None:
    """The shapes with each column as its place among the features."""
    if not shapes:
        return None
    if not isinstance(shapes, Mapping):
        raise InputError(
            "shapes must be a mapping, such as {'nonnegative': True, 'zero_at': ['S']}"
        )
    for name in shapes.keys() - {*SHAPES}:
        raise unknown("shape", str(name), SHAPES)
    places = {n: tuple(map(features.index, listed(shapes.get(n), features))) for n in SHAPES[1:]}
    for place in {*places["increasing"]} & {*places["decreasing"]}:
        raise InputError(f"the law cannot both increase and decrease in {features[place]!r}")
    found = {"nonnegative": bool(shapes.get("nonnegative")), **places}
    return found if any(found.values()) else None


def _column(given: Any, role: str, columns: Table, rows: int) -> tuple[str, np.ndarray]:
    """The name and cells of a column that is given by its name or by its values."""
    if isinstance(given, str | int):
        name = find(str(given), columns)
        return name, columns[name]
    cells = as_column(f"the {role}", given)
    if len(cells) != rows:
        raise InputError(f"the {role} has {len(cells)} values but the table has {rows} rows")
    name = str(getattr(given, "name", None) or ("y" if role == "target" else role))
    # `discover(frame, frame["rate"])` must not explain the rate by itself.
    itself = name in columns and columns[name].astype(str).tolist() == cells.astype(str).tolist()
    return name if itself else unused(name, columns), cells


def _offered(columns: Table, features: Iterable[str] | None, roles: set[str]) -> tuple[str, ...]:
    if features is None:
        return tuple(name for name in columns if name not in roles)
    offered = tuple(listed(features, columns))
    for name in offered:
        if name in roles:
            raise InputError(f"column {name!r} is the target or sigma, so it cannot be a feature")
    return offered


def _check_rows(usable: int, rows: int, columns: dict[str, np.ndarray]) -> None:
    if rows == 0:
        raise InputError("the table has no rows")
    if usable < FEWEST_ROWS:
        found = f"the table has only {rows} row{'s' * (rows > 1)}"
        if usable < rows:
            emptiest = min(columns, key=lambda name: np.isfinite(columns[name]).sum())
            found = f"only {usable} of {rows} rows are complete, with most gaps in {emptiest!r}"
        raise InputError(f"{found}; a law needs at least {FEWEST_ROWS}")


def _check_columns(
    target: str, y: np.ndarray, features: dict[str, np.ndarray], left_out: dict[str, str]
) -> None:
    if not features and np.ptp(y) > 0:
        reasons = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:5])
        raise InputError(
            f"no column is left to explain {target!r}" + f" ({reasons})" * bool(reasons)
        )
    if len(features) > MOST_FEATURES:
        raise InputError(f"{len(features)} features are too many; choose at most {MOST_FEATURES}")
    check_sizes({target: y, **features})


def check_sizes(columns: dict[str, np.ndarray]) -> None:
    """Refuse values whose squares float64 cannot hold."""
    for name, values in columns.items():
        size = np.nanmax(np.abs(values), initial=0)
        if size > LARGEST or 0 < size < 1 / LARGEST:
            raise InputError(f"column {name!r} is of the size {size:.0e}; rescale it to nearer 1")
