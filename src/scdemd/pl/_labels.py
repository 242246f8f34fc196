"""Names beside points, which keep clear of each other. This imports matplotlib, so import it late."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.text import Text

from ._figure import AS_TYPED, wrapped

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.backend_bases import RendererBase
    from matplotlib.text import Annotation

_ANGLES = np.radians([90, 0, 180, 270, 45, 135, 315, 225, 67, 113, 23, 157, 337, 203, 293, 247])
#: The places tried, nearest first: a direction, and a gap in points between the dot and the text.
_DIRECTIONS = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (6, 1))
_GAPS = np.repeat([5, 13, 22, 33, 48, 66], len(_ANGLES))
#: A name moves up to this many points farther to leave a dot uncovered.
_COST_OF_COVER = 25


def _overlaps(centres: np.ndarray, half: np.ndarray, others: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Count, for a box at each of `centres`, the other boxes that it meets."""
    return (np.abs(centres[:, None] - others) < half + reach).all(axis=2).sum(axis=1)


class _Arranger(Artist):
    """Moves the names just before they are drawn, as only then the panel's size is known."""

    def __init__(self, ax: Axes, names: list[Annotation], dots: np.ndarray) -> None:
        super().__init__()
        self.panel, self.names, self.dots = ax, names, dots
        self.set(zorder=-1, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        point, to_pixels = cast("float", renderer.points_to_pixels(1)), self.panel.transData.transform
        dots, frame = to_pixels(self.dots), self.panel.bbox.padded(2 * point)
        taken, reach = np.empty((0, 2)), np.empty((0, 2))
        for name in self.names:
            name.set_visible(True)
            half = np.divide(Text.get_window_extent(name, renderer).size, 2) + point  # without its line
            sides = _DIRECTIONS / np.abs(_DIRECTIONS).max(axis=1, keepdims=True)
            shifts = _DIRECTIONS * _GAPS[:, None] * point + sides * half
            centres = to_pixels(name.xy) + shifts
            inside = ((centres - half >= frame.min) & (centres + half <= frame.max)).all(axis=1)
            free = np.flatnonzero(inside & (_overlaps(centres, half, taken, reach) == 0))
            if not len(free):
                name.set_visible(False)
                continue
            covered = _overlaps(centres[free], half, dots, np.full(2, 2 * point))
            best = free[np.argmin(_GAPS[free] + _COST_OF_COVER * np.sqrt(covered))]
            name.xyann = tuple(shifts[best] / point)
            taken, reach = np.vstack([taken, centres[best]]), np.vstack([reach, half])


def label_points(ax: Axes, names: Sequence[str] | np.ndarray, points: np.ndarray, dots: np.ndarray) -> None:
    """Write names by their points, off the `dots` if possible. One without a free place is left out."""
    line = {"arrowstyle": "-", "color": "0.4", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
    style = {"ha": "center", "va": "center", "fontsize": "x-small", "in_layout": False, **AS_TYPED}
    style["bbox"] = {"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.6, "linewidth": 0}
    texts = [
        ax.annotate(wrapped(name, 30), point, (0, 8), textcoords="offset points", arrowprops=line, **style)
        for name, point in zip(names, points, strict=True)
    ]
    if texts:
        ax.add_artist(_Arranger(ax, texts, dots))
