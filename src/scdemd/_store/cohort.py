"""A record of which cells a result was computed on, and what later changes it survives."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._inputs import Samples, quoted, warn
from .._inputs.coordinates import raw_coordinates
from .._inputs.samples import masked, reread_samples
from .results import coordinates_checksum

if TYPE_CHECKING:
    from anndata import AnnData

    from .results import Result


def _layout(samples: Samples, ids: np.ndarray) -> int:
    """Return a checksum of where each sample's cells stand. It ignores the order of categories."""
    measures = samples.measures
    if samples.labels is None:
        return zlib.crc32(measures.data.astype(np.float32), zlib.crc32(measures.indices))
    return zlib.crc32(
        np.append(pd.Index(ids).get_indexer(samples.ids), -1).astype(np.int32)[samples.labels.codes]
    )


def _name_sums(adata: AnnData, samples: Samples) -> np.ndarray:
    """Return a checksum of each sample's cell names, whatever their order."""
    hashes = pd.util.hash_array(np.asarray(adata.obs_names, object), categorize=False)
    return np.add.reduceat(hashes[samples.measures.indices], samples.measures.indptr[:-1]).view(np.int64)


def describe_cohort(adata: AnnData, samples: Samples) -> dict[str, Any]:
    """Return the values by which a result names its samples and recognises their cells."""
    whole = samples.unmasked or samples
    cohort = {
        "ids": whole.ids,
        "sizes": whole.sizes,
        "name_sums": _name_sums(adata, whole),
        "layout": _layout(whole, whole.ids),
        "n_obs": adata.n_obs,
        "mask": samples.mask,
    }
    return {"samples": samples.ids, "n_cells": samples.sizes, "cohort": cohort}


def _current(adata: AnnData, result: Result) -> tuple[Samples, bool]:
    """Return the samples as they are now, and whether each cell still has its place and sample."""
    if any(part not in result for part in ("samples", "cohort")) or "layout" not in result["cohort"]:
        raise result.stale("parts of it are missing, as after a concatenation")
    try:
        now = reread_samples(adata, dict(result["params"]))
    except (KeyError, ValueError) as error:
        raise result.stale("its samples can no longer be read from the AnnData") from error
    cohort = result["cohort"]
    return now, adata.n_obs == cohort["n_obs"] and _layout(now, cohort["ids"]) == cohort["layout"]


def remaining_samples(adata: AnnData, result: Result, *, whole: bool) -> tuple[np.ndarray, Samples]:
    """Return which of a result's samples are still in `adata`, and all samples as they are now.

    A sample that has lost cells is an error if they must be `whole`, and else a warning.
    """
    now, unchanged = _current(adata, result)
    if not unchanged:
        cohort = result["cohort"]
        known = pd.Index(cohort["ids"]).get_indexer(now.ids)
        if (known < 0).any():
            raise result.stale(f"it does not know the samples {quoted(now.ids[known < 0])}")
        shrunk = now.sizes < cohort["sizes"][known]
        if (other := ~shrunk & (_name_sums(adata, now) != cohort["name_sums"][known])).any():
            raise result.stale(f"the samples {quoted(now.ids[other])} now have other cells")
        if shrunk.any() and whole:
            raise result.stale(f"the samples {quoted(now.ids[shrunk], 3)} have lost cells")
        if shrunk.any():
            warn(
                f"The samples {quoted(now.ids[shrunk], 3)} have lost cells since adata.uns[{result.key!r}] "
                f"was computed. It still describes all their cells; run scdemd.tl.{result['tool']} again for "
                "those left."
            )
    remaining = np.flatnonzero(pd.Index(result["samples"]).isin(now.ids))
    if not len(remaining):
        raise result.stale("none of its samples is left")
    return remaining, now


def original_samples(adata: AnnData, result: Result) -> Samples:
    """Return the samples that a result was computed on, in its order; refuse if the cells have changed."""
    now, unchanged = _current(adata, result)
    if not unchanged:
        raise result.stale(
            "this needs the original cells, and they were removed, added, reordered or relabelled"
        )
    result.check_fields(adata)
    return masked(now, result["cohort"].get("mask")).subset(result["samples"])


def current_samples(adata: AnnData, result: Result) -> Samples:
    """Return a result's samples as they are now. A mask or a user's graph needs the original cells."""
    if "mask" in result["cohort"] or "neighbors_key" in result["params"]:
        return original_samples(adata, result)
    return _current(adata, result)[0]


def load_coordinates(adata: AnnData, result: Result) -> np.ndarray:
    """Return the coordinates that a result was computed from; refuse if they are no longer those."""
    key = result["params"]["use_rep"]
    if key != "X" and key not in adata.obsm:
        raise result.stale(f"adata.obsm[{key!r}] is gone")
    try:
        x, where = raw_coordinates(
            adata, key, result["params"].get("n_pcs"), result["params"].get("mask_var")
        )
    except KeyError as error:
        raise result.stale("some of its markers are gone") from error
    if "digest" in result and coordinates_checksum(x, result["format_version"]) != result["digest"]:
        raise result.stale(f"{where} has changed, or its cells were removed or reordered")
    return x
