"""The diffusion operator: measures go in, and diffused densities or their bands come out.

Only this module knows the blocks that hold a batch of samples, their scratch space and the series.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count, zip_longest
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._graph import Walk, random_walk
from .._parallel import over_rows, ranges, thread_iter
from . import blocks
from .packing import PEAK
from .series import EXACT, FAST, doubling_series, power_series

if TYPE_CHECKING:
    from collections.abc import Iterator

#: The memory that all running diffusions may hold together, each in its three blocks.
_WORKING_BYTES = 2**31
#: Up to this many rows a block stays in the cache, and packing gains little.
_CACHED_ROWS = 16_384
#: How far a doubling may amplify rounding errors. These leave them near 1% of a density at most.
_PACKED_GAIN, _SINGLE_GAIN = 2.5, 1e5


def _arrays(matrix: sparse.csr_array | sparse.csc_array) -> tuple[np.ndarray, ...]:
    """Return a sparse matrix as arrays of the types that the loops are compiled for."""
    return matrix.data.astype(float, copy=False), *sparse.safely_cast_index_arrays(matrix, np.int32)


@dataclass(frozen=True)
class _Layout:
    """What it takes to read the blocks of one batch."""

    degree: np.ndarray
    size: int
    unit: float

    def densities(self, block: np.ndarray, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.size), self.degree.dtype)
        blocks.read(block, self.unit, rows.astype(np.int32, copy=False), out)
        return out

    def pooled(self, block: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return blocks.pool(block, self.unit, self.degree, groups)[: self.size]


@dataclass(frozen=True)
class Band:
    """How a batch of measures changes between two times. It holds until the next band is asked for."""

    _earlier: np.ndarray
    _later: np.ndarray
    _layout: _Layout

    def mass(self, rows: np.ndarray) -> np.ndarray:
        """Return the mass at the later time, as measures by `rows`."""
        return self._layout.densities(self._later, rows).T * self._layout.degree[rows]

    def change(self, rows: np.ndarray, factor: np.ndarray | float = 1) -> np.ndarray:
        """Return the change of mass times `factor`, as measures by `rows`."""
        change = self._layout.densities(self._later, rows)
        change -= self._layout.densities(self._earlier, rows)
        change *= (self._layout.degree[rows] * factor).astype(change.dtype)[:, None]
        return change.T

    def remainder(self) -> Band:
        """Return the later measures as a band, as at the top scale. This band holds no longer."""
        self._earlier[:] = 0
        return self

    def norms(self) -> np.ndarray:
        """Return the L1 norm of each measure's change."""
        layout = self._layout
        return blocks.lane_norms(self._earlier, self._later, layout.unit, layout.degree)[: layout.size]

    def spread(self, skip: int) -> np.ndarray:
        """Return each row's L2 norm of the change, over a full batch but for its first few measures."""
        return blocks.row_norms(self._earlier, self._later, self._layout.unit, self._layout.degree, skip)

    def integrals(self, others: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return `others` times the change of density, and `abs(others)` times its absolute value."""
        signed, absolute = blocks.integrate(self._earlier, self._later, self._layout.unit, _arrays(others))
        return signed[:, : self._layout.size], absolute[:, : self._layout.size]

    def mass_before(self, groups: np.ndarray) -> np.ndarray:
        """Return the mass at the earlier time, as measures by the groups with these bounds."""
        return self._layout.pooled(self._earlier, groups)

    def mass_after(self, groups: np.ndarray) -> np.ndarray:
        """Return the mass at the later time, as measures by the groups with these bounds."""
        return self._layout.pooled(self._later, groups)


@dataclass(frozen=True)
class Diffusion:
    """Powers of a random walk `P`, which take a measure `mu` to `(P^T)^t mu`.

    A measure's *density* is its mass over the stationary mass, so it tends to a constant. Measures are
    rows over the graph's cells. *Rows* are the cells in the walk's own order.
    """

    walk: Walk
    #: Whether powers are right to 1e-8, in float64, and not to 2e-3, in float32.
    exact: bool

    #: Whether densities are rounded to three digits after each product, so that twice as many share a pass.
    packed: bool

    @classmethod
    def on(
        cls,
        graph: sparse.csr_array,
        anisotropy: float,
        order: np.ndarray | None = None,
        *,
        exact: bool = False,
        packed: bool | None = None,
    ) -> Diffusion:
        """Return the operator of a symmetric graph. An `order` that keeps neighbours together is faster."""
        walk = random_walk(graph, anisotropy, order, np.float64 if exact else np.float32)
        return cls(walk, exact, not exact and (len(walk.degree) > _CACHED_ROWS if packed is None else packed))

    @property
    def batch_size(self) -> int:
        """The most measures that diffuse in one pass."""
        return blocks.WORDS * (1 + self.packed)

    @property
    def stationary(self) -> np.ndarray:
        """Each cell's stationary mass, up to a factor; 0 for cells that the order leaves out."""
        return self.on_cells(self.walk.degree)

    @property
    def max_threads(self) -> int:
        """How many batches may diffuse at once."""
        return max(2, _WORKING_BYTES // (3 * blocks.WORDS * self.walk.degree.nbytes))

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
        measures = self.on_rows(measures) if mixing is None else self.on_rows(measures).tocsc()

        def run(part: slice) -> tuple[slice, np.ndarray]:
            start, layout = (
                self._start(measures[part]) if mixing is None else self._mix(measures, mixing[part])
            )
            return part, layout.densities(self._power(start, t), self.walk.position)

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
            start, layout = self._start(measures[part])
            terms = zip(weights, blocks.polynomials(self.walk, start), strict=False)
            out[part] = np.transpose(
                sum(weight[:, None] * layout.densities(term, rows) for weight, term in terms)
            )

        parts = ranges(len(out), self.batch_size)
        list(thread_iter(fill, parts, progress="diffusion", max_threads=self.max_threads))
        return out

    def integrals(self, measures: sparse.csr_array, t: int, others: sparse.csr_array) -> np.ndarray:
        """Return `others` times the densities of `measures` after `t` steps. Both are over rows."""
        out, nothing = np.empty((others.shape[0], measures.shape[0]), np.float32), self._block()
        nothing[:] = 0
        for part in ranges(measures.shape[0], self.batch_size):
            start, layout = self._start(measures[part])
            out[:, part] = Band(nothing, self._power(start, t), layout).integrals(others)[0]
        return out

    def within(self, rows: np.ndarray) -> Diffusion:
        """Return the operator on these sorted rows alone. Mass that leaves them is lost."""
        return replace(self, walk=self.walk.within(rows))

    def average(self, function: np.ndarray, t: int) -> np.ndarray:
        """Return `P^t function`, for a function on the rows."""
        block = blocks.new_block(len(function), self.walk.degree.dtype)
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
        spare, layout = (
            self._start(measures, centre) if mixing is None else self._mix(measures.tocsc(), mixing)
        )
        earlier, later = self._block(), self._block()
        blocks.apply_series(self.walk, self._series(1), spare, later, earlier)
        for level in count():
            earlier, later = later, earlier
            blocks.apply_series(self.walk, self._doubling(2**level), earlier, later, spare)
            yield Band(earlier, later, layout)

    def _series(self, t: int) -> np.ndarray:
        return power_series(t, self.walk.lowest, EXACT if self.exact else FAST)

    def _doubling(self, t: int) -> np.ndarray:
        if self.exact:
            return self._series(t)
        gain = _PACKED_GAIN if self.packed else _SINGLE_GAIN
        return doubling_series(t, self.walk.lowest, self.walk.likely_lowest, gain)

    def _power(self, block: np.ndarray, t: int) -> np.ndarray:
        out, spare = (blocks.new_block(len(block), block.dtype) for _ in range(2))
        return blocks.apply_series(self.walk, self._series(t), block, out, spare)

    def _block(self) -> np.ndarray:
        degree = self.walk.degree
        return blocks.new_block(len(degree), np.dtype(np.uint32) if self.packed else degree.dtype)

    def _layout(self, size: int, largest_mass: float) -> _Layout:
        assert size <= self.batch_size  # compiled loops check no bounds
        # A power of two changes no rounding, so a measure's result does not depend on the rest of its batch.
        exponent = np.frexp(largest_mass / float(self.walk.degree.min()))[1]
        return _Layout(self.walk.degree, size, 2.0**exponent / PEAK if self.packed else 1.0)

    def _start(
        self, measures: sparse.csr_array, centre: np.ndarray | None = None
    ) -> tuple[np.ndarray, _Layout]:
        offset = np.zeros_like(self.walk.degree) if centre is None else centre
        # A measure can list a cell many times.
        largest = max(np.abs(measures.data).max(initial=0) * np.diff(measures.indptr).max(), offset.max())
        block, layout = self._block(), self._layout(measures.shape[0], largest)
        blocks.fill(block, layout.unit, layout.degree, _arrays(measures), offset)
        return block, layout

    def _mix(self, measures: sparse.csc_array, mixing: np.ndarray) -> tuple[np.ndarray, _Layout]:
        weights = np.zeros((measures.shape[0], 2 * blocks.WORDS))
        weights[:, : len(mixing)] = mixing.T
        largest = np.abs(mixing).max() * np.abs(measures.data).max() * np.diff(measures.indptr).max()
        block, layout = self._block(), self._layout(len(mixing), largest)
        over_rows(blocks.mix, len(block), block, layout.unit, layout.degree, _arrays(measures), weights)
        return block, layout
