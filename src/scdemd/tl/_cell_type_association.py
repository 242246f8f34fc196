"""Whether each cell type changed in abundance, and whether in state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _stats, _store
from .._docs import shared_docs
from .._inputs.references import read_cell_types, read_reference
from .._log import step
from .._parallel import threads
from .._stats import cell_types
from ._tests import Contrast, TestOptions, warn_if_no_majority

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from numpy.typing import ArrayLike

#: A neighbourhood after this many steps is about as large as a type, so its scatter is the types'.
_TYPE_STEPS = 128


@shared_docs
def cell_type_association(
    adata: AnnData,
    variable: str,
    cell_type_key: str,
    *,
    groups: Any = None,
    covariates: str | Sequence[str] = (),
    donor_key: str | None = "auto",
    event_key: str | None = None,
    reference: str | ArrayLike | None = None,
    n_permutations: int = 999,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "cell_type_association",
    copy: bool = False,
) -> AnnData | None:
    """Test, for every cell type, whether it changed in abundance and whether its cells changed in state.

    Abundance is measured against the types that do not change. State is how a sample's cells are spread
    within the type, however many there are. Samples or donors are permuted, never cells.

    Parameters
    ----------
    {adata}
    {variable}
    cell_type_key
        The column of `obs` with the cells' types or clusters.
    {groups}
    {covariates}
    {donor_key}
    {event_key}
    reference
        Types that are known not to change, or a mask of such cells. By default the majority of the cells.
    {n_permutations}
    {key}
    {n_jobs}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. This field is written:

    `uns[key_added]`
        The tables that :func:`scdemd.get.cell_type_association` returns, and `params` as used.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.cell_type_association(adata, "condition", "cell_type")
    >>> table = scdemd.get.cell_type_association(adata)
    >>> table["log2fc"].idxmax(), table["state_r2"].idxmax()
    ('type 1', 'type 2')
    """
    _store.check_target(adata, key_added, "cell_type_association", copy=copy)
    options = TestOptions.read(covariates, donor_key, event_key, n_permutations, n_jobs, rng)
    with threads(n_jobs), step("testing the cell types"):
        contrast = Contrast.read(adata, key, variable, groups, options)
        result, samples, test = contrast.cohort.result, contrast.samples, contrast.test
        types = read_cell_types(adata, cell_type_key)
        stable, members = read_reference(adata, reference, samples, types), samples.measures.sign()
        counts = _stats.sum_by_label(members, types.codes, len(types.names))
        abundance, against = cell_types.abundance_tests(
            counts,
            samples.sizes,
            contrast.regression(_TYPE_STEPS),
            test,
            None if stable is None else members @ stable,
        )
        graph = cell_types.within_types(_store.load_graph(adata, result), types.codes)
        operator = _store.load_model(result).operator(graph)
        by_type = cell_types.state_shares(operator, samples.measures, types.codes, counts)
        state, states = cell_types.state_tests(by_type, counts, test)
        distance_share = cell_types.distance_shares(by_type, counts, samples.sizes, test)
    warn_if_no_majority(variable, against)

    table = {
        "log2fc": abundance.effect,
        "abundance_pval": abundance.pval,
        "abundance_pval_adj": abundance.pval_adj,
        "state_r2": state.effect,
        "state_pval": state.pval,
        "state_pval_adj": state.pval_adj,
        "distance_share": distance_share,
        "n_samples": np.count_nonzero(counts >= cell_types.MIN_CELLS, axis=0),
    }
    per_sample = {
        "n_cells": counts.astype(np.int64),
        "abundance": counts / samples.sizes[:, None],
        "state": states,
    }
    values = {**contrast.values(), **contrast.sample_values(), "cell_types": types.names}
    params = contrast.params() | {"cell_type_key": cell_type_key, "reference": against}
    values |= {"table": table, "per_sample": per_sample}
    return _store.save(adata, key_added, "cell_type_association", params, values, copy=copy)
