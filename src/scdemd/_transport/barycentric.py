"""Lahav and Talmon's adaptation: one pooled graph, one plan per batch, each cell sent to its barycentre."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import thread_map
from .clouds import Cloud, GroundCost, bin_cells, landmarks_of, pooled
from .plans import Adaptation, thinned
from .solvers import FULL_MATCH, Gaussian, local_cost
from .space import learn_space

if TYPE_CHECKING:
    from .options import AdaptOptions

#: A cell that sends less than this share of its mass has no barycentre, and stays.
_NONE = 1e-6
#: One plan needs no steady lengths, and the gaps between cell types are what keeps it from mixing them.
_FLOOR = 0.02


def adapt_barycentrically(
    x: np.ndarray, batches: sparse.csr_array, reference: int, options: AdaptOptions, rng: np.random.Generator
) -> Adaptation:
    """Send the cells of each batch to `diag(gamma 1)^-1 gamma Y`, where `Y` are the reference's."""
    manifold, solver = replace(options.manifold, floor=_FLOOR), options.solver
    # Only the plan matters here, and the costs within a batch must start at 0, so scatter is left out.
    space = replace(learn_space(x, manifold, rng), is_input=False)
    bins = bin_cells(space, batches, batches.shape[0] - 1, options.n_landmarks, rng)
    ground, home = GroundCost.of(space, 2), batches[[reference]]
    target = Cloud.of(space, bins, home.indices, home.data)
    ends = pooled(x[home.indices], landmarks_of(bins, home), home.data)
    displacement, matched, landmarks = np.zeros(x.shape), np.ones(len(x)), np.zeros(len(x), np.int32)

    def move(batch: int) -> sparse.csr_array:
        measure = batches[[batch]]
        cells = measure.indices
        landmarks[cells] = landmarks_of(bins, measure)
        if batch == reference:
            return sparse.diags_array(target.mass, format="csr")
        source = Cloud.of(space, bins, cells, measure.data)
        own = ground.cost(source, source)
        local = local_cost(own, ground.cost(target, target))
        plan = solver.plan(source, target, ground.cost(source, target), local)
        rows = plan / plan.sum(axis=1, keepdims=True)
        share = np.minimum(plan.sum(axis=1) / solver.capacity(source, own, local) / FULL_MATCH, 1)
        if share.max() < _NONE:
            raise ValueError(
                "A batch lies too far from the reference for an unbalanced plan. Use mapping='smooth'."
            )
        matched[cells] = share[landmarks[cells]]
        if solver.name == "gaussian" and manifold.name == "euclidean":
            # Here the closed-form map is in the input's coordinates, and needs no rounding to a plan.
            start, end = (Gaussian.fit(x[side.indices], side.data) for side in (measure, home))
            displacement[cells] = start.carry(x[cells], end) - x[cells]
        else:
            cells = cells[matched[cells] >= _NONE]
            displacement[cells] = (rows @ ends)[landmarks[cells]] - x[cells]
        return thinned((share * source.mass)[:, None] * rows)

    plans = thread_map(move, range(batches.shape[0]), progress="batches")
    return Adaptation(displacement, matched, space.coords, landmarks, plans, np.zeros(len(plans), bool))
