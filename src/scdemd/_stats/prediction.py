"""Cross-validation that keeps donors together, with permutation p-values and calibrated predictions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import ranges, thread_map
from .permutations import pvalues
from .prediction_features import features, views, whitening
from .prediction_model import Learner, Linear
from .prediction_outcomes import Categories, Quantity, probabilities

if TYPE_CHECKING:
    from collections.abc import Callable

    from .design import Design
    from .prediction_features import Profiles
    from .prediction_outcomes import Outcome

Folds = list[tuple[np.ndarray, np.ndarray]]

OURS = "scdemd"
#: The views behind each row of the scores.
_MODELS = {
    OURS: ("shares", "populations", "distances", "quantiles", "covariances"),
    "pseudobulk": ("means",),
    "composition": ("composition",),
    "quantiles": ("quantiles",),
    "n_cells": ("n_cells",),
}
#: How the samples fall into folds moves a small cohort's score, and hardly a large one's.
_REPEATS, _LARGE_COHORT = 3, 500
_CALIBRATION_FOLDS = 5
#: An interval needs the spread of the scores under chance, however few permutations the p-value is to have.
_LEAST_PERMUTATIONS = 99
#: Targets that are fitted at once. With thousands of probes, this keeps the work within the cache.
_TARGETS_AT_ONCE = 256


@dataclass(frozen=True)
class PredictionOptions:
    """How a model is fitted and scored."""

    #: The most folds, or None to fit without scoring.
    cv: int | None
    n_permutations: int
    #: The columns of the covariates that are only adjusted for.
    nuisance: tuple[int, ...]
    seed: int


@dataclass(frozen=True)
class Predictor:
    """A fitted model that needs only a sample's profile. Its scores are calibrated."""

    linear: Linear
    whiten: np.ndarray | None
    #: Whether the scores are the log odds of classes.
    categorical: bool

    def scores(self, profiles: Profiles, covariates: np.ndarray) -> np.ndarray:
        """Return log odds, values or log hazard ratios."""
        return self.linear(features(profiles, self.whiten), covariates)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Return each class's probability, or else the scores."""
        return probabilities(scores) if self.categorical else scores


@dataclass(frozen=True)
class Prediction:
    """A model, and how well it does."""

    predictor: Predictor
    #: For all samples; out of fold for those that have an outcome, or NaN without folds.
    predictions: np.ndarray
    #: The final model's scores of the samples that it was fitted to.
    fitted: np.ndarray
    #: By model: its score, the ends of its interval, and its p-value.
    scores: dict[str, tuple[float, float, float, float]]
    #: By baseline: the out-of-fold predictions of the samples that have an outcome.
    baselines: dict[str, np.ndarray]
    #: Repeats by those samples: the fold that each was held out in.
    folds: np.ndarray | None


def _split(outcome: Outcome, rows: np.ndarray, donors: np.ndarray, cv: int, seed: list[int]) -> Folds:
    """Return up to `cv` pairs of training and test samples; none if the donors are too few."""
    from sklearn.model_selection import StratifiedGroupKFold

    strata, most = outcome.strata(rows, donors[rows])
    if most < 2:
        return []
    # Renaming the donors shuffles them. The splitter's own shuffle loses the strata before version 1.8.
    groups = np.random.default_rng(seed).permutation(donors.max() + 1)[donors[rows]]
    splits = StratifiedGroupKFold(min(cv, int(most))).split(rows, strata, groups)
    return [(rows[train], rows[test]) for train, test in splits if len(test)]


def _held_out(learner: Learner, outcome: Outcome, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    return learner.scores(learner.fit(train, outcome.targets(train)), test)


def _calibrated(learner: Learner, outcome: Outcome, rows: np.ndarray, inner: Folds) -> Linear:
    """Fit a model to these samples, and calibrate it on folds among them."""
    scores = np.zeros((len(outcome.values), outcome.width))
    for train, test in inner:
        scores[test] = _held_out(learner, outcome, train, test)
    slope, offset = outcome.calibrate(rows, scores[rows])
    model = learner.fit(rows, outcome.targets(rows))
    weights = {name: own * slope for name, own in model.weights.items()}
    return Linear(weights, model.covariate_weights * slope, model.intercept * slope + offset)


def _metric(learner: Learner, outcome: Outcome, folds: Folds, *, beyond_covariates: bool) -> np.ndarray:
    """Return the cross-validated metric by target; NaN where no fold has a pair to compare."""
    parts = []
    for train, test in folds:
        scores = _held_out(learner, outcome, train, test)
        if beyond_covariates:
            scores -= _held_out(replace(learner, views={}), outcome, train, test)
        parts.append(outcome.agreement(test, scores))
    right, pairs = np.sum(parts, axis=0)
    return right / np.where(pairs > 0, pairs, np.nan)


def _over_versions(metric: Callable[[np.ndarray], np.ndarray], sources: np.ndarray, width: int) -> np.ndarray:
    """Return the mean over its targets of each version's metric, for the versions that have one."""
    parts = ranges(sources.shape[1], max(_TARGETS_AT_ONCE // width, 1))
    found = np.concatenate(thread_map(lambda part: metric(sources[:, part]), parts)).reshape(-1, width)
    known = np.isfinite(found).sum(axis=1)
    return np.nansum(found, axis=1) / np.where(known > 0, known, np.nan)


def _score(
    learner: Learner, outcome: Outcome, design: Design, folds: Folds, sources: np.ndarray, n_permutations: int
) -> tuple[float, float, float, float]:
    """Return a model's score, interval and p-value. The first column of `sources` permutes nothing."""

    def plain(part: np.ndarray) -> np.ndarray:
        return _metric(learner, outcome.take(part), folds, beyond_covariates=False)

    def adjusted(part: np.ndarray) -> np.ndarray:
        # Freedman and Lane: permute what the covariates leave of the outcome, and adjust that again.
        left = design.adjusted(outcome.targets(np.arange(len(design))))
        moved = design.adjusted(left[part].reshape(len(design), -1))
        return _metric(learner, Quantity(moved.round(9)), folds, beyond_covariates=True)

    is_adjusted, tested = bool(learner.views and learner.covariates.size), n_permutations + 1
    scores = _over_versions(
        plain, sources[:, : _LEAST_PERMUTATIONS + 1 if is_adjusted else None], outcome.width
    )
    null = _over_versions(adjusted, sources[:, :tested], outcome.width) if is_adjusted else scores[:tested]
    if np.isnan(scores[0]) or np.isnan(null[0]):
        return scores[0], np.nan, np.nan, np.nan
    return (
        scores[0],
        *outcome.interval(scores[0], np.nanstd(scores[1:])),
        float(pvalues(null[~np.isnan(null)])),
    )


def _permutations(design: Design, options: PredictionOptions) -> np.ndarray:
    """Return samples by versions: whose outcome each sample takes. Donors trade theirs as wholes."""
    # Unlike a paired test, a prediction for a new donor also draws on how donors differ.
    scheme = "within and between donors" if "within" in design.scheme else design.scheme
    count, rng = max(options.n_permutations, _LEAST_PERMUTATIONS), np.random.default_rng(options.seed)
    return np.column_stack([np.arange(len(design)), design.sources(count, rng, scheme).T])


def _learners(
    profiles: Profiles, whiten: np.ndarray | None, covariates: np.ndarray, nuisance: tuple[int, ...]
) -> dict[str, Learner]:
    """Return our model and the baselines that the profiles allow. The cell count stands alone."""
    known, learners = views(profiles, whiten), {}
    for model, names in _MODELS.items():
        if own := {name: known[name] for name in names if name in known}:
            learners[model] = (
                Learner(own, covariates[:, :0]) if model == "n_cells" else Learner(own, covariates, nuisance)
            )
    return learners | ({"covariates": Learner({}, covariates)} if covariates.size else {})


def predict(
    profiles: Profiles,
    covariates: np.ndarray,
    rows: np.ndarray,
    outcome: Outcome,
    design: Design,
    options: PredictionOptions,
) -> Prediction:
    """Fit and score a model of the `outcome` that the samples `rows` have, and predict all samples."""
    whiten = whitening(profiles.summaries) if profiles.summaries else None
    everyone = _learners(profiles, whiten, covariates, options.nuisance)
    learners = {name: learner.subset(rows) for name, learner in everyone.items()}
    known, donors = np.arange(len(rows)), np.unique(design.donors, return_inverse=True)[1]

    def inner(train: np.ndarray) -> Folds:
        return _split(outcome, train, donors, _CALIBRATION_FOLDS, [options.seed])

    final = _calibrated(learners[OURS], outcome, known, inner(known))
    predictor = Predictor(everyone[OURS].on_features(final), whiten, isinstance(outcome, Categories))
    scores = everyone[OURS].scores(final, np.arange(len(covariates)))
    predictions, fitted = predictor.predictions(scores), scores[rows]
    if options.cv is None:
        predictions[rows] = np.nan  # the model has seen their outcomes
        return Prediction(predictor, predictions, fitted, {}, {}, None)

    n_repeats = _REPEATS if len(rows) <= _LARGE_COHORT else 1
    repeats = [_split(outcome, known, donors, options.cv, [options.seed, at]) for at in range(n_repeats)]
    folds, sources = [fold for repeat in repeats for fold in repeat], _permutations(design, options)

    def out_of_fold(fold: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        (train, test), within = fold, inner(fold[0])
        found = np.zeros((len(learners), len(rows), predictions.shape[1]))
        for at, learner in enumerate(learners.values()):
            model = _calibrated(learner, outcome, train, within)
            found[at, test] = predictor.predictions(learner.scores(model, test))
        return found

    held_out = dict(zip(learners, np.sum(thread_map(out_of_fold, folds), axis=0) / n_repeats, strict=True))
    predictions[rows] = held_out.pop(OURS)
    table = {
        name: _score(learner, outcome, design, folds, sources, options.n_permutations)
        for name, learner in learners.items()
    }
    fold_of = np.empty((n_repeats, len(rows)), np.int32)
    for own, repeat in zip(fold_of, repeats, strict=True):
        for at, (_, test) in enumerate(repeat):
            own[test] = at
    return Prediction(predictor, predictions, fitted, table, held_out, fold_of)
