"""The samples' summaries against numpy."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from scdemd import _store
from scdemd._stats.summaries import QUANTILES, summarize
from scdemd._store.summaries import load_summaries


def test_stored_summaries_are_numpys(embedded):
    result = embedded.uns["diffusion_emd"]
    x = embedded.obsm["X_pca"][embedded.obs["sample"] == result["samples"][3]]
    expected = {
        "means": x.mean(axis=0),
        "spreads": x.std(axis=0),
        "correlations": np.corrcoef(x.T)[np.tril_indices(8)],
        "quantiles": np.quantile(x, QUANTILES, axis=0).ravel(),
        "counts": np.bincount(cdist(x, result["summary_centres"]).argmin(axis=1), minlength=30),
    }
    assert set(expected) == set(result["summaries"])
    for name, values in expected.items():
        np.testing.assert_allclose(result["summaries"][name][3], values, atol=1e-4, err_msg=name)


def test_a_result_without_summaries_gets_the_same_from_its_cells(embedded):
    stored = embedded.uns["diffusion_emd"].pop("summaries")
    result = _store.load(embedded, "diffusion_emd", "diffusion_emd")
    np.testing.assert_equal(load_summaries(embedded, result)["summaries"], stored)
    del embedded.obsm["X_pca"]
    assert load_summaries(embedded, result) == {}


def test_weights_count_as_repeated_cells():
    rng = np.random.default_rng(0)
    x, repeats = rng.normal(size=(500, 3)).astype(np.float32), rng.integers(1, 9, 500)
    repeats[x[:, 0] > 0] *= 3
    found = summarize(x, sparse.csr_array(repeats[None] / repeats.sum()), x[:4])
    repeated = np.repeat(x, repeats, axis=0)
    np.testing.assert_allclose(found.means[0], repeated.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(found.quantiles[0], np.quantile(repeated, QUANTILES, axis=0), atol=0.03)
