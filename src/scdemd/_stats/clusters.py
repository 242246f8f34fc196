"""Clusters of samples, kept only where each is set off from all others by more than a gradient would be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations, starmap
from typing import TYPE_CHECKING

import numpy as np

from .._graph import closest
from .._parallel import thread_map
from .components import distance_components, landmarks, principal_components

if TYPE_CHECKING:
    from .prediction_features import Profiles

MAX_CLUSTERS = 10
#: Fewer donors are outliers and no subtype: they have no spread to compare a gap with.
LEAST_DONORS = 3
#: Enough to hold the most clusters that are sought. Each further one adds noise.
_N_COMPONENTS = 8
#: Shorter walks leave the shares noisy, and longer ones merge related cell types.
_STEPS = 32
#: Shares are the less noisy where samples have the same cell types. Only distances relate cells that no two
#: samples share, such as tumours.
_WEIGHTS = {"shares": 1.0, "distances": 0.6}
#: The level for there being clusters at all, which is low as several numbers of them are tried; and the
#: level for more of them once there are some.
_FIRST_LEVEL, _FURTHER_LEVEL = 0.025, 0.15
#: Any cut through an even gradient has a separation of sqrt(3), and a bend adds a little. In a large cohort
#: that would be significant, so clusters also need this much, or 4.6 standard deviations between centres.
_LEAST_SEPARATION = 2.3
_NULL_DRAWS, _RESAMPLES = 499, 100
_PART_RESAMPLED = 0.8
#: Lloyd's rounds from a good start; later ones move hardly a sample.
_ROUNDS = 5


@dataclass(frozen=True)
class Clustering:
    """Clusters that a new sample can join. `point = sum(features[view] @ weights[view]) + intercept`."""

    weights: dict[str, np.ndarray]
    intercept: np.ndarray
    #: Resamples by clusters by components; the first resample is the cohort itself.
    centres: np.ndarray
    #: The sampling noise of a point is a standard normal vector times this, over the root of its cells.
    noise: np.ndarray

    def assign(self, profiles: Profiles, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's cluster, and the part of the resamples in which it stays there."""
        found = _features(profiles)
        points = sum((found[name] @ weights for name, weights in self.weights.items()), self.intercept)
        labels, n_cells = closest(points, self.centres[0]), _cells(profiles, len(points))
        again = [closest(_redrawn(points, self.noise, n_cells, rng), own) for own in self.centres[1:]]
        return labels, np.mean(labels == again, axis=0)


@dataclass(frozen=True)
class Evidence:
    """For each number of clusters that was tried: the separation of its closest two, and the p-value."""

    n_clusters: np.ndarray
    separation: np.ndarray
    pval: np.ndarray

    def choice(self) -> int:
        """Return the most clusters that are all apart."""
        apart = self.separation >= _LEAST_SEPARATION
        if not (apart & (self.pval <= _FIRST_LEVEL)).any():
            return 1
        return int(self.n_clusters[apart & (self.pval <= _FURTHER_LEVEL)].max())


@dataclass(frozen=True)
class _Cloud:
    """Samples as points, with their `noise` as in `Clustering`."""

    points: np.ndarray
    donors: np.ndarray
    n_cells: np.ndarray
    noise: np.ndarray

    def subset(self, rows: np.ndarray) -> _Cloud:
        return _Cloud(self.points[rows], self.donors[rows], self.n_cells[rows], self.noise)


def _middle_shares(profiles: Profiles) -> np.ndarray | None:
    """Mark the columns of the shares that are used."""
    if profiles.steps is None:
        return None
    return profiles.steps == min(np.unique(profiles.steps), key=lambda steps: abs(np.log(steps / _STEPS)))


def _features(profiles: Profiles) -> dict[str, np.ndarray]:
    found = {}
    if profiles.shares is not None:
        roots = np.sqrt(profiles.shares[:, _middle_shares(profiles)].clip(0), dtype=float)
        # Noise lowers the mean root, which would sort the samples by their numbers of cells.
        found["shares"] = roots - roots.mean(axis=1, keepdims=True)
    if profiles.distances is not None:
        found["distances"] = np.square(profiles.distances, dtype=float)
    return found


def _embed(profiles: Profiles) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Return the samples as points, by shares and distances together, and the map that gives them."""
    views = {
        name: distance_components(x, _N_COMPONENTS)
        if name == "distances"
        else principal_components(x, 1.0, _N_COMPONENTS)
        for name, x in _features(profiles).items()
    }
    scales = np.concatenate(
        [np.full(view.values.shape[1], 1 / _WEIGHTS[name]) for name, view in views.items()]
    )
    joint = principal_components(np.hstack([view.values for view in views.values()]), scales, _N_COMPONENTS)
    parts = np.split(joint.loadings, np.cumsum([view.values.shape[1] for view in views.values()]))
    weights = {name: view.loadings @ part for (name, view), part in zip(views.items(), parts, strict=False)}
    shift = sum(view.mean @ weights[name] for name, view in views.items())
    return joint.values, weights, -shift - joint.mean @ joint.loadings


def _noise(points: np.ndarray, profiles: Profiles) -> np.ndarray:
    """Return how drawing a sample's cells anew moves its point; nothing if no cells were counted.

    The roots of a multinomial's proportions have the variance 1 / (4 cells) in every direction. A regression
    carries that from their leading components to the points.
    """
    if profiles.n_cells is None or (profiles.shares is None and not profiles.summaries):
        return np.zeros((1, points.shape[1]))
    parts = (
        profiles.summaries["counts"]
        if profiles.shares is None
        else profiles.shares[:, _middle_shares(profiles)].clip(0)
    )
    roots = np.sqrt(parts / (parts.sum(axis=1, keepdims=True) + 1e-30))
    view = principal_components(roots, 1.0, _N_COMPONENTS)
    leading = view.values / np.linalg.norm(view.loadings, axis=0)
    # Diffusion smooths the noise along rough directions, where it cannot exceed the spread that is seen.
    spreads = np.minimum(0.5, leading.std(axis=0) / np.sqrt(np.mean(1 / profiles.n_cells)))
    return spreads[:, None] * np.linalg.lstsq(leading, points)[0]


def _cells(profiles: Profiles, n: int) -> np.ndarray:
    return np.full(n, np.inf) if profiles.n_cells is None else profiles.n_cells


def _redrawn(
    points: np.ndarray, noise: np.ndarray, n_cells: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return points + rng.standard_normal((len(points), len(noise))) @ noise / np.sqrt(n_cells)[:, None]


def _means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of each label that occurs, in order."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), points.shape[1]))
    np.add.at(sums, labels, points)
    return sums / sizes[:, None]


def _partitions(cloud: _Cloud, wanted: range, least: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return, by number of clusters, their centres and the samples that are no outliers.

    Ward's tree is cut ever lower, until as many of its branches hold `least` donors; k-means refines them.
    """
    from scipy.cluster.hierarchy import fcluster, ward

    points, donors = cloud.points, cloud.donors
    tree, found = ward(points), {}
    for n_branches in range(wanted.start, min(3 * wanted.stop, len(points)) + 1):
        labels = fcluster(tree, n_branches, "maxclust")
        sizes = np.bincount(np.unique(labels * (donors.max() + 1) + donors) // (donors.max() + 1))
        kept = np.flatnonzero(sizes[labels] >= least)
        if (k := np.count_nonzero(sizes >= least)) in wanted and k not in found:
            centres = _means(points[kept], labels[kept])
            for _ in range(_ROUNDS):
                if len(moved := _means(points[kept], closest(points[kept], centres))) == k:
                    centres = moved
            found[int(k)] = centres, kept
        if len(found) == len(wanted):
            break
    return found


def _separation(
    points: np.ndarray, side: np.ndarray, noise: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for stacks of points in two groups, the separation, and the groups after a round of k-means.

    It is the distance between the centres over the sum of the groups' standard deviations along that line.
    Neither counts as less than the group's `noise`, a covariance: a few small samples often stray together.
    """
    members = np.stack([side, ~side], axis=1).astype(float)
    sizes = members.sum(axis=2).clip(1)
    centres = members @ points / sizes[..., None]
    line = (centres[:, 0] - centres[:, 1])[..., None]
    along, ends = (points @ line).mT, centres @ line
    squares = (members * np.square(along - ends)).sum(axis=2)
    # The pooled variance counts as one more sample in each group, so that three in a row do not look tight.
    pooled = squares.sum(axis=1, keepdims=True) / (side.shape[1] - 2)
    least = 0 if noise is None else (line.mT @ noise @ line)[:, 0, 0]
    spreads = np.sqrt(np.maximum((squares + pooled) / sizes, least)).sum(axis=1)
    return (ends[:, 0, 0] - ends[:, 1, 0]) / (spreads + 1e-30), along[:, 0] > ends.mean(axis=1)


def _pval(points: np.ndarray, separation: float, rng: np.random.Generator) -> float:
    """Return how often 2-means separates as well a cloud of the same size and shape without clusters.

    As in SigClust (Liu et al.), but the cloud is uniform along its longest axis: of all shapes with one
    peak, that one splits best.
    """
    spreads = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    null = rng.standard_normal((_NULL_DRAWS, len(points), len(spreads)))
    null[..., 0] = rng.uniform(-np.sqrt(3), np.sqrt(3), null.shape[:2])
    # Exactly the same covariance: leading components are rounder than a random draw, which eases a split.
    null = np.linalg.qr(null - null.mean(axis=1, keepdims=True))[0] * spreads
    side = null[..., 0] > 0
    for _ in range(_ROUNDS):
        found, side = _separation(null, side)
    return (1 + np.count_nonzero(found >= separation)) / (1 + _NULL_DRAWS)


def _closest_pair(cloud: _Cloud, centres: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the least separation of two clusters, and their points. A donor counts once in a cluster."""
    labels = closest(cloud.points, centres)
    clusters = [cloud.subset(labels == at) for at in range(len(centres))]
    groups = [_means(own.points, own.donors) for own in clusters]
    if min(map(len, groups)) < LEAST_DONORS:
        return 0.0, cloud.points
    noise = np.array([cloud.noise.T @ cloud.noise * np.mean(1 / own.n_cells) for own in clusters])

    def apart(a: int, b: int) -> tuple[float, np.ndarray]:
        both = np.vstack([groups[a], groups[b]])
        return _separation(both[None], np.arange(len(both))[None] < len(groups[a]), noise[[a, b]])[0][0], both

    return min(starmap(apart, combinations(range(len(centres)), 2)), key=lambda pair: pair[0])


def _evidence(cloud: _Cloud, seed: int) -> Evidence:
    partitions = _partitions(cloud, range(2, MAX_CLUSTERS + 1), LEAST_DONORS)

    def test(k: int) -> tuple[float, float]:
        centres, kept = partitions[k]
        separation, both = _closest_pair(cloud.subset(kept), centres)
        return separation, _pval(both, separation, np.random.default_rng([seed, k]))

    tried = sorted(partitions)
    return Evidence(np.array(tried, int), *np.reshape(thread_map(test, tried), (-1, 2)).T)


def _centres(cloud: _Cloud, k: int, least: int) -> np.ndarray | None:
    """Return `k` centres, with outliers set aside if that leaves enough; None for too few distinct points."""
    if k == 1:
        return np.zeros((1, cloud.points.shape[1]))
    if len(np.unique(cloud.points, axis=0)) < k:
        return None
    found = _partitions(cloud, range(k, k + 1), least) or _partitions(cloud, range(k, k + 1), 1)
    return found[k][0] if found else None


def cluster(
    profiles: Profiles, donors: np.ndarray, n_clusters: int | None, seed: int
) -> tuple[Clustering | None, Evidence]:
    """Return the clusters, the largest first; None if fewer than `n_clusters` samples differ."""
    from scipy.optimize import linear_sum_assignment

    points, weights, intercept = _embed(profiles)
    cloud = _Cloud(points, donors, _cells(profiles, len(points)), _noise(points, profiles))
    cloud, n_donors = cloud.subset(landmarks(len(points))), donors.max() + 1
    evidence = _evidence(cloud, seed)
    k = n_clusters or evidence.choice()
    if (found := _centres(cloud, k, LEAST_DONORS)) is None:
        return None, evidence
    centres = found[np.argsort(-np.bincount(closest(points, found), minlength=k), kind="stable")]
    labels = closest(cloud.points, centres)

    def resampled(draw: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 0, draw])
        moved = replace(cloud, points=_redrawn(cloud.points, cloud.noise, cloud.n_cells, rng))
        drawn = rng.permutation(n_donors) < _PART_RESAMPLED * n_donors
        if (found := _centres(moved.subset(drawn[cloud.donors]), k, LEAST_DONORS - 1)) is None:
            return centres
        shared = np.bincount(labels * k + closest(moved.points, found), minlength=k * k).reshape(k, k)
        return found[linear_sum_assignment(shared, maximize=True)[1]]

    again = thread_map(resampled, range(_RESAMPLES))
    return Clustering(weights, intercept, np.array([centres, *again]), cloud.noise), evidence
