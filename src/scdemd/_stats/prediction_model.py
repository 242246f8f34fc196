"""A linear model: the average of a Bayesian regression on each view, weighted by how well each fits.

Targets are columns, each tuned on its own, so that all permutations together cost a few matrix products.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg
from scipy.special import softmax

from .components import Components

if TYPE_CHECKING:
    from collections.abc import Mapping

    from .components import View

#: Noise over signal, from a view that explains 99% of the target to one that explains 1%.
_PENALTIES = np.logspace(-2, 2, 13)
#: The power of a view's marginal likelihood in its weight. The views err differently, so their mean
#: beats the single likeliest; but one that stands out, as for a rare population, must take over.
_VIEW_TEMPERING = 0.15
#: Three views come from the graph and err alike, so the two that do not start with twice the weight.
_PRIOR_VOTES = {"quantiles": 2, "covariances": 2}
#: A root share that varies less than this between samples is mostly noise, and is not scaled up.
_SHARE_FLOOR = 0.05
#: Small enough to leave no trace of a covariate, and large enough for a category that a fold lacks.
_COVARIATE_PENALTY = 0.1


@dataclass(frozen=True)
class Linear:
    """`score = sum(view @ weights[view]) + covariates @ covariate_weights + intercept`, by target."""

    weights: dict[str, np.ndarray]
    covariate_weights: np.ndarray
    intercept: np.ndarray

    def __call__(self, views: Mapping[str, np.ndarray], covariates: np.ndarray) -> np.ndarray:
        """Return the scores, samples by targets."""
        start = covariates @ self.covariate_weights + self.intercept
        return sum((views[name] @ weights for name, weights in self.weights.items()), start)


def _ridge(x: np.ndarray, y: np.ndarray, df: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, averaged over the penalties, and the log Bayes factor against no effect.

    `y` has columns of unit length. With `K = x x^T`, a penalty's likelihood is
    `det(I + K / penalty)^(-1/2) (y^T (I + K / penalty)^-1 y)^(-df/2)`.
    """
    values, vectors = np.linalg.eigh(x.T @ x)
    values = values.clip(0)
    along, inverse = (x @ vectors).T @ y, 1 / (values + _PENALTIES[:, None])
    volumes = np.log1p(values / _PENALTIES[:, None]).sum(axis=1, keepdims=True)
    logs = -(volumes + df * np.log(np.maximum(1 - inverse @ along**2, 1e-12))) / 2
    odds = np.exp(logs - (best := logs.max(axis=0)))
    return vectors @ (along * (inverse.T @ (odds / odds.sum(axis=0)))), best + np.log(odds.mean(axis=0))


def _single_effect(x: np.ndarray, y: np.ndarray, df: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for a model in which one unknown column matters, as with one rare population.

    Under Zellner's prior, a column's Bayes factor is `(1 + n)^(-1/2) (1 - r^2 n / (n + 1))^(-df/2)`.
    Its root is the column's weight, so that neighbouring probes share the effect and average their noise.
    """
    n = len(x)
    lengths = np.sqrt(np.einsum("ij,ij->j", x, x) + n * _SHARE_FLOOR**2)[:, None]
    r = (x.T / lengths) @ y.astype(x.dtype)
    left = 1 - np.square(r) * (n / (n + 1))
    least = left.min(axis=0)
    roots = np.exp(np.log(least / left) * x.dtype.type(df / 4))
    evidence = np.log(np.square(roots).mean(axis=0)) - (np.log1p(n) + df * np.log(least)) / 2
    return roots * r / (lengths * roots.sum(axis=0)), evidence


@dataclass(frozen=True)
class Learner:
    """The views and the covariates from which a model predicts, with a row for each sample."""

    views: Mapping[str, View]
    covariates: np.ndarray
    #: The columns of `covariates` that are taken out of the views and the target, but predict nothing.
    nuisance: tuple[int, ...] = ()

    def fit(self, rows: np.ndarray, targets: np.ndarray) -> Linear:
        """Fit the targets of these samples: first by the covariates, and what is left by the views."""
        middle = self.covariates[rows].mean(axis=0)
        covariates = self.covariates[rows] - middle
        gram = covariates.T @ covariates + _COVARIATE_PENALTY * np.eye(len(middle))
        regress = linalg.solve(gram, covariates.T)
        df = len(rows) - 1 - np.vdot(regress, covariates.T)

        def adjusted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            left = values - (mean := values.mean(axis=0))
            left -= covariates @ (slopes := regress @ left)
            return left, mean, slopes

        y, _, slopes = adjusted(targets)
        slopes[list(self.nuisance)] = 0
        y /= (lengths := np.linalg.norm(y, axis=0) + 1e-30)
        parts = {name: adjusted(view.values[rows]) for name, view in self.views.items()}
        fits = {
            name: (_ridge if isinstance(view, Components) else _single_effect)(parts[name][0], y, df)
            for name, view in self.views.items()
        }
        weights, intercept = {}, np.zeros(y.shape[1])
        odds = [np.log(_PRIOR_VOTES.get(name, 1)) + _VIEW_TEMPERING * fit[1] for name, fit in fits.items()]
        votes = softmax(odds, axis=0) if odds else []
        for (name, (own, _)), vote in zip(fits.items(), votes, strict=True):
            weights[name] = own * (vote * lengths).astype(own.dtype)
            intercept -= parts[name][1] @ weights[name]
            slopes -= parts[name][2] @ weights[name]
        return Linear(weights, slopes, intercept - middle @ slopes)

    def scores(self, model: Linear, rows: np.ndarray) -> np.ndarray:
        """Return the scores of these samples. They average zero over the samples that were fitted."""
        return model({name: view.values[rows] for name, view in self.views.items()}, self.covariates[rows])

    def subset(self, rows: np.ndarray) -> Learner:
        """Return the learner for these samples."""
        views = {name: replace(view, values=view.values[rows]) for name, view in self.views.items()}
        return replace(self, views=views, covariates=self.covariates[rows])

    def on_features(self, model: Linear) -> Linear:
        """Return a model of the views' components as one of their features, which new samples have too."""
        weights, intercept = dict(model.weights), model.intercept
        for name, view in self.views.items():
            if isinstance(view, Components):
                weights[name] = view.loadings @ weights[name]
                intercept = intercept - view.mean @ weights[name]
        return Linear(weights, model.covariate_weights, intercept)
