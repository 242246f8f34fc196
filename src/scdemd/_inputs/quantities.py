"""Quantities that are not stored as numbers: dates, and numbers as text."""

from __future__ import annotations

import datetime
import re

import numpy as np
import pandas as pd

from .columns import as_labels, as_numbers
from .messages import quoted, warn
from .placeholders import may_be_placeholder

#: Up to this many values, such as "0 h", "24 h" and "48 h", serve well as categories.
_FEW = 5
#: A column is written as a quantity if more than this share of its distinct values are.
_MOSTLY = 0.75

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"([t ]\d\d?:\d\d.*)?"
_DAY_OR_MONTH_FIRST = re.compile(rf"(\d\d?)[-/.](\d\d?)[-/.](\d\d|\d{{4}}){_CLOCK}", re.IGNORECASE)
_PLAIN_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-. ]*{_MONTH}[- ]*(\d\d|\d{{4}})|{_MONTH} \d\d?,? \d{{4}}){_CLOCK}",
    re.IGNORECASE,
)
#: A number, perhaps capped or with a unit: ">89", "1,5", "45-year-old", "3 mg/m2".
_AMOUNT = re.compile(
    r"[<>=~'(\s$\u00a3\u20ac\u2264\u2265]*([-+\u2212]?\.?\d[\d.,'\s]*)(-|-?([^\W\d_]|[%+)\u00b0\u20ac]).*)?"
)


def _is_date(text: str) -> bool:
    return bool(_PLAIN_DATE.fullmatch(text) or _DAY_OR_MONTH_FIRST.fullmatch(text))


def _parse_dates(texts: list[str], name: str) -> pd.DatetimeIndex:
    """Read dates as text. Where day and month could be swapped, the other dates must tell their order."""
    fields = [
        (int(found[1]), int(found[2])) for text in texts if (found := _DAY_OR_MONTH_FIRST.fullmatch(text))
    ]
    day_first, month_first = (any(pair[at] > 12 for pair in fields) for at in (0, 1))
    cure = f"Convert them with pd.to_datetime(adata.obs[{name!r}].astype(object), format=...)."
    if fields and day_first == month_first:
        example = next(filter(_DAY_OR_MONTH_FIRST.fullmatch, texts))
        raise ValueError(
            f"adata.obs[{name!r}] holds dates such as {example!r}, which do not tell whether the day or the "
            f"month comes first. {cure}"
        )
    # pandas would apply `dayfirst` to dates that start with the year, too.
    dates = pd.DatetimeIndex(
        [
            pd.to_datetime(
                text,
                format="mixed",
                dayfirst=day_first and not _PLAIN_DATE.fullmatch(text),
                utc=True,
                errors="coerce",
            )
            for text in texts
        ]
    )
    if dates.hasnans:
        raise ValueError(
            f"adata.obs[{name!r}] holds dates, and {texts[dates.isna().argmax()]!r} is none. {cure}"
        )
    return dates.tz_localize(None)


def as_quantity(column: pd.Series) -> pd.Series:
    """Return a column of dates, durations or numbers as such, however it is stored; any other as it is.

    Dates as text count if most differ, or if they are ordered: a few days that samples share are batches.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind not in "OTU":
        return column
    labels = as_labels(column)
    kept = ~may_be_placeholder(labels.names)
    values = column.astype(object).where(np.append(kept, False)[labels.codes])
    present = values.dropna()
    if column.dtype == object and len(present):
        if all(isinstance(value, datetime.date) for value in present):
            return pd.to_datetime(values, utc=True).dt.tz_localize(None)
        if all(isinstance(value, datetime.timedelta) for value in present):
            return pd.to_timedelta(values)
        if as_numbers(present) is not None:
            return values.astype("Int64" if pd.api.types.infer_dtype(present) == "integer" else float)
    texts = [text.strip() for text in labels.names[kept]]
    timeline = len(texts) > len(present) / 2 or getattr(column.dtype, "ordered", False)
    if texts and timeline and all(map(_is_date, texts)) and isinstance(present.iloc[0], str):
        dates = dict(zip(labels.names[kept], _parse_dates(texts, str(column.name)), strict=True))
        return pd.to_datetime(values.map(dates))
    return column


def warn_if_quantity(name: str, levels: np.ndarray) -> bool:
    """Name categories that are written as dates or numbers, and the odd values among them. Tell if so."""
    texts = [text.strip() for text in levels]
    dates = [text for text in texts if _is_date(text)]
    amounts = {text: found[1].strip() for text in texts if (found := _AMOUNT.fullmatch(text))}
    if len(dates) > max(_FEW, _MOSTLY * len(texts)):
        what, odd = "dates", [text for text in texts if not _is_date(text)]
        cure = "pd.to_datetime"
    elif len(set(amounts.values())) > _FEW and len(amounts) > _MOSTLY * len(texts):
        what, odd = "numbers", [text for text in texts if pd.isna(pd.to_numeric(text, errors="coerce"))]
        cure = "pd.to_numeric"
    else:
        return False
    warn(
        f"adata.obs[{name!r}] holds {what} as text, which count as {len(texts)} categories. If they are a "
        f"quantity, {f'rewrite {quoted(odd, 3)} as plain {what}, and ' * bool(odd)}convert them with {cure}."
    )
    return True
