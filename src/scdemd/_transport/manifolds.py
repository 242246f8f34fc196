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
#: The diffusion map needs more, as the weights of its coordinates fall slowly in many dimensions.
_N_EIGENVECTORS = 40
#: The share of a neighbourhood's variance that its tangent plane must hold; the rest counts as noise.
_TANGENT_VARIANCE = 0.9
#: The ranks at which the growth of the walk's rates is measured: past the bottlenecks between cell types.
_WEYL_RANKS = 30, 90
#: It is followed back at this multiple of its square. In few dimensions, where a gap is plain to see, the
#: gap can then count several times as much as its length; in many, where gaps are chance, it cannot.
_OVERSHOOT = 1.5
#: With less, all rates would be near the floor, and the choice of the last eigenvector would matter.
_LEAST_GROWTH = 0.5


@dataclass(frozen=True)
class Manifold:
    """A way to learn a manifold. `None` leaves the choice to the data."""

    name: ManifoldName
    n_neighbors: int = 15
    n_comps: int | None = None
    diffusion_time: float | None = None
    #: The factor on the floor of the walk's rates. A lower one stresses gaps, whose lengths are unsteady.
    floor: float = 1.0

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
            return _diffusion_map(graph, self.n_comps, self.diffusion_time, self.floor)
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


def _least_rate(rates: np.ndarray) -> float:
    """Return the slowest rate of decay that the graph would have without its bottlenecks, roughly.

    By Weyl's law the k-th rate grows as `k ** (2 / dimension)`. That is fitted at ranks which no single edge
    sways, and followed back to the first.
    """
    high = len(rates)
    low = high * _WEYL_RANKS[0] // _WEYL_RANKS[1]
    if not low:
        return rates[0]
    growth = np.log(rates[high - 1] / rates[low - 1]) / np.log(high / low)
    return rates[low - 1] * low ** -max(_OVERSHOOT * min(growth, 2) ** 2, _LEAST_GROWTH)


def _diffusion_map(graph: Graph, n_comps: int | None, time: float | None, floor: float) -> np.ndarray:
    """Return the map at one time, or else the one whose squared distances are summed over all times."""
    n_bridges = graph.components.max()  # each takes up an eigenvector
    n_comps = n_comps or _N_EIGENVECTORS + min(n_bridges, _N_COMPS)
    # The law holds only for waves that span several points.
    n_rates = n_bridges + min(_WEYL_RANKS[1], len(graph.points) // 4 + 1)
    values, vectors = _spectrum(graph, n_comps if time else max(n_comps, n_rates), anisotropy=1)
    values = values.clip(max=1 - 1e-12)
    sizes, vectors = np.abs(values[:n_comps]), vectors[:, :n_comps]
    if time:
        return vectors * sizes**time
    # The time to cross a gap hangs on a few edges, which one cell or another seed changes many times over.
    least = floor * _least_rate(1 - values[min(n_bridges, len(values) - 1) : n_rates])
    return vectors * sizes / np.sqrt(np.maximum(1 - sizes, least) * (1 + sizes))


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
        if name == "ltsa":
            whitened[inside] = _ltsa(points, np.cumsum(inside)[graph.neighbors.indices[inside]] - 1, n_comps)
        else:
            whitened[inside], _ = locally_linear_embedding(
                points, n_neighbors=k, n_components=n_comps, eigen_solver="dense"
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
