"""What the usual methods keep of a sample: its mean, its quantiles, and its cells per cluster."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._parallel import ranges, thread_map

N_CLUSTERS = 30
QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
#: The clusters only have to tile the cells, so a hundred cells each and a few rounds will do.
_CELLS_FOR_KMEANS, _KMEANS_ROUNDS = 4000, 8
#: Quantiles of this many cells are within a percentile of those of all, and sorting is the main cost.
_CELLS_FOR_QUANTILES = 4096


@dataclass(frozen=True)
class Summaries:
    """One row per sample."""

    means: np.ndarray
    #: Samples by `QUANTILES` by axes.
    quantiles: np.ndarray
    #: Cells per cluster; with weights, the cluster's part of the weight times the number of cells.
    counts: np.ndarray


def _nearest_centre(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (x @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def rough_kmeans(x: np.ndarray) -> np.ndarray:
    """Return the centres of `N_CLUSTERS` clusters. Importing scikit-learn would take longer than this."""
    picked = np.random.default_rng(0).choice(len(x), min(len(x), _CELLS_FOR_KMEANS), replace=False)
    x = x[picked]
    centres = x[:N_CLUSTERS].copy()
    for _ in range(_KMEANS_ROUNDS):
        members = np.eye(len(centres), dtype=x.dtype)[_nearest_centre(x, centres)]
        sizes = members.sum(axis=0)[:, None]
        np.divide(members.T @ x, sizes, out=centres, where=sizes > 0)
    return centres


def _quantiles(x: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the quantiles of each axis. Large and weighted samples are resampled systematically."""
    if len(cells) > _CELLS_FOR_QUANTILES or np.ptp(weights):
        levels = (np.arange(_CELLS_FOR_QUANTILES) + 0.5) / _CELLS_FOR_QUANTILES
        cells = cells[np.searchsorted(np.cumsum(weights), levels)]
    # A vectorised sort of contiguous rows is several times faster than numpy.quantile.
    axes = np.ascontiguousarray(x[cells].T)
    axes.sort()
    below, part = np.divmod(QUANTILES * (len(cells) - 1), 1)
    below = below.astype(int)
    return (axes[:, below] * (1 - part) + axes[:, np.minimum(below + 1, len(cells) - 1)] * part).T


def summarize(x: np.ndarray, measures: sparse.csr_array, centres: np.ndarray) -> Summaries:
    """Summarise samples, given as rows of weights on the rows of `x` that sum to one."""
    n_samples, sizes = measures.shape[0], np.diff(measures.indptr)
    centres = centres.astype(x.dtype)
    cluster = np.concatenate(thread_map(lambda rows: _nearest_centre(x[rows], centres), ranges(len(x), 8192)))
    slots = np.repeat(np.arange(n_samples) * len(centres), sizes) + cluster[measures.indices]
    parts = np.bincount(slots, measures.data, n_samples * len(centres)).reshape(n_samples, -1)

    def quantiles_of(sample: int) -> np.ndarray:
        own = slice(*measures.indptr[sample : sample + 2])
        return _quantiles(x, measures.indices[own], measures.data[own])

    blocks = thread_map(
        lambda rows: [quantiles_of(sample) for sample in range(n_samples)[rows]], ranges(n_samples, 16)
    )
    return Summaries(measures.astype(x.dtype) @ x, np.concatenate(blocks), parts * sizes[:, None])
