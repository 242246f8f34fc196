"""Adaptation by a smooth displacement: sketch each batch, match the sketches, and move the cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import n_threads, ranges, thread_map
from .field import Matcher, soft_neighbors
from .graphs import squared_distances
from .plans import Adaptation, thinned
from .registration import register
from .sketch import Sketch, sketch
from .space import learn_space
from .target import Target

if TYPE_CHECKING:
    from collections.abc import Iterator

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
_NODES = 300


@dataclass(frozen=True)
class _Match:
    """A batch's gains, where its landmarks go after those, and their plan to the target's."""

    gain: np.ndarray
    displacement: np.ndarray
    #: Each row sums to the landmark's mass times its matched share.
    plan: np.ndarray
    is_refused: bool = False


def _match(source: Sketch, target: Target, options: AdaptOptions, rng: np.random.Generator) -> _Match:
    """Register a batch on the target, and refine that by a smooth field."""
    home = target.sketch
    unmoved, widening = source.origin.astype(float) - home.origin, min(source.widening, home.widening)
    radius = max(widening * (source.radius + home.radius) / 2, 1e-30)
    start = register(source, target, unmoved, radius, rng)
    # A balanced solver is the user's order to move all the mass.
    support = start.support if options.solver.name == "unbalanced" else 1.0
    if start.is_large and support < 1 / 2:
        no_plan = np.zeros((len(source.points.mass), len(home.points.mass)))
        return _Match(np.ones_like(start.gain), np.tile(unmoved, (len(no_plan), 1)), no_plan, is_refused=True)
    field = Matcher(source.scaled(start.gain), target, widening, options, rng).fit(start.shift, unmoved)
    sent = support * source.points.mass * field.matched
    return _Match(start.gain, field.displacement, field.plan * (sent / field.plan.sum(axis=1))[:, None])


def _match_in_turn(
    sketches: list[Sketch], reference: int, options: AdaptOptions, rng: np.random.Generator
) -> Iterator[tuple[int, _Match]]:
    """Match the batches, closest first. What has no counterpart joins the target of later batches."""
    target, n = Target.of(sketches[reference], rng), len(sketches[reference].points.mass)
    means = np.array([own.origin + own.points.mass @ own.points.coords for own in sketches])
    order = np.argsort(np.square(means - means[reference]).sum(axis=1), kind="stable")
    waiting, seeds = order[order != reference].tolist(), rng.integers(2**63, size=len(sketches))

    def match(batch: int) -> _Match:
        return _match(sketches[batch], target, options, np.random.default_rng(seeds[batch]))

    # Threads work ahead, and what they did is dropped if the target grows: their number changes nothing.
    ahead = n_threads()
    while waiting:
        for found in thread_map(match, waiting[:ahead]):
            source = sketches[batch := waiting.pop(0)].scaled(found.gain)
            yield batch, found
            new = found.plan.sum(axis=1) < _UNMATCHED * source.points.mass
            if source.points.mass[new].sum() > _POPULATION and len(target.membership) < 2 * n:
                target = target.joined_by(source, found.displacement, new, rng)
                ahead = n_threads()
                break
        else:  # the longer the target stays as it is, the less the threads wait for each other
            ahead += ahead * (n_threads() > 1)


def adapt_smoothly(
    x: np.ndarray, batches: sparse.csr_array, reference: int, options: AdaptOptions, rng: np.random.Generator
) -> Adaptation:
    """Add a smooth displacement to the cells of each batch, which lays them on the reference's."""
    members = np.split(batches.indices, batches.indptr[1:-1])
    jobs = list(zip(members, rng.spawn(len(members)), strict=True))
    sketches = thread_map(lambda job: sketch(x[job[0]], options.n_landmarks or N_LANDMARKS, job[1]), jobs)
    home = sketches[reference]
    plans = dict.fromkeys(range(len(members)), sparse.diags_array(home.points.mass, format="csr"))
    least = _FAINT if options.solver.name == "unbalanced" else 1e-8
    moves, refused = [], np.zeros(len(members), bool)
    for batch, match in _match_in_turn(sketches, reference, options, rng):
        # Only counterparts in the reference itself count as matches.
        plans[batch], refused[batch] = (
            thinned(match.plan[:, : len(home.points.mass)], least),
            match.is_refused,
        )
        if not match.is_refused:
            moves.append((batch, match.gain, match.displacement))

    displacement = np.zeros(x.shape, np.float32)

    def move(batch: int, gain: np.ndarray, steps: np.ndarray) -> None:
        own, cells = sketches[batch], members[batch]
        landmarks, steps = own.points.coords * gain, (steps + home.origin - own.origin).astype(np.float32)
        for rows in ranges(len(cells), 1024):
            centred = x[cells[rows]] - own.origin
            weights = soft_neighbors(squared_distances(centred * gain, landmarks), _INTERPOLATED)
            displacement[cells[rows]] = centred * (gain - 1) + weights @ steps

    thread_map(lambda job: move(*job), moves)
    matched, landmarks = np.ones(len(x), np.float32), np.zeros(len(x), np.int32)
    for cells, own, plan in zip(members, sketches, plans.values(), strict=True):
        landmarks[cells], matched[cells] = own.labels, (plan.sum(axis=1) / own.points.mass)[own.labels]
    coords = learn_space(x + displacement, options.manifold, rng, _NODES).coords
    return Adaptation(displacement, matched.clip(0, 1), coords, landmarks, list(plans.values()), refused)
