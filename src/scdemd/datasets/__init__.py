"""Simulations, and real cohorts that download on first use."""

from ._manifolds import helix, swiss_roll_sets, three_gaussians
from ._real import kidney_igan, melanoma, pbmc_chemistries
from ._simulated import simulated_cohort, swiss_roll
from ._studies import simulated_cytometry, simulated_study

__all__ = [
    "helix",
    "kidney_igan",
    "melanoma",
    "pbmc_chemistries",
    "simulated_cohort",
    "simulated_cytometry",
    "simulated_study",
    "swiss_roll",
    "swiss_roll_sets",
    "three_gaussians",
]
