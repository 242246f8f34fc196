"""The words and numbers that stand where there is no value."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

#: R stores a missing integer or logical as the smallest int32, and converters pass it on.
R_MISSING = -(2**31)
#: What a missing value turns into in a spreadsheet or under `astype(str)`.
BLANKS = {"", "nan", "NaN", "NaT", "<NA>", str(R_MISSING), f"{R_MISSING}.0"}

#: "No value" or "no single value", as clinical tables, spreadsheets, annotators and demultiplexers put it.
_CERTAIN = re.compile(
    r"unknown|unk|missing|unavailable|n/a|n\.a\.?|#n/a|#(value|ref|num|null|div/0)!|#name\?|\?+|tbd|no data"
    r"|un(assigned|annotated|labell?ed|determined|defined|identified|reported|specified)"
    r"|not (applicable|assessed|assigned|available|collected|determined|known|provided|recorded|reported"
    r"|specified)|pooled|doublets?|multiplets?"
)
#: These can also be real: no treatment, a patient's initials, a test that came out negative.
_DOUBTFUL = re.compile(r"na|none|null|nd|n\.d\.?|n/d|\.|-{2,}|[\u2013\u2014]")
#: Ordinary levels of a variable, but as ids they mark the cells that a demultiplexer left over.
_NO_ID = re.compile(r"negatives?|ambiguous|amb|dbl|blank|mixed|multiple|pool|-|-1")


def _matches(pattern: re.Pattern[str], names: Iterable[str]) -> np.ndarray:
    words = (" ".join(name.replace("_", " ").strip(" []()").casefold().split()) for name in names)
    return np.array([pattern.fullmatch(word) is not None for word in words], bool)


def is_placeholder(names: Iterable[str]) -> np.ndarray:
    """Tell which labels certainly mean "no value" or "no single value", such as "Unknown" and "Doublet"."""
    return _matches(_CERTAIN, names)


def may_be_placeholder(names: Sequence[str] | np.ndarray, *, ids: bool = False) -> np.ndarray:
    """Tell which labels are placeholders or may be, such as "None" and "NA"; among `ids`, also "Negative"."""
    return is_placeholder(names) | _matches(_DOUBTFUL, names) | (ids and _matches(_NO_ID, names))
