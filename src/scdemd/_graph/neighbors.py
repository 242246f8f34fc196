"""Nearest neighbours through k-means clusters and blocked matrix products.

A query enters every cluster that could hold a nearer point, which is exact. On large data it also skips
those whose centre is much further than its own cluster's; a pilot finds how much, for a set recall.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .._parallel import over_rows, ranges, thread_map
from .copies import Copies
from .kmeans import Clusters, closest, kmeans
from .scan import FAR, STRIDE, clearances, pack, scan
from .simd import aligned_empty

EXACT_UP_TO = 10_000
#: The part of the true neighbours that a larger search finds, as measured on `_PILOT` queries.
_RECALL, _PILOT = 0.975, 384
#: Queries in one piece of work. They are neighbours, so they share the clusters that they load.
_CHUNK = 1024
#: Entering a smaller cluster would cost more than scoring its points.
_LEAST_CLUSTER = 128


@dataclass(frozen=True)
class Neighbors:
    """Each query's nearest points, nearest first."""

    indices: np.ndarray
    distances: np.ndarray


class _Index:
    def __init__(self, x: np.ndarray, clusters: Clusters, searchable: np.ndarray) -> None:
        self.clusters = clusters
        labels = clusters.labels[searchable]
        sizes = np.bincount(labels, minlength=len(clusters.centres))
        padding = -sizes % STRIDE
        self.bounds = np.concatenate([[0], np.cumsum(sizes + padding)])
        self.members = np.insert(searchable[_by_cluster(labels)], np.repeat(np.cumsum(sizes), padding), -1)
        self.packed = aligned_empty((self.bounds[-1] // STRIDE, x.shape[1] + 2, STRIDE), np.float32)
        over_rows(pack, len(sizes), x, clusters.centres, self.bounds, self.members, self.packed, size=32)
        self.centres = np.column_stack([clusters.centres, -0.5 * np.square(clusters.centres).sum(axis=1)])
        gaps = cdist(clusters.centres, clusters.centres)
        self.inverse_gaps = np.divide(1, gaps, out=gaps, where=gaps > 0).astype(np.float32)

    def scores(self, queries: np.ndarray) -> np.ndarray:
        """Return `q . centre - |centre|^2 / 2`, as clusters by queries."""
        return self.centres @ np.column_stack([queries, np.ones(len(queries), np.float32)]).T

    def search(self, queries: np.ndarray, homes: np.ndarray, k: int, haste: float, chunk: int) -> Neighbors:
        result = Neighbors(np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32))
        order = _by_cluster(homes)

        def search_chunk(part: slice) -> None:
            rows = order[part]
            points = queries[rows]
            clearance = clearances(self.scores(points), own := homes[rows], self.inverse_gaps, haste)
            first, nearest = np.unique(own), np.argsort(clearance.sum(axis=1))
            found, squared = (
                aligned_empty((len(rows), k + -k % STRIDE), kind) for kind in (np.int32, np.float32)
            )
            found[:], squared[:] = 0, FAR
            layout = self.clusters.centres, self.bounds, self.members, self.packed
            scan(points, np.append(first, nearest), len(first), clearance, *layout, k, found, squared)
            result.indices[rows], result.distances[rows] = found[:, :k], np.sqrt(squared[:, :k].clip(0))

        thread_map(search_chunk, ranges(len(queries), chunk), progress="neighbours")
        return result

    def nearest(self, queries: np.ndarray, homes: np.ndarray, k: int, rng: np.random.Generator) -> Neighbors:
        haste = 0.0
        if len(self.clusters.labels) > EXACT_UP_TO and len(queries) > _PILOT:
            pilot = rng.choice(len(queries), _PILOT, replace=False)
            truth, scores = (
                self.search(queries[pilot], homes[pilot], k, 0.0, _PILOT // 4),
                self.scores(queries[pilot]).T,
            )
            leads = scores.max(axis=1, keepdims=True) - np.take_along_axis(
                scores, self.clusters.labels[truth.indices], 1
            )
            needed = np.quantile(
                leads / np.maximum(truth.distances[:, -1:].astype(float), 1e-15) ** 2, _RECALL
            )
            # Where nearly all neighbours share their query's cluster, the exact search costs no more.
            haste = 1 / needed if needed > 0 else 0.0
        return self.search(queries, homes, k, haste, _CHUNK)


def _by_cluster(labels: np.ndarray) -> np.ndarray:
    return np.argsort(labels.astype(np.uint16), kind="stable")  # 16 bits get a radix sort


def search_clusters(x: np.ndarray, rng: np.random.Generator) -> Clusters:
    """Return the k-means clusters through which `x` (float32, roughly centred) is searched."""
    return kmeans(x, max(1, min(int(len(x) ** 0.5), len(x) // _LEAST_CLUSTER)), rng)


def nearest_neighbors(
    x: np.ndarray, k: int, rng: np.random.Generator, clusters: Clusters | None = None
) -> Neighbors:
    """Find each point's `k` nearest other points (fewer if there are not that many).

    Of a run of identical points, only a few are among any point's neighbours.
    """
    clusters, copies = clusters or search_clusters(x, rng), Copies.among(x, k)
    searchable = np.flatnonzero(copies.stand_ins == np.arange(len(x))).astype(np.int32)
    k = min(k, len(searchable) - 1)
    found = _Index(x, clusters, searchable).nearest(x, clusters.labels, k + 1, rng)
    # A point is its own nearest, but for ties with its copies.
    late = np.flatnonzero(found.indices[:, 0] != np.arange(len(x)))
    rows = found.indices[late]
    found.indices[late] = np.where(rows == late[:, None], rows[:, :1], rows)
    copies.spread(np.arange(len(x))[:, None], found.indices[:, 1:], rng)
    return Neighbors(found.indices[:, 1:], found.distances[:, 1:])


def nearest_in(
    x: np.ndarray, queries: np.ndarray, k: int, rng: np.random.Generator, clusters: Clusters | None = None
) -> Neighbors:
    """Find each query's `k` nearest points of `x` (fewer if there are not that many)."""
    clusters = clusters or search_clusters(x, rng)
    index = _Index(x, clusters, np.arange(len(x), dtype=np.int32))
    return index.nearest(queries, closest(queries, clusters.centres), min(k, len(x)), rng)
