"""The stored format: how results are written to an AnnData, read back, and found to be stale."""

from .association import load_association, pack_association
from .batches import describe_batches
from .cohort import current_samples, describe_cohort, load_coordinates, original_samples
from .diffusion import load_embedding, load_graph, load_model
from .distances import StoredDistances, load_distances
from .reader import Cohort, Shares
from .results import FORMAT_VERSION, Result, StaleResultError, check_target, load, save
from .sample_table import check_source, pack_cohort, read_cohort
from .tables import pack_table, unpack_table

__all__ = [
    "FORMAT_VERSION",
    "Cohort",
    "Result",
    "Shares",
    "StaleResultError",
    "StoredDistances",
    "check_source",
    "check_target",
    "current_samples",
    "describe_batches",
    "describe_cohort",
    "load",
    "load_association",
    "load_coordinates",
    "load_distances",
    "load_embedding",
    "load_graph",
    "load_model",
    "original_samples",
    "pack_association",
    "pack_cohort",
    "pack_table",
    "read_cohort",
    "save",
    "unpack_table",
]
