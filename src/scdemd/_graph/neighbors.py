"""Nearest neighbours by k-means lists and blocked matrix products.

A query enters every list whose dividing plane lies within a share (the reach) of its current
search radius. A reach of 1 is exact; on large data a pilot finds the reach that gives the recall.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .._parallel import over_rows, ranges, thread_map
from .copies import Copies
from .lists import Lists, closest, kmeans
from .scan import STRIDE, clearances, pack, scan

EXACT_UP_TO = 10_000
_RECALL = 0.975
_PILOT = 384
_CHUNK = 512


@dataclass(frozen=True)
class Neighbors:
    """Each query's nearest points, nearest first."""

    indices: np.ndarray
    distances: np.ndarray


class _Index:
    def __init__(self, x: np.ndarray, lists: Lists, searchable: np.ndarray) -> None:
        self.lists = lists
        labels = lists.labels[searchable]
        sizes = np.bincount(labels, minlength=len(lists.centres))
        padding = -sizes % STRIDE
        self.bounds = np.concatenate([[0], np.cumsum(sizes + padding)])
        self.filled = sizes > 0
        self.members = np.insert(searchable[_by_list(labels)], np.repeat(np.cumsum(sizes), padding), -1)
        self.packed = np.empty(self.bounds[-1] * (x.shape[1] + 2), np.float32)
        over_rows(pack, len(sizes), x, lists.centres, self.bounds, self.members, self.packed, size=32)
        gaps = cdist(lists.centres, lists.centres)
        self.inverse_gaps = np.divide(1, gaps, out=gaps, where=gaps > 0).astype(np.float32)

    def clearance(self, queries: np.ndarray, homes: np.ndarray, reach: float) -> np.ndarray:
        centres = self.lists.centres
        scores = queries @ centres.T
        scores -= 0.5 * np.einsum("ij,ij->i", centres, centres)
        return clearances(scores, homes, self.inverse_gaps, reach)

    def search(self, queries: np.ndarray, homes: np.ndarray, k: int, reach: float, chunk: int) -> Neighbors:
        result = Neighbors(np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32))
        order = _by_list(homes)

        def search_chunk(part: slice) -> None:
            rows = order[part]
            points = queries[rows]
            clearance = self.clearance(points, homes[rows], reach)
            # Home lists come first, so that the radius is tight before the others are judged.
            visits = np.lexsort((clearance[::8].sum(axis=0), clearance.min(axis=0) > 0))
            found = np.zeros((len(rows), k), np.int32)
            squared = np.full((len(rows), k), 1e30, np.float32)
            layout = self.lists.centres, self.bounds, self.members, self.packed
            scan(points, visits[self.filled[visits]], clearance.T, *layout, found, squared)
            result.indices[rows], result.distances[rows] = found, np.sqrt(np.maximum(squared, 0))

        thread_map(search_chunk, ranges(len(queries), chunk), progress="neighbours")
        return result

    def nearest(self, queries: np.ndarray, homes: np.ndarray, k: int, rng: np.random.Generator) -> Neighbors:
        reach = 1.0
        if len(self.lists.labels) > EXACT_UP_TO and len(queries) > _PILOT:
            pilot = rng.choice(len(queries), _PILOT, replace=False)
            truth = self.search(queries[pilot], homes[pilot], k, 1.0, _PILOT // 4)
            planes = self.clearance(queries[pilot], homes[pilot], 1.0)
            needed = np.sqrt(np.take_along_axis(planes, self.lists.labels[truth.indices], axis=1))
            needed /= np.maximum(truth.distances[:, -1:], 1e-20)
            reach = float(np.clip(np.quantile(needed, _RECALL), 0.02, 1))
        return self.search(queries, homes, k, reach, _CHUNK)


def _by_list(labels: np.ndarray) -> np.ndarray:
    return np.argsort(labels.astype(np.uint16), kind="stable")  # 16 bits get a radix sort


def make_lists(x: np.ndarray, rng: np.random.Generator) -> Lists:
    """Return the k-means lists through which `x` (float32, roughly centred) is searched."""
    return kmeans(x, max(1, min(int(len(x) ** 0.5), len(x) // 128)), rng)


def nearest_neighbors(
    x: np.ndarray, k: int, rng: np.random.Generator, lists: Lists | None = None
) -> Neighbors:
    """Find each point's `k` nearest other points (fewer if there are not that many).

    Of a run of identical points, only a few are among any point's neighbours.
    """
    lists, copies = lists or make_lists(x, rng), Copies.among(x, k)
    searchable = np.flatnonzero(copies.stand_ins == np.arange(len(x))).astype(np.int32)
    k = min(k, len(searchable) - 1)
    found = _Index(x, lists, searchable).nearest(x, lists.labels, k + 1, rng)
    # A point is its own nearest, but for ties with its copies.
    late = np.flatnonzero(found.indices[:, 0] != np.arange(len(x)))
    rows = found.indices[late]
    found.indices[late] = np.where(rows == late[:, None], rows[:, :1], rows)
    copies.spread(np.arange(len(x))[:, None], found.indices[:, 1:], rng)
    return Neighbors(found.indices[:, 1:], found.distances[:, 1:])


def nearest_in(
    x: np.ndarray, queries: np.ndarray, k: int, rng: np.random.Generator, lists: Lists | None = None
) -> Neighbors:
    """Find each query's `k` nearest points of `x` (fewer if there are not that many)."""
    lists = lists or make_lists(x, rng)
    index = _Index(x, lists, np.arange(len(x), dtype=np.int32))
    return index.nearest(queries, closest(queries, lists.centres), min(k, len(x)), rng)
