"""How a model of an outcome, and its predictions, are laid out in a result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._inputs.outcomes import Encoding
from .._stats.prediction import Predictor
from .._stats.prediction_features import Profiles
from .._stats.prediction_model import Linear
from .distances import StoredDistances

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._stats.prediction import Prediction
    from .._stats.prediction_outcomes import Outcome
    from .reader import Cohort
    from .results import Result

SCORE_COLUMNS = "score", "low", "high", "pval"


def read_profiles(cohort: Cohort, *, to_reference: bool = False, summarized: bool = True) -> Profiles:
    """Return all that is known of the samples. Distances to a reference serve only its models."""
    has_pairs = not isinstance(cohort, StoredDistances) or "distances" in cohort.result
    distances = cohort.matrix() if has_pairs and cohort.projected == to_reference else None
    shares = cohort.shares
    summaries = cohort.summaries if summarized or shares is None else {}
    if shares is None:
        return Profiles(
            None, None, summaries, cohort.square() if distances is None else distances, cohort.counts
        )
    return Profiles(shares.values, shares.steps, summaries, distances, cohort.counts)


def pack_predictor(predictor: Predictor, encodings: Sequence[Encoding]) -> dict[str, Any]:
    """Return the entry `model`. Covariates are kept by position, so that no user's text is a key."""
    linear = predictor.linear
    covariates = {
        str(at): {
            "name": own.name,
            "categories": own.levels,
            "means": own.means,
            "scale": own.scale,
            "predicts": own.predicts,
        }
        for at, own in enumerate(encodings)
    }
    return {
        "weights": linear.weights,
        "intercept": linear.intercept,
        "whitening": predictor.whiten,
        "covariates": covariates or None,
        "covariate_weights": linear.covariate_weights if covariates else None,
    }


def load_predictor(result: Result) -> tuple[Predictor, list[Encoding]]:
    """Return the model that `pack_predictor` stored, and how its covariates enter it."""
    model = result["model"]
    intercept, covariates = model["intercept"], model.get("covariates", {})
    linear = Linear(dict(model["weights"]), model.get("covariate_weights", intercept[None][:0]), intercept)
    encodings = [
        Encoding(own["name"], own.get("categories"), own["means"], own["scale"], own["predicts"])
        for own in (covariates[at] for at in sorted(covariates, key=int))
    ]
    return Predictor(linear, model.get("whitening"), "categories" in result), encodings


def pack_prediction(prediction: Prediction, outcome: Outcome, rows: np.ndarray) -> dict[str, Any]:
    """Return the outcome, the predictions and their scores. `rows` are the samples that have an outcome."""

    def of_all(values: np.ndarray) -> np.ndarray:
        filled = np.full((len(prediction.predictions), *values.shape[1:]), np.nan)
        filled[rows] = values
        return filled

    events = getattr(outcome, "events", None)
    entries = {
        "metric": outcome.metric,
        "predictions": prediction.predictions,
        "observed": of_all(outcome.values[:, 0]),
        "events": None if events is None else of_all(events[:, 0]),
    }
    if prediction.folds is None:
        return entries
    return entries | {
        "models": np.array(list(prediction.scores), object),
        "scores": np.array(list(prediction.scores.values())),
        "baselines": {name: of_all(values) for name, values in prediction.baselines.items()} or None,
        "folds": np.nan_to_num(of_all(prediction.folds.T), nan=-1).astype(np.int32),
    }
