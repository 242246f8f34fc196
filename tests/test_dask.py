"""`client=` on a real cluster of processes, on loopback."""

import os

import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import scdemd
from scdemd._parallel import block_iter

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def client():
    # Even without a dashboard, the scheduler serves HTTP, by default on a fixed port.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("tool", ["diffusion_emd", "manifold_emd"])
@pytest.mark.parametrize("kill", [False, True])
def test_same_result_as_a_local_run(client, cohort, tmp_path, tool, kill):
    marker = tmp_path / "killed"

    class DieOnce(WorkerPlugin):
        """The first worker to start a second block dies, with the result of its first."""

        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.started == 2 and not marker.exists():
                marker.mkdir()
                os._exit(1)

    client.wait_for_workers(2)
    if kill:
        client.register_plugin(DieOnce(), name="die once")
    getattr(scdemd.tl, tool)(cohort, "sample", client=client)
    remote = scdemd.get.distances(cohort, key=tool)
    getattr(scdemd.tl, tool)(cohort, "sample")
    np.testing.assert_array_equal(remote, scdemd.get.distances(cohort, key=tool))
    assert marker.exists() == kill


def test_a_run_outlives_the_only_worker_that_held_its_data(client, tmp_path, monkeypatch):
    marker, scatter = tmp_path / "killed", client.scatter

    def block(shared, item):
        if item == 0 and not marker.exists():
            marker.mkdir()
            os._exit(1)
        return shared[item]

    def scatter_once(data, **options):
        """Leave one copy, as dask's memory manager does."""
        return scatter(data, **options | {"broadcast": False})

    client.wait_for_workers(2)
    monkeypatch.setattr(client, "scatter", scatter_once)
    shared = np.arange(1e6)
    assert list(block_iter(block, shared, range(6), client=client, progress="blocks")) == list(range(6))
    assert marker.exists()
