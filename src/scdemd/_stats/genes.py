"""Which genes go with a variable, from each sample's mean expression within a cell type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import compiled, thread_map
from .cell_types import MIN_CELLS, usable_counts
from .regression import Columns, Regression

if TYPE_CHECKING:
    from .permutations import PermutationTest

#: A gene is tested in a type if at least this many samples express it there.
_MIN_EXPRESSING = 3
#: The samples' weights come from this many genes, the most widely expressed: a rare one is mostly zeros,
#: whatever the number of cells.
_WEIGHTING_GENES = 512
#: All genes share one null distribution, which is taken from about this many, spread over all types.
_NULL_GENES = 16384


@compiled
def _add_rows(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    for row, group in enumerate(groups):
        if group >= 0:
            total = sums[group]
            for entry in range(indptr[row], indptr[row + 1]):
                total[indices[entry]] += data[entry]


def add_by_group(block: np.ndarray | sparse.csr_array, groups: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of a block to its group's row of `sums`. Rows of group -1 are left out."""
    if isinstance(block, np.ndarray):
        rows = np.flatnonzero(groups >= 0)
        present, at = np.unique(groups[rows], return_inverse=True)
        members = sparse.csr_array((np.ones(len(rows), np.float32), (at, rows)), (len(present), len(groups)))
        sums[present] += members @ block
    else:
        _add_rows(block.data.astype(np.float32, copy=False), block.indices, block.indptr, groups, sums)


@dataclass(frozen=True)
class GeneTests:
    """Types by genes: the change in mean expression, its t-statistic and its false discovery rate."""

    effect: np.ndarray
    score: np.ndarray
    qval: np.ndarray


def _t_statistics(fit: Regression, columns: Columns, stack: np.ndarray) -> np.ndarray:
    products, precisions = fit.project(stack, columns)
    return products[:, 0] * np.sqrt(precisions)


def gene_tests(
    means: np.ndarray, variances: np.ndarray, counts: np.ndarray, test: PermutationTest
) -> GeneTests:
    """Test `means` (types by samples by genes) of `counts` cells with these `variances`. NaN is untested."""
    effect, score, qval = np.full((3, len(means), means.shape[2]), np.nan, np.float32)
    stride = effect.size // _NULL_GENES + 1

    def regress(kind: int) -> tuple[Regression, Columns] | None:
        if (pooled := usable_counts(counts[kind], test)) is None:
            return None
        present = counts[kind] >= MIN_CELLS
        # After scaling, "not expressed" is a gene's lowest value and no longer zero.
        own = means[kind][present]
        low, high = own.min(axis=0), own.max(axis=0)
        rounding = 1e-4 * np.maximum(np.abs(low), np.abs(high))
        expressing = np.count_nonzero(own > low + rounding, axis=0)
        genes = np.flatnonzero(expressing >= min(_MIN_EXPRESSING, len(own) // 2))
        if not len(genes):
            return None
        values = test.pool(means[kind][:, genes], present)
        widest = np.argsort(-expressing[genes], kind="stable")[:_WEIGHTING_GENES]
        # Hundreds of genes tell the scatter well, and within a type it follows the counts closely.
        fit = Regression.as_needed(test.units, values[:, widest], pooled, always=True)
        columns = Columns.of(fit, values)
        products, t = (
            fit.direction @ columns.residuals,
            _t_statistics(fit, columns, test.units.basis.T[None])[0],
        )
        # A gene that small samples all miss has no variance among them, so its error is raised to that of
        # sampling the cells. The permutations' is not: they mix the sizes, and so are less skewed already.
        sampling = np.square(fit.direction * fit.root) @ (1 / pooled.clip(1)) * variances[kind, genes]
        most = np.abs(products) / np.sqrt(sampling.clip(1e-30))
        effect[kind, genes], score[kind, genes] = products / fit.unit, t.clip(-most, most)
        return fit, columns.every(slice(kind % stride, None, stride))

    fits = [fit for fit in thread_map(regress, range(len(means))) if fit]

    if fits:
        tested = ~np.isnan(score)
        qval[tested] = test.qvalues(
            score[tested], lambda stack: np.hstack([_t_statistics(*own, stack) for own in fits])
        )
    return GeneTests(effect, score, qval)
