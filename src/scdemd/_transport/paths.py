"""Shortest paths through a graph of a few thousand points at most."""

from __future__ import annotations

import numpy as np

from .._parallel import compiled, ranges, thread_map

#: Targets relaxed together: a few vector registers of float32.
_LANES = 64


@compiled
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


@compiled
def _adjacency(edges: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the undirected graph in CSR form, with the number of an edge as each entry's value."""
    numbers = np.zeros((n, n), np.int32)
    for number in range(len(edges)):
        numbers[edges[number, 0], edges[number, 1]] = numbers[edges[number, 1], edges[number, 0]] = number + 1
    indptr, indices, data = (
        np.zeros(n + 1, np.int32),
        np.empty(2 * len(edges), np.int32),
        np.empty(2 * len(edges), np.int32),
    )
    filled = 0
    for row in range(n):
        for column in range(n):
            if numbers[row, column]:
                indices[filled], data[filled] = column, numbers[row, column] - 1
                filled += 1
        indptr[row + 1] = filled
    return indptr, indices[:filled], data[:filled]


@compiled
def _breadth_first(indptr: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points in breadth-first order, and the component of each."""
    order, components = np.empty(len(indptr) - 1, np.int32), np.full(len(indptr) - 1, -1, np.int32)
    done = found = n_components = 0
    for root in range(len(order)):
        if components[root] < 0:
            order[found], components[root] = root, n_components
            found, n_components = found + 1, n_components + 1
        while done < found:
            for other in indices[indptr[order[done]] : indptr[order[done] + 1]]:
                if components[other] < 0:
                    order[found], components[other] = other, n_components - 1
                    found += 1
            done += 1
    return order, components


def components_of(edges: np.ndarray, n: int) -> np.ndarray:
    """Label the components. On graphs this small, scipy spends longer on its checks, and holds the GIL."""
    return _breadth_first(*_adjacency(edges.astype(np.int32, order="C"), n)[:2])[1]


def shortest_paths(edges: np.ndarray, lengths: np.ndarray, first: int = 0) -> np.ndarray:
    """Return the distances along a connected graph from all of its points to those from `first` on."""
    indptr, indices, numbers = _adjacency(edges.astype(np.int32, order="C"), int(edges.max()) + 1)
    # Sweeps in breadth-first order carry a distance across the whole graph at once.
    order = _breadth_first(indptr, indices)[0]
    layout = indptr, indices, lengths.astype(np.float32)[numbers], order
    targets = order[order >= first]
    paths = np.hstack(thread_map(lambda part: _relax(*layout, targets[part]), ranges(len(targets), _LANES)))
    return paths[:, np.argsort(targets)]
