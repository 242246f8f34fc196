"""Distances, embeddings and neighbours as tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import _diffusion, _inputs, _stats, _store
from .._docs import shared_docs
from .._parallel import threads

if TYPE_CHECKING:
    from anndata import AnnData


def _index(ids: np.ndarray) -> pd.Index:
    return pd.Index(ids, name="sample")


@shared_docs
def distances(adata: AnnData, *, key: str = "diffusion_emd") -> pd.DataFrame:
    """Return the distances between samples.

    Parameters
    ----------
    {cohort}
    {key}

    Returns
    -------
    Samples by samples; for projected samples, new samples by reference samples. Ids are text.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 10)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.get.distances(adata).shape
    (10, 10)
    """
    cohort = _store.read_cohort(adata, key)
    return pd.DataFrame(cohort.matrix(), _index(cohort.ids), cohort.targets, copy=False)


@shared_docs
def embedding(adata: AnnData, *, key: str = "diffusion_emd") -> pd.DataFrame:
    """Return the samples' embedding, in which L1 distance is the plain Diffusion EMD.

    Parameters
    ----------
    {adata}
    {key}

    Returns
    -------
    Samples by columns. The columns of different runs are not comparable.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 10)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> len(scdemd.get.embedding(adata))
    10
    """
    stored = _store.load_distances(adata, key, "diffusion_emd", "project_samples")
    return pd.DataFrame(stored.result["embedding"][stored.rows], _index(stored.ids), copy=False)


@shared_docs
def nearest_samples(adata: AnnData, k: int = 10, *, key: str = "diffusion_emd") -> pd.DataFrame:
    """Return each sample's nearest samples.

    After `pairwise=False` this searches the embedding, so the distances have no size correction,
    and among more than 10,000 samples the search is approximate.

    Parameters
    ----------
    {cohort}
    k
        Number of neighbours per sample, or as many as there are.
    {key}

    Returns
    -------
    One row per sample and neighbour, indexed by sample, with `rank` (from 1), `neighbor` and `distance`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 10)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> list(scdemd.get.nearest_samples(adata, 3).loc["S01", "rank"])
    [1, 2, 3]
    """
    _inputs.check_count("k", k, 1)
    stored = _store.read_cohort(adata, key)
    if not isinstance(stored, _store.StoredDistances) or "distances" in stored.result:
        found = _stats.nearest_by_row(stored.matrix(), k, skip_diagonal=not stored.projected)
    else:
        signal = stored.result["embedding"]
        with threads():
            found = _diffusion.search_embedding(
                signal if len(signal) == len(stored.rows) else signal[stored.rows], k
            )
    n, k = found.indices.shape
    table = {
        "rank": np.tile(np.arange(1, k + 1), n),
        "neighbor": stored.targets[found.indices.ravel()],
        "distance": found.distances.ravel(),
    }
    return pd.DataFrame(table, _index(np.repeat(stored.ids, k)))
