import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ttest_ind, ttest_rel

import scdemd
from scdemd._stats import Regression
from scdemd._stats.permutations import adjusted_pvalues

PLANTED = [f"gene {at}" for at in range(10, 16)]


def study(seed, cut=3.0, shift=0.8):
    """24 samples of five types in a row, which overlap. In cases, "b" is cut and "d" shifts in six genes."""
    rng, sample = np.random.default_rng(seed), np.repeat(np.arange(24), 250)
    case, kind = sample % 2 == 1, rng.integers(0, 5, 6000)
    x = rng.normal(size=(6000, 30)).astype(np.float32)
    x[:, 0] += 3 * kind
    x[case & (kind == 3), 10:16] += shift
    obs = pd.DataFrame(
        {"sample": sample, "arm": np.where(case, "case", "control"), "kind": np.array(list("abcde"))[kind]}
    )
    adata = ad.AnnData(x, obs.rename(index=str), pd.DataFrame(index=[f"gene {at}" for at in range(30)]))
    adata = adata[~(case & (kind == 1)) | (rng.random(6000) < 1 / cut)].copy()
    scdemd.tl.diffusion_emd(adata, "sample", debias=False)
    return adata


@pytest.fixture(scope="module")
def _changed():
    return study(0)


@pytest.fixture
def changed(_changed):
    return _changed.copy()


def types(adata, variable="arm", **options):
    scdemd.tl.cell_type_association(adata, variable, "kind", **options)
    return scdemd.get.cell_type_association(adata)


def ratios(adata):
    """The log2 ratio of each type's mean share in cases and controls."""
    shares = pd.crosstab(adata.obs["sample"], adata.obs["kind"], normalize="index")
    return np.log2(shares[1::2].mean() / shares[::2].mean())


def genes(adata, variable="arm", **options):
    scdemd.tl.driver_genes(adata, variable, **options)
    return scdemd.get.driver_genes(adata)


def test_abundance_is_told_from_state(changed):
    table = types(changed)
    assert list(table.index[table["abundance_pval_adj"] <= 0.05]) == ["b"]
    assert list(table.index[table["state_pval_adj"] <= 0.05]) == ["d"]
    np.testing.assert_allclose(table["log2fc"], ratios(changed) - ratios(changed).drop("b").mean(), atol=0.1)
    assert table["state_r2"].idxmax() == "d"
    assert set(table["distance_share"].nlargest(2).index) == {"b", "d"}
    assert table["distance_share"].sum() == pytest.approx(1)

    samples = scdemd.get.cell_type_association(changed, per_sample=True).set_index(["cell_type", "sample"])
    shares = pd.crosstab(changed.obs["kind"], changed.obs["sample"], normalize="columns")
    np.testing.assert_allclose(samples["abundance"], shares.stack())
    states = samples.loc["d"].groupby("value", observed=True)["state"]
    assert states.min()["case"] > states.max()["control"]


def test_a_change_in_abundance_alone_calls_no_state_or_gene():
    calls = []
    for seed in range(1, 9):
        adata = study(seed, cut=4, shift=0)
        table = types(adata, n_permutations=199)
        assert table.loc["b", "abundance_pval_adj"] <= 0.05
        found = genes(adata, cell_type_key="kind", n_permutations=199)
        calls.append([table["state_pval_adj"].min() <= 0.05, found["qval"].min() <= 0.1])
    assert np.sum(calls, axis=0).max() <= 2


def test_reference_types_give_the_plain_ratio(changed):
    table = types(changed, reference=["b"])
    pd.testing.assert_frame_equal(types(changed, reference=changed.obs["kind"] == "b"), table)
    np.testing.assert_allclose(table["log2fc"], ratios(changed) - ratios(changed)["b"], atol=1e-3)
    with pytest.raises(KeyError, match="'f' is not in the cell types"):
        types(changed, reference="f")


def test_a_rare_type_is_untested_and_placeholders_are_no_type(changed):
    kinds = np.array(changed.obs["kind"], object)
    kinds[:4], kinds[-20:] = "rare", "Unknown"
    changed.obs["kind"] = kinds
    with pytest.warns(UserWarning, match="Unknown"):
        table = types(changed)
    assert "Unknown" not in table.index
    assert table.loc["rare"].filter(like="pval").isna().all()
    assert table.loc["rare", "n_samples"] == 1
    assert table.drop("rare").notna().all(axis=None)


def test_a_type_of_one_group_has_an_abundance_and_no_state(changed):
    only = changed[(changed.obs["kind"] != "b") | (changed.obs["arm"] == "control")].copy()
    scdemd.tl.diffusion_emd(only, "sample", debias=False)
    row = types(only).loc["b"]
    assert (row["log2fc"], row["abundance_pval_adj"]) == (-6, 0.001)
    assert np.isnan(row["state_pval"])


def test_adjusted_pvalues_follow_westfall_and_young():
    statistics = np.random.default_rng(0).normal(size=(200, 4))
    statistics[0] = [1, 3, 2, 1.1]
    steps = [
        (statistics[:, left].max(axis=1) >= statistics[0, left[0]]).mean()
        for left in ([1, 2, 3, 0], [2, 3, 0], [3, 0], [0])
    ]
    np.testing.assert_allclose(adjusted_pvalues(statistics)[[1, 2, 3, 0]], np.maximum.accumulate(steps))


def test_finds_the_planted_genes_in_their_type(changed):
    table = genes(changed, cell_type_key="kind")
    assert len(table) == 5 * 30
    assert (set(table["gene"][:6]), set(table["cell_type"][:6])) == (set(PLANTED), {"d"})
    assert (table["qval"] <= 0.01).sum() == 6
    np.testing.assert_allclose(table["effect"][:6], 0.8, atol=0.2)
    first = scdemd.get.driver_genes(changed, per_sample=True)[:24]
    own = changed[changed.obs["kind"] == "d", table["gene"][0]]
    np.testing.assert_allclose(
        first["mean"], own.to_df().groupby(own.obs["sample"]).mean().iloc[:, 0], atol=1e-5
    )


@pytest.mark.parametrize("design", ["samples", "pairs", "donors"])
def test_gene_scores_are_t_tests_on_the_units_means(changed, design, monkeypatch):
    monkeypatch.setattr(
        Regression, "as_needed", lambda made, *_, always: Regression(made, np.ones(len(made)))
    )
    sample = changed.obs["sample"]
    changed.obs["patient"] = {"samples": sample, "pairs": sample // 2, "donors": sample % 12}[design]
    changed.X += np.random.default_rng(0).normal(size=(24, 30))[sample]
    means = changed.to_df().groupby(sample).mean()
    means = means.groupby(means.index % 12).mean() if design == "donors" else means
    table = genes(changed).set_index("gene").loc[means.columns]
    truth = (ttest_rel if design == "pairs" else ttest_ind)(means[1::2].to_numpy(), means[::2].to_numpy())
    np.testing.assert_allclose(table["score"], truth.statistic, atol=1e-3)
    np.testing.assert_allclose(table["effect"], means[1::2].mean() - means[::2].mean(), atol=1e-5)


def test_a_genes_error_is_at_least_that_of_sampling_its_cells(changed, monkeypatch):
    monkeypatch.setattr(
        Regression, "as_needed", lambda made, *_, always: Regression(made, np.ones(len(made)))
    )
    values = changed.to_df()["gene 1"]
    by_sample = values.groupby(changed.obs["sample"])
    within = values - by_sample.transform("mean")
    changed.X[:, 1] = within + 0.1 * (changed.obs["arm"] == "case")
    error = np.sqrt(np.square(within).sum() / (len(within) - 24) * (1 / by_sample.size()).sum()) / 12
    assert genes(changed).set_index("gene").loc["gene 1", "score"] == pytest.approx(0.1 / error, rel=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("how", ["layer", "backed", "lazy"])
def test_every_container_gives_the_same_genes(changed, tmp_path, monkeypatch, form, how):
    expected = genes(changed, cell_type_key="kind", n_permutations=99)
    monkeypatch.setattr("scdemd._inputs.expression._BLOCK", 50_000)
    changed.X = form(changed.X)
    if how == "layer":
        changed.layers["other"], changed.X = changed.X, None
    elif how == "backed":
        changed.write_h5ad(tmp_path / "cells.h5ad")
        changed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    else:
        changed.write_zarr(tmp_path / "cells.zarr")
        changed = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    found = genes(changed, cell_type_key="kind", n_permutations=99, layer="other" if how == "layer" else None)
    pd.testing.assert_frame_equal(found, expected, atol=0.01)
    if how == "backed":
        changed.file.close()


def test_bad_expression_is_named(changed):
    changed.layers["counts"] = sparse.csr_matrix(
        np.random.default_rng(0).poisson(1, changed.shape).astype("f4")
    )
    with pytest.raises(ValueError, match=r"raw counts.*sc\.pp\.normalize_total"):
        genes(changed, layer="counts")
    changed.X[7, 3] = np.nan
    with pytest.raises(ValueError, match="NaN or infinite values in 'gene 3'"):
        genes(changed)
    assert "driver_genes" not in changed.uns


def test_genes_without_information_are_untested(changed):
    changed.X[:, 1], changed.X[:, 2], changed.X[5, 2] = 0.3, 0, 9
    changed.var_names = [*changed.var_names[:-1], "Time"]
    table = genes(changed).set_index("gene")
    assert list(table.index[table["qval"].isna()]) == ["gene 1", "gene 2", "Time"]


def test_paired_samples_are_drawn_by_donor(changed):
    changed.obs["patient"] = changed.obs["sample"] // 2
    types(changed, n_permutations=99)
    assert len(scdemd.pl.cell_type_association(changed, show=False)[1].lines) == 12
    changed.X += 5 * changed.obs[["patient"]].to_numpy()
    genes(changed, cell_type_key="kind", n_permutations=99)
    shown = scdemd.pl.driver_genes(changed, n_genes=6, show=False).images[0].get_array()
    np.testing.assert_allclose(shown[:, :12], -shown[:, 12:], atol=1e-3)
