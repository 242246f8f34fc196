"""What a batch is laid on: the reference, and the populations that earlier batches added to it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .mixture import Mixture, fit_mixture, scatter
from .sketch import Sketch
from .solvers import Points

#: Steps of EM for a batch's composition. More would fit the batch's misfit as well.
_STEPS = 5
#: What a batch seems to lack keeps this share of its mass, so that a population still on its way finds it.
_LEAST_ABUNDANCE = 0.1


@dataclass(frozen=True)
class Target:
    """A sketch, with a mixture of its cells by which other batches' compositions are measured."""

    sketch: Sketch
    mixture: Mixture
    #: Landmarks by components; each row sums to 1.
    membership: np.ndarray
    #: Components by axes: the share of each variance that the target's own cells account for.
    filled: np.ndarray

    @classmethod
    def of(cls, sketch: Sketch, rng: np.random.Generator) -> Target:
        """Fit the mixture. A landmark counts as one of its cells, since the subsample may have no other."""
        mixture = fit_mixture(sketch.cells, rng)
        membership = mixture.posterior(sketch.points.coords).responsibilities.T.copy()
        own = mixture.posterior(sketch.cells)
        np.add.at(membership, sketch.cell_labels, own.responsibilities.T)
        counts = own.responsibilities.sum(axis=1, keepdims=True)
        filled = scatter(sketch.cells, own.influence, mixture.means) / (counts * mixture.variances + 1e-30)
        return cls(sketch, mixture, membership / membership.sum(axis=1, keepdims=True), filled)

    def abundance(self, shares: np.ndarray) -> np.ndarray:
        """Return the factors on the landmarks' masses that give the components these shares."""
        return self.membership @ (shares / (self.sketch.points.mass @ self.membership + 1e-9))

    def masses_like(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the landmarks' masses at the composition of some weighted cells (Saerens et al., 2002).

        Relaxed marginals still pull a batch toward wherever the target has more cells than it has. Along
        a continuum, such as naive to effector T cells, that pull would pass for a batch effect.
        """
        shares = self.mixture.shares_of(x, weights, _STEPS)
        mass = self.sketch.points.mass * (self.abundance(shares) + _LEAST_ABUNDANCE)
        return mass / mass.sum()

    def joined_by(
        self, source: Sketch, displacement: np.ndarray, new: np.ndarray, rng: np.random.Generator
    ) -> Target:
        """Return the target with the source's displaced landmarks in the mask `new`, and their cells."""
        old, kept = self.sketch, np.flatnonzero(new[source.cell_labels])
        mass = np.concatenate([old.points.mass, source.points.mass[new]])
        coords = np.vstack([old.points.coords, (source.points.coords + displacement)[new]], dtype="f4")
        labels = source.cell_labels[kept]
        grown = replace(
            old,
            points=Points(mass / mass.sum(), coords),
            cells=np.vstack([old.cells, source.cells[kept] + displacement[labels]], dtype="f4"),
            cell_labels=np.concatenate([old.cell_labels, len(old.points.mass) + np.cumsum(new)[labels] - 1]),
        )
        return Target.of(grown, rng)
