"""The kinds of outcome: what a model is fitted to, how it is scored, and how its scores become predictions.

Values are samples by versions: the observed outcome, or many permutations of it at once. Scores compare only
samples of one fold, because each fold's model has its own offset and scale; pooling them biases a score down.
The metrics are written out for that reason, and because a p-value takes some 100,000 of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from .._parallel import compiled
from .survival import martingale_residuals

#: Calibration rescales a score and never reverses it: a model that seems worse than chance is only noise.
_LEAST_SLOPE = 0.1
#: The prior deviation of that slope, which is one if the model's own scale is right.
_SLOPE_DEVIATION = 2.0
#: The normal quantile of a 95% interval.
_Z = 1.96
#: Fewer samples have hardly a rank correlation.
LEAST_PER_FOLD = 3


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return centred ranks within each column, ties averaged."""
    from scipy.stats import rankdata

    return rankdata(values, axis=0) - (len(values) + 1) / 2


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=0) + 1e-30)


@dataclass(frozen=True)
class Outcome(ABC):
    """An outcome of the samples that have one."""

    values: np.ndarray
    metric: ClassVar[str]

    @property
    def width(self) -> int:
        """The number of targets per version."""
        return 1

    def take(self, sources: np.ndarray) -> Self:
        """Return the observed values of the samples in `sources`, which has a column for each version."""
        return replace(self, values=self.values[sources, 0])

    @abstractmethod
    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return what a model is fitted to, from the values of these samples alone: `width` per version."""

    @abstractmethod
    def agreement(self, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, by target, the numerator and the denominator that one fold adds to the metric."""

    @abstractmethod
    def strata(self, rows: np.ndarray, donors: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the classes that folds should spread evenly, and the most folds that these donors allow."""

    @abstractmethod
    def calibrate(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return a slope and an offset for each target, from scores that these samples got while held out."""

    def interval(self, score: float, spread: float) -> tuple[float, float]:
        """Return Wilson's interval, with as many trials as give a score under chance this `spread`."""
        c = (2 * _Z * spread) ** 2
        middle, half = score + c / 2, np.sqrt(c * score * (1 - score) + c**2 / 4)
        return np.clip((middle - half) / (1 + c), 0, score), np.clip((middle + half) / (1 + c), score, 1)


def donors_per_class(classes: np.ndarray, donors: np.ndarray, n_classes: int) -> np.ndarray:
    """Count the donors that have a sample in each class."""
    return np.bincount(np.unique([classes, donors], axis=1)[0], minlength=n_classes)


def probabilities(log_odds: np.ndarray) -> np.ndarray:
    """Return each class's probability, from its odds against the rest. Two classes need one column."""
    each = expit(np.hstack([-log_odds, log_odds]) if log_odds.shape[1] == 1 else log_odds).clip(1e-300)
    return each / each.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Categories(Outcome):
    """Codes from zero. Each class is told from the rest, and scored by the area under its ROC curve."""

    n_classes: int
    metric = "AUROC"

    @property
    def width(self) -> int:
        """One target per class; the first of two says nothing more."""
        return self.n_classes if self.n_classes > 2 else 1

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return an indicator of each class."""
        members = self.values[rows, :, None] == np.arange(self.n_classes)[-self.width :]
        return members.reshape(len(rows), -1).astype(float)

    def agreement(self, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count the pairs of a member and another sample, and those in the right order (Mann-Whitney)."""
        members = self.targets(rows)
        pairs = members.sum(axis=0) * (len(rows) - members.sum(axis=0))
        return (members * _ranks(scores)).sum(axis=0) + pairs / 2, pairs

    def strata(self, rows: np.ndarray, donors: np.ndarray) -> tuple[np.ndarray, int]:
        """Give each fold a donor of each class."""
        classes = self.values[rows, 0]
        return classes, donors_per_class(classes, donors, self.n_classes).min()

    def calibrate(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Fit Platt's sigmoid to balanced classes, and add the classes' odds in the cohort.

        Their odds in a training fold would mirror those in its test fold, and tilt every prediction wrongly.
        """
        from sklearn.linear_model import LogisticRegression

        priors, lines = self.targets(np.arange(len(self.values))).mean(axis=0), []
        for members, score, prior in zip(self.targets(rows).T, scores.T, priors, strict=True):
            line, unit = (_LEAST_SLOPE, 0.0), prior * (1 - prior)  # the slope of the sigmoid at the prior
            if np.ptp(members):
                # The default penalty is a prior of deviation one.
                platt = LogisticRegression(class_weight="balanced")
                platt.fit(score[:, None] * _SLOPE_DEVIATION / unit, members)
                line = max(line, (platt.coef_.item() * _SLOPE_DEVIATION, platt.intercept_.item()))
            lines.append((line[0] / unit, line[1] + logit(prior)))
        return np.transpose(lines)


@dataclass(frozen=True)
class Quantity(Outcome):
    """Numbers, scored by Spearman's correlation."""

    metric = "Spearman"

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return standardised ranks, so that a few extreme values do not decide the fit."""
        return _unit(_ranks(self.values[rows])) * np.sqrt(len(rows))

    def agreement(self, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weigh the fold's correlation by its degrees of freedom."""
        ranks = _unit(_ranks(self.values[rows]))
        weights = ranks.any(axis=0) * (len(rows) - 1.0)
        return weights * (ranks * _unit(_ranks(scores))).sum(axis=0), weights

    def strata(self, rows: np.ndarray, donors: np.ndarray) -> tuple[np.ndarray, int]:
        """Give each fold a few donors."""
        return np.zeros(len(rows), int), len(set(donors)) // LEAST_PER_FOLD

    def calibrate(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Regress the values on the scores."""
        from sklearn.linear_model import ridge_regression

        values = self.values[rows, 0]
        standard = _unit(values - values.mean()) * np.sqrt(len(rows))
        slope = ridge_regression(scores, standard, 1 / _SLOPE_DEVIATION**2).item()
        return np.array([[max(slope, _LEAST_SLOPE) * values.std()], [values.mean()]])

    def interval(self, score: float, spread: float) -> tuple[float, float]:
        """Return Fisher's interval."""
        limit = 1 - 1 / len(self.values)
        low, high = np.tanh(np.arctanh(np.clip(score, -limit, limit)) + np.array([-_Z, _Z]) * spread)
        return min(low, score), max(high, score)


@compiled
def _concordant(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count, by column, the pairs that are ranked as they fail, and all whose order is known (Harrell)."""
    right, pairs = np.zeros(times.shape[1]), np.zeros(times.shape[1])
    for i in range(len(times)):
        for j in range(len(times)):
            for at in range(times.shape[1]):
                outlives = (times[j, at] > times[i, at]) | ((times[j, at] == times[i, at]) & ~events[j, at])
                known = events[i, at] & outlives
                pairs[at] += known
                right[at] += known * ((risks[i, at] > risks[j, at]) + 0.5 * (risks[i, at] == risks[j, at]))
    return right, pairs


@dataclass(frozen=True)
class Survival(Outcome):
    """Censored times, scored by concordance. A high score means an early event."""

    events: np.ndarray
    metric = "concordance"

    def take(self, sources: np.ndarray) -> Self:
        """Keep each time with its event."""
        return replace(self, values=self.values[sources, 0], events=self.events[sources, 0])

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return martingale residuals."""
        return martingale_residuals(self.values[rows], self.events[rows])

    def agreement(self, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count comparable and concordant pairs."""
        return _concordant(*map(np.ascontiguousarray, (self.values[rows], self.events[rows], scores)))

    def strata(self, rows: np.ndarray, donors: np.ndarray) -> tuple[np.ndarray, int]:
        """Give each fold a few donors, and an event."""
        events = self.events[rows, 0].astype(int)
        most = min(donors_per_class(events, donors, 2)[1], len(set(donors)) // LEAST_PER_FOLD)
        return events * (np.count_nonzero(events == 0) >= most), most

    def calibrate(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Scale the scores to log hazard ratios: a Poisson regression of the events on those expected."""
        from sklearn.linear_model import PoissonRegressor

        events = self.events[rows, 0]
        expected = events - self.targets(rows)[:, 0]
        if not (seen := expected > 0).any():
            return np.array([[_LEAST_SLOPE], [0]])
        poisson = PoissonRegressor(alpha=1 / (_SLOPE_DEVIATION**2 * events.sum()))
        poisson.fit(scores[seen] / events.mean(), events[seen] / expected[seen], expected[seen])
        return np.array([[max(poisson.coef_.item(), _LEAST_SLOPE) / events.mean()], [0]])
