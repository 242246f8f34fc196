"""Statistics on samples, given their distances or their diffused shares."""

from .association import distances_pvalues, shares_pvalues
from .counts import count_covariates, goes_with_counts, matched_counts, subsample, sum_by_label
from .design import Design
from .drivers import driver_cells
from .layout import classical_mds, gower, nearest_by_row, sample_graph
from .permutations import PermutationTest
from .quality import OUTLIER_NEIGHBORS, near_duplicates, outlier_scores
from .regression import Regression
from .survival import martingale_residuals
from .variance import effect, spread_pval

__all__ = [
    "OUTLIER_NEIGHBORS",
    "Design",
    "PermutationTest",
    "Regression",
    "classical_mds",
    "count_covariates",
    "distances_pvalues",
    "driver_cells",
    "effect",
    "goes_with_counts",
    "gower",
    "martingale_residuals",
    "matched_counts",
    "near_duplicates",
    "nearest_by_row",
    "outlier_scores",
    "sample_graph",
    "shares_pvalues",
    "spread_pval",
    "subsample",
    "sum_by_label",
]
