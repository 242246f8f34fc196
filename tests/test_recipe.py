"""A query's coordinates through the reference's recipe, against those that scanpy gave the same cells."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scdemd
from scdemd import _inputs
from scdemd._inputs.query import in_reference_space
from scdemd._inputs.recipe import Representation
from scdemd._inputs.recipe_counts import recover_scaling, total_behind
from scdemd._store import Result
from scdemd._store.recipe import describe_recipe, load_recipe
from scdemd._store.results import _plain

from .counts import at_depth, normalized, simulated_counts, with_total

NEW = ["S01", "S02"]


@pytest.fixture(scope="module")
def counts():
    return simulated_counts()


def scaled(adata, **options):
    adata.X = adata.X.toarray() if sparse.issparse(adata.X) else adata.X
    sc.pp.scale(adata, **options)
    return adata


def z_scored(adata, limit=np.inf):
    x = adata.X.toarray()
    return ad.AnnData(((x - x.mean(axis=0)) / x.std(axis=0)).clip(None, limit), adata.obs, adata.var)


def with_pca(adata, **options):
    sc.pp.pca(adata, 8, **{"svd_solver": "covariance_eigh"} | options)
    return adata


def stored_recipe(reference, key="X_pca"):
    samples, params = _inputs.read_samples(reference, "sample"), {"use_rep": key}
    result = Result(_plain({"params": params} | describe_recipe(reference, samples, params)), "result")
    return load_recipe(reference, result, samples, Representation(key))


def placed(query, recipe):
    samples = _inputs.read_samples(query, "sample", at_least=1)
    return in_reference_space(query, samples, recipe, np.random.default_rng(0))


def new(adata):
    return adata[adata.obs["sample"].isin(NEW)].copy()


def error(query, reference, key="X_pca"):
    truth = new(reference).obsm[key]
    found = placed(query, stored_recipe(reference, key)).coordinates
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


REFERENCES = {
    "median": lambda x: normalized(x),
    "base 2": lambda x: normalized(x, 1e6, base=2),
    "no logarithm": lambda x: with_total(x, 100),
    "not normalised": lambda x: sc.pp.log1p(x, copy=True),
    "scaled": lambda x: scaled(normalized(x, 1e4)),
    "clipped": lambda x: scaled(normalized(x), max_value=4),
    "not centred": lambda x: scaled(normalized(x), zero_center=False),
    "scaled in a mask": lambda x: scaled(normalized(x), mask_obs="most"),
    "scaled twice": lambda x: scaled(scaled(normalized(x, 1e4), max_value=10)),
    "scaled elsewhere": lambda x: z_scored(normalized(x, 1e4), 10),
    "subset": lambda x: normalized(x, 1e4)[:, ::2].copy(),
    "subset and scaled": lambda x: scaled(normalized(x, 1e4)[:, ::2].copy(), max_value=10),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_any_query_reaches_an_ordinary_references_coordinates(counts, name):
    reference = with_pca(REFERENCES[name](counts))
    raw = new(counts)[:, ::-1].copy()
    for query in (
        raw,
        normalized(raw, 300),
        normalized(raw, base=10),
        scaled(normalized(raw)),
        new(reference),
    ):
        # Where the scaling is lost, least squares stands in for the few genes that are never zero.
        assert error(query, reference) < (0.05 if name in ("scaled twice", "scaled elsewhere") else 0.02)


def test_a_query_that_was_scaled_elsewhere_is_led_back_to_counts(counts):
    query = new(z_scored(normalized(counts[counts.obs["sample"] < "S06"].copy())))
    assert error(query, with_pca(normalized(counts, 1e4))) < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_a_lost_scaling_is_recovered(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.lognormal(0, 0.4, (250, 1)) * rng.lognormal(-1, 1, 400))
    logs = np.log1p(counts * 10 ** rng.uniform(2, 6) / counts.sum(axis=1, keepdims=True))
    shift, spread = rng.normal(size=400), rng.lognormal(size=400)
    found = recover_scaling(((logs - shift) / spread).astype(np.float32), np.inf)
    assert np.mean(np.isclose(found.spread, spread, rtol=1e-3)) > 0.95


def test_a_query_fits_a_reference_that_dropped_genes_after_its_normalisation(counts):
    reference, raw = with_pca(normalized(counts, 3141.5)[:, ::2].copy()), new(counts)
    assert stored_recipe(reference).normalization.total == pytest.approx(3141.5)
    assert error(raw, reference) < 1e-3
    assert error(normalized(raw, 2718)[:, ::2].copy(), reference) < 1e-3
    # Without the other genes, a cell's total is that of its kind, unless `obs` has kept it.
    assert error(raw[:, ::2].copy(), reference) < 0.1
    assert error(normalized(raw[:, ::2].copy()), reference) < 0.1
    raw.obs["nCount_RNA"] = np.asarray(raw.X.sum(axis=1)).ravel()
    assert error(raw[:, ::2].copy(), reference) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_a_total_is_told_from_what_one_count_is_worth(seed):
    rng = np.random.default_rng(seed)
    depths, total = rng.lognormal(rng.uniform(6, 9.5), 0.5, 256).round(), 10 ** rng.uniform(2, 6)
    sums = total * rng.uniform(0.1, 0.4, 256)
    units = np.expm1(np.log1p(total / depths).astype(np.float32))
    assert total_behind(units, sums) == pytest.approx(total, rel=1e-5)
    assert total_behind(units * rng.uniform(0.9, 1.1, 256), sums) is None  # size factors, as scran's


def test_more_genes_in_the_query_do_not_enter_the_total(counts):
    assert error(new(counts), with_pca(normalized(counts[:, :150].copy()))) < 1e-3


@pytest.mark.parametrize(
    "options", [{"svd_solver": "randomized"}, {"svd_solver": "arpack", "zero_center": False}]
)
def test_other_solvers(counts, options):
    assert error(new(counts), with_pca(scaled(normalized(counts)), **options)) < 0.05


def test_a_pca_of_a_layer_under_its_own_key(counts):
    reference = counts.copy()
    reference.layers["logs"] = normalized(counts).X
    assert error(new(counts), with_pca(reference, layer="logs", key_added="mine"), "mine") < 1e-3


@pytest.mark.parametrize("columns", [True, False])
def test_a_pca_of_scaled_values_that_x_no_longer_holds(counts, columns):
    reference = with_pca(scaled(normalized(counts), max_value=10))
    reference.X = normalized(counts).X
    reference.var = reference.var if columns else reference.var[[]]
    assert error(new(counts), reference) < 0.02


def test_counts_that_are_not_whole(counts):
    blurred = counts.copy()
    blurred.X.data *= np.random.default_rng(0).uniform(0.7, 1, counts.X.nnz)
    assert error(normalized(new(blurred), 50), with_pca(normalized(blurred, 1e4))) < 1e-3
    assert error(new(blurred), with_pca(normalized(blurred, 3000)[:, ::2].copy())) < 0.02


def test_z_scores_of_values_that_are_lost(cohort):
    rng = np.random.default_rng(0)
    x = 3 + 0.3 * (cohort.obsm["X_pca"] @ rng.normal(0, 0.2, (8, 120)) + rng.normal(size=(1800, 120)))
    plain = ad.AnnData(sparse.csr_matrix(x, dtype=np.float32), cohort.obs)
    reference = with_pca(z_scored(plain))
    assert error(new(scaled(plain.copy())), reference) < 0.01
    with pytest.warns(UserWarning, match="z-scored by its own"):
        found = placed(plain, stored_recipe(reference)).coordinates
    assert np.linalg.norm(found - reference.obsm["X_pca"]) < 0.01 * np.linalg.norm(found)


@pytest.mark.parametrize(("query_depth", "reference_depth"), [(0.25, 1), (1, 0.25)])
@pytest.mark.parametrize("name", ["base 2", "not normalised"])
def test_depth_does_not_move_a_cell_type(counts, name, query_depth, reference_depth):
    reference = with_pca(REFERENCES[name](at_depth(counts, reference_depth)))
    query, truth = at_depth(new(counts), query_depth, seed=1), new(reference).obsm["X_pca"]
    cells = placed(query, stored_recipe(reference))
    uncorrected = (REFERENCES[name](query).X - np.asarray(reference.X.mean(axis=0))) @ reference.varm["PCs"]

    def drift(x):
        return np.linalg.norm(pd.DataFrame(x - truth).groupby(query.obs["cell_type"].to_numpy()).mean())

    assert drift(cells.coordinates) < 0.25 * drift(uncorrected)
    np.testing.assert_allclose(cells.depths, query_depth / reference_depth, rtol=0.2)


def test_a_reference_of_uneven_depths_gets_its_own_samples_back(counts):
    shares = np.geomspace(0.15, 1, 12)[np.unique(counts.obs["sample"], return_inverse=True)[1]]
    shares *= np.random.default_rng(0).uniform(0.2, 1, counts.n_obs)
    uneven = at_depth(counts, np.repeat(shares, np.diff(counts.X.indptr)))
    reference = with_pca(normalized(uneven))
    found = placed(uneven, stored_recipe(reference))
    np.testing.assert_allclose(found.coordinates, reference.obsm["X_pca"], atol=1e-3)


def test_a_query_whose_scaling_cannot_be_undone_is_named(counts):
    reference, query = with_pca(scaled(normalized(counts))), new(counts)
    query.X = new(reference).X + np.random.default_rng(0).normal(0, 0.01, query.shape)
    with pytest.warns(UserWarning, match="taken as it is"):
        assert error(query, reference) < 0.02


def test_a_type_of_large_cells_is_not_taken_for_a_deep_sample(counts):
    large = (counts.obs["cell_type"] == "type 1").to_numpy()
    cells = ad.concat([counts[large], at_depth(counts[~large], 0.3)])
    reference = with_pca(normalized(cells))
    found = placed(new(counts[large]), stored_recipe(reference))
    np.testing.assert_allclose(found.depths, 1, rtol=0.2)
    np.testing.assert_allclose(found.coordinates, new(reference[: large.sum()]).obsm["X_pca"], atol=1e-3)


def with_zeros(adata, fill):
    x = normalized(adata).X.toarray()
    x[np.ix_(adata.obs["sample"] == "S02", np.arange(0, adata.n_vars, 8))] = fill
    return ad.AnnData(x, adata.obs, adata.var)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: ad.AnnData(normalized(x).X.log1p(), x.obs, x.var), "logarithm was taken twice"),
        (lambda x: sc.pp.log1p(x, copy=True), "not normalised"),
        (lambda x: with_zeros(x, 0), r"zero in all cells of the samples 'S02'.*outer join"),
        (lambda x: with_zeros(x, np.nan), r"NaN.*'gene 0'.*outer join"),
        (
            lambda x: ad.AnnData(np.random.default_rng(0).normal(size=x.shape), x.obs, x.var),
            "negative values",
        ),
    ],
)
def test_what_cannot_be_put_right_is_named(counts, spoil, message):
    with pytest.raises(ValueError, match=message):
        placed(spoil(new(counts)), stored_recipe(with_pca(normalized(counts))))


@pytest.mark.parametrize("container", ["csr", "csc", "dense", "lazy"])
def test_a_recipe_is_told_from_a_file(counts, container, tmp_path):
    reference = with_pca(normalized(counts))
    reference.X = {"csc": reference.X.tocsc(), "dense": reference.X.toarray()}.get(container, reference.X)
    reference.write_h5ad(path := tmp_path / "cells.h5ad")
    on_disk = ad.experimental.read_lazy(path) if container == "lazy" else ad.read_h5ad(path, backed="r")
    assert (
        "reason"
        not in describe_recipe(on_disk, _inputs.read_samples(on_disk, "sample"), {"use_rep": "X_pca"})[
            "recipe"
        ]
    )
    found = placed(on_disk, stored_recipe(on_disk)).coordinates
    np.testing.assert_allclose(found, reference.obsm["X_pca"], atol=1e-3)


@pytest.mark.parametrize("x", [None, np.nan, 0.0, "text"])
def test_no_x_disturbs_the_distances(counts, x):
    reference = with_pca(normalized(counts[::4].copy()))
    reference.X = None
    reference.X = None if x is None else np.full(reference.shape, x)
    scdemd.tl.diffusion_emd(reference, "sample")
    assert "X" in reference.uns["diffusion_emd"]["recipe"]["reason"]
