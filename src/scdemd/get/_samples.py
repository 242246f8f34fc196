"""An AnnData with one row per sample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _inputs, _stats, _store
from .._docs import shared_docs
from .._inputs.columns import read_palette
from .._parallel import threads

if TYPE_CHECKING:
    from collections.abc import Mapping


def _beside(obs: pd.DataFrame, ours: Mapping[str, np.ndarray], prefix: str) -> pd.DataFrame:
    """Add columns, under a prefix where the user has a column of that name with other values."""

    def name_for(name: str) -> str:
        return (
            f"{prefix}_{name}"
            if name in obs and not pd.Series(ours[name], obs.index).equals(obs[name])
            else name
        )

    added = pd.DataFrame({name_for(name): values for name, values in ours.items()}, obs.index)
    return pd.concat([obs.drop(columns=added.columns, errors="ignore"), added], axis=1)


def _type_shares(cohort: _store.Cohort, key: str) -> dict[str, np.ndarray]:
    """Return each type's share of each sample. Files cannot hold a column with a slash in its name."""
    if not isinstance(cohort, _store.StoredDistances):
        raise ValueError("`cell_type_key` needs the AnnData of cells, not one of samples.")
    types = _inputs.as_labels(_inputs.read_column(cohort.adata, key))
    measures = _store.current_samples(cohort.adata, cohort.result).subset(cohort.ids).measures
    shares = _stats.sum_by_label(measures, types.codes, len(types.names))
    return {name.replace("/", "|"): column for name, column in zip(types.names, shares.T, strict=True)}


def _probes(shares: _store.Shares) -> pd.DataFrame:
    names = [
        f"cell {cell} after {steps} steps" for cell, steps in zip(shares.cells, shares.steps, strict=True)
    ]
    return pd.DataFrame({"cell": shares.cells, "steps": shares.steps}, pd.Index(names))


def _geometry(
    cohort: _store.Cohort, n_comps: int, n_neighbors: int | None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the map and the graph of the samples, as entries of `obsm`, `obsp` and `uns`."""
    if cohort.projected:
        mds = dict(cohort.reference_map or {})
        return {"X_mds": mds.pop("points")} if mds else {}, {}, {"mds": mds}
    distances = cohort.square()
    layout, n = _stats.classical_mds(distances, n_comps), len(distances)
    size = min(n_neighbors or int(np.clip(n // 4, 4, 15)), n)
    graph = _stats.sample_graph(_stats.nearest_by_row(distances, max(size - 1, 1)), size - 1)
    neighbors = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {"n_neighbors": size, "method": "umap", "metric": "euclidean", "use_rep": "X_mds"},
    }
    obsp = {_inputs.ALL_DISTANCES: distances, "distances": graph[0], "connectivities": graph[1]}
    return {"X_mds": layout.points}, obsp, {"mds": {"variance_ratio": layout.shares}, "neighbors": neighbors}


@shared_docs
def samples(
    adata: AnnData,
    *,
    key: str = "diffusion_emd",
    cell_type_key: str | None = None,
    n_comps: int = 2,
    n_neighbors: int | None = None,
) -> AnnData:
    """Return an AnnData with one row per sample, which stands without the cells.

    Tests of association, prediction, clusters and the plots of samples take it in place of the cells, also
    after it was subset, annotated or saved. So do scanpy's tools and scikit-learn.

    Parameters
    ----------
    {cohort}
    {key}
    cell_type_key
        A column of `obs` with the cells' types. Each type's share of a sample becomes a column of `obs`,
        with `|` for any `/` in its name.
    n_comps
        Number of axes of the map.
    n_neighbors
        Size of a sample's neighbourhood in the graph, itself included. By default a quarter of the
        samples, from 4 to 15.

    Returns
    -------
    An AnnData with these fields. Projected samples have no graph, and lie on the reference's map.

    `X`, `var`
        The shares: how much of the sample lies around a probe cell, relative to all cells pooled. `var` has
        the probe's row among the cells (`cell`) and the `steps` of diffusion. Change `X` as you like.
    `obs`
        The columns of `adata.obs` that are constant within samples, and those of these figures that
        the result has: `n_cells`; `tiny` (fewer than 10); `noise_floor`, the plain distance by which
        sampling noise alone displaces the sample; `mixing`, near 1 if its cells have other samples'
        as neighbours as often as by chance, and 0 if never; `outlier_score`, a robust z-score of the
        distance to its five nearest; `near_duplicate`, if it is as close to another sample as two draws
        from one; `off_manifold`, the share of cells unlike any in the reference; `relative_depth`, the
        counts per cell over the reference's. Where a column of yours has one of these
        names, ours gets the prefix `scdemd_`.
    `obsm["X_mds"]`
        A map by classical multidimensional scaling. The other entries of `obsm` are what the tools read.
    `obsp["sample_distances"]`
        All distances.
    `obsp["distances"]`, `obsp["connectivities"]`, `uns["neighbors"]`
        The neighbour graph, as `scanpy.pp.neighbors` would store it.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 10, n_types=4)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> table = scdemd.get.samples(adata, cell_type_key="cell_type")
    >>> table.obs[["condition", "n_cells", "type 1"]].shape
    (10, 3)
    """
    cohort = _store.read_cohort(adata, key)
    _inputs.check_count("n_comps", n_comps, 1)
    if n_neighbors is not None:
        _inputs.check_count("n_neighbors", n_neighbors, 2)
    obs = cohort.annotations()
    with threads():
        maps, obsp, uns = _geometry(cohort, n_comps, n_neighbors)
        quality = cohort.all_quality()
        obsm, record = _store.pack_cohort(cohort, quality)
    for name in obs.select_dtypes("category"):
        if palette := read_palette(adata, name):
            uns[f"{name}_colors"] = [palette[category] for category in obs[name].cat.categories]
    obs = _beside(obs, quality, "scdemd")
    if cell_type_key is not None:
        obs = _beside(obs, _type_shares(cohort, cell_type_key), cell_type_key)
    x, var = (shares.values.copy(), _probes(shares)) if (shares := cohort.shares) else (None, None)
    return AnnData(x, obs, var, uns | record, obsm=obsm | maps, obsp=obsp)
