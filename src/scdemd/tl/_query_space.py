"""A query and its reference in one space: through the recipe or a shared embedding, then adapted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _inputs, _store, _transport
from .._inputs.coordinates import default_key, raw_coordinates, standardize
from .._inputs.features import check_finite
from .._inputs.query import NewCells, in_reference_space
from .._inputs.query_matrix import check_same_pca
from .._inputs.recipe import Representation
from .._inputs.samples import TINY
from .._log import step
from .._store.projection import load_reference
from .._store.recipe import before_adaptation, find_adaptation, load_loadings, load_recipe, space_of
from .._store.summaries import describe_summaries, load_summaries
from .._store.transport import adapt_options
from ._manifold_options import warn_if_unsupported

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from anndata import AnnData

    from .._diffusion.placement import Reference

#: Cells beyond so many of the reference's radii are far off it in any case, and their squares would overflow.
_FARTHEST = 1e6
#: The defaults of `manifold_ot_adapt`, for batches that are laid on a reference which was never adapted.
_DEFAULT_ADAPTATION = {"manifold": "geodesic", "solver": "unbalanced", "mapping": "smooth", "n_neighbors": 15}


@dataclass(frozen=True)
class Source:
    """A reference: its AnnData, its stored distances and their samples, and its run as arrays."""

    adata: AnnData
    stored: _store.StoredDistances
    samples: _inputs.Samples
    frozen: Reference

    @classmethod
    def read(cls, adata: AnnData, key: str) -> Source:
        """Read the result of `diffusion_emd` at `key`; refuse if its cells have changed."""
        stored = _store.load_distances(adata, key, "diffusion_emd", whole=True)
        samples = _store.original_samples(adata, stored.result)
        return cls(adata, stored, samples, load_reference(adata, stored.result, samples))

    @property
    def result(self) -> _store.Result:
        """The stored result."""
        return self.stored.result

    @property
    def space(self) -> Representation:
        """The coordinates of the result; the default ones if it came from a user's graph."""
        params = self.result["params"]
        return space_of(params) if "use_rep" in params else Representation(default_key(self.adata))

    def coordinates(self, space: Representation) -> _inputs.Coordinates:
        """Read the coordinates of the cells on the graph; refuse if the result's own have changed."""
        if space.key == self.result["params"].get("use_rep"):
            _store.load_coordinates(self.adata, self.result)
        return _inputs.read_coordinates(
            self.adata, space.key, space.n_pcs, self.frozen.on_graph, space.markers
        )


@dataclass(frozen=True)
class SharedSpace:
    """The reference's cells, and the new ones standardised alike."""

    old: _inputs.Coordinates
    new: np.ndarray
    #: For counts, each new sample's depth over the reference's.
    depths: pd.Series | None
    #: Whether the new cells still have to be adapted, since the reference's were.
    unadapted: bool


def _spaces(source: Source, use_rep: str | None) -> tuple[Representation, Representation]:
    """Return the coordinates that the query is read in, and those of the reference that it is laid on."""
    if use_rep is not None and "use_rep" not in source.result["params"]:
        return Representation(use_rep), Representation(use_rep)
    own = source.space
    if use_rep == own.key:
        return own, own
    start = before_adaptation(source.adata, own)
    return (
        (start, own) if use_rep in (None, start.key) else (Representation(use_rep), Representation(use_rep))
    )


def share_space(
    query: AnnData, samples: _inputs.Samples, source: Source, use_rep: str | None, rng: np.random.Generator
) -> SharedSpace:
    """Return both objects' cells in the coordinates that `use_rep` names, by default the reference's own."""
    if use_rep is not None and use_rep != "X":
        _inputs.lookup(use_rep, query.obsm, "query.obsm")
    start, end = _spaces(source, use_rep)
    old = source.coordinates(end)
    if use_rep is None or use_rep == "X":
        with step("preparing the new cells as the reference's were"):
            recipe = load_recipe(source.adata, source.result, source.samples, start)
            cells, where = in_reference_space(query, samples, recipe, rng), "query.X"
    else:
        check_same_pca(query, samples, use_rep, load_loadings(source.adata, source.result, use_rep))
        cells = NewCells(raw_coordinates(query, use_rep, None)[0][:, : start.n_pcs])
        where = f"query.obsm[{use_rep!r}]"
    if cells.coordinates.shape[1] != len(old.centre):
        raise ValueError(
            f"{where} has {cells.coordinates.shape[1]} columns, and the reference's has {len(old.centre)}. "
            "As `use_rep`, name coordinates that both share."
        )
    check_finite(new := cells.coordinates[samples.cells], where)
    reach = _FARTHEST * old.scale
    new = standardize(new.clip(old.centre - reach, old.centre + reach), old.centre, old.scale)
    return SharedSpace(old, new, cells.depths, unadapted=start.key != end.key)


def read_batches(query: AnnData, batch_key: str | Sequence[str] | None, cells: np.ndarray) -> _inputs.Labels:
    """Return the batch of each of these cells; without a key, all are one."""
    if batch_key is None:
        return _inputs.Labels(np.array(["the query"], object), np.zeros(np.count_nonzero(cells), np.int32))
    labels = _inputs.read_labels(query, batch_key)
    used, codes, sizes = np.unique(labels.codes[cells], return_inverse=True, return_counts=True)
    if used[0] < 0:
        raise ValueError(
            f"{sizes[0]:,} cells have a sample but no value in {batch_key!r}. Fill in their batch."
        )
    if len(tiny := labels.names[used[sizes < TINY]]):
        raise ValueError(
            f"The batches {_inputs.quoted(tiny)} have fewer than {TINY} cells, too few to tell a batch "
            "effect. Merge or drop them; as `batch_key`, name the column that tells the batches apart."
        )
    return _inputs.Labels(labels.names[used], codes.astype(np.int32))


def adapt_batches(
    shared: SharedSpace, batches: _inputs.Labels, reference: AnnData, rng: np.random.Generator
) -> SharedSpace:
    """Move each new batch onto the reference's cells, with the options that adapted those."""
    adaptation = find_adaptation(reference, shared.old.key)
    options = adapt_options(adaptation["params"] if adaptation else _DEFAULT_ADAPTATION)
    with step("adapting the new batches"):
        moved = _transport.adapt_onto(shared.old.values, shared.new, batches.codes, options, rng)
    warn_if_unsupported(batches.names, moved)
    return replace(shared, new=shared.new + moved.displacement, unadapted=False)


def summarize(
    shared: SharedSpace, samples: _inputs.Samples, source: Source, anchors: np.ndarray
) -> dict[str, Any]:
    """Return the new samples' summaries, in the coordinates of the reference's own."""
    centres = load_summaries(source.adata, source.result).get("summary_centres")
    if centres is None:
        return {}
    cells = replace(shared.old, values=shared.new)
    if shared.old.key != source.space.key:
        # There, a new cell is known only by the cell that it stands on.
        own = source.coordinates(source.space)
        cells = replace(
            own, values=own.values[(np.cumsum(source.frozen.on_graph) - 1)[anchors[samples.cells]]]
        )
    return describe_summaries(cells, samples, centres)
