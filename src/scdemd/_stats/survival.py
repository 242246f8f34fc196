"""A censored time as a quantity that every test can use."""

from __future__ import annotations

import numpy as np


def martingale_residuals(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return each sample's events less those expected by its time, under the Nelson-Aalen hazard.

    They are high for early events. Their sum over a group is the numerator of the log-rank test.
    The columns of matrices are separate cohorts.
    """
    from scipy.stats import rankdata

    at_risk = len(times) + 1 - rankdata(times, "min", axis=0)
    hazard = np.take_along_axis(events / at_risk, np.argsort(times, axis=0), 0).cumsum(axis=0)
    return events - np.take_along_axis(hazard, rankdata(times, "max", axis=0).astype(int) - 1, 0)
