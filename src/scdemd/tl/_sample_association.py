"""Tests of whether the samples go with a variable."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs, _stats, _store, _transport
from .._docs import shared_docs
from .._inputs.variables import Term
from .._log import step
from .._parallel import threads
from .._store.transport import distance_options
from ._tests import TestOptions

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData


def _matched_distances(
    cohort: _store.StoredDistances, rows: np.ndarray, test: _stats.PermutationTest
) -> tuple[np.ndarray, float]:
    """Solve the transport again between subsamples of matched sizes. Also return the share of cells drawn."""
    result, rng = cohort.result, np.random.default_rng(test.seed)
    samples = _store.current_samples(cohort.adata, result).subset(cohort.ids[rows])
    drawn = _stats.subsample(
        samples.measures, _stats.matched_counts(test.design, samples.sizes, test.seed), rng
    )
    cells = np.bincount(drawn.indices, minlength=drawn.shape[1]) > 0
    _store.load_coordinates(cohort.adata, result)  # refuses if they have changed
    params = result["params"]
    x = _inputs.read_coordinates(
        cohort.adata, params["use_rep"], params.get("n_pcs"), cells, params.get("mask_var")
    )
    distances = _transport.compare_samples(x.values, drawn[:, cells], distance_options(params), rng)[1]
    return distances, drawn.nnz / samples.measures.nnz


def _given_counts(variable: _inputs.Variable, counts: np.ndarray) -> _inputs.Variable:
    """Add the cell counts to the covariates."""
    terms = [Term("the number of cells", column, None) for column in _stats.count_covariates(counts).T]
    return replace(variable, covariates=[*variable.covariates, *terms])


def _test(
    cohort: _store.Cohort, distances: np.ndarray, variable: _inputs.Variable, options: TestOptions
) -> dict[str, Any]:
    """Return one row of the table."""
    rows, test = options.test(cohort, variable)
    distances, shares, counts, used = distances[np.ix_(rows, rows)], cohort.shares, cohort.counts, 1.0
    inner = _stats.gower(distances)
    effect, noise = _stats.effect(inner, test.design), None
    if counts is not None and _stats.goes_with_counts(test.design, counts[rows], test.seed):
        if shares is not None:
            noise = _stats.count_covariates(counts[rows])
        elif isinstance(cohort, _store.StoredDistances) and cohort.result["tool"] == "manifold_emd":
            distances, used = _matched_distances(cohort, rows, test)
            inner = _stats.gower(distances)
        else:
            test = options.test(cohort, variable := _given_counts(variable, counts))[1]
    if shares is None:
        pvalues = _stats.distances_pvalues(inner, test)
    else:
        sizes = np.ones(len(rows)) if counts is None else counts[rows]
        pvalues = _stats.shares_pvalues(
            [values[rows] for values in shares.by_scale()], inner, sizes, test, noise
        )
    return {
        **asdict(effect),
        **asdict(pvalues),
        "spread_pval": np.maximum(_stats.spread_pval(inner, test, noise), test.least_pval),
        "min_pval": test.least_pval,
        "permuted": test.design.scheme,
        "donor_key": variable.donor_key or "",
        "covariates": ", ".join(variable.adjusted_for),
        "n_samples": len(rows),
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
    """Test whether the samples differ with each variable: broadly, or in one small population.

    Samples or donors are permuted, never cells. The test allows for groups that differ in their numbers of
    cells or in their spread. If the distances were computed on coordinates from
    :func:`scdemd.tl.manifold_ot_adapt`, its batch is a covariate.

    Parameters
    ----------
    {cohort}
    variables
        Columns of `obs` with one value per sample: categories, or numbers for a quantity. `"a:b"` is the
        interaction of two, beyond their own effects. Each is tested on its own, without the samples that
        lack a value.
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

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(3000, 16, n_types=4, effect=2)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.sample_association(adata, "condition", covariates="age")
    >>> bool(scdemd.get.association(adata).loc["condition", "pval"] < 0.01)
    True
    """
    from scipy.stats import false_discovery_control

    _store.check_target(adata, key_added, "sample_association", copy=copy)
    options = TestOptions.read(covariates, donor_key, event_key, n_permutations, n_jobs, rng)
    if not (names := _inputs.as_names("variables", variables)):
        raise ValueError("`variables` is empty. Name one or more columns of adata.obs.")
    if event_key is not None and len(names) > 1:
        raise ValueError(
            "`event_key` belongs to one time. Test that in a call of its own, with a `key_added`."
        )
    cohort = _store.read_cohort(adata, key, whole=True)
    distances, asked = cohort.square(), [options.variable(cohort, name) for name in names]

    with threads(n_jobs), step("testing the samples"):
        table = pd.DataFrame([_test(cohort, distances, variable, options) for variable in asked], names)
    table["pval_adj"] = false_discovery_control(table["pval"].to_numpy())
    params = {
        "key": cohort.key,
        "covariates": _inputs.as_names("covariates", covariates) or None,
        "donor_key": next(filter(None, table["donor_key"]), None),
        "event_key": event_key,
        "n_permutations": n_permutations,
    }
    values = {**_store.pack_association(table), "source": cohort.signature()}
    return _store.save(adata, key_added, "sample_association", params, values, copy=copy)
