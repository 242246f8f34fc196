"""A column with one value per sample, as a quantity or as categories."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .columns import (
    as_labels,
    as_numbers,
    looks_like_codes,
    warn_of_lookalikes,
    without_placeholders,
)
from .messages import quoted, warn
from .quantities import as_quantity, warn_if_quantity

#: With more categories than this share of the samples, chance alone explains about as much of the variance.
_MANY_CATEGORIES = 2 / 3


@dataclass(frozen=True)
class Term:
    """A column's value per sample: a quantity, or the code of a category. NaN where it is missing."""

    name: str
    values: np.ndarray
    #: The categories; None for a quantity.
    levels: np.ndarray | None
    #: Whether the categories have an order, or the quantity is their rank.
    ordered: bool = False

    def columns(self, rows: np.ndarray) -> np.ndarray:
        """Return the standardised quantity, or an indicator of each category present but the first."""
        values = self.values[rows, None]
        if self.levels is not None:
            return (values == np.unique(values)[1:]).astype(float)
        if not np.ptp(values):
            return values[:, :0]
        # Ranks keep their scale, so that an effect is per step.
        return (values - values.mean()) / (1 if self.ordered else values.std())


def as_names(option: str, names: Any) -> list[str]:
    """Return an option that is one name or several as a list without repeats."""
    listed = [] if names is None else list(names) if pd.api.types.is_list_like(names) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"`{option}` must name columns of adata.obs. Put the values in one, and name that.")
    return list(dict.fromkeys(listed))


def _read_quantity(name: str, column: pd.Series, numbers: np.ndarray) -> Term:
    if np.isinf(numbers).any():
        raise ValueError(
            f"adata.obs[{name!r}] has infinite values. Set them to NaN to leave those samples out."
        )
    levels = np.unique(numbers[~np.isnan(numbers)])
    # Two values give the same test either way.
    if column.dtype.kind in "iu" and len(levels) > 2 and looks_like_codes(column):
        warn(
            f"adata.obs[{name!r}] holds the whole numbers {levels[0]:.0f} to {levels[-1]:.0f}, which count "
            "as a quantity. If they are codes, use .astype('category'); if not, .astype(float)."
        )
    return Term(name, numbers, None)


def _read_categories(name: str, column: pd.Series) -> Term:
    labels = as_labels(column)
    if len(without_placeholders(labels).names) > 1:
        labels = without_placeholders(labels, name)
    else:  # "pooled" against "single", or "Unknown" against "known", can only be meant as the comparison
        warn_of_lookalikes(labels.names, name)
    n_levels, n_samples = len(labels.names), np.count_nonzero(labels.codes >= 0)
    ordered = bool(getattr(column.dtype, "ordered", False))
    # Categories that are ordered, or are no text, were made on purpose.
    meant = ordered or (column.dtype == "category" and column.cat.categories.dtype.kind not in "OTU")
    named = not meant and warn_if_quantity(name, labels.names)
    # One category per sample is refused with the design.
    if not named and max(2, _MANY_CATEGORIES * n_samples) < n_levels < n_samples:
        warn(
            f"adata.obs[{name!r}] has {n_levels} categories for {n_samples} samples, so chance alone "
            f"explains about {(n_levels - 1) / (n_samples - 1):.0%} of the variance. Merge categories, "
            "or store a quantity as numbers."
        )
    return Term(name, np.where(labels.codes < 0, np.nan, labels.codes), labels.names, ordered)


def read_term(column: pd.Series) -> Term:
    """Read a named column that has one value per sample. Dates and durations count in days."""
    name, given, column = str(column.name), column, as_quantity(column)
    if len(words := as_labels(given[column.isna().to_numpy()]).names):
        warn(f"In adata.obs[{name!r}], {quoted(words)} counts as missing, and the rest as a quantity.")
    if column.dtype.kind in "mM":
        column = (column if column.dtype.kind == "m" else column - column.min()) / pd.Timedelta(days=1)
    if not len(as_labels(column).names):
        raise ValueError(f"adata.obs[{name!r}] has no value in any sample. Fill it in, or leave it out.")
    if (numbers := as_numbers(column)) is None:
        return _read_categories(name, column)
    return _read_quantity(name, column, numbers)
