"""What the usual methods keep of a sample: its moments, its quantiles, and its cells per cluster."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse

from .._parallel import ranges, thread_map

N_CLUSTERS = 30
QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
#: The clusters only have to tile the cells, so a hundred cells each and a few rounds will do.
_CELLS_FOR_KMEANS, _KMEANS_ROUNDS = 4000, 8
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


def nearest_centre(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the centre that is nearest to each row."""
    return (x @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def rough_kmeans(x: np.ndarray) -> np.ndarray:
    """Return the centres of `N_CLUSTERS` clusters. Importing scikit-learn would take longer than this."""
    picked = np.random.default_rng(0).choice(len(x), min(len(x), _CELLS_FOR_KMEANS), replace=False)
    x = x[picked]
    centres = x[:N_CLUSTERS].copy()
    for _ in range(_KMEANS_ROUNDS):
        members = np.eye(len(centres), dtype=x.dtype)[nearest_centre(x, centres)]
        sizes = members.sum(axis=0)[:, None]
        np.divide(members.T @ x, sizes, out=centres, where=sizes > 0)
    return centres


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
    centres = centres.astype(x.dtype)
    cluster = np.concatenate(thread_map(lambda rows: nearest_centre(x[rows], centres), ranges(len(x), 8192)))
    slots = np.repeat(np.arange(n_samples) * len(centres), sizes) + cluster[measures.indices]
    parts = np.bincount(slots, measures.data, n_samples * len(centres)).reshape(n_samples, -1)

    def shapes(rows: slice) -> list[tuple[np.ndarray, ...]]:
        spans = (slice(*measures.indptr[sample : sample + 2]) for sample in range(n_samples)[rows])
        return [_shape(x, measures.indices[own], measures.data[own]) for own in spans]

    found = chain.from_iterable(thread_map(shapes, ranges(n_samples, 16)))
    spreads, correlations, quantiles = map(np.array, zip(*found, strict=True))
    return Summaries(measures.astype(x.dtype) @ x, spreads, correlations, quantiles, parts * sizes[:, None])
