"""Colours for a column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from .. import _inputs
from .._inputs.columns import as_text, read_palette
from .._inputs.quantities import as_quantity

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Colormap, Normalize

Palette = str | Sequence[Any] | Mapping[Any, Any] | None

MISSING = "0.85"
#: Colours closer than this in the RGB cube look alike.
_ALIKE = 0.15
#: A scale is logarithmic if half of the values lie in so small a part of it, as in a dilution series.
_CROWDED = 0.08


@dataclass(frozen=True)
class Colors:
    """One RGBA row per value, with the categories' colours and, for a quantity, its scale."""

    rgba: np.ndarray
    #: For a quantity, only the entry for missing values.
    categories: dict[str, Any]
    scale: ScalarMappable | None = None
    #: numpy's letter for the values: "M" for dates and "m" for durations, which the scale counts in days.
    kind: str = "f"

    def ticks(self, most: int) -> dict[float, str]:
        """Return at most so many round values along the scale, with their labels."""
        from matplotlib.colors import SymLogNorm
        from matplotlib.ticker import MaxNLocator

        norm: Any = self.scale and self.scale.norm
        if self.kind == "M":
            days = norm.inverse(np.linspace(0.2, 0.8, (most + 1) // 2))
            return {day: f"{pd.Timestamp(day, unit='D'):%Y-%m-%d}" for day in days}
        low, high = float(norm.vmin), float(norm.vmax)
        if isinstance(norm, SymLogNorm):
            ticks = 10 ** np.arange(np.ceil(np.log10(norm.linthresh)), np.log10(high) + 1e-9)
            ticks = np.append([0] * (low == 0), ticks[:: len(ticks) // most + 1])
        else:
            ticks = np.asarray(MaxNLocator(most, steps=[1, 2, 5]).tick_values(low, high))
        return {
            tick: f"{tick:,.6g}" + " d" * (self.kind == "m") for tick in ticks.tolist() if low <= tick <= high
        }


def _rgb(colors: Sequence[Any]) -> np.ndarray:
    from matplotlib.colors import to_rgba_array

    return to_rgba_array(list(colors))[:, :3]


def _is_new(colors: Sequence[Any], taken: Sequence[Any]) -> np.ndarray:
    return (cdist(_rgb(colors), _rgb(taken)) > _ALIKE).all(axis=1)


def _unused(n: int, taken: Sequence[Any]) -> list[Any]:
    """Return matplotlib's colours that are not taken and then, one by one, the farthest from all so far."""
    import matplotlib as mpl

    cycle = mpl.rcParams["axes.prop_cycle"].by_key().get("color", ["C0"])
    cycle = cycle[::-1] if taken else cycle  # its third and fourth, green and red, are a poor pair
    # Grey means that there is no value, or nothing to report.
    usable = _is_new(cycle, taken) & (np.ptp(_rgb(cycle), axis=1) > 0)
    colors = [color for color, free in zip(cycle, usable, strict=True) if free][:n]
    cube = np.mgrid[0.1:0.95:12j, 0.1:0.85:12j, 0.1:0.95:12j].reshape(3, -1).T
    cube = cube[np.ptp(cube, axis=1) > 2 * _ALIKE]
    gaps = cdist(cube, _rgb([MISSING, *taken, *colors])).min(axis=1)
    while len(colors) < n:
        colors.append(tuple(cube[gaps.argmax() if gaps.any() else len(colors) % len(cube)]))
        gaps = np.minimum(gaps, np.linalg.norm(cube - colors[-1], axis=1))
    return colors


def _category_colors(
    names: np.ndarray, palette: Palette, stored: Mapping[Any, Any], taken: Sequence[Any]
) -> list[Any]:
    import matplotlib as mpl

    if palette is None:
        known = {as_text(name): color for name, color in stored.items()}
        fits = set(names) <= set(known) and _is_new([known[name] for name in names], taken).all()
        return [known[name] for name in names] if fits else _unused(len(names), taken)
    if isinstance(palette, Mapping):
        known = {as_text(name): color for name, color in palette.items()}
        for name in names:
            _inputs.lookup(name, known, "`palette`")
        return [known[name] for name in names]
    if isinstance(palette, str):
        cmap = mpl.colormaps[palette]
        palette = list(cmap(np.arange(cmap.N) if cmap.N <= 20 else np.linspace(0.05, 0.95, len(names))))
    if not taken:
        return [palette[at % len(palette)] for at in range(len(names))]
    left = [color for color, new in zip(palette, _is_new(palette, taken), strict=True) if new][: len(names)]
    return left + _unused(len(names) - len(left), [*taken, *left])


def _by_categories(column: pd.Series, names: np.ndarray) -> dict[str, Any]:
    """Colour names in their column's order, so that a group has one colour in all plots."""
    known = [as_text(name) for name in column.cat.categories] if column.dtype == "category" else []
    return dict(zip(known, _unused(len(known), ()), strict=True)) if set(known) == set(names) else {}


def _norm(numbers: np.ndarray) -> Normalize:
    from matplotlib.colors import Normalize, SymLogNorm

    low, middle, high = np.quantile(np.unique(numbers), [0, 0.5, 1])
    if (
        low >= 0
        and middle - low < _CROWDED * (high - low)
        and (least := numbers[numbers > 0].min()) < high / 100
    ):
        return SymLogNorm(max(least, high * 1e-6), 0.5, low, high)
    return Normalize(low, high)


def colors_of(
    values: pd.Series,
    adata: AnnData,
    palette: Palette = None,
    cmap: str | Colormap | None = None,
    taken: Sequence[Any] = (),
) -> Colors:
    """Colour quantities on a scale, and categories by `palette` or else as scanpy did in `adata`.

    Categories avoid the colours that are `taken`. Codes, such as 1 and 2, are categories.
    """
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import to_rgba, to_rgba_array

    if (quantity := _as_quantity(values)) is not None:
        numbers, kind = quantity
        finite = np.isfinite(numbers)
        scale = ScalarMappable(_norm(numbers[finite]), cmap)
        rgba = np.where(finite[:, None], scale.to_rgba(np.where(finite, numbers, 0)), to_rgba(MISSING))
        return Colors(rgba, {} if finite.all() else {"missing": MISSING}, scale, kind)
    labels = _inputs.as_labels(values)
    unknown = _inputs.is_placeholder(labels.names)
    names, stored = labels.names[~unknown], read_palette(adata, str(values.name))
    if palette is None and not stored and values.name in _inputs.column_names(adata):
        stored = _by_categories(_inputs.read_column(adata, str(values.name)), names)
    categories = dict(zip(names, _category_colors(names, palette, stored, taken), strict=True))
    rgba = to_rgba_array([categories.get(name, MISSING) for name in [*labels.names, None]])[labels.codes]
    grey = dict.fromkeys([*labels.names[unknown], *["missing"] * bool(labels.codes.min() < 0)])
    return Colors(rgba, categories | ({", ".join(grey): MISSING} if grey else {}))


def _as_quantity(values: pd.Series) -> tuple[np.ndarray, str] | None:
    """Return a quantity as numbers, with times in days, and their kind; None for categories or one value."""
    try:
        values = as_quantity(values)
    except ValueError:  # dates whose day and month cannot be told apart are still labels
        return None
    if (kind := values.dtype.kind) in "mM":
        start = pd.Timedelta(0) if kind == "m" else pd.Timestamp(0, tz=values.dt.tz)
        values = (values - start) / pd.Timedelta(days=1)
    elif _inputs.looks_like_codes(values):
        return None
    numbers = _inputs.as_numbers(values)
    if numbers is None or len(np.unique(numbers[np.isfinite(numbers)])) < 2:
        return None
    return numbers, kind


def distinct_colors(columns: Mapping[str, pd.Series], adata: AnnData, palette: Palette) -> dict[str, Colors]:
    """Colour several columns so that no two share a colour. A quantity gets the shades of one hue."""
    from matplotlib.colors import LinearSegmentedColormap

    found: dict[str, Colors] = {}
    taken: list[Any] = []
    for name in sorted(columns, key=lambda name: _as_quantity(columns[name]) is not None):
        [hue] = _rgb(_unused(1, taken))
        shades = LinearSegmentedColormap.from_list(name, [0.8 + 0.2 * hue, hue, 0.5 * hue])
        found[name] = colors = colors_of(columns[name], adata, palette, shades, taken)
        taken += [tuple(hue)] if colors.scale else list(colors.categories.values())
    return {name: found[name] for name in columns}
