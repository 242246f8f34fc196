"""The data sets: downloads from a server on loopback, the real files where at hand, and simulations."""

import doctest
import hashlib
import os
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from scdemd import datasets
from scdemd.datasets import _real

KIDNEY = "Kidney_IgAN_G.h5ad"
# Each loader's shape, number of samples, and the name of a file that was prepared without it.
REAL = {
    datasets.melanoma: ((16_291, 10), 48, "sadefeldman_melanoma"),
    datasets.kidney_igan: ((24_227, 14), 634, "kidney_glomeruli"),
    datasets.pbmc_chemistries: ((1200, 1767), 3, "pbmc_3chem"),
}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stand in for the real host in every test, and serve the folder `host`."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "host")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(_real, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path):
    before, sc.settings.datasetdir = sc.settings.datasetdir, tmp_path / "cache"
    yield tmp_path / "cache"
    sc.settings.datasetdir = before


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A made-up kidney file on the server, whose hash the loader expects."""
    path = tmp_path / "host" / _real._PILOT / KIDNEY
    path.parent.mkdir(parents=True)
    columns = {"Cell_type": [0, 1] * 6, "sampleID": list("abc") * 4, "status": ["30-60", "<30", ">60"] * 4}
    x = np.random.default_rng(0).normal(5, [1, 10, 100], (12, 3)).astype(np.float32)
    ad.AnnData(x, obs=pd.DataFrame(columns).rename(index=str)).write_h5ad(path)
    monkeypatch.setitem(_real._SHA256, KIDNEY, hashlib.sha256(path.read_bytes()).hexdigest())
    return path


@pytest.fixture
def data(cache):
    """The folder that SCDEMD_DATA names, with its `origin` copied to the cache."""
    folder = os.environ.get("SCDEMD_DATA")
    if not (folder and all(Path(folder, "origin", name).exists() for name in _real._SHA256)):
        pytest.skip("SCDEMD_DATA names no folder with the real files in origin/")
    cache.mkdir()
    for name in _real._SHA256:
        shutil.copyfile(Path(folder, "origin", name), cache / name)
    return Path(folder)


def test_a_download_is_cached_under_its_name_and_made_ready(served, cache):
    adata = datasets.kidney_igan()
    assert list(cache.iterdir()) == [cache / KIDNEY]
    assert list(adata.obs["sample"]) == list("abc") * 4
    assert list(adata.obs["condition"].cat.categories) == ["<30", "30-60", ">60"]
    np.testing.assert_allclose(pdist(adata.obsm["X_pca"]), pdist(adata.X / adata.X.std(axis=0)), rtol=1e-4)

    served.unlink()
    np.testing.assert_array_equal(datasets.kidney_igan().X, adata.X)


@pytest.mark.parametrize("load", REAL)
def test_a_missing_file_says_so_and_leaves_nothing(load, cache):
    with pytest.raises(OSError, match=r"Could not download http://127\.0\.0\.1.*404.*datasetdir"):
        load()
    assert not list(cache.iterdir())


def test_a_dropped_connection_says_so_and_leaves_nothing(server, cache):
    server.verify_request = lambda *_: False
    with pytest.raises(OSError, match="Could not download"):
        datasets.kidney_igan()
    assert not list(cache.iterdir())


def test_a_corrupt_download_says_so_and_leaves_nothing(served, cache):
    served.write_bytes(served.read_bytes()[:-1])
    with pytest.raises(OSError, match=f"{KIDNEY} was corrupt.*Try again"):
        datasets.kidney_igan()
    assert not list(cache.iterdir())


def test_a_damaged_file_in_the_cache_is_replaced(served, cache):
    cache.mkdir()
    (cache / KIDNEY).write_text("damaged")
    assert datasets.kidney_igan().shape == (12, 3)
    assert (cache / KIDNEY).read_bytes() == served.read_bytes()


@pytest.mark.parametrize("load", REAL)
def test_real_data_load_whole_and_can_be_written(load, data, tmp_path):
    shape, n_samples, _ = REAL[load]
    adata = load()
    assert (adata.shape, adata.obs["sample"].nunique()) == (shape, n_samples)
    assert adata.obs.notna().all(axis=None)
    assert np.isfinite(adata.obsm["X_pca"]).all()
    adata.write_h5ad(tmp_path / "written.h5ad")
    assert ad.read_h5ad(tmp_path / "written.h5ad").obs.to_dict("list") == adata.obs.to_dict("list")


@pytest.mark.parametrize("load", REAL)
def test_real_data_match_the_prepared_files(load, data):
    path = data / f"{REAL[load][2]}.h5ad"
    if not path.exists():
        pytest.skip(f"SCDEMD_DATA has no {path.name}")
    adata, prepared = load(), ad.read_h5ad(path)
    assert adata.obs.to_dict("split") == prepared.obs.to_dict("split")
    assert list(adata.var_names) == list(prepared.var_names)
    assert (sparse.csr_array(adata.X) != sparse.csr_array(prepared.X)).nnz == 0
    np.testing.assert_allclose(adata.obsm["X_pca"], prepared.obsm["X_pca"], atol=0.01)


@pytest.mark.parametrize("load", REAL)
def test_the_examples_that_download_hold(load, data):
    text = load.__doc__.replace("# doctest: +SKIP", "")
    example = doctest.DocTestParser().get_doctest(text, {}, load.__name__, None, 0)
    assert tuple(doctest.DocTestRunner(verbose=False).run(example)) == (0, 3)


def test_scanpy_takes_the_simulated_cohort():
    adata = datasets.simulated_cohort(300, 4)
    sc.pp.neighbors(adata, method="gauss")
    x = adata.obsm["X_pca"]
    assert adata.obsp["distances"][0, np.linalg.norm(x - x[0], axis=1).argsort()[1]] > 0


@pytest.mark.parametrize("simulate", [datasets.simulated_study, datasets.simulated_cytometry])
def test_a_simulated_study_repeats_and_can_be_written(simulate, tmp_path):
    (adata, clinical), (again, same), (_, other) = (simulate(3, 20, rng=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(adata.to_df(), again.to_df())
    assert clinical.equals(same)
    assert not clinical.equals(other)
    assert set(adata.obs[clinical.index.name]) == set(clinical.index)
    adata.write_h5ad(tmp_path / "written.h5ad")
    assert ad.read_h5ad(tmp_path / "written.h5ad").obs.to_dict("list") == adata.obs.to_dict("list")
    assert len(simulate(1, 1)[1]) == 1
    with pytest.raises(ValueError, match="at least one"):
        simulate(0)


def test_the_simulated_study_holds_what_it_says():
    adata, clinical = datasets.simulated_study(120, 100)
    counts, obs = adata.to_df(), adata.obs
    assert (counts % 1 == 0).all(axis=None)
    assert pd.crosstab(clinical["site"], clinical["response"]).to_numpy().tolist() == [[20, 40], [40, 20]]
    alive = counts.filter(like="MT-").sum(axis=1) < 0.1 * counts.sum(axis=1)
    assert alive.mean() == pytest.approx(0.96, abs=0.01)

    response = clinical["response"].loc[obs["sample"]].to_numpy()
    types = pd.crosstab(obs["cell_type"], response)
    change = types["responder"] / types["non-responder"]
    change /= change.median()
    assert change.pop("B") == pytest.approx(2, rel=0.2)
    np.testing.assert_allclose(change, 1, atol=0.25)

    interferon = counts.filter(like="IFN-").sum(axis=1) / counts.sum(axis=1)
    means = interferon.groupby([obs["cell_type"], response], observed=True).mean().unstack()
    change = means["responder"] / means["non-responder"]
    assert change.pop("Monocyte") > 1.6
    np.testing.assert_allclose(change, 1, atol=0.1)


def test_the_simulated_cytometry_holds_what_it_says():
    adata, clinical = datasets.simulated_cytometry(100, 300)
    x, obs = np.arcsinh(adata.to_df().drop(columns="Time") / 5), adata.obs
    group = clinical["group"].loc[obs["donor"]].to_numpy()
    means = x.groupby([obs["condition"], obs["cell_type"], group], observed=True).mean()
    change = means.loc["stimulated"] - means.loc["unstimulated"]
    expected = 0 * change
    expected.loc["CD4 T", "pSTAT5"], expected.loc[("B", "control"), "pERK"] = 0.5, 1.5
    np.testing.assert_allclose(change, expected, atol=0.12)

    dividing = x["Ki67"] + x["PD1"] > 4.5
    assert dividing.mean() == pytest.approx(0.01, abs=0.004)
    assert (obs["cell_type"][dividing] == "CD8 T").mean() > 0.99
    share = dividing.groupby(obs["donor"], observed=True).mean()
    assert spearmanr(share, clinical["months"])[0] < -0.4
    assert 0.3 < clinical["died"].mean() < 0.8
