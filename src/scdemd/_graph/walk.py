"""The random walk on a graph of cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from .._parallel import compiled, over_rows

#: A few Lanczos steps pay only on so many cells, and if the certain bound is below this.
_LANCZOS_FROM, _LOOSE = 10_000, -0.3
#: Their estimate can be this much too high.
_LANCZOS_MARGIN = 0.1
#: The diameter ignores this part of the cells, so that one sample's trail of outliers cannot double it.
_OUTLIERS = 0.005


def _rounded_down(bound: float) -> float:
    """Round a bound to twentieths, so that graphs share their cached series."""
    return float(np.floor(20 * bound)) / 20


@dataclass(frozen=True)
class Walk:
    """`P = diag(degree)^-1 M` with `M = Q^-a (W + I) Q^-a`, on cells in a chosen order.

    The walk is reversible, so one matrix serves both directions: `P^T mu = degree * P (mu / degree)`.
    """

    matrix: sparse.csr_array
    degree: np.ndarray
    #: Each original cell's row, or -1.
    position: np.ndarray
    #: No eigenvalue is lower.
    lowest: float
    #: The walk that this is a part of.
    whole: Walk | None = None

    def within(self, rows: np.ndarray) -> Walk:
        """Return the walk on these rows alone, which are its cells. Its eigenvalues keep their bounds."""
        matrix, position = self.matrix[rows][:, rows], np.arange(len(rows), dtype=np.int32)
        return Walk(matrix, self.degree[rows], position, self.lowest, self)

    @cached_property
    def likely_lowest(self) -> float:
        """A tighter bound from a few Lanczos steps, where those pay. It is not certain to hold."""
        if self.whole is not None:
            return self.whole.likely_lowest
        n = len(self.degree)
        if self.lowest >= _LOOSE or n < _LANCZOS_FROM:
            return self.lowest
        root = np.sqrt(self.degree)
        laplacian = LinearOperator((n, n), lambda v: v - root * (self.matrix @ (v / root)), dtype=root.dtype)
        start = np.random.default_rng(0).standard_normal(n, root.dtype)
        [largest] = eigsh(laplacian, 1, which="LA", v0=start, ncv=8, tol=0.2, return_eigenvectors=False)
        return max(self.lowest, _rounded_down(1 - _LANCZOS_MARGIN - largest))


@compiled
def _fill_rows(
    start: int,
    stop: int,
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    position: np.ndarray,
    scale: np.ndarray,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
    degree: np.ndarray,
) -> None:
    data, indices, indptr = graph
    out_data, out_indices, out_indptr = out
    for row in range(start, stop):
        first, last = out_indptr[row], out_indptr[row + 1]
        offset = indptr[order[row]] - first - 1
        out_indices[first] = row
        for slot in range(first + 1, last):
            out_indices[slot] = position[indices[slot + offset]]
        total = scale[row]
        for slot in range(first + 1, last):
            total += data[slot + offset] * scale[out_indices[slot]]
        inverse = 1 / total
        out_data[first] = scale[row] * inverse
        for slot in range(first + 1, last):
            out_data[slot] = data[slot + offset] * scale[out_indices[slot]] * inverse
        degree[row] = total * scale[row]


def _lowest_eigenvalue(matrix: sparse.csr_array) -> float:
    """Return a bound, from the most that `|I - P|` grows a positive vector (Collatz-Wielandt)."""
    staying = matrix.data[matrix.indptr[:-1]]
    vector = 1.01 - staying
    for _ in range(3):
        before, vector = vector, (1.01 - 2 * staying) * vector + matrix @ vector
    return float(np.clip(_rounded_down(1.01 - (vector / before).max()), -1, 0.5))


def random_walk(
    graph: sparse.csr_array, anisotropy: float, order: np.ndarray | None = None, dtype: type = np.float32
) -> Walk:
    """Return the walk on a symmetric graph, with rows in an order that may omit cells without edges."""
    order = np.arange(graph.shape[0], dtype=np.int32) if order is None else order
    n = len(order)
    position = np.full(graph.shape[0], -1, np.int32)
    position[order] = np.arange(n, dtype=np.int32)
    scale = (graph.sum(axis=1).astype(np.float64)[order] + 1) ** -anisotropy
    indptr = np.zeros(n + 1, np.int32)
    np.cumsum(np.diff(graph.indptr)[order] + 1, out=indptr[1:])
    out = np.empty(indptr[-1], dtype), np.empty(indptr[-1], np.int32), indptr
    degree: np.ndarray = np.empty(n, dtype)
    over_rows(_fill_rows, n, (graph.data, graph.indices, graph.indptr), order, position, scale, out, degree)
    matrix = sparse.csr_array(out, shape=(n, n))
    return Walk(matrix, degree, position, _lowest_eigenvalue(matrix))


@compiled
def _far_cell(indptr: np.ndarray, indices: np.ndarray, source: int) -> tuple[int, int]:
    """Return the cell that a breadth-first sweep reaches last but for outliers, and its hops."""
    seen = np.zeros(len(indptr), np.bool_)
    queue, hops = np.empty(len(indptr), np.int32), np.zeros(len(indptr), np.int32)
    queue[0], seen[source] = source, True
    at, end = 0, 1
    while at < end:
        for other in indices[indptr[queue[at]] : indptr[queue[at] + 1]]:
            if not seen[other]:
                seen[other], queue[end], hops[end] = True, other, hops[at] + 1
                end += 1
        at += 1
    last = int((1 - _OUTLIERS) * (end - 1))
    return queue[last], hops[last]


def diameter(walk: Walk, rows: slice) -> int:
    """Estimate, by two sweeps, the diameter in hops of the component that fills these rows."""
    matrix = walk.matrix
    start = rows.start + int(walk.degree[rows].argmin())
    end, _ = _far_cell(matrix.indptr, matrix.indices, start)
    # The outliers of a compact cloud lie one hop further.
    return _far_cell(matrix.indptr, matrix.indices, end)[1] + 1
