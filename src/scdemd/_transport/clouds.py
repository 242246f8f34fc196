"""Samples as weighted points in a learned space, and the ground cost between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .._graph import kmeans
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


@dataclass(frozen=True)
class Cloud(Points):
    """A sample's landmarks, each the mean of its cells in one bin."""

    #: For each landmark, the graph's node at its most central cell, if distances run along a graph.
    nodes: np.ndarray | None = None

    @classmethod
    def of(cls, space: Space, bins: np.ndarray, measure: sparse.csr_array) -> Cloud:
        """Pool a measure, which is one row of masses on the cells."""
        landmarks, coords = landmarks_of(bins, measure), space.coords[measure.indices]
        mass = np.bincount(landmarks, measure.data)
        means = pooled(coords, landmarks, measure.data)
        if space.graph is None:
            return cls(mass / mass.sum(), means)
        by_centrality = np.argsort(np.square(coords - means[landmarks]).sum(axis=1), kind="stable")
        central = by_centrality[np.unique(landmarks[by_centrality], return_index=True)[1]]
        return cls(mass / mass.sum(), means, space.graph.nodes[measure.indices[central]])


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
        if self.paths is None:
            return cdist(source.coords, target.coords, "euclidean" if self.power == 1 else "sqeuclidean")
        return self.paths[source.nodes][:, target.nodes].astype(np.float64) ** self.power
