"""New samples on a frozen reference."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _inputs, _store
from .._docs import shared_docs
from .._inputs.coordinates import check_finite, raw_coordinates, standardize
from .._inputs.query import in_reference_space
from .._parallel import threads
from .._store.projection import load_reference, pack_placement

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import ArrayLike

#: With more than this share of its cells off the manifold, a sample's place says little.
_MOSTLY = 0.5
#: Cells beyond so many of the reference's radii are far off it in any case, and their squares would overflow.
_FARTHEST = 1e6


def _shared_space(
    query: AnnData,
    reference: AnnData,
    result: _store.Result,
    use_rep: str | None,
    cells: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates of the query's and of the reference's `cells`, standardised alike."""
    own = result["params"].get("use_rep")
    key, n_pcs = use_rep or own, result["params"].get("n_pcs") if use_rep in (None, own) else None
    if key == own and own is not None:
        _store.load_coordinates(reference, result)  # refuses if they have changed
    old = _inputs.read_coordinates(reference, key, n_pcs, cells[1])
    if use_rep in (None, "X"):
        new, where = in_reference_space(query, reference, old.key, n_pcs), "query.X"
    else:
        _inputs.lookup(use_rep, query.obsm, "query.obsm")
        new, where = raw_coordinates(query, old.key, None)[0][:, :n_pcs], f"query.obsm[{use_rep!r}]"
    if new.shape[1] != len(old.centre):
        raise ValueError(
            f"{where} has {new.shape[1]} columns, and the reference's has {len(old.centre)}. "
            "As `use_rep`, name coordinates that both share."
        )
    check_finite(new := new[cells[0]], where)
    reach = _FARTHEST * old.scale
    return standardize(new.clip(old.centre - reach, old.centre + reach), old.centre, old.scale), old.values


def _warn_if_off_manifold(ids: np.ndarray, shares: np.ndarray) -> None:
    if len(foreign := ids[shares > _MOSTLY]):
        _inputs.warn(
            f"Most cells of the samples {_inputs.quoted(foreign)} lie off the reference's manifold, so their "
            "distances mean little. Check that both were normalised alike, or integrate them and pass "
            "`use_rep`."
        )


@shared_docs
def project_samples(
    query: AnnData,
    reference: AnnData,
    sample_key: str,
    *,
    use_rep: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "projected_samples",
    copy: bool = False,
) -> AnnData | None:
    """Place new samples on a reference, which stays as it is.

    Each new cell stands on its nearest reference cell, and each new sample is then embedded and
    corrected as the reference's were. No batch effect is removed.

    Parameters
    ----------
    query
        The new cells, normalised as the reference's were. Scaling by `scanpy.pp.scale` need not match.
    reference
        The cells on which :func:`scdemd.tl.diffusion_emd` ran.
    {sample_key}
    use_rep
        A key of `obsm` under which both objects hold coordinates of one shared space. By default the
        query's features, matched by name, go through the reference's own scaling, centring and PCA.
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
    With `copy=True` a copy of the query, else nothing. This field of the query is written:

    `uns[key_added]`
        `samples`, `reference_samples`, `distances`, `embedding`, `off_manifold` (each sample's share of
        cells unlike any in the reference; about 0.01 for samples like its own) and the reference's map.
        Read them with :mod:`scdemd.get` and :mod:`scdemd.pl`, passing `key=key_added`.
    """
    _store.check_target(query, key_added, "project_samples", copy=copy, name="query")
    _inputs.check_adata(reference, "reference")
    _inputs.check_n_jobs(n_jobs)
    stored = _store.load_distances(reference, key, "diffusion_emd", whole=True)
    result, known = stored.result, _store.original_samples(reference, stored.result)
    samples = _inputs.read_samples(query, sample_key, mask_obs=mask_obs, at_least=1)
    frozen = load_reference(reference, result, known)
    _inputs.require_memory(
        8 * len(samples.ids) * sum(frozen.embedding.signal.shape),
        f"Placing {len(samples.ids):,} samples",
        "Place fewer at a time.",
    )

    rng = _inputs.read_rng(rng)
    with threads(n_jobs):
        queries, x = _shared_space(query, reference, result, use_rep, (samples.cells, frozen.on_graph))
        anchors = frozen.anchor(x, queries, samples.cells, rng)
        if mask_obs is None and known.mask is not None:
            samples = _inputs.within_mask(samples, known.mask[anchors.cells], "the reference's `mask_obs`")
        placement = frozen.place(samples.measures, anchors, rng)
        values = _store.describe_cohort(query, samples) | pack_placement(reference, stored, placement)
    _warn_if_off_manifold(samples.ids, placement.off_manifold)
    params = {"sample_key": sample_key, "use_rep": use_rep, "key": key}
    return _store.save(query, key_added, "project_samples", params, values, copy=copy)
