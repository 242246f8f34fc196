"""Distances that a tool stored with the cells, for the samples that are still there."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _inputs, _stats
from .._inputs.samples import TINY
from .batches import load_batches
from .cohort import remaining_samples
from .diffusion import load_shares
from .reader import FIGURES, Cohort, Shares
from .results import StaleResultError, load
from .summaries import load_summaries
from .tables import unpack_table

if TYPE_CHECKING:
    from anndata import AnnData

    from .results import Result

DISTANCE_TOOLS = "diffusion_emd", "manifold_emd", "project_samples"


@dataclass(frozen=True)
class StoredDistances(Cohort):
    """A result in an AnnData of cells, and its rows of the samples that remain."""

    result: Result
    rows: np.ndarray

    def matrix(self) -> np.ndarray:
        """Return the distances from `ids` to `targets`."""
        if "distances" not in self.result:
            raise ValueError(
                f"This needs all pairs, and adata.uns[{self.key!r}] was computed with "
                "`pairwise=False`. Run it again with `pairwise=True`, or use scdemd.get.nearest_samples."
            )
        stored = self.result["distances"]
        return stored[self.rows] if self.projected else stored[np.ix_(self.rows, self.rows)]

    def signature(self) -> dict[str, int]:
        """Return the checksums by which a dependent result recognises this run, and its samples."""
        values = self.result["distances" if "distances" in self.result else "embedding"]
        return {
            "run": zlib.crc32(np.ascontiguousarray(values[:8])),
            "rows": zlib.crc32(self.rows.astype(np.int64)),
        }

    @cached_property
    def shares(self) -> Shares | None:
        """The shares. Format 1 has none stored, and gets them only while its cells are as they were."""
        if "shares" not in self.result and self.result["tool"] != "diffusion_emd":
            return None
        try:
            probes, values = load_shares(self.adata, self.result)
        except StaleResultError:
            return None
        return Shares(values[self.rows], probes.cells, probes.steps)

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """The samples' `means`, `quantiles` and `counts` per cluster; empty without coordinates."""
        stored = load_summaries(self.adata, self.result).get("summaries", {})
        return {name: values[self.rows] for name, values in stored.items()}

    @cached_property
    def quality(self) -> dict[str, np.ndarray]:
        """The quality figures that the run has. Samples that are weights have no `tiny`."""
        result, rows = self.result, self.rows
        figures = {"n_cells": result["n_cells"][rows]}
        if self.labels is not None:
            figures["tiny"] = figures["n_cells"] < TINY
        stored = (name for name in FIGURES if name in result)
        return figures | {name: result[name][rows] for name in stored}

    def near_duplicates(self, nearest: np.ndarray) -> np.ndarray | None:
        """Flag the samples that are like a second draw of their `nearest`, if their noise is known."""
        if "noise_floor" not in self.result or "embedding" not in self.result:
            return None
        embedding, rows = self.result["embedding"], self.rows
        plain = np.array([np.abs(embedding[a] - embedding[b]).sum() for a, b in zip(rows, rows[nearest])])  # noqa: B905
        noise = np.where(self.quality["tiny"], np.nan, self.quality["noise_floor"])
        return _stats.near_duplicates(plain, noise, nearest)

    @cached_property
    def batches(self) -> _inputs.Batches | None:
        """The batches, if the distances were computed on adapted coordinates."""
        found = load_batches(self.adata, self.result)
        return found and _inputs.Batches(found.keys, found.codes[self.rows])

    @property
    def reference_map(self) -> dict[str, Any] | None:
        """For projected samples: `points`, `reference_points`, `variance_ratio` and `reference_obs`."""
        if "mds" not in self.result:
            return None
        mds = dict(self.result["mds"])
        table = unpack_table(mds["reference_obs"], self.targets)
        return mds | {"points": mds["points"][self.rows], "reference_obs": table}


def load_distances(adata: AnnData, key: str, *tools: str, whole: bool = False) -> StoredDistances:
    """Return the distances at `key`, which one of `tools` (by default any) must have written."""
    result = load(adata, key, *(tools or DISTANCE_TOOLS))
    rows, now = remaining_samples(adata, result, whole=whole)
    ids = result["samples"][rows]
    return StoredDistances(adata, key, ids, now.labels, result.get("reference_samples"), result, rows)
