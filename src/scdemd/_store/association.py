"""How the table of tests is laid out in a result, and how format 1 is read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from .results import Result

_COLUMNS = (
    *("r2", "r2_adj", "statistic", "pval", "pval_adj", "broad_pval", "local_pval", "spread_pval", "min_pval"),
    *("permuted", "donor_key", "covariates", "n_samples", "n_missing", "cells_used"),
)


def pack_association(table: pd.DataFrame) -> dict[str, Any]:
    """Return the entries of a table with a row per variable."""
    columns = {name: table[name].to_numpy() for name in _COLUMNS}
    return {"variables": np.array(table.index, object), "table": columns}


def load_association(result: Result) -> pd.DataFrame:
    """Return that table. Format 1 has PERMANOVA's p-value, and NaN for what it did not compute."""
    table, params = dict(result["table"]), result["params"]
    if result["format_version"] == 1:
        table |= dict.fromkeys(("r2_adj", "broad_pval", "local_pval"), np.nan)
        table |= {
            "donor_key": params.get("donor_key", ""),
            "covariates": ", ".join(params.get("covariates", [])),
        }
    return pd.DataFrame(
        {name: table[name] for name in _COLUMNS}, pd.Index(result["variables"], name="variable")
    )
