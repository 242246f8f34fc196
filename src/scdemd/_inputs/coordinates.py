"""The coordinates in which cells are compared."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._parallel import ranges, thread_map
from .messages import lookup
from .options import check_count, require_memory

if TYPE_CHECKING:
    from anndata import AnnData

MAX_FEATURES_WITHOUT_PCA = 100
PCA_KEYS = "X_pca", "pca"


@dataclass(frozen=True)
class Coordinates:
    """`values = (input - centre) / scale`: C-ordered float32 within [-1, 1], whatever the input was."""

    values: np.ndarray
    centre: np.ndarray
    scale: float
    #: The `obsm` key, or "X".
    key: str
    #: A checksum of the input, by which later steps notice that it has changed.
    digest: int


def in_memory(matrix: Any, where: str) -> np.ndarray | sparse.csr_array:
    """Return a matrix of numbers from any container that an AnnData holds."""
    for load in ("compute", "to_memory"):
        matrix = getattr(matrix, load)() if hasattr(matrix, load) else matrix
    if isinstance(matrix, pd.DataFrame):
        if text := [
            name for name, dtype in matrix.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)
        ]:
            raise ValueError(f"{where} has a column that is not numeric, {text[0]!r}. Drop or convert it.")
        matrix = matrix.to_numpy(np.float64, na_value=np.nan)
    matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{where} must be a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}.")
    return matrix


def dense(matrix: Any, where: str) -> np.ndarray:
    """Return such a matrix as an array."""
    matrix = in_memory(matrix, where)
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _default_key(adata: AnnData) -> str:
    for key in PCA_KEYS:
        if key in adata.obsm:
            return key
    if adata.n_vars > MAX_FEATURES_WITHOUT_PCA:
        raise ValueError(
            f"adata has {adata.n_vars:,} features and no PCA. Normalise raw counts (sc.pp.normalize_total, "
            "sc.pp.log1p) and run sc.pp.pca(adata), or name coordinates in adata.obsm with `use_rep`."
        )
    return "X"


def raw_coordinates(adata: AnnData, key: str, n_pcs: int | None) -> tuple[np.ndarray, str]:
    """Return the first `n_pcs` columns of `obsm[key]` or `X` as they are, and their name for messages."""
    if not isinstance(key, str) or key != "X":
        lookup(key, adata.obsm, "adata.obsm")
    matrix, where = (adata.X, "adata.X") if key == "X" else (adata.obsm[key], f"adata.obsm[{key!r}]")
    if matrix is None:
        raise ValueError("adata.X is None. Name coordinates in adata.obsm with `use_rep`.")
    require_memory(
        12 * np.prod(matrix.shape, dtype=float), f"Reading {where}", "Run sc.pp.pca(adata) and use that."
    )
    x = dense(matrix, where)
    if n_pcs is not None:
        check_count("n_pcs", n_pcs, 1, x.shape[1])
    return x[:, :n_pcs], where


def standardize(x: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    """Return `(x - centre) / scale`, rounded to float32 only at the end."""
    out = np.empty(x.shape, np.float32)
    thread_map(lambda rows: np.multiply(x[rows] - centre, 1 / scale, out=out[rows]), ranges(len(x), 4096))
    return out


def check_finite(x: np.ndarray, where: str) -> None:
    """Refuse coordinates with NaN or infinities."""
    if n_bad := np.count_nonzero(~np.isfinite(x).all(axis=1)):
        raise ValueError(
            f"{where} has NaN or infinite values in {n_bad:,} cells. Remove those cells or fill them in."
        )


def digest(x: np.ndarray) -> int:
    """Return a checksum that changes with any value of a matrix, and with the order of its rows."""
    checksum = 0
    for rows in ranges(len(x), 16384):
        checksum = zlib.crc32(np.ascontiguousarray(x[rows], np.float32), checksum)
    return checksum


def read_coordinates(
    adata: AnnData, use_rep: str | None, n_pcs: int | None = None, cells: np.ndarray | None = None
) -> Coordinates:
    """Read the coordinates of `cells` (a mask; by default all): the PCA, else a narrow `X`, else fail."""
    key = _default_key(adata) if use_rep is None else use_rep
    whole, where = raw_coordinates(adata, key, n_pcs)
    x = whole if cells is None or cells.all() else whole[cells]
    parts = thread_map(lambda rows: (x[rows].min(axis=0), x[rows].max(axis=0)), ranges(len(x), 16384))
    low, high = np.min(parts, axis=(0, 1)).astype(float), np.max(parts, axis=(0, 1)).astype(float)
    if not np.isfinite([low, high]).all():
        check_finite(x, where)
    if (low == high).all():
        raise ValueError(f"All cells are identical in {where}. Name other coordinates with `use_rep`.")
    # The median, since a few wild cells must not cost all the others their precision.
    centre = np.median(x[:: len(x) // 2048 + 1].astype(float), axis=0)
    scale = float(np.maximum(high - centre, centre - low).max())
    return Coordinates(standardize(x, centre, scale), centre, scale, key, digest(whole))
