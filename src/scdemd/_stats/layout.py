"""Maps and neighbours, from a matrix of distances."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh

from .._graph import Neighbors
from .broad import adjusted_products
from .design import span

#: A sample's kernel reaches at least to this neighbour, so that no pair of replicates is an island.
_WIDTH_NEIGHBORS = 5


@dataclass(frozen=True)
class Layout:
    """Samples on a map, and each axis's share of their total variance."""

    points: np.ndarray
    shares: np.ndarray
    mean_squares: np.ndarray

    def place(self, distances: np.ndarray) -> np.ndarray:
        """Return the places of new samples, from their distances to these (Gower's formula)."""
        lengths = np.maximum(np.square(self.points).sum(axis=0), 1e-300)
        return (self.mean_squares - distances**2) @ self.points / (2 * lengths)


def gower(distances: np.ndarray) -> np.ndarray:
    """Return the inner products of centred points that have these distances."""
    inner = -0.5 * distances**2
    inner -= inner.mean(axis=0)
    inner -= inner.mean(axis=1, keepdims=True)
    return inner


def _leading(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues, with vectors whose long tail points the positive way."""
    n = len(matrix)
    if n > max(500, 10 * k):
        values, vectors = eigsh(matrix, k, which="LA", v0=np.cos(np.arange(n)))
    else:
        values, vectors = linalg.eigh(matrix)
    vectors = vectors[:, ::-1][:, :k]
    return np.maximum(values[::-1][:k], 0), vectors * np.copysign(1, (vectors**3).sum(axis=0))


def without_covariates(distances: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return the distances between the samples' residuals on these columns (adjusted PCoA, Shi et al.)."""
    inner = adjusted_products(gower(distances), span(covariates - covariates.mean(axis=0)))
    return np.sqrt(np.maximum(np.add.outer(inner.diagonal(), inner.diagonal()) - (inner + inner.T), 0))


def diffusion_map(distances: np.ndarray, n_comps: int = 2) -> np.ndarray:
    """Return the diffusion components (Coifman and Lafon) after the constant one, free of density."""
    near = nearest_by_row(distances, max(_WIDTH_NEIGHBORS, len(distances) // 20)).distances[:, -1]
    widths = np.maximum(near, 1e-3 * distances.mean())
    # Heavier tails than a Gaussian's keep far groups joined, which would else each collapse to a point.
    affinities = np.exp(-2 * distances / np.sqrt(np.outer(widths, widths)))
    np.fill_diagonal(affinities, 0)
    density = affinities.sum(axis=1) + 1e-12
    affinities /= np.outer(density, density)
    root = np.sqrt(affinities.sum(axis=1) + 1e-300)
    trivial = root / np.linalg.norm(root)
    walk = affinities / np.outer(root, root) - 2 * np.outer(trivial, trivial)
    return _leading(walk, n_comps)[1] / trivial[:, None]


def classical_mds(distances: np.ndarray, n_comps: int = 2) -> Layout:
    """Return the leading principal coordinates."""
    n, inner = len(distances), gower(distances)
    values, vectors = _leading(inner, n_comps)
    values[values < 1e-12 * values[0]] = 0
    points = vectors * np.sqrt(values)
    # Distances that are not Euclidean can give the axes more than the total.
    total, missing = max(np.trace(inner), values.sum(), 1e-300), n_comps - len(values)
    mean_squares = np.einsum("ij,ij->i", distances, distances) / n
    return Layout(np.pad(points, ((0, 0), (0, missing))), np.pad(values / total, (0, missing)), mean_squares)


def nearest_by_row(distances: np.ndarray, k: int, *, skip_diagonal: bool = True) -> Neighbors:
    """Return the `k` smallest entries of each row, or as many as there are."""
    if skip_diagonal:
        distances = distances.copy()
        np.fill_diagonal(distances, np.inf)
    k = min(k, distances.shape[1] - skip_diagonal)
    found = np.sort(np.argpartition(distances, k - 1, axis=1)[:, :k], axis=1)
    ranks = np.argsort(np.take_along_axis(distances, found, axis=1), axis=1, kind="stable")
    found = np.take_along_axis(found, ranks, axis=1)
    return Neighbors(found, np.take_along_axis(distances, found, axis=1))


def sample_graph(neighbors: Neighbors, k: int) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return distances and connectivities as scanpy has them. UMAP expects the nearest to weigh 1."""
    n, indices, distances = len(neighbors.indices), neighbors.indices[:, :k], neighbors.distances[:, :k]

    def matrix(values: np.ndarray) -> sparse.csr_matrix:
        return sparse.csr_matrix((values.flatten(), indices.flatten(), k * np.arange(n + 1)), (n, n))

    excess = distances - distances[:, :1]
    weights = matrix(np.exp(-2 * excess / np.maximum(excess[:, -1:], 1e-300)))
    return matrix(distances), weights + weights.T - weights.multiply(weights.T)
