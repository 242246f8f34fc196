"""Read stored results as tables, matrices or an AnnData of samples."""

from ._association import association
from ._distances import distances, embedding, nearest_samples
from ._drivers import cell_type_association, driver_cells, driver_genes
from ._predictions import prediction_scores, predictions
from ._samples import samples
from ._transport import transport_plan

__all__ = [
    "association",
    "cell_type_association",
    "distances",
    "driver_cells",
    "driver_genes",
    "embedding",
    "nearest_samples",
    "prediction_scores",
    "predictions",
    "samples",
    "transport_plan",
]
