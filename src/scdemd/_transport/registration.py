"""The gain and the shift per axis that lay a batch on the target, and whether their shapes support it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from .field import hill
from .mixture import featureless
from .shift import find_shift, mutual_weights

if TYPE_CHECKING:
    from .sketch import Sketch
    from .target import Target

#: Cells of the batch that are fitted. They pin a gain to within a few percent.
_CELLS = 1000
#: With fewer on either side, a batch has no shape to fit or to object with.
_FEWEST = 30
#: Steps of EM for a shift alone, which starts close to its end, and with gains.
_STEPS = 5, 12
#: A cell is an outlier if a featureless cloud explains it better by this many nats per axis.
_OUTLIER_MARGIN = 0.1
#: Each start of the gains equates a range between quantiles: the wide one ignores composition, and the
#: narrow one ignores wild values.
_TAILS = 0.03, 0.2
#: No instrument's gain is further off than this factor.
_MOST_GAIN = 20.0
#: What gains must add to the fit, in nats per cell and more for each axis: each fits some local effects.
_IMPROVEMENT = 0.3, 0.04
#: Gains `g` add about `sum(log(g)^2)`. They are looked for if a first guess promises this share of that.
_PROMISING = 0.5
#: The evidence that they must then have. They can give one population another's size, but not its parts.
#: Few axes cannot show that much, so it is at most the second figure for each axis after the first.
_EVIDENCE_FOR_GAINS = 2.0, 0.3
#: Evidence above this, in nats per cell, shows one structure whatever the covariances say.
_EVIDENCE = 0.5
#: One minus the cosine between covariances. One type in two batches stays below; two lineages pass.
_UNLIKE = 0.15
#: Few cells give a noisy cosine, so each side is forgiven this much over its effective number of cells.
_DOUBT = 4.0
#: The power of the inliers' weights in that. Any two clouds are alike just where they overlap.
_LENIENCE = 0.25
#: A move is large from this many squared radii on, which leaves a population no overlap with its old place.
_LARGE = 2.5


@dataclass(frozen=True)
class Registration:
    """`x * gain + shift` takes the source's cells, around its origin, to the target's, around theirs."""

    gain: np.ndarray
    shift: np.ndarray
    #: From 0 to 1: how well the shapes of what then overlaps agree.
    support: float
    is_large: bool


@dataclass(frozen=True)
class _Fit:
    """Gains, shifts and the components' shares, with each cell's log density and weight as an inlier."""

    gain: np.ndarray
    shift: np.ndarray
    shares: np.ndarray
    log_density: np.ndarray
    inliers: np.ndarray
    #: The mean log likelihood, over that of outliers.
    score: float
    #: The gains after one more step in which they are free.
    next_gain: np.ndarray

    def evidence(self, x: np.ndarray) -> float:
        """Return how much better the target predicts the inliers than a featureless cloud does, in nats."""
        return float(
            np.average(self.log_density - featureless(x, self.inliers).log_density, weights=self.inliers)
        )


def _fit(
    x: np.ndarray,
    outlier: np.ndarray,
    target: Target,
    start: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray | float,
    *,
    free: bool,
) -> _Fit:
    """Maximise `sum_i w_i log(p(x_i g + s) prod(g) + outlier_i)` by EM, with the shares of `p` free too."""
    (gain, shift), mixture = start, target.mixture
    precisions, squares = 1 / mixture.variances, np.square(x)
    for _ in range(_STEPS[free]):
        posterior = mixture.posterior(x * gain + shift)
        logs = posterior.log_density + np.log(gain).sum()
        inliers = np.maximum(weights * expit(logs - outlier), 1e-12)
        mixture = replace(mixture, weights=posterior.responsibilities @ inliers / inliers.sum())
        # Per axis, a weighted regression of the components' means on the cells.
        influence = posterior.influence * inliers
        counts, sums = precisions * influence.sum(axis=1, keepdims=True), precisions * (influence @ x)
        total = counts.sum(axis=0, dtype=float)
        ours, theirs = sums.sum(axis=0) / total, (counts * mixture.means).sum(axis=0) / total
        xx = np.maximum((precisions * (influence @ squares)).sum(axis=0) - total * ours**2, 1e-30)
        xy = (sums * mixture.means).sum(axis=0) - total * ours * theirs
        # The Jacobian keeps the batch from collapsing: the gain solves `xx g^2 - xy g = n`.
        # It is scaled so that the target's own cells, which do not fill its variances, would get gains of 1.
        n = inliers.sum() * (mixture.weights @ target.filled)
        next_gain = _bounded((xy + np.sqrt(xy**2 + 4 * xx * n)) / (2 * xx))
        gain = next_gain if free else gain
        shift = (theirs - gain * ours).astype(np.float32)
    score = float(np.logaddexp(logs - outlier, 0).mean())
    return _Fit(gain, shift, mixture.weights, logs, inliers, score, next_gain)


def _bounded(gain: np.ndarray) -> np.ndarray:
    return gain.clip(1 / _MOST_GAIN, _MOST_GAIN).astype(np.float32)


def _equal_ranges(x: np.ndarray, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return gains and shifts that give `x` the ranges of `y`. An axis without a range keeps its scale."""
    starts, ours, theirs = [], np.sort(x, axis=0), np.sort(y, axis=0)
    for tail in _TAILS:
        (low, high), (bottom, top) = (
            z[[int(tail * len(z)), -1 - int(tail * len(z))]] for z in (ours, theirs)
        )
        known = (high > low) & (top > bottom)
        gain = _bounded(np.divide(top - bottom, high - low, out=np.ones_like(low), where=known))
        starts.append((gain, (bottom + top - gain * (low + high)) / 2))
    return starts


def _unlikeness(*sides: tuple[np.ndarray, np.ndarray]) -> float:
    """Return one minus the cosine between two weighted clouds' covariances (Escoufier's RV coefficient).

    Each norm leaves out the cells' products with themselves, so sampling noise does not count as shape.
    """
    covariances, norms, doubt = [], [], 0.0
    for x, weights in sides:
        mass = featureless(x, weights).influence[0] * weights.astype(float)
        mass /= mass.sum()
        doubt += _DOUBT * (mass @ mass)
        centred = x - mass @ x
        covariances.append((centred.T * mass) @ centred)
        own = np.square(mass * np.square(centred).sum(axis=1)).sum()
        norms.append(max(np.square(covariances[-1]).sum() - own, 0) / max(1 - mass @ mass, 1e-12))
    scale = np.sqrt(norms[0] * norms[1])
    return float(1 - np.vdot(*covariances) / scale - doubt) if scale else 0.0


def _support(source: np.ndarray, fit: _Fit, target: Target) -> float:
    """Return about 0 if the covariances differ, unless the target predicts the source's structure."""
    counterparts = target.abundance(fit.shares)[target.sketch.cell_labels]
    unlike = _unlikeness((source * fit.gain, fit.inliers**_LENIENCE), (target.sketch.cells, counterparts))
    return float(1 - hill(max(unlike, 0), _UNLIKE, 8) * expit(2 * (1 - fit.evidence(source) / _EVIDENCE)))


def register(
    source: Sketch, target: Target, unmoved: np.ndarray, radius: float, rng: np.random.Generator
) -> Registration:
    """Find the translation, and the gains too where they fit clearly better.

    `unmoved` is the shift that leaves the source where it is, and `radius` the squared distance within
    which two landmarks count as overlapping.
    """
    x, labels, theirs = source.cells[:_CELLS], source.cell_labels[:_CELLS], target.sketch
    n_dims, shift = x.shape[1], find_shift(source.points, theirs.points, unmoved, radius, rng)
    if min(len(x), len(theirs.cells)) < _FEWEST:
        return Registration(np.ones(n_dims, np.float32), shift, 1.0, is_large=False)
    outlier = featureless(x, np.ones(len(x))).log_density - _OUTLIER_MARGIN * n_dims

    def fit_overlap(gain: np.ndarray, shift: np.ndarray, *, free: bool) -> _Fit:
        weights = mutual_weights(source.points.coords * gain + shift, theirs.points.coords, radius)
        return _fit(x, outlier, target, (gain, shift), weights[labels], free=free)

    fit = fit_overlap(np.ones(n_dims, np.float32), shift, free=False)
    starts, needed = _equal_ranges(x, theirs.cells[:_CELLS]), _IMPROVEMENT[0] + _IMPROVEMENT[1] * n_dims
    if max(np.square(np.log(guess)).sum() for guess in (fit.next_gain, starts[0][0])) > _PROMISING * needed:
        fits = [_fit(x, outlier, target, start, 1.0, free=True) for start in starts]
        best = max(*fits, fit_overlap(fit.gain, fit.shift, free=True), key=lambda fit: fit.score)
        best = fit_overlap(best.gain, best.shift, free=True)
        evidence = min(_EVIDENCE_FOR_GAINS[0], _EVIDENCE_FOR_GAINS[1] * (n_dims - 1))
        if best.score - fit.score > needed and best.evidence(x) > evidence:
            fit, shift = best, best.shift
    is_large = np.square(shift - unmoved).sum() > _LARGE * radius
    return Registration(fit.gain, shift, _support(x, fit, target), is_large)
