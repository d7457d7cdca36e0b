"""The next experiment, in the user's names. `inference.design` chooses it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import short
from jaxsr.inference import design
from jaxsr.inference.rivals import MOST_DELTA
from jaxsr.inference.uncertainty import square_root
from jaxsr.io.names import find
from jaxsr.result import process_planning, tables
from jaxsr.result.labelled import at_labels, labels_of
from jaxsr.result.records import Dynamics, Law, Record

Ranges = Mapping[str, float | tuple[float, float]]
MOST_LABELS = 50  # at which a row is planned
FLAT_REACH = 10.0  # times a constant's value: how uncertain a flat direction is taken to be


@dataclass(frozen=True)
class Experiment:
    """What to measure next.

    Attributes:
        conditions: A row's values; or a run's initial states and its constant inputs.
        separations: The chi-squared that it is expected to put between the answer and each rival.
        t, inputs: A run's sampling times, and each input at those times, held until the next.
        narrowing: Without rivals, the share of each constant's error that is expected to remain.
    """

    conditions: dict[str, Any]  # numbers, and any labels as text
    separations: list[float]
    t: np.ndarray | None = None
    inputs: dict[str, np.ndarray] | None = None
    narrowing: dict[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        report = {
            "conditions": dict(self.conditions),
            "separations": list(self.separations),
            "narrowing": dict(self.narrowing),
        }
        if self.t is None or self.inputs is None:
            return report
        return report | {
            "t": self.t.tolist(),
            "inputs": {n: v.tolist() for n, v in self.inputs.items()},
        }

    def __str__(self) -> str:
        values = ", ".join(
            f"{name} = {value if isinstance(value, str) else short(value)}"
            for name, value in self.conditions.items()
        )
        lines = [f"Measure at {values}."] if self.t is None else self._run_lines(values, self.t)
        if not self.separations:
            shares = ", ".join(f"{name} {share:.0%}" for name, share in self.narrowing.items())
            return "\n".join([*lines, f"Expected standard errors, as a share of now: {shares}."])
        gains = ", ".join(short(gain, 2) for gain in self.separations)
        lines.append(f"Expected chi-squared against each rival: {gains}.")
        if min(self.separations) < MOST_DELTA:
            lines.append("That is too little to settle it: repeat it, or allow wider ranges.")
        return "\n".join(lines)

    def _run_lines(self, start: str, t: np.ndarray) -> list[str]:
        where = f"at {start}" if start else "as before"
        lines = [f"Start {where}, and take {len(t)} samples up to time {short(t[-1])}."]
        for name, profile in (self.inputs or {}).items():
            if name not in self.conditions:
                steps = np.flatnonzero(np.diff(profile, prepend=np.nan) != 0)
                levels = (f"{short(profile[k])} from {short(t[k])}" for k in steps)
                lines.append(f"Set {name} to {', '.join(levels)}.")
        return lines


def read_ranges(ranges: Ranges | None, headers: Collection[str]) -> dict[str, np.ndarray]:
    """The lowest and highest value for each header that `ranges` names."""
    if not isinstance(ranges or {}, Mapping):
        raise InputError("ranges must map each column to its (lowest, highest) value")
    found = {}
    for name, given in (ranges or {}).items():
        header = find(str(name), headers)
        try:
            ends = np.broadcast_to(np.array(given, float), 2)
        except (TypeError, ValueError):
            ends = np.full(2, np.nan)
        if not -np.inf < ends[0] <= ends[1] < np.inf:
            raise InputError(
                f"the range of {header!r} must be a number or (lowest, highest), not {given!r}"
            )
        found[header] = ends
    return found


def run_length(time: str, ends: np.ndarray) -> float:
    """The duration that a range of the time asks for: its width, or else its one value."""
    length = float(np.ptp(ends) or ends[0])
    if not length > 0:
        raise InputError(f"the range of {time!r} must be longer than 0")
    return length


def plan(record: Record, ranges: Ranges | None) -> Experiment | None:
    """The best experiment within `ranges`, or None if there is nothing left to learn."""
    source = record.source
    time = [record.dynamics.time] if record.dynamics else []
    # A range for a column that no law uses is no mistake, though it changes nothing.
    known = dict.fromkeys([*source.symbols, *time, *source.offered, *source.columns_left_out])
    known |= dict.fromkeys(process_planning.adjustable(record) if record.setup else ())
    asked = read_ranges(ranges, known)
    for name in ranges or ():
        tables.require_same_unit(str(name), find(str(name), known), source)
    laws = _hypotheses(record)
    if len(laws) == 1 and not laws[0].root.any():
        return None
    box = source.ranges.copy()
    for place, header in enumerate(source.symbols):
        box[place] = asked.get(header, box[place])
    if record.dynamics is None:
        return _plan_row(laws, box, record)
    dynamics = record.dynamics
    if dynamics.time in asked:
        dynamics = dynamics._replace(duration=run_length(dynamics.time, asked[dynamics.time]))
    if record.setup:
        conditions, t, gains = process_planning.plan_process(record, laws, asked, dynamics.duration)
        return _with_gains(Experiment(conditions, [], t, None if t is None else {}), gains, record)
    return _plan_run(laws, box, record, dynamics)


def _hypotheses(record: Record) -> list[design.Hypothesis]:
    """The answer and its rivals."""
    law = record.law
    rivals = record.alternatives.rivals
    if not rivals:
        return [
            design.Hypothesis(
                law.formula, 0.0, np.hstack([law.uncertainty.spread, _flat_root(law)])
            )
        ]
    answer = design.Hypothesis(law.formula, 0.0, law.uncertainty.spread)
    others = (design.Hypothesis(r.formula, r.delta, square_root(r.covariance)) for r in rivals)
    return [answer, *others]


def _flat_root(law: Law) -> np.ndarray:
    """A wide but finite error along each flat direction, so that resolving one counts for much."""
    flat = law.uncertainty.flat_directions
    sizes = np.where(law.formula.constants == 0, 1, np.abs(law.formula.constants))
    lengths = np.max(np.abs(flat) / sizes[:, None], axis=0, initial=0)
    return FLAT_REACH * flat / np.where(lengths > 0, lengths, 1)


def _with_gains(experiment: Experiment, gains: list[float], record: Record) -> Experiment:
    if record.alternatives.rivals:
        return replace(experiment, separations=gains)
    return replace(experiment, narrowing=dict(zip(record.law.names, gains, strict=True)))


def _plan_row(laws: list[design.Hypothesis], box: np.ndarray, record: Record) -> Experiment:
    """A lone law's row may be of any label. Rivals are written for the first."""
    law = record.law
    labels = labels_of(law)
    rows = []
    for own in islice(product(*labels.values()), 1 if laws[1:] else MOST_LABELS):
        chosen = dict(zip(labels, own, strict=True))
        answer = laws[0]._replace(formula=at_labels(law.formula, law, record.source, chosen))
        rows.append((design.best_row([answer, *laws[1:]], box, record.quality.noise), chosen))
    row, chosen = max(rows, key=lambda pair: pair[0].merit)
    values = zip(record.source.symbols, row.values.tolist(), strict=True)
    conditions = {header: value for header, value in values if header not in law.varied}
    return _with_gains(Experiment(conditions | chosen, []), row.gains, record)


def _plan_run(
    laws: list[design.Hypothesis], box: np.ndarray, record: Record, dynamics: Dynamics
) -> Experiment:
    from jaxsr.models.simulation import with_sensitivities

    states = record.source.targets
    inputs = list(record.source.symbols)[len(states) :]
    limits = design.RunLimits(
        starts=box[: len(states)],
        inputs=box[len(states) :],
        constant=[name in dynamics.conditions for name in inputs],
        time_input=inputs.index(dynamics.time) if dynamics.time in inputs else None,
        duration=dynamics.duration,
        samples=dynamics.samples,
    )
    scales = record.source.state_scales

    def integrate(law: Formula, start: np.ndarray, levels: np.ndarray, span: float) -> np.ndarray:
        return with_sensitivities(law, scales, start, levels, span)

    run = design.best_run(laws, limits, record.quality.noise, integrate)
    profiles = dict(zip(inputs, run.inputs, strict=True))
    profiles.pop(dynamics.time, None)
    conditions = dict(zip(states, run.start.tolist(), strict=True))
    conditions |= {name: float(profiles[name][0]) for name in dynamics.conditions}
    times = np.linspace(0, dynamics.duration, dynamics.samples)
    return _with_gains(Experiment(conditions, [], times, profiles), run.gains, record)
