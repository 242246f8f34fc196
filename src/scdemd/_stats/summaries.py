"""What the usual methods keep of a sample: its moments, its quantiles, and its cells per cluster."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse

from .._graph import closest, fit_centres
from .._parallel import ranges, thread_map

N_CLUSTERS = 30
QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
#: The clusters only have to tile the cells, so a hundred cells each and a few rounds will do.
_CELLS_PER_CLUSTER, _KMEANS_ROUNDS = 128, 8
#: Quantiles of this many cells are within a percentile of those of all, and sorting is the main cost.
_CELLS_FOR_SHAPE = 4096
#: Correlations grow with the square of the axes. This many hold a cytometry panel, or the leading PCs.
_CORRELATED_AXES = 40


@dataclass(frozen=True)
class Summaries:
    """One row per sample."""

    means: np.ndarray
    #: The standard deviation along each axis.
    spreads: np.ndarray
    #: Between the leading axes: the lower triangle with its diagonal, row by row.
    correlations: np.ndarray
    #: Samples by `QUANTILES` by axes.
    quantiles: np.ndarray
    #: Cells per cluster; with weights, the cluster's part of the weight times the number of cells.
    counts: np.ndarray


def cluster_centres(x: np.ndarray) -> np.ndarray:
    """Return the centres of the clusters in which cells are counted."""
    return fit_centres(x, N_CLUSTERS, np.random.default_rng(0), _KMEANS_ROUNDS, _CELLS_PER_CLUSTER)


def _quantiles(block: np.ndarray) -> np.ndarray:
    # A vectorised sort of contiguous rows is several times faster than numpy.quantile.
    axes = block.T.copy()
    axes.sort()
    below, part = np.divmod(QUANTILES * (len(block) - 1), 1)
    below = below.astype(int)
    return (axes[:, below] * (1 - part) + axes[:, np.minimum(below + 1, len(block) - 1)] * part).T


def _shape(x: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a sample's spreads, correlations and quantiles. A large or weighted one is resampled evenly."""
    if len(cells) > _CELLS_FOR_SHAPE or np.ptp(weights):
        levels = (np.arange(_CELLS_FOR_SHAPE) + 0.5) / _CELLS_FOR_SHAPE
        cells = cells[np.searchsorted(np.cumsum(weights), levels)]
    block = x[cells]
    centred = block - block[0]  # so that a constant axis has no spread, whatever the rounding
    centred -= centred.mean(axis=0)
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(block))
    unit = (centred / np.where(spreads > 0, spreads, 1))[:, :_CORRELATED_AXES]
    return spreads, (unit.T @ unit)[np.tri(unit.shape[1], dtype=bool)] / len(block), _quantiles(block)


def summarize(x: np.ndarray, measures: sparse.csr_array, centres: np.ndarray) -> Summaries:
    """Summarise samples, given as rows of weights on the rows of `x` that sum to one."""
    n_samples, sizes = measures.shape[0], np.diff(measures.indptr)
    cluster = closest(x, centres.astype(x.dtype))
    slots = np.repeat(np.arange(n_samples) * len(centres), sizes) + cluster[measures.indices]
    parts = np.bincount(slots, measures.data, n_samples * len(centres)).reshape(n_samples, -1)

    def shapes(rows: slice) -> list[tuple[np.ndarray, ...]]:
        spans = (slice(*measures.indptr[sample : sample + 2]) for sample in range(n_samples)[rows])
        return [_shape(x, measures.indices[own], measures.data[own]) for own in spans]

    found = chain.from_iterable(thread_map(shapes, ranges(n_samples, 16)))
    spreads, correlations, quantiles = map(np.array, zip(*found, strict=True))
    return Summaries(measures.astype(x.dtype) @ x, spreads, correlations, quantiles, parts * sizes[:, None])
