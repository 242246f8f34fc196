"""Optimal transport on a learned manifold: distances between samples, and adaptation of batches."""

from .adapt import adapt, adapt_onto
from .clouds import MAX_LANDMARKS
from .distances import MAX_SAMPLES, Comparison, compare_samples
from .labels import transfer_labels
from .manifolds import Manifold, ManifoldName
from .options import AdaptOptions, DistanceOptions, MappingName
from .plans import Adaptation, between_cells, glued
from .solvers import Solver, SolverName
from .space import GeodesicGraph, Space

__all__ = [
    "MAX_LANDMARKS",
    "MAX_SAMPLES",
    "AdaptOptions",
    "Adaptation",
    "Comparison",
    "DistanceOptions",
    "GeodesicGraph",
    "Manifold",
    "ManifoldName",
    "MappingName",
    "Solver",
    "SolverName",
    "Space",
    "adapt",
    "adapt_onto",
    "between_cells",
    "compare_samples",
    "glued",
    "transfer_labels",
]
