"""New cells' sequencing depth against the reference's, and what it does to their coordinates.

Equal totals do not make up for depth. A shallow cell has more zeros and a lower mean logarithm, so a whole
sample drifts off its place. A deeper sample is therefore thinned to the reference's depth. For a shallower
one, cells of the reference are thinned, and the drift that they show is undone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy

from .recipe_counts import per_entry, with_data

if TYPE_CHECKING:
    from collections.abc import Callable

    from .recipe import Examples

#: Cell types differ in size, so a new cell is compared with the like of it, among so many clusters.
_N_CLUSTERS = 8
#: A cluster's profile leans on that of all cells as if it had so many more.
_PRIOR_CELLS = 2
#: What is zero counts as this share of the mean, so that it has a logarithm.
_FLOOR = 1e-3
#: A sample this near the depths of the reference's own is left as it is, as they were.
_SAME_DEPTH = 1.15
#: Those depths come from a few cells each, and may be off by so many standard errors.
_ERRORS = 2.5
#: Depths are rounded to so many steps per doubling, so that samples share the work.
_STEPS = 8
#: Each of the reference's cells is thinned so many times.
_DRAWS = 3


def _log(sums: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(sums, _FLOOR * sums.mean() + 1e-30))


@dataclass(frozen=True)
class Clusters:
    """Rough cell types of the reference's example cells."""

    examples: Examples
    log_profiles: np.ndarray
    #: Clusters by example cells, with rows that sum to one.
    members: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, examples: Examples, coordinates: np.ndarray) -> Clusters:
        """Cluster the example cells, which lie at these coordinates."""
        values, tree = examples.values, hierarchy.ward(coordinates)
        used, fitted = np.unique(hierarchy.fcluster(tree, _N_CLUSTERS, "maxclust"), return_inverse=True)
        one_hot = np.eye(len(used))
        sums = one_hot[fitted].T @ values + _PRIOR_CELLS * values.mean(axis=0)
        sums += _FLOOR * sums.mean()
        totals, own = sums.sum(axis=1), per_entry(values, fitted)
        log_profiles = np.log(sums / totals[:, None], dtype=np.float32)

        # To be assigned as a new cell would be, an example must not count in its own cluster's profile.
        others = sums[own, values.indices] - values.data
        others = others / per_entry(values, totals[fitted] - values.sum(axis=1))
        scores = values @ log_profiles.T
        scores[np.arange(len(fitted)), fitted] = with_data(values, values.data * np.log(others)).sum(axis=1)
        labels = scores.argmax(axis=1)
        members = (one_hot[labels] + _FLOOR * one_hot[fitted]).T
        return cls(examples, log_profiles, members / members.sum(axis=1, keepdims=True), labels)

    def assign(self, values: sparse.csr_array) -> Assignment:
        """Put each cell in its likeliest cluster under multinomial counts, which depth does not change."""
        return Assignment(self, (values @ self.log_profiles.T).argmax(axis=1))


@dataclass(frozen=True)
class Assignment:
    """Cells, each to be compared with the reference's cells of its cluster."""

    clusters: Clusters
    labels: np.ndarray

    def _typical_log(self, per_example: np.ndarray) -> np.ndarray:
        """Return, for each cell, the median logarithm of a number over its cluster's examples."""
        logs, members = _log(per_example), self.clusters.members
        medians = [np.quantile(logs, 0.5, weights=row, method="inverted_cdf") for row in members]
        return np.array(medians)[self.labels]

    def typical_sums(self) -> np.ndarray:
        """Return, for each cell, the sum over the features that its cluster's examples have."""
        return np.exp(self._typical_log(self.clusters.examples.values.sum(axis=1)))

    def expected_detections(self, values: sparse.csr_array, members: sparse.csr_array) -> np.ndarray:
        """Return, as samples by features, how many cells should show a feature. Shallow cells show fewer."""
        rates, n = self.clusters.members @ (self.clusters.examples.values != 0), len(self.labels)
        richness = np.minimum(np.diff(values.indptr) / np.maximum(rates.sum(axis=1), 1)[self.labels], 1)
        in_cluster = sparse.csr_array((richness, self.labels, np.arange(n + 1)), (n, len(rates)))
        return (members @ in_cluster).toarray() @ rates

    def relative_depths(
        self, depths: np.ndarray, measures: sparse.csr_array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's depth over the reference's, and the one to correct for: 1 within its range."""
        examples = self.clusters.examples
        known = examples.values.sum(axis=1) / examples.units
        new = measures @ (_log(depths) - self._typical_log(known))
        _, owners, sizes = np.unique(examples.samples, return_inverse=True, return_counts=True)
        ratios = _log(known) - Assignment(self.clusters, self.clusters.labels)._typical_log(known)
        old = np.bincount(owners, ratios) / sizes
        margins = np.maximum(np.log(_SAME_DEPTH), _ERRORS * (ratios - old[owners]).std() / np.sqrt(sizes))
        usual = (new > (old - margins).min()) & (new < (old + margins).max())
        return np.exp(new), np.where(usual, 1, 2 ** (np.round(_STEPS * new / np.log(2)) / _STEPS))


@dataclass(frozen=True)
class Depth:
    """Places cells as if they had the reference's depth."""

    examples: Examples
    #: The way from values without a logarithm to coordinates.
    place: Callable[[sparse.csr_array], np.ndarray]
    normalized: bool
    rng: np.random.Generator

    def _thinned(self, values: sparse.csr_array, units: np.ndarray, kept: np.ndarray) -> sparse.csr_array:
        """Keep each count with its cell's chance. Cells that are normalised keep their total."""
        units, kept = per_entry(values, units), per_entry(values, kept)
        counts = self.rng.binomial(np.rint(values.data / units).astype(np.int64), kept)
        data = counts * units / (kept if self.normalized else 1)
        return with_data(values, np.where(kept < 1, data, values.data).astype(np.float32))

    def _deepened(self, coordinates: np.ndarray, depth: float) -> np.ndarray:
        """Apply the map that gives the reference's cells, thinned to `depth`, their mean and spread back."""
        values, units = self.examples.values, self.examples.units
        draws = [self._thinned(values, units, np.full(len(units), depth)) for _ in range(_DRAWS)]
        deep, shallow = self.place(values), self.place(sparse.vstack(draws, format="csr"))
        stretch = deep.std(axis=0) / np.maximum(shallow.std(axis=0), 1e-30)
        return (coordinates - shallow.mean(axis=0)) * stretch + deep.mean(axis=0)

    def coordinates(self, values: sparse.csr_array, units: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Place cells whose samples have these depths over the reference's."""
        if depths.max() > 1:
            values = self._thinned(values, units, np.minimum(1 / depths, 1))
        out = self.place(values)
        for depth in np.unique(depths[depths < 1]):
            out[depths == depth] = self._deepened(out[depths == depth], depth)
        return out
