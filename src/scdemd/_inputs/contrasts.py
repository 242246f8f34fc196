"""What gives a variable a direction: a test group and its reference, an order, or events."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from natsort import natsorted

from .columns import as_labels, as_text
from .messages import lookup, quoted
from .variables import Term

if TYPE_CHECKING:
    import pandas as pd

#: Words by which a level's name says that others are compared with it.
_REFERENCE_WORDS = {
    *("healthy", "control", "controls", "ctrl", "ctr", "hc", "hd", "normal", "reference", "ref", "wt"),
    *("wildtype", "untreated", "unstimulated", "unstim", "uninfected", "unaffected", "vehicle", "dmso"),
    *("placebo", "mock", "sham", "baseline", "pre", "pretreatment", "before", "early", "none", "no", "non"),
}
_EVENT_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "y", "event", "dead", "died", "death", "deceased", "1:deceased"), 1),
    **dict.fromkeys(("0", "false", "no", "n", "censored", "alive", "living", "0:living"), 0),
}
REST = "rest"


def _reference_first(levels: list[str]) -> list[str]:
    """Order two levels: the healthy, control, untreated or earlier one first, where their names tell."""
    words = [re.findall(r"[a-z]+", level.casefold()) for level in levels]
    if words[0] == words[1]:  # as in "day 7" and "day 14"
        return natsorted(levels)
    is_reference = [bool(_REFERENCE_WORDS.intersection(own)) for own in words]
    return levels[::-1] if is_reference == [False, True] else levels


def signed(term: Term, groups: Any) -> Term:
    """Return a quantity, the ranks of ordered categories, or a reference (0) and a test group (1)."""
    present = np.unique(term.values[~np.isnan(term.values)])
    names = list(map(as_text, present) if term.levels is None else term.levels[present.astype(int)])
    if groups is None:
        if len(names) == 2:
            groups = (names if term.ordered or term.levels is None else _reference_first(names))[::-1]
        elif term.levels is None or len(names) < 2:
            return term
        elif term.ordered:
            return Term(term.name, term.values, None, ordered=True)
        else:
            raise ValueError(
                f"adata.obs[{term.name!r}] has the categories {quoted(names)}, and a signed score compares "
                "two. Choose them with `groups=(test, reference)`, take one against the rest with "
                "`groups=test`, or make the categories ordered for a trend."
            )
    chosen = [as_text(group) for group in (groups if np.ndim(groups) else [groups])]
    against_rest = len(chosen) == 1 or (chosen[1:] == [REST] and REST not in names)
    if not against_rest and (len(chosen) != 2 or chosen[0] == chosen[1]):
        raise ValueError(
            f"`groups` must be one value, or two different ones, (test, reference), not {groups!r}."
        )
    codes = dict(zip(names, present, strict=True))
    for level in chosen[: 1 if against_rest else 2]:
        lookup(level, codes, f"adata.obs[{term.name!r}]")
    is_reference = ~np.isnan(term.values) if against_rest else term.values == codes[chosen[1]]
    values = np.select([term.values == codes[chosen[0]], is_reference], [1, 0], np.nan)
    return Term(term.name, values, np.array([REST if against_rest else chosen[1], chosen[0]], object))


def read_events(time: Term, column: pd.Series) -> np.ndarray:
    """Return 1 where the event that ends `time` was seen, 0 where it was censored, and NaN."""
    if time.levels is not None or np.nanmin(time.values) < 0:
        raise ValueError(
            f"With `event_key`, adata.obs[{time.name!r}] must hold times, as numbers of zero or more. "
            "Convert it, or leave `event_key` out."
        )
    labels = as_labels(column)
    words = [name.strip().casefold() for name in labels.names]
    if not set(words) <= set(_EVENT_WORDS):
        raise ValueError(
            f"adata.obs[{column.name!r}] holds {quoted(labels.names)}, which does not tell the events. "
            "As `event_key`, name a column that is True or 1 for an event, and False or 0 if censored."
        )
    events = np.array([*(_EVENT_WORDS[word] for word in words), np.nan])[labels.codes]
    if not (events == 1).any():
        raise ValueError(f"adata.obs[{column.name!r}] holds no event, so the times tell nothing. Check it.")
    return events
