"""Tests of whether the distances between samples go with a variable."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _inputs, _stats, _store
from .._docs import shared_docs
from .._parallel import threads
from ._diffusion_emd import diffusion_emd
from ._manifold_emd import manifold_emd
from ._tests import MAX_PERMUTATIONS, least_pval

if TYPE_CHECKING:
    from collections.abc import Sequence

    from scipy import sparse


@dataclass(frozen=True)
class _Cohort:
    """The distances to test, from an AnnData of cells (with `stored`) or of samples."""

    ids: np.ndarray
    labels: _inputs.Labels | None
    distances: np.ndarray
    #: None for samples that are weights, which have no sampling noise.
    counts: np.ndarray | None
    stored: _store.StoredDistances | None


def _read_cohort(adata: AnnData, key: str) -> _Cohort:
    if _inputs.is_of_samples(adata):
        _inputs.lookup(_inputs.ALL_DISTANCES, adata.obsp, "adata.obsp", "Run scdemd.tl.diffusion_emd first.")
        ids, counts = np.arange(adata.n_obs), adata.obs["n_cells"].to_numpy() if "tiny" in adata.obs else None
        return _Cohort(ids, _inputs.Labels(ids, ids), adata.obsp[_inputs.ALL_DISTANCES], counts, None)
    stored = _store.load_distances(adata, key, whole=True)
    return _Cohort(stored.ids, stored.labels, stored.square(), stored.result["n_cells"][stored.rows], stored)


def _distances_again(
    adata: AnnData, result: _store.Result, measures: sparse.csr_array, rng: np.random.Generator
) -> np.ndarray:
    """Run the tool that wrote `result` again, on subsamples."""
    params: dict[str, Any] = {**result["params"], "sample_key": None, "weights_key": "weights"}
    fields: dict[str, Any]
    if "neighbors_key" in params:
        params["neighbors_key"], fields = "graph", {"obsp": {"graph": _store.load_graph(adata, result)}}
    else:
        # A new graph, since in the old one the cells of a large sample have more of their own as neighbours.
        cells = np.sort(measures.indices)
        measures, fields = measures[:, cells], {"X": _store.load_coordinates(adata, result)[cells]}
        params["use_rep"] = "X"
    drawn = AnnData(obs=pd.DataFrame(index=np.arange(measures.shape[1]).astype(str)), **fields)
    drawn.obsm["weights"] = measures.T.tocsr()
    tool = diffusion_emd if result["tool"] == "diffusion_emd" else manifold_emd
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the first run has given them
        tool(drawn, **params, rng=rng, key_added="matched")
    return drawn.uns["matched"]["distances"]


def _test(
    adata: AnnData,
    cohort: _Cohort,
    name: str,
    rows: np.ndarray,
    design: _stats.Design,
    n_permutations: int,
    seed: int,
) -> dict[str, Any]:
    """Return one row of the table."""
    distances, used = cohort.distances[np.ix_(rows, rows)], 1.0
    r2, statistic = _stats.effect(distances, design)
    if cohort.counts is not None and _stats.goes_with_counts(design, cohort.counts[rows], seed):
        if cohort.stored is None:
            raise ValueError(
                f"{name!r} goes with the samples' cell counts, so a valid test needs their cells. Put the "
                "column in the AnnData of cells, and pass that."
            )
        samples = _store.current_samples(adata, cohort.stored.result).subset(cohort.ids[rows])
        counts = _stats.matched_counts(design, samples.sizes, seed)
        drawn = _stats.subsample(samples.measures, counts, rng := np.random.default_rng(seed))
        distances, used = (
            _distances_again(adata, cohort.stored.result, drawn, rng),
            drawn.nnz / samples.measures.nnz,
        )
    pval, spread_pval = _stats.permanova(distances, design, n_permutations, seed)
    return {
        "r2": r2,
        "statistic": statistic,
        "pval": pval,
        "spread_pval": spread_pval,
        "min_pval": least_pval(name, design, n_permutations, seed),
        "permuted": design.scheme,
        "n_samples": len(design),
        "n_missing": len(cohort.ids) - len(rows),
        "cells_used": used,
    }


@shared_docs
def sample_association(
    adata: AnnData,
    variables: str | Sequence[str],
    *,
    covariates: str | Sequence[str] = (),
    donor_key: str | None = "auto",
    event_key: str | None = None,
    n_permutations: int = 999,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "sample_association",
    copy: bool = False,
) -> AnnData | None:
    """Test whether the distances between samples go with each variable (PERMANOVA).

    Samples are permuted, never cells. If cell counts go with a variable, its p-values come from
    distances between subsamples of matched sizes, which are computed here.

    Parameters
    ----------
    adata
        Annotated cells, or what :func:`scdemd.get.samples` returned.
    variables
        Columns of `obs` with one value per sample: categories, or numbers for a quantity. Each is
        tested on its own, without the samples that lack a value.
    {covariates}
    {donor_key}
    {event_key}
    {n_permutations}
    {key}
    {n_jobs}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. This field is written:

    `uns[key_added]`
        The table that :func:`scdemd.get.association` returns.
    """
    from scipy.stats import false_discovery_control

    _store.check_target(adata, key_added, "sample_association", copy=copy)
    _inputs.check_count("n_permutations", n_permutations, 1, MAX_PERMUTATIONS)
    _inputs.check_n_jobs(n_jobs)
    names, adjust_for = _inputs.as_names("variables", variables), _inputs.as_names("covariates", covariates)
    if not names:
        raise ValueError("`variables` is empty. Name one or more columns of adata.obs.")
    cohort = _read_cohort(adata, key)
    samples = _store.read_cohort(adata, key, whole=True)
    designs = {
        name: _inputs.build_design(_inputs.read_variable(samples, name, covariates, donor_key, event_key))
        for name in names
    }

    seed = int(_inputs.read_rng(rng).integers(2**63))
    with threads(n_jobs):
        table = pd.DataFrame(
            [_test(adata, cohort, name, *designs[name], n_permutations, seed) for name in names]
        )
    table["pval_adj"] = false_discovery_control(table["pval"])
    values = {
        "variables": np.array(names, object),
        "table": {column: table[column].to_numpy() for column in table},
        "source": cohort.stored and cohort.stored.signature(),
    }
    params = {
        "key": key,
        "covariates": adjust_for or None,
        "donor_key": donor_key,
        "n_permutations": n_permutations,
    }
    return _store.save(adata, key_added, "sample_association", params, values, copy=copy)
