"""Statistics on samples, given their distances or their diffused shares."""

from .counts import goes_with_counts, matched_counts, subsample, sum_by_label
from .design import Design
from .drivers import driver_scores
from .layout import classical_mds, nearest_by_row, sample_graph
from .permanova import effect, permanova
from .quality import OUTLIER_NEIGHBORS, near_duplicates, outlier_scores
from .survival import martingale_residuals

__all__ = [
    "OUTLIER_NEIGHBORS",
    "Design",
    "classical_mds",
    "driver_scores",
    "effect",
    "goes_with_counts",
    "martingale_residuals",
    "matched_counts",
    "near_duplicates",
    "nearest_by_row",
    "outlier_scores",
    "permanova",
    "sample_graph",
    "subsample",
    "sum_by_label",
]
