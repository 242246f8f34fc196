"""Adaptation of batches to a reference, by optimal transport on a learned manifold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from .. import _inputs, _store, _transport
from .._docs import shared_docs
from .._inputs.columns import as_text
from .._inputs.coordinates import raw_coordinates
from .._inputs.samples import TINY, from_labels
from .._log import step
from .._parallel import threads
from .._store.transport import adapt_options, for_all_cells, pack_adaptation
from ._manifold_options import check_method, check_not_overwritten

if TYPE_CHECKING:
    from anndata import AnnData


def _read_batches(adata: AnnData, key: str, reference: Any) -> tuple[_inputs.Samples, int]:
    """Return the batches, and the reference's place among them."""
    batches = from_labels(_inputs.read_labels(adata, key))
    n = len(batches.ids)
    if n < 2 or n > max(50, 0.5 * batches.measures.nnz):
        raise ValueError(
            f"adata.obs[{key!r}] has {n:,} value{'s' * (n != 1)} for {adata.n_obs:,} cells, and adaptation "
            "needs two or more batches of many cells. As `batch_key`, name the column that tells them apart."
        )
    if reference is not None:
        _inputs.lookup(as_text(reference), batches.ids, f"adata.obs[{key!r}]", "Name one as `reference`.")
    if len(tiny := batches.ids[batches.sizes < TINY]):
        _inputs.warn(
            f"The batches {_inputs.quoted(tiny)} are tiny (fewer than {TINY} cells): so few cells cannot "
            "tell a batch effect from their own differences."
        )
    return batches, int(
        batches.sizes.argmax() if reference is None else (batches.ids == as_text(reference)).argmax()
    )


def _read_known_labels(
    adata: AnnData, key: str, batches: _inputs.Samples, reference: int
) -> tuple[pd.Categorical, np.ndarray]:
    """Return a column as categories, and their codes in the reference, with -1 for all other cells."""
    column, rows = _inputs.read_column(adata, key), batches.measures[[reference]].indices
    labelled = rows[_inputs.as_labels(column).codes[rows] >= 0]
    if not len(labelled):
        raise ValueError(
            f"The reference {batches.ids[reference]!r} has no labels in adata.obs[{key!r}]. "
            "Name a labelled batch as `reference`, or leave `labels_key` out."
        )
    labels, known = pd.Categorical(column), np.full(adata.n_obs, -1, np.int32)
    known[labelled] = labels.codes[labelled]
    return labels, known


@shared_docs
def manifold_ot_adapt(
    adata: AnnData,
    batch_key: str,
    *,
    reference: str | int | None = None,
    labels_key: str | None = None,
    manifold: _transport.ManifoldName = "geodesic",
    solver: _transport.SolverName = "unbalanced",
    mapping: _transport.MappingName = "smooth",
    use_rep: str | None = None,
    n_pcs: int | None = None,
    n_neighbors: int = 15,
    n_comps: int | None = None,
    diffusion_time: float | None = None,
    epsilon: float | None = None,
    n_landmarks: int | None = None,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "manifold_ot",
    copy: bool = False,
) -> AnnData | None:
    """Move every batch onto a reference, by optimal transport along the manifold of cells.

    With the defaults, batches may differ in composition, a population that the reference lacks only
    follows its batch's common shift, and differences between the samples of a batch are kept.

    Parameters
    ----------
    {adata}
    batch_key
        The column of `obs` that tells each cell's batch. Cells without a value stay where they are.
    reference
        The batch that stays where it is. By default the largest.
    labels_key
        A column of `obs` whose values in the reference are carried over, by a vote of each adapted cell's
        15 nearest. Its values in other batches are never read.
    manifold
        Where the squared ground cost is taken; see :func:`scdemd.tl.manifold_emd`.
    solver
        `"unbalanced"` lets the compositions differ. `"exact"`, `"sinkhorn"` and `"gaussian"` (the closed
        form) move all the mass, and so force the reference's composition on each batch.
    mapping
        `"smooth"` adds a smooth displacement to the cells. `"barycentric"` is Lahav and Talmon's
        algorithm as written: one pooled graph, one plan, and each cell put at the mean of its targets.
    {use_rep}
    {n_pcs}
    {n_neighbors}
    n_comps, diffusion_time
        As in :func:`scdemd.tl.manifold_emd`.
    epsilon
        The entropic width. For `"unbalanced"` it is a share of the cost between neighbours, by default
        0.7; for `"sinkhorn"`, of the mean cost, by default 0.01.
    n_landmarks
        The most weighted points that stand for a batch. By default 300, or up to 3,000 if barycentric.
    {n_jobs}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. These fields are written:

    `obsm["X_" + key_added]`
        The adapted cells, in the input's coordinates.
    `obsm["X_" + key_added + "_coords"]`
        The learned coordinates: of the adapted cells if smooth, of the input if barycentric.
    `obs[key_added + "_matched"]`
        The share of each cell that found a counterpart in the reference.
    `obs[key_added + "_label"]`, `obs[key_added + "_confidence"]`
        With `labels_key`: the label, and its share of the vote times the matched share.
    `uns[key_added]`
        `params` (with `reference` as used) and the plans, which :func:`scdemd.get.transport_plan` reads.
    """
    _store.check_target(adata, key_added, "manifold_ot_adapt", copy=copy)
    params: dict[str, Any] = {
        **{"batch_key": batch_key, "labels_key": labels_key, "manifold": manifold, "solver": solver},
        **{"mapping": mapping, "n_pcs": n_pcs, "n_neighbors": n_neighbors, "n_comps": n_comps},
        **{"diffusion_time": diffusion_time, "epsilon": epsilon, "n_landmarks": n_landmarks},
    }
    check_method(params, get_args(_transport.SolverName))
    _inputs.check_choice("mapping", mapping, get_args(_transport.MappingName))
    _inputs.check_n_jobs(n_jobs)
    batches, home = _read_batches(adata, batch_key, reference)
    cells = batches.cells
    if labels_key is not None:
        labels, known = _read_known_labels(adata, labels_key, batches, home)

    options, rng = adapt_options(params), _inputs.read_rng(rng)
    with threads(n_jobs):
        coordinates = _inputs.read_coordinates(adata, use_rep, n_pcs, cells)
        check_not_overwritten(coordinates.key, f"X_{key_added}", f"X_{key_added}_coords")
        x, measures = coordinates.values, batches.measures[:, cells]
        _inputs.require_memory(5 * x.nbytes, f"Adapting {len(x):,} cells", "Lower `n_pcs`.")
        with step(f"adapting {len(batches.ids):,} batches"):
            moved = _transport.adapt(x, measures, home, options, rng)
        obs: dict[str, Any] = {f"{key_added}_matched": for_all_cells(moved.matched, cells)}
        if labels_key is not None:
            codes, votes = _transport.transfer_labels(x + moved.displacement, known[cells], rng)
            obs[f"{key_added}_label"] = pd.Categorical.from_codes(
                for_all_cells(codes, cells, -1), dtype=labels.dtype
            )
            obs[f"{key_added}_confidence"] = for_all_cells(votes * moved.matched, cells)

    original = raw_coordinates(adata, coordinates.key, n_pcs)[0]
    adapted = original.astype(np.promote_types(original.dtype, np.float32), order="C")
    adapted += for_all_cells(moved.displacement, cells, 0) * coordinates.scale
    unit = coordinates.scale if options.manifold.keeps_lengths else 1.0
    obsm = {f"X_{key_added}": adapted, f"X_{key_added}_coords": for_all_cells(unit * moved.coords, cells)}
    values = {
        **_store.describe_cohort(adata, batches),
        "digest": coordinates.digest,
        **pack_adaptation(moved, cells),
    }
    params |= {"reference": batches.ids[home], "use_rep": coordinates.key}
    return _store.save(adata, key_added, "manifold_ot_adapt", params, values, obs=obs, obsm=obsm, copy=copy)
