"""Adaptation by a smooth displacement: sketch each batch, match the sketches, and move the cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import n_threads, ranges, thread_map
from .field import Field, Matcher, soft_neighbors
from .graphs import squared_distances
from .plans import Adaptation, thinned
from .shift import find_shift
from .sketch import Sketch, sketch
from .solvers import Points
from .space import learn_space

if TYPE_CHECKING:
    from .options import AdaptOptions

#: Some for each population of 1%, while a dense plan still takes milliseconds.
N_LANDMARKS = 300
#: A cell follows about this many landmarks.
_INTERPOLATED = 5
#: Below this matched share, a landmark is of a population that the target lacks.
_UNMATCHED = 0.2
#: The unmatched share of a batch that counts as a population, and not as stray cells.
_POPULATION = 0.01
#: Flows below this share of a landmark's largest are the entropic blur, and are not stored.
_FAINT = 1e-3
#: Nodes of the adapted cells' learned coordinates, which serve only to draw them.
_NODES = 400


@dataclass(frozen=True)
class _Match:
    """Where a batch's landmarks go, and their plan to the reference's."""

    displacement: np.ndarray
    plan: sparse.csr_array


def _interpolate(x: np.ndarray, landmarks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give each cell the soft mean of its nearest landmarks' values."""
    values = values.astype(np.float32)
    parts = ranges(len(x), 1024)
    return np.vstack(
        thread_map(
            lambda rows: soft_neighbors(squared_distances(x[rows], landmarks), _INTERPOLATED) @ values, parts
        )
    )


def _match_in_turn(
    sketches: list[Sketch], reference: int, options: AdaptOptions, rng: np.random.Generator
) -> dict[int, _Match]:
    """Match the batches, closest first. What has no counterpart joins the target of later batches."""
    home = sketches[reference]
    target, n = home.points, len(home.points.mass)
    matches = {reference: _Match(np.zeros_like(target.coords), sparse.diags_array(target.mass, format="csr"))}
    offsets = np.array([own.origin for own in sketches], np.float64) - home.origin
    means = offsets + [own.points.mass @ own.points.coords for own in sketches]
    order = np.argsort(np.square(means - means[reference]).sum(axis=1), kind="stable")
    seeds = rng.integers(2**63, size=len(sketches))

    def fit(batch: int) -> Field:
        own, own_rng = sketches[batch], np.random.default_rng(seeds[batch])
        widening = min(own.widening, home.widening)
        radius = max(widening * (own.radius + home.radius) / 2, 1e-30)
        shift = find_shift(own.points, target, offsets[batch], radius, own_rng)
        return Matcher(own.points, target, widening, options.manifold, options.solver, own_rng).fit(
            shift, offsets[batch]
        )

    # Threads work ahead, and what they did is dropped if the target grows: their number changes nothing.
    while waiting := [batch for batch in order if batch not in matches][: n_threads()]:
        for batch, field in zip(waiting, thread_map(fit, waiting), strict=True):
            source, new = sketches[batch].points, field.matched < _UNMATCHED
            # Only counterparts in the reference itself count as matches.
            plan = field.plan[:, :n] * (source.mass * field.matched / field.plan.sum(axis=1))[:, None]
            least = _FAINT if options.solver.name == "unbalanced" else 1e-8
            matches[batch] = _Match(field.displacement - offsets[batch], thinned(plan, least))
            if source.mass[new].sum() > _POPULATION and len(target.mass) < 2 * n:
                mass = np.concatenate([target.mass, source.mass[new]])
                coords = np.vstack([target.coords, (source.coords + field.displacement)[new]], dtype="f4")
                target = Points(mass / mass.sum(), coords)
                break
    return matches


def adapt_smoothly(
    x: np.ndarray, batches: sparse.csr_array, reference: int, options: AdaptOptions, rng: np.random.Generator
) -> Adaptation:
    """Add a smooth displacement to the cells of each batch, which lays them on the reference's."""
    members = np.split(batches.indices, batches.indptr[1:-1])
    jobs = list(zip(members, rng.spawn(len(members)), strict=True))
    sketches = thread_map(lambda job: sketch(x[job[0]], options.n_landmarks or N_LANDMARKS, job[1]), jobs)
    matches = _match_in_turn(sketches, reference, options, rng)

    displacement, matched = np.zeros(x.shape, np.float32), np.ones(len(x), np.float32)
    landmarks = np.zeros(len(x), np.int32)

    def move(batch: int) -> sparse.csr_array:
        cells, own, match = members[batch], sketches[batch], matches[batch]
        landmarks[cells], matched[cells] = own.labels, (match.plan.sum(axis=1) / own.points.mass)[own.labels]
        if batch != reference:
            displacement[cells] = _interpolate(x[cells] - own.origin, own.points.coords, match.displacement)
        return match.plan

    plans = thread_map(move, range(len(members)))
    coords = learn_space(x + displacement, options.manifold, rng, _NODES).coords
    return Adaptation(displacement, matched.clip(0, 1), coords, landmarks, plans)
