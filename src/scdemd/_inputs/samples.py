"""Samples as probability measures on the cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .columns import Labels, as_labels, combined, read_column, read_labels
from .coordinates import in_memory
from .messages import lookup, quoted, warn
from .options import require_memory

if TYPE_CHECKING:
    from anndata import AnnData

MAX_PAIRWISE = 20_000
#: Samples with fewer cells are flagged.
TINY = 10
#: Where an AnnData of samples keeps all their distances.
ALL_DISTANCES = "sample_distances"


@dataclass(frozen=True)
class Samples:
    """Samples by cells, with rows that sum to one."""

    ids: np.ndarray
    measures: sparse.csr_array
    #: Each cell's sample, masked or not; None when the samples are weights.
    labels: Labels | None = None
    mask: np.ndarray | None = None
    unmasked: Samples | None = None

    @property
    def sizes(self) -> np.ndarray:
        """The number of cells that carry each sample's mass."""
        return np.diff(self.measures.indptr)

    def subset(self, ids: np.ndarray) -> Samples:
        """Return these samples, in this order."""
        return replace(self, ids=ids, measures=self.measures[pd.Index(self.ids).get_indexer(ids)])

    @property
    def cells(self) -> np.ndarray:
        """A mask of the cells that shape the manifold: all but those without a sample id."""
        return np.ones(self.measures.shape[1], bool) if self.labels is None else self.labels.codes >= 0


def _normalized(ids: np.ndarray, weights: sparse.csr_array) -> Samples:
    weights.eliminate_zeros()
    weights.data /= np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    weights.indices, weights.indptr = sparse.safely_cast_index_arrays(weights, np.int32)
    return Samples(ids, weights)


def from_labels(labels: Labels) -> Samples:
    """Give each sample's cells equal weights."""
    has_id = labels.codes >= 0
    indptr = np.concatenate([[0], np.cumsum(has_id)], dtype=np.int32)
    shape = len(labels.names), len(has_id)
    members = sparse.csc_array((np.ones(indptr[-1]), labels.codes[has_id], indptr), shape=shape)
    return replace(_normalized(labels.names, members.tocsr()), labels=labels)


def _from_weights(adata: AnnData, key: str) -> Samples:
    lookup(key, adata.obsm, "adata.obsm")
    where, given = f"adata.obsm[{key!r}]", adata.obsm[key]
    weights = sparse.csr_array(in_memory(given, where).T, dtype=np.float64, copy=True)
    weights.sum_duplicates()
    ids = np.array([str(name) for name in getattr(given, "columns", range(weights.shape[0]))], object)
    if not np.isfinite(weights.data).all() or (weights.data < 0).any():
        raise ValueError(f"{where} has NaN, infinite or negative weights. Replace them with zero or more.")
    if len(empty := ids[weights.sum(axis=1) == 0]):
        raise ValueError(f"{where} has no mass in the columns {quoted(empty)}. Drop them.")
    if len(twice := ids[pd.Index(ids).duplicated()]):
        raise ValueError(f"{where} has several columns named {quoted(twice)}. Give each its own name.")
    return _normalized(ids, weights)


def read_mask(adata: AnnData, mask_obs: Any, option: str = "mask_obs") -> np.ndarray:
    """Return a mask of cells, given as one or as a column of `obs`."""
    values = read_column(adata, mask_obs) if isinstance(mask_obs, str) else pd.Series(mask_obs)
    if isinstance(mask_obs, pd.Series) and not mask_obs.index.equals(adata.obs_names):
        raise ValueError(f"The index of `{option}` is not adata.obs_names. Reindex it, or pass its values.")
    if len(values) != adata.n_obs or pd.api.types.infer_dtype(values.astype(object)) != "boolean":
        raise ValueError(
            f"`{option}` must be True or False for each of the {adata.n_obs:,} cells, or name such a column "
            "of adata.obs. For one cell type, pass adata.obs['cell_type'] == 'T cell'."
        )
    return values.astype("boolean").to_numpy(bool, na_value=False)


def masked(samples: Samples, mask: np.ndarray | None) -> Samples:
    """Limit the samples' mass to some cells, and drop the samples that have none there."""
    if mask is None:
        return samples
    weights = samples.measures.copy()
    weights.data *= mask[weights.indices]
    left = np.flatnonzero(weights.sum(axis=1))
    return replace(
        _normalized(samples.ids[left], weights[left]), labels=samples.labels, mask=mask, unmasked=samples
    )


def within_mask(samples: Samples, mask: np.ndarray, name: str) -> Samples:
    """Mask the samples, and name those that this drops."""
    kept = masked(samples, mask)
    if not len(kept.ids):
        raise ValueError(f"No sample has cells within {name}. Choose a wider mask.")
    if len(gone := np.setdiff1d(samples.ids, kept.ids)):
        warn(f"The samples {quoted(gone)} have no cells within {name} and are left out.")
    return kept


def reread_samples(adata: AnnData, params: dict[str, Any]) -> Samples:
    """Read, without checks or warnings, the samples or batches that are now under a stored result's keys."""
    if "weights_key" in params:
        return _from_weights(adata, params["weights_key"])
    key = params["sample_key"] if "sample_key" in params else params["batch_key"]
    names = [key] if isinstance(key, str) else key
    return from_labels(combined([as_labels(read_column(adata, name)) for name in names]))


def read_samples(
    adata: AnnData,
    sample_key: str | None,
    weights_key: str | None = None,
    mask_obs: Any = None,
    *,
    at_least: int = 2,
) -> Samples:
    """Read the samples from a column of `obs` or from weights in `obsm`."""
    if sample_key is not None and weights_key is None:
        samples = from_labels(read_labels(adata, [sample_key]))
        if len(samples.ids) > max(50, 0.9 * samples.measures.nnz):
            raise ValueError(
                f"adata.obs[{sample_key!r}] has {len(samples.ids):,} values for {adata.n_obs:,} cells, like "
                "a cell barcode. As `sample_key`, name the column that tells each cell's sample or patient."
            )
    elif weights_key is not None and sample_key is None:
        samples = _from_weights(adata, weights_key)
    else:
        raise ValueError(
            "Give either `sample_key` (a column of adata.obs) or `weights_key` (a matrix in adata.obsm)."
        )
    kept = samples if mask_obs is None else within_mask(samples, read_mask(adata, mask_obs), "`mask_obs`")
    if len(kept.ids) < at_least:
        raise ValueError(
            f"{sample_key or weights_key!r} gives {len(kept.ids)} sample{'s' * (len(kept.ids) != 1)}"
            f"{' within `mask_obs`' * (mask_obs is not None)}, and this needs at least {at_least}. "
            "Choose a key that tells the samples apart."
        )
    if sample_key is not None and len(tiny := kept.ids[kept.sizes < TINY]):
        warn(
            f"The samples {quoted(tiny)} are tiny (fewer than {TINY} cells): "
            "their distances are mostly noise."
        )
    return kept


def check_all_pairs(n_samples: int, cure: str) -> None:
    """Refuse a distance matrix that is past the limit or does not fit."""
    what, n_bytes = f"A matrix of all pairs of {n_samples:,} samples", 8 * n_samples**2
    if n_samples > MAX_PAIRWISE:
        raise ValueError(
            f"{what} takes {n_bytes / 1e9:,.1f} GB; the limit is {MAX_PAIRWISE:,} samples. {cure}"
        )
    require_memory(n_bytes, what, cure)
