"""Runs as the search for a mechanism sees them: species in a stirred vessel, observed linearly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import Observations
from jaxsr.data.runs import first_nodes, interval_lengths

MOST_NODES = 512  # sample times, over all runs, that a search integrates through
FEWEST_PER_RUN = 16  # of those, below which whole runs are left out instead


class Scales(NamedTuple):
    """The units in which the search counts, so that its constants are near 1 for any data."""

    amount: float
    time: float
    temperature: float  # the harmonic mean of the runs', at which rate constants are stated
    warmth: float  # the greatest |1 - that / temperature|; 0 if temperatures play no part


@dataclass(frozen=True)
class Reactor:
    """A node is one time of one run. A condition has its value there and just before the next."""

    dataset: Dataset  # whose observations' points are nodes
    t: np.ndarray  # (nodes,)
    run: np.ndarray  # (nodes,), counting up from 0
    starts: np.ndarray  # (runs, species), NaN where fitted
    readout: np.ndarray  # (observables, species + 1), NaN where fitted; the offsets are last
    doses: np.ndarray  # (nodes, species), added just after that node's readings
    temperature: np.ndarray | None = None  # (nodes, 2), in kelvin
    dilution: np.ndarray | None = None  # (nodes, 2): flow over volume
    feed: np.ndarray | None = None  # (nodes, 2, species)
    counted_in: Scales | None = None  # by default those that suit these runs

    @property
    def species(self) -> int:
        """How many the user named, measured or not."""
        return self.starts.shape[1]

    @cached_property
    def firsts(self) -> np.ndarray:
        """The node at which each run starts."""
        return first_nodes(self.run)

    @cached_property
    def ends(self) -> np.ndarray:
        """The node after each run's last."""
        return np.append(self.firsts[1:], len(self.t))

    @cached_property
    def spans(self) -> np.ndarray:
        """The time from each node to the next; 0 at the end of a run."""
        return interval_lengths(self.t, self.run)

    @cached_property
    def direct(self) -> dict[int, int]:
        """The observables that are a known multiple of one species, and that species."""
        alone = np.isfinite(self.readout).all(axis=1)
        alone &= np.count_nonzero(self.readout[:, :-1], axis=1) == 1
        return {int(k): int(np.flatnonzero(self.readout[k])[0]) for k in np.flatnonzero(alone)}

    @cached_property
    def readings(self) -> np.ndarray:
        """(nodes, species): the mean of what was measured directly, else NaN."""
        observations = self.dataset.observations
        totals = np.zeros((len(self.t), self.species))
        counts = np.zeros_like(totals)
        for observable, species in self.direct.items():
            own = observations.subset(observations.observable == observable)
            amounts = (own.value - self.readout[observable, -1]) / self.readout[observable, species]
            np.add.at(totals[:, species], own.point, amounts)
            np.add.at(counts[:, species], own.point, 1)
        return totals / np.where(counts > 0, counts, np.nan)

    @cached_property
    def sizes(self) -> np.ndarray:
        """A high reading of each observable, which no single gross error sets."""
        observations = self.dataset.observations
        sizes = np.ones(len(self.readout))
        for observable in np.unique(observations.observable):
            values = np.abs(observations.value[observations.observable == observable])
            sizes[observable] = np.quantile(values, 0.9) or values.max() or 1.0
        return sizes

    @cached_property
    def supplied(self) -> frozenset[int]:
        """The species that may be there before any reaction makes them."""
        present = (self.starts != 0).any(axis=0) | self.doses.any(axis=0)
        if self.feed is not None:
            present |= self.feed.any(axis=(0, 1))
        return frozenset(np.flatnonzero(present).tolist())

    @cached_property
    def scales(self) -> Scales:
        if self.counted_in is not None:
            return self.counted_in
        amounts = [self.starts, self.readings, self.doses]
        if self.feed is not None:
            amounts.append(self.feed[:, 0])
        highest = np.nan_to_num(np.abs(np.vstack(amounts))).max(axis=1)
        amount = np.quantile(highest[highest > 0], 0.9) if highest.any() else self.sizes.max()
        durations = self.t[self.ends - 1] - self.t[self.firsts]
        time = np.median(durations[durations > 0])
        if self.temperature is None:
            return Scales(float(amount), float(time), 1.0, 0.0)
        reference = 1 / np.mean(1 / self.temperature)
        warmth = np.abs(1 - reference / self.temperature).max()
        return Scales(float(amount), float(time), float(reference), float(warmth))

    def with_starts(self, starts: np.ndarray) -> "Reactor":
        """The same with other starts known, on the same scales."""
        return replace(self, starts=starts, counted_in=self.scales)

    def starting_at(self, began: np.ndarray) -> "Reactor":
        """With a node at each run's start, if that is before its first. Conditions reach back."""
        early = began < self.t[self.firsts]
        if not early.any():
            return self
        at = self.firsts[early]
        observations = self.dataset.observations
        point = observations.point + np.searchsorted(at, observations.point, "right")

        def extended(condition: np.ndarray | None) -> np.ndarray | None:
            return (
                None if condition is None else np.insert(condition, at, condition[at, :1], axis=0)
            )

        t = np.insert(self.t, at, began[early])
        run = np.insert(self.run, at, self.run[at])
        nodes = np.insert(np.arange(len(self.t)), at, at)
        return replace(
            self,
            dataset=self._dataset(observations._replace(point=point), nodes, t, run),
            t=t,
            run=run,
            doses=np.insert(self.doses, at, 0, axis=0),
            temperature=extended(self.temperature),
            dilution=extended(self.dilution),
            feed=extended(self.feed),
        )

    def _dataset(
        self, observations: Observations, nodes: np.ndarray, t: np.ndarray, run: np.ndarray
    ) -> Dataset:
        """On other nodes, each of which has the conditions of one of the present `nodes`."""
        dataset = self.dataset
        timeline = dataset.runs and dataset.runs._replace(t=t, run=run)
        return Dataset(dataset.conditions[:, nodes], observations, dataset.observables, timeline)

    def sampled(self, seed: int) -> "Reactor":
        """At most `MOST_NODES` of the nodes: evenly in each run, with more near its start."""
        if len(self.t) <= MOST_NODES:
            return self
        lengths = self.ends - self.firsts
        order = np.random.default_rng(seed).permutation(len(lengths))
        least = np.minimum(lengths, FEWEST_PER_RUN)
        runs = np.sort(order[np.cumsum(least[order]) <= MOST_NODES])
        allowance = max(MOST_NODES // len(runs), FEWEST_PER_RUN)

        kept = np.zeros(len(self.t), bool)
        for run in runs:
            places = np.linspace(0, 1, allowance) ** 1.5 * (lengths[run] - 1)
            places = np.maximum(places.round(), np.arange(allowance)).clip(max=lengths[run] - 1)
            kept[self.firsts[run] + places.astype(int)] = True
        kept |= self._changes_abruptly() & np.isin(self.run, runs)
        return self._at(np.flatnonzero(kept), runs)

    def _changes_abruptly(self) -> np.ndarray:
        """Whether a dose is added at each node, or a condition steps there."""
        abrupt = np.count_nonzero(self.doses, axis=1) > 0
        for condition in (self.temperature, self.dilution, self.feed):
            if condition is not None:
                continuous = np.isclose(condition[1:, 0], condition[:-1, 1], atol=0)
                abrupt[1:] |= ~continuous.reshape(len(continuous), -1).all(axis=1)
        return abrupt

    def _at(self, nodes: np.ndarray, runs: np.ndarray) -> "Reactor":
        observations = self.dataset.observations
        observations = observations.subset(np.isin(observations.point, nodes))
        observations = observations._replace(point=np.searchsorted(nodes, observations.point))
        run = np.searchsorted(runs, self.run[nodes])
        before_next = np.where(np.diff(run, append=-1) == 0, np.roll(nodes, -1) - 1, nodes)

        def joined(condition: np.ndarray | None) -> np.ndarray | None:
            if condition is None:
                return None
            return np.stack([condition[nodes, 0], condition[before_next, 1]], axis=1)

        return Reactor(
            dataset=self._dataset(observations, nodes, self.t[nodes], run),
            t=self.t[nodes],
            run=run,
            starts=self.starts[runs],
            readout=self.readout,
            doses=self.doses[nodes],
            temperature=joined(self.temperature),
            dilution=joined(self.dilution),
            feed=joined(self.feed),
            counted_in=self.scales,
        )
