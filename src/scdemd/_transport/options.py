"""The options of the two pipelines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from .manifolds import Manifold
    from .solvers import Solver

MappingName = Literal["smooth", "barycentric"]


@dataclass(frozen=True)
class DistanceOptions:
    """How samples are compared. `None` leaves the number of landmarks to the size of the job."""

    manifold: Manifold
    solver: Solver
    n_landmarks: int | None = None
    #: Take each pair's sampling noise out of its distance.
    debias: bool = True


@dataclass(frozen=True)
class AdaptOptions:
    """How batches are moved onto a reference. `None` leaves the number of landmarks to the mapping."""

    manifold: Manifold
    solver: Solver
    n_landmarks: int | None = None
    mapping: MappingName = "smooth"
