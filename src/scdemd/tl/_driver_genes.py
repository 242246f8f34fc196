"""The genes or markers that go with a variable."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _inputs, _store
from .._docs import shared_docs
from .._inputs.expression import mean_expression
from .._inputs.features import is_acquisition
from .._inputs.references import read_cell_types
from .._log import step
from .._parallel import threads
from .._stats.cell_types import MIN_CELLS
from .._stats.genes import gene_tests
from ._tests import Contrast, TestOptions

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData

#: The samples' means are kept for so many of each type's strongest genes; all would fill the file.
_KEPT_GENES = 50


@shared_docs
def driver_genes(
    adata: AnnData,
    variable: str,
    *,
    cell_type_key: str | None = None,
    layer: str | None = None,
    groups: Any = None,
    covariates: str | Sequence[str] = (),
    donor_key: str | None = "auto",
    event_key: str | None = None,
    n_permutations: int = 999,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "driver_genes",
    copy: bool = False,
) -> AnnData | None:
    """Find the genes or markers whose mean in a sample goes with a variable.

    Samples or donors are the units, never cells. The matrix is read in blocks, so it may be backed or lazy.

    Parameters
    ----------
    {adata}
    {variable}
    cell_type_key
        A column of `obs` with the cells' types, to test within each. In all cells together, a type's markers
        also change with its abundance.
    layer
        The layer with normalised expression, such as `scanpy.pp.log1p` leaves. By default `X`.
    {groups}
    {covariates}
    {donor_key}
    {event_key}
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
        The tables that :func:`scdemd.get.driver_genes` returns, and `params` as used.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.driver_genes(adata, "condition", cell_type_key="cell_type")
    >>> scdemd.get.driver_genes(adata)["cell_type"].iloc[0]
    'type 2'
    """
    _store.check_target(adata, key_added, "driver_genes", copy=copy)
    options = TestOptions.read(covariates, donor_key, event_key, n_permutations, n_jobs, rng)
    with threads(n_jobs), step("finding driver genes"):
        contrast = Contrast.read(adata, key, variable, groups, options, on_graph=False)
        types = (
            _inputs.Labels(np.array(["all cells"], object), np.zeros(adata.n_obs, np.int32))
            if cell_type_key is None
            else read_cell_types(adata, cell_type_key)
        )
        sample, cells = contrast.samples.measures.tocoo().coords
        shape, group = (len(types.names), len(contrast.rows)), np.full(adata.n_obs, -1)
        group[cells] = np.where(types.codes[cells] < 0, -1, types.codes[cells] * shape[1] + sample)
        counts = np.bincount(group + 1, minlength=np.prod(shape) + 1)[1:].reshape(shape)
        means, variances = mean_expression(adata, layer, group, counts)
        means[..., is_acquisition(np.asarray(adata.var_names))] = 0  # a cytometer's clock is left untested
        found = gene_tests(means, variances, counts, contrast.test)

    strongest = np.argsort(-np.abs(found.score), axis=1, kind="stable")[:, :_KEPT_GENES]
    kept = np.where(counts[..., None] >= MIN_CELLS, np.take_along_axis(means, strongest[:, None], 2), np.nan)
    values = {
        **contrast.values(),
        **contrast.sample_values(),
        "cell_types": types.names,
        "genes": np.array(adata.var_names, object),
        "table": {"effect": found.effect, "score": found.score, "qval": found.qval},
        "per_sample": {"genes": strongest, "means": kept},
    }
    params = contrast.params() | {"cell_type_key": cell_type_key, "layer": layer}
    return _store.save(adata, key_added, "driver_genes", params, values, copy=copy)
