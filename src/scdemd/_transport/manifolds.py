"""Manifold learning: coordinates for the points of a graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg

from .._graph import random_walk
from .graphs import Graph
from .paths import shortest_paths

ManifoldName = Literal["diffusion", "geodesic", "ltsa", "lle", "laplacian", "euclidean"]

#: Enough coordinates to tell the cell types of a tissue apart; later ones hardly add to a distance.
_N_COMPS = 20
#: The share of a neighbourhood's variance that its tangent plane must hold; the rest counts as noise.
_TANGENT_VARIANCE = 0.9
#: A gap between a graph's components counts as at most this much slower to cross than the slowest component.
_SLOWER = 8


@dataclass(frozen=True)
class Manifold:
    """A way to learn a manifold. `None` leaves the choice to the data."""

    name: ManifoldName
    n_neighbors: int = 15
    n_comps: int | None = None
    diffusion_time: float | None = None

    @property
    def power(self) -> int:
        """The order of the Wasserstein distance between samples."""
        return 1 if self.name in ("geodesic", "euclidean") else 2

    @property
    def keeps_lengths(self) -> bool:
        """Whether the learned coordinates are in the input's units."""
        return self.name not in ("diffusion", "laplacian")

    def coordinates(self, graph: Graph) -> np.ndarray:
        """Return the learned coordinates of the graph's points."""
        if self.name == "euclidean":
            return graph.points
        if self.name == "geodesic":
            return _isomap(graph, self.n_comps or _N_COMPS)
        if self.name == "diffusion":
            return _diffusion_map(graph, self.n_comps, self.diffusion_time)
        n_comps = self.n_comps or _intrinsic_dimension(graph)
        if self.name == "laplacian":
            return _spectrum(graph, n_comps, anisotropy=0)[1]
        return _locally_linear(graph, self.name, n_comps)


def _leading(matrix: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `n` largest eigenpairs, and never the last, which belongs to the constant."""
    values, vectors = linalg.eigh(matrix, subset_by_index=(max(1, len(matrix) - n), len(matrix) - 1))
    return values[::-1], vectors[:, ::-1]


def _spectrum(graph: Graph, n_comps: int, anisotropy: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the walk's leading eigenpairs but the constant one, of norm 1 under its stationary measure."""
    walk = random_walk(graph.affinities(), anisotropy, dtype=np.float64)
    root = np.sqrt(walk.degree / walk.degree.sum())[:, None]
    values, vectors = _leading(root * walk.matrix.toarray() / root.T - 2 * root * root.T, n_comps)
    return values, vectors / root


def _diffusion_map(graph: Graph, n_comps: int | None, time: float | None) -> np.ndarray:
    """Return the map at one time, or else the one whose squared distances are summed over all times."""
    n_bridges = min(graph.components.max(), _N_COMPS)  # each takes up an eigenvector
    values, vectors = _spectrum(graph, n_comps or _N_COMPS + n_bridges, anisotropy=1)
    values = np.abs(values).clip(max=1 - 1e-12)
    if time:
        return vectors * values**time
    # A bridge takes all but forever to cross. Unchecked, a small separate population would drown the rest.
    rates = 1 - values**2
    return vectors * values / np.sqrt(rates.clip(rates[: n_bridges + 1][-1] / _SLOWER))


def _isomap(graph: Graph, n_comps: int) -> np.ndarray:
    """Return the classical scaling of the shortest paths."""
    gram = -0.5 * np.square(shortest_paths(graph.edges, graph.lengths()), dtype=np.float64)
    gram -= gram.mean(axis=0)
    values, vectors = _leading(gram - gram.mean(axis=1, keepdims=True), n_comps)
    return vectors * np.sqrt(values.clip(0))


def _intrinsic_dimension(graph: Graph) -> int:
    """Return the number of directions that hold most of a typical neighbourhood's variance."""
    patches = graph.points[graph.neighbors.indices]
    variances = np.square(np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), compute_uv=False))
    held = np.median(variances.cumsum(axis=1), axis=0)
    return int(np.searchsorted(held, _TANGENT_VARIANCE * held[-1])) + 1


def _ltsa(points: np.ndarray, neighbors: np.ndarray, n_comps: int) -> np.ndarray:
    """Align the tangent planes of the points' neighbourhoods.

    In scikit-learn's version, a point that is nobody's neighbour is unconstrained and takes up a whole
    axis. Here it is tied to its neighbours' plane, and counts by the number of patches that it is in.
    """
    patches = np.column_stack([np.arange(len(points)), neighbors])
    offsets = points[patches] - points[neighbors].mean(axis=1, keepdims=True)
    planes = np.linalg.svd(offsets[:, 1:], full_matrices=False)[2][:, :n_comps]
    affine = np.linalg.qr(np.dstack([np.ones(patches.shape), offsets @ planes.mT]))[0]
    misfit = np.zeros((len(points), len(points)))
    np.add.at(
        misfit, (patches[:, :, None], patches[:, None, :]), np.eye(patches.shape[1]) - affine @ affine.mT
    )
    root = np.sqrt(np.bincount(patches.ravel()) / patches.size)[:, None]
    return _leading(-misfit / (patches.size * root * root.T) - 2 * root * root.T, n_comps)[1] / root


def _locally_linear(graph: Graph, name: str, n_comps: int) -> np.ndarray:
    """Return LTSA or LLE coordinates. They cannot relate a graph's components, so ISOMAP places those."""
    from sklearn.manifold import locally_linear_embedding

    k = graph.neighbors.indices.shape[1]
    n_comps = max(1, min(n_comps, graph.points.shape[1], k - 2))
    coords = _isomap(graph, n_comps)
    lengths = graph.lengths()
    for component in np.unique(graph.components):
        inside = graph.components == component
        if inside.sum() <= max(k, n_comps + 2):
            continue
        points, whitened = graph.points[inside].astype(np.float64), np.zeros_like(coords)
        whitened[inside] = (
            _ltsa(points, np.cumsum(inside)[graph.neighbors.indices[inside]] - 1, n_comps)
            if name == "ltsa"
            else locally_linear_embedding(points, n_neighbors=k, n_components=n_comps, eigen_solver="dense")[
                0
            ]
        )
        within = inside[graph.edges].all(axis=1)
        flat = whitened[inside] @ _stretch(
            np.diff(whitened[graph.edges[within]], axis=1)[:, 0], lengths[within]
        )
        centre = coords[inside].mean(axis=0)
        flat -= flat.mean(axis=0)
        coords[inside] = centre + flat @ linalg.orthogonal_procrustes(flat, coords[inside] - centre)[0]
    return coords


def _stretch(steps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the linear map that gives `steps` these lengths, by least squares on their squares."""
    n, dims = steps.shape
    products = (steps[:, :, None] * steps[:, None, :]).reshape(n, -1)
    metric = np.linalg.lstsq(products, np.square(lengths))[0].reshape(dims, dims)
    values, vectors = np.linalg.eigh(metric)
    return vectors * np.sqrt(values.clip(0))
