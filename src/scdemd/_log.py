"""What the tools say while they work. It follows `scanpy.settings.verbosity`."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator


def is_quiet() -> bool:
    """Tell whether scanpy is set to report only errors, which also hides the progress bars."""
    scanpy = sys.modules.get("scanpy")
    return scanpy is not None and scanpy.settings.verbosity.name == "error"


@contextmanager
def step(what: str) -> Iterator[None]:
    """Log a step and its time through scanpy. Until scanpy is imported, nobody has asked for a log."""
    scanpy = sys.modules.get("scanpy")
    start = scanpy and scanpy.logging.info(what)
    yield
    if scanpy:
        scanpy.logging.info("    finished", time=start)
