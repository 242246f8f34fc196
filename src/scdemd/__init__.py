"""Earth mover's distances between single-cell samples, along the data manifold."""

from importlib.metadata import version

from . import datasets, get, pl, pp, tl
from ._store import StaleResultError as StaleResultError

__version__ = version("scdemd")
__all__ = ["datasets", "get", "pl", "pp", "tl"]
