"""Cell types, and the cells that are known not to change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .columns import as_labels, as_text, read_column, without_placeholders
from .messages import lookup
from .samples import read_mask

if TYPE_CHECKING:
    from anndata import AnnData

    from .columns import Labels
    from .samples import Samples

#: More types than this are no annotation, and would not fit a table of samples by types by genes.
MAX_TYPES = 1000


def read_cell_types(adata: AnnData, key: str) -> Labels:
    """Read each cell's type. Cells without one, or with a placeholder, have none."""
    types = without_placeholders(as_labels(read_column(adata, key)), key)
    if not 0 < len(types.names) <= MAX_TYPES:
        raise ValueError(
            f"adata.obs[{key!r}] has {len(types.names):,} values, and the limit is {MAX_TYPES:,} types. "
            "As `cell_type_key`, name the column of cell types or clusters."
        )
    return types


def read_reference(
    adata: AnnData, reference: Any, samples: Samples, types: Labels | None = None
) -> np.ndarray | None:
    """Return a mask of the stable cells, which are given as one or, if there are `types`, by their names."""
    if reference is None:
        return None
    given = pd.Series(reference if np.ndim(reference) else [reference])
    is_column = isinstance(reference, str) and reference in adata.obs.columns
    if types is None or is_column or pd.api.types.infer_dtype(given) == "boolean":
        mask = read_mask(adata, reference, "reference")
    else:
        for name in (names := list(map(as_text, given))):
            lookup(name, types.names, "the cell types")
        mask = np.append(np.isin(types.names, names), False)[types.codes]
    if np.count_nonzero(samples.measures @ mask) <= len(samples.ids) / 2:
        raise ValueError("Half of the samples or more have no cell of `reference`. Choose more cells.")
    return mask
