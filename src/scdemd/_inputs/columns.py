"""Columns of `obs`, whether in memory or lazy, and labels as text."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from natsort import natsorted

from .messages import lookup, quoted, warn
from .placeholders import BLANKS, R_MISSING, is_placeholder, may_be_placeholder

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData

#: More distinct whole numbers than this, such as ages, are hardly the codes of categories.
_MOST_CODES = 12


@dataclass(frozen=True)
class Labels:
    """The labels in use, as text, and each row's index into them (-1 where it is missing)."""

    names: np.ndarray
    codes: np.ndarray


def column_names(adata: AnnData) -> list[str]:
    """Return the names of the columns of `obs`."""
    return list(adata.obs.columns)


def without_r_missing(values: pd.Series) -> pd.Series:
    """Return a column in which R's missing integer is missing. Integers stay integers."""
    if values.dtype.kind not in "if" or values.dtype.itemsize < 4:
        return values
    if not (marked := (values == R_MISSING).to_numpy(bool, na_value=False)).any():
        return values
    return (values.astype("Int64") if values.dtype.kind == "i" else values).mask(marked)


def read_column(adata: AnnData, key: str) -> pd.Series:
    """Return one column of `obs`, loading only that one from a lazy AnnData."""
    lookup(key, column_names(adata), "adata.obs")
    if column_names(adata).count(key) > 1:
        raise ValueError(f"adata.obs has several columns named {key!r}. Rename or drop all but one.")
    obs = adata.obs if isinstance(adata.obs, pd.DataFrame) else adata.obs[[key]].to_memory()
    return without_r_missing(obs[key])


def as_text(value: Any) -> str:
    """Return a label as the user typed it."""
    if isinstance(value, bytes):
        return value.decode()
    # One missing value turns a column of integers into floats.
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def scalars(values: pd.Series) -> pd.Series:
    """Return a column in which lists and other containers are text."""
    if values.dtype != object or not pd.api.types.infer_dtype(values).startswith(("mixed", "unknown")):
        return values
    return values.map(lambda value: value if pd.api.types.is_scalar(value) else str(value))


def as_labels(values: pd.Series) -> Labels:
    """Turn a column into text labels: in the order of its categories, or else in natural order."""
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
    codes, uniques = (
        (values.cat.codes.to_numpy(), values.cat.categories) if categorical else pd.factorize(scalars(values))
    )
    texts = [as_text(value) for value in uniques]
    used = np.bincount(codes.astype(np.intp) + 1, minlength=len(texts) + 1)[1:]
    names = list(
        dict.fromkeys(text for text, n in zip(texts, used, strict=True) if n and text.strip() not in BLANKS)
    )
    index = pd.Index(names if categorical else natsorted(names), dtype=object)
    return Labels(index.to_numpy(), np.append(index.get_indexer(texts), -1).astype(np.int32)[codes])


def combined(parts: Sequence[Labels]) -> Labels:
    """Return the combinations in use of several columns' labels, as "a, b". A row needs all of them."""
    if len(parts) == 1:
        return parts[0]
    stacked, shape = np.array([part.codes for part in parts]), [max(len(part.names), 1) for part in parts]
    whole, codes = (stacked >= 0).all(axis=0), np.full(stacked.shape[1], -1, np.int32)
    codes[whole], used = pd.factorize(np.ravel_multi_index(tuple(stacked[:, whole]), shape), sort=True)
    texts = [part.names[at] for part, at in zip(parts, np.unravel_index(used, shape), strict=True)]
    # Quotes keep ("a, b", "c") apart from ("a", "b, c").
    names = [
        ", ".join(repr(text) if "," in text else text for text in row) for row in zip(*texts, strict=True)
    ]
    return Labels(np.array(names, object), codes)


def _comparable(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return numbers that are equal where a column's values are, and which rows have a value."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return values.to_numpy(), values.notna().to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, uniques = values.cat.codes.to_numpy(), values.cat.categories
    else:
        codes, uniques = pd.factorize(values)
    used = np.flatnonzero(np.bincount(codes.astype(np.intp) + 1, minlength=len(uniques) + 1)[1:])
    texts, has_value = [as_text(value).strip() for value in uniques[used]], np.zeros(len(uniques) + 1, bool)
    has_value[used] = ~is_placeholder(texts) & ~np.isin(texts, list(BLANKS))
    return codes, has_value[codes]


def constant_within(values: pd.Series, samples: Labels) -> tuple[pd.Series, np.ndarray]:
    """Return a column's value per sample, and the samples within which it varies.

    Cells without a value take that of their sample's other cells.
    """
    values = scalars(values)
    codes, (comparable, has_value) = samples.codes, _comparable(values)
    first = np.zeros(len(samples.names) + 1, np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    if not has_value.all():
        rows = np.flatnonzero(has_value)[::-1]
        first[codes[rows]] = rows
    differs = (comparable != comparable[first][codes]) & has_value
    varying = np.bincount(codes[differs] + 1, minlength=len(first))[1:] > 0
    per_sample, names = values.iloc[first[:-1]].set_axis(samples.names), samples.names[varying]
    if len(names) and all(may_be_placeholder([name], ids=True) for name in names):
        # Cells of several donors, as under "pooled" or "Doublet", have no one value.
        return per_sample.mask(varying), names[:0]
    return per_sample, names


def read_per_sample(adata: AnnData, key: str, samples: Labels | None) -> pd.Series:
    """Return a column's value per sample, and refuse one that varies within a sample."""
    if samples is None:
        raise ValueError(
            f"Samples given by `weights_key` have no value of adata.obs[{key!r}]. Annotate the AnnData "
            "that scdemd.get.samples returns, and pass that."
        )
    values, varying = constant_within(read_column(adata, key), samples)
    if len(varying):
        raise ValueError(
            f"adata.obs[{key!r}] varies within the samples {quoted(varying, 3)}. "
            "Choose a column that has one value per sample."
        )
    return values


def sample_table(adata: AnnData, samples: Labels | None, ids: np.ndarray) -> pd.DataFrame:
    """Return, for the samples `ids`, the columns of `obs` that are constant within samples."""
    columns, names = {}, column_names(adata)
    if samples is not None:
        # Most columns differ between cells, which the first few already show.
        head = Labels(samples.names, samples.codes[:2048])
        for name in (name for name in names if names.count(name) == 1):
            column = read_column(adata, name)
            if len(constant_within(column.iloc[:2048], head)[1]):
                continue
            values, varying = constant_within(column, samples)
            if not len(varying):
                values = values.loc[ids]
                columns[name] = (
                    values.cat.remove_unused_categories() if values.dtype == "category" else values
                )
    return pd.DataFrame(columns, index=pd.Index(ids))


def as_numbers(values: pd.Series) -> np.ndarray | None:
    """Return a column of numbers as floats with NaN for missing values, or None for any other column."""
    kind = pd.api.types.infer_dtype(values)
    if kind not in ("integer", "floating", "mixed-integer-float", "decimal"):
        return None
    numbers = pd.to_numeric(values).to_numpy(float, na_value=np.nan)
    return np.where(numbers == R_MISSING, np.nan, numbers)


def looks_like_codes(values: pd.Series) -> bool:
    """Tell whether a column of numbers may stand for categories, as 1 and 2 do for the sexes.

    Codes are whole, repeat, and lie close together, though filtering may have removed some.
    """
    numbers = as_numbers(values)
    if numbers is None or not len(numbers := numbers[~np.isnan(numbers)]):
        return False
    levels = np.unique(numbers)
    if not np.isfinite(levels).all() or (levels % 1).any() or len(levels) > max(2, len(numbers) / 2):
        return False
    if len(levels) > _MOST_CODES:
        return bool(levels[0] in (0, 1) and np.ptp(levels) < len(levels))
    return bool(len(levels) < min(3, len(numbers)) or np.ptp(levels) < 2 * len(levels))


def read_palette(adata: AnnData, key: str) -> dict[Any, str]:
    """Return the colours that scanpy stored for a categorical column, if they fit it."""
    if f"{key}_colors" not in adata.uns or key not in column_names(adata):
        return {}
    values, colors = read_column(adata, key), np.ravel(adata.uns[f"{key}_colors"]).tolist()
    fits = values.dtype == "category" and len(colors) >= len(values.cat.categories)
    return dict(zip(values.cat.categories, colors, strict=False)) if fits else {}


def warn_of_lookalikes(names: np.ndarray, key: str, *, ids: bool = False) -> None:
    """Name the labels that are nearly the same, or that look like a missing value."""
    spellings = defaultdict(list)
    for name in names:
        spellings[" ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;")].append(name)
    if alike := [name for group in spellings.values() if len(group) > 1 for name in group]:
        warn(
            f"In adata.obs[{key!r}], {quoted(alike)} differ only in case, spaces or the like. "
            "They are kept apart; if they mean the same, give them one spelling."
        )
    if len(doubtful := names[may_be_placeholder(names, ids=ids)]):
        warn(
            f"In adata.obs[{key!r}], {quoted(doubtful)} counts as a label like the others. "
            f"If it means that there is no {'single ' * ids}value, replace it with NaN."
        )


def without_placeholders(labels: Labels, key: str | None = None) -> Labels:
    """Count labels such as "Unknown" as missing. With the column's `key`, say so and name doubtful labels."""
    kept = ~is_placeholder(labels.names)
    if key is not None:
        if not kept.all():
            warn(
                f"In adata.obs[{key!r}], {quoted(labels.names[~kept])} counts as missing. "
                "If it is a group of its own, rename it."
            )
        warn_of_lookalikes(labels.names[kept], key)
    codes = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
    return Labels(labels.names[kept], codes[labels.codes])


def read_labels(adata: AnnData, key: Any) -> Labels:
    """Read each cell's sample or batch, from one column or a list, and warn of missing and doubtful ids.

    Placeholders are named and kept: a pool, or a blinded sample, can be a real one.
    """
    parts = []
    for name in key if isinstance(key, list | tuple) else [key]:
        parts.append(labels := as_labels(read_column(adata, name)))
        if n_missing := np.count_nonzero(labels.codes < 0):
            warn(f"{n_missing:,} cells have no value in adata.obs[{name!r}] and are left out.")
        warn_of_lookalikes(labels.names, name, ids=True)
    return combined(parts)
