"""The columns by which a plot colours samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import _inputs
from .._store.reader import FIGURES

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._store import Cohort

#: The figures of `Cohort.all_quality`, which can be asked for also where `obs` lacks them.
_QUALITY = "n_cells", "tiny", *FIGURES, "outlier_score", "near_duplicate"


def _own_column(cohort: Cohort, name: str, others: Sequence[str]) -> pd.Series:
    """Return the user's column, else a quality figure, else no values if it is one of `others`."""
    columns, figure = _inputs.column_names(cohort.adata), name.removeprefix("scdemd_")
    if name in columns:
        try:
            return cohort.column(name)
        except ValueError:  # such as each cell's own `outlier_score`
            if figure not in _QUALITY and name not in others:
                raise
    if figure in _QUALITY and figure in (quality := cohort.all_quality()):
        return pd.Series(quality[figure], cohort.ids, name=name)
    if name not in others:
        _inputs.lookup(name, [*columns, *cohort.quality, *others], "adata.obs")
        return cohort.column(name)
    return pd.Series(np.nan, cohort.ids, name=name)


def read_column(cohort: Cohort, name: str, reference: pd.DataFrame | None = None) -> pd.Series:
    """Return a column's values for the samples of a `reference`, if one is given, and then the cohort's."""
    if reference is None:
        return _own_column(cohort, name, ())
    sides = [reference.get(name, pd.Series(np.nan, reference.index)), _own_column(cohort, name, [*reference])]
    if all(side.isna().all() or _inputs.as_numbers(side) is not None for side in sides):
        return pd.concat([side.astype(float) for side in sides])
    old, new = (_inputs.as_labels(side) for side in sides)
    texts = np.concatenate([np.array([*side.names, None])[side.codes] for side in (old, new)])
    return pd.Series(pd.Categorical(texts, list(dict.fromkeys([*old.names, *new.names]))), name=name)
