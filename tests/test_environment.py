"""The processes, containers and library versions that users run in."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import scdemd
from scdemd._inputs import require_memory
from scdemd._parallel import _with_progress


def printed(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_import_and_kernels_need_no_writable_folder():
    # numba probes each folder with a temporary file. Permissions would not stop a test that runs as root.
    script = """
import tempfile
def refuse(*args, **options):
    raise PermissionError
tempfile.TemporaryFile = refuse
import scdemd
from scdemd._parallel import compiled
from colorsys import rgb_to_yiq
loop = compiled(rgb_to_yiq)
print(round(loop(1.0, 1.0, 1.0)[0]), loop.stats.cache_path)
"""
    assert printed(script) == ["1", "None"]


def test_threads_and_bars_leave_multiprocessing_alone_and_follow_numba():
    script = """
import os
os.environ["NUMBA_NUM_THREADS"] = "3"
import multiprocessing, numba
from scdemd._parallel import n_threads, thread_map
print(n_threads())
thread_map(abs, range(9), progress="work")
multiprocessing.set_start_method("spawn")
numba.set_num_threads(2)
print(n_threads())
"""
    assert printed(script) == ["3", "2"]


def test_free_memory_counts_the_cap_of_a_container(monkeypatch):
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: SimpleNamespace(available=10**8))
    require_memory(9e7, "This", "")
    with pytest.raises(MemoryError, match=r"0\.2 GB, and 0\.1 GB are free"):
        require_memory(2e8, "This", "")


@pytest.mark.parametrize(("verbosity", "shown"), [("error", False), ("warning", True), ("info", True)])
def test_progress_bars_obey_scanpy(monkeypatch, verbosity, shown):
    import scanpy as sc

    before, results = sc.settings.verbosity, iter([])
    monkeypatch.setattr("scdemd._parallel._bar", lambda: lambda *args, **options: "bar")
    sc.settings.verbosity = verbosity
    try:
        assert _with_progress(results, 0, "work") == ("bar" if shown else results)
    finally:
        sc.settings.verbosity = before


def test_the_error_for_stale_results_is_public(embedded):
    embedded.obs["sample"] = np.roll(embedded.obs["sample"], 500)
    with pytest.raises(scdemd.StaleResultError):
        scdemd.get.distances(embedded)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="checks a bound that only Python 3.11 needs; slow")
def test_scanpy_builds_a_graph_of_many_cells():
    """From 8,192 cells scanpy searches with pynndescent."""
    import scanpy as sc

    adata = scdemd.datasets.simulated_cohort(10_000, 8, n_pcs=8)
    sc.pp.neighbors(adata, use_rep="X_pca")
    assert np.diff(adata.obsp["distances"].indptr).min() >= 14
