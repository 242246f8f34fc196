"""Figures, panels and text, alike in all plots."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from contextlib import contextmanager
from decimal import ROUND_CEILING, Context
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .. import _inputs
from .._inputs.coordinates import raw_coordinates

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.transforms import Transform

#: Keeps a user's `$` from being read as mathematics.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
MUTED = "0.75"
ACCENT = "#b2182b"
AT_MOST = "\N{LESS-THAN OR EQUAL TO}"
#: The inches of a panel's size that are meant for text around it. More text enlarges the figure.
_MARGIN = 0.7


def wrapped(text: Any, width: int = 36) -> str:
    """Break a long text into lines, after a space or an underscore where it has one."""
    if len(text := str(text)) <= width:
        return text
    return "\n".join(
        line.strip() for line in re.findall(rf".{{1,{width}}}(?:$|(?<=[ _/-])|(?= ))|.{{{width}}}", text)
    )


def pvalue(value: float, *, at_floor: bool = False) -> str:
    """Return "= 0.03", or "<= 0.001" for a p-value that more permutations could make smaller."""
    if not at_floor:
        return f"= {value:.2g}"
    return f"{AT_MOST} {float(Context(2, ROUND_CEILING).create_decimal(f'{value:.6g}')):g}"


def panels(
    ax: Axes | Sequence[Axes] | None, n: int = 1, *, size: tuple[float, float] = (4, 3.9), ncols: int = 3
) -> list[Axes]:
    """Return the user's `n` axes, or those of a new figure whose panels have this size in inches."""
    import matplotlib.pyplot as plt

    if ax is not None:
        axes = list(np.ravel(np.array(ax, object)))
        if len(axes) != n:
            raise ValueError(
                f"This plot has {n} panel{'s' * (n > 1)}, and `ax` holds {len(axes)}. "
                "Pass one axes per panel."
            )
        return axes
    ncols = min(n, ncols)
    nrows = -(-n // ncols)
    figure = plt.figure(figsize=(size[0] * ncols, size[1] * nrows), layout="constrained")
    axes = [figure.add_subplot(nrows, ncols, at + 1) for at in range(n)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(False)
    return axes


def is_single(ax: Axes | Sequence[Axes] | None) -> bool:
    """Tell whether the user gave exactly one axes."""
    return ax is not None and np.size(np.array(ax, object)) == 1


def inches_from(ax: Axes, x: float, y: float) -> Transform:
    """Return coordinates in inches around a point of the axes, which hold when the axes are resized."""
    from matplotlib.transforms import ScaledTranslation

    return ax.figure.dpi_scale_trans + ScaledTranslation(x, y, cast("Any", ax.transAxes))


def size_in_inches(ax: Axes) -> tuple[float, float]:
    """Return a panel's width and height."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def check_components(components: Sequence[int], most: int | None = None) -> list[int]:
    """Return the two columns that `components` names, counted from 0."""
    if np.shape(components) != (2,):
        raise ValueError(f"`components` must be two numbers, such as (1, 2), not {components!r}.")
    for component in components:
        _inputs.check_count("components", component, 1, most)
    return [component - 1 for component in components]


def find_basis(adata: AnnData, basis: str) -> str | None:
    """Return the key of an embedding in `obsm`, whose prefix `basis` may leave out, or "X"."""
    return next((key for key in (basis, f"X_{basis}") if key in [*adata.obsm, "X"]), None)


def read_basis(adata: AnnData, basis: str, cure: str = "", markers: Any = None) -> tuple[np.ndarray, str]:
    """Return an embedding in `obsm` (or the `markers` of `X`), and the name of its axes."""
    if (key := find_basis(adata, basis)) is None:
        _inputs.lookup(basis, adata.obsm, "adata.obsm", cure)
    points, name = (
        raw_coordinates(adata, str(key), None, markers if key == "X" else None)[0],
        str(key).removeprefix("X_").upper(),
    )
    # scanpy keeps the walk's stationary state as the first diffusion component.
    return points[:, int(name == "DIFFMAP") :], name


def as_map(ax: Axes, names: Sequence[str]) -> None:
    """Style a panel as a map: equal scales, and named axes without ticks."""
    ax.set(xticks=[], yticks=[])
    ax.set_xlabel(wrapped(names[0], 44), **AS_TYPED)
    ax.set_ylabel(wrapped(names[1], 44), **AS_TYPED)
    ax.set_aspect("equal", adjustable="datalim")


def name_rows(ax: Axes, names: Sequence[str] | np.ndarray, **style: Any) -> None:
    """Write a name at each whole number of the vertical axis."""
    ax.set_yticks(range(len(names)), list(names), **AS_TYPED, **style)
    ax.tick_params(axis="y", length=0)


def note_rows(ax: Axes, notes: Sequence[str], fontsize: float | str = "small") -> None:
    """Write a note on the right of each row."""
    place: dict[str, Any] = {
        "xycoords": ax.get_yaxis_transform(),
        "textcoords": "offset points",
        "va": "center",
    }
    for row, note in enumerate(notes):
        ax.annotate(note, (1, row), (5, 0), fontsize=fontsize, annotation_clip=False, **place)


def as_percent(axis: Axis) -> None:
    """Label an axis of shares."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{100 * share:g}%".replace("-", "\N{MINUS SIGN}"))


@contextmanager
def measuring() -> Iterator[None]:
    """Measure text without a warning for each missing glyph, which drawing it gives anyway."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@measuring()
def depth_of_axis(ax: Axes) -> float:
    """Return the inches that the horizontal axis takes below a panel, with its ticks and label."""
    box = ax.xaxis.get_tightbbox()
    # Small text is up to a tenth longer at another resolution.
    return 0 if box is None else 1.1 * max(ax.bbox.y0 - box.y0, 0) / ax.figure.dpi


@measuring()
def _make_room(figure: Figure, axes: list[Axes]) -> None:
    """Enlarge a figure by what its labels and legends take, so that long ones do not squeeze the panels."""
    columns: dict[int, float] = defaultdict(lambda: _MARGIN)
    rows: dict[int, float] = defaultdict(lambda: _MARGIN)
    for panel in axes:
        outer, place = panel.get_tightbbox(for_layout_only=True), panel.get_subplotspec()
        if outer is not None and place is not None:
            across, up = np.subtract(outer.size, panel.bbox.size) / figure.dpi
            columns[place.colspan.start] = max(columns[place.colspan.start], across)
            rows[place.rowspan.start] = max(rows[place.rowspan.start], up)
    more = [sum(side.values()) - _MARGIN * len(side) for side in (columns, rows)]
    figure.set_size_inches(*(figure.get_size_inches() + more))


def finish(
    axes: list[Axes], given: Axes | Sequence[Axes] | None, show: bool | None
) -> Axes | list[Axes] | None:
    """Show the figure, or return its axes."""
    import matplotlib.pyplot as plt

    if given is None:
        _make_room(axes[0].figure.figure, axes)
    if show or (show is None and given is None):
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else axes
