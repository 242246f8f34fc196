"""Prediction and subtypes, on real outcomes, planted effects and nulls."""

import sys
from functools import cache

import numpy as np
import pandas as pd
from common import coordinates, main, real, timed
from planted import BACKGROUNDS, cohort, deal, from_pool, rare_population, read, unnamed_donors
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeCV
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scdemd

LABELLED = (
    *("sadefeldman_melanoma", "stephenson_covid", "debiasi_covid_cd8", "aml_flow", "good_bcpall_relapse"),
    *("krieg_antipd1", "kidney_glomeruli", "hiv_flow", "yi_breast_ki67", "zhang_ra_synovium"),
    "leelatian_gbm_survival",
)
SURVIVAL = {
    "good_bcpall_relapse": "survival_days",
    "yi_breast_ki67": "survival_months",
    "leelatian_gbm_survival": "survival_days",
}
SEED = next((int(word) for word in sys.argv if word.isdigit()), 0)


def table_of(adata):
    scdemd.tl.diffusion_emd(adata, "sample")
    return scdemd.get.samples(adata)


@cache
def real_table(name):
    return table_of(real(name))


def baselines(adata, ids):
    """Return the usual summaries of each sample, computed without scdemd."""
    x, rows = coordinates(adata), adata.obs.groupby(adata.obs["sample"].astype(str)).indices
    clusters = KMeans(30, n_init=1, random_state=SEED).fit(x[:: len(x) // 20_000 + 1]).predict(x)
    logs = np.log([np.bincount(clusters[rows[name]], minlength=30) + 0.5 for name in ids])
    return {
        "pseudobulk": np.array([x[rows[name]].mean(axis=0) for name in ids]),
        "composition": logs - logs.mean(axis=1, keepdims=True),
        "quantiles": np.array(
            [np.quantile(x[rows[name]], [0.1, 0.25, 0.5, 0.75, 0.9], 0).ravel() for name in ids]
        ),
    }


def aurocs(adata, table, variable, rng):
    """Return the mean over classes and three repeats of five folds. The tool never sees a held-out label."""
    labels, features = table.obs[variable].astype(str), baselines(adata, table.obs_names)
    classes, donors = pd.get_dummies(labels), pd.factorize(table.obs.get("patient", table.obs_names))[0]
    ridge, found = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 5, 15))), []
    for _ in range(3):
        for train, test in StratifiedGroupKFold(5).split(
            labels, labels, rng.permutation(len(labels))[donors]
        ):
            if len(scored := [name for name in classes if classes[name].iloc[test].nunique() == 2]) == 0:
                continue
            table.obs["known"] = labels.mask(np.isin(np.arange(len(labels)), test))
            scdemd.tl.predict_samples(table, "known", cv=None)
            scores = {"scdemd": scdemd.get.predictions(table)[scored].iloc[test].to_numpy()}
            for name, x in features.items():
                scores[name] = ridge.fit(x[train], classes[scored].iloc[train].astype(float)).predict(x[test])
            truth = classes[scored].iloc[test].to_numpy()
            found.append(
                {name: roc_auc_score(truth, own.reshape(truth.shape)) for name, own in scores.items()}
            )
    return pd.DataFrame(found).mean().to_dict()


def with_mean(rows):
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    yield {"mean of": len(seen), **pd.DataFrame(seen).mean(numeric_only=True)}


def real_labels():
    """AUROC for the clinical condition."""
    rng = np.random.default_rng(SEED)
    return with_mean(
        {"cohort": name, **aurocs(read(name), real_table(name), "condition", rng)} for name in LABELLED
    )


def rare():
    """AUROC for a population of 1%, and how its cells rank in the model's score of the cells."""
    rng = np.random.default_rng(SEED)

    def one(name):
        adata = rare_population(name, rng)
        row = aurocs(adata, table_of(adata), "group", rng)
        scdemd.tl.predict_samples(adata, "group", cv=None)
        return {
            "cohort": name,
            **row,
            "cells": roc_auc_score(adata.obs["rare"], adata.obs["predict_samples_score"]),
        }

    return with_mean(map(one, BACKGROUNDS * 5))


def scored(table, variable, rng, **options):
    scdemd.tl.predict_samples(table, variable, n_permutations=99, rng=rng, **options)
    return scdemd.get.prediction_scores(table).loc["scdemd"]


def by_donor(n_draws=300):
    """Labels drawn per donor, of three samples each, and no donor named."""
    rng = np.random.default_rng(SEED)
    table, found = table_of(unnamed_donors(rng)), []
    for _ in range(n_draws):
        table.obs["y"] = rng.permutation(20)[table.obs["donor"].astype(int)] < 10
        found.append(scored(table, "y", rng))
    score, low, high, pval = np.transpose(found)
    yield {
        "AUROC": score.mean(),
        "false calls": np.mean(pval <= 0.05),
        "covered": np.mean((low <= 0.5) & (high >= 0.5)),
    }


def by_batch(n_draws=150):
    """Labels that follow a strong batch 80:20, with the batch as a covariate."""
    rng, table, pvals = np.random.default_rng(SEED), real_table("krieg_antipd1").copy(), []
    for _ in range(n_draws):
        table.obs["y"] = rng.permutation(30) / 30 + 0.6 * pd.factorize(table.obs["batch"])[0] > 0.8
        pvals.append(scored(table, "y", rng, covariates="batch")["pval"])
    yield {"false calls": np.mean(np.array(pvals) <= 0.05)}


def calibration(n_draws=60):
    """Fitted to 40 kidney patients: whether the interval holds the AUROC in 200 others, and calibration."""
    rng, table, found, pairs = np.random.default_rng(SEED), real_table("kidney_glomeruli"), [], []
    truth = table.obs["condition"] != ">60"
    for _ in range(n_draws):
        keep = np.sort(rng.permutation(table.n_obs)[:240])
        part, known = table[keep].copy(), rng.permutation(240) < 40
        part.obs["y"] = truth.iloc[keep].astype(str).where(known)
        row, own = scored(part, "y", rng), scdemd.get.predictions(part)["True"]
        outside = roc_auc_score(truth.iloc[keep][~known], own[~known])
        found.append(
            {"score": row["score"], "in others": outside, "covered": row["low"] <= outside <= row["high"]}
        )
        pairs.append(pd.DataFrame({"predicted": own, "observed": truth.iloc[keep]})[known])
    yield pd.DataFrame(found).mean().to_dict()
    pairs = pd.concat(pairs)
    yield from pairs.groupby(pd.cut(pairs["predicted"], np.linspace(0, 1, 6))).mean().to_dict("records")


def survival():
    """Concordance, with the tool's own baselines."""
    for name, time in SURVIVAL.items():
        scdemd.tl.predict_samples(table := real_table(name), time, event_key="event", rng=SEED)
        scores = scdemd.get.prediction_scores(table)
        yield {"cohort": name, **scores["score"], **scores.loc["scdemd"].drop("score")}


def projection():
    """Spearman of projected samples' predictions with those of a joint run in which they have no label."""
    rng = np.random.default_rng(SEED)

    def one(name):
        joint = real(name)
        conditions = joint.obs.groupby("sample", observed=True)["condition"].first()
        new = conditions.groupby(conditions, observed=True).sample(frac=1 / 3, random_state=rng).index
        is_new = joint.obs["sample"].isin(new).to_numpy()
        joint.obs["known"] = joint.obs["condition"].mask(is_new)
        joint.obsm["shared"] = coordinates(joint)
        reference, query = joint[~is_new].copy(), joint[is_new].copy()
        for adata in (joint, reference):
            scdemd.tl.diffusion_emd(adata, "sample", use_rep="shared")
            scdemd.tl.predict_samples(adata, "known", cv=None)
        scdemd.tl.project_samples(query, reference, "sample", use_rep="shared")
        ours, theirs = (scdemd.get.predictions(adata).loc[new.astype(str)] for adata in (query, joint))
        found = [spearmanr(ours[level], theirs[level])[0] for level in conditions.unique()]
        return {"cohort": name, "samples": len(new), "Spearman": np.mean(found)}

    return with_mean(map(one, LABELLED[:8]))


def planted_subtypes(kind, rng, n=45):
    """Deal PBMCs to samples whose log odds per type differ by subtype, or along a gradient."""
    types = read("kang_8donors").obs["cell_type"].cat.codes.to_numpy()
    sizes, subtype = np.bincount(types), np.arange(n) % (kind if isinstance(kind, int) else 1)
    odds = rng.normal(0, 0.8, (4, len(sizes)))[subtype]
    if not isinstance(kind, int):
        odds *= rng.normal(size=(n, 1)) if kind == "Gaussian gradient" else rng.uniform(-1.7, 1.7, (n, 1))
    parts = np.exp(odds + rng.normal(0, 0.15, odds.shape))
    parts /= (parts @ sizes)[:, None]
    counts = [rng.multinomial(size, own / own.sum()) for size, own in zip(sizes, parts.T, strict=True)]
    by_type = [deal(np.flatnonzero(types == at), own, rng) for at, own in enumerate(counts)]
    return cohort(
        "kang_8donors", [np.concatenate(rows) for rows in zip(*by_type, strict=True)], subtype=subtype
    )


def subtypes(n_draws=10):
    """Adjusted Rand index, and how often one cluster is the answer."""
    rng = np.random.default_rng(SEED)
    draws = {kind: lambda kind=kind: planted_subtypes(kind, rng) for kind in (2, 3, 4, 1)}
    draws |= {
        kind: lambda kind=kind: planted_subtypes(kind, rng) for kind in ("Gaussian gradient", "even gradient")
    }
    draws["40 against 200 cells"] = lambda: from_pool([40, 200] * 15, rng, subtype=0)
    for kind, draw in draws.items():
        found = []
        for _ in range(n_draws):
            scdemd.tl.sample_clusters(table := table_of(draw()))
            found.append(
                (
                    adjusted_rand_score(*table.obs[["subtype", "sample_clusters"]].T.to_numpy()),
                    table.uns["sample_clusters"]["n_clusters"] == 1,
                )
            )
        yield {"subtypes": kind, **dict(zip(("ARI", "one cluster"), np.mean(found, axis=0), strict=True))}


def real_clusters():
    """The clusters in real cohorts, and their adjusted Rand index with the condition and the batch."""
    for name in (*LABELLED, "bodenmiller_bcrxl"):
        scdemd.tl.sample_clusters(table := real_table(name), rng=SEED)
        found, known = table.obs["sample_clusters"], table.obs.filter(["condition", "batch"]).astype(str)
        agreement = {column: adjusted_rand_score(known[column], found) for column in known}
        yield {"cohort": name, "sizes": found.value_counts().tolist(), **agreement}


def speed():
    """Seconds with default options, on the cells."""
    for n_cells, n_samples in ((10_000, 40), (30_000, 1000)):
        adata = scdemd.datasets.simulated_cohort(n_cells, n_samples)
        scdemd.tl.diffusion_emd(adata, "sample")
        rng, sample = np.random.default_rng(SEED), adata.obs["sample"].cat.codes
        adata.obs["time"] = rng.exponential(size=n_samples)[sample] / np.exp(adata.obs["severity"])
        adata.obs["event"], adata.obs["four"] = sample % 3 > 0, (sample % 4).astype(str)
        scdemd.tl.predict_samples(adata, "time", event_key="event", cv=2, n_permutations=1)
        calls = {
            "two categories": ("condition", {}),
            "four": ("four", {}),
            "quantity, covariate": ("severity", {"covariates": "age"}),
            "survival": ("time", {"event_key": "event"}),
        }
        row = {
            name: timed(scdemd.tl.predict_samples, adata, column, **options)[0]
            for name, (column, options) in calls.items()
        }
        yield {"samples": n_samples, **row, "clusters": timed(scdemd.tl.sample_clusters, adata)[0]}


if __name__ == "__main__":
    main(real_labels, rare, by_donor, by_batch, calibration, survival, projection)
    main(subtypes, real_clusters, speed)
