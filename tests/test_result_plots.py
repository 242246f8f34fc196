"""The plots of tests: variables, cells, cell types and genes."""

from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba_array
from scipy.stats import zscore
from sklearn.neighbors import KNeighborsClassifier

import scdemd
from scdemd import get, pl, tl
from scdemd.pl import _cells
from scdemd.pl._figure import pvalue, wrapped

from .figures import assert_readable, texts
from .reference import cells

pytestmark = pytest.mark.filterwarnings("ignore:No majority")

PLOTS = ["association", "drivers", "cell_type_association", "driver_genes"]
AT_MOST = "\N{LESS-THAN OR EQUAL TO}"


def analyse(adata, variable, **options):
    tl.sample_association(adata, variable, **options)
    options["n_permutations"] = 199
    tl.driver_cells(adata, variable, **options)
    tl.cell_type_association(adata, variable, "cell_type", **options)
    tl.driver_genes(adata, variable, cell_type_key="cell_type", **options)
    return adata


@pytest.fixture(scope="module")
def _found():
    adata = scdemd.datasets.simulated_cohort(4000, 24, n_types=8, n_pcs=12, effect=1.5, n_batches=2)
    shifted = ((adata.obs["condition"] == "case") & (adata.obs["cell_type"] == "type 2")).to_numpy()
    adata.X[shifted, :5] += adata.X[shifted, :5].std(axis=0) * 2
    adata.obsm["X_pca"] = adata.X
    tl.diffusion_emd(adata, "sample")
    return analyse(adata, "condition")


@pytest.fixture
def found(_found):
    return _found.copy()


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def is_grey(colors):
    return np.ptp(to_rgba_array(np.reshape(colors, (-1, 4)))[:, :3], axis=1) < 1e-9


@pytest.mark.parametrize(
    ("value", "at_floor", "text"),
    [(0.001, True, f"{AT_MOST} 0.001"), (1 / 16, True, f"{AT_MOST} 0.063"), (0.0312, False, "= 0.031")],
)
def test_a_bound_on_p_is_never_rounded_down(value, at_floor, text):
    assert pvalue(value, at_floor=at_floor) == text


def test_wrapping_loses_no_letter():
    rng = np.random.default_rng(0)
    for _ in range(50):
        text = "".join(rng.choice([*"abcdefghijkl$_ -"], rng.integers(80)))
        assert "".join(wrapped(text, 12).split()) == "".join(text.split())
        assert max(map(len, wrapped(text, 12).split("\n"))) <= 12


def test_bars_show_the_adjusted_shares_and_the_floor(found):
    tl.sample_association(found, ["condition", "age"], covariates="batch")
    ax, table = pl.association(found, show=False), get.association(found).loc[["age", "condition"]]
    assert ticks(ax.yaxis) == list(table.index)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], table["r2_adj"])
    assert list(is_grey([bar.get_facecolor() for bar in ax.patches])) == [True, False]
    assert ax.texts[0].get_text().startswith(f"p = {table['pval'].iloc[0]:.2g}")
    assert ax.texts[1].get_text().startswith(f"p {AT_MOST} 0.001, adjusted {AT_MOST} 0.002")
    assert "given batch" in ax.get_xlabel()


@pytest.mark.parametrize("value", [None, "score", "witness"])
def test_drivers_show_the_cells_that_pass_and_their_table(found, value):
    found.obsm["X_umap"] = np.column_stack([np.arange(found.n_obs), np.zeros(found.n_obs)])
    dots, bars = pl.drivers(found, value=value, show=False)
    name, colored = value or "log2fc", dots.collections[1]
    rows = colored.get_offsets()[:, 0].astype(int)
    passed = found.obs["driver_cells_qval"] <= (1 if value == "witness" else 0.1)
    np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(passed))
    np.testing.assert_array_equal(colored.get_array(), found.obs[f"driver_cells_{name}"].iloc[rows])
    assert [text.get_text() for text in colored.colorbar.ax.texts] == ["more in control", "more in case"]
    expected = get.driver_cells(found, "cell_type")[name].sort_values()
    assert ticks(bars.yaxis) == list(expected.index)
    np.testing.assert_allclose(bars.containers[0].datavalues, expected)


def test_nothing_is_coloured_when_nothing_passes(found):
    for ax in [
        *pl.drivers(found, fdr=1e-6, show=False),
        pl.cell_type_association(found, alpha=1e-6, show=False),
    ]:
        assert all(is_grey(dots.get_facecolors()).all() for dots in ax.collections)
        assert all(is_grey(bar.get_facecolor()).all() for bar in ax.patches)
    [image] = pl.driver_genes(found, fdr=1e-6, show=False).images
    assert is_grey(image.to_rgba(image.get_array())).all()


def test_results_of_format_1_are_drawn_by_their_score():
    adata = ad.read_h5ad(Path(__file__).parent / "golden" / "format_1.h5ad")
    _, bars = pl.drivers(adata, show=False)
    np.testing.assert_allclose(
        bars.containers[0].datavalues, sorted(get.driver_cells(adata, "cell_type")["score"])
    )
    widths = [bar.get_width() for bar in pl.association(adata, show=False).patches]
    np.testing.assert_allclose(widths, sorted(get.association(adata)["r2"]))
    with pytest.raises(KeyError, match="driver_cells again"):
        pl.drivers(adata, value="log2fc")


@pytest.mark.parametrize("has_coordinates", [True, False])
def test_the_layout_sets_apart_types_that_the_first_markers_do_not(has_coordinates, monkeypatch):
    rng, types = np.random.default_rng(0), np.arange(3000) % 5
    adata = cells(rng.normal(size=(3000, 7)) + 5 * np.eye(7)[types + 2], np.arange(3000) % 4)
    tl.diffusion_emd(adata, "sample")
    if not has_coordinates:
        del adata.uns["diffusion_emd"]["params"]["use_rep"]
    monkeypatch.setattr(_cells, "_MOST_LAID_OUT", 2000)
    drawn = _cells.cell_map(adata, "diffusion_emd", None)
    assert len(set(drawn.rows)) == 2000
    assert (
        KNeighborsClassifier(25).fit(drawn.points, types[drawn.rows]).score(drawn.points, types[drawn.rows])
        > 0.95
    )


@pytest.mark.parametrize("n_markers", [1, 2])
def test_one_or_two_markers_are_drawn_as_they_are(n_markers):
    x = np.random.default_rng(0).normal(size=(400, n_markers))
    adata = tl.diffusion_emd(cells(x, np.arange(400) % 4), "sample", copy=True)
    drawn = _cells.cell_map(adata, "diffusion_emd", None)
    np.testing.assert_allclose(drawn.points[:, :n_markers], x[drawn.rows], rtol=1e-6)


def test_types_that_pass_show_each_samples_value(found):
    overview, *panels = pl.cell_type_association(found, show=False)
    table, samples = get.cell_type_association(found), get.cell_type_association(found, per_sample=True)
    np.testing.assert_allclose(overview.collections[0].get_offsets(), table[["log2fc", "state_r2"]].dropna())
    shown = [tuple(ax.get_title().split(":")[0].split("\n")) for ax in panels]
    assert {("type 1", "abundance"), ("type 2", "state")} <= set(shown)
    assert len(shown) == (table[["abundance_pval_adj", "state_pval_adj"]] <= 0.05).sum().sum()
    for ax, (name, test) in zip(panels, shown, strict=True):
        own = samples[samples["cell_type"] == name].dropna(subset=test)
        x, y = ax.collections[1].get_offsets().T
        np.testing.assert_allclose(y, own[test])
        assert [ticks(ax.xaxis)[round(at)] for at in x] == list(own["value"])


def test_a_type_too_rare_to_test_is_named(found):
    found.obs["cell_type"] = np.where(np.arange(found.n_obs) < 2, "rare", found.obs["cell_type"])
    tl.cell_type_association(found, "condition", "cell_type", n_permutations=99)
    assert "too rare to test: 'rare'" in texts(
        pl.cell_type_association(found, max_panels=0, show=False).figure
    )


@pytest.mark.parametrize("cell_type", [None, "type 2"])
def test_the_heat_map_shows_the_means_of_the_strongest_genes(found, cell_type):
    ax, table = pl.driver_genes(found, cell_type, n_genes=4, show=False), get.driver_genes(found)
    top = table.query("qval <= 0.1" + f" and cell_type == {cell_type!r}" * bool(cell_type)).head(4)
    names = list(top["gene"] if cell_type else top["gene"] + " (" + top["cell_type"] + ")")
    assert sorted(ticks(ax.yaxis)) == sorted(names)
    for row, name in zip(ax.images[0].get_array().filled(np.nan), ticks(ax.yaxis), strict=True):
        gene, kind = top.iloc[names.index(name)][["gene", "cell_type"]]
        own = found[found.obs["cell_type"] == kind, gene]
        by_sample = pd.Series(np.ravel(own.X)).groupby(own.obs["sample"].to_numpy())
        means = by_sample.mean()[by_sample.size() >= 3].reindex(ticks(ax.xaxis))
        np.testing.assert_allclose(row, zscore(means, nan_policy="omit"), atol=1e-4)
    assert (
        list(found.obs.groupby("sample", observed=True)["condition"].first()[ticks(ax.xaxis)])
        == ["control"] * 12 + ["case"] * 12
    )


@pytest.mark.parametrize("design", ["long names", "trend", "interaction", "survival"])
def test_every_design_is_readable(found, design):
    obs, long = found.obs, " after 24 weeks of $checkpoint$ blockade"
    obs["cell_type"] = obs["cell_type"].cat.rename_categories(lambda name: f"CD8 memory T cell, {name}{long}")
    obs[f"response{long}"] = obs["condition"].cat.rename_categories(lambda name: name + long)
    obs["stage"] = pd.cut(obs["severity"], [-1, 0.1, 1, 2], labels=["low", "mild", "severe"])
    obs["days"], obs["died"] = 900 - 400 * obs["severity"] + obs["age"], obs["sample"].cat.codes % 5 > 0
    variables = {"long names": f"response{long}", "trend": "stage", "interaction": "condition:batch"}
    analyse(found, variables.get(design, "days"), event_key="died" if design == "survival" else None)
    for plot in PLOTS:
        options = {"alpha": 1, "max_panels": 2} if plot == "cell_type_association" else {}
        assert_readable(getattr(pl, plot)(found, show=False, **options))


@pytest.mark.parametrize("plot", ["samples", "distances", "sample_qc", *PLOTS])
def test_plots_draw_in_the_given_axes_and_write_nothing(found, plot):
    figure, ax = plt.subplots()
    size, before = figure.get_size_inches(), repr(found)
    assert getattr(pl, plot)(found, ax=ax) is ax
    figure.canvas.draw()
    assert ax.has_data()
    assert plt.get_fignums() == [figure.number]
    np.testing.assert_array_equal(figure.get_size_inches(), size)
    assert repr(found) == before
