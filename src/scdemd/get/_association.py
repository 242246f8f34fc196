"""The table of tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _store
from .._docs import shared_docs

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


@shared_docs
def association(adata: AnnData, *, key: str = "sample_association") -> pd.DataFrame:
    """Return the tests of :func:`scdemd.tl.sample_association`.

    Parameters
    ----------
    {cohort}
    {key}

    Returns
    -------
    One row per variable, with these columns:

    `r2`, `r2_adj`, `statistic`
        The share of the distances' variance that it explains beyond the covariates; that share less what
        chance explains, which is the one to compare between variables; and PERMANOVA's pseudo-F.
    `pval`, `pval_adj`
        The p-value of both tests together, and its Benjamini-Hochberg adjustment over the rows.
    `broad_pval`, `local_pval`
        The test of a difference over many cells, and of one in a single neighbourhood, such as a rare
        population. Distances without shares get only the first.
    `spread_pval`
        A test of whether some groups are more variable. NaN if cell counts alone would tell them apart.
    `min_pval`, `permuted`
        The smallest p-value that the design and the number of permutations allow, and what was permuted.
    `donor_key`, `covariates`
        As used; empty for none.
    `n_samples`, `n_missing`
        The samples tested, and those left out for a missing value.
    `cells_used`
        The share of their cells behind the p-values: less than 1 if :func:`scdemd.tl.manifold_emd` had to
        run again on matched numbers of cells.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 12)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.sample_association(adata, ["condition", "age"])
    >>> scdemd.get.association(adata)[["r2_adj", "pval_adj"]].shape
    (2, 2)
    """
    result = _store.load(adata, key, "sample_association")
    _store.check_source(adata, result, same_samples=True)
    return _store.load_association(result)
