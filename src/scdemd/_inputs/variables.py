"""A column with one value per sample, as a quantity or as categories."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .columns import as_labels, as_numbers, as_text, warn_of_lookalikes
from .messages import lookup, warn

if TYPE_CHECKING:
    from collections.abc import Sequence


@dataclass(frozen=True)
class Term:
    """A column's value per sample: a quantity, or the code of a category. NaN where it is missing."""

    name: str
    values: np.ndarray
    #: The categories; None for a quantity.
    levels: np.ndarray | None
    #: Whether the categories have an order.
    ordered: bool = False

    def columns(self, rows: np.ndarray) -> np.ndarray:
        """Return the standardised quantity, or an indicator of each category present but the first."""
        values = self.values[rows, None]
        if self.levels is not None:
            return (values == np.unique(values)[1:]).astype(float)
        return (values - values.mean()) / values.std() if np.ptp(values) else values[:, :0]

    def contrast(self, groups: Sequence[Any]) -> Term:
        """Keep only the values `(test, reference)`, as the second and the first category."""
        if isinstance(groups, str) or len(groups) != 2 or as_text(groups[0]) == as_text(groups[1]):
            raise ValueError(f"`groups` must be two different values, (test, reference), not {groups!r}.")
        present = np.unique(self.values[~np.isnan(self.values)])
        names = map(as_text, present) if self.levels is None else self.levels[present.astype(int)]
        codes, levels = dict(zip(names, present, strict=True)), [as_text(group) for group in groups][::-1]
        for level in levels:
            lookup(level, codes, f"adata.obs[{self.name!r}]")
        values = np.select([self.values == codes[level] for level in levels], [0, 1], np.nan)
        return Term(self.name, values, np.array(levels, object))


def as_names(option: str, names: Any) -> list[str]:
    """Return an option that is one name or several as a list without repeats."""
    listed = [] if names is None else list(names) if pd.api.types.is_list_like(names) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"`{option}` must name columns of adata.obs. Put the values in one, and name that.")
    return list(dict.fromkeys(listed))


def _warn_if_ambiguous(name: str, column: pd.Series, levels: np.ndarray) -> None:
    """Name what may be codes stored as numbers, or a quantity stored as text."""
    numbers = pd.to_numeric(pd.Series(levels, dtype=object).str.replace(",", "."), errors="coerce")
    if column.dtype.kind in "iu":
        if 2 < len(levels) <= len(column) / 2 and numbers.min() in (0, 1) and np.ptp(numbers) < len(levels):
            warn(
                f"adata.obs[{name!r}] holds the whole numbers {numbers.min()} to {numbers.max()}, which "
                "count as a quantity. If they are codes, use .astype('category'); if not, .astype(float)."
            )
    elif isinstance(column.dropna().iloc[0], str) and numbers.count() > max(5, 0.75 * len(levels)):
        warn(
            f"adata.obs[{name!r}] holds numbers as text, which count as {len(levels)} categories. "
            "If they are a quantity, convert them with pd.to_numeric(..., errors='coerce')."
        )


def read_term(column: pd.Series) -> Term:
    """Read a named column that has one value per sample."""
    name = str(column.name)
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    labels, numbers = as_labels(column), as_numbers(column)
    if not len(labels.names):
        raise ValueError(f"adata.obs[{name!r}] has no value in any sample. Fill it in, or leave it out.")
    _warn_if_ambiguous(name, column, labels.names)
    if numbers is None:
        warn_of_lookalikes(labels.names, name)
        ordered = bool(getattr(column.dtype, "ordered", False))
        return Term(name, np.where(labels.codes < 0, np.nan, labels.codes), labels.names, ordered)
    if np.isinf(numbers).any():
        raise ValueError(
            f"adata.obs[{name!r}] has infinite values. Set them to NaN to leave those samples out."
        )
    return Term(name, numbers, None)
