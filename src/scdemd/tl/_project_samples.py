"""New samples on a frozen reference."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _inputs, _store
from .._docs import shared_docs
from .._parallel import threads
from .._store.projection import pack_placement
from ._carry_over import carry_over, models_of
from ._query_space import Source, adapt_batches, read_batches, share_space, summarize

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from numpy.typing import ArrayLike

#: With more than this share of its cells off the manifold, a sample's place says little.
_MOSTLY = 0.5


def _warn_if_off_manifold(ids: np.ndarray, shares: np.ndarray) -> None:
    if len(foreign := ids[shares > _MOSTLY]):
        _inputs.warn(
            f"Most cells of the samples {_inputs.quoted(foreign)} lie off the reference's manifold, so their "
            "distances mean little. Check that both were prepared alike. If they come from another batch, "
            "pass `batch_key`, or integrate both and pass `use_rep`."
        )


@shared_docs
def project_samples(
    query: AnnData,
    reference: AnnData,
    sample_key: str,
    *,
    batch_key: str | Sequence[str] | None = None,
    use_rep: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "projected_samples",
    copy: bool = False,
) -> AnnData | None:
    """Place new samples on a reference, which stays as it is.

    The new cells are brought to the reference's normalisation, depth and coordinates. Each then stands on
    its nearest reference cell, and each new sample is embedded and corrected as the reference's were.

    Parameters
    ----------
    query
        The new cells, as raw counts or normalised to any total. Markers must be transformed as the
        reference's were.
    reference
        The cells on which :func:`scdemd.tl.diffusion_emd` ran. If it has a PCA, it needs no `X`.
    {sample_key}
    batch_key
        The column or columns of `query.obs` that tell its batches. Each is adapted to the reference first.
        By default the query is one batch, adapted only if the reference was built on the coordinates of
        :func:`scdemd.tl.manifold_ot_adapt`.
    use_rep
        A key of `obsm` under which both objects hold coordinates of one shared space. By default the
        query's features, matched by name, go through the steps that the reference's went through.
    mask_obs
        Limit the new samples' mass to these cells. By default those that stand on a cell within the
        reference's mask, if it had one.
    key
        The key in `reference.uns` of its result.
    {n_jobs}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` a copy of the query, else nothing. These fields of the query are written:

    `uns[key_added]`
        `samples`, `reference_samples`, `distances`, `embedding`, `off_manifold` (each sample's share of
        cells unlike any in the reference; about 0.01 for samples like its own), for counts `relative_depth`,
        and the reference's map. Read them with :mod:`scdemd.get` and :mod:`scdemd.pl`, passing
        `key=key_added`.
    `uns["predict_samples"]`, `uns["sample_clusters"]`, `obs["sample_clusters"]`
        If the reference has such results, what they say of the new samples, under the same keys.

    Examples
    --------
    >>> import scdemd
    >>> cells = scdemd.datasets.simulated_cohort(3000, 10, n_pcs=10)
    >>> is_new = cells.obs["sample"] == "S01"
    >>> query, reference = cells[is_new].copy(), cells[~is_new].copy()
    >>> scdemd.tl.diffusion_emd(reference, "sample")
    >>> scdemd.tl.project_samples(query, reference, "sample", use_rep="X_pca")
    >>> scdemd.get.distances(query, key="projected_samples").shape
    (1, 9)
    """
    _store.check_target(query, key_added, "project_samples", copy=copy, name="query")
    _inputs.check_adata(reference, "reference")
    _inputs.check_n_jobs(n_jobs)
    source = Source.read(reference, key)
    # An object that is projected on itself keeps its models.
    models = {} if query is reference and not copy else models_of(reference, key)
    for name, model in models.items():
        _store.check_target(query, name, model["tool"], copy=copy, name="query")
    samples = _inputs.read_samples(query, sample_key, mask_obs=mask_obs, at_least=1)
    batches = read_batches(query, batch_key, samples.cells)
    n_bytes = 8 * len(samples.ids) * sum(source.frozen.embedding.signal.shape)
    _inputs.require_memory(n_bytes, f"Placing {len(samples.ids):,} samples", "Place fewer at a time.")

    rng = _inputs.read_rng(rng)
    # Its own stream, so that the same cells get the same result by whichever way they reach the coordinates.
    [preparing] = rng.spawn(1)
    with threads(n_jobs):
        shared = share_space(query, samples, source, use_rep, preparing)
        if shared.unadapted or batch_key is not None:
            shared = adapt_batches(shared, batches, reference, preparing)
        anchors = source.frozen.anchor(shared.old.values, shared.new, samples.cells, rng)
        if mask_obs is None and (mask := source.samples.mask) is not None:
            samples = _inputs.within_mask(samples, mask[anchors.cells], "the reference's `mask_obs`")
        placement = source.frozen.place(samples.measures, anchors, rng)
        _warn_if_off_manifold(samples.ids, placement.off_manifold)

        depths = None if shared.depths is None else shared.depths.loc[samples.ids].to_numpy()
        values = _store.describe_cohort(query, samples) | summarize(shared, samples, source, anchors.cells)
        values |= pack_placement(reference, source.stored, placement, depths)
        columns = np.array(batch_key, object) if isinstance(batch_key, list | tuple) else batch_key
        params = {"sample_key": sample_key, "batch_key": columns, "use_rep": use_rep, "key": key}
        out = _store.save(query, key_added, "project_samples", params, values, copy=copy)
        carry_over(query if out is None else out, models, key_added, rng)
    return out
