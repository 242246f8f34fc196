"""Cell counts as a confounder of distances.

A sample with fewer cells is noisier, and no correction of the distances makes it exchangeable with a
larger one. The shares have no such bias. Where there are only distances, and counts go with a variable,
a valid test needs subsamples of matched sizes, or the counts as covariates.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .permutations import PermutationTest, pvalues

if TYPE_CHECKING:
    from .design import Design

#: Counts are matched if they go with the variable at the first p-value, and until they pass the second.
_SUSPECT, _CLEAR = 0.05, 0.3


def count_covariates(counts: np.ndarray) -> np.ndarray:
    """Return columns that span the samples' noise, and its rank."""
    noise = np.sqrt(counts.min() / counts)
    return np.column_stack([noise, noise**2, np.searchsorted(np.sort(counts), counts) / len(counts)])


def _count_pval(design: Design, counts: np.ndarray, seed: int) -> float:
    """Test the samples' noise and its rank against the variable, and the noise against its leverage."""
    if not np.ptp(counts):
        return 1.0
    test = PermutationTest(design, 999, seed)
    columns = test.pool(count_covariates(counts))

    def statistics(bases: np.ndarray) -> np.ndarray:
        linear = np.square(bases @ columns[:, [0, 2]]).sum(axis=1)
        return np.column_stack([linear, np.square(bases).sum(axis=1) @ columns[:, 1]])

    return pvalues(test.run(statistics)).min()


def goes_with_counts(design: Design, counts: np.ndarray, seed: int) -> bool:
    """Tell whether the cell counts could bias a test of the variable."""
    return bool(_count_pval(design, counts, seed) <= _SUSPECT)


def _alike_in(strata: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Lower each count to the least that any stratum has at its quantile."""
    order, quantiles = np.argsort(counts, kind="stable"), np.empty(len(counts))
    members = [order[strata[order] == stratum] for stratum in np.unique(strata)]
    for rows in members:
        quantiles[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return np.min([counts[rows][(quantiles * len(rows)).astype(int)] for rows in members], axis=0)


def matched_counts(design: Design, counts: np.ndarray, seed: int) -> np.ndarray:
    """Return numbers of cells to draw that do not go with the variable, and keep as many as can be.

    Each category gets the same distribution of counts, as do ever finer ranges of a quantity.
    """
    values = np.unique(design.variable, axis=0, return_inverse=True)[1]
    ranks = np.searchsorted(np.sort(values), values) / len(values)
    is_quantity = design.variable.shape[1] == 1 and values.max() > 1
    for strata in [(ranks * n).astype(int) for n in (2, 3, 5, 8, 16)] if is_quantity else [values]:
        if _count_pval(design, matched := _alike_in(strata, counts), seed) > _CLEAR:
            return matched
    return np.full_like(counts, counts.min())


def subsample(measures: sparse.csr_array, counts: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Draw these numbers of cells from the samples."""
    chance, own = rng.random(measures.shape[1]), np.split(measures.indices, measures.indptr[1:-1])
    cells = np.concatenate(
        [np.sort(some[np.argsort(chance[some])[:n]]) for some, n in zip(own, counts, strict=True)]
    )
    indptr = np.cumsum([0, *counts], dtype=cells.dtype)
    return sparse.csr_array((np.repeat(1 / counts, counts), cells, indptr), measures.shape)


def sum_by_label(measures: sparse.csr_array, labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Return each sample's mass on the cells of each label. Cells labelled -1 count for none."""
    members = np.ones(len(labels)), labels + 1, np.arange(len(labels) + 1)
    return (measures @ sparse.csr_array(members, (len(labels), n_labels + 1))).toarray()[:, 1:]
