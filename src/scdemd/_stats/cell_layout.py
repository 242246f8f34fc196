"""A quick layout of cells in the plane, for a figure.

Neighbours attract and random pairs repel, as in LargeVis (Tang et al.) and UMAP (McInnes et al.). With a
Cauchy kernel the loop needs no powers, and it takes a second where importing umap-learn takes many.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._graph import nearest_neighbors
from .._parallel import compiled

_NEIGHBORS = 10
_EPOCHS = 250
#: Per epoch, a cell is pulled by so many of its neighbours, and pushed by so many random cells.
_PULLS, _PUSHES = 3, 9
#: No single force moves a cell farther, since the repulsion has a pole.
_LONGEST_STEP = 4.0
#: Random signals, and the steps after which they tell a graph's regions apart but no longer single cells.
_SIGNALS, _STEPS = 16, 8


@compiled
def _relax(points: np.ndarray, neighbors: np.ndarray, draws: np.ndarray, rate: float) -> None:
    """Run one epoch of stochastic gradient descent."""
    n, k = neighbors.shape
    for cell in range(n):
        x, y = points[cell, 0], points[cell, 1]
        for at in range(_PULLS):
            other = neighbors[cell, (draws[cell] + at) % k]
            dx, dy = x - points[other, 0], y - points[other, 1]
            pull = rate / (1 + dx * dx + dy * dy)
            x, y = x - pull * dx, y - pull * dy
            points[other, 0] += pull * dx
            points[other, 1] += pull * dy
        push_x = push_y = 0.0
        for at in range(1, _PUSHES + 1):
            other = draws[cell + at]
            dx, dy = x - points[other, 0], y - points[other, 1]
            squared = dx * dx + dy * dy
            push = 2 / ((0.01 + squared) * (1 + squared))
            push_x += min(max(push * dx, -_LONGEST_STEP), _LONGEST_STEP)
            push_y += min(max(push * dy, -_LONGEST_STEP), _LONGEST_STEP)
        points[cell, 0], points[cell, 1] = x + rate * push_x, y + rate * push_y


def neighbor_layout(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return two coordinates in which neighbours in `x` lie together, from its principal components on."""
    x = x - np.median(x, axis=0)
    x = np.ascontiguousarray(x / (np.abs(x).max() or 1), np.float32)
    neighbors = np.ascontiguousarray(nearest_neighbors(x, _NEIGHBORS, rng).indices)
    start = x @ np.linalg.eigh(np.cov(x.T))[1][:, :-3:-1]
    # Squashed, since a small population that starts far away would stay there, and shrink all others.
    points = 8 * np.tanh(start / (2 * start.std() or 1)) + rng.normal(0, 0.01, start.shape)
    for epoch in range(_EPOCHS):
        _relax(points, neighbors, rng.integers(len(x), size=len(x) + _PUSHES), 1 - epoch / _EPOCHS)
    return points


def graph_coordinates(graph: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return coordinates for cells that have only a graph: random signals, smoothed along it."""
    signals = rng.standard_normal((graph.shape[0], _SIGNALS), np.float32)
    for _ in range(_STEPS):
        signals = graph @ signals
        signals -= signals.mean(axis=0)
        signals /= np.linalg.norm(signals, axis=1, keepdims=True) + 1e-30
    return signals
