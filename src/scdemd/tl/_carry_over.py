"""A reference's models of outcomes and its clusters, applied to the samples that were projected on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _inputs, _store
from .._inputs.outcomes import covariate_columns
from .._inputs.variables import Term, read_term
from .._store.clusters import load_clustering, pack_members
from .._store.prediction import load_predictor, read_profiles
from .._store.results import results_of

if TYPE_CHECKING:
    from anndata import AnnData

    from .._inputs.outcomes import Encoding
    from .._stats.prediction_features import Profiles


def _covariate(cohort: _store.Cohort, encoding: Encoding) -> Term:
    """Read a model's covariate from the new samples, and name those for which it is of no use."""
    term = Term(encoding.name, np.full(len(cohort.ids), np.nan), None)
    if not encoding.predicts:  # the new cells were adapted to the reference as a whole
        return term
    if encoding.name in _inputs.column_names(cohort.adata) and cohort.column(encoding.name).notna().any():
        term = read_term(cohort.column(encoding.name))
    if len(unknown := cohort.ids[np.isnan(encoding.columns(term)[:, 0])]):
        _inputs.warn(
            f"The reference's model uses the covariate {encoding.name!r}, and query.obs gives the samples "
            f"{_inputs.quoted(unknown, 3)} no value that it knows. They count as average in it."
        )
    return term


def _predictions(result: _store.Result, cohort: _store.Cohort, profiles: Profiles) -> dict[str, Any]:
    predictor, encodings = load_predictor(result)
    columns = covariate_columns(encodings, [_covariate(cohort, own) for own in encodings], len(cohort.ids))
    return {
        "samples": cohort.ids,
        "categories": result.get("categories"),
        "metric": result["metric"],
        "predictions": predictor.predictions(predictor.scores(profiles, columns)),
        "source": cohort.signature(),
    }


def models_of(reference: AnnData, key: str) -> dict[str, _store.Result]:
    """Return, by key, the reference's models and clusters that rest on its present distances `key`."""
    found = {}
    for name, result in results_of(reference, "predict_samples", "sample_clusters").items():
        if result["params"]["key"] == key:
            try:
                _store.check_source(reference, result, same_samples=True)
                found[name] = result
            except _store.StaleResultError as error:
                _inputs.warn(f"In the reference, {error} Until then, new samples get nothing from it.")
    return found


def carry_over(query: AnnData, models: dict[str, _store.Result], key: str, rng: np.random.Generator) -> None:
    """Write what each model says of the samples that were projected to `key`, under the model's own key."""
    if not models:
        return
    cohort = _store.read_cohort(query, key)
    profiles = read_profiles(cohort, to_reference=True)
    for name, result in models.items():
        if result["tool"] == "predict_samples":
            values, obs = _predictions(result, cohort, profiles), None
        else:
            values, obs = pack_members(load_clustering(result), cohort, profiles, name, rng)
        _store.save(
            query, name, result["tool"], {**result["params"], "key": key}, values, obs=obs, copy=False
        )
