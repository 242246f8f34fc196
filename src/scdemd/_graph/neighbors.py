"""Nearest neighbours through k-means clusters and blocked matrix products.

Two points are at least as far apart as they are along the line between their clusters' centres, so a query
scores only those within its radius along that line, which is exact. In many dimensions the way to a neighbour
has little slant toward any one line. So on large data the search stops short; a pilot finds where, for a set
recall.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .._parallel import over_rows, thread_map
from .copies import Copies
from .kmeans import Clusters, closest, kmeans
from .panels import FAR, STRIDE, pack
from .scan import clearances, scan
from .simd import aligned_empty

EXACT_UP_TO = 10_000
#: The part of the true neighbours that a larger search reaches, as measured on `_PILOT` queries.
_RECALL, _PILOT = 0.98, 384
#: It then enters a cluster only within this share of its reach. Few points lie just behind a plane, so that
#: loses under 1% of the neighbours, and saves half of the entries.
_ENTRY = 0.75
#: Clusters per root of the number of points. More would shorten the scans, but cost as much to choose from.
_CLUSTERS = 0.7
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
        self.x, self.clusters = x, clusters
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

    def search(self, queries: np.ndarray, homes: np.ndarray, k: int, slant: float, chunk: int) -> Neighbors:
        result = Neighbors(np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32))
        order, entry = _by_cluster(homes), _ENTRY if slant < 1 else 1.0

        def search_chunk(part: slice) -> None:
            rows = order[part]
            points = queries[rows]
            clearance = clearances(self.scores(points), own := homes[rows], self.inverse_gaps)
            first, nearest = np.unique(own), np.argsort(clearance.sum(axis=1))
            found, squared = (
                aligned_empty((len(rows), k + -k % STRIDE), kind) for kind in (np.int32, np.float32)
            )
            found[:], squared[:] = 0, FAR
            layout = self.clusters.centres, self.bounds, self.members, self.packed
            visits = np.append(first, nearest)
            scan(points, own, visits, len(first), clearance, layout, slant, entry, (k, found, squared))
            result.indices[rows], result.distances[rows] = found[:, :k], np.sqrt(squared[:, :k].clip(0))

        # A home's queries stay together unless they fill several chunks, so that they share its fronts.
        cuts = np.arange(0, len(queries), chunk)
        starts = np.searchsorted(homes[order], homes[order[cuts]])
        bounds = np.union1d(np.where(cuts - starts < 2 * chunk, starts, cuts), len(queries))
        thread_map(search_chunk, list(map(slice, bounds[:-1], bounds[1:])), progress="neighbours")
        return result

    def nearest(self, queries: np.ndarray, homes: np.ndarray, k: int, rng: np.random.Generator) -> Neighbors:
        slant = 1.0
        if len(self.x) > EXACT_UP_TO and len(queries) > _PILOT:
            pilot = rng.choice(len(queries), _PILOT, replace=False)
            truth = self.search(queries[pilot], homes[pilot], k, slant, _PILOT // 4)
            centres, own, other = (
                self.clusters.centres,
                homes[pilot, None],
                self.clusters.labels[truth.indices],
            )
            along = np.vecdot(self.x[truth.indices] - queries[pilot, None], centres[other] - centres[own])
            slants = along * self.inverse_gaps[own, other] / np.maximum(truth.distances[:, -1:], 1e-15)
            # Where nearly all neighbours share their query's cluster, the exact search costs no more.
            slant = float(np.quantile(slants, _RECALL)) or slant
        return self.search(queries, homes, k, slant, _CHUNK)


def _by_cluster(labels: np.ndarray) -> np.ndarray:
    return np.argsort(labels.astype(np.uint16), kind="stable")  # 16 bits get a radix sort


def search_clusters(x: np.ndarray, rng: np.random.Generator) -> Clusters:
    """Return the k-means clusters through which `x` (float32, roughly centred) is searched."""
    return kmeans(x, max(1, min(int(_CLUSTERS * len(x) ** 0.5), len(x) // _LEAST_CLUSTER)), rng)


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
