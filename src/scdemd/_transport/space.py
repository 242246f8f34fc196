"""One embedding of the pooled cells, and the ground distance in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._graph import kmeans, nearest_in
from .._parallel import compiled, over_rows
from .graphs import pooled_graph

if TYPE_CHECKING:
    from .manifolds import Manifold

#: Up to this many distinct cells, the manifold is learned on the cells; beyond, on k-means centres.
MAX_NODES = 2000
#: A cell between nodes is rebuilt from this many: about the dimension of a cell type.
_ANCHORS = 8
#: The ridge of those weights over the Gram matrix's trace, as in scikit-learn's LLE.
_RIDGE = 1e-3
#: Cells per node that k-means sees; more hardly move the centres.
_CELLS_PER_NODE = 16


@dataclass(frozen=True)
class GeodesicGraph:
    """A graph's edges and their lengths, and each cell's closest node."""

    edges: np.ndarray
    lengths: np.ndarray
    nodes: np.ndarray


@dataclass(frozen=True)
class Space:
    """Cells in learned coordinates."""

    coords: np.ndarray
    #: The component of the graph that each cell is in.
    components: np.ndarray | None = None
    #: Where distances run along the graph; without it, they are straight lines in `coords`.
    graph: GeodesicGraph | None = None
    #: Whether the coordinates are the input's, with all its noise. Learned ones are smooth.
    is_input: bool = False


@compiled
def _interpolate(
    start: int,
    stop: int,
    x: np.ndarray,
    points: np.ndarray,
    anchors: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Extend values from points to cells, by the affine weights that best rebuild a cell from its anchors."""
    k, d = anchors.shape[1], x.shape[1]
    offsets, gram, weights = np.empty((k, d), np.float32), np.empty((k, k)), np.empty(k)
    for cell in range(start, stop):
        trace = 0.0
        for i in range(k):
            for axis in range(d):
                offsets[i, axis] = points[anchors[cell, i], axis] - x[cell, axis]
            for j in range(i + 1):
                product = np.float32(0)
                for axis in range(d):
                    product += offsets[i, axis] * offsets[j, axis]
                gram[i, j] = gram[j, i] = product
            trace += gram[i, i]
        for i in range(k):
            gram[i, i], weights[i] = gram[i, i] + _RIDGE * trace + 1e-30, 1
        for pivot in range(k):  # Gauss-Jordan: a call to LAPACK costs more than solving 8 by 8
            for i in range(k):
                factor = gram[i, pivot] / gram[pivot, pivot] * (i != pivot)
                for j in range(pivot + 1, k):
                    gram[i, j] -= factor * gram[pivot, j]
                weights[i] -= factor * weights[pivot]
        for i in range(k):
            weights[i] /= gram[i, i]
        for i in range(k):
            share = np.float32(weights[i] / weights.sum())
            for axis in range(values.shape[1]):
                out[cell, axis] += share * values[anchors[cell, i], axis]


def learn_space(
    x: np.ndarray, manifold: Manifold, rng: np.random.Generator, max_nodes: int = MAX_NODES
) -> Space:
    """Learn the manifold of the cells `x`, which are float32 and roughly centred."""
    if manifold.name == "euclidean":
        return Space(x, is_input=True)
    if on_cells := len(x) <= max_nodes:
        points, nodes = np.unique(x, axis=0, return_inverse=True)
    else:
        points = kmeans(x[rng.permutation(len(x))[: _CELLS_PER_NODE * max_nodes]], max_nodes, rng).centres
        anchors = nearest_in(points, x, _ANCHORS, rng).indices
        nodes = anchors[:, 0]
    if len(points) == 1:
        return Space(x)
    graph = pooled_graph(points, manifold.n_neighbors, rng)
    values = np.ascontiguousarray(manifold.coordinates(graph), np.float32)
    if on_cells:
        coords = values[nodes]
    else:
        coords = np.zeros((len(x), values.shape[1]), np.float32)
        over_rows(_interpolate, len(x), x, points, anchors, values, coords)
    paths = GeodesicGraph(graph.edges.astype(np.int32), graph.lengths(), nodes.astype(np.int32))
    return Space(coords, graph.components[nodes], paths if manifold.name == "geodesic" else None)
