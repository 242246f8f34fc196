"""A user's table of samples: its ids, and its columns in forms that an AnnData's files can hold."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .columns import Labels, as_labels, as_numbers, as_text, without_r_missing
from .messages import quoted, warn
from .placeholders import may_be_placeholder
from .quantities import as_quantity

if TYPE_CHECKING:
    from collections.abc import Iterable

_WHOLE = re.compile(r"\d+(\.0*)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
#: With a decimal point, or twice, a comma can only separate thousands.
_THOUSANDS = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})")
#: What pandas calls a column without a header.
_UNNAMED = re.compile(r"Unnamed: \d+|")
#: Names that anndata, HDF5 or zarr keep for themselves.
_RESERVED = {"_index", ".", "..", "zarr.json", ".zarray", ".zattrs", ".zgroup"}


def _tidy(text: str) -> str:
    """Return text without surrounding spaces or characters that cannot be seen, with accents in one form."""
    return unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", text)).strip()


def _texts(values: pd.Series | pd.Index) -> np.ndarray:
    """Return each value as tidy text, or None."""
    labels = as_labels(pd.Series(values))
    return np.array([*map(_tidy, labels.names), None], object)[labels.codes]


def _keys(ids: Iterable[str | None], number: re.Pattern[str]) -> pd.Index:
    """Return ids in a form that is equal for all spellings of one number."""
    return pd.Index(
        [Decimal(text) if text and number.fullmatch(text) else text for text in ids], dtype=object
    )


def _n_matching(values: pd.Series | pd.Index, ids: np.ndarray) -> int:
    return int(_keys(map(_tidy, ids), _WHOLE).isin(_keys(_texts(values), _WHOLE)).sum())


def _check_index(table: pd.DataFrame, ids: np.ndarray) -> None:
    """Refuse an index that holds no ids, or mere row numbers that happen to match some."""
    n_found = _n_matching(table.index, ids)
    row_numbers = table.index.name is None and table.index.dtype.kind in "iu"
    if n_found and not row_numbers:
        return
    for name, column in table.items():
        if column.dropna().astype(str).is_unique and _n_matching(column, ids) > max(
            n_found - 2, len(ids) / 2
        ):
            raise ValueError(
                f"The ids seem to be in table[{name!r}], not in its index. Pass table.set_index({name!r})."
            )
    if n_found and table.index.equals(pd.RangeIndex(len(table))) and not n_found == len(ids) == len(table):
        raise ValueError(
            "The index of `table` only counts its rows. Put the ids there, as with table.set_index(...)."
        )


def _column_names(names: list[str], taken: Any) -> list[str]:
    safe = [re.sub(r"[/\\]", "_", name) + "_" * (name in _RESERVED or name == taken) for name in names]
    if changed := {old: new for old, new in zip(names, safe, strict=True) if old != new}:
        warn(f"Files cannot hold the column names {quoted(changed)}. They become {quoted(changed.values())}.")
    if len(twice := pd.Index(safe)[pd.Index(safe).duplicated()]):
        raise ValueError(f"`table` has several columns named {quoted(twice)}. Rename or drop all but one.")
    return safe


def read_table(table: Any, sample_key: str | None, ids: np.ndarray, *, taken: Any) -> pd.DataFrame:
    """Return the table with its ids as the index, without the empty rows and columns of a spreadsheet."""
    table = table.to_frame() if isinstance(table, pd.Series) and table.name is not None else table
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"`table` must be a DataFrame or a named Series, not {type(table).__name__}. "
            "Read a file with pd.read_csv(path, index_col=0)."
        )
    if not len(table):
        raise ValueError("`table` has no rows. It needs one per sample.")
    if table.columns.nlevels > 1:
        raise ValueError("`table` has several rows of headers. Give each column one name.")
    if table.index.nlevels > 1:
        table = table.reset_index()
    names = [" ".join(as_text(name).split()) for name in table.columns]
    used = [
        not (_UNNAMED.fullmatch(name) and table.iloc[:, at].isna().all()) for at, name in enumerate(names)
    ]
    table = table.set_axis([name or f"Unnamed: {at}" for at, name in enumerate(names)], axis=1).loc[:, used]
    first_rows = table.head(10).astype(str)
    if any(map(_UNNAMED.fullmatch, table.columns)) and sample_key in {
        *first_rows.index,
        *first_rows.values.flat,
    }:
        raise ValueError(
            f"The header of `table`, with {sample_key!r}, stands among its rows. Skip the lines above it, as "
            "with pd.read_csv(path, skiprows=1)."
        )
    if list(table.columns).count(sample_key) == 1 and (
        table.index.dtype.kind in "iu" or _n_matching(table[sample_key], ids) >= _n_matching(table.index, ids)
    ):
        # An index with a name, such as the patients', is data too.
        keep_index = table.index.name not in (None, *table.columns)
        table = table.reset_index(drop=not keep_index).set_index(sample_key)
    else:
        table = table.loc[:, table.columns != sample_key]
        _check_index(table, ids)
    if table.shape[1] == 0:
        raise ValueError(
            f"`table` has no column beside its ids, such as {quoted(table.index, 1)}. If those are whole "
            "lines of a file, give pd.read_csv its separator, such as sep=';'."
        )
    table = table.set_axis(_column_names(list(map(str, table.columns)), taken), axis=1)
    return table[table.notna().any(axis=1).to_numpy() | pd.notna(_texts(table.index))]


def _check_repeats(table: pd.DataFrame, texts: np.ndarray, used: np.ndarray) -> None:
    """Refuse an id in use whose rows disagree, and name one whose rows agree."""
    repeated = pd.Index(texts).duplicated(keep=False) & pd.Index(texts).isin(texts[used])
    if not repeated.any():
        return
    n_values = table[repeated].astype(str).groupby(texts[repeated]).nunique(dropna=False)
    if (differ := n_values > 1).any(axis=None):
        raise ValueError(
            f"`table` has several rows for {quoted(differ.index[differ.any(axis=1)])}, which differ in "
            f"{quoted(differ.columns[differ.any()], 3)}. Keep one row per id, or join on a column that tells "
            "them apart."
        )
    warn(f"`table` repeats the rows of {quoted(n_values.index)}. Each counts once.")


def match_rows(table: pd.DataFrame, ids: np.ndarray, where: str) -> np.ndarray:
    """Return each id's row of the table, or -1, and name what has no match."""
    texts, ours = _texts(table.index), np.array([_tidy(name) for name in ids], object)
    first = np.flatnonzero(~pd.Index(texts).duplicated() & pd.notna(texts))
    rows = np.append(first, -1)[pd.Index(texts[first], dtype=object).get_indexer(ours)]

    # A reader that took the ids for numbers has lost their spelling; a spreadsheet loses leading zeros.
    numeric = table.index.dtype.kind in "iuf"
    ours_as, theirs_as = (_keys(side, _NUMBER if numeric else _WHOLE) for side in (ours, texts[first]))
    shared = ours_as.duplicated(keep=False)
    if numeric and len(unclear := ids[shared & ours_as.isin(theirs_as)]):
        raise ValueError(
            f"The ids of `table` are numbers, which cannot tell {quoted(unclear)} in {where} apart. "
            "Read them as text, as with pd.read_csv(path, dtype={'id': str})."
        )
    single = ~theirs_as.duplicated(keep=False)
    by_number = np.append(first[single], -1)[theirs_as[single].get_indexer(ours_as)]
    rows = np.where((rows < 0) & ~shared, by_number, rows)

    found = rows[rows >= 0]
    spare = ["" if text is None else text for text in texts[~pd.Index(texts).isin(texts[found])]]
    folded = {re.sub(r"[\W_]", "", text).casefold(): text for text in spare}
    alike = [
        (name, folded[key])
        for name in ids[rows < 0]
        if (key := re.sub(r"[\W_]", "", name).casefold()) in folded
    ]
    hint = " If {!r} is {!r}, give them one spelling.".format(*alike[0]) if alike else ""
    if not len(found):
        raise ValueError(
            f"No id of `table` ({quoted(spare, 3)}) is in {where} ({quoted(ids, 3)}).{hint} "
            "Put the ids in its index, and name the column of obs that has them as `sample_key`."
        )
    _check_repeats(table, texts, found)
    unmatched = [
        f"`table` has no row for {quoted(ids[rows < 0])} of {where}: their values are missing."
        * any(rows < 0),
        f"The rows {quoted(spare)} of `table` match nothing in {where} and are left out." * bool(spare),
    ]
    if any(unmatched):
        warn(" ".join(filter(None, unmatched)) + hint)
    return rows


def _as_categories(column: pd.Series) -> pd.Series:
    """Return text as categories, in natural order. Categories keep their own order."""
    labels = as_labels(column.map(as_text, na_action="ignore") if column.dtype == object else column)
    names = pd.Index([_tidy(name) for name in labels.names], dtype=object)
    categories = (
        names.unique() if column.dtype == "category" else pd.Index(as_labels(names.to_series()).names)
    )
    codes = np.append(categories.get_indexer(names), -1)[labels.codes]
    ordered = bool(getattr(column.dtype, "ordered", False))
    return pd.Series(pd.Categorical.from_codes(codes, categories.astype(object), ordered))


def _plain_number(text: str) -> str | None:
    """Return a number as Python writes it, or None for other text. A leading zero marks an id."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    text = text.replace(",", "") if _THOUSANDS.fullmatch(text) else text
    return text if _NUMBER.fullmatch(text) and not re.match(r"0\d", text) else None


def column_for(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """Return these rows of a table's column, ready to store.

    They are numbers if only words such as "unknown", typography or other rows made the column text.
    """
    used = spread_over(column, rows)
    if column.dtype.kind not in "OTU" or column.dtype == "category":
        return _storable(used)
    # A reader would have converted a column of plain numbers, so those are text on purpose.
    if all(_NUMBER.fullmatch(as_text(value)) for value in column.dropna()):
        return _storable(used)
    texts = pd.Series(_texts(used), dtype=object)
    words = texts.dropna().unique()
    blank = may_be_placeholder(words) | (words == "-")
    numbers = {word: _plain_number(word) for word in words[~blank]}
    if not numbers or not all(numbers.values()):
        return _storable(used)
    if blank.any():
        warn(f"In table[{column.name!r}], {quoted(words[blank])} counts as missing, and the rest as numbers.")
    return _storable(pd.to_numeric(texts.map(numbers), dtype_backend="numpy_nullable"))


def _storable(column: pd.Series) -> pd.Series:
    """Return a column as numbers, booleans or categories, which h5ad and zarr files keep as they are."""
    if column.dtype == "category":
        return column if column.cat.categories.dtype.kind in "biuf" else _as_categories(column)
    if pd.api.types.infer_dtype(column) != "string":
        column = as_quantity(column)
    if column.dtype.kind == "m":
        return column / pd.Timedelta(days=1)
    if column.dtype.kind == "M":
        dates = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        timed = (dates.dropna() != dates.dropna().dt.normalize()).any()
        return _as_categories(dates.dt.strftime("%Y-%m-%d" + " %H:%M:%S" * int(timed))).cat.as_ordered()
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind in ("boolean", "integer"):
        column = without_r_missing(column.astype("boolean" if kind == "boolean" else "Int64"))
        return column if column.hasnans else column.astype(column.dtype.numpy_dtype)
    if column.isna().all():
        return pd.Series(np.nan, column.index)
    numbers = as_numbers(column)
    return _as_categories(column) if numbers is None else pd.Series(numbers)


def spread_over(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """Return these rows of a column, with a missing value for -1. Integers and booleans keep their kind."""
    if (rows < 0).any() and column.dtype.kind in "biu":
        column = column.convert_dtypes()
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    return pd.Series(pd.api.extensions.take(values, rows, allow_fill=True), name=column.name)


def merged(old: pd.Series, new: pd.Series, samples: Labels) -> pd.Series | None:
    """Return a column of `obs` with its gaps filled from the table, or None if there are none to fill."""
    numbers = as_numbers(old), as_numbers(new)
    if numbers[0] is not None and numbers[1] is not None:
        has_old, has_new = ~np.isnan(numbers[0]), ~np.isnan(numbers[1])
        same = np.isclose(numbers[0], numbers[1], rtol=1e-6, atol=0)  # one may be float32
    else:
        ours, theirs = (_texts(_storable(side) if side.dtype.kind in "mM" else side) for side in (old, new))
        has_old, has_new, same = pd.notna(ours), pd.notna(theirs), ours == theirs
    if len(differ := np.unique(samples.codes[has_old & has_new & ~same])):
        raise ValueError(
            f"adata.obs[{old.name!r}] exists, and disagrees with the table for "
            f"{quoted(samples.names[differ], 3)}. Pass overwrite=True, or rename the table's column."
        )
    if not (has_new & ~has_old).any():
        return None
    if not (has_old & ~has_new).any():
        return new
    return _storable(pd.Series(np.where(has_old, old.astype(object), new.astype(object)), dtype=object))
