"""A table of samples joined to the cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _inputs
from .._docs import shared_docs
from .._inputs.tables import column_for, match_rows, merged, read_table, spread_over
from .._store.results import check_writable, writable

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


def _read_ids(adata: AnnData, sample_key: str | None) -> _inputs.Labels:
    names = _inputs.column_names(adata)
    if sample_key is None or (sample_key == adata.obs_names.name and sample_key not in names):
        return _inputs.as_labels(adata.obs_names.to_series())
    return _inputs.as_labels(_inputs.read_column(adata, sample_key))


@shared_docs
def add_sample_data(
    adata: AnnData,
    table: pd.DataFrame | pd.Series,
    sample_key: str | None = None,
    *,
    overwrite: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """Give each cell its sample's row of a table, such as clinical data.

    Ids match as text, so `7`, `7.0` and `"007"` are one id unless that is ambiguous. Samples without a row
    get missing values. They are named in a warning, and so are rows without a sample.

    Parameters
    ----------
    adata
        Annotated cells, or samples.
    table
        One row per sample, with the ids as its index or in a column named as `sample_key`.
    sample_key
        The column of `obs` that holds these ids. For a table of patients, name the column of patients. Leave
        it out if the rows of `adata` are the samples, and its `obs_names` their ids.
    overwrite
        Replace columns that `obs` already has. By default the table fills their gaps, and a value that
        disagrees is an error.
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. The table's columns are added to `obs`, in forms that h5ad and
    zarr files can hold: text as categories, dates as ordered categories such as `"2021-03-04"`, and durations
    in days. A slash in a column's name becomes an underscore.

    Examples
    --------
    >>> import scdemd
    >>> import pandas as pd
    >>> adata = scdemd.datasets.simulated_cohort(1000, 4)
    >>> clinical = pd.DataFrame({"bmi": [21.5, 30.2, 25.0, 27.8]}, index=["S1", "S2", "S3", "S4"])
    >>> scdemd.pp.add_sample_data(adata, clinical, "sample")
    >>> adata.obs.loc[adata.obs["sample"] == "S2", "bmi"].unique().tolist()
    [30.2]
    """
    _inputs.check_adata(adata)
    _inputs.check_flags(overwrite=overwrite, copy=copy)
    check_writable(adata, copy=copy)
    samples = _read_ids(adata, sample_key)
    where = "adata.obs_names" if sample_key is None else f"adata.obs[{sample_key!r}]"
    table = read_table(table, sample_key, samples.names, taken=adata.obs_names.name)
    rows = match_rows(table, samples.names, where)

    columns = {}
    for name in table:
        column = spread_over(column_for(table[name], rows), samples.codes)
        if name in _inputs.column_names(adata) and not overwrite:
            columns[name] = merged(_inputs.read_column(adata, name), column, samples)
        else:
            columns[name] = column

    adata = writable(adata, copy=copy)
    for name, column in columns.items():
        if column is not None:
            adata.obs[name] = column.values
    return adata if copy else None
