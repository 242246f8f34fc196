"""Shares: a sample's diffused mass at fixed probe cells, over the pooled cells' mass there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from .operator import Diffusion

#: Probes per number of steps, each a power of two. A population of 0.5% of the cells gets a dozen in all.
#: Wide neighbourhoods overlap more, so they need fewer.
PROBES = {8: 1024, 32: 1024, 128: 512}
#: Samples diffuse on the cells for at least so many doublings. Only the widest probes can do with groups.
PROBE_DOUBLINGS = 5


@dataclass(frozen=True)
class Probes:
    """Per column of the shares: its cell, its number of steps, and the pooled cells' mass there."""

    cells: np.ndarray
    steps: np.ndarray
    pooled: np.ndarray


def choose_probes(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probes' cells and steps, spread evenly over `cells`, which list neighbours side by side."""
    chosen = []
    for turn, most in enumerate(PROBES.values()):
        count, phase = min(most, len(cells)), (turn + 0.5) / len(PROBES)
        chosen.append(cells[((np.arange(count) + phase) * (len(cells) / count)).astype(int)])
    return np.concatenate(chosen), np.repeat(np.array(list(PROBES), np.int32), [len(own) for own in chosen])


def pooled_measure(has_mass: np.ndarray) -> sparse.csr_array:
    """Return the one measure in which each cell of a mask counts once."""
    return sparse.csr_array(has_mass[None]) / np.count_nonzero(has_mass)


def as_shares(mass: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Divide masses by the pooled mass, in place. The series' error can leave either a little below zero."""
    mass *= np.divide(1, pooled, out=np.zeros_like(pooled), where=pooled > 0)
    return np.maximum(mass, 0, out=mass)


def shares(
    operator: Diffusion, measures: sparse.csr_array, cells: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Return the shares of `measures` at probe `cells` after `steps`, with every step on the graph."""
    pooled = pooled_measure(np.bincount(measures.indices, minlength=measures.shape[1]) > 0)
    mass = operator.mass_at(sparse.vstack([measures, pooled], format="csr"), cells, steps)
    return as_shares(mass[:-1], mass[-1])
