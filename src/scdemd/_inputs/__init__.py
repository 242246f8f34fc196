"""Reading and checking what the user passes. Nothing here writes to an AnnData."""

from .columns import (
    Labels,
    as_labels,
    as_numbers,
    column_names,
    looks_like_codes,
    read_column,
    read_labels,
    read_per_sample,
    sample_table,
    without_placeholders,
)
from .coordinates import Coordinates, dense, read_coordinates
from .design import Batches, Variable, build_design, check_design, read_donors, read_variable
from .graph import read_graph
from .messages import lookup, quoted, warn
from .options import (
    check_adata,
    check_choice,
    check_count,
    check_flags,
    check_n_jobs,
    check_range,
    read_rng,
    require_memory,
)
from .placeholders import is_placeholder, may_be_placeholder
from .samples import ALL_DISTANCES, Samples, check_all_pairs, read_samples, within_mask
from .variables import as_names, read_term

__all__ = [
    "ALL_DISTANCES",
    "Batches",
    "Coordinates",
    "Labels",
    "Samples",
    "Variable",
    "as_labels",
    "as_names",
    "as_numbers",
    "build_design",
    "check_adata",
    "check_all_pairs",
    "check_choice",
    "check_count",
    "check_design",
    "check_flags",
    "check_n_jobs",
    "check_range",
    "column_names",
    "dense",
    "is_placeholder",
    "looks_like_codes",
    "lookup",
    "may_be_placeholder",
    "quoted",
    "read_column",
    "read_coordinates",
    "read_donors",
    "read_graph",
    "read_labels",
    "read_per_sample",
    "read_rng",
    "read_samples",
    "read_term",
    "read_variable",
    "require_memory",
    "sample_table",
    "warn",
    "within_mask",
    "without_placeholders",
]
