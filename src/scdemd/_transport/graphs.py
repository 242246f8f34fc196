"""Connected graphs on a few thousand points at most."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._graph import Neighbors, gaussian_kernel, nearest_neighbors
from .paths import components_of

#: A link between batches is as strong as this quantile of the edges, so that a walk crosses it freely.
_LINK_QUANTILE = 0.9


@dataclass(frozen=True)
class Graph:
    """Each point's nearest neighbours, and the further edges that make one component of them."""

    points: np.ndarray
    neighbors: Neighbors
    #: Edges by two ends: the neighbours' row by row, then links between batches, then bridges.
    edges: np.ndarray
    #: The component that each point was in, before the components were bridged.
    components: np.ndarray

    def lengths(self) -> np.ndarray:
        """Return the length of each edge."""
        steps = self.points[self.edges[:, 0]] - self.points[self.edges[:, 1]]
        return np.sqrt(np.einsum("ij,ij->i", steps, steps))

    def affinities(self) -> sparse.csr_array:
        """Return the adaptive Gaussian kernel, with links as close neighbours and bridges as the farthest."""
        weights, further = gaussian_kernel(self.neighbors), self.edges[self.neighbors.indices.size :]
        is_link = self.components[further[:, 0]] == self.components[further[:, 1]]
        strengths = np.where(is_link, np.quantile(weights.data, _LINK_QUANTILE), weights.data.min())
        added = sparse.csr_array((strengths, tuple(further.T)), shape=weights.shape, dtype=np.float32)
        return weights.maximum(added.maximum(added.T))


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the squared distances between two sets of roughly centred points."""
    out = a @ (-2 * b.T)
    out += np.einsum("ij,ij->i", a, a)[:, None]
    out += np.einsum("ij,ij->i", b, b)
    return np.maximum(out, 0, out=out)


def kth_smallest(values: np.ndarray, k: int) -> np.ndarray:
    """Return each row's value of rank `k`, counted from 0, or its largest if the rows are shorter."""
    k = min(k, values.shape[1] - 1)
    return np.partition(values, k, axis=1)[:, k]


def _bridged(points: np.ndarray, neighbors: Neighbors, links: np.ndarray) -> Graph:
    """Grow the first component by the shortest edge to another, until none is left (Prim's algorithm)."""
    n, k = neighbors.indices.shape
    edges = [np.column_stack([np.repeat(np.arange(n), k), neighbors.indices.ravel()]), links]
    components = components_of(np.vstack(edges), n)
    gaps, ends = np.full(n, np.inf), np.zeros(n, int)
    joined, newest = np.zeros(n, bool), 0
    for _ in range(components.max()):
        members = np.flatnonzero(components == components[newest])
        joined[members] = True
        squared = squared_distances(points, points[members])
        ends = np.where(squared.min(axis=1) < gaps, members[squared.argmin(axis=1)], ends)
        gaps = np.where(joined, np.inf, np.minimum(gaps, squared.min(axis=1)))
        newest = int(gaps.argmin())
        edges.append(np.array([[newest, ends[newest]]]))
    return Graph(points, neighbors, np.vstack(edges), components)


def pooled_graph(points: np.ndarray, k: int, rng: np.random.Generator) -> Graph:
    """Link each point to its `k` nearest."""
    return _bridged(points, nearest_neighbors(points, k, rng), np.empty((0, 2), int))


def joined_graph(source: np.ndarray, target: np.ndarray, own: tuple[Neighbors, Neighbors]) -> Graph:
    """Keep the `own` neighbours within two sets of points, and link the sets by their mutual neighbours."""
    k = min(side.indices.shape[1] for side in own)
    neighbors = Neighbors(
        np.vstack([own[0].indices[:, :k], own[1].indices[:, :k] + len(source)]),
        np.vstack([side.distances[:, :k] for side in own]),
    )
    squared = squared_distances(source, target)
    mutual = squared <= np.minimum(kth_smallest(squared, k)[:, None], kth_smallest(squared.T, k))
    return _bridged(np.vstack([source, target]), neighbors, np.argwhere(mutual) + np.array([0, len(source)]))
