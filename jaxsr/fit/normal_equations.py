"""The normal equations of many fits at once, where some unknowns belong to one label each.

Those *local* unknowns, such as each run's starts, make the matrix an arrow: small blocks on the
diagonal, and a border of the *shared* ones. Eliminating the blocks keeps the work linear in them.
"""

from typing import NamedTuple

import numpy as np

from jaxsr.models.parameters import Parameters

RIDGE = 1e-13  # of each diagonal entry, which keeps a flat direction finite


class Normal(NamedTuple):
    """`J'J` in its three parts, and `J'r`, for steps in `Parameters.units`. Trials come first."""

    shared: np.ndarray  # (trials, shared, shared)
    cross: np.ndarray  # (trials, labels, local, shared)
    local: np.ndarray  # (trials, labels, local, local)
    gradient: np.ndarray  # (trials, entries)

    def of(self, trials: np.ndarray) -> "Normal":
        return Normal(*(part[trials] for part in self))


class Jacobian(NamedTuple):
    """Of the weighted residuals. Each observation has the local unknowns of its own label."""

    shared: np.ndarray  # (trials, observations, shared)
    local: np.ndarray  # (trials, observations, local)


class _Eliminated(NamedTuple):
    local_inverse: np.ndarray
    follow: np.ndarray  # how the local unknowns follow the shared ones, less its sign
    complement: np.ndarray  # the shared unknowns' matrix, once they do


class Arrow:
    """The layout of those equations, for observations that belong to those `experiments`."""

    def __init__(self, parameters: Parameters, experiments: np.ndarray) -> None:
        self.parameters = parameters
        self.experiments = experiments
        terms = parameters.terms
        finest = max(terms, key=lambda term: len(term.entries), default=None)
        labels = 1 if finest is None else len(finest.entries)
        self._local_terms = []
        self._shared_terms = []
        self.label = np.zeros(len(experiments), int)
        for term in terms:
            if finest and labels > 1 and np.array_equal(term.label_of, finest.label_of):
                self._local_terms.append(term)
                self.label = term.label_of[experiments]
            else:
                self._shared_terms.append(term)
        local = np.array([term.entries for term in self._local_terms], int)
        self.local = local.reshape(-1, labels).T
        self.shared = np.setdiff1d(np.arange(len(parameters)), self.local)

        # Each label's observations, padded with the place of a row of zeros.
        counts = np.bincount(self.label, minlength=labels)
        order = np.argsort(self.label, kind="stable")
        within = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        self._rows = np.full((labels, counts.max()), len(order))
        self._rows[self.label[order], within] = order

    def jacobian(self, points: np.ndarray, values: np.ndarray, weighted: np.ndarray) -> Jacobian:
        """From the derivatives in each observation's own constants, which are the last axis."""
        trials, count, _ = weighted.shape
        shared = np.zeros((trials, count, len(self.shared)))
        local = np.empty((trials, count, len(self._local_terms)))
        for place, term in enumerate([*self._local_terms, *self._shared_terms]):
            inner = self.parameters.derivative(term, points, values)[:, self.experiments]
            column = weighted[:, :, term.constant] * inner
            if place < len(self._local_terms):
                local[:, :, place] = column
            else:
                places = np.searchsorted(self.shared, term.entries)[term.label_of[self.experiments]]
                shared[:, np.arange(count), places] = column
        return Jacobian(shared, local)

    def normal(self, jacobian: Jacobian, residuals: np.ndarray) -> Normal:
        shared, local = jacobian
        trials = len(shared)
        gradient = np.empty((trials, len(self.parameters)))
        gradient[:, self.shared] = (residuals[:, None] @ shared)[:, 0]
        width = local.shape[2]
        products = np.empty((trials, len(self.local), 0, len(self.shared) + 1))
        if width:
            rows = np.concatenate([local, shared, residuals[:, :, None]], axis=2)
            blocks = np.concatenate([rows, np.zeros_like(rows[:, :1])], axis=1)[:, self._rows]
            products = blocks[..., :width].mT @ blocks
        gradient[:, self.local] = products[..., -1]
        return Normal(shared.mT @ shared, products[..., width:-1], products[..., :width], gradient)

    def solve(self, normal: Normal, diagonal: np.ndarray) -> np.ndarray:
        """The steps that solve the equations with `diagonal` (trials, entries) added."""
        inverse, follow, complement = self._eliminated(normal, diagonal)
        own = normal.gradient[:, self.local, None]
        right = normal.gradient[:, self.shared, None] - (follow.mT @ own).sum(axis=1)
        shared = _inverse(complement) @ right
        steps = np.empty_like(normal.gradient)
        steps[:, self.shared] = -shared[..., 0]
        steps[:, self.local] = (follow @ shared[:, None] - inverse @ own)[..., 0]
        return steps

    def diagonal(self, normal: Normal) -> np.ndarray:
        """Of the matrix, as (trials, entries)."""
        diagonal = np.empty_like(normal.gradient)
        diagonal[:, self.shared] = np.einsum("tii->ti", normal.shared)
        diagonal[:, self.local] = np.einsum("tlii->tli", normal.local)
        return diagonal

    def variances(self, normal: Normal, diagonal: np.ndarray) -> np.ndarray:
        """The diagonal of the matrix's inverse."""
        inverse, follow, complement = self._eliminated(normal, diagonal)
        covariance = _inverse(complement)
        variances = np.empty_like(normal.gradient)
        variances[:, self.shared] = np.einsum("tii->ti", covariance)
        carried = np.sum(follow @ covariance[:, None] * follow, axis=3)
        variances[:, self.local] = np.einsum("tlii->tli", inverse) + carried
        return np.abs(variances)

    def leverage(self, jacobian: Jacobian, normal: Normal, diagonal: np.ndarray) -> np.ndarray:
        """How far each prediction follows its own observation, as (trials, observations)."""
        inverse, follow, complement = self._eliminated(normal, diagonal)
        local = jacobian.local[:, :, None]
        rest = jacobian.shared - (local @ follow[:, self.label])[:, :, 0]
        own = (local @ inverse[:, self.label] @ local.mT)[:, :, 0, 0]
        return np.clip(own + np.sum(rest @ _inverse(complement) * rest, axis=2), 0, 1)

    def _eliminated(self, normal: Normal, diagonal: np.ndarray) -> _Eliminated:
        inverse = _inverse(_with_diagonal(normal.local, diagonal[:, self.local]))
        follow = inverse @ normal.cross
        shared = _with_diagonal(normal.shared, diagonal[:, self.shared])
        return _Eliminated(inverse, follow, shared - (normal.cross.mT @ follow).sum(axis=1))


def _with_diagonal(matrices: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return matrices + (RIDGE * matrices + diagonal[..., None] + 1e-200) * np.eye(matrices.shape[-1])


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """Of symmetric matrices, scaled to a unit diagonal first."""
    scale = np.abs(np.einsum("...ii->...i", matrices)) ** -0.5
    scale = scale[..., None] * scale[..., None, :]
    unit = np.nan_to_num(matrices * scale, posinf=0, neginf=0)
    try:
        return np.linalg.inv(unit) * scale
    except np.linalg.LinAlgError:  # one that rounding has left exactly singular
        return np.linalg.pinv(unit, hermitian=True) * scale
