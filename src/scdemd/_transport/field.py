"""A smooth field of displacements that carries one batch's landmarks onto another's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._graph import nearest_neighbors
from .graphs import joined_graph, kth_smallest, pooled_graph, squared_distances
from .paths import shortest_paths
from .solvers import FULL_MATCH, Points, local_cost

if TYPE_CHECKING:
    from .options import AdaptOptions
    from .sketch import Sketch
    from .target import Target

#: Rounds of matching: free, and then without the landmarks that are outliers.
_ROUNDS = 3, 5
#: A balanced plan has no outliers, and only one pass.
_BALANCED_ROUNDS = 4
#: Cells from which a batch's composition is estimated in each round.
_CELLS = 2000
#: A landmark's matched share is judged against this quantile of its batch's, which has a counterpart.
_TYPICAL = 0.75
#: A landmark's displacement is averaged over about this many others.
_SMOOTHING = 6
#: Where less than this share finds a counterpart, a neighbourhood follows the batch's common shift.
_FOUND = 0.05
#: The number of source landmarks landing near one of the target whose residuals are compared.
_ARRIVALS = 12
#: A neighbourhood with a smaller share of inliers is an outlying population, and not a noisy edge.
_INLIER_SHARE = 0.4
#: The batch effect is this quantile of the squared displacements, so most of a batch may be outliers.
_EFFECT_QUANTILE = 1 / 3
#: A squared residual is an outlier's when it passes the shortest to the same place by these multiples of
#: the local cost and of that shortest one: two populations then land on one.
_COLLISION = 1 / 2, 1 / 4
#: It is also when it passes these multiples of the local cost and of the batch effect.
_OVERREACH = 2, 4


@dataclass(frozen=True)
class Field:
    """Where the source's landmarks go, the last plan, and the share of each that found a counterpart."""

    displacement: np.ndarray
    plan: np.ndarray
    matched: np.ndarray
    #: The mass that each landmark sends, over what it would send to a copy of its own batch.
    share: np.ndarray
    #: The displacement that each landmark would have if its match were trusted.
    proposal: np.ndarray


def soft_neighbors(squared: np.ndarray, k: int, mass: np.ndarray | float = 1.0) -> np.ndarray:
    """Return rows of weights that sum to 1 and fall by a factor e from the nearest point to the `k`-th."""
    excess = squared - squared.min(axis=1, keepdims=True)
    width = kth_smallest(excess, k)[:, None] + 1e-30
    weights = mass * np.exp(np.minimum(excess, 60 * width) / -width)
    return weights / weights.sum(axis=1, keepdims=True)


def hill(value: float | np.ndarray, threshold: float | np.ndarray, sharpness: int) -> np.ndarray:
    """Return Hill's function, which rises from 0 to 1 as `value` passes `threshold`."""
    return 1 - 1 / (1 + np.minimum(value / threshold, 1e6) ** sharpness)


class Matcher:
    """What stays the same between the rounds of one pair of batches."""

    def __init__(
        self,
        batch: Sketch,
        onto: Target,
        widening: float,
        options: AdaptOptions,
        rng: np.random.Generator,
    ) -> None:
        source, target, manifold = batch.points, onto.sketch.points, options.manifold
        self.batch, self.onto, self.source, self.target = batch, onto, source, target
        self.manifold, self.solver, self.rng = manifold, options.solver, rng
        ours, theirs = (squared_distances(side.coords, side.coords) for side in (source, target))
        self.widening, self.local = widening, widening * local_cost(ours, theirs)
        self.smoother = soft_neighbors(ours, _SMOOTHING, source.mass)
        self.baseline = self._baseline(source, ours, self.local)
        self.is_flat = manifold.name == "euclidean" or min(len(ours), len(theirs)) < 2
        if not self.is_flat:
            self.neighbors = (
                nearest_neighbors(source.coords, manifold.n_neighbors, rng),
                nearest_neighbors(target.coords, manifold.n_neighbors, rng),
            )

    def _baseline(self, side: Points, cost: np.ndarray, local: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the mass that the source sends to itself, and where to: an entropic plan blurs even then."""
        own = self.solver.plan(side, side, cost, local)
        return own.sum(axis=1), own @ self.source.coords / own.sum(axis=1, keepdims=True)

    def _solve(
        self, displacement: np.ndarray, mass: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Return the plan on the manifold of the target and the displaced source, and its baseline."""
        ours, theirs = (self.source.coords + displacement).astype(np.float32), self.target.coords
        n, local, baseline = len(ours), self.local, self.baseline
        if self.is_flat:
            cost = squared_distances(ours, theirs)
        elif self.manifold.name == "geodesic" and self.solver.name != "gaussian":
            graph = joined_graph(ours, theirs, self.neighbors)
            cost = np.square(shortest_paths(graph.edges, graph.lengths(), n)[:n])
        else:
            graph = (
                pooled_graph(np.vstack([ours, theirs]), self.manifold.n_neighbors, self.rng)
                if self.manifold.name in ("ltsa", "lle")  # their patches must span both batches
                else joined_graph(ours, theirs, self.neighbors)
            )
            coords = self.manifold.coordinates(graph)
            ours, theirs, squared = coords[:n], coords[n:], squared_distances(coords, coords)
            cost, local = squared[:n, n:], self.widening * local_cost(squared[:n, :n], squared[n:, n:])
            baseline = self._baseline(Points(self.source.mass, ours), squared[:n, :n], local)
        sides = Points(self.source.mass, ours), Points(mass, theirs)
        return self.solver.plan(*sides, cost, local), baseline

    def step(self, displacement: np.ndarray, inliers: np.ndarray, target_mass: np.ndarray) -> Field:
        """Solve once, and average the landmarks' steps, each weighted by its matched mass."""
        plan, (full, start) = self._solve(displacement, target_mass)
        sent = plan.sum(axis=1)
        steps = plan @ self.target.coords / sent[:, None] - start
        share = np.minimum(sent / full, 1) * inliers + 1e-100
        common = np.average(steps, axis=0, weights=share * self.source.mass)
        found = self.smoother @ share
        proposal = self.smoother @ (share[:, None] * steps) / found[:, None]
        trust = hill(found, _FOUND, 2) * hill(self.smoother @ inliers, _INLIER_SHARE, 4)
        matched = np.minimum(trust * share / FULL_MATCH, 1)
        return Field(common + trust[:, None] * (proposal - common), plan, matched, share, proposal)

    def inlier_weights(self, field: Field, shift: np.ndarray, unmoved: np.ndarray) -> np.ndarray:
        """Return about 0 for landmarks that were drawn onto another population.

        Their residual from the common shift is far longer than that of others to the same counterparts,
        or out of all proportion to the batch effect, which is what two thirds of the batch move at least.
        """
        residual = np.square(field.proposal - shift).sum(axis=1)
        landed = squared_distances(self.target.coords, self.source.coords + field.displacement)
        least = np.where(landed <= kth_smallest(landed, _ARRIVALS - 1)[:, None], residual, np.inf).min(axis=1)
        shortest = field.plan @ least / field.plan.sum(axis=1)
        collides = hill(
            (residual - shortest).clip(0), _COLLISION[0] * self.local + _COLLISION[1] * shortest, 4
        )
        batch_effect = np.quantile(np.square(field.displacement - unmoved).sum(axis=1), _EFFECT_QUANTILE)
        overreaches = hill(residual, _OVERREACH[0] * self.local + _OVERREACH[1] * batch_effect, 6)
        return (1 - collides) * (1 - overreaches)

    def fit(self, shift: np.ndarray, unmoved: np.ndarray) -> Field:
        """Match freely from a translation, then start again without outliers and at equal compositions."""
        start = displacement = np.broadcast_to(shift, self.source.coords.shape)
        relaxed = self.solver.name == "unbalanced"
        for _ in range(_ROUNDS[0] if relaxed else _BALANCED_ROUNDS):
            field = self.step(displacement, np.ones(len(start)), self.target.mass)
            displacement = field.displacement
        if not relaxed:
            return field
        inliers = self.inlier_weights(field, shift, unmoved)
        # Cells without a counterpart must not count toward the abundance of the population beside them.
        counted = inliers * np.minimum(field.share / np.quantile(field.share, _TYPICAL), 1) ** 2 + 1e-12
        # The translation is rough and the free field is pulled by composition, so start between the two.
        common = np.average(field.displacement, axis=0, weights=counted * self.source.mass)
        displacement = np.broadcast_to((shift + common) / 2, start.shape)
        cells, labels = self.batch.cells[:_CELLS], self.batch.cell_labels[:_CELLS]
        for _ in range(_ROUNDS[1]):
            mass = self.onto.masses_like(cells + displacement.astype(np.float32)[labels], counted[labels])
            field = self.step(displacement, inliers, mass)
            displacement = field.displacement
        return field
