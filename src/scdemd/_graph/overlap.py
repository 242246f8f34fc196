"""How far the samples share the graph."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._parallel import compiled, over_rows

#: A component that holds less than this part of what a sample's main one does holds only stray cells.
_STRAY = 0.1


@compiled
def _foreign_shares(
    start: int,
    stop: int,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    codes: np.ndarray,
    out: np.ndarray,
) -> None:
    for cell in range(start, stop):
        total = foreign = 0.0
        for edge in range(indptr[cell], indptr[cell + 1]):
            total += data[edge]
            foreign += data[edge] * (codes[indices[edge]] != codes[cell])
        out[cell] = foreign / total if total else 0


def mixing(graph: sparse.csr_array, measures: sparse.csr_array, codes: np.ndarray) -> np.ndarray:
    """Return the share of each sample's edge weight that leads to other samples, over the share by chance."""
    shares = np.empty(len(codes))
    over_rows(_foreign_shares, len(codes), graph.data, graph.indices, graph.indptr, codes, shares)
    sizes = np.bincount(codes + 1)[1:]
    own = sizes[codes[measures.indices[measures.indptr[:-1]]]]
    return (measures @ shares) * (sizes.sum() - 1) / (sizes.sum() - own)


def separate_sets(measures: sparse.csr_array, components: np.ndarray) -> np.ndarray:
    """Label the sets of samples that lie in different components of the graph, but for stray cells."""
    n = measures.shape[0]
    if not components.any():
        return np.zeros(n, int)
    shares = measures @ sparse.csr_array(
        (np.ones(len(components)), components, np.arange(len(components) + 1))
    )
    shares.data *= shares.data >= _STRAY * np.repeat(shares.max(axis=1).toarray(), np.diff(shares.indptr))
    shares.eliminate_zeros()
    sets = connected_components(sparse.block_array([[None, shares], [shares.T, None]]), directed=False)[1]
    return np.unique(sets[:n], return_inverse=True)[1]
