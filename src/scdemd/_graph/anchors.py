"""New cells on a frozen graph: each stands on its nearest cell."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._parallel import compiled
from .neighbors import nearest_in, search_clusters

if TYPE_CHECKING:
    from scipy import sparse

#: The graph's cells that show what is usual, and how many neighbours are searched for one of another sample.
_PROBES, _SEARCHED = 1000, 32
#: Identical cells have edges of no length, so all get this part of the mean length added.
_LEAST_EDGE = 0.1
#: This share of the graph's own cells would count as on the manifold, if their sample were new.
_ON_MANIFOLD = 0.99


@compiled
def _mean_edges(x: np.ndarray, indices: np.ndarray, indptr: np.ndarray, cells: np.ndarray) -> np.ndarray:
    out = np.zeros(len(cells))
    for at, cell in enumerate(cells):
        for other in indices[indptr[cell] : indptr[cell + 1]]:
            squared = np.float32(0)
            for axis in range(x.shape[1]):
                squared += (x[cell, axis] - x[other, axis]) ** 2
            out[at] += np.sqrt(squared) / (indptr[cell + 1] - indptr[cell])
    return out


def anchor(
    x: np.ndarray, graph: sparse.csr_array, owners: np.ndarray, queries: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's nearest cell of `x`, and whether it lies off the manifold.

    That is judged by the way to this cell over the mean length of the cell's edges, against the same
    ratio for the way from a cell of `x` to the nearest that has another sample as its owner.
    """
    clusters, probes = search_clusters(x, rng), rng.choice(len(x), min(len(x), _PROBES), replace=False)
    new, old = nearest_in(x, queries, 1, rng, clusters), nearest_in(x, x[probes], _SEARCHED, rng, clusters)
    foreign = owners[old.indices] != owners[probes, None]
    first = np.arange(len(probes)), np.where(foreign.any(axis=1), foreign.argmax(axis=1), -1)
    cells = np.concatenate([old.indices[first], new.indices[:, 0]])
    edges = _mean_edges(x, graph.indices, graph.indptr, cells)
    ratios = np.concatenate([old.distances[first], new.distances[:, 0]]) / (
        edges + _LEAST_EDGE * edges.mean() + 1e-20
    )
    return new.indices[:, 0], ratios[len(probes) :] > np.quantile(ratios[: len(probes)], _ON_MANIFOLD)
