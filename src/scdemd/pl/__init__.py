"""Plots, drawn with matplotlib. None writes to the AnnData."""

from ._association import association
from ._distances import distances
from ._drivers import drivers
from ._predictions import predictions
from ._sample_qc import sample_qc
from ._samples import samples
from ._transport import transport

__all__ = ["association", "distances", "drivers", "predictions", "sample_qc", "samples", "transport"]
