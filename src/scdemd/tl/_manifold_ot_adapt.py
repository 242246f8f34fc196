"""Adaptation of batches to a reference, by optimal transport on a learned manifold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from .. import _inputs, _store, _transport
from .._docs import shared_docs
from .._inputs.coordinates import default_key, raw_coordinates
from .._inputs.samples import TINY, from_labels
from .._inputs.variables import as_names
from .._log import step
from .._parallel import threads
from .._store.transport import adapt_options, for_all_cells, pack_adaptation
from ..get._transport import batch_id
from ._manifold_options import check_method, check_not_overwritten, warn_if_unsupported

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from numpy.typing import ArrayLike


def _read_batches(adata: AnnData, keys: list[str]) -> _inputs.Samples:
    if not keys:
        raise ValueError("As `batch_key`, name the column of adata.obs that tells the batches apart.")
    batches = from_labels(_inputs.read_labels(adata, keys))
    n = len(batches.ids)
    if n < 2 or n > max(50, 0.5 * batches.measures.nnz):
        raise ValueError(
            f"{_named(keys)} has {n:,} value{'s' * (n != 1)} for {adata.n_obs:,} cells, and adaptation "
            "needs two or more batches of many cells. As `batch_key`, name the column that tells them apart."
        )
    if len(tiny := batches.ids[batches.sizes < TINY]):
        _inputs.warn(
            f"The batches {_inputs.quoted(tiny)} are tiny (fewer than {TINY} cells): so few cells cannot "
            "tell a batch effect from their own differences."
        )
    return batches


def _named(keys: list[str]) -> str:
    return f"adata.obs[{keys[0] if len(keys) == 1 else keys!r}]"


def _read_labels(adata: AnnData, key: str) -> pd.Categorical:
    """Return a column as categories, with words such as "Unknown" as missing values."""
    column = _inputs.read_column(adata, key)
    labels, known = pd.Categorical(column), _inputs.without_placeholders(_inputs.as_labels(column)).codes >= 0
    return pd.Categorical.from_codes(np.where(known, labels.codes, -1), dtype=labels.dtype)


def _choose_reference(
    batches: _inputs.Samples, keys: list[str], reference: Any, labels: pd.Categorical | None
) -> int:
    """Return the place of the named batch, or else of the one with the most cells that have a label."""
    sizes = batches.sizes if labels is None else (batches.measures > 0) @ (labels.codes >= 0).astype(int)
    home = int(sizes.argmax())
    if reference is not None:
        name = batch_id(reference)
        _inputs.lookup(name, batches.ids, _named(keys), "Name one as `reference`.")
        home = list(batches.ids).index(name)
    if not sizes[home]:
        raise ValueError(
            f"The reference {batches.ids[home]!r} has no labels in `labels_key`; words like 'Unknown' count "
            "as missing. Name a labelled batch as `reference`, or leave `labels_key` out."
        )
    return home


def _label_columns(
    x: np.ndarray,
    labels: pd.Categorical,
    in_reference: np.ndarray,
    cells: np.ndarray,
    rng: np.random.Generator,
) -> tuple[pd.Categorical, np.ndarray]:
    """Return the transferred labels of all cells, and the votes for those of the adapted cells `x`."""
    with step("transferring the labels"):
        codes, votes = _transport.transfer_labels(x, labels.codes[cells], in_reference, rng)
    return pd.Categorical.from_codes(for_all_cells(codes, cells, -1), dtype=labels.dtype), votes


@shared_docs
def manifold_ot_adapt(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    reference: str | int | Sequence[str | int] | None = None,
    labels_key: str | None = None,
    manifold: _transport.ManifoldName = "geodesic",
    solver: _transport.SolverName = "unbalanced",
    mapping: _transport.MappingName = "smooth",
    use_rep: str | None = None,
    n_pcs: int | None = None,
    mask_var: str | ArrayLike | None = None,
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

    With the defaults, batches may differ in composition and by a gain per channel. A population that the
    reference lacks only follows its batch's common move, and differences between the samples of a batch
    are kept. A batch that would have to move far, onto cells of another shape, stays, with a warning.

    Parameters
    ----------
    {adata}
    batch_key
        The column of `obs` that tells each cell's batch, or several, whose combinations are the batches.
        Cells without a value stay where they are.
    reference
        The batch that stays where it is; with several columns, a value of each. By default the batch with
        the most cells or, with `labels_key`, the most labelled cells.
    labels_key
        A column of `obs` whose values in the reference are carried over, by a vote of each adapted cell's
        15 nearest. Words such as "Unknown" count as missing, and other batches' labels never vote.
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
    {mask_var}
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
        From 0 to 1, how surely the reference has cells like this one, however few.
    `obs[key_added + "_label"]`, `obs[key_added + "_confidence"]`
        With `labels_key`: the label, and its share of the vote times the matched share.
    `uns[key_added]`
        `params` (with `reference` as used) and the plans, which :func:`scdemd.get.transport_plan` reads.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(3000, 8, n_types=5, n_pcs=10, n_batches=2)
    >>> scdemd.tl.manifold_ot_adapt(adata, "batch", labels_key="cell_type")
    >>> adata.obsm["X_manifold_ot"].shape
    (3000, 10)
    >>> bool((adata.obs["manifold_ot_label"] == adata.obs["cell_type"]).mean() > 0.8)
    True
    """
    _store.check_target(adata, key_added, "manifold_ot_adapt", copy=copy)
    params: dict[str, Any] = {
        **{"labels_key": labels_key, "manifold": manifold, "solver": solver},
        **{"mapping": mapping, "n_pcs": n_pcs, "n_neighbors": n_neighbors, "n_comps": n_comps},
        **{"diffusion_time": diffusion_time, "epsilon": epsilon, "n_landmarks": n_landmarks},
    }
    check_method(params, get_args(_transport.SolverName))
    _inputs.check_choice("mapping", mapping, get_args(_transport.MappingName))
    _inputs.check_n_jobs(n_jobs)
    batches = _read_batches(adata, keys := as_names("batch_key", batch_key))
    labels = None if labels_key is None else _read_labels(adata, labels_key)
    home, cells = _choose_reference(batches, keys, reference, labels), batches.cells
    # Naming the default keeps the reader from advising an embedding that is integrated already.
    use_rep = default_key(adata) if use_rep is None and mask_var is None else use_rep

    options, rng = adapt_options(params), _inputs.read_rng(rng)
    with threads(n_jobs):
        coordinates = _inputs.read_coordinates(adata, use_rep, n_pcs, cells, mask_var)
        check_not_overwritten(coordinates.key, f"X_{key_added}", f"X_{key_added}_coords")
        x, measures = coordinates.values, batches.measures[:, cells]
        _inputs.require_memory(5 * x.nbytes, f"Adapting {len(x):,} cells", "Lower `n_pcs`.")
        with step(f"adapting {len(batches.ids):,} batches"):
            moved = _transport.adapt(x, measures, home, options, rng)
        obs: dict[str, Any] = {f"{key_added}_matched": for_all_cells(moved.matched, cells)}
        if labels is not None:
            label, votes = _label_columns(
                x + moved.displacement, labels, measures[[home]].indices, cells, rng
            )
            obs[f"{key_added}_label"] = label
            obs[f"{key_added}_confidence"] = for_all_cells(votes * moved.matched, cells)
    warn_if_unsupported(batches.ids, moved)

    original = raw_coordinates(adata, coordinates.key, n_pcs, coordinates.markers)[0]
    adapted = original.astype(np.promote_types(original.dtype, np.float32), order="C")
    adapted += for_all_cells(moved.displacement, cells, 0) * coordinates.scale
    unit = coordinates.scale if options.manifold.keeps_lengths else 1.0
    obsm = {f"X_{key_added}": adapted, f"X_{key_added}_coords": for_all_cells(unit * moved.coords, cells)}
    values = _store.describe_cohort(adata, batches) | pack_adaptation(moved, cells)
    values["digest"] = coordinates.digest
    params["batch_key"] = keys[0] if len(keys) == 1 else np.array(keys, object)
    params |= {"reference": batches.ids[home], "use_rep": coordinates.key, "mask_var": coordinates.markers}
    return _store.save(adata, key_added, "manifold_ot_adapt", params, values, obs=obs, obsm=obsm, copy=copy)
