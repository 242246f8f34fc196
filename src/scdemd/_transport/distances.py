"""Wasserstein distances between all pairs of samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.distance import squareform

from .._parallel import block_iter, ranges, thread_map
from .clouds import Cloud, GroundCost, bin_cells, landmarks_of
from .noise import corrected, sampling_noise
from .plans import between_cells, thinned
from .solvers import Gaussian, Solver
from .space import learn_space

if TYPE_CHECKING:
    from distributed import Client
    from scipy import sparse

    from .options import DistanceOptions
    from .space import Space

#: The work grows with the square of this; at the limit it takes hours.
MAX_SAMPLES = 2000
#: A dense problem takes about 60 bytes per entry, and those in flight stay within 4 GB.
_ENTRIES_IN_FLIGHT = 4e9 / 60


@dataclass(frozen=True)
class Comparison:
    """Samples in a learned space, and the way to transport one onto another."""

    space: Space
    bins: np.ndarray
    #: Samples by cells; each row sums to 1.
    measures: sparse.csr_array
    options: DistanceOptions

    def _summary(self, cells: np.ndarray, weights: np.ndarray) -> Cloud | Gaussian:
        if self.options.solver.name == "gaussian":
            return Gaussian.fit(self.space.coords[cells], weights / weights.sum(dtype=float))
        return Cloud.of(self.space, self.bins, cells, weights)

    def distances(self, rng: np.random.Generator, client: Client | None = None) -> np.ndarray:
        """Return the sample-by-sample distances."""
        n, bounds = self.measures.shape[0], self.measures.indptr[1:-1]
        members, weights = np.split(self.measures.indices, bounds), np.split(self.measures.data, bounds)
        ground, solver = GroundCost.of(self.space, self.options.manifold.power), self.options.solver
        shared = thread_map(lambda at: self._summary(members[at], weights[at]), range(n)), ground, solver
        pairs = np.column_stack(np.triu_indices(n, 1)).astype(np.int32)
        blocks = [pairs[rows] for rows in ranges(len(pairs), n // 2)]
        side = min(np.diff(self.measures.indptr).max(), self.bins[self.measures.indices].max() + 1)
        most = max(1, int(_ENTRIES_IN_FLIGHT / float(side) ** 2))
        solved = block_iter(_solve, shared, blocks, client=client, progress="pairs", max_threads=most)
        plain = np.concatenate(list(solved))
        if not self.options.debias:
            return squareform(plain)

        def between(first: np.ndarray, second: np.ndarray) -> float:
            parts = (self._summary(cells, np.ones(len(cells))) for cells in (first, second))
            # Sinkhorn's blur is no sampling noise, and its many small problems would converge slowly.
            return _distance(
                *parts, ground=ground, solver=Solver("exact") if solver.name == "sinkhorn" else solver
            )

        noise = sampling_noise(members, between, side, rng, max_threads=most)
        return squareform(corrected(plain, noise, pairs, np.diff(self.measures.indptr)))

    def plan(self, source: int, target: int) -> sparse.csr_array:
        """Return the plan between the cells that two samples weigh."""
        measures = self.measures[[source]], self.measures[[target]]
        clouds = [Cloud.of(self.space, self.bins, measure.indices, measure.data) for measure in measures]
        plan = self.options.solver.plan(
            clouds[0], clouds[1], GroundCost.of(self.space, self.options.manifold.power).cost(*clouds)
        )
        return between_cells(
            thinned(plan), *((landmarks_of(self.bins, side), side.data) for side in measures)
        )


def compare_samples(
    x: np.ndarray,
    measures: sparse.csr_array,
    options: DistanceOptions,
    rng: np.random.Generator,
    client: Client | None = None,
) -> tuple[Comparison, np.ndarray]:
    """Learn the manifold of the cells `x`, pool them, and return that with the distances of all pairs."""
    n, space = measures.shape[0], learn_space(x, options.manifold, rng)
    bins = bin_cells(space, measures, n * (n - 1) // 2, options.n_landmarks, rng)
    comparison = Comparison(space, bins, measures, options)
    return comparison, comparison.distances(rng, client)


def _distance(source: Any, target: Any, *, ground: GroundCost, solver: Solver) -> float:
    """Return the distance between two clouds, or between two Gaussians."""
    if solver.name == "gaussian":
        return source.distance(target)
    cost = ground.cost(source, target)
    return np.vdot(solver.plan(source, target, cost), cost) ** (1 / ground.power)


def _solve(shared: tuple[list, GroundCost, Solver], pairs: np.ndarray) -> np.ndarray:
    samples, ground, solver = shared
    return np.array([_distance(samples[i], samples[j], ground=ground, solver=solver) for i, j in pairs])
