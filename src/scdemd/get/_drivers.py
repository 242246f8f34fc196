"""What differs between samples: cells, cell types and genes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import _inputs, _store
from .._docs import shared_docs

if TYPE_CHECKING:
    from anndata import AnnData

_TYPE_COLUMNS = (
    *("log2fc", "abundance_pval", "abundance_pval_adj", "state_r2", "state_pval", "state_pval_adj"),
    *("distance_share", "n_samples"),
)


def _load(adata: AnnData, key: str, tool: str, *, same_samples: bool = True) -> _store.Result:
    result = _store.load(adata, key, tool)
    _store.check_source(adata, result, same_samples=same_samples)
    return result


def _per_sample(result: _store.Result, rows: pd.DataFrame, values: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a long table: each of `rows` for each sample. `values` are rows by samples."""
    samples = _store.unpack_table(result["sample_obs"], result["samples"]).reset_index(names="sample")
    return rows.merge(samples, how="cross").assign(**{name: own.ravel() for name, own in values.items()})


@shared_docs
def driver_cells(
    adata: AnnData, groupby: str, *, fdr: float = 0.1, key: str = "driver_cells"
) -> pd.DataFrame:
    """Summarise the result of :func:`scdemd.tl.driver_cells` by cell type or cluster.

    Parameters
    ----------
    {adata}
    groupby
        A column of `obs`.
    fdr
        The largest q-value at which a cell is called.
    {key}

    Returns
    -------
    One row per group, with `n_cells` (those tested), the shares of them that are called as `more` and as
    `less` abundant, and their median `log2fc`, mean `score` and, for two groups, mean `witness`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.driver_cells(adata, "condition")
    >>> scdemd.get.driver_cells(adata, "cell_type")["more"].idxmax()
    'type 1'
    """
    result = _load(adata, key, "driver_cells", same_samples=False)
    _inputs.check_range("fdr", fdr, 0, 1, above=True)
    groups, columns = _inputs.as_labels(_inputs.read_column(adata, groupby)), {}
    for name in result["fields"]["obs"]:
        _inputs.lookup(name, _inputs.column_names(adata), "adata.obs", "Run scdemd.tl.driver_cells again.")
        columns[name.removeprefix(f"{key}_")] = _inputs.read_column(adata, name).to_numpy(float)
    cells = pd.DataFrame({"log2fc": np.nan} | columns)  # format 1 has no fold change
    called = np.sign(cells["score"]) * (cells["qval"] <= fdr)
    cells = cells.assign(more=called > 0, less=called < 0, n_cells=1)
    how = {"n_cells": "sum", "more": "mean", "less": "mean", "log2fc": "median", "score": "mean"}
    tested = (groups.codes >= 0) & cells["score"].notna()
    table = (
        cells[tested]
        .groupby(groups.codes[tested])
        .agg(how | ({"witness": "mean"} if "witness" in cells else {}))
    )
    return table.set_axis(pd.Index(groups.names[table.index], name=groupby))


@shared_docs
def cell_type_association(
    adata: AnnData, *, per_sample: bool = False, key: str = "cell_type_association"
) -> pd.DataFrame:
    """Return the tests of :func:`scdemd.tl.cell_type_association`.

    Parameters
    ----------
    {adata}
    per_sample
        Return each sample's values instead.
    {key}

    Returns
    -------
    One row per type, with NaN for a test that the type is too rare for, and these columns:

    `log2fc`, `abundance_pval`, `abundance_pval_adj`
        The change in abundance, as in :func:`scdemd.tl.driver_cells`, its p-value, and that adjusted for
        the chance of any false call among the types.
    `state_r2`, `state_pval`, `state_pval_adj`
        The share of the variance within the type that the variable explains beyond chance, and its p-values.
    `distance_share`
        The share of the distance between the groups that lies in this type, noise taken out.
    `n_samples`
        The samples with at least 3 cells of the type.

    With `per_sample`, one row per `cell_type` and `sample`, with the sample's `value` of the variable,
    `n_cells`, `abundance` (their share of the sample) and `state`: its place along the change that the other
    donors show. Where they apply, the table also has the `moderator` of an interaction, the `event` of a
    censored time, and the `donor` of paired samples.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.cell_type_association(adata, "condition", "cell_type")
    >>> len(scdemd.get.cell_type_association(adata, per_sample=True))
    160
    """
    result = _load(adata, key, "cell_type_association")
    types = pd.Index(result["cell_types"], name="cell_type")
    if per_sample:
        values = {name: result["per_sample"][name].T for name in ("n_cells", "abundance", "state")}
        return _per_sample(result, types.to_frame(index=False), values)
    return pd.DataFrame({name: result["table"][name] for name in _TYPE_COLUMNS}, types)


@shared_docs
def driver_genes(adata: AnnData, *, per_sample: bool = False, key: str = "driver_genes") -> pd.DataFrame:
    """Return the tests of :func:`scdemd.tl.driver_genes`, strongest first.

    Parameters
    ----------
    {adata}
    per_sample
        Return each sample's mean instead, for the 50 strongest genes of each type.
    {key}

    Returns
    -------
    One row per `gene` and `cell_type` (`"all cells"` without types), with these columns. They are NaN where
    the type or the gene is too rare to test.

    `effect`
        The change in mean expression, in the units of the matrix: of the test group over the reference, per
        step of ordered categories, or per standard deviation of a quantity.
    `score`, `qval`
        Its t-statistic, and the false discovery rate over all genes and types.

    With `per_sample`, one row per `gene`, `cell_type` and `sample`, with the sample's `value` of the variable
    and its `mean`, which is NaN for fewer than 3 cells.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 12)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.driver_genes(adata, "condition")
    >>> list(scdemd.get.driver_genes(adata))
    ['gene', 'cell_type', 'effect', 'score', 'qval']
    """
    result = _load(adata, key, "driver_genes")
    genes, types, score = result["genes"], result["cell_types"], result["table"]["score"]
    listed = (
        result["per_sample"]["genes"] if per_sample else np.broadcast_to(np.arange(len(genes)), score.shape)
    )
    order = np.argsort(-np.abs(np.take_along_axis(score, listed, 1)), axis=None, kind="stable")
    kind, place = np.unravel_index(order, listed.shape)
    gene = listed[kind, place]
    table = pd.DataFrame({"gene": genes[gene], "cell_type": types[kind]})
    if per_sample:
        return _per_sample(result, table, {"mean": result["per_sample"]["means"][kind, :, place]})
    return table.assign(**{name: result["table"][name][kind, gene] for name in ("effect", "score", "qval")})
