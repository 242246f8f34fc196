"""What a reader sees in a figure."""

import itertools

import numpy as np
from matplotlib.text import Text


def _drawn(figure):
    """Return each text that a drawing shows, with its box. Ticks beyond an axis's ends are not drawn."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            found[text] = Text.get_window_extent(text, renderer)
        draw(text, renderer)

    Text.draw = record
    try:
        figure.canvas.draw()
    finally:
        Text.draw = draw
    return found


def texts(figure):
    return [text.get_text().replace("\n", " ") for text in _drawn(figure)]


def assert_readable(axes):
    """No text covers another or leaves the figure, and no panel is squeezed."""
    figure = np.ravel(axes)[0].figure
    boxes = {text: box.padded(-1) for text, box in _drawn(figure).items()}
    assert not [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4]
    assert not [pair for pair in itertools.combinations(boxes, 2) if boxes[pair[0]].overlaps(boxes[pair[1]])]
    assert min(ax.bbox.width for ax in np.ravel(axes)) > 2 * figure.dpi
