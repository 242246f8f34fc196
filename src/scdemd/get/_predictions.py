"""The predictions of a model, and their scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs, _store
from .._docs import shared_docs
from .._stats.prediction import OURS
from .._store.prediction import SCORE_COLUMNS

if TYPE_CHECKING:
    from anndata import AnnData


def load_prediction(adata: AnnData, key: str) -> _store.Result:
    """Return a result of `predict_samples`, unless its distances were computed again."""
    result = _store.load(adata, key, "predict_samples")
    _store.check_source(adata, result, same_samples=False)
    return result


@shared_docs
def predictions(adata: AnnData, *, model: str = "scdemd", key: str = "predict_samples") -> pd.DataFrame:
    """Return what :func:`scdemd.tl.predict_samples` predicts for each sample.

    Parameters
    ----------
    adata
        The AnnData on which the tool ran, or samples that were then projected on it.
    model
        A row of :func:`scdemd.get.prediction_scores`. Baselines predict only the samples that have a value.
    {key}

    Returns
    -------
    One row per sample. One that has a value is predicted out of fold, or with `cv=None` not at all.

    `predicted`
        The likeliest category, or the expected quantity. For survival, the log hazard ratio against the
        average sample, so a high value means an early event.
    a column for each category
        Its probability.
    `observed`, and for survival `event`
        The outcome; missing for the samples that the model was not fitted to.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.predict_samples(adata, "severity", n_permutations=99)
    >>> list(scdemd.get.predictions(adata).columns)
    ['predicted', 'observed']
    """
    result = load_prediction(adata, key)
    _inputs.check_choice("model", model, [OURS, *result.get("baselines", {})])
    values = result["predictions"] if model == OURS else result["baselines"][model]
    observed = result.get("observed", np.full(len(values), np.nan))
    table: dict[str, Any] = {"predicted": values[:, 0], "observed": observed}
    if "events" in result:
        table["event"] = pd.array(result["events"], "boolean")
    if (levels := result.get("categories")) is not None:
        likeliest = np.where(np.isnan(values[:, 0]), -1, values.argmax(axis=1))
        names = [f"P({level})" if level in table else level for level in levels]
        table = {
            "predicted": pd.Categorical.from_codes(likeliest, levels),
            **dict(zip(names, values.T, strict=True)),
            "observed": pd.Categorical.from_codes(np.nan_to_num(observed, nan=-1).astype(int), levels),
        }
    frame = pd.DataFrame(table, pd.Index(result["samples"]), copy=True)
    return frame[frame.index.isin(_store.read_cohort(adata, result["params"]["key"]).ids)]


@shared_docs
def prediction_scores(adata: AnnData, *, key: str = "predict_samples") -> pd.DataFrame:
    """Return how well :func:`scdemd.tl.predict_samples` predicts held-out donors, beside simpler models.

    Parameters
    ----------
    {cohort}
    {key}

    Returns
    -------
    A row for `scdemd`, and one for each baseline that the data allow: `pseudobulk` (the samples' means),
    `composition` (their parts in 30 clusters of cells), `quantiles` (five of each axis), `n_cells` alone, and
    the `covariates` alone. All but `n_cells` include the covariates. The columns are:

    `score`
        The AUROC (its mean over more than two categories), Spearman's correlation or the concordance, among
        the samples of each fold. `attrs["metric"]` says which.
    `low`, `high`
        Its 95% interval.
    `pval`
        How often permuted outcomes score as well. With covariates, it tests what the cells add to them.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.predict_samples(adata, "condition", n_permutations=99)
    >>> list(scdemd.get.prediction_scores(adata).columns)
    ['score', 'low', 'high', 'pval']
    """
    result = load_prediction(adata, key)
    if "model" not in result:
        raise ValueError("Projected samples have predictions and no scores. Pass the reference for those.")
    if "scores" not in result:
        raise ValueError(
            f"adata.uns[{key!r}] was fitted with `cv=None`, which scores nothing. "
            "Run scdemd.tl.predict_samples with `cv=5`."
        )
    _store.check_source(adata, result, same_samples=True)
    table = pd.DataFrame(result["scores"], pd.Index(result["models"], name="model"), SCORE_COLUMNS, copy=True)
    table.attrs["metric"] = result["metric"]
    return table
