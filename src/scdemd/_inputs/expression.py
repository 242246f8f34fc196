"""Mean expression by groups of cells, read in blocks from memory, a backed file or a lazy array."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._parallel import ranges
from .._stats.genes import add_by_group
from .coordinates import in_memory
from .messages import lookup, quoted
from .options import require_memory

if TYPE_CHECKING:
    from anndata import AnnData

#: Entries of a block, zeros included: 130 MB if it is dense.
_BLOCK = 2**25
#: So many of a block's values tell counts from normalised expression.
_LOOKED_AT = 2**18


def _are_counts(values: np.ndarray) -> bool:
    """Tell whole numbers from zero up from measurements, and from a matrix of 0 and 1."""
    return bool(len(values) and values.min() >= 0 and values.max() > 1 and not (values % 1).any())


def mean_expression(
    adata: AnnData, layer: str | None, groups: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means (types by samples by genes), and the cells' variance within samples (types by genes).

    `groups` holds each cell's place in `counts`, which is types by samples, or -1 to leave it out.
    """
    n_groups, types = counts.size, groups // counts.shape[1]
    if layer is not None:
        lookup(layer, adata.layers, "adata.layers")
    matrix, where = (
        (adata.X, "adata.X") if layer is None else (adata.layers[layer], f"adata.layers[{layer!r}]")
    )
    if matrix is None:
        raise ValueError("adata.X is None. Put normalised expression in it, or name a `layer` that has it.")
    n_cells, n_genes = matrix.shape
    what = f"The means of {n_genes:,} genes in {n_groups:,} groups of cells"
    require_memory(5 * n_genes * n_groups, what, "Keep fewer genes, or merge cell types.")
    sums, every = np.zeros((n_groups, n_genes), np.float32), slice(None)
    squares = np.zeros((len(counts), n_genes))
    # A dask array tells the format of its blocks through `_meta`.
    by_gene = getattr(getattr(matrix, "_meta", matrix), "format", None) == "csc"
    parts = ranges(n_genes, _BLOCK // n_cells + 1) if by_gene else ranges(n_cells, _BLOCK // n_genes + 1)
    for part in parts:
        cells, genes = (every, part) if by_gene else (part, every)
        block = in_memory(matrix[:, genes] if by_gene else matrix[cells], where)
        values = block.ravel() if isinstance(block, np.ndarray) else block.data
        if not part.start and _are_counts(values[:: len(values) // _LOOKED_AT + 1]):
            raise ValueError(
                f"{where} holds raw counts, whose means follow the sequencing depth. Run "
                "sc.pp.normalize_total and sc.pp.log1p (for cytometry, an arcsinh), or name a `layer`."
            )
        add_by_group(block, groups[cells], sums[:, genes])
        add_by_group(block.astype(np.float32, copy=False) ** 2, types[cells], squares[:, genes])
    if len(bad := adata.var_names[~np.isfinite(sums).all(axis=0)]):
        raise ValueError(f"{where} has NaN or infinite values in {quoted(bad)}. Drop those, or fill them in.")
    means = sums.reshape(*counts.shape, n_genes)
    means /= counts[..., None].clip(1)
    within = squares - np.einsum("ts,tsg,tsg->tg", counts.astype(np.float32), means, means)
    return means, within.clip(0) / (counts - 1).clip(0).sum(axis=1, keepdims=True).clip(1)
