"""Affinities between cells: symmetric, non-negative, with an empty diagonal."""

from __future__ import annotations

import warnings

import numpy as np
from scipy import sparse

from .._parallel import n_threads, ranges, thread_map
from .copies import Copies
from .neighbors import Neighbors, nearest_neighbors

#: Along a single axis, more cells only make neighbourhoods narrower and the walk slower, with the square of
#: their number. So from `_LEVELS_FROM` cells the axis is rounded to this many equally filled levels.
_LEVELS, _LEVELS_FROM = 2048, 10_000
#: A wider range of paces would freeze outlying cells, and widen the spectrum that the series must cover.
_MOST_PACE = 3


def cell_graph(x: np.ndarray, k: int, kernel: str, rng: np.random.Generator) -> sparse.csr_array:
    """Return the graph that links each cell to about `k` others, under the "gauss" or the "decay" kernel."""
    if x.shape[1] == 1 and len(x) > _LEVELS_FROM:
        marks = np.sort(x[:, 0])[(np.arange(_LEVELS) * (len(x) / _LEVELS)).astype(int)]
        level = np.searchsorted(marks, x[:, 0], "right") - 1
        x = (np.bincount(level, x[:, 0]) / np.bincount(level).clip(1)).astype(np.float32)[level, None]
    return decay_kernel(x, k, rng) if kernel == "decay" else gaussian_kernel(nearest_neighbors(x, k, rng))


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

    def directed(rows: slice) -> sparse.csr_array:
        weights = half_pace[rows] * np.exp(-np.square(2 * neighbors.distances[rows] / reach[rows]))
        indptr = np.arange(0, weights.size + 1, k, dtype=np.int32)
        columns = neighbors.indices[rows].flatten()
        return sparse.csr_array((weights.ravel(), columns, indptr), shape=(len(weights), n)).sorted_indices()

    parts = ranges(n, 32768)
    blocks = thread_map(directed, parts)
    reverse = sparse.vstack(blocks, format="csr").T.tocsr()
    sums = thread_map(lambda at: blocks[at] + reverse[parts[at]], range(len(parts)))
    return sparse.vstack(sums, format="csr")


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
    """Return a graph with the types that the kernels are compiled for."""
    graph = graph.astype(np.float32, copy=False)
    graph.indices, graph.indptr = sparse.safely_cast_index_arrays(graph, np.int32)
    return graph
