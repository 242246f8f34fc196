"""A query's counts, normalised as the reference's were."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .columns import as_numbers, read_column
from .recipe_counts import Form, common_total, expression, nonzeros, per_entry, total_behind

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from .query_matrix import QueryMatrix
    from .recipe import Normalization

#: With this share of the reference's expression, the genes that a query has tell each cell's total.
_MOST_GENES = 0.9
#: A query with this many times the reference's genes still has those that were dropped from the reference.
_MANY_MORE_GENES = 1.5
#: A total that is estimated errs by about this factor, so a likely one that lies so near is taken.
_ESTIMATE_ERROR = 1.15
#: The query's own total may be its median, and near the reference's only by chance. It must lie nearer.
_SAME_RECIPE = 1.05
#: A total that is known gives way to the estimate only beyond this factor.
_IMPLAUSIBLE = 2.0
#: The columns of `obs` in which scanpy, Seurat, scater and CELLxGENE keep a cell's counts over all genes.
_DEPTH_COLUMNS = "total_counts", "n_counts", "ncount_rna", "numi", "sum", "raw_sum"


@dataclass(frozen=True)
class Counts:
    """The query's cells on the recipe's features, unscaled and without a logarithm."""

    values: sparse.csr_array
    #: What one count is worth in each cell.
    units: np.ndarray
    #: Each cell's sum over all its genes, and over those that the reference has too.
    sums: np.ndarray
    shared_sums: np.ndarray
    form: Form
    #: The genes that went into the sums.
    genes: pd.Index


def read_counts(query: AnnData, matrix: QueryMatrix, wanted: Normalization | None) -> Counts:
    """Read all cells of a query whose form is known."""
    preparation, parts = matrix.preparation, []
    genes = query.var_names[np.isfinite(preparation.scaling.spread)].unique()
    is_shared = query.var_names.isin([] if wanted is None else wanted.genes)
    assert preparation.form is not None
    for _, x in matrix.chunks():
        values, units = expression(nonzeros(preparation.unscaled(x)), preparation.form, preparation.scaling)
        parts.append((values[:, matrix.columns], units, values.sum(axis=1), values @ is_shared.astype("f4")))
    blocks, *per_cell = zip(*parts, strict=True)
    units, sums, shared_sums = map(np.concatenate, per_cell)
    return Counts(sparse.vstack(blocks, format="csr"), units, sums, shared_sums, preparation.form, genes)


def _inverse(sums: np.ndarray) -> np.ndarray:
    return 1 / np.where(sums > 0, sums, 1)


def _settle(estimate: float, likely: list[tuple[float | None, float]]) -> float:
    """Return the first likely value that lies within its factor of the estimate, else the estimate."""
    return next(
        (value for value, within in likely if value and 1 / within < value / estimate < within), estimate
    )


def _even_within_samples(sums: np.ndarray, measures: sparse.csr_array) -> bool:
    """Tell whether each sample's cells share a total, as they do until genes are dropped."""
    means = per_entry(measures, measures @ sums)
    return common_total(sums[measures.indices] * _inverse(means)) is not None


def _recorded_depths(query: AnnData, least: np.ndarray) -> np.ndarray | None:
    """Return each cell's counts over all genes, if `obs` kept them from before genes were dropped."""
    for name in query.obs.columns:
        depths = as_numbers(read_column(query, name)) if str(name).lower() in _DEPTH_COLUMNS else None
        if depths is not None and np.median(depths - least) > 0:
            return np.fmax(depths, least)
    return None


def _shortfall(sums: np.ndarray, typical: np.ndarray) -> float:
    """Return the factor by which cells' sums fall short of the typical ones."""
    return float(np.exp(np.log(typical[sums > 0] / sums[sums > 0]).mean())) if sums.any() else 1.0


def size_factors(
    query: AnnData, counts: Counts, wanted: Normalization, measures: sparse.csr_array, typical: np.ndarray
) -> np.ndarray:
    """Return the factors that normalise the cells as the reference's were.

    `typical` is, for each cell, the sum over the recipe's features in the reference's cells of its kind.
    """
    if wanted.shares is not None and wanted.total is not None:
        present = counts.genes.get_indexer(wanted.genes) >= 0
        covered = wanted.shares[present].sum() / wanted.shares.sum()
        if covered >= _MOST_GENES or not counts.form.normalized:
            return wanted.total * covered * _inverse(counts.shared_sums)

    # One of the two lacks genes that counted toward the total, which only the genes that are left can tell.
    sums, depths = counts.values.sum(axis=1), counts.sums
    if counts.form.normalized and not _even_within_samples(depths, measures):
        own = total_behind(counts.units, depths)
        likely = [(own and wanted.total and wanted.total / own, _IMPLAUSIBLE), (1.0, _ESTIMATE_ERROR)]
        return np.full(len(sums), _settle(_shortfall(sums, typical), likely))
    if query.n_vars < _MANY_MORE_GENES * len(wanted.genes):
        if (recorded := _recorded_depths(query, depths / counts.units)) is None:
            return typical * _inverse(sums)
        depths = recorded * counts.units
    likely = [
        (wanted.total, _IMPLAUSIBLE),
        (common_total(depths), _SAME_RECIPE),
        *((10.0**power, _ESTIMATE_ERROR) for power in range(7)),
    ]
    return _settle(_shortfall(sums * _inverse(depths), typical), likely) * _inverse(depths)
