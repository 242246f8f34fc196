"""The coordinates in which cells are compared."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._parallel import ranges, thread_map
from .features import Spread, check_channels, check_finite, check_spread, column_labels, find_markers
from .messages import lookup, quoted, warn
from .options import check_count, require_memory
from .placeholders import R_MISSING

if TYPE_CHECKING:
    from anndata import AnnData

MAX_FEATURES_WITHOUT_PCA = 100
#: About this many cells, evenly spaced, give the centre and the spread of all.
_PROBES = 2048
#: The principal components as scanpy, Bioconductor, Seurat and loom files name them.
_PCA = re.compile(r"(x[_.]?)?(pca|pcs)(_cell_embeddings)?", re.IGNORECASE)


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
    #: The names of the columns of `X` that `mask_var` chose. As `mask_var`, they choose the same again.
    markers: np.ndarray | None = None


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


def is_pca(key: str) -> bool:
    """Tell whether a key of `obsm` or `varm` names a PCA, in any program's spelling."""
    return _PCA.fullmatch(key) is not None


def default_key(adata: AnnData) -> str:
    """Return the key of the PCA, else "X" if that is narrow, else fail."""
    if found := [key for key in ("X_pca", "pca", *adata.obsm) if key in adata.obsm and is_pca(key)]:
        return found[0]
    if adata.n_vars > MAX_FEATURES_WITHOUT_PCA:
        raise ValueError(
            f"adata has {adata.n_vars:,} features and no PCA. Normalise raw counts (sc.pp.normalize_total, "
            "sc.pp.log1p) and run sc.pp.pca(adata), or name coordinates in adata.obsm with `use_rep`"
            f"{f' (it has {quoted(adata.obsm)})' if len(adata.obsm) else ''}."
        )
    return "X"


def _warn_if_neighbors_differ(adata: AnnData, key: str) -> None:
    """Name the embedding that the user built a neighbour graph on, if the default passes it over."""
    for name, about in adata.uns.items():
        if isinstance(about, Mapping) and (name == "neighbors" or "connectivities_key" in about):
            used = str(np.ravel(about.get("params", {}).get("use_rep", key))[0])
            if used != key and used in adata.obsm:
                warn(
                    f"Cells are compared in {key!r}, but your neighbours (adata.uns[{name!r}]) were built on "
                    f"{used!r}. If that is an integrated embedding, pass use_rep={used!r}; to stay with the "
                    f"default, pass use_rep={key!r}."
                )
                return


def raw_coordinates(
    adata: AnnData, key: str, n_pcs: int | None, mask_var: Any = None
) -> tuple[np.ndarray, str]:
    """Return the first `n_pcs` columns of `obsm[key]` or `X` as they are, and their name for messages."""
    if not isinstance(key, str) or key != "X":
        lookup(key, adata.obsm, "adata.obsm")
    matrix, where = (adata.X, "adata.X") if key == "X" else (adata.obsm[key], f"adata.obsm[{key!r}]")
    if matrix is None:
        raise ValueError("adata.X is None. Name coordinates in adata.obsm with `use_rep`.")
    if mask_var is not None:
        if key != "X":
            raise ValueError(f"`mask_var` chooses columns of adata.X, not of {where}. Leave out `use_rep`.")
        # A matrix on disk gives its columns only in ascending order.
        ascending, order = np.unique(find_markers(adata, mask_var), return_inverse=True)
        matrix = in_memory(matrix[:, ascending], where)[:, order]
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


def digest(x: np.ndarray) -> int:
    """Return a checksum that changes with any value of a matrix, and with the order of its rows."""
    checksum = 0
    for rows in ranges(len(x), 16384):
        checksum = zlib.crc32(np.ascontiguousarray(x[rows], np.float32), checksum)
    return checksum


def read_coordinates(
    adata: AnnData,
    use_rep: str | None,
    n_pcs: int | None = None,
    cells: np.ndarray | None = None,
    mask_var: Any = None,
) -> Coordinates:
    """Read the coordinates of `cells` (a mask; by default all): `use_rep`, the markers, or the default."""
    key = "X" if use_rep is None else use_rep
    if use_rep is None and mask_var is None:
        _warn_if_neighbors_differ(adata, key := default_key(adata))
    markers = None if mask_var is None else np.asarray(adata.var_names, object)[find_markers(adata, mask_var)]
    whole, where = raw_coordinates(adata, key, n_pcs, markers)
    names = column_labels(adata, key, whole.shape[1]) if markers is None else markers[:n_pcs]
    if key == "X" and markers is None:
        check_channels(names)

    x = whole if cells is None or cells.all() else whole[cells]
    parts = thread_map(lambda rows: (x[rows].min(axis=0), x[rows].max(axis=0)), ranges(len(x), 16384))
    low, high = np.min(parts, axis=(0, 1)).astype(float), np.max(parts, axis=(0, 1)).astype(float)
    if not np.isfinite([low, high]).all() or R_MISSING in low:
        check_finite(x, where, names)
    if (low == high).all():
        raise ValueError(f"All cells are identical in {where}. Name other coordinates with `use_rep`.")
    probe = x[:: len(x) // _PROBES + 1].astype(float)
    # The median, since a few wild cells must not cost all the others their precision.
    centre = np.median(probe, axis=0)
    scale = float(np.maximum(high - centre, centre - low).max())
    cell_names = adata.obs_names if x is whole else adata.obs_names[cells]
    check_spread(Spread(x, centre, probe - centre, scale), where, names, cell_names)
    return Coordinates(standardize(x, centre, scale), centre, scale, key, digest(whole), markers)
