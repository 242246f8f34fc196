"""Subtypes of samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _inputs, _store
from .._docs import shared_docs
from .._inputs.design import read_donors
from .._log import step
from .._parallel import threads
from .._stats.clusters import cluster
from .._store.clusters import pack_clustering, pack_members
from .._store.prediction import read_profiles

if TYPE_CHECKING:
    from anndata import AnnData


@shared_docs
def sample_clusters(
    adata: AnnData,
    *,
    n_clusters: int | None = None,
    donor_key: str | None = "auto",
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "sample_clusters",
    copy: bool = False,
) -> AnnData | None:
    """Group the samples into subtypes, where there are any.

    A subtype has three donors or more, and a gap to each other subtype that one population or a gradient
    would rarely show. Without such gaps, all samples form one cluster.

    Parameters
    ----------
    {cohort}
    n_clusters
        Make this many clusters, with or without gaps. By default from 1 to 10, as the samples support.
    {donor_key}
    {key}
    {n_jobs}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. These fields are written:

    `obs[key_added]`
        The sample's cluster: `"0"` for the largest, then `"1"` and so on.
    `obs[key_added + "_stability"]`
        From 0 to 1: how often the sample stays in its cluster when cells and donors are resampled.
    `uns[key_added]`
        `n_clusters`; `tried`, with the `separation` and the `pval` of the closest two clusters for each
        `n_clusters`; and the model by which projected samples join a cluster.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.sample_clusters(adata, n_clusters=2)
    >>> list(adata.obs["sample_clusters"].cat.categories)
    ['0', '1']
    """
    _store.check_target(adata, key_added, "sample_clusters", copy=copy)
    _inputs.check_n_jobs(n_jobs)
    cohort = _store.read_cohort(adata, key, whole=True)
    if n_clusters is not None:
        _inputs.check_count("n_clusters", n_clusters, 1, len(cohort.ids))
    donor_key, donors = read_donors(cohort, donor_key)
    # A sample without a donor is its own.
    donors = np.unique(np.where(donors < 0, -1 - np.arange(len(donors)), donors), return_inverse=True)[1]

    rng = _inputs.read_rng(rng)
    with threads(n_jobs), step(f"clustering {len(cohort.ids)} samples"):
        profiles = read_profiles(cohort, summarized=False)
        clustering, evidence = cluster(profiles, donors, n_clusters, int(rng.integers(2**63)))
        if clustering is None:
            raise ValueError(f"Fewer than {n_clusters} samples differ from each other. Lower `n_clusters`.")
        values, obs = pack_members(clustering, cohort, profiles, key_added, rng)

    params = {"n_clusters": n_clusters, "donor_key": donor_key, "key": cohort.key}
    values |= pack_clustering(clustering, evidence)
    return _store.save(adata, key_added, "sample_clusters", params, values, obs=obs, copy=copy)
