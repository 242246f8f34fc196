"""Legends and colour bars, whose labels stay as typed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ._figure import AS_TYPED, depth_of_axis, inches_from, measuring, size_in_inches, wrapped

if TYPE_CHECKING:
    from collections.abc import Mapping

    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.colorbar import Colorbar
    from matplotlib.legend import Legend

    from ._colors import Colors

#: Lines of text in one column of a legend, which is then as tall as a panel.
_LINES = 16
#: More colours than this cannot be told apart, so the legend gives only their number.
_MOST_ENTRIES = 48


def symbol(color: Any, marker: str = "o", linestyle: Any = "", **style: Any) -> Artist:
    """Return a dot or a line for a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], color=color, marker=marker, linestyle=linestyle, **style)


def _legend(ax: Axes, entries: Mapping[str, Artist], *, width: int = 32, **options: Any) -> Legend:
    """Add a legend, and keep any that the panel has."""
    from matplotlib.legend import Legend

    labels = [wrapped(name, width) for name in entries]
    n_lines = sum(label.count("\n") + 1 for label in labels)
    style: dict[str, Any] = {
        **{"frameon": False, "fontsize": "small", "title_fontsize": "small", "alignment": "left"},
        **{"handlelength": 1.3, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.35},
        **{"borderaxespad": 0, "borderpad": 0, "ncols": -(-n_lines // _LINES)},
    }
    # matplotlib would drop a label that starts with an underscore.
    made = Legend(ax, list(entries.values()), ["."] * len(labels), **style | options)
    for text, label in zip(made.get_texts(), labels, strict=True):
        text.set(text=label, **AS_TYPED)
    made.get_title().set(**AS_TYPED)
    if ax.legend_ is None:
        ax.legend_ = made
    else:
        ax.add_artist(made).set_clip_on(False)
    return made


def _categories(colors: Colors, marker: str) -> dict[str, Artist]:
    if len(colors.categories) > _MOST_ENTRIES:
        return {f"a colour for each of {len(colors.categories):,} values": symbol("none")}
    return {name: symbol(color, marker) for name, color in colors.categories.items()}


def _plain_ticks(bar: Colorbar, colors: Colors, most: int) -> None:
    if ticks := colors.ticks(most):
        bar.set_ticks(list(ticks), labels=list(ticks.values()))
        bar.minorticks_off()


def _color_bar(ax: Axes, scale: ScalarMappable, label: str) -> Colorbar:
    """Add a colour bar on the right. It hangs on its panel if the figure's layout makes room for it."""
    from matplotlib.transforms import blended_transform_factory

    if ax.figure.figure.get_layout_engine() is None:
        bar = ax.figure.colorbar(scale, ax=ax, shrink=0.5, aspect=14)
    else:
        beside = blended_transform_factory(inches_from(ax, 1, 0), ax.transAxes)
        bar = ax.figure.colorbar(scale, ax.inset_axes((0.1, 0.25, 0.12, 0.5), transform=beside))
    bar.set_label(wrapped(label, 24), fontsize="small", **AS_TYPED)
    bar.ax.tick_params(labelsize="small")
    return bar


def explain(ax: Axes, colors: Colors, title: str | None = None) -> None:
    """Add the legend or the colour bar of a column on the right."""
    title = title and wrapped(title, 32)
    if colors.scale is None:
        where: dict[str, Any] = {
            "loc": "center left",
            "bbox_to_anchor": (0.08, 0),
            "bbox_transform": inches_from(ax, 1, 0.5),
        }
        _legend(ax, _categories(colors, "o"), title=title, **where)
        return
    _plain_ticks(_color_bar(ax, colors.scale, title or ""), colors, 7)
    if colors.categories:
        where = {"loc": "lower left", "bbox_to_anchor": (0.08, 0), "bbox_transform": inches_from(ax, 1, 0)}
        _legend(ax, _categories(colors, "o"), **where)


def key_inside(ax: Axes, entries: Mapping[str, Artist], loc: str = "best") -> None:
    """Add a legend within the panel."""
    _legend(ax, entries, loc=loc, borderaxespad=0.5)


@measuring()
def explain_stacked(ax: Axes, columns: Mapping[str, Colors]) -> None:
    """Stack the legends and colour bars of several columns on the right, and start anew when it is full."""
    corner, dpi = inches_from(ax, 1, 1), ax.figure.dpi
    left, top, right = 0.15, 0.0, 0.0
    for name, colors in columns.items():
        # A colour bar takes the place of empty entries, between the title and any entry for missing values.
        blank = {} if colors.scale is None else {" ": symbol("none"), "  ": symbol("none")}
        entries = blank | _categories(colors, "s")
        made = _legend(ax, entries, title=wrapped(name, 32), loc="upper left")
        width, height = np.divide(made.get_window_extent().size, dpi)
        if top and height - top > size_in_inches(ax)[1]:
            left, top = right + 0.2, 0.0
        made.set_bbox_to_anchor((left, top), corner)
        if colors.scale is not None:
            below = top - made.get_title().get_window_extent().height / dpi - 0.16
            inset = ax.inset_axes((left, below, 1.3, 0.1), transform=corner)
            bar = ax.figure.colorbar(colors.scale, inset, orientation="horizontal")
            inset.tick_params(labelsize="x-small", length=2, pad=1)
            _plain_ticks(bar, colors, 3)
            width = max(width, 1.5)
        top, right = top - height - 0.15, max(right, left + width)


def key_below(ax: Axes, entries: Mapping[str, Artist], ncols: int = 1, gap: float = 0.05) -> None:
    """Say what lines, shapes and shades mean, `gap` inches under the horizontal axis."""
    if entries:
        anchor = 0, -depth_of_axis(ax) - gap
        where = {"loc": "upper left", "bbox_to_anchor": anchor, "bbox_transform": inches_from(ax, 0, 0)}
        _legend(ax, entries, ncols=ncols, width=48, **where)


def name_ends(ax: Axes, ends: tuple[str, str]) -> None:
    """Say above a panel what its left and its right side mean."""
    ax.set_title(wrapped(ends[0], 22), loc="left", fontsize="small", **AS_TYPED)
    ax.set_title(wrapped(ends[1], 22), loc="right", fontsize="small", **AS_TYPED)


def signed_bar(ax: Axes, scale: ScalarMappable, label: str, ends: tuple[str, str]) -> None:
    """Add a colour bar whose two ends say what they mean, such as "more in R"."""
    bar = _color_bar(ax, scale, label)
    for text, y, shift, side in zip(ends, (0, 1), (-7, 7), ("top", "bottom"), strict=True):
        style = {"textcoords": "offset points", "va": side, "fontsize": "small", **AS_TYPED}
        bar.ax.annotate(wrapped(text, 18), (0, y), (0, shift), xycoords="axes fraction", **style)
