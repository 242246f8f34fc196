"""Tools: each computes a result and stores it in the AnnData."""

from ._cell_type_association import cell_type_association
from ._diffusion_emd import diffusion_emd
from ._driver_cells import driver_cells
from ._driver_genes import driver_genes
from ._manifold_emd import manifold_emd
from ._manifold_ot_adapt import manifold_ot_adapt
from ._predict_samples import predict_samples
from ._project_samples import project_samples
from ._sample_association import sample_association
from ._sample_clusters import sample_clusters

__all__ = [
    "cell_type_association",
    "diffusion_emd",
    "driver_cells",
    "driver_genes",
    "manifold_emd",
    "manifold_ot_adapt",
    "predict_samples",
    "project_samples",
    "sample_association",
    "sample_clusters",
]
