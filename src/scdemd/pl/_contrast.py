"""The words for what a test compared, and for its two directions."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from .._store import Result


def contrast_title(result: Result) -> str:
    """Return the variable's name and any groups, as in "response: R vs NR"."""
    params = result["params"]
    if "groups" not in params:
        return params["variable"]
    return f"{params['variable']}: {' vs '.join(params['groups'])}"


def directions(result: Result) -> tuple[str, str]:
    """Return what a negative and a positive change mean, such as "more in NR" and "more in R"."""
    params = result["params"]
    if "directions" in params:
        up, down = params["directions"]
    elif "groups" in params:  # format 1
        up, down = (f"in {group}" for group in params["groups"])
    else:
        up, down = (f"at {side} {params['variable']}" for side in ("higher", "lower"))
    return f"more {down}", f"more {up}"


def fold_change_label(result: Result) -> str:
    """Return the name of the fold change, with its unit and what it was measured against."""
    params = result["params"]
    unit = f" per {params['per']}" if "per" in params else ""
    return f"log2 fold change{unit}" + ", against all cells" * (params.get("reference") == "all cells")


def factor_names(result: Result, samples: pd.DataFrame) -> tuple[str, str]:
    """Return the names of the samples' `value` and, for an interaction, of their `moderator`."""
    variable = result["params"]["variable"]
    first, _, second = variable.rpartition(":")
    return (first.strip(), second.strip()) if "moderator" in samples else (variable, "")
