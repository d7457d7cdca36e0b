"""Many searches as one program: mapped over data sets, and sharded over the devices.

Each data set has a slot. A search that ends gives its slot to the next between two rounds, so a
hard data set holds up no other.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsr.expressions.loops import map_over
from jaxsr.runtime.compiled import clock
from jaxsr.search import rounds
from jaxsr.search.latent import space as spaces
from jaxsr.search.problem import Problem
from jaxsr.search.state import State
from jaxsr.settings import Settings

SLOTS = 256  # on each accelerator, or as many as its memory holds
CPU_SLOTS = 4
MEMORY_SHARE = 0.7


def first_block(problem: Problem) -> Problem:
    """A problem of one block without the room for more, which thousands of them cannot afford."""
    old = problem.task.objective
    objective = replace(old, X=old.X[:1], target=old.target[:1], weights=old.weights[:, :1])
    return problem._replace(task=problem.task._replace(objective=objective))


def search_all(
    jobs: Iterable[tuple[Any, Problem]],
    settings: Settings,
    seed: int,
    time_limit: float | None,
    devices: Sequence[Any],
) -> Iterator[tuple[Any, State, str]]:
    """Each job's label, its last state on the host, and what stopped it, as the searches end."""
    pending = iter(jobs)
    most = len(devices) * (CPU_SLOTS if devices[0].platform == "cpu" else SLOTS)
    ahead = deque(islice(pending, most))
    if not ahead:
        return
    mapped = _Mapped(ahead[0][1], -(-len(ahead) // len(devices)), settings, seed, tuple(devices))

    def begun() -> Iterator[tuple[Any, Any]]:
        while True:
            ahead.extend(islice(pending, max(mapped.slots - len(ahead), 0)))
            if not ahead:
                return
            labels, problems = zip(
                *(ahead.popleft() for _ in range(min(mapped.slots, len(ahead)))), strict=True
            )
            yield from zip(labels, mapped.begin(problems), strict=False)

    queue, running = begun(), dict[int, tuple[Any, float, int]]()
    while True:
        free = (slot for slot in range(mapped.slots) if slot not in running)
        new = dict(zip(free, queue, strict=False))
        mapped.put({slot: pair for slot, (_, pair) in new.items()})
        deadline = clock() + (time_limit or np.inf)
        running |= {slot: (label, deadline, pair[0].budget) for slot, (label, pair) in new.items()}
        if not running:
            return
        evaluations, stalled = mapped.step()
        ended = {
            slot: why
            for slot, (_, deadline, budget) in running.items()
            if (
                why := rounds.stop(
                    evaluations[slot], budget, stalled[slot], settings.patience, clock() >= deadline
                )
            )
        }
        for (slot, why), state in zip(ended.items(), mapped.take(list(ended)), strict=True):
            yield running.pop(slot)[0], state, why


class _Mapped:
    """The slots' problems and states, on the devices."""

    def __init__(
        self, example: Problem, each: int, settings: Settings, seed: int, devices: tuple[Any, ...]
    ) -> None:
        self.init, step, self.sharding = _programs(settings, devices)
        self.key, self.space = rounds.key_of(seed), jax.device_get(spaces.load())
        self.space = jax.device_put(self.space, NamedSharding(self.sharding.mesh, PartitionSpec()))
        limit = (devices[0].memory_stats() or {}).get("bytes_limit", np.inf)
        with jax.enable_x64(True):
            while True:
                self.slots = each * len(devices)
                problems = self._spread([example])
                states = self.init.eval_shape(problems, self.space, self.key)
                states = jax.tree.map(
                    lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding), states
                )
                self.advance = step.lower(problems, self.space, states).compile()
                memory = self.advance.memory_analysis()
                needed = memory.temp_size_in_bytes + 3 * memory.argument_size_in_bytes
                if needed <= MEMORY_SHARE * limit or each == 1:
                    break
                each = max(int(0.9 * each * MEMORY_SHARE * limit / needed), 1)
            self.held = problems, self.init(problems, self.space, self.key)
        self.few = max(self.slots // 8, 1)  # slots that are exchanged at a time

    def begin(self, problems: Sequence[Problem]) -> list[tuple[Problem, State]]:
        with jax.enable_x64(True):
            states = jax.device_get(self.init(self._spread(problems), self.space, self.key))
        return [(problem, _row(states, k)) for k, problem in enumerate(problems)]

    def put(self, pairs: dict[int, Any]) -> None:
        for slots in self._groups(list(pairs)):
            with jax.enable_x64(True):
                held = _scatter(self.held, slots, _stacked([pairs[slot] for slot in slots]))
                self.held = jax.device_put(held, self.sharding)

    def step(self) -> Any:
        with jax.enable_x64(True):
            states = self.advance(self.held[0], self.space, self.held[1])
        self.held = self.held[0], states
        return jax.device_get((states.evaluations, states.stalled))

    def take(self, slots: list[int]) -> list[State]:
        with jax.enable_x64(True):
            groups = [jax.device_get(_gather(self.held[1], group)) for group in self._groups(slots)]
        return [_row(groups[k // self.few], k % self.few) for k in range(len(slots))]

    def _groups(self, slots: list[int]) -> list[np.ndarray]:
        return [
            np.resize(slots[k : k + self.few], self.few) for k in range(0, len(slots), self.few)
        ]

    def _spread(self, problems: Sequence[Problem]) -> Any:
        padded = [problems[min(k, len(problems) - 1)] for k in range(self.slots)]
        return jax.device_put(_stacked(padded), self.sharding)


@cache
def _programs(settings: Settings, devices: tuple[Any, ...]) -> tuple[Any, Any, NamedSharding]:
    mesh, own, shared = Mesh(np.array(devices), ("slots",)), PartitionSpec("slots"), PartitionSpec()

    # Batched LAPACK calls wait for XLA's pool of threads, which several CPU devices can exhaust.
    parallel = settings.parallel and (devices[0].platform != "cpu" or len(devices) == 1)

    def program(function: Any, last: PartitionSpec) -> Any:
        def mapped(problems: Problem, space: Any, rest: Any) -> State:
            def one(problem: Problem, state: Any) -> State:
                return function(problem, space, rest if last is shared else state, settings)

            return map_over(one, problems, None if last is shared else rest, parallel=parallel)

        specs = own, shared, last
        return jax.jit(
            jax.shard_map(mapped, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
        )

    return program(rounds.init, shared), program(rounds.step, own), NamedSharding(mesh, own)


@partial(jax.jit, donate_argnums=0)
def _scatter(held: Any, slots: Any, new: Any) -> Any:
    return jax.tree.map(lambda old, rows: old.at[slots].set(rows), held, new)


@jax.jit
def _gather(held: Any, slots: Any) -> Any:
    return _row(held, slots)


def _row(arrays: Any, place: Any) -> Any:
    return jax.tree.map(lambda array: array[place].copy(), arrays)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)
