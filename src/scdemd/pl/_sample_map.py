"""Where samples lie on a map: one that is stored, or one made from their distances."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from .. import _inputs, _store, get
from .._parallel import threads
from .._stats.layout import classical_mds, diffusion_map, without_covariates
from ._figure import check_components, find_basis, read_basis

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd

_COMPUTED = "mds", "phate", "diffmap", "umap"
#: The maps that follow neighbourhoods need a few samples more than they have axes.
_SPARE_SAMPLES = 3


@dataclass(frozen=True)
class SampleMap:
    """The places of samples: first those of a reference, if there is one. NaN for a sample left out."""

    points: np.ndarray
    name: str
    #: Each axis's share of the variance, where the method has one.
    shares: np.ndarray | None = None
    #: The annotations of the reference's samples.
    reference: pd.DataFrame | None = None

    def axis_names(self, columns: Sequence[int]) -> list[str]:
        """Return the labels of these axes."""
        return [
            f"{self.name} {at + 1}" + ("" if self.shares is None else f" ({self.shares[at]:.0%})")
            for at in columns
        ]


def _phate(distances: np.ndarray, n_comps: int) -> np.ndarray:
    try:
        from phate import PHATE
    except ImportError as error:
        raise ImportError("basis='phate' needs the phate package: pip install 'scdemd[phate]'.") from error

    # Its kernel divides by the distance to a near sample, which the correction for noise can make zero.
    apart = np.maximum(distances, 1e-3 * distances.mean()) * (1 - np.eye(len(distances)))
    # A Gaussian kernel: PHATE's sharp default suits thousands of cells, and breaks a cohort into islands.
    kernel = {"knn_dist": "precomputed_distance", "knn": int(np.clip(len(apart) // 4, 2, 5)), "decay": 2}
    phate = PHATE(n_comps, n_landmark=None, mds_solver="smacof", random_state=0, verbose=0, **kernel)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they advise on options that the user cannot reach from here
        return phate.fit_transform(apart)


def _umap(distances: np.ndarray, n_comps: int) -> np.ndarray:
    """Return what scanpy gives on the table of `get.samples`."""
    import scanpy as sc

    table = get.samples(AnnData(shape=(len(distances), 0), obsp={_inputs.ALL_DISTANCES: distances}))
    sc.tl.umap(table, n_components=n_comps)
    return read_basis(table, "umap")[0]


def _covariate_columns(cohort: _store.Cohort, covariates: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples that have all covariates, and their columns."""
    terms = [_inputs.read_term(cohort.column(name)) for name in covariates]
    known = ~np.isnan([term.values for term in terms]).any(axis=0)
    columns = np.hstack([term.columns(known) for term in terms]) if known.any() else np.empty((0, 0))
    if np.linalg.matrix_rank(np.column_stack([np.ones(len(columns)), columns])) >= len(columns):
        raise ValueError(
            f"Taking out {_inputs.quoted(covariates)} leaves no difference between the {len(columns)} "
            "samples that have all values. Leave out a covariate, or merge its categories."
        )
    if not known.all():
        _inputs.warn(f"The samples {_inputs.quoted(cohort.ids[~known])} lack a covariate, and are not drawn.")
    return np.flatnonzero(known), columns


def _computed(cohort: _store.Cohort, basis: str, n_comps: int, covariates: Sequence[str]) -> SampleMap:
    distances, rows = cohort.square(), np.arange(len(cohort.ids))
    if covariates:
        rows, columns = _covariate_columns(cohort, covariates)
        distances = without_covariates(distances[np.ix_(rows, rows)], columns)
    points, shares = np.full((len(cohort.ids), n_comps), np.nan), None
    if basis == "mds":
        layout = classical_mds(distances, n_comps)
        points[rows], shares = layout.points, layout.shares
    elif len(rows) < n_comps + _SPARE_SAMPLES or not distances.any():
        raise ValueError(
            f"basis={basis!r} needs {n_comps + _SPARE_SAMPLES} or more samples that differ. Use basis='mds'."
        )
    else:
        points[rows] = {"phate": _phate, "diffmap": diffusion_map, "umap": _umap}[basis](distances, n_comps)
    return SampleMap(points, basis.upper(), shares)


def _stored(cohort: _store.Cohort, basis: str) -> SampleMap | None:
    """Return the reference's map for projected samples, or an embedding in a table of samples."""
    if basis == "mds" and (mds := cohort.reference_map):
        points = np.vstack([mds["reference_points"], mds["points"]])
        return SampleMap(points, "MDS", mds["variance_ratio"], mds["reference_obs"])
    if isinstance(cohort, _store.StoredDistances) or find_basis(cohort.adata, basis) is None:
        return None
    shares = cohort.adata.uns.get("mds", {}).get("variance_ratio") if basis == "mds" else None
    if shares is not None and cohort.key in cohort.adata.obsp and cohort.key != _inputs.ALL_DISTANCES:
        return None  # the table's map is that of its own distances
    return SampleMap(*read_basis(cohort.adata, basis), shares)


def sample_map(
    cohort: _store.Cohort, basis: str, components: Sequence[int], covariates: Sequence[str]
) -> SampleMap:
    """Return a map that has these components."""
    n_comps, method = max(1, *check_components(components)) + 1, str(basis).removeprefix("X_")
    stored = None if covariates else _stored(cohort, method) or _stored(cohort, basis)
    # All the axes of MDS are known from the distances, also those that were not stored.
    if stored and (method != "mds" or cohort.projected or stored.points.shape[1] >= n_comps):
        check_components(components, stored.points.shape[1])
        return stored
    if method.casefold() not in _COMPUTED:
        raise KeyError(
            f"`basis` must be one of {_inputs.quoted(_COMPUTED)} or, without `covariates`, an embedding in "
            f"the `obsm` of an AnnData of samples, not {basis!r}."
        )
    if cohort.projected:
        raise ValueError(
            "Projected samples lie only on their reference's MDS map, which needs its distances between all "
            "pairs. For another `basis` or `covariates`, run scdemd.tl.diffusion_emd on all samples together."
        )
    with threads():
        return _computed(cohort, method.casefold(), n_comps, covariates)
