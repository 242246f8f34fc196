"""Distances between the rows of an AnnData of samples, whoever computed them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .coordinates import dense, in_memory
from .messages import lookup

if TYPE_CHECKING:
    from anndata import AnnData

#: A matrix may be this far from symmetric and hollow, as a share of its largest entry: rounding, or a
#: solver's tolerance.
_ROUNDING = 1e-2


def read_distances(adata: AnnData, key: str) -> np.ndarray:
    """Return `obsp[key]` as a symmetric matrix with an empty diagonal, and refuse what is no distance."""
    lookup(key, adata.obsp, "adata.obsp", "Run scdemd.tl.diffusion_emd on the cells.")
    where, n = f"adata.obsp[{key!r}]", adata.n_obs
    given = in_memory(adata.obsp[key], where)
    if not isinstance(given, np.ndarray) and given.nnz < 0.9 * n * (n - 1):
        raise ValueError(
            f"{where} lacks many pairs, as a neighbour graph or a concatenation does. As `key`, name a "
            "matrix of all distances between samples."
        )
    matrix = np.array(dense(given, where), float, order="C")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{where} has NaN or infinite distances. Remove those samples, or fill them in.")
    slack, diagonal = _ROUNDING * np.abs(matrix).max(), np.diag(matrix).copy()
    # Entropic transport leaves a sample some way from itself, but never farther than from the others.
    if matrix.min() < -slack or diagonal.mean() > matrix.mean():
        raise ValueError(
            f"{where} has negative entries or its largest on the diagonal, as a similarity does. "
            "Convert it to distances or, if a program overwrote the diagonal, set that to 0."
        )
    if np.abs(matrix - matrix.T).max() > slack:
        raise ValueError(f"{where} is not symmetric. Fill in both halves, or average it with its transpose.")
    np.fill_diagonal(matrix, 0)
    return (matrix + matrix.T).clip(0) / 2
