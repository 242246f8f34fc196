"""Simulated gene counts, for the tests of projection."""

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

import scdemd


def simulated_counts():
    """Return 1,800 cells of 12 samples as raw counts of 300 genes, most of them zero."""
    cells = scdemd.datasets.simulated_cohort(1800, 12, n_types=4, n_pcs=8, effect=2, size_spread=0.3)
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-0.7, 0.8, 300) * np.exp(cells.obsm["X_pca"] @ rng.normal(0, 0.12, (8, 300)))
    rates *= 300 * rng.lognormal(0, 0.2, (1800, 1)) / rates.sum(axis=1, keepdims=True)
    obs = cells.obs.assign(sample=cells.obs["sample"].astype(str), most=np.arange(1800) % 10 > 0)
    var = pd.DataFrame(index=[f"gene {at}" for at in range(300)])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), obs, var)


def at_depth(adata, share, seed=0):
    """Return a copy that keeps each count with this chance."""
    adata = adata.copy()
    adata.X.data = np.random.default_rng(seed).binomial(adata.X.data.astype(int), share).astype(np.float32)
    return adata


def with_total(adata, total=None):
    """Return a copy as from `sc.pp.normalize_total`, which takes ten seconds to compile."""
    adata, sums = adata.copy(), np.asarray(adata.X.sum(axis=1)).ravel()
    adata.X.data *= np.repeat((total or np.median(sums)) / sums, np.diff(adata.X.indptr))
    return adata


def normalized(adata, total=None, base=None):
    """Return a copy, normalised and logged."""
    return sc.pp.log1p(with_total(adata, total), base=base, copy=True)
