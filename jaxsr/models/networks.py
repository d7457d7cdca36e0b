"""Reaction networks as the arrays of `mass_action`, on one reactor's runs under given weights.

Everything here is in the units of `Reactor.scales`, and each observable in units of its size.
"""

from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

import jax
import numpy as np

from jaxsr.data.reactor import MOST_NODES, Reactor
from jaxsr.expressions.reactions import MOST_SPECIES, Side, Step, net_change
from jaxsr.models import mass_action
from jaxsr.models.likelihood import LeastSquares
from jaxsr.models.mass_action import LANES, STRETCH, Columns, Extent, Intervals, Lanes, Mixture
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import host

NOTHING = MOST_SPECIES  # the species whose amount is 1
STEPS_FROM_REST = 6  # over a run's first interval, at the coarsest
FEWEST_COLUMNS = 16  # programs are compiled for this many, and for each doubling
TRACE = 1e-6  # added to an amount under a fitted order, which has no derivative at zero
SATURATION_POWERS = {"saturation": -1, "adsorption": -2}
LOG_RATE, ENERGY, SHAPE = range(3)  # the places of a step's constants

# The logarithm of the rate constant, its rise from the reference temperature to the furthest one,
# and the modifier's constant: an order, or the logarithm of an affinity.
Constants = Sequence[float]
Steps = dict[Step, Constants]


class Network(NamedTuple):
    """Steps with their constants, and what else of the runs is fitted along with them."""

    steps: Steps
    starts: np.ndarray  # (runs, fitted starts)
    coefficients: np.ndarray  # of the observables


class Linearisation(NamedTuple):
    """One network's fit. The last axis runs over the readings, with replicates merged."""

    residuals: np.ndarray  # weighted, as are all derivatives
    by_constants: np.ndarray  # (steps, 3, readings); 0 for a constant that a step lacks
    by_starts: np.ndarray  # (fitted starts, readings), each by the start of that reading's run
    by_coefficients: np.ndarray
    responses: np.ndarray  # (sides, species, readings): to a unit rate that makes that species
    amounts: np.ndarray  # (nodes, species)


class _Law(NamedTuple):
    """A step's rate in the terms of `Columns`."""

    first: int
    second: int
    modifier: int = NOTHING
    kind: int = mass_action.TRIAL  # of its modifier's column; TRIAL if it has none
    order: int = 0  # unless that is fitted


@cache
def _law(step: Step) -> _Law:
    first, second, third = (*step.reactants, NOTHING, NOTHING, NOTHING)[:3]
    if step.modifier is None:
        return _Law(first, second, third, order=int(third != NOTHING))
    form, species = step.modifier
    if form == "order":
        return _Law(first, second, species, mass_action.ORDER)
    return _Law(first, second, species, mass_action.AFFINITY, SATURATION_POWERS[form])


class Batch:
    """Networks as arrays. Each has a column for each of its own constants, after the shared ones.

    Attributes:
        values: (networks, columns): the constants, which a fit changes in place.
        kind: What each column is the derivative by, and `used` whether it is one at all.
        starts: (networks, runs, fitted starts).
    """

    def __init__(self, model: "NetworkModel", networks: Sequence[Network]) -> None:
        self.networks = networks
        self.counts = np.array([len(network.steps) for network in networks])
        self.starts = np.array([network.starts for network in networks])
        self.coefficients = np.array([network.coefficients for network in networks])

        present = np.arange(max(self.counts.max(), 1)) < self.counts[:, None]
        steps = [step for network in networks for step in network.steps]
        distinct = {step: place for place, step in enumerate(dict.fromkeys([Step((), ()), *steps]))}
        numbers = np.zeros(present.shape, int)
        numbers[present] = [distinct[step] for step in steps]
        self.laws = np.array([_law(step) for step in distinct], np.int32)
        self.changes = np.array([net_change(step) for step in distinct], np.float32)

        self.constants = np.zeros((*present.shape, 3))
        own = [constants for network in networks for constants in network.steps.values()]
        self.constants[present] = np.reshape(own, (-1, 3))
        modifier_kind = self.laws[numbers, _Law._fields.index("kind")]
        shaped = modifier_kind != mass_action.TRIAL
        has = np.hstack([present, present & model.heated, shaped])
        self.widths = has.sum(axis=1)
        order = np.argsort(~has, axis=1, kind="stable")[:, : max(self.widths.max(), 1)]
        self.role, self.owner = np.divmod(order, present.shape[1])
        self.used = np.take_along_axis(has, order, axis=1)
        self.number = np.take_along_axis(numbers, self.owner, axis=1) * self.used
        kind = np.where(self.role == LOG_RATE, mass_action.RATE, mass_action.ENERGY)
        kind = np.where(self.role == SHAPE, np.take_along_axis(modifier_kind, self.owner, 1), kind)
        self.kind = np.where(self.used, kind, mass_action.TRIAL)

    def own_constants(self) -> np.ndarray:
        """(networks, columns): the constant that each column is the derivative by."""
        return self.constants[np.arange(len(self.counts))[:, None], self.owner, self.role]

    def set_constants(self, chosen: np.ndarray, values: np.ndarray) -> None:
        """The reverse of `own_constants`, for some of the networks."""
        self.constants[chosen[:, None], self.owner[chosen], self.role[chosen]] = values

    def network(self, place: int) -> Network:
        steps = dict(zip(self.networks[place].steps, self.constants[place].tolist(), strict=False))
        return Network(steps, self.starts[place].copy(), self.coefficients[place].copy())


class NetworkModel:
    """Evaluates networks of up to `species` species. `fineness` multiplies the solver's steps."""

    def __init__(
        self, reactor: Reactor, species: int, problem: LeastSquares, fineness: int = 1
    ) -> None:
        self.reactor = reactor
        self.fineness = fineness
        self.species = max(species, len(reactor.readout))
        self.heated = reactor.scales.warmth > 0
        self.fitted_species = np.flatnonzero(np.isnan(reactor.starts).any(axis=0))
        self.fitted_starts = np.isnan(reactor.starts[:, self.fitted_species])
        self.fitted_coefficients = np.argwhere(np.isnan(reactor.readout))
        self.shared = len(self.fitted_species) + len(self.fitted_coefficients)
        # Each run has starts of its own, so where any is fitted each is a call of its own.
        self.stretches = [(0, len(reactor.t))]
        if len(self.fitted_species):
            self.stretches = list(zip(reactor.firsts.tolist(), reactor.ends.tolist(), strict=True))

        self.targets, self.weights, self.scatter = _merged(reactor, problem, self.species)
        self.read = np.nonzero(self.weights)  # the node and the observable of each reading
        self.count = int(np.count_nonzero(problem.weights))
        intervals = _intervals(reactor, self.targets, self.weights, fineness)
        self._intervals = jax.device_put(intervals, host())

    def empty(self) -> Network:
        """No reaction at all, with first values for what else is fitted."""
        reactor = self.reactor
        starts = np.zeros(self.fitted_starts.shape)
        for place, species in enumerate(self.fitted_species):
            readings = reactor.readings[:, species] / reactor.scales.amount
            for run, (first, end) in enumerate(zip(reactor.firsts, reactor.ends, strict=True)):
                own = readings[first:end]
                starts[run, place] = np.append(own[np.isfinite(own)], 1.0)[0]
        offsets = self.fitted_coefficients[:, 1] == reactor.species
        return Network({}, starts.clip(0) * self.fitted_starts, np.where(offsets, 0.0, 0.5))

    def adopted(self, network: Network, other: "NetworkModel") -> Network:
        """A network of another model, which may fit other starts. Those that it held are 0."""
        starts = np.zeros(other.reactor.starts.shape)
        starts[:, other.fitted_species] = network.starts
        return network._replace(starts=starts[:, self.fitted_species] * self.fitted_starts)

    def grams(self, batch: Batch, chosen: np.ndarray) -> np.ndarray:
        """For each chosen network and stretch, the Gram matrix of the residuals and columns."""
        size = 1 + self.shared + batch.used.shape[1]
        grams = np.zeros((len(chosen), len(self.stretches), size, size))
        # JAX computes one block while the next is being packed.
        pending = []
        for first in range(0, len(chosen), LANES):
            block = chosen[first : first + LANES]
            places = np.resize(block, LANES)
            width = self.shared + int(batch.widths[block].max())
            lanes = self._lanes(batch, places, _capacity(width))
            for stretch, nodes in enumerate(self.stretches):
                lanes = lanes._replace(starts=self._starts(batch, places, stretch))
                extent = self._extent(nodes, int(batch.counts[block].max()), width)
                arguments = lanes, self._intervals, extent
                pending.append(
                    (first, stretch, width, stage(mass_action.gram, *arguments)(*arguments))
                )
        for first, stretch, width, gram in pending:
            into = grams[first : first + LANES, stretch, : width + 1, : width + 1]
            into[:] = np.asarray(gram)[: width + 1, : width + 1, : len(into)].transpose(2, 0, 1)
        grams += np.tril(grams, -1).swapaxes(2, 3)
        grams[:, 0, 0, 0] += self.scatter
        return grams

    def linearised(
        self, networks: Sequence[Network], sides: Sequence[Side] = ()
    ) -> list[Linearisation]:
        """Each network's derivatives, and its responses to new steps from each of those `sides`.

        A network is repeated in several lanes, which share out its trial steps.
        """
        batch = Batch(self, networks)
        copies = LANES // len(networks)
        places = np.minimum(np.arange(LANES) // copies, len(networks) - 1)
        own = self.shared + int(batch.widths.max())
        trials = len(sides) * self.species
        width = own + -(-trials // copies)
        lanes = self._lanes(batch, places, _capacity(max(width, 2 * FEWEST_COLUMNS)))
        self._add_trials(lanes.columns, own, sides, copies)
        lanes.columns.energy[own:] = np.array([usual_energy(n.steps) for n in networks])[places]
        amounts, design = self._history(batch, places, lanes, width)

        free = self.fitted_starts[self.reactor.run[self.read[0]]].T
        ends = np.cumsum([1, len(self.fitted_species), len(self.fitted_coefficients)])
        linearisations = []
        for place, network in enumerate(networks):
            first = place * copies
            columns = design[:, : own + 1, first].T.astype(float)
            residuals, by_starts, by_coefficients, by_own = np.split(columns, ends)
            count = batch.widths[place]
            by_constants = np.zeros((len(network.steps), 3, len(design)))
            by_constants[batch.owner[place, :count], batch.role[place, :count]] = by_own[:count]
            responses = design[:, own + 1 :, first : first + copies].reshape(len(design), -1)
            responses = responses[:, :trials].T.astype(float, order="C")
            linearisation = Linearisation(
                residuals=residuals[0],
                by_constants=by_constants,
                by_starts=by_starts * free,
                by_coefficients=by_coefficients,
                responses=responses.reshape(len(sides), self.species, len(design)),
                amounts=amounts[:, :, first].astype(float),
            )
            linearisations.append(linearisation)
        return linearisations

    def _history(
        self, batch: Batch, places: np.ndarray, lanes: Lanes, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The amounts (nodes, species, lanes) and the design (readings, 1 + width, lanes)."""
        nothing = np.zeros((self.species, LANES), np.float32)
        state = Mixture(nothing, nothing, np.zeros_like(lanes.columns.change))
        amounts = []
        designs = []
        for stretch, (start, end) in enumerate(self.stretches):
            lanes = lanes._replace(starts=self._starts(batch, places, stretch))
            for first in range(start, end, STRETCH):
                count = min(STRETCH, end - first)
                extent = self._extent((first, first + count), int(batch.counts.max()), width)
                arguments = lanes, self._intervals, extent, state
                state, history = stage(mass_action.history, *arguments)(*arguments)
                amounts.append(np.asarray(history.amounts)[:count])
                node, observable = np.nonzero(self.weights[first : first + count])
                designs.append(np.asarray(history.design)[node, : width + 1, observable])
        return _finite(np.concatenate(amounts)), _finite(np.concatenate(designs))

    def _extent(self, nodes: tuple[int, int], steps: int, width: int) -> Extent:
        return Extent(*np.array([*nodes, self.shared, self.shared + steps, width], np.int32))

    def _starts(self, batch: Batch, places: np.ndarray, run: int) -> np.ndarray:
        starts = np.zeros((self.species, LANES), np.float32)
        starts[self.fitted_species] = batch.starts[places, run].T
        return starts

    def _lanes(self, batch: Batch, places: np.ndarray, capacity: int) -> Lanes:
        """The networks at those places, without their starts."""
        columns = self._shared_columns(capacity)
        width = min(capacity - self.shared, batch.used.shape[1])
        own = slice(self.shared, self.shared + width)
        number = batch.number[places, :width].T
        law = _Law(*np.moveaxis(batch.laws[number], 2, 0))
        constants = batch.constants[places, batch.owner[places, :width].T]
        saturates = law.kind == mass_action.AFFINITY
        fitted_order = law.kind == mass_action.ORDER
        columns.kind[own] = batch.kind[places, :width].T
        columns.first[own] = law.first
        columns.second[own] = law.second
        columns.modifier[own] = law.modifier
        columns.change[own] = batch.changes[number, : self.species].swapaxes(1, 2)
        columns.log_rate[own] = constants[..., LOG_RATE]
        columns.energy[own] = constants[..., ENERGY]
        columns.offset[own] = np.where(saturates, 1, TRACE)
        columns.affinity[own] = np.exp(constants[..., SHAPE] * saturates)
        columns.order[own] = np.where(fitted_order, constants[..., SHAPE], law.order)
        starts = np.zeros((self.species, LANES), np.float32)
        return Lanes(columns, self._readout(batch.coefficients[places]), starts)

    def _shared_columns(self, capacity: int) -> Columns:
        """Those of the fitted starts and coefficients, and then empty ones."""
        kind, first, second, modifier = np.full((4, capacity, LANES), NOTHING, np.int32)
        log_rate, energy, offset, affinity, order = np.zeros((5, capacity, LANES), np.float32)
        change = np.zeros((capacity, self.species, LANES), np.float32)
        offset[:] = 1
        kind[:] = mass_action.TRIAL
        for place, species in enumerate(self.fitted_species):
            kind[place] = mass_action.START
            change[place, species] = 1
        first_coefficient = len(self.fitted_species)
        for place, (observable, species) in enumerate(self.fitted_coefficients, first_coefficient):
            kind[place] = mass_action.COEFFICIENT
            first[place] = species if species < self.reactor.species else NOTHING
            change[place, observable] = 1
        return Columns(
            kind, first, second, modifier, change, log_rate, energy, offset, affinity, order
        )

    def _readout(self, coefficients: np.ndarray) -> np.ndarray:
        reactor = self.reactor
        units = np.append(np.full(reactor.species, reactor.scales.amount), 1)
        known = reactor.readout * units / reactor.sizes[:, None]
        filled = np.repeat(known.T[:, :, None], LANES, axis=2)
        observable, species = self.fitted_coefficients.T
        filled[species, observable] = coefficients.T
        readout = np.zeros((self.species + 1, self.species, LANES), np.float32)
        readout[: reactor.species, : len(known)] = filled[:-1]
        readout[-1, : len(known)] = filled[-1]
        return readout

    def _add_trials(self, columns: Columns, first: int, sides: Sequence[Side], copies: int) -> None:
        """From column `first` on, a source of each species at each side's rate."""
        trial = np.arange(len(sides) * self.species)[:, None]
        side, made = np.divmod(trial, self.species)
        column = first + trial // copies
        lane = trial % copies + copies * np.arange(LANES // copies)
        pairs = np.array([(*each, NOTHING, NOTHING)[:2] for each in sides], int).reshape(-1, 2)
        columns.first[column, lane] = pairs[side, 0]
        columns.second[column, lane] = pairs[side, 1]
        columns.change[column, made, lane] = 1
        columns.log_rate[first:] = 0


def usual_energy(steps: Steps) -> float:
    """The activation that a new step is first given."""
    return median([constants[ENERGY] for constants in steps.values()] or [0.0])


def _finite(array: np.ndarray) -> np.ndarray:
    return array if np.isfinite(array.sum()) else np.nan_to_num(array, posinf=0, neginf=0)


def _capacity(columns: int) -> int:
    return max(FEWEST_COLUMNS, 1 << (columns - 1).bit_length())


def _merged(
    reactor: Reactor, problem: LeastSquares, species: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Targets and weights as (nodes, species), and the chi-squared among replicates."""
    observations = reactor.dataset.observations
    sizes = reactor.sizes[observations.observable]
    cell = observations.point, observations.observable
    precision = np.zeros((len(reactor.t), species))
    total = np.zeros_like(precision)
    np.add.at(precision, cell, (problem.weights * sizes) ** 2)
    np.add.at(total, cell, problem.weights**2 * sizes * problem.targets)
    targets = total / np.where(precision > 0, precision, 1)
    scatter = np.sum((problem.weights * (problem.targets - targets[cell] * sizes)) ** 2)
    return targets, np.sqrt(precision), float(scatter)


def warmth_of(reactor: Reactor) -> np.ndarray:
    """(nodes, 2): what an activation energy is multiplied by, from -1 to 1."""
    scales = reactor.scales
    if reactor.temperature is None or scales.warmth == 0:
        return np.zeros((len(reactor.t), 2))
    return (1 - scales.temperature / reactor.temperature) / scales.warmth


def flows_of(reactor: Reactor) -> tuple[np.ndarray, np.ndarray]:
    """The dilution rate as (nodes, 2), and what the feed brings as (nodes, 2, species)."""
    dilution = np.zeros((len(reactor.t), 2))
    inflow = np.zeros((len(reactor.t), 2, reactor.species))
    if reactor.dilution is not None:
        dilution = reactor.dilution * reactor.scales.time
    if reactor.feed is not None:
        inflow = dilution[:, :, None] * reactor.feed / reactor.scales.amount
    return dilution, inflow


def _intervals(
    reactor: Reactor, targets: np.ndarray, weights: np.ndarray, fineness: int
) -> Intervals:
    """The steps are even in the root of the time since a run's start or last dose."""
    scales = reactor.scales
    nodes = len(reactor.t)
    restarts = np.isin(np.arange(nodes), reactor.firsts)
    disturbed = np.maximum.accumulate(np.arange(nodes) * (restarts | reactor.doses.any(axis=1)))
    before = np.sqrt(reactor.t - reactor.t[disturbed])
    after = np.sqrt(before**2 + reactor.spans)
    grading = (after - before) / np.where(after > 0, after + before, 1)
    dilution, inflow = flows_of(reactor)

    def padded(array: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        room = -nodes % MOST_NODES
        return np.pad(array, [(0, room)] + [(0, 0)] * (array.ndim - 1)).astype(dtype)

    def with_hidden(array: np.ndarray) -> np.ndarray:
        room = targets.shape[1] - reactor.species
        return padded(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, room)]))

    def line(ends: np.ndarray) -> np.ndarray:
        return np.diff(ends, axis=1, prepend=0)

    return Intervals(
        restarts=padded(restarts, bool),
        start=with_hidden(np.nan_to_num(reactor.starts)[reactor.run] / scales.amount),
        span=padded(reactor.spans / scales.time),
        steps=padded(np.ceil(fineness * STEPS_FROM_REST * np.sqrt(grading)), np.int32),
        grading=padded(grading),
        warmth=padded(line(warmth_of(reactor))),
        dilution=padded(line(dilution)),
        inflow=with_hidden(line(inflow)),
        dose=with_hidden(reactor.doses / scales.amount),
        target=padded(targets),
        weight=padded(weights),
    )
