"""The stored format: how results are written to an AnnData, read back, and found to be stale."""

from .cohort import current_samples, describe_cohort, load_coordinates, original_samples
from .diffusion import load_embedding, load_graph, load_model
from .distances import StoredDistances, check_source, load_distances
from .results import FORMAT_VERSION, Result, StaleResultError, check_target, load, save
from .tables import pack_table, unpack_table

__all__ = [
    "FORMAT_VERSION",
    "Result",
    "StaleResultError",
    "StoredDistances",
    "check_source",
    "check_target",
    "current_samples",
    "describe_cohort",
    "load",
    "load_coordinates",
    "load_distances",
    "load_embedding",
    "load_graph",
    "load_model",
    "original_samples",
    "pack_table",
    "save",
    "unpack_table",
]
