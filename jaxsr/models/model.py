"""What a model of an experiment has to offer for its constants to be fitted."""

from typing import Protocol, TypeVar

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.models.likelihood import LeastSquares


class Solution(Protocol):
    """A model at some constants. Both arrays run over the dataset's observations."""

    @property
    def predicted(self) -> np.ndarray: ...

    @property
    def leverage(self) -> np.ndarray:
        """How far each prediction follows its own observation, from 0 to 1."""


S = TypeVar("S", bound=Solution)


class Model(Protocol[S]):
    """Predicts a dataset's observations from a formula's constants."""

    @property
    def dataset(self) -> Dataset: ...

    def solve(self, start: S, problem: LeastSquares) -> S:
        """The local optimum from `start`, or `start` itself if no fit can be made from there."""
