"""One view of the samples, for every test, reader and plot that needs no cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs, _stats
from .results import results_of

if TYPE_CHECKING:
    from anndata import AnnData

#: The quality figures that a tool may store, one value per sample.
FIGURES = "noise_floor", "mixing", "off_manifold", "relative_depth"


@dataclass(frozen=True)
class Shares:
    """Each sample's diffused mass at probe cells, over the pooled cells' mass there."""

    #: Samples by columns.
    values: np.ndarray
    #: Per column: the probe's row among the cells that the run had, and the steps of diffusion.
    cells: np.ndarray
    steps: np.ndarray

    def by_scale(self) -> list[np.ndarray]:
        """Return the columns of each number of steps."""
        return [self.values[:, self.steps == steps] for steps in np.unique(self.steps)]


@dataclass(frozen=True)
class Cohort(ABC):
    """The samples of an AnnData of cells or of samples. All arrays have a row for each of `ids`."""

    adata: AnnData
    #: The name of the distances: a key of `uns` for cells, and of `obsp` or the run's for a table.
    key: str
    ids: np.ndarray
    #: The sample of each row of `adata`; None for samples that are weights.
    labels: _inputs.Labels | None
    #: For projected samples, the ids of the reference's.
    reference_ids: np.ndarray | None

    @property
    def projected(self) -> bool:
        """Whether the distances lead to the samples of a reference."""
        return self.reference_ids is not None

    @property
    def targets(self) -> np.ndarray:
        """The ids of the samples that the distances lead to."""
        return self.ids if self.reference_ids is None else self.reference_ids

    @abstractmethod
    def matrix(self) -> np.ndarray:
        """Return the distances from `ids` to `targets`."""

    @abstractmethod
    def signature(self) -> dict[str, int]:
        """Return the checksums by which a dependent result recognises this run, and its samples."""

    @property
    @abstractmethod
    def shares(self) -> Shares | None:
        """The shares, if the samples were diffused."""

    @property
    @abstractmethod
    def summaries(self) -> dict[str, np.ndarray]:
        """The samples' `means`, `quantiles` and `counts` per cluster; empty without coordinates."""

    @property
    @abstractmethod
    def quality(self) -> dict[str, np.ndarray]:
        """The quality figures that the run has. Samples that are weights have no `tiny`."""

    @property
    @abstractmethod
    def batches(self) -> _inputs.Batches | None:
        """The batches, if the distances were computed on adapted coordinates."""

    @property
    @abstractmethod
    def reference_map(self) -> dict[str, Any] | None:
        """For projected samples: `points`, `reference_points`, `variance_ratio` and `reference_obs`."""

    @property
    def counts(self) -> np.ndarray | None:
        """The numbers of cells, where they are known and make the samples noisy."""
        return self.quality["n_cells"] if "tiny" in self.quality else None

    def near_duplicates(self, nearest: np.ndarray) -> np.ndarray | None:
        """Flag the samples that are like a second draw of their `nearest`, if that can be told."""
        return self.quality.get("near_duplicate")

    def all_quality(self) -> dict[str, np.ndarray]:
        """Return the quality figures, with those that compare a sample with its nearest."""
        if self.projected:
            return self.quality
        nearest = _stats.nearest_by_row(self.square(), _stats.OUTLIER_NEIGHBORS)
        twins = self.near_duplicates(nearest.indices[:, 0]) if len(self.ids) > 1 else None
        figures = self.quality | {"outlier_score": _stats.outlier_scores(nearest)}
        return figures if twins is None else figures | {"near_duplicate": twins}

    def square(self) -> np.ndarray:
        """Return the distances among the samples."""
        if self.projected:
            raise ValueError(
                f"{self.key!r} holds distances to a reference, and this needs those among the samples. "
                "Run scdemd.tl.diffusion_emd on them."
            )
        return self.matrix()

    def column(self, name: str) -> pd.Series:
        """Return a column of `obs` by sample, and refuse one that varies within a sample."""
        return _inputs.read_per_sample(self.adata, name, self.labels).loc[self.ids]

    def annotations(self) -> pd.DataFrame:
        """Return all columns of `obs` that have one value per sample."""
        return _inputs.sample_table(self.adata, self.labels, self.ids)

    def to_obs(self, values: np.ndarray | pd.Categorical) -> Any:
        """Repeat a value per sample for the rows of `adata`. Rows of no sample get a missing value."""
        if self.labels is None:
            raise ValueError("Samples given by `weights_key` have no rows. Pass scdemd.get.samples(adata).")
        rows = np.append(pd.Index(self.ids).get_indexer(self.labels.names), -1)[self.labels.codes]
        return pd.api.extensions.take(values, rows, allow_fill=True)

    def derived_columns(self) -> list[str]:
        """Return the columns of `obs` that hold clusters of these very distances."""
        return [
            name
            for result in results_of(self.adata, "sample_clusters").values()
            if result["params"]["key"] == self.key
            for name in result["fields"]["obs"]
        ]
