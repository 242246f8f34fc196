"""Projection on arrays: new cells stand on a frozen reference's, and their samples are embedded there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._graph import anchor, subgraph
from .._log import step
from .pipeline import project

if TYPE_CHECKING:
    from .embedding import Embedding
    from .model import Model


@dataclass(frozen=True)
class Anchors:
    """For each new cell, the reference's cell that it stands on, and whether it lies off the manifold."""

    cells: np.ndarray
    off_manifold: np.ndarray


@dataclass(frozen=True)
class Placement:
    """New samples: their embedding, distances to the reference's, and share of cells off its manifold."""

    embedding: Embedding
    distances: np.ndarray
    off_manifold: np.ndarray


@dataclass(frozen=True)
class Reference:
    """A finished run of Diffusion EMD."""

    model: Model
    graph: sparse.csr_array
    embedding: Embedding
    #: Samples by cells, and each cell's sample.
    measures: sparse.csr_array
    owners: np.ndarray

    @property
    def on_graph(self) -> np.ndarray:
        """A mask of the cells that the diffusion runs on."""
        return np.bincount(self.model.order, minlength=len(self.owners)) > 0

    def anchor(self, x: np.ndarray, new: np.ndarray, cells: np.ndarray, rng: np.random.Generator) -> Anchors:
        """Anchor the new cells in the mask `cells`, which lie at `new`. Those `on_graph` lie at `x`."""
        on_graph = self.on_graph
        with step("finding each new cell's nearest"):
            nearest, far = anchor(x, subgraph(self.graph, on_graph), self.owners[on_graph], new, rng)
        anchors = Anchors(np.zeros(len(cells), np.int32), np.zeros(len(cells), bool))
        anchors.cells[cells], anchors.off_manifold[cells] = np.flatnonzero(on_graph)[nearest], far
        return anchors

    def place(self, measures: sparse.csr_array, anchors: Anchors, rng: np.random.Generator) -> Placement:
        """Embed new samples, which are `measures` on the new cells."""
        # Cells on one anchor stay separate entries, since each has its own sampling noise.
        shape = measures.shape[0], len(self.owners)
        moved = sparse.csr_array((measures.data, anchors.cells[measures.indices], measures.indptr), shape)
        with step("diffusing the new samples"):
            embedding, distances = project(self.model, self.graph, moved, self.embedding, self.measures, rng)
        return Placement(embedding, distances, measures @ anchors.off_manifold)
