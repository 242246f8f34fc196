"""The bands of Diffusion EMD: which exist, what they weigh, and where each is evaluated."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .coarse import Coarse
    from .operator import Band


@dataclass(frozen=True)
class Scales:
    """Bands 0 to `top`. Diffusion runs on the cells up to time `2^fine`, and between groups after that."""

    alpha: float
    top: int
    fine: int
    #: The last band on the cells also stands for the detail within groups that later bands lose.
    detail_factor: float = 1.0

    @property
    def weights(self) -> np.ndarray:
        """Each band's factor."""
        weights = np.append(2.0 ** (-self.alpha * np.arange(self.top)[::-1]), 1)
        weights[self.fine - 1] *= self.detail_factor
        return weights

    @property
    def n_fine(self) -> int:
        """The number of bands that are evaluated on cells."""
        return self.fine + (self.fine == self.top)

    def of_doublings(self, doublings: Iterator[Band]) -> Iterator[Band]:
        """Yield all bands on the cells, unweighted, from an operator's endless ones."""
        for band in islice(doublings, self.top):
            yield band
        yield band.remainder()

    def coarse_gains(self, coarse: Coarse) -> list[np.ndarray]:
        """Return each coarse band, unweighted, as a function of the operator applied at time `2^fine`."""
        powers = [coarse.power(2**level - 1) for level in range(self.top - self.fine + 1)]
        return [*np.diff(powers, axis=0), powers[-1]]


def top_scale(diameter: int) -> int:
    """Return the scale at which a walk has crossed a graph of this many hops."""
    return int(np.ceil(2 * np.log2(max(diameter, 2)))) + 1
