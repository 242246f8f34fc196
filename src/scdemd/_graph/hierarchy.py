"""Nested groups of cells, from the graph alone.

Groups merge by average linkage, which keeps their sizes even and crosses a bottleneck last. Listing
the cells group by group puts neighbours side by side in memory.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._parallel import compiled, over_rows, ranges, thread_map

#: The part of the nodes that merge in one round. Those with the weakest links wait.
_MERGING = 0.75


@dataclass(frozen=True)
class Hierarchy:
    """An order of the cells in which each group, and each connected component, is a range.

    `groups` and `components` hold the bounds of those ranges.
    """

    order: np.ndarray
    groups: np.ndarray
    components: np.ndarray
    #: The weights between the groups, and each group's edges and self-loops in all.
    links: sparse.csr_array
    volume: np.ndarray

    def islands(self, least_stay: float) -> tuple[np.ndarray, np.ndarray]:
        """Merge groups while a walk passes from one to another within `least_stay` steps.

        Return each group's island, and the mean number of steps that a walk stays on each island.
        """
        graph, volume, labels = self.links, self.volume, np.arange(len(self.volume))
        while True:
            wide = graph.copy()
            wide.data *= wide.data * least_stay >= np.repeat(volume, np.diff(wide.indptr))
            partner, strength = _partners(wide, volume)
            if not strength.any():
                return labels, volume / graph.sum(axis=1).astype(float).clip(1e-30)
            merged = _join_strongest(partner, strength, _MERGING * np.count_nonzero(strength))
            graph, volume, labels = _contract(graph, merged), np.bincount(merged, volume), merged[labels]


@compiled
def _best_links(
    start: int,
    stop: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    inverse_volume: np.ndarray,
    partner: np.ndarray,
    strength: np.ndarray,
) -> None:
    for node in range(start, stop):
        best, chosen = 0.0, node
        for edge in range(indptr[node], indptr[node + 1]):
            score = np.float64(data[edge]) * inverse_volume[indices[edge]]
            if score > best:
                best, chosen = score, indices[edge]
        partner[node], strength[node] = chosen, best * inverse_volume[node]


@compiled
def _join(nodes: np.ndarray, partner: np.ndarray) -> np.ndarray:
    """Label the sets that arise when each of `nodes` joins its partner."""
    root = np.arange(len(partner))
    for node in nodes:
        other = partner[node]
        while root[other] != other:
            other = root[other]
        root[node] = other
    labels = np.full(len(root), -1, np.int32)
    count = 0
    for node in range(len(root)):
        top = node
        while root[top] != top:
            top = root[top]
        if labels[top] < 0:
            labels[top] = count
            count += 1
        labels[node] = labels[top]
    return labels


@compiled
def _merged_rows(
    members: np.ndarray,
    bounds: np.ndarray,
    labels: np.ndarray,
    n_groups: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum the edges that leave each of a range of groups."""
    size = 1
    for node in members[bounds[0] : bounds[-1]]:
        size += indptr[node + 1] - indptr[node]
    out_indptr = np.zeros(len(bounds), np.int32)
    out_indices, out_data = np.empty(size, np.int32), np.empty(size, np.float32)
    sums = np.zeros(n_groups, np.float32)
    used = 0
    for row in range(len(bounds) - 1):
        own = labels[members[bounds[row]]]
        sums[own] = 1  # never new, so never listed
        for node in members[bounds[row] : bounds[row + 1]]:
            for edge in range(indptr[node], indptr[node + 1]):
                other = labels[indices[edge]]
                out_indices[used] = other
                used += sums[other] == 0
                sums[other] += data[edge]
        for slot in range(out_indptr[row], used):
            out_data[slot] = sums[out_indices[slot]]
            sums[out_indices[slot]] = 0
        sums[own] = 0
        out_indptr[row + 1] = used
    return out_data[:used], out_indices[:used], out_indptr


def _members(labels: np.ndarray) -> sparse.csc_array:
    """Sort nodes by label in linear time: `indices` lists them, and `indptr` bounds each label."""
    rows = np.arange(len(labels) + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(len(labels), bool), labels, rows)).tocsc()


def _contract(graph: sparse.csr_array, labels: np.ndarray) -> sparse.csr_array:
    members = _members(labels)
    n_groups = members.shape[1]

    def block(rows: slice) -> sparse.csr_array:
        bounds = members.indptr[rows.start : rows.stop + 1]
        arrays = _merged_rows(
            members.indices, bounds, labels, n_groups, graph.indptr, graph.indices, graph.data
        )
        return sparse.csr_array(arrays, shape=(rows.stop - rows.start, n_groups))

    return sparse.vstack(thread_map(block, ranges(n_groups, max(1024, n_groups // 16 + 1))), format="csr")


def _partners(graph: sparse.csr_array, volume: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's closest by average linkage, and the strength of that link."""
    partner, strength = np.empty(len(volume), np.int32), np.empty(len(volume))
    over_rows(
        _best_links, len(volume), graph.indptr, graph.indices, graph.data, 1 / volume, partner, strength
    )
    return partner, strength


def _join_strongest(partner: np.ndarray, strength: np.ndarray, count: float) -> np.ndarray:
    count = int(np.ceil(count))
    return _join(np.argpartition(-strength, count - 1)[:count], partner)


def build_hierarchy(graph: sparse.csr_array, n_groups: int) -> Hierarchy:
    """Group the cells of a symmetric graph, so that at most `n_groups` groups have neighbours."""
    volume = graph.sum(axis=1).astype(np.float64) + 1e-30
    row_lengths = np.diff(graph.indptr)
    merges: list[np.ndarray] = []
    group_level = -1
    while True:
        partner, strength = _partners(graph, volume)
        n_linked = int(np.count_nonzero(strength))
        if group_level < 0 and n_linked <= n_groups:
            group_level, links, group_volume = len(merges), graph, volume
        if n_linked == 0:
            break
        n_merging = _MERGING * n_linked
        if group_level < 0:
            n_merging = min(n_merging, n_linked - n_groups + n_groups // 64)
        labels = _join_strongest(partner, strength, n_merging)
        merges.append(labels)
        graph, volume = _contract(graph, labels), np.bincount(labels, volume)

    # From the components down to the cells, place each node's children side by side.
    n = len(volume)
    order = group_order = np.arange(n, dtype=np.int32)
    components = groups = np.arange(n + 1, dtype=np.int32)
    for level in reversed(range(len(merges))):
        members = _members(np.argsort(order).astype(np.int32)[merges[level]])
        order, components = members.indices, members.indptr[components]
        groups = members.indptr[groups] if level < group_level else np.arange(len(order) + 1, dtype=np.int32)
        group_order = order if level == group_level else group_order
    # Rows of equal length side by side make the loops over their edges predictable.
    group_of = np.repeat(np.arange(len(groups) - 1, dtype=np.int32), np.diff(groups))
    by_length = _members(row_lengths[order]).indices
    order = order[by_length[_members(group_of[by_length]).indices]]
    links, volume = links[group_order][:, group_order], group_volume[group_order] + np.diff(groups)
    return Hierarchy(order, groups, components, links, volume)
