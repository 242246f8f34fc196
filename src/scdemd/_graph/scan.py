"""The inner loop of the neighbour search: a chunk of queries against the points that matter to it."""

from __future__ import annotations

import numpy as np

from .._parallel import compiled
from .panels import FAR, STRIDE, depths_behind, enter, gather

#: So many queries of one home repay a copy of the cluster's front, the points nearest to that home.
_WORTH_A_FRONT = 12
#: A front is sorted by depth into so many levels.
_LEVELS = 32


@compiled
def _by_level(depths: np.ndarray, deepest: float) -> tuple[np.ndarray, np.ndarray]:
    """Turn depths into levels. Return the places of those up to `deepest` by level, and each level's end."""
    kept, ends = np.empty(len(depths), np.uint32), np.zeros(_LEVELS + 1, np.uint32)
    n_kept, scale = 0, np.float32((_LEVELS - 0.5) / deepest)
    for at in range(len(depths)):
        depths[at] = max(depths[at] * scale, np.float32(0))
    for at in range(len(depths)):
        kept[np.uint32(n_kept)] = at
        n_kept += depths[at] < _LEVELS
    for at in range(n_kept):
        ends[np.uint32(depths[kept[at]]) + 1] += 1
    for level in range(_LEVELS):
        ends[level + 1] += ends[level]
    order = np.empty(n_kept, np.int64)
    for at in range(n_kept):
        own = np.uint32(depths[kept[at]])
        order[ends[own]] = kept[at]
        ends[own] += 1
    return order, ends


@compiled
def scan(
    queries: np.ndarray,
    homes: np.ndarray,
    visits: np.ndarray,
    n_homes: int,
    clearance: np.ndarray,
    index: tuple[np.ndarray, ...],
    slant: float,
    entry: float,
    nearest: tuple[int, np.ndarray, np.ndarray],
) -> None:
    """Keep each query's nearest points, sorted, in `nearest = (k, found, squared)`. The first `k` are right.

    A query reaches `slant` times its `k`-th distance along the line from its home's centre to another. It
    enters if the plane between them, at `clearance[cluster, query]`, lies within the share `entry` of that.
    The first `n_homes` visits are only for the queries at home there, so that their reach is short early.
    """
    (centres, bounds, members, packed), k, squared, n, most = index, nearest[0], nearest[2], len(queries), 0
    for at in visits:
        most = max(most, bounds[at + 1] - bounds[at])
    front = np.empty((most // STRIDE, packed.shape[1], STRIDE), np.float32), np.empty(most, np.int32)
    reach, depths = np.full(n, np.float32(FAR)), np.empty(max(n, most), np.float32)
    active, others, widths = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    for turn, at in enumerate(visits):
        n_active, centre, own, at_home = 0, centres[at], clearance[at], turn < n_homes
        for query in range(n):
            n_active += (own[query] < np.float32(entry) * reach[query]) & ((own[query] < 0) == at_home)
        if n_active == 0:
            continue
        n_active = first = n_others = 0
        for query in range(n):
            active[n_active] = query
            n_active += (own[query] < np.float32(entry) * reach[query]) & ((own[query] < 0) == at_home)
        start, stop = bounds[at], bounds[at + 1]
        cluster = packed[start // STRIDE : stop // STRIDE], members[start:stop]
        while first < n_active:
            home, last, deepest = homes[active[first]], first, np.float32(0)
            while last < n_active and homes[active[last]] == home:
                deepest, last = max(deepest, reach[active[last]] - own[active[last]]), last + 1
            run, first = active[first:last], last
            if at_home or len(run) < _WORTH_A_FRONT:
                for query in run:
                    others[n_others], n_others = query, n_others + 1
                continue
            depths_behind(cluster[0], centre, centres[home], depths)
            order, ends = _by_level(depths[: stop - start], deepest)
            gather(cluster, order, front)
            for place, query in enumerate(run):
                depths[place] = reach[query] - own[query]
            order, _ = _by_level(depths[: len(run)], deepest)
            for place, rank in enumerate(order):
                order[place], widths[place] = run[rank], (ends[int(depths[rank])] + STRIDE - 1) // STRIDE
            enter(queries, order, widths, centre, front, nearest)
        widths[:n_others] = len(cluster[0])
        enter(queries, others[:n_others], widths, centre, cluster, nearest)
        for query in active[:n_active]:
            reach[query] = np.float32(slant) * np.sqrt(max(squared[query, k - 1], np.float32(0)))


@compiled
def clearances(scores: np.ndarray, homes: np.ndarray, inverse_gaps: np.ndarray) -> np.ndarray:
    """Turn `scores[cluster, query] = q . centre - |centre|^2 / 2` into distances from planes.

    Each plane lies halfway between the cluster's centre and that of the query's home, which itself gets -1.
    """
    best = np.empty(len(homes), np.float32)
    for query, home in enumerate(homes):
        best[query] = scores[home, query]
    for at in range(len(scores)):
        own, gaps = scores[at], inverse_gaps[at]
        for query in range(len(own)):
            own[query] = max(best[query] - own[query], np.float32(0)) * gaps[np.uint32(homes[query])]
    for query, home in enumerate(homes):
        scores[home, query] = -1
    return scores
