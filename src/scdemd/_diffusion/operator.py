"""The diffusion operator: measures go in, and diffused densities or their bands come out.

Only this module knows the blocks that hold a batch of samples, their scratch space and the series.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count, zip_longest
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._graph import Walk, random_walk
from .._parallel import ranges, thread_iter
from . import blocks
from .series import EXACT, FAST, doubling_series, power_series

if TYPE_CHECKING:
    from collections.abc import Iterator

#: The memory that all running diffusions may hold together, each in its three blocks.
_WORKING_BYTES = 2**31


@dataclass(frozen=True)
class Band:
    """How a batch of measures changes between two times. It holds until the next band is asked for."""

    _earlier: np.ndarray
    _later: np.ndarray
    _degree: np.ndarray
    _size: int

    def change(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return the change of mass, as measures by `rows`."""
        return (self._later[rows, : self._size] - self._earlier[rows, : self._size]).T * self._degree[rows]

    def mass(self, rows: np.ndarray) -> np.ndarray:
        """Return the mass at the later time, as measures by `rows`."""
        return self._later[rows, : self._size].T * self._degree[rows]

    def remainder(self) -> Band:
        """Return the later measures as a band, as at the top scale. This band holds no longer."""
        self._earlier[:] = 0
        return self

    def norms(self) -> np.ndarray:
        """Return the L1 norm of each measure's change."""
        return blocks.lane_norms(self._earlier, self._later, self._degree)[: self._size]

    def spread(self, first: int) -> np.ndarray:
        """Return each row's L2 norm of the change, over the measures from `first` on."""
        return blocks.row_norms(self._earlier, self._later, self._degree, first)

    def mass_before(self, groups: np.ndarray) -> np.ndarray:
        """Return the mass at the earlier time, as measures by the groups with these bounds."""
        return blocks.pool(self._earlier, self._degree, groups)[: self._size]

    def mass_after(self, groups: np.ndarray) -> np.ndarray:
        """Return the mass at the later time, as measures by the groups with these bounds."""
        return blocks.pool(self._later, self._degree, groups)[: self._size]


@dataclass(frozen=True)
class Diffusion:
    """Powers of a random walk `P`, which take a measure `mu` to `(P^T)^t mu`.

    A measure's *density* is its mass over the stationary mass, so it tends to a constant. Measures are
    rows over the graph's cells. *Rows* are the cells in the walk's own order.
    """

    walk: Walk
    #: Whether powers are right to 1e-8, in float64, and not to 2e-3, in float32.
    exact: bool

    #: The most measures that diffuse in one pass.
    batch_size = blocks.LANES

    @classmethod
    def on(
        cls,
        graph: sparse.csr_array,
        anisotropy: float,
        order: np.ndarray | None = None,
        *,
        exact: bool = False,
    ) -> Diffusion:
        """Return the operator of a symmetric graph. An `order` that keeps neighbours together is faster."""
        return cls(random_walk(graph, anisotropy, order, np.float64 if exact else np.float32), exact)

    @property
    def stationary(self) -> np.ndarray:
        """Each cell's stationary mass, up to a factor; 0 for cells that the order leaves out."""
        return self.on_cells(self.walk.degree)

    @property
    def max_threads(self) -> int:
        """How many batches may diffuse at once."""
        return max(2, _WORKING_BYTES // (3 * blocks.LANES * self.walk.degree.nbytes))

    def on_rows(self, measures: sparse.csr_array) -> sparse.csr_array:
        """Renumber the cells of measures as rows."""
        shape = measures.shape[0], len(self.walk.degree)
        return sparse.csr_array((measures.data, self.walk.position[measures.indices], measures.indptr), shape)

    def on_cells(self, values: np.ndarray) -> np.ndarray:
        """Reorder an array over rows as one over cells, with 0 for cells that have no row."""
        out = values.take(self.walk.position, axis=0)
        out[self.walk.position < 0] = 0
        return out

    def stream(
        self, measures: sparse.csr_array, t: int, *, mixing: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a slice of the measures, and their densities after `t` steps as cells by measures.

        With `mixing`, the measures are the rows of `mixing @ measures`. The work runs on the threads.
        Densities are linear in the measures, so the series' error can take them a little below zero.
        """
        measures = self.on_rows(measures)

        def run(part: slice) -> tuple[slice, np.ndarray]:
            start = self._start(measures[part]) if mixing is None else self._mix(measures, mixing[part])
            return part, self.on_cells(self._power(start, t))[:, : part.stop - part.start]

        parts = ranges(measures.shape[0] if mixing is None else len(mixing), self.batch_size)
        return thread_iter(run, parts, progress="diffusion", max_threads=self.max_threads)

    def mass_at(self, measures: sparse.csr_array, cells: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return each measure's mass at each of `cells`, after that cell's number of `steps`."""
        measures, rows = self.on_rows(measures), self.walk.position[cells]
        times, time_of = np.unique(steps, return_inverse=True)
        # All times are series in the same polynomials of `P`, so the longest pays for the others.
        weights = np.array(list(zip_longest(*(self._series(int(t)) for t in times), fillvalue=0)))
        weights = (weights[:, time_of] * self.walk.degree[rows]).astype(np.float32)
        out = np.empty((measures.shape[0], len(rows)), np.float32)

        def fill(part: slice) -> None:
            terms = blocks.polynomials(self.walk, self._start(measures[part]))
            total = sum(weight[:, None] * term[rows] for weight, term in zip(weights, terms, strict=False))
            out[part] = total.T[: part.stop - part.start]

        parts = ranges(len(out), self.batch_size)
        list(thread_iter(fill, parts, progress="diffusion", max_threads=self.max_threads))
        return out

    def average(self, function: np.ndarray, t: int) -> np.ndarray:
        """Return `P^t function`, for a function on the rows."""
        block = blocks.new_block(self.walk)
        block[:] = function[:, None]
        return self._power(block, t)[:, 0].copy()

    def bands(
        self,
        measures: sparse.csr_array,
        *,
        centre: np.ndarray | None = None,
        mixing: np.ndarray | None = None,
    ) -> Iterator[Band]:
        """Yield the changes from time `2^k` to `2^(k+1)`, for k = 0, 1, ...

        `measures` are over rows, and one batch at most; or `mixing @ measures` is. `centre` is subtracted.
        """
        size = measures.shape[0] if mixing is None else len(mixing)
        spare = self._start(measures, centre) if mixing is None else self._mix(measures, mixing)
        earlier, later = blocks.new_block(self.walk), blocks.new_block(self.walk)
        blocks.apply_series(self.walk, self._series(1), spare, later, earlier)
        for level in count():
            earlier, later = later, earlier
            blocks.apply_series(self.walk, self._doubling(2**level), earlier, later, spare)
            yield Band(earlier, later, self.walk.degree, size)

    def _series(self, t: int) -> np.ndarray:
        return power_series(t, self.walk.lowest, EXACT if self.exact else FAST)

    def _doubling(self, t: int) -> np.ndarray:
        return (
            self._series(t) if self.exact else doubling_series(t, self.walk.lowest, self.walk.likely_lowest)
        )

    def _power(self, block: np.ndarray, t: int) -> np.ndarray:
        out, spare = blocks.new_block(self.walk), blocks.new_block(self.walk)
        return blocks.apply_series(self.walk, self._series(t), block, out, spare)

    def _start(self, measures: sparse.csr_array, centre: np.ndarray | None = None) -> np.ndarray:
        assert measures.shape[0] <= blocks.LANES  # compiled loops check no bounds
        block, degree = blocks.new_block(self.walk), self.walk.degree
        offset = np.zeros_like(degree) if centre is None else centre
        blocks.fill(block, measures.data, measures.indices, measures.indptr, offset, degree)
        return block

    def _mix(self, measures: sparse.csr_array, mixing: np.ndarray) -> np.ndarray:
        weights, block = np.zeros((measures.shape[0], blocks.LANES)), blocks.new_block(self.walk)
        weights[:, : len(mixing)] = mixing.T
        blocks.mix(block, measures.data, measures.indices, measures.indptr, weights, self.walk.degree)
        return block
