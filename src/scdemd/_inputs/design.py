"""Variables, covariates and donors: the design of a test over samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._stats import Design
from .columns import as_labels, read_per_sample, warn_of_lookalikes
from .messages import quoted

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData

    from .columns import Labels
    from .variables import Term


def read_donors(adata: AnnData, donor_key: str | None, samples: Labels | None, ids: np.ndarray) -> np.ndarray:
    """Return the code of each sample's donor, or -1. Without a key, each sample is its own."""
    if donor_key is None:
        return np.arange(len(ids))
    donors = as_labels(read_per_sample(adata, donor_key, samples).loc[ids])
    warn_of_lookalikes(donors.names, donor_key)
    return donors.codes


def check_design(name: str, design: Design, adjusted_for: Sequence[str]) -> None:
    """Refuse a variable that cannot be tested."""
    if design.basis.shape[1] == 0:
        raise ValueError(
            f"adata.obs[{name!r}] is fully confounded with {quoted(adjusted_for)}: they determine it, "
            "so no test can tell its effect from theirs. Leave out a covariate, or add samples."
        )
    if design.df_residual < 1:
        raise ValueError(
            f"adata.obs[{name!r}]{' with the covariates' * bool(adjusted_for)} fits all {len(design)} "
            "samples exactly, which leaves nothing to test against. Merge categories, store a quantity as "
            "numbers, or add samples."
        )


def build_design(variable: Term, covariates: Sequence[Term], donors: np.ndarray) -> tuple[np.ndarray, Design]:
    """Return the samples that have all values, and their design."""
    missing = np.isnan([term.values for term in (variable, *covariates)]).any(axis=0) | (donors < 0)
    rows = np.flatnonzero(~missing)
    if len(np.unique(variable.values[rows])) < 2:
        raise ValueError(
            f"adata.obs[{variable.name!r}] has only one level among the {len(rows)} samples that have all "
            "values. Choose a variable that differs between samples."
        )
    design = Design(
        variable.columns(rows),
        np.hstack([np.empty((len(rows), 0)), *(term.columns(rows) for term in covariates)]),
        donors[rows],
    )
    check_design(variable.name, design, [term.name for term in covariates])
    return rows, design
