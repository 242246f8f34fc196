"""Samples as weighted points in a learned space, and the ground cost between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .._graph import kmeans
from .._parallel import ranges
from .graphs import kth_smallest, squared_distances
from .paths import shortest_paths
from .solvers import Points

if TYPE_CHECKING:
    from .space import Space

#: The most points on one side of a dense problem, which then takes about half a gigabyte.
MAX_LANDMARKS = 3000
#: With fewer, pooling changes the order of the distances.
_MIN_LANDMARKS = 300
#: The entries of all cost matrices together that count as a small job: some seconds of solving.
_BUDGET = 100_000_000
#: Cells of a sample at which the distance to its neighbours is measured.
_PROBES = 1024
#: The power of the part that is added. In few dimensions, flows between neighbouring bins pay it already.
_UNPAID = 1.15


@dataclass(frozen=True)
class Cloud(Points):
    """A sample's landmarks, each the mean of its cells in one bin."""

    #: For each landmark, the graph's node at its most central cell, if distances run along a graph.
    nodes: np.ndarray | None = None
    #: For each landmark, what its cells' scatter adds to a squared distance, if that matters.
    scatter: np.ndarray | None = None

    @classmethod
    def of(cls, space: Space, bins: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> Cloud:
        """Pool some weighted cells."""
        landmarks, coords = np.unique(bins[cells], return_inverse=True)[1], space.coords[cells]
        mass, is_pooled = np.bincount(landmarks, weights), landmarks.max() + 1 < len(cells)
        means = (
            pooled(coords, landmarks, weights) if is_pooled else coords[np.argsort(landmarks)].astype(float)
        )
        if space.graph is None and not (space.is_input and is_pooled):
            return cls(mass / mass.sum(), means)
        squared = np.square(coords - means[landmarks]).sum(axis=1)
        if space.graph is None:
            variances = np.bincount(landmarks, weights * squared) / mass
            return cls(mass / mass.sum(), means, scatter=_scatter(coords, landmarks, variances))
        by_centrality = np.argsort(squared, kind="stable")
        central = by_centrality[np.unique(landmarks[by_centrality], return_index=True)[1]]
        return cls(mass / mass.sum(), means, space.graph.nodes[cells[central]])


def _scatter(coords: np.ndarray, landmarks: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the part of each landmark's variance that a plan between cells would still pay for.

    Matched cells are about as far apart as neighbours within a sample, and two cells of a landmark are
    twice its variance apart. In many dimensions the two are nearly the same; in few, the part is small.
    A mean of `n` cells has kept `1 / n` of the variance already.
    """
    sizes = np.bincount(landmarks)
    variances, probes = variances * sizes / np.maximum(sizes - 1, 1), np.flatnonzero(sizes[landmarks] > 1)
    probes = probes[:: len(probes) // _PROBES + 1]
    nearest = [
        kth_smallest(squared_distances(coords[probes[rows]], coords), 1) for rows in ranges(len(probes), 32)
    ]
    part = np.concatenate(nearest).mean() / (2 * variances[landmarks[probes]].mean() + 1e-30)
    return variances * np.maximum(min(part, 1) ** _UNPAID - 1 / sizes, 0)


def landmarks_of(bins: np.ndarray, measure: sparse.csr_array) -> np.ndarray:
    """Return the landmark of each cell that a measure weighs."""
    return np.unique(bins[measure.indices], return_inverse=True)[1]


def pooled(values: np.ndarray, landmarks: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Return each landmark's weighted mean of its cells' values."""
    shares = mass / np.bincount(landmarks, mass)[landmarks]
    return sparse.csr_array((shares, (landmarks, np.arange(len(landmarks))))) @ values


def bin_cells(
    space: Space, measures: sparse.csr_array, n_plans: int, n_landmarks: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Return a bin for each cell: its own if no sample has more than `n_landmarks`, else a k-means cluster.

    All samples share the bins, so that two like samples are pooled alike.
    """
    n_landmarks = n_landmarks or int(np.clip(np.sqrt(_BUDGET / n_plans), _MIN_LANDMARKS, MAX_LANDMARKS))
    bins = np.arange(len(space.coords), dtype=np.int32)
    if np.diff(measures.indptr).max() <= n_landmarks:
        return bins
    weighed = np.bincount(measures.indices, minlength=len(bins)) > 0
    bins[weighed] = kmeans(space.coords[weighed], n_landmarks, rng).labels
    return bins


@dataclass(frozen=True)
class GroundCost:
    """The cost of moving mass: a power of the distance along `paths`, or of the straight one without them."""

    power: int
    paths: np.ndarray | None

    @classmethod
    def of(cls, space: Space, power: int) -> GroundCost:
        """Return the ground cost of a space."""
        return cls(
            power, None if space.graph is None else shortest_paths(space.graph.edges, space.graph.lengths)
        )

    def cost(self, source: Cloud, target: Cloud) -> np.ndarray:
        """Return the costs between two samples' landmarks."""
        if self.paths is not None:
            return self.paths[source.nodes][:, target.nodes].astype(np.float64) ** self.power
        squared = cdist(source.coords, target.coords, "sqeuclidean")
        if source.scatter is not None:
            squared += source.scatter[:, None]
        if target.scatter is not None:
            squared += target.scatter
        return squared if self.power == 2 else np.sqrt(squared, out=squared)
