"""The next run of a process: the conditions that its starts read, its inputs, and a first dose.

Only what is observed counts. A varied constant has its first label's value.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, rewrite
from jaxsr.inference.design import Hypothesis, best_trial
from jaxsr.models.process import Process
from jaxsr.result.processes import parts_of, process_of
from jaxsr.result.records import Record

MOST_SAMPLES = 24  # that a run is planned with; each then stands for several
TOLERANCE = 1e-5
STEPS = 2000


class ProcessPlan(NamedTuple):
    conditions: dict[str, float]
    t: np.ndarray | None  # the times of the samples, if there are several
    gains: list[float]


def adjustable(record: Record) -> dict[str, np.ndarray]:
    """The range that the data has of each column that can be chosen."""
    dynamics, setup = parts_of(record)
    source = record.source
    states = len(source.targets)
    ranges = dict(zip(list(source.symbols)[states:], source.ranges[states:], strict=True))
    ranges |= zip(setup.start_columns, setup.start_ranges.reshape(-1, 2), strict=True)
    ranges |= {header: np.array([0, setup.largest_doses[s]]) for s, header in setup.doses.items()}
    fixed = {dynamics.time, *record.law.varied, *(source.targets if setup.steady else ())}
    ranges = {name: ends for name, ends in ranges.items() if name not in fixed}
    if dynamics.samples == 1 and not setup.steady:
        ranges[dynamics.time] = np.array(setup.ends)
    return ranges


def plan_process(
    record: Record, laws: Sequence[Hypothesis], asked: Mapping[str, np.ndarray], duration: float
) -> ProcessPlan:
    """`laws` are the answer and then its rivals."""
    from jaxsr.models.simulator import Accuracy, Simulator

    dynamics, setup = parts_of(record)
    ranges = {name: asked.get(name, ends) for name, ends in adjustable(record).items()}
    origin = float(np.median([run.start for run in dynamics.runs]))
    count = min(dynamics.samples, MOST_SAMPLES)
    times = origin + duration * np.arange(count + 1) / count
    setups = [setup.formula, *(rival.setup for rival in record.alternatives.rivals)]

    def forecast(place: int, trials: np.ndarray) -> np.ndarray:
        formula = laws[place].formula
        process = _for_first_labels(record, process_of(record, formula, setups[place]))
        design = _design(record, dict(zip(ranges, trials.T, strict=True)), len(trials), times)
        constants = np.tile(formula.constants, (1, len(trials), 1))
        accuracy = Accuracy(TOLERANCE, STEPS)
        layers = Simulator(process, design)(constants, record.source.state_scales, accuracy)
        by_run = layers.reshape(len(trials), -1, *layers.shape[2:])
        return by_run if setup.steady else by_run[:, 1:]

    box = np.reshape(list(ranges.values()), (-1, 2))
    best, gains = best_trial(laws, box, record.quality.noise, forecast, dynamics.samples / count)
    sampled = origin + duration * np.arange(1, dynamics.samples + 1) / dynamics.samples
    conditions = dict(zip(ranges, best.tolist(), strict=True))
    return ProcessPlan(conditions, sampled if dynamics.samples > 1 else None, gains)


def _design(record: Record, chosen: dict[str, np.ndarray], runs: int, times: np.ndarray) -> Design:
    """A run for each trial, which begins with a node at its start."""
    dynamics, setup = parts_of(record)
    states = record.source.targets
    inputs = list(record.source.symbols)[len(states) :]
    t = np.tile(times[: 1 if setup.steady else None], (runs, 1))
    if dynamics.time in chosen:
        t[:, -1] = np.maximum(chosen[dynamics.time], times[0])
    usual = dict(
        zip(setup.start_columns, setup.start_ranges.reshape(-1, 2).mean(axis=1), strict=True)
    )
    values = usual | chosen | {dynamics.time: times[0]}

    def by_run(names: Sequence[str]) -> np.ndarray:
        columns = [values.get(name, 0.0) + np.zeros(runs) for name in names]
        return np.reshape(columns, (len(names), runs)).T

    run = np.repeat(np.arange(runs), t.shape[1])
    levels = np.pad(by_run(inputs)[run, :, None], ((0, 0), (0, 0), (0, 3)))
    doses = np.zeros((*t.shape, len(states)))
    doses[:, 0] = by_run([setup.doses.get(state, "") for state in states])
    clock = inputs.index(dynamics.time) if dynamics.time in inputs else None
    starts = by_run(setup.start_columns)
    return Design(t.ravel(), run, levels, doses.reshape(-1, len(states)), starts, clock)


def _for_first_labels(record: Record, process: Process) -> Process:
    names = record.law.names
    columns = list(record.source.symbols)
    entries = {
        columns.index(name): next(k for k, own in enumerate(names) if own.startswith(f"{name}["))
        for name in record.law.varied
    }

    def change(op: int, arg: int, _: object) -> list[Node] | None:
        return [(CONSTANT, entries[arg])] if op == VARIABLE and arg in entries else None

    formula: Formula = process.formula
    return process._replace(formula=formula._replace(tree=rewrite(formula.tree, change)))
