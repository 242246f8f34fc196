"""Predict an outcome of the samples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs, _store
from .._docs import shared_docs
from .._inputs.outcomes import Encoding, covariate_columns, nuisance_columns, read_outcome
from .._log import step
from .._parallel import threads
from .._stats.prediction import PredictionOptions, predict
from .._stats.prediction_cells import cell_scores
from .._store.prediction import pack_prediction, pack_predictor, read_profiles
from ._tests import TestOptions

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData

    from .._stats import Design


def _cell_columns(
    cohort: _store.Cohort,
    rows: np.ndarray,
    design: Design,
    scores: np.ndarray,
    levels: np.ndarray | None,
    seed: int,
) -> dict[str, Any]:
    """Return how the model's scores follow each cell; nothing without the cells and their graph."""
    if not isinstance(cohort, _store.StoredDistances) or cohort.result["tool"] != "diffusion_emd":
        return {}
    try:
        samples = _store.original_samples(cohort.adata, cohort.result)
    except _store.StaleResultError:
        return {}
    operator = _store.load_model(cohort.result).operator(_store.load_graph(cohort.adata, cohort.result))
    found = cell_scores(operator, samples.subset(cohort.ids[rows]).measures, scores, design.nuisance, seed)
    has_mass = np.bincount(samples.measures.indices, minlength=len(found)) > 0
    columns = {"score": np.where(has_mass, found.max(axis=1), np.nan)}
    if found.shape[1] > 1:
        columns["category"] = pd.Categorical.from_codes(np.where(has_mass, found.argmax(axis=1), -1), levels)
    return columns


@shared_docs
def predict_samples(
    adata: AnnData,
    variable: str,
    *,
    cv: int | None = 5,
    covariates: str | Sequence[str] = (),
    donor_key: str | None = "auto",
    event_key: str | None = None,
    n_permutations: int = 999,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "predict_samples",
    copy: bool = False,
) -> AnnData | None:
    """Predict a category, a quantity or survival from each sample's cells, and say how well that works.

    Each sample that has a value is predicted by models that saw no sample of its donor. Simpler summaries
    of the samples are scored on the same folds. Samples without a value are predicted from all the others,
    and so are those that :func:`scdemd.tl.project_samples` later places on `adata`.

    Parameters
    ----------
    {cohort}
    variable
        A column of `obs` with one value per sample, or NaN. Two distinct values count as categories.
    cv
        The number of folds; fewer are used if a category has fewer donors. With `None`, only the samples
        without a value are predicted, and nothing is scored.
    covariates
        Columns of `obs` to predict from as well, such as age or stage. The p-value then tests what the
        cells add to them. Numbers count as continuous; make codes categorical. A batch by which the cells
        were adapted is always adjusted for, and predicts only if it is named here.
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
    With `copy=True` the copy, else nothing. These fields are written:

    `uns[key_added]`
        The model, the predictions and their scores. Read them with :func:`scdemd.get.predictions` and
        :func:`scdemd.get.prediction_scores`. `params` has `cv`, `donor_key` and `covariates` as used.
    `obs[key_added + "_score"]`
        For cells on which :func:`scdemd.tl.diffusion_emd` ran: from -1 to 1, how the model's prediction
        goes with the share of the cell's neighbourhood in a sample. It is positive for cells that speak for
        the second of two categories, for higher values, or for an earlier event.
    `obs[key_added + "_category"]`
        With more than two categories, the one that the cell speaks for, and that its score is about.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.predict_samples(adata, "condition", n_permutations=99)
    >>> list(scdemd.get.prediction_scores(adata).index)
    ['scdemd', 'pseudobulk', 'composition', 'quantiles', 'n_cells']
    """
    _store.check_target(adata, key_added, "predict_samples", copy=copy)
    if cv is not None:
        _inputs.check_count("cv", cv, 2)
    shared = TestOptions.read(covariates, donor_key, event_key, n_permutations, n_jobs, rng)
    cohort = _store.read_cohort(adata, key, whole=True)
    asked = shared.variable(cohort, variable)
    outcome, levels = read_outcome(asked, scored=cv is not None)
    rows, design = _inputs.build_design(asked)
    named = _inputs.as_names("covariates", covariates)
    encodings = [Encoding.of(term, rows, predicts=term.name in named) for term in asked.covariates]
    columns = covariate_columns(encodings, asked.covariates, len(cohort.ids))
    options = PredictionOptions(cv, n_permutations, nuisance_columns(encodings), shared.seed)

    with threads(n_jobs):
        with step(f"predicting {variable!r}, which {len(rows)} of {len(cohort.ids)} samples have"):
            found = predict(read_profiles(cohort), columns, rows, outcome, design, options)
        with step("scoring the cells"):
            cells = _cell_columns(cohort, rows, design, found.fitted, levels, shared.seed)

    values = {"samples": cohort.ids, "categories": levels, "source": cohort.signature()}
    values |= pack_prediction(found, outcome, rows) | {"model": pack_predictor(found.predictor, encodings)}
    params: dict[str, Any] = {
        "variable": variable,
        "cv": None if found.folds is None else int(found.folds.max()) + 1,
        "covariates": asked.adjusted_for or None,
        "donor_key": asked.donor_key,
        "event_key": event_key,
        "n_permutations": n_permutations,
        "key": cohort.key,
    }
    obs = {f"{key_added}_{name}": column for name, column in cells.items()}
    return _store.save(adata, key_added, "predict_samples", params, values, obs=obs, copy=copy)
