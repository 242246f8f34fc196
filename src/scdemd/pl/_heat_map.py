"""A heat map with a column per sample, under bars of annotations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._figure import AS_TYPED, depth_of_axis, inches_from, name_rows, wrapped
from ._legends import explain_stacked

if TYPE_CHECKING:
    from collections.abc import Mapping

    import numpy as np
    from matplotlib.axes import Axes
    from matplotlib.transforms import Transform

    from ._colors import Colors

#: The height of an annotation's bar, in inches.
_BAR = 0.17
#: Smaller names than this, in points, cannot be read in print, and are left out.
_SMALLEST_FONT = 4.5


def along_edge(ax: Axes, y: float) -> Transform:
    """Return coordinates that span the axes from 0 to 1, and count inches up from its height `y`."""
    from matplotlib.transforms import blended_transform_factory

    return blended_transform_factory(ax.transAxes, inches_from(ax, 0, y))


def font_for(n: int, inches: float) -> float | None:
    """Return the size at which `n` names fit side by side, or None if they could not be read."""
    size = min(8.5, 0.8 * 72 * inches / n)
    return size if size >= _SMALLEST_FONT else None


def heat_map(ax: Axes, matrix: np.ndarray, label: str, **style: Any) -> None:
    """Draw a matrix, with its colour bar under the names that its columns have by now."""
    image = ax.imshow(matrix, aspect="auto", interpolation="nearest", **style)
    ax.set_yticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    scale = ax.inset_axes((0.25, -0.22 - depth_of_axis(ax), 0.5, 0.11), transform=along_edge(ax, 0))
    ax.figure.colorbar(image, scale, orientation="horizontal").set_label(label, fontsize="small", **AS_TYPED)
    scale.tick_params(labelsize="small")
    scale.locator_params(nbins=4)


def annotate(ax: Axes, columns: Mapping[str, Colors], drawn: np.ndarray) -> float:
    """Put a bar per annotation above the samples `drawn`, and legends beside. Return their height."""
    height = 0.04
    for name, colors in reversed(list(columns.items())):
        label = wrapped(name, 28)
        thickness = _BAR * (1 + 0.8 * label.count("\n"))
        bar = ax.inset_axes((0, height, 1, thickness), transform=along_edge(ax, 1), xticks=[], frame_on=False)
        bar.imshow(colors.rgba[None, drawn], aspect="auto", interpolation="nearest")
        name_rows(bar, [label], fontsize="small")
        bar.grid(False)
        height += thickness + 0.03
    explain_stacked(ax, columns)
    return height
