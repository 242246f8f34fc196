"""Rough k-means: a few Lloyd steps on a subsample, which is all that the search and landmarks need."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._parallel import ranges, thread_map

#: Points per cluster that the centres are fitted on.
_TRAINING = 32


@dataclass(frozen=True)
class Clusters:
    """Points split by their closest centre. No cluster is empty."""

    centres: np.ndarray
    labels: np.ndarray


def closest(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the index of each point's closest centre."""
    weights = np.vstack([centres.T, -0.5 * np.einsum("ij,ij->i", centres, centres)])

    def block(rows: slice) -> np.ndarray:
        padded = np.ones((rows.stop - rows.start, len(weights)), x.dtype)
        padded[:, :-1] = x[rows]
        return (padded @ weights).argmax(axis=1).astype(np.int32)

    return np.concatenate(thread_map(block, ranges(len(x), 1024)))


def fit_centres(
    x: np.ndarray, n_clusters: int, rng: np.random.Generator, n_iter: int, per_cluster: int = _TRAINING
) -> np.ndarray:
    """Return at most `n_clusters` centres, fitted on so many points each."""
    train = x[rng.choice(len(x), min(len(x), per_cluster * n_clusters), replace=False)]
    centres = train[:n_clusters]
    for _ in range(n_iter):
        _, labels, sizes = np.unique(closest(train, centres), return_inverse=True, return_counts=True)
        means = sparse.csr_array((1 / sizes[labels], (labels, np.arange(len(train)))), dtype=x.dtype)
        centres = means @ train
    return centres


def kmeans(x: np.ndarray, n_clusters: int, rng: np.random.Generator, *, n_iter: int = 4) -> Clusters:
    """Split the points into at most `n_clusters` compact clusters."""
    centres = fit_centres(x, n_clusters, rng, n_iter)
    labels = closest(x, centres)
    used = np.bincount(labels, minlength=len(centres)) > 0
    return Clusters(centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels])
