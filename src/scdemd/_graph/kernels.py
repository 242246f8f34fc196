"""Affinities between cells: symmetric, non-negative, with an empty diagonal."""

from __future__ import annotations

import warnings

import numpy as np
from scipy import sparse

from .._parallel import compiled, n_threads, over_rows, ranges, thread_map
from .copies import Copies
from .neighbors import Neighbors, nearest_neighbors

#: Along a single axis, more cells only make neighbourhoods narrower and the walk slower, with the square of
#: their number. So from `_LEVELS_FROM` cells the axis is rounded to this many equally filled levels.
_LEVELS, _LEVELS_FROM = 2048, 10_000
#: A wider range of paces would freeze outlying cells, and widen the spectrum that the series must cover.
_MOST_PACE = 3


def cell_graph(x: np.ndarray, k: int, name: str, rng: np.random.Generator) -> sparse.csr_array:
    """Return the graph that links each cell to about `k` others, under the "gauss" or the "decay" kernel."""
    if x.shape[1] == 1 and len(x) > _LEVELS_FROM:
        marks = np.sort(x[:, 0])[(np.arange(_LEVELS) * (len(x) / _LEVELS)).astype(int)]
        level = np.searchsorted(marks, x[:, 0], "right") - 1
        x = (np.bincount(level, x[:, 0]) / np.bincount(level).clip(1)).astype(np.float32)[level, None]
    return decay_kernel(x, k, rng) if name == "decay" else gaussian_kernel(nearest_neighbors(x, k, rng))


@compiled
def _sort_rows(weights: np.ndarray, columns: np.ndarray) -> None:
    """Sort each row by its columns, which are distinct: an entry's place is the number of smaller ones."""
    old_weights, old_columns = weights.copy(), columns.copy()
    for row, own in enumerate(old_columns):
        for at, column in enumerate(own):
            place = 0
            for other in range(len(own)):
                place += own[other] < column
            weights[row, place], columns[row, place] = old_weights[row, at], column


@compiled
def _merge_rows(
    start: int,
    stop: int,
    both: tuple[np.ndarray, ...],
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> None:
    """Add sorted rows to those of a CSR matrix. With empty `data`, write their lengths to `indptr`."""
    weights, columns, other_data, other_indices, other_indptr = both
    k, beyond = columns.shape[1], len(columns)
    for row in range(start, stop):
        own, other, last, count = 0, other_indptr[row], other_indptr[row + 1], 0
        while own < k or other < last:
            a = columns[row, own] if own < k else beyond
            b = other_indices[other] if other < last else beyond
            if len(data):
                first, second = weights[row, min(own, k - 1)], other_data[min(other, len(other_data) - 1)]
                data[indptr[row] + count] = first * (a <= b) + second * (b <= a)
                indices[indptr[row] + count] = min(a, b)
            own, other, count = own + (a <= b), other + (b <= a), count + 1
        if not len(data):
            indptr[row + 1] = count


def gaussian_kernel(neighbors: Neighbors) -> sparse.csr_array:
    """Return the mean of `p exp(-d^2 / s^2)` and its transpose; `s` is half the way to the last neighbour.

    In many dimensions all neighbours are nearly that far, so the walk is slow there and its first
    scales resolve single neighbourhoods, where much of the clinical signal of real cohorts lies.
    The pace `p` is the median `s` over the cell's own, from 1/3 to 3. Without it, the long steps of
    sparse regions would make them look short.
    """
    n, k = neighbors.indices.shape
    reach = np.maximum(neighbors.distances[:, -1:], 1e-20)
    half_pace = np.clip(np.median(reach[:: n // 16384 + 1]) / reach, 1 / _MOST_PACE, _MOST_PACE) / 2

    weights, columns = np.empty((n, k), np.float32), np.empty((n, k), np.int32)

    def directed(rows: slice) -> None:
        weights[rows] = half_pace[rows] * np.exp(-np.square(2 * neighbors.distances[rows] / reach[rows]))
        columns[rows] = neighbors.indices[rows]
        _sort_rows(weights[rows], columns[rows])

    thread_map(directed, ranges(n, 4096))
    # scipy's sum with the transpose would hold the graph three times over, and run on one thread.
    reverse = sparse.csr_array(
        (weights.ravel(), columns.ravel(), np.arange(0, n * k + 1, k, dtype=np.int32)), (n, n)
    ).tocsc()
    both, indptr = (
        (weights, columns, reverse.data, reverse.indices, reverse.indptr),
        np.zeros(n + 1, np.int32),
    )
    over_rows(_merge_rows, n, both, np.empty(0, np.float32), np.empty(0, np.int32), indptr)
    np.cumsum(indptr, out=indptr)
    out = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.int32), indptr
    over_rows(_merge_rows, n, both, *out)
    return sparse.csr_array(out, (n, n))


def pad_graph(graph: sparse.csr_array, cells: np.ndarray) -> sparse.csr_array:
    """Renumber the graph of the cells in a mask as one of all cells, in which the others have no edges."""
    if cells.all():
        return graph
    indptr = graph.indptr[np.concatenate([[0], np.cumsum(cells)])]
    indices = np.flatnonzero(cells).astype(np.int32)[graph.indices]
    return sparse.csr_array((graph.data, indices, indptr), shape=(len(cells), len(cells)))


def subgraph(graph: sparse.csr_array, cells: np.ndarray) -> sparse.csr_array:
    """Return the graph of the cells in a mask."""
    return graph if cells.all() else compact(graph[cells][:, cells])


def decay_kernel(x: np.ndarray, k: int, rng: np.random.Generator) -> sparse.csr_array:
    """Return graphtools' alpha-decay kernel, whose bandwidth is the distance to the `k`-th neighbour."""
    import graphtools

    copies = Copies.among(x, k)
    found, stand_in = np.unique(copies.stand_ins, return_inverse=True)
    with warnings.catch_warnings():
        # It warns of identical cells, which are fine here: the diagonal that they upset is dropped.
        warnings.filterwarnings("ignore", "Detected zero distance")
        knn = min(max(k, copies.limit), len(found) - 2)
        graph = graphtools.Graph(x[found], knn=knn, decay=40, n_jobs=n_threads(), verbose=0)
        edges = symmetric(graph.K)[stand_in].tocoo()
    copies.spread(edges.row, targets := found[edges.col], rng)
    return symmetric(sparse.coo_array((edges.data, (edges.row, targets)), shape=(len(x), len(x))))


def symmetric(weights: sparse.sparray | sparse.spmatrix | np.ndarray) -> sparse.csr_array:
    """Return the mean of a graph and its transpose as float32, without self-loops or stored zeros."""
    graph = sparse.csr_array(weights, dtype=np.float32)
    graph = graph + graph.T.tocsr()
    graph.data /= 2
    if (loops := graph.diagonal()).any():
        graph = graph - sparse.diags_array(loops)
    graph.eliminate_zeros()
    return compact(graph)


def compact(graph: sparse.csr_array) -> sparse.csr_array:
    """Return a graph with the types that the loops are compiled for."""
    graph = graph.astype(np.float32, copy=False)
    graph.indices, graph.indptr = sparse.safely_cast_index_arrays(graph, np.int32)
    return graph
