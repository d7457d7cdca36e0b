"""Many searches as one program: mapped over data sets, and sharded over the devices.

Each data set has a slot. A search that ends gives its slot to the next between two rounds, so a
hard data set holds up no other.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Device
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Wrapped
from jaxtyping import PyTree

from jaxsr.expressions.loops import map_over
from jaxsr.runtime.compiled import clock
from jaxsr.search import rounds
from jaxsr.search.problem import Problem
from jaxsr.search.proposer import Proposers
from jaxsr.search.registry import proposers_for
from jaxsr.search.state import State
from jaxsr.settings import Settings

SLOTS = 256  # on each accelerator, or as many as its memory holds
CPU_SLOTS = 4
MEMORY_SHARE = 0.7  # of a device's memory that the program may take
STATE_COPIES = 3  # the problems and states are held, returned and exchanged at once
SHRINKING = 0.9  # memory is not quite in proportion to the slots, so each try takes fewer still
EXCHANGES = 8  # slots are put and taken in so many groups of one size, which compile once

Label = TypeVar("Label")


class _Slot(NamedTuple):
    problem: Problem
    state: State


def first_block(problem: Problem) -> Problem:
    """A problem of one block without the room for more, which thousands of them cannot afford."""
    old = problem.task.objective
    objective = replace(old, X=old.X[:1], target=old.target[:1], weights=old.weights[:, :1])
    return problem._replace(task=problem.task._replace(objective=objective))


def search_all(
    jobs: Iterable[tuple[Label, Problem]],
    settings: Settings,
    seed: int,
    time_limit: float | None,
    devices: Sequence[Device],
) -> Iterator[tuple[Label, State, str]]:
    """Each job's label, its last state on the host, and what stopped it, as the searches end."""
    pending = iter(jobs)
    most = len(devices) * (CPU_SLOTS if devices[0].platform == "cpu" else SLOTS)
    first = deque(islice(pending, most))
    if not first:
        return
    per_device = -(-len(first) // len(devices))
    slots = _Slots(first[0][1], per_device, settings, seed, tuple(devices))
    waiting = _begun(slots, chain((first.popleft() for _ in range(len(first))), pending))

    running: dict[int, tuple[Label, int, float]] = {}  # with the budget and the deadline
    while True:
        free = (place for place in range(slots.count) if place not in running)
        new = dict(zip(free, waiting, strict=False))
        slots.put({place: slot for place, (_, slot) in new.items()})
        deadline = clock() + (time_limit or np.inf)
        for place, (label, slot) in new.items():
            running[place] = label, slot.problem.budget, deadline
        if not running:
            return

        evaluations, stalled = slots.step()
        ended = {}
        for place, (_, budget, deadline) in running.items():
            late = clock() >= deadline
            why = rounds.stop(evaluations[place], budget, stalled[place], settings.patience, late)
            if why:
                ended[place] = why
        for (place, why), state in zip(ended.items(), slots.take(list(ended)), strict=True):
            yield running.pop(place)[0], state, why


def _begun(slots: "_Slots", jobs: Iterator[tuple[Label, Problem]]) -> Iterator[tuple[Label, _Slot]]:
    """The jobs with their starts fitted, as many at a time as there are slots."""
    while group := list(islice(jobs, slots.count)):
        labels, problems = zip(*group, strict=True)
        yield from zip(labels, slots.begin(problems), strict=True)


class _Slots:
    """The problems and states of the searches that are running, on the devices."""

    def __init__(
        self,
        example: Problem,
        per_device: int,
        settings: Settings,
        seed: int,
        devices: tuple[Device, ...],
    ) -> None:
        """There are fewer slots than `per_device` if the memory does not hold so many."""
        self._init, step, self._sharding = _programs(settings, devices)
        self._key = rounds.key_of(seed)
        everywhere = NamedSharding(self._sharding.mesh, PartitionSpec())
        self._proposers = jax.device_put(jax.device_get(proposers_for(settings)), everywhere)
        allowed = MEMORY_SHARE * (devices[0].memory_stats() or {}).get("bytes_limit", np.inf)
        with jax.enable_x64(True):
            while True:
                self.count = per_device * len(devices)
                problems = self._filled([example])
                states = jax.tree.map(
                    lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._sharding),
                    jax.eval_shape(self._init, problems, self._proposers, self._key),
                )
                self._step = step.lower(problems, self._proposers, states).compile()
                memory = self._step.memory_analysis()
                assert memory is not None
                needed = memory.temp_size_in_bytes + STATE_COPIES * memory.argument_size_in_bytes
                if needed <= allowed or per_device == 1:
                    break
                per_device = max(int(SHRINKING * per_device * allowed / needed), 1)
            self._held = _Slot(problems, self._init(problems, self._proposers, self._key))
        self._group = max(self.count // EXCHANGES, 1)

    def begin(self, problems: Sequence[Problem]) -> list[_Slot]:
        """Fit the starts of up to `count` problems, and return their states on the host."""
        with jax.enable_x64(True):
            states = jax.device_get(self._init(self._filled(problems), self._proposers, self._key))
        return [_Slot(problem, _row(states, k)) for k, problem in enumerate(problems)]

    def put(self, new: dict[int, _Slot]) -> None:
        """Give these places to new searches."""
        for places in self._groups(list(new)):
            with jax.enable_x64(True):
                held = _scatter(self._held, places, _stacked([new[place] for place in places]))
                self._held = jax.device_put(held, self._sharding)

    def step(self) -> tuple[np.ndarray, np.ndarray]:
        """One round in every slot. Returns each one's evaluations and stalled rounds."""
        with jax.enable_x64(True):
            states = self._step(self._held.problem, self._proposers, self._held.state)
        self._held = self._held._replace(state=states)
        return jax.device_get((states.evaluations, states.stalled))

    def take(self, places: list[int]) -> list[State]:
        """The states at these places, on the host."""
        with jax.enable_x64(True):
            groups = [jax.device_get(_gather(self._held.state, g)) for g in self._groups(places)]
        return [_row(groups[k // self._group], k % self._group) for k in range(len(places))]

    def _groups(self, places: list[int]) -> list[np.ndarray]:
        """The places in groups of one size. The last is filled with repeats."""
        size = self._group
        return [np.resize(places[k : k + size], size) for k in range(0, len(places), size)]

    def _filled(self, problems: Sequence[Problem]) -> Problem:
        """A problem for every slot, on the devices. The last is repeated."""
        padded = [problems[min(k, len(problems) - 1)] for k in range(self.count)]
        return jax.device_put(_stacked(padded), self._sharding)


@cache
def _programs(
    settings: Settings, devices: tuple[Device, ...]
) -> tuple[Wrapped, Wrapped, NamedSharding]:
    """`rounds.init` and `rounds.step` over the slots, and how the slots are sharded."""
    mesh = Mesh(np.array(devices), ("slots",))
    own = PartitionSpec("slots")
    shared = PartitionSpec()
    # Batched LAPACK calls wait for XLA's pool of threads, which several CPU devices can exhaust.
    parallel = settings.parallel and (devices[0].platform != "cpu" or len(devices) == 1)

    def init(problems: Problem, proposers: Proposers, key: rounds.Key) -> State:
        def one(problem: Problem) -> State:
            return rounds.init(problem, proposers, key, settings)

        return map_over(one, problems, parallel=parallel)

    def step(problems: Problem, proposers: Proposers, states: State) -> State:
        def one(problem: Problem, state: State) -> State:
            return rounds.step(problem, proposers, state, rounds.traced(settings))[0]

        return map_over(one, problems, states, parallel=parallel)

    def sharded(function: Callable[..., State], last: PartitionSpec) -> Wrapped:
        specs = own, shared, last
        mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
        return jax.jit(mapped)

    return sharded(init, shared), sharded(step, own), NamedSharding(mesh, own)


@partial(jax.jit, donate_argnums=0)
def _scatter(held: _Slot, places: np.ndarray, new: _Slot) -> _Slot:
    return jax.tree.map(lambda old, rows: old.at[places].set(rows), held, new)


@jax.jit
def _gather(states: State, places: np.ndarray) -> State:
    return _row(states, places)


def _row(states: State, place: int | np.ndarray) -> State:
    """A copy, so that one search's state does not keep all the others' in memory."""
    return jax.tree.map(lambda array: array[place].copy(), states)


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)
