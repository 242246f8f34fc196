"""The envelope that every result has, and writes that happen whole or not at all."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._inputs import check_adata, quoted
from .._inputs.coordinates import dense, digest
from .._inputs.graph import read_pairs

if TYPE_CHECKING:
    from collections.abc import Iterator

    from anndata import AnnData

FORMAT_VERSION = 2
#: Where an AnnData of samples keeps the record of `get.samples`.
TABLE = "sample_table"
_ABSENT = object()


class StaleResultError(ValueError):
    """The AnnData has changed in a way that a stored result does not survive."""


class Result(Mapping[str, Any]):
    """A stored result, read alike whether it is fresh, reloaded or lazy. Values load when asked for."""

    def __init__(self, stored: Mapping[str, Any], key: str) -> None:
        self._stored, self.key = stored, key

    def __getitem__(self, name: str) -> Any:
        value = self._stored[name]
        if isinstance(value, Mapping):
            return Result(value, self.key)
        value = value.compute() if hasattr(value, "compute") else value
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            return value.item()
        return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind in "TU" else value

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def stale(self, cause: str) -> StaleResultError:
        """Return the error for a change that this result does not survive."""
        call = f"{'get' if self.key == TABLE else 'tl'}.{self['tool']}"
        return StaleResultError(f"adata.uns[{self.key!r}] is stale: {cause}. Run scdemd.{call} again.")

    def check_fields(self, adata: AnnData) -> None:
        """Refuse if a matrix that was written with the result is gone or has changed."""
        for slot in ("obsm", "obsp"):
            for name, checksum in self["fields"][slot].items():
                if name not in getattr(adata, slot):
                    raise self.stale(f"adata.{slot}[{name!r}] is gone")
                if _checksum(adata, slot, name, self["format_version"]) != checksum:
                    raise self.stale(f"the cells were reordered, or adata.{slot}[{name!r}] has changed")


def _is_result(value: Any) -> bool:
    return isinstance(value, Mapping) and "format_version" in value and "tool" in value


def results_of(adata: AnnData, *tools: str) -> dict[str, Result]:
    """Return, by key, the results that these tools wrote."""
    results = {key: Result(value, key) for key, value in adata.uns.items() if _is_result(value)}
    return {key: result for key, result in results.items() if result["tool"] in tools}


def coordinates_checksum(x: np.ndarray, version: int) -> int:
    """Return the checksum that a format stores. Format 1 covered the first and the last column."""
    return digest(x[:, [0, -1]] if version == 1 else x)


def _graph_checksum(graph: sparse.csr_array, version: int) -> int:
    """Return a checksum of edges and weights, in any order within a row. Format 1 covered their number."""
    if version == 1:
        return zlib.crc32(graph.indptr.astype(np.int64))
    bits = graph.data.astype(np.float32, copy=False).view(np.uint32)
    odd = 2 * np.arange(graph.shape[1], dtype=np.uint32) + 1
    return zlib.crc32(sparse.csr_array((bits, graph.indices, graph.indptr), graph.shape) @ odd)


def _checksum(adata: AnnData, slot: str, name: str, version: int = FORMAT_VERSION) -> int:
    if slot == "obsp":
        return _graph_checksum(read_pairs(adata, name), version)
    return coordinates_checksum(dense(adata.obsm[name], name), version) if slot == "obsm" else 0


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop None, which not every reader of AnnData files knows."""
    return {
        name: _plain(value) if isinstance(value, Mapping) else value
        for name, value in values.items()
        if value is not None
    }


def envelope(
    tool: str, params: Mapping[str, Any], fields: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a result as it is stored."""
    return _plain(
        {"format_version": FORMAT_VERSION, "tool": tool, "params": params, "fields": fields, **values}
    )


def check_target(adata: AnnData, key_added: str, tool: str, *, copy: bool, name: str = "adata") -> None:
    """Refuse, before any work, a place where the result could not or should not be stored."""
    check_adata(adata, name)
    if not isinstance(key_added, str) or not key_added.strip(". ") or set(key_added) & set("/\\"):
        raise ValueError(
            f"`key_added` must be a name without slashes, which files cannot hold, not {key_added!r}."
        )
    old = adata.uns.get(key_added)
    if old is not None and not (_is_result(old) and Result(old, key_added)["tool"] == tool):
        raise ValueError(
            f"{name}.uns[{key_added!r}] holds something other than a result of {tool}. "
            "Choose another `key_added`."
        )
    check_writable(adata, copy=copy, name=name)


def check_writable(adata: AnnData, *, copy: bool, name: str = "adata") -> None:
    """Refuse an AnnData that cannot be written to in place."""
    if adata.isbacked and adata.is_view and not copy:
        raise ValueError(
            f"`{name}` is a view of a backed file and cannot be written to. "
            f"Pass {name}.to_memory(), or `copy=True`."
        )


def writable(adata: AnnData, *, copy: bool) -> AnnData:
    """Return the AnnData to write to: a copy, or itself."""
    if copy:
        return adata.to_memory(copy=True)
    if adata.is_view:
        adata.uns = dict(adata.uns)  # turns the view into an object of its own, so its parent is safe
    return adata


def save(
    adata: AnnData,
    key: str,
    tool: str,
    params: Mapping[str, Any],
    values: Mapping[str, Any],
    *,
    copy: bool,
    obs: Mapping[str, Any] | None = None,
    obsm: Mapping[str, Any] | None = None,
    obsp: Mapping[str, Any] | None = None,
) -> AnnData | None:
    """Replace the result at `key` and all fields that it wrote. With `copy`, do so in a returned copy."""
    adata = writable(adata, copy=copy)
    new = {"obs": obs or {}, "obsm": obsm or {}, "obsp": obsp or {}}
    old = adata.uns[key].get("fields", {}) if key in adata.uns else {}
    undo = []

    def put(slot: str, name: str, value: Any) -> None:
        container = getattr(adata, slot)
        if value is not _ABSENT:
            container[name] = value
        elif name in container:
            lazy = slot == "obs" and not isinstance(container, pd.DataFrame)
            del (container.ds if lazy else container)[name]  # a lazy obs deletes only through its Dataset

    def change(slot: str, name: str, value: Any) -> None:
        container = getattr(adata, slot)
        undo.append((slot, name, container[name] if name in container else _ABSENT))  # noqa: SIM401
        put(slot, name, value)

    try:
        for slot, fields in new.items():
            for name in {**old.get(slot, {}), **fields}:
                change(slot, name, fields.get(name, _ABSENT))
        written = {
            slot: {name: _checksum(adata, slot, name) for name in fields} for slot, fields in new.items()
        }
        change("uns", key, envelope(tool, params, written, values))
    except BaseException:
        for step in reversed(undo):
            put(*step)
        raise
    return adata if copy else None


def load(adata: AnnData, key: str, *tools: str) -> Result:
    """Return the result at `key`, which one of `tools` must have written."""
    check_adata(adata)
    fitting = results_of(adata, *tools)
    if key not in fitting:
        if TABLE in adata.uns and {"diffusion_emd", "manifold_ot_adapt", "driver_cells"}.intersection(tools):
            raise ValueError("This needs the AnnData of cells, not the one from scdemd.get.samples.")
        other, stored = f", or pass {quoted(fitting)} as `key`" if fitting else "", adata.uns.get(key)
        found = f"was written by {Result(stored, key)['tool']}" if _is_result(stored) else "holds no result"
        raise KeyError(
            f"adata.uns[{key!r}] {found}. Run scdemd.tl.{key if key in tools else tools[0]} first{other}."
        )
    result = fitting[key]
    if result["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] has format version {result['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade scdemd."
        )
    if "params" not in result or "fields" not in result:
        raise result.stale("parts of it are missing, as after a concatenation")
    return result
