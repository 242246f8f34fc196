"""The plots that need no cells: the map, the heat map and the quality figures."""

import itertools
import sys

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr

import scdemd
from scdemd import _store
from scdemd._stats.layout import diffusion_map, without_covariates

from .figures import assert_readable, texts
from .reference import cells

PLOTS = ["samples", "distances", "sample_qc"]


def own_table(points, **obs):
    """A user's AnnData of samples, with Euclidean distances."""
    obs = pd.DataFrame(obs, [f"s{at}" for at in range(len(points))])
    return ad.AnnData(obs=obs, obsp={"mine": squareform(pdist(points))})


def dots(ax):
    return np.ma.filled(ax.collections[0].get_offsets(), np.nan)


def pixels(plot, adata, *args, **options):
    canvas = np.ravel(getattr(scdemd.pl, plot)(adata, *args, **options, show=False))[0].figure.canvas
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


@pytest.mark.parametrize("plot", PLOTS)
def test_a_table_stripped_of_our_columns_plots_as_the_cells_do(embedded, plot, monkeypatch):
    table = scdemd.get.samples(embedded)
    table.obs = table.obs[["condition"]].assign(n_cells="many", mixing=0.0)
    for reader in (_store.StoredDistances, _store.sample_table.SampleTable):
        monkeypatch.setattr(reader, "shares", property(lambda _: pytest.fail("loaded the shares")))
    np.testing.assert_array_equal(pixels(plot, table, "condition"), pixels(plot, embedded, "condition"))


@pytest.mark.parametrize("plot", PLOTS)
def test_a_table_of_format_1_plots_as_the_cells_do(embedded, plot):
    new = scdemd.get.samples(embedded)
    old = ad.AnnData(
        obs=new.obs.drop(columns="near_duplicate"),
        obsm={"X_mds": new.obsm["X_mds"]},
        obsp=dict(new.obsp),
        uns={name: new.uns[name] for name in ("mds", "neighbors")},
    )
    np.testing.assert_array_equal(pixels(plot, old, "age"), pixels(plot, embedded, "age"))


def test_a_users_distances_are_drawn():
    points = np.random.default_rng(0).normal(size=(15, 2))
    points[4] += 20
    table = own_table(points)
    np.testing.assert_allclose(pdist(dots(scdemd.pl.samples(table, key="mine", show=False))), pdist(points))
    image = scdemd.pl.distances(table, key="mine", show=False).images[0].get_array()
    np.testing.assert_allclose(np.sort(squareform(image)), np.sort(pdist(points)))
    assert [text.get_text() for text in scdemd.pl.sample_qc(table, key="mine", show=False).texts] == ["s4"]


def test_other_distances_in_our_table_get_their_own_map(embedded):
    table, points = scdemd.get.samples(embedded), np.random.default_rng(0).normal(size=(12, 2))
    table.obsp["mine"] = squareform(pdist(points))
    np.testing.assert_allclose(pdist(dots(scdemd.pl.samples(table, key="mine", show=False))), pdist(points))


@pytest.mark.parametrize("basis", ["phate", "diffmap"])
def test_a_map_unrolls_a_spiral_with_replicates(basis, capsys):
    turn = np.append(np.sqrt(np.linspace(9, 100, 90)), [3] * 6)
    table = own_table(np.column_stack([turn * np.cos(turn), turn * np.sin(turn)]))
    ax = scdemd.pl.samples(table, key="mine", basis=basis, show=False)
    assert abs(spearmanr(dots(ax)[:, 0], turn)[0]) > 0.8
    flat = scdemd.pl.samples(table, key="mine", show=False)
    assert abs(spearmanr(dots(flat)[:, 0], turn)[0]) < 0.65
    assert ax.get_xlabel() == f"{basis.upper()} 1"
    assert capsys.readouterr().out == ""


def test_diffusion_components_of_a_circle_are_its_sine_and_cosine():
    angle = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    np.testing.assert_allclose(pdist(diffusion_map(squareform(pdist(circle)))), np.sqrt(2) * pdist(circle))


def test_phate_names_its_extra(embedded, monkeypatch):
    monkeypatch.setitem(sys.modules, "phate", None)
    with pytest.raises(ImportError, match=r"scdemd\[phate\]"):
        scdemd.pl.samples(embedded, basis="phate")


@pytest.mark.parametrize(("name", "first"), [("X_phate", 0), ("X_diffmap", 1), ("diffmap", 1)])
def test_a_stored_map_of_samples_wins_and_one_of_cells_does_not(embedded, name, first):
    table, basis = scdemd.get.samples(embedded), name.removeprefix("X_")
    computed = dots(scdemd.pl.samples(table, basis=basis, show=False))
    embedded.obsm[name] = embedded.obsm["X_pca"]
    np.testing.assert_allclose(dots(scdemd.pl.samples(embedded, basis=basis, show=False)), computed)
    table.obsm[name] = stored = np.random.default_rng(0).normal(size=(12, 4))
    ax = scdemd.pl.samples(table, basis=basis, components=(3, 1), show=False)
    np.testing.assert_array_equal(dots(ax), stored[:, [first + 2, first]])


def test_later_components_are_those_of_the_table(embedded):
    table = scdemd.get.samples(embedded, n_comps=4)
    for adata in (embedded, scdemd.get.samples(embedded)):
        ax = scdemd.pl.samples(adata, components=(4, 2), show=False)
        np.testing.assert_allclose(dots(ax), table.obsm["X_mds"][:, [3, 1]])
        assert ax.get_xlabel() == f"MDS 4 ({table.uns['mds']['variance_ratio'][3]:.0%})"


@pytest.mark.parametrize("seed", range(3))
def test_taking_out_covariates_leaves_the_distances_of_residuals(seed):
    points, covariates = np.random.default_rng(seed).normal(size=(2, 20, 3))
    design = np.column_stack([np.ones(20), covariates])
    residuals = points - design @ np.linalg.lstsq(design, points)[0]
    found = without_covariates(squareform(pdist(points)), covariates)
    np.testing.assert_allclose(found, squareform(pdist(residuals)), atol=1e-7)


def test_a_batch_is_taken_out_of_the_map():
    points, site = np.random.default_rng(0).normal(size=(13, 2)), np.array([*"ab" * 6, None])
    table = own_table(points + 30 * (site == "a")[:, None], site=site)
    table.obsm["X_mds"] = points
    with pytest.warns(UserWarning, match="'s12' lack a covariate"):
        drawn = dots(scdemd.pl.samples(table, "site", key="mine", covariates="site", show=False))
    centred = pd.DataFrame(points[:12]).groupby(site[:12]).transform(lambda own: own - own.mean())
    np.testing.assert_allclose(pdist(drawn[:12]), pdist(centred))
    assert np.isnan(drawn[12]).all()


def test_lines_join_the_samples_of_a_donor():
    donors = np.array([*"aaabbc", "unknown", "unknown", None, None])
    table = own_table(np.random.default_rng(0).normal(size=(10, 2)), patient=donors)
    ax = scdemd.pl.samples(table, key="mine", connect="patient", show=False)
    joined = [donors[cdist(line, dots(ax)).argmin(axis=1)] for line in ax.collections[1].get_segments()]
    assert sorted(map("".join, joined)) == ["aa", "aa", "bb"]
    assert "same patient" in texts(ax.figure)


@pytest.mark.parametrize(
    ("values", "legend"),
    [
        ([1, 2] * 4, ["1", "2"]),
        ([1.0, 2.0, np.nan, 2.0] * 2, ["1", "2", "missing"]),
        (["a", "Unknown", "b", None] * 2, ["a", "b", "Unknown, missing"]),
        ([2.5] * 8, ["2.5"]),
        (np.arange(8) * 7 + 30, None),
        (pd.date_range("2020-01-01", periods=8).astype(str), None),
    ],
)
def test_codes_get_a_legend_and_quantities_a_scale(values, legend):
    table = own_table(np.eye(8), value=values)
    ax = scdemd.pl.samples(table, "value", key="mine", show=False)
    assert (ax.get_legend() and [text.get_text() for text in ax.get_legend().get_texts()]) == legend
    assert len(ax.child_axes) == (legend is None)


def test_a_dilution_series_gets_evenly_spaced_colours():
    table = own_table(np.eye(9), dose=np.append(0, 3.0 ** np.arange(8)))
    ax = scdemd.pl.samples(table, "dose", key="mine", cmap="gray", show=False)
    assert np.diff(ax.collections[0].get_facecolors()[:, 0]).min() > 0.08


@pytest.mark.parametrize("palette", [None, "tab10", ["red", "blue", "green"]])
def test_no_two_bars_share_a_colour(embedded, palette):
    code = embedded.obs["sample"].cat.codes
    embedded.obs["site"] = pd.Categorical(code % 3)
    embedded.uns["site_colors"] = embedded.uns["condition_colors"] = ["#1f77b4", "#ff7f0e", "#2ca02c"]
    names = ["condition", "site", "sample", "age", "severity"]
    ax = scdemd.pl.distances(embedded, names, palette=palette, show=False)
    bars = {bar.get_yticklabels()[0].get_text(): bar for bar in ax.child_axes if bar.images}
    colors = {name: set(map(to_hex, bars[name].images[0].get_array()[0].data)) for name in names}
    assert [len(colors[name]) for name in names[:3]] == [2, 3, 12]
    assert not any(one & other for one, other in itertools.combinations(colors.values(), 2))
    assert set(embedded.obs["sample"]) <= {text.get_text() for text in ax.artists[1].get_texts()}


def test_near_duplicates_are_ringed_and_named():
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(10), 200)
    centres = rng.normal(0, 1.5, (10, 4))[[*range(9), 2]]
    adata = cells(rng.normal(size=(2000, 4)) + centres[sample], sample)
    scdemd.tl.diffusion_emd(adata, "sample")
    ax = scdemd.pl.sample_qc(adata, ax=plt.subplots()[1])
    rings = ax.collections[1].get_offsets()
    assert sorted(cdist(rings, dots(ax)).argmin(axis=1)) == [2, 9]
    assert {"2", "9", "near duplicates"} <= set(texts(ax.figure))


@pytest.mark.parametrize("n", [10, 48, 300])
@pytest.mark.parametrize("plot", PLOTS)
def test_long_labels_neither_collide_nor_leave_the_figure(plot, n):
    rng, long = np.random.default_rng(0), "best overall response after 24 weeks of $therapy$, "
    columns = {f"{long}by site": [f"{long}{at % 3}" for at in range(n)], "age": rng.normal(60, 9, n)}
    table = own_table(rng.normal(size=(n, 3)), **columns, n_cells=rng.integers(20, 9000, n))
    table.obs_names = [f"Hospital_Boston_2019_resequenced_{at}" for at in range(n)]
    options = {"labels": list(table.obs_names[:4])} if plot == "samples" else {}
    axes = getattr(scdemd.pl, plot)(table, list(columns), key="mine", show=False, **options)
    assert_readable(axes)
    if plot == "samples":
        assert sum(text.get_visible() for text in axes[0].texts) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "tsne"}, "`basis` must be one of"),
        ({"components": (0, 1)}, "`components` must be a whole number"),
        ({"components": 2}, "two numbers"),
        ({"basis": "diffmap", "components": (1, 11)}, "14 or more samples"),
        ({"covariates": "sample"}, "leaves no difference"),
        ({"connect": "cell_type"}, "varies within"),
        ({"labels": ["S1"]}, "Did you mean"),
        ({"color": "conditon"}, "Did you mean 'condition'"),
    ],
)
def test_bad_options_are_named(embedded, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        scdemd.pl.samples(embedded, **options)
    assert not plt.get_fignums()
