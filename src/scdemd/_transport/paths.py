"""Shortest paths through a graph of a few thousand points at most."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from .._parallel import kernel, ranges, thread_map

#: Targets relaxed together: a few vector registers of float32.
_LANES = 64


@kernel
def _relax(
    indptr: np.ndarray, indices: np.ndarray, lengths: np.ndarray, order: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Bellman-Ford for many targets at once, one per vector lane, which is far faster than Dijkstra's."""
    paths = np.full((len(order), _LANES), np.inf, np.float32)
    changed = np.zeros(len(order), np.bool_)
    for lane, target in enumerate(targets):
        paths[target, lane], changed[target] = 0, True
    while changed.any():
        for node in order:
            if changed[node]:
                changed[node], here = False, paths[node].copy()
                for edge in range(indptr[node], indptr[node + 1]):
                    there, length, gains = paths[indices[edge]], lengths[edge], np.int32(0)
                    for lane in range(_LANES):
                        onward = here[lane] + length
                        gains |= np.int32(onward < there[lane])
                        there[lane] = min(there[lane], onward)
                    changed[indices[edge]] |= gains != 0
        order = order[::-1].copy()
    return paths[:, : len(targets)]


def shortest_paths(edges: np.ndarray, lengths: np.ndarray, first: int = 0) -> np.ndarray:
    """Return the distances along a connected graph from all of its points to those from `first` on."""
    n = edges.max() + 1
    # No edge is listed twice in one direction.
    one_way = sparse.csr_array((np.arange(1, len(edges) + 1), tuple(edges.T.astype(np.int32))), shape=(n, n))
    graph = one_way.maximum(one_way.T)  # of edge numbers, since a length of zero would be dropped
    # Sweeps in breadth-first order carry a distance across the whole graph at once.
    order = reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int32)
    layout = graph.indptr, graph.indices, lengths.astype(np.float32)[graph.data - 1], order
    targets = order[order >= first]
    paths = np.hstack(thread_map(lambda part: _relax(*layout, targets[part]), ranges(len(targets), _LANES)))
    return paths[:, np.argsort(targets)]
