"""Checks of options, and of whether a request fits in memory."""

from __future__ import annotations

import sys
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import proclimits
import psutil
from anndata import AnnData

from .messages import quoted

if TYPE_CHECKING:
    from collections.abc import Collection


def check_adata(adata: Any, name: str = "adata") -> None:
    """Refuse anything but an AnnData."""
    if not isinstance(adata, AnnData):
        cure = " Pass one modality, such as mdata['rna']." if hasattr(adata, "mod") else ""
        raise TypeError(f"`{name}` must be an AnnData, not {type(adata).__name__}.{cure}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a value that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {quoted(choices)}, not {value!r}.")


def check_count(name: str, value: Any, low: int, high: int | None = None) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not low <= int(value) <= (high or np.inf)
    ):
        span = f"of at least {low}" if high is None else f"from {low} to {high:,}"
        raise ValueError(f"`{name}` must be a whole number {span}, not {value!r}.")


def check_range(name: str, value: Any, low: float, high: float, *, above: bool = False) -> None:
    """Refuse anything but a number from `low` (or `above` it) to `high`."""
    if not isinstance(value, Real) or not low <= float(value) <= high or (above and value == low):
        start = "above" if above else "at least"
        raise ValueError(f"`{name}` must be a number {start} {low:g} and at most {high:g}, not {value!r}.")


def check_n_jobs(n_jobs: Any) -> None:
    """Refuse a number of threads other than None, -1 (all cores) or a positive one."""
    if n_jobs not in (None, -1):
        check_count("n_jobs", n_jobs, 1)


def check_flags(**flags: Any) -> None:
    """Refuse anything but True or False, such as the text "False"."""
    for name, value in flags.items():
        if not isinstance(value, Integral | np.bool_):
            raise ValueError(f"`{name}` must be True or False, not {value!r}.")


def read_rng(rng: Any) -> np.random.Generator:
    """Return a generator that can spawn others, from a seed or from any of numpy's generators."""
    if isinstance(rng, np.random.RandomState):
        rng = rng.randint(2**31)
    if not isinstance(rng, np.random.Generator | np.random.SeedSequence | None):
        check_count("rng", rng, 0)
    return np.random.default_rng(rng)


def _free_memory() -> int:
    """Return the bytes that this process can still take, also under `ulimit`, a container or a scheduler."""
    limits, process = [psutil.virtual_memory().available], psutil.Process()
    if budget := proclimits.get_memory_budget():
        limits.append(budget.available)
    if sys.platform == "linux" and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - process.memory_info().vms)
    return min(limits)


def require_memory(n_bytes: float, what: str, cure: str) -> None:
    """Refuse work that needs more memory than is free."""
    if n_bytes > (free := _free_memory()):
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {cure}"
        )
