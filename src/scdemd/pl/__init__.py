"""Plots, drawn with matplotlib. None writes to the AnnData."""

from ._association import association
from ._cell_type_association import cell_type_association
from ._distances import distances
from ._driver_genes import driver_genes
from ._drivers import drivers
from ._predictions import predictions
from ._sample_qc import sample_qc
from ._samples import samples
from ._transport import transport

__all__ = [
    "association",
    "cell_type_association",
    "distances",
    "driver_genes",
    "drivers",
    "predictions",
    "sample_qc",
    "samples",
    "transport",
]
