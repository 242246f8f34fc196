"""An AnnData with a row per sample: ours, which stands without the cells, or a user's own.

What the tools read lies in `obsm`, where it follows the rows, and not in `X` or `obs`, which are the user's.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs
from .._inputs.distances import read_distances
from .._inputs.samples import ALL_DISTANCES, TINY
from .distances import DISTANCE_TOOLS, load_distances
from .reader import FIGURES, Cohort, Shares
from .results import TABLE, envelope, load, results_of

if TYPE_CHECKING:
    from anndata import AnnData

    from .results import Result

_SHARES, _QUALITY, _BATCHES, _TO_REFERENCE = "shares", "quality", "batches", "reference_distances"
_SUMMARIES = {
    "means": "means",
    "quantiles": "quantiles",
    "spreads": "spreads",
    "correlations": "correlations",
    "counts": "cluster_counts",
}


def pack_cohort(cohort: Cohort, quality: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries of `obsm` and of `uns` from which `SampleTable` reads a cohort again."""
    obsm: dict[str, Any] = {_SUMMARIES[name]: values for name, values in cohort.summaries.items()}
    obsm[_QUALITY] = pd.DataFrame(quality, pd.Index(cohort.ids))
    values: dict[str, Any] = {"reference_samples": cohort.reference_ids}
    if shares := cohort.shares:
        obsm[_SHARES], values["probes"] = shares.values, {"cells": shares.cells, "steps": shares.steps}
    if batches := cohort.batches:
        obsm[_BATCHES], values["batch_keys"] = batches.codes[:, None], np.array(batches.keys, object)
    if cohort.projected:
        obsm[_TO_REFERENCE] = cohort.matrix()
    values["derived_columns"] = np.array(derived, object) if (derived := cohort.derived_columns()) else None
    fields = {"obs": {}, "obsm": dict.fromkeys(obsm, 0), "obsp": {}}
    return obsm, {TABLE: envelope("samples", {"key": cohort.key}, fields, values)}


@dataclass(frozen=True)
class SampleTable(Cohort):
    """The rows of an AnnData as samples."""

    #: What `get.samples` recorded; None for a user's own table, and for one of format 1.
    record: Result | None
    #: The key of the distances in `obsp`.
    matrix_key: str

    def _entry(self, name: str) -> Any:
        """Return an entry of `obsm` that `get.samples` wrote, if it did."""
        if self.record is None or name not in self.record["fields"]["obsm"]:
            return None
        if name not in self.adata.obsm:
            raise self.record.stale(f"adata.obsm[{name!r}] is gone")
        return self.adata.obsm[name]

    def _array(self, name: str) -> np.ndarray | None:
        return None if (entry := self._entry(name)) is None else _inputs.dense(entry, name)

    @cached_property
    def _matrix(self) -> np.ndarray:
        to_reference = self._array(_TO_REFERENCE)
        return read_distances(self.adata, self.matrix_key) if to_reference is None else to_reference

    def matrix(self) -> np.ndarray:
        """Return the distances from `ids` to `targets`."""
        return self._matrix.copy()

    def signature(self) -> dict[str, int]:
        """Return a checksum of the distances, whatever the order of the samples."""
        return {"run": zlib.crc32(np.sort(self._matrix.view(np.uint64).sum(axis=1))), "rows": 0}

    @cached_property
    def shares(self) -> Shares | None:
        """The shares, unless the distances are the user's own."""
        if (
            self.record is None
            or self.matrix_key != ALL_DISTANCES
            or (values := self._array(_SHARES)) is None
        ):
            return None
        return Shares(values, self.record["probes"]["cells"], self.record["probes"]["steps"])

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """The samples' `means`, `quantiles` and `counts` per cluster; empty without coordinates."""
        return {name: found for name, key in _SUMMARIES.items() if (found := self._array(key)) is not None}

    @cached_property
    def quality(self) -> dict[str, np.ndarray]:
        """The quality figures. A table without our record can only have them as columns."""
        if (table := self._entry(_QUALITY)) is not None:
            return {name: np.asarray(table[name]) for name in table.columns}
        names = {"n_cells", *FIGURES} & set(_inputs.column_names(self.adata))
        numbers = {name: _inputs.as_numbers(self.column(name)) for name in sorted(names)}
        figures = {name: values for name, values in numbers.items() if values is not None}
        counts = figures.get("n_cells", np.zeros(1))
        return figures | ({"tiny": counts < TINY} if (counts >= 1).all() else {})

    @cached_property
    def batches(self) -> _inputs.Batches | None:
        """The batches, if our distances were computed on adapted coordinates."""
        if (
            self.record is None
            or self.matrix_key != ALL_DISTANCES
            or (codes := self._array(_BATCHES)) is None
        ):
            return None
        return _inputs.Batches(list(self.record["batch_keys"]), codes[:, 0])

    @property
    def reference_map(self) -> dict[str, Any] | None:
        """For projected samples: `points`, `reference_points`, `variance_ratio` and `reference_obs`."""
        if "reference_points" not in self.adata.uns.get("mds", {}):
            return None
        return {**self.adata.uns["mds"], "points": self.adata.obsm["X_mds"]}

    def derived_columns(self) -> list[str]:
        """Return the columns of `obs` that hold clusters of these very distances."""
        is_ours = self.record is not None and self.matrix_key == ALL_DISTANCES
        inherited = self.record.get("derived_columns", []) if self.record and is_ours else []
        return [*inherited, *super().derived_columns()]


def _read_table(adata: AnnData, key: str) -> SampleTable:
    record = load(adata, TABLE, "samples") if TABLE in adata.uns else None
    # The table of one run answers to that run's key, and to the default, which all calls pass.
    own = record["params"]["key"] if record else "diffusion_emd"
    matrix_key = ALL_DISTANCES if key in (own, "diffusion_emd") and key not in adata.obsp else key
    if record is None and "mds" in adata.uns and key not in adata.obsp:  # format 1 did not record its key
        matrix_key = ALL_DISTANCES
    if matrix_key != ALL_DISTANCES:
        cure = f"Leave `key` out for the table's own distances, those of {own!r}." * bool(record)
        _inputs.lookup(key, adata.obsp, "adata.obsp", cure)
    if not adata.obs_names.is_unique:
        twice = _inputs.quoted(adata.obs_names[adata.obs_names.duplicated()].unique())
        raise ValueError(f"Several samples are named {twice}. Run obs_names_make_unique().")
    ids = np.asarray(adata.obs_names, object)
    reference_ids = record.get("reference_samples") if record else None
    if record is None and "reference_obs" in adata.uns.get("mds", {}):
        reference_ids = np.asarray(adata.uns["mds"]["reference_obs"].index, object)
    labels = _inputs.Labels(ids, np.arange(len(ids), dtype=np.int32))
    name = own if matrix_key == ALL_DISTANCES else key
    return SampleTable(adata, name, ids, labels, reference_ids, record, matrix_key)


def read_cohort(adata: AnnData, key: str, *, whole: bool = False) -> Cohort:
    """Return the samples under `key`: a result among cells, our table, or a user's distances in `obsp`.

    With `whole`, samples that have lost cells since the run are refused.
    """
    _inputs.check_adata(adata)
    if key not in adata.obsp and getattr(adata.obsm.get(key), "shape", None) == (adata.n_obs, adata.n_obs):
        raise ValueError(
            f"Distances belong in obsp, where both axes follow the samples. Run "
            f"adata.obsp[{key!r}] = adata.obsm[{key!r}] first."
        )
    is_table = TABLE in adata.uns or ALL_DISTANCES in adata.obsp or "mds" in adata.uns or key in adata.obsp
    if is_table and key not in results_of(adata, *DISTANCE_TOOLS):
        return _read_table(adata, key)
    return load_distances(adata, key, whole=whole)


def check_source(adata: AnnData, result: Result, *, same_samples: bool) -> None:
    """Refuse a result that was derived from other distances than those stored now."""
    if "source" not in result:
        return
    key = result["params"]["key"]
    try:
        now = read_cohort(adata, key).signature()
    except KeyError:
        now = {}
    if now.get("run") != result["source"]["run"]:
        raise result.stale(f"the distances {key!r}, on which it rests, were computed again or changed")
    if same_samples and now["rows"] != result["source"]["rows"]:
        raise result.stale("samples were removed")
